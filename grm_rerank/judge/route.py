"""Routing: the terms of a call, the task that judges it, and the queries that check an agent's calls and answers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from grm_rerank.direction.direction import Direction
from grm_rerank.errors import InputError
from grm_rerank.read.tools import violation
from grm_rerank.read.units import units_of
from grm_rerank.records.base import checked_threshold
from grm_rerank.records.calls import all_calls, as_json, calls_in, calls_of
from grm_rerank.records.defaults import GATE_THRESHOLD, Key
from grm_rerank.records.picks import Sentence
from grm_rerank.records.queries import Kind, Prompt, Query, Sample, candidate_text
from grm_rerank.text.citations import citation_spans
from grm_rerank.text.keys import check_key, key_named
from grm_rerank.text.maths import is_worked_solution
from grm_rerank.text.sentences import sentence_spans
from grm_rerank.text.traces import final_answer

# What `auto` chooses among. The first is the one for options, and for a call that fits no other.
AUTO_TASKS = ("factual", "open", "reasoning", "calls", "grounded")
_ENOUGH_TO_TELL = 16  # candidates
_ENOUGH_OF_EACH = 10_000  # characters
_AN_EXAMS_OPTIONS = range(4, 7)


@dataclass(frozen=True)
class Terms:
    """What a call asks for. None leaves the choice to the reranker."""

    kind: Kind | None = None
    threshold: float | None = None
    key: Key = None
    task: str | None = None
    stopped_short_of: int | None = None  # the most samples that would have been drawn, if it was in rounds
    n: int | None = None  # the samples that were asked for, if some may be missing
    # The context must back the winner whichever task is named, as it must back a single answer.
    must_be_backed: bool = False
    min_relevance: float | None = None
    strict_citations: bool = False
    judges_replies: bool = True  # Judge the replies in words when not calling a tool has won.
    second_opinion: Callable[..., Any] | None = None  # a generator, which may be `async`
    checks_calls: bool = False  # The one candidate is an agent's calls, which have yet to run.

    def __post_init__(self) -> None:
        """Validate the terms now, so that a wrong one does not fail only after the sampling."""
        checked_threshold(self.threshold)
        checked_threshold(self.min_relevance, "min_relevance")
        check_key(self.key)
        if not (self.second_opinion is None or callable(self.second_opinion)):
            raise InputError(
                f"second_opinion must be callable as generator(messages, n), not {self.second_opinion!r:.60}"
            )
        if not isinstance(self.task, str | None):
            raise InputError(f"task must be a name, not {self.task!r:.40}")


@dataclass(frozen=True)
class Route:
    """A call's terms, and the direction that judges it."""

    task: str | None
    direction: Direction
    terms: Terms
    leaves_a_certificate: bool = False  # The user's own direction has one, and does not judge this call.
    # The direction chooses an option, and a gate then checks it against the context.
    is_then_checked: bool = False

    @property
    def kind(self) -> Kind:
        return self.terms.kind or self.direction.kind

    @property
    def key(self) -> Key:
        is_its_own = self.terms.key is None and self.kind == self.direction.kind
        return key_named(self.direction.key) if is_its_own else self.terms.key

    @property
    def is_gate(self) -> bool:
        """Whether it passes or fails each answer by itself."""
        return "single" in (self.kind, self.direction.kind)

    @property
    def usual_threshold(self) -> float | None:
        """The threshold that applies when the caller gives none."""
        if self.direction.own_threshold is not None:
            return self.direction.own_threshold
        return GATE_THRESHOLD if self.is_gate else None

    @property
    def threshold(self) -> float | None:
        return self.usual_threshold if self.terms.threshold is None else float(self.terms.threshold)


def checks_contexts(direction: Direction) -> bool:
    return direction.kind == "single" and direction.context is not False


def checks_calls(direction: Direction) -> bool:
    return "calls" in direction.signals


def has_passages(query: Prompt) -> bool:
    return query.context is not None or bool(query.tool_results)


def needs_a_gate(query: Query, terms: Terms, direction: Direction) -> bool:
    """Whether the call has a context that must back the answer, and `direction` cannot tell if it does."""
    is_to_be_run = direction.layout == "calls" and query.tools and makes_calls(query)
    if checks_contexts(direction) or is_to_be_run:
        return False
    if terms.kind == "single":
        return has_passages(query)
    if query.context is None or (terms.task and not terms.must_be_backed):
        return False
    if direction.kind == "options":
        return terms.kind == "samples" or _has_no_rivals(query)
    return terms.must_be_backed or direction.context is False


def fitting_task(query: Query, terms: Terms) -> str:
    # Retrieval that found nothing must not let an answer through on what the model happens to know.
    has_context = has_passages(query)
    worked = terms.key == "math" or are_worked([each.text for each in query.samples])
    if terms.kind == "single":
        return "grounded" if has_context else "reasoning" if worked else "factual"
    if (query.tools or not has_context) and makes_calls(query):
        return "calls"
    if terms.kind == "samples" or terms.key == "auto" or worked or query.tools or _are_samples(query):
        return "grounded" if has_context else "reasoning" if worked else "open"
    return "grounded" if has_context and (_has_no_rivals(query) or _are_prose(query)) else "factual"


def makes_calls(query: Query) -> bool:
    return any(calls_in(final_answer(each.text)) for each in query.samples)


def _has_no_rivals(query: Query) -> bool:
    return sum(bool(each.text.strip()) for each in query.samples) <= 1


def are_worked(texts: Sequence[str]) -> bool:
    answers = list(filter(None, map(final_answer, texts[:_ENOUGH_TO_TELL])))
    endings = [answer[-_ENOUGH_OF_EACH:] for answer in answers]
    return 2 * sum(map(is_worked_solution, endings)) >= max(1, len(answers))


def _are_prose(query: Query) -> bool:
    """Whether the candidates are prose. Options have labels, or are mostly single sentences that cite nothing."""
    texts = [each.text[:_ENOUGH_OF_EACH] for each in query.samples[:_ENOUGH_TO_TELL]]
    return not query.labels and 2 * sum(
        len(sentence_spans(text)) > 1 or bool(citation_spans(text)) for text in texts
    ) >= len(texts)


def _are_samples(query: Query) -> bool:
    given = query.candidates.values() if isinstance(query.candidates, dict) else query.candidates
    return any(isinstance(each, Sample) for each in given) or has_votes([each.text for each in query.samples])


def has_votes(texts: Sequence[str]) -> bool:
    """Whether texts repeat, as samples do. One repeat among an exam's few options is more likely a misprint.

    Case is kept, since "Rr" and "rr" may both be options.
    """
    filled = [text for each in texts if (text := each.strip().removesuffix("."))]
    return len(filled) - len(set(filled)) > (len(filled) in _AN_EXAMS_OPTIONS)


def call_query(prompt: Prompt, given: Any) -> Query:
    """Make a query whose one candidate is the JSON of the given calls, whatever form they came in."""
    try:
        calls, said = calls_of(given), candidate_text(given)
        if not calls and isinstance(said, str | Sample):
            calls = calls_in(final_answer(said if isinstance(said, str) else said.text), prompt.tools)
        elif not calls and given:
            calls = all_calls(given if isinstance(given, list | tuple) else [given])
        if calls:
            return prompt.answered_by([as_json(calls)])
    except (RecursionError, TypeError):
        raise InputError("the call cannot be written as JSON") from None
    raise InputError("there is no tool call to check; for a reply in words, use check")


def answer_query(prompt: Prompt, answer: Any) -> Query:
    """Make the query to check an answer, without the tools. An agent's chat must back it, even if no tool has run."""
    context = [] if prompt.context is None and prompt.uses_tools else prompt.context
    return Query(question=prompt.question, candidates=[answer], context=context)


def as_a_step(query: Query, terms: Terms) -> tuple[Query, Terms]:
    """Rewrite a file's query for one agent reply, so that it is checked as `check_call` or `check` would check it."""
    if len(query.samples) > 1 or not query.uses_tools:
        return query, terms
    [reply] = query.samples
    is_a_call = bool(calls_in(final_answer(reply.text), query.tools))
    step = call_query(query, reply) if is_a_call else answer_query(query, reply)
    return step.model_copy(update={"id": query.id}), replace(terms, kind="single", checks_calls=is_a_call)


def violations(query: Query) -> list[tuple[Sentence, str]]:
    """For each call of a `call_query` that its tools rule out, the part at fault and the rule that it breaks."""
    text, found = query.samples[0].text, []
    faults = [
        (number, own) for number, call in enumerate(calls_in(text)) if (own := violation(call, query.tools))
    ]
    units = {(each.call, each.label): each for each in units_of(text, "sentences")} if faults else {}
    for number, (rule, argument) in faults:
        label = f"{argument}=" * (argument is not None)
        unit = units.get((number, label))
        start, end, path = (unit.start, unit.end, unit.path) if unit else (0, 0, None)
        place: dict[str, Any] = {
            "text": text[start:end],
            "start": start,
            "end": end,
            "path": path,
            "call": number,
        }
        found.append((Sentence(probability=0, supported=False, passage=None, label=label, **place), rule))
    return found
