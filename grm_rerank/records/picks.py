"""What comes out: the pick, its ranking and its sentences."""

from typing import Literal, NamedTuple, TypeAlias

from pydantic import Field

from grm_rerank.records.base import Record

Reason: TypeAlias = Literal[
    "low_confidence",
    "no_candidate",
    "refusal",
    "no_claim",
    "uncertified",
    "irrelevant",
    "wrong_citation",
    "invalid_call",
]
SentenceKind: TypeAlias = Literal["claim", "advice", "none", "refusal"]
# The kind of a whole reply. A "refusal" does not know the answer, and an "unwilling" reply will not give it.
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


class Stretch(Record):
    """A part of a text, at `[start, end)` in it."""

    text: str
    start: int
    end: int


class Evidence(Stretch):
    """A sentence, row or object quoted from a `passage`, or else from a `message`, which may be a tool's result."""

    passage: int | None
    message: int | None = None


class Block(NamedTuple):
    """What is kept or dropped as one: JSON, code, an HTML table or list, or a Markdown table's heading or row."""

    start: int
    end: int
    last: int  # where its last unit starts
    table: int | None = None  # where the table that it lies in starts

    @property
    def is_a_heading(self) -> bool:
        return self.start == self.table

    def moved(self, by: int) -> "Block":
        return Block(
            self.start + by, self.end + by, self.last + by, None if self.table is None else self.table + by
        )


class Sentence(Stretch):
    """One unit of an answer, and whether the context backs it: a sentence, a table's cell, a JSON value, a line
    of code, or a call's tool or argument. It may also be a `step` of a worked solution.

    Only a claim can be unsupported. The other kinds have a probability of 1.
    """

    probability: float
    supported: bool
    passage: int | None
    kind: SentenceKind = "claim"
    step: int | None = None
    cited: list[int] = Field(default_factory=list)
    citation_supported: bool | None = None
    derived: bool = False
    asked: bool = False
    suspects: list[Stretch] = Field(default_factory=list)
    evidence: Evidence | None = None
    path: str | None = None
    call: int | None = None  # the place of the call that it is a part of, among parallel ones
    label: str = Field(default="", exclude=True, repr=False)  # the names of its row and column, or its keys
    block: Block | None = Field(default=None, exclude=True, repr=False)
    # What a gate hands on in place of `text`, if they differ: a citation that names no passage is left out.
    shown: str | None = Field(default=None, exclude=True, repr=False)

    @property
    def whole(self) -> Stretch:
        return Stretch(text=self.text, start=self.start, end=self.end)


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
    feedback: str | None = None

    @property
    def supported_share(self) -> float | None:
        """The share of the top answer's claims that are supported, or None if it has no claims."""
        claims = [each.supported for each in self.sentences if each.kind == "claim"]
        return sum(claims) / len(claims) if claims else None

    def __bool__(self) -> bool:
        return not self.abstained
