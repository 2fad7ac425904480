"""Many queries, picked lazily and in order, several to a pass."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from grm_rerank.errors import GrmError, InputError
from grm_rerank.judge.pipeline import Job, Pipeline
from grm_rerank.judge.route import Terms
from grm_rerank.records.picks import Pick
from grm_rerank.records.queries import Query

# Several passes' worth are read ahead, so that few passes end half full.
_PASSES_AHEAD = 6
_MOST_QUERIES_AHEAD = 128


def pick_each(
    pipeline: Pipeline,
    queries: Iterable[Any],
    terms: Terms,
    asked: Callable[[Query, Terms], tuple[Query, Terms]] | None = None,
    passes_ahead: int = _PASSES_AHEAD,
) -> Iterator[Pick | GrmError | None]:
    """A pick or an error for each query, and None at each pause between passes.

    An error among the queries keeps its place among the picks. `asked` may change what is asked of each.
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


def raising(outcomes: Iterable[Pick | GrmError | None]) -> Iterator[Pick | None]:
    for outcome in outcomes:
        if isinstance(outcome, GrmError):
            raise outcome
        yield outcome


def without_pauses(outcomes: Iterable[Pick | GrmError | None]) -> Iterator[Pick | GrmError]:
    return (outcome for outcome in outcomes if outcome is not None)
