"""Route: which task judges a call, and on what terms."""

from dataclasses import dataclass

from grm_rerank.direction.direction import Direction, recipe_of
from grm_rerank.errors import InputError
from grm_rerank.records import Kind, Query, Sample, checked_threshold
from grm_rerank.text.citations import citation_spans
from grm_rerank.text.keys import Key, check_key, json_of_version_1, key_named
from grm_rerank.text.maths import is_worked_solution
from grm_rerank.text.sentences import sentence_spans
from grm_rerank.text.traces import final_answer

# What `auto` chooses among. The first is the one for options, and for a call that fits no other.
AUTO_TASKS = ("factual", "open", "reasoning", "grounded")
_ENOUGH_TO_TELL = 16  # candidates


@dataclass(frozen=True)
class Terms:
    """What a call asks for. None leaves the choice to the reranker."""

    kind: Kind | None = None
    threshold: float | None = None
    key: Key = None
    task: str | None = None
    stopped_short_of: int | None = None  # the most samples that would have been drawn, if it was in rounds

    def __post_init__(self) -> None:
        """A wrong one fails now, and not after the sampling."""
        checked_threshold(self.threshold)
        check_key(self.key)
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
    stopped_short_of: int | None

    @classmethod
    def of(cls, task: str | None, direction: Direction, terms: Terms) -> "Route":
        kind = terms.kind or direction.kind
        threshold = direction.threshold if terms.threshold is None else float(terms.threshold)
        key: Key = key_named(direction.key) if terms.key is None and kind == direction.kind else terms.key
        if key == direction.key == "json" and direction.format_version == 1:
            key = json_of_version_1
        return cls(task, direction, kind, threshold, key, terms.stopped_short_of)

    @property
    def knows_refusals(self) -> bool:
        return recipe_of(self.direction).knows_refusals


def fitting_task(query: Query, terms: Terms) -> str:
    # Retrieval that found nothing must not let an answer through on what the model happens to know.
    has_context = query.context is not None or bool(query.tool_results)
    if terms.kind == "single":
        return "grounded" if has_context else "factual"
    are_worked = terms.key == "math" or _are_worked(query)
    if terms.kind == "samples" or terms.key == "auto" or are_worked or _are_samples(query):
        return "grounded" if has_context else "reasoning" if are_worked else "open"
    return "grounded" if has_context and (len(query.candidates) == 1 or _are_prose(query)) else "factual"


def _are_worked(query: Query) -> bool:
    answers = [answer for each in query.samples[:_ENOUGH_TO_TELL] if (answer := final_answer(each.text))]
    return 2 * sum(map(is_worked_solution, answers)) >= max(1, len(answers))


def _are_prose(query: Query) -> bool:
    """Options have labels, or are mostly a sentence at most and cite nothing."""
    texts = [each.text for each in query.samples[:_ENOUGH_TO_TELL]]
    return not query.labels and 2 * sum(
        len(sentence_spans(text)) > 1 or bool(citation_spans(text)) for text in texts
    ) >= len(texts)


def _are_samples(query: Query) -> bool:
    """Nobody lists an option twice. Case is kept, since "Rr" and "rr" may both be options."""
    given = query.candidates.values() if isinstance(query.candidates, dict) else query.candidates
    texts = [text for each in given if isinstance(each, str) and (text := each.strip().removesuffix("."))]
    return any(isinstance(each, Sample) for each in given) or len(set(texts)) < len(texts)
