"""What comes out: the pick, its ranking and its sentences."""

from typing import Literal, TypeAlias

from pydantic import (
    Field,
)

from grm_rerank.records.base import Record

Reason: TypeAlias = Literal[
    "low_confidence", "no_candidate", "refusal", "no_claim", "uncertified", "irrelevant", "wrong_citation"
]
SentenceKind: TypeAlias = Literal["claim", "none", "refusal"]
# Of a whole reply. A "refusal" does not know the answer, and one that is "unwilling" will not give it.
ReplyKind: TypeAlias = Literal["claim", "none", "refusal", "unwilling"]


class RankedAnswer(Record):
    """One distinct answer. `indices` are the candidates that gave it, and `votes` counts them."""

    text: str
    index: int
    indices: list[int]
    votes: int
    score: float
    probability: float
    kind: ReplyKind = "claim"


class Sentence(Record):
    """One sentence of an answer, at `[start, end)` in it, and whether the context backs it; or a solution's `step`.

    Only a claim can be unsupported. The other kinds have a probability of 1.
    """

    text: str
    start: int
    end: int
    probability: float
    supported: bool
    passage: int | None
    kind: SentenceKind = "claim"
    step: int | None = None
    cited: list[int] = Field(default_factory=list)
    citation_supported: bool | None = None
    # What a gate hands on of it, if that is not its text: a mark that names no passage is left out.
    shown: str | None = Field(default=None, exclude=True, repr=False)


class Pick(Record):
    """The outcome of one question. It is false when the reranker abstained."""

    answer: str | None
    index: int | None
    label: str | None
    abstained: bool
    reason: Reason | None
    confidence: float
    threshold: float | None
    certified: bool
    calibrated: bool
    truncated: bool
    id: str | int | None
    ranking: list[RankedAnswer]
    task: str | None = None
    too_long: list[int] = Field(default_factory=list)
    sentences: list[Sentence] = Field(default_factory=list)
    notice: str | None = None
    selected: list[int] = Field(default_factory=list)
    relevance: float | None = None

    @property
    def supported_share(self) -> float | None:
        """Of the top answer's claims. None if it has none."""
        claims = [each.supported for each in self.sentences if each.kind == "claim"]
        return sum(claims) / len(claims) if claims else None

    def __bool__(self) -> bool:
        return not self.abstained
