"""What the adapters of all the frameworks share."""

from collections.abc import Sequence
from numbers import Real
from typing import Any

from grm_rerank import Direction, GrmError, InputError, Pick, Query, Reranker

FALLBACK = "I don't know."


def check_terms(threshold: float | None, key: object = None) -> None:
    """Refuse now what the reranker would refuse only at the first question, perhaps on another machine."""
    if threshold is not None and not (isinstance(threshold, Real) and 0 <= float(threshold) <= 1):
        raise InputError(f"threshold must be a number from 0 to 1, not {threshold!r}")
    if key not in (None, "final_line", "json") and not callable(key):
        raise InputError(f"key must be a function, 'final_line' or 'json', not {key!r}")


def check_gate(direction: Direction | None, threshold: float | None, key: object = None) -> None:
    """A gate without a threshold would pass everything, in silence."""
    if threshold is None and (direction is None or direction.threshold is None):
        raise InputError("a gate needs threshold=, or a direction that was calibrated with max_error=")
    check_terms(threshold, key)


def pick_each(reranker: Reranker, queries: Sequence[Query | GrmError], **terms: Any) -> list[Pick | GrmError]:
    """A pick for each query. An input that could not be made into one keeps its error, in its place."""
    sound = [query for query in queries if isinstance(query, Query)]
    picks = reranker.pick_many(sound, on_error="return", **terms)
    return [next(picks) if isinstance(query, Query) else query for query in queries]
