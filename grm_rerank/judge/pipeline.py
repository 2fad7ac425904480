"""The pipeline runs one model with its directions. It turns queries into jobs, which share passes and give picks."""

import threading
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, TypeAlias, get_args

import numpy as np

from grm_rerank.backends.protocol import Steps, finish
from grm_rerank.direction.direction import Direction, digest_of
from grm_rerank.direction.heads import lone_signals
from grm_rerank.errors import GrmError, GrmWarning, InputError
from grm_rerank.judge.decide import decide, kind_mismatch
from grm_rerank.judge.ranking import decliners_prevail, declining, votes_by_kind
from grm_rerank.judge.route import (
    AUTO_TASKS,
    Route,
    Terms,
    call_query,
    checks_calls,
    checks_contexts,
    fitting_task,
    has_passages,
    needs_a_gate,
    violations,
)
from grm_rerank.judge.verdicts import Verdicts, scores_of, verdicts_of
from grm_rerank.read.case import Case
from grm_rerank.read.plan import Plan
from grm_rerank.read.reader import Reader
from grm_rerank.read.reading import Reading
from grm_rerank.records.base import Array
from grm_rerank.records.calls import calls_in
from grm_rerank.records.defaults import AUTO, Key
from grm_rerank.records.picks import Pick, RankedAnswer
from grm_rerank.records.queries import Prompt, Query, Sample
from grm_rerank.text.keys import key_named
from grm_rerank.text.traces import final_answer

_WORTH_READING_AHEAD = 400  # characters
_OF_THE_CHECK = ("confidence", "calibrated", "task", "sentences", "notice", "relevance")
# The sentences are cleared too, or "drop" would hand on a part of an option or a call.
_ABSTAINING: dict[str, Any] = dict.fromkeys(("answer", "index", "label")) | {
    "abstained": True,
    "reason": "low_confidence",
    "selected": [],
    "sentences": [],
}

OnError: TypeAlias = Literal["raise", "return"]

# Several passes' worth are read ahead, so that few passes end half full.
_PASSES_AHEAD = 6
_MOST_QUERIES_AHEAD = 128


@dataclass(frozen=True)
class Job:
    route: Route
    case: Case
    plan: Plan


class Pipeline:
    """`default` is a task or the user's own direction. `find` gives a task's direction when it is first used."""

    def __init__(self, reader: Reader, default: str | Direction, find: Callable[[str], Direction]) -> None:
        self.reader = reader
        self.default = default
        self.directions: dict[str, Direction] = {}
        self._find = find
        # Only the tasks of `auto` may need a slow calibration, so the other tasks can share one lock.
        self._finding = {task: threading.Lock() for task in (*AUTO_TASKS, None)}
        self._identities: dict[str | None, str] = {}
        self._warned: set[str] = set()

    @property
    def own(self) -> Direction | None:
        return self.default if isinstance(self.default, Direction) else None

    @property
    def is_certified(self) -> bool:
        return self.own is not None and self.own.threshold is not None

    def direction(self, task: str | None = None) -> Direction:
        """Give the direction of `task`, or the default one. For `auto`, that is the direction for options."""
        chosen = task or self.default
        if isinstance(chosen, Direction):
            return chosen
        chosen = AUTO_TASKS[0] if chosen == AUTO else chosen
        if chosen not in self.directions:
            with self._finding[chosen if chosen in AUTO_TASKS else None]:
                if chosen not in self.directions:
                    self.directions[chosen] = self._find(chosen)
        return self.directions[chosen]

    def identity(self, pick: Pick) -> str | None:
        """Name the direction and number type behind a pick, or return None if a second opinion had a part in it."""
        return None if any(each.asked for each in pick.sentences) else self.identity_of(pick.task)

    def identity_of(self, task: str | None) -> str:
        if task not in self._identities:
            scoring = self.direction(task).model_copy(update={"chosen_threshold": None})
            self._identities[task] = f"{digest_of(scoring)[:12]} in {self.reader.model.number_type}"
        return self._identities[task]

    def task_to_find(self, query: Query, terms: Terms) -> str | None:
        """Name a task that the call may need and whose direction has not been found yet, if there is one."""
        task = self._asked_for(query, terms)
        if task is None or task in self.directions:
            is_of_calls = self.direction(task).layout == "calls"
            if (
                is_of_calls
                and not has_passages(query)
                and _mostly_replies(query)
                and "open" not in self.directions
            ):
                return "open"
            may_gate = is_of_calls and (task or has_passages(query))
            task = (
                "grounded" if may_gate or self._is_then_checked(query, terms) else self.task_for(query, terms)
            )
        return None if task in self.directions else task

    def warm_up(self) -> None:
        """Find now what `auto` may need: calibrating from the starter set would hold up every client."""
        for task in AUTO_TASKS if self.default == AUTO else ():
            self.direction(task)

    def task_for(self, query: Query, terms: Terms) -> str | None:
        """Name the task that judges this call. None stands for the user's own direction."""
        task = self._asked_for(query, terms)
        if not needs_a_gate(query, terms, self.direction(task)):
            return task
        return None if self.own and checks_contexts(self.own) else "grounded"

    def _asked_for(self, query: Query, terms: Terms) -> str | None:
        chosen = terms.task or self.default
        if terms.checks_calls:
            return None if isinstance(chosen, Direction) and checks_calls(chosen) else "grounded"
        if isinstance(chosen, Direction):
            return None
        return fitting_task(query, terms) if chosen == AUTO else chosen

    def _is_then_checked(self, query: Query, terms: Terms) -> bool:
        """Whether a gate checks the winning option. Only `auto` does so; a named task or direction is left alone."""
        is_auto = (terms.task or self.default) == AUTO and not terms.checks_calls
        return is_auto and query.context is not None and fitting_task(query, terms) == "factual"

    def stopping_key(self, terms: Terms) -> Key:
        """The key by which to stop sampling early: for the user's own direction, the one that was certified."""
        own = None if terms.task else self.own
        return terms.key or (key_named(own.key) if own else None)

    def terms_for_calls(self, threshold: float | None) -> Terms:
        """Give the terms for choosing among a chat's calls. The user's direction is used only if fitted on calls."""
        return Terms("samples", threshold, task=None if self.own and self.own.layout == "calls" else "calls")

    def route(self, query: Query, terms: Terms) -> Route:
        task = self.task_for(query, terms)
        leaves = self.is_certified and task is not None
        return Route(task, self.direction(task), terms, leaves, self._is_then_checked(query, terms))

    def job(self, query: Query, terms: Terms) -> Job:
        """Prepare a query for reading. Anything wrong with it is raised here, before it shares a pass with others."""
        route = self.route(query, terms)
        is_invalid = terms.checks_calls and violations(query)  # Then there is nothing to read.
        case = self.reader.prepare(query.answered_by() if is_invalid else query, route.kind, route.key)
        case = replace(case, query=query)
        recipe = route.direction.recipe
        if kind_mismatch(case, route):
            recipe = replace(recipe, signals=lone_signals(recipe.signals))
        return Job(route, case, self.reader.plan(case, recipe))

    def picks(self, jobs: Sequence[Job]) -> Steps[list[Pick]]:
        """Give a pick for each job. Jobs with the same direction share passes."""
        readings: dict[int, Reading] = {}
        for direction in {id(job.route.direction): job.route.direction for job in jobs}.values():
            own = {place: job.plan for place, job in enumerate(jobs) if job.route.direction is direction}
            found = yield from self.reader.score(list(own.values()), direction.vectors)
            readings.update(zip(own, found, strict=True))
        picks = []
        for place, job in enumerate(jobs):
            pick = yield from self.deciding(
                verdicts_of(job.case, readings[place], job.route.direction), job.route
            )
            if job.route.direction.layout == "calls":
                pick = yield from self._with_its_replies_judged(job, pick)
            picks.append(pick)
        return picks

    def _with_its_call_checked(self, query: Query, pick: Pick) -> Steps[Pick]:
        """Check the winning call with the gate. Votes do not make it right: a model may invent the same id every time.

        The user's own direction keeps its confidence, which may be certified.
        """
        if pick.task is None or not pick.ranking or pick.ranking[0].index in _replies_among(query):
            return pick
        terms = Terms("single", pick.threshold or None, task="grounded", checks_calls=True)
        check = yield from self.picking(call_query(query, pick.ranking[0].text), terms)
        if check.confidence >= pick.confidence:
            return pick
        fields: dict[str, Any] = {
            "confidence": check.confidence,
            "calibrated": pick.calibrated and check.calibrated,
        }
        fields |= {"notice": pick.notice or check.notice}
        if pick.threshold and not check:
            fields |= _ABSTAINING | {"feedback": check.feedback}
        return pick.model_copy(update=fields)

    def _with_its_replies_judged(self, job: Job, pick: Pick) -> Steps[Pick]:
        """Judge whether the samples without calls decline or are backed. A direction for calls does not read them."""
        query, terms, replies = job.case.query, job.route.terms, _replies_among(job.case.query)
        has_won = bool(pick.ranking) and pick.ranking[0].index in replies
        is_gated = has_won and bool(pick) and has_passages(query)
        if (has_won and not terms.judges_replies) or not (is_gated or _mostly_replies(query)):
            return pick
        samples = [each if index in replies else Sample("") for index, each in enumerate(query.samples)]
        candidates = dict(zip(query.labels, samples, strict=True)) if query.labels else samples
        said = yield from self.picking(
            query.model_copy(update={"candidates": candidates, "tools": None}),
            replace(terms, kind="samples", task="grounded" if has_passages(query) else "open"),
        )
        votes = votes_by_kind(said.ranking, samples)
        votes["claim"] += len(samples) - len(replies)
        if not has_won:
            return said if decliners_prevail(votes, pick.confidence, pick.threshold) else pick
        if said.reason in ("refusal", "no_claim"):
            return _led_by(said, pick.ranking[0])
        return said if is_gated or pick.index in declining(said.ranking) else pick

    def outcomes(self, jobs: Sequence[Job]) -> Steps[list[Pick | GrmError]]:
        """Give each job's pick or error. One overflow spoils its whole row, so a failed batch is retried job by job."""
        try:
            return list((yield from self.picks(jobs)))
        except GrmError as error:
            if len(jobs) == 1:
                return [error]
        outcomes = []
        for job in jobs:
            outcomes += yield from self.outcomes([job])
        return outcomes

    def decide(self, verdicts: Verdicts, route: Route) -> Pick:
        return decide(verdicts, route, self.reader.model.number_type, self.warn)

    def deciding(self, verdicts: Verdicts, route: Route) -> Steps[Pick]:
        """Run `decide`, and then check the winner if the route asks for that."""
        if route.direction.layout == "calls":
            return (yield from self._with_its_call_checked(verdicts.case.query, self.decide(verdicts, route)))
        if not route.is_then_checked:
            return self.decide(verdicts, route)
        case, unbarred = verdicts.case, replace(route, terms=replace(route.terms, threshold=None))
        # The check's confidence replaces the choice's, so warnings about the latter would mislead.
        chosen = decide(verdicts, unbarred, self.reader.model.number_type, warn=lambda _: None)
        if chosen.index is None:
            return chosen
        [row], threshold = case.rows_of([chosen.index]), route.terms.threshold
        # The winner is checked without its letter, and padded so that the offsets still fit its text.
        winner = case.query.answered_by([" " * case.offset_in(chosen.index) + case.texts[row]])
        check = yield from self.picking(winner, Terms("single", threshold, task="grounded"))
        fields = {name: getattr(check, name) for name in _OF_THE_CHECK} | {"threshold": threshold}
        if threshold and not check:
            fields |= _ABSTAINING
        return chosen.model_copy(update=fields)

    def reading_ahead(self, prompt: Prompt, terms: Terms) -> Steps[None]:
        """Read in advance all that a gate needs before the answer, unless that is too short to be worth keeping."""
        query = prompt.answered_by(["?"])
        if self.reader.backend.keeps_contexts and query.size > _WORTH_READING_AHEAD:
            recipe = self.route(query, terms).direction.recipe
            if recipe.layout == "sentences":
                yield from self.reader.read_ahead(self.reader.prepare(query, "single"), recipe)

    def picking(self, query: Query, terms: Terms) -> Steps[Pick]:
        return (yield from self.picks([self.job(query, terms)]))[0]

    def pick(self, query: Query, terms: Terms) -> Pick:
        return finish(self.picking(query, terms))

    def score(self, query: Query, terms: Terms) -> Array:
        """Score each candidate. With `auto` they have no say in the task, so that none can change another's score."""
        task = self._asked_for(query, terms)
        if (terms.task or self.default) == AUTO:
            task = "calls" if query.tools else fitting_task(query.answered_by(), Terms("single"))
        route = Route(task, self.direction(task), terms)
        case = self.reader.prepare(query, route.kind)
        plan = self.reader.plan(case, route.direction.recipe.for_the_score)
        [reading] = finish(self.reader.score([plan], route.direction.vectors))
        scores = scores_of(verdicts_of(case, reading, route.direction), route.direction.heads)
        return np.array([-np.inf if row is None else scores[row] for row in case.rows], dtype=np.float32)

    def warn(self, message: str) -> None:
        """Issue a warning, but only once for each message."""
        if message not in self._warned:
            self._warned.add(message)
            warnings.warn(message, GrmWarning, stacklevel=2)


def _led_by(declined: Pick, best: RankedAnswer) -> Pick:
    """Let `best` break a tie between asking back and giving up, as only the direction for calls has seen the tools."""
    own = next((each for each in declined.ranking if best.index in each.indices), None)
    if own is None or own.kind == "claim" or own.votes < declined.ranking[0].votes:
        return declined
    first = own.model_copy(update={"index": best.index, "text": best.text})
    ranking = [first, *(each for each in declined.ranking if each is not own)]
    return declined.model_copy(
        update={"ranking": ranking, "reason": "no_claim" if own.kind == "none" else "refusal"}
    )


def _replies_among(query: Query) -> set[int]:
    """The samples that make no call."""
    return {index for index, each in enumerate(query.samples) if not calls_in(final_answer(each.text))}


def _mostly_replies(query: Query) -> bool:
    return 2 * len(_replies_among(query)) > len(query.samples) > 1


def picking_many(
    pipeline: Pipeline, queries: Any, terms: Terms, on_error: OnError
) -> Iterator[Pick | GrmError | None]:
    if on_error not in get_args(OnError):
        raise InputError(f"on_error must be 'raise' or 'return', not {on_error!r}")
    if isinstance(queries, str | Query | Mapping) or not isinstance(queries, Iterable):
        raise InputError(f"queries must be an iterable of Query, not one {type(queries).__name__}")
    outcomes = pick_each(pipeline, queries, terms)
    return _raising(outcomes) if on_error == "raise" else outcomes


def pick_each(
    pipeline: Pipeline,
    queries: Iterable[Any],
    terms: Terms,
    asked: Callable[[Query, Terms], tuple[Query, Terms]] | None = None,
    passes_ahead: int = _PASSES_AHEAD,
) -> Iterator[Pick | GrmError | None]:
    """A pick or an error for each query, and None at each pause between passes.

    An error among the queries keeps its place among the picks. `asked` may rewrite each query and its terms.
    """
    waiting: list[Job | GrmError] = []
    tokens = 0
    source = iter(queries)
    while True:
        try:
            query = next(source)
        except StopIteration:
            break
        except Exception:  # Say, a bad row in a file: the rows before it still get their picks.
            yield from _picked(pipeline, waiting)
            raise
        try:
            query = _as_query(query)
            job = pipeline.job(*asked(query, terms)) if asked else pipeline.job(query, terms)
        except GrmError as error:
            waiting.append(error)
        else:
            waiting.append(job)
            tokens += job.plan.size
        if (
            tokens >= passes_ahead * pipeline.reader.backend.pass_tokens
            or len(waiting) >= _MOST_QUERIES_AHEAD
        ):
            yield from _picked(pipeline, waiting)
            waiting, tokens = [], 0
    yield from _picked(pipeline, waiting)


def _as_query(query: Any) -> Query:
    if isinstance(query, GrmError):
        raise query
    if isinstance(query, Mapping):
        return Query(**{str(name): value for name, value in query.items()})
    if not isinstance(query, Query):
        raise InputError(f"a query must be a Query or a dict of its fields, not {type(query).__name__}")
    return query


def _picked(pipeline: Pipeline, waiting: list[Job | GrmError]) -> Iterator[Pick | GrmError | None]:
    picks = iter((yield from pipeline.outcomes([each for each in waiting if isinstance(each, Job)])))
    for each in waiting:
        yield next(picks) if isinstance(each, Job) else each


def _raising(outcomes: Iterable[Pick | GrmError | None]) -> Iterator[Pick | None]:
    for outcome in outcomes:
        if isinstance(outcome, GrmError):
            raise outcome
        yield outcome


def without_pauses(outcomes: Iterable[Pick | GrmError | None]) -> Iterator[Pick | GrmError]:
    return (outcome for outcome in outcomes if outcome is not None)
