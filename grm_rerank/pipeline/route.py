"""Route: which task judges a call, and on what terms."""

from dataclasses import dataclass

from grm_rerank.direction.direction import Direction
from grm_rerank.errors import InputError
from grm_rerank.records import Kind, Query, Sample, checked_threshold, message_text
from grm_rerank.text.keys import Key, key_function, key_named

# What `auto` chooses among. The first is the one for options, and for a call that fits no other.
AUTO_TASKS = ("factual", "open", "grounded")


@dataclass(frozen=True)
class Terms:
    """What a call asks for. None leaves the choice to the reranker."""

    kind: Kind | None = None
    threshold: float | None = None
    key: Key = None
    task: str | None = None

    def __post_init__(self) -> None:
        """A wrong one fails now, and not after the sampling."""
        checked_threshold(self.threshold)
        key_function(self.key, "samples")
        if not isinstance(self.task, str | None):
            raise InputError(f"task must be a name, not {self.task!r:.40}")


@dataclass(frozen=True)
class Route:
    """A call's terms, with the direction that judges it and that direction's defaults."""

    task: str | None
    direction: Direction
    kind: Kind
    threshold: float | None
    key: Key

    @classmethod
    def of(cls, task: str | None, direction: Direction, terms: Terms) -> "Route":
        kind = terms.kind or direction.kind
        threshold = direction.threshold if terms.threshold is None else float(terms.threshold)
        key = key_named(direction.key) if terms.key is None and kind == direction.kind else terms.key
        return cls(task, direction, kind, threshold, key)


def fitting_task(query: Query, kind: Kind | None) -> str:
    has_passages = bool(query.passages or query.tool_results)
    if kind == "single":
        # Retrieval that found nothing must not let the answer through on what the model happens to know.
        has_turns = any(turn["role"] != "assistant" and message_text(turn) for turn in query.earlier_turns)
        return "grounded" if has_passages or has_turns or query.context is not None else "factual"
    if kind == "samples" or _are_samples(query):
        return "grounded" if has_passages else "open"
    return "grounded" if has_passages and len(query.candidates) == 1 else "factual"


def _are_samples(query: Query) -> bool:
    """Nobody lists an option twice. Case is kept, since "Rr" and "rr" may both be options."""
    given = query.candidates.values() if isinstance(query.candidates, dict) else query.candidates
    texts = [text for each in given if isinstance(each, str) and (text := each.strip().removesuffix("."))]
    return any(isinstance(each, Sample) for each in given) or len(set(texts)) < len(texts)
