"""One thread that scores for many callers: short jobs several to a pass, and long ones a pass at a time."""

import logging
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any, TypeVar

from grm_rerank.backends.protocol import Steps, finish
from grm_rerank.errors import GrmError, ModelError
from grm_rerank.judge.pipeline import Job, Pipeline
from grm_rerank.judge.route import Terms
from grm_rerank.records.picks import Pick
from grm_rerank.records.queries import Query

logger = logging.getLogger(__name__)

_Value = TypeVar("_Value")

THREAD_NAME = "grm-rerank scoring"
# Stopping a little short of a full row lets the job that crosses the line still fit in it.
_FULL_ENOUGH = 0.85
_PASSES_IN_A_SHORT_JOB = 2


class WorkerStoppedError(GrmError):
    def __init__(self) -> None:
        super().__init__("the scoring worker has stopped")


@dataclass(eq=False)
class _LongJob:
    future: Future[Any]
    size: int  # A stream's counts as nothing: someone is watching it.
    steps: Steps[Any]
    begun: bool = False


class Worker:
    """It never waits for company: whatever arrived during one pass shares the next."""

    def __init__(self, pipeline: Pipeline, on_batch: Callable[[int], None]) -> None:
        self._pipeline = pipeline
        self._on_batch = on_batch
        self._waiting: dict[Future[Pick], tuple[Query, Terms]] = {}
        self._unanswered: set[Future[Any]] = set()
        self._arrived: list[_LongJob] = []
        self._long: list[_LongJob] = []  # Only the worker's own thread changes it.
        self._changed = threading.Condition()
        self.alive = True
        threading.Thread(target=self._work, name=THREAD_NAME, daemon=True).start()

    @property
    def depth(self) -> int:
        return len(self._waiting) + len(self._arrived) + len(self._long)

    def submit(self, query: Query, terms: Terms) -> Future[Pick]:
        """Cancelling the future drops the work, at the latest when the current pass ends."""
        future: Future[Pick] = Future()
        with self._changed:
            if not self.alive:
                raise WorkerStoppedError
            self._waiting[future] = query, terms
            self._unanswered.add(future)
            self._changed.notify()
        future.add_done_callback(self._forget)
        return future

    def run(self, steps: Steps[_Value]) -> Future[_Value]:
        """A part of a stream's work, which takes its turn among the long jobs."""
        future: Future[_Value] = Future()
        with self._changed:
            if not self.alive:
                raise WorkerStoppedError
            self._arrived.append(_LongJob(future, 0, steps))
            self._unanswered.add(future)
            self._changed.notify()
        future.add_done_callback(self._forget)
        return future

    def stop(self) -> None:
        with self._changed:
            self.alive = False
            self._changed.notify()

    def _forget(self, future: Future[Any]) -> None:
        with self._changed:
            self._waiting.pop(future, None)
            self._unanswered.discard(future)

    def _work(self) -> None:
        try:
            while self.alive:
                with self._changed:
                    self._changed.wait_for(lambda: self.depth or not self.alive)
                    self._long, self._arrived = self._long + self._arrived, []
                if batch := self._gather():
                    self._score(batch)
                self._advance_a_long_job()
        finally:
            self.stop()
            _fail(list(self._unanswered), WorkerStoppedError())

    def _next(self) -> tuple[Future[Pick], Query, Terms] | None:
        with self._changed:
            future = next(iter(self._waiting), None)
            return None if future is None else (future, *self._waiting.pop(future))

    def _gather(self) -> dict[Future[Pick], Job]:
        batch, tokens, room = {}, 0, self._pipeline.reader.backend.pass_tokens
        while tokens < _FULL_ENOUGH * room and (waiting := self._next()):
            future, query, terms = waiting
            try:
                job = self._pipeline.job(query, terms)
            except Exception as error:  # noqa: BLE001
                _fail([future], error)
                continue
            if (size := job.plan.size) > _PASSES_IN_A_SHORT_JOB * room:
                self._long.append(_LongJob(future, size, self._later(query, terms)))
            else:
                batch[future] = job
                tokens += size
        return batch

    def _later(self, query: Query, terms: Terms) -> Steps[Pick | GrmError]:
        """Planned again when its turn comes: a queue of large plans would fill the memory."""
        self._on_batch(1)
        return (yield from self._pipeline.outcomes([self._pipeline.job(query, terms)]))[0]

    def _score(self, batch: dict[Future[Pick], Job]) -> None:
        self._on_batch(len(batch))
        try:
            outcomes = finish(self._pipeline.outcomes(list(batch.values())))
        except Exception as error:  # noqa: BLE001
            return _fail(list(batch), error)
        for future, outcome in zip(batch, outcomes, strict=True):
            _settle(future, outcome)
        return None

    def _advance_a_long_job(self) -> None:
        """Those begun take turns. Each holds its context's memory, so only a much smaller one may join them."""
        self._long = [job for job in self._long if not job.future.done()]
        smallest = min((job.size for job in self._long if job.begun and job.size), default=float("inf"))
        job = next((job for job in self._long if job.begun or 2 * job.size <= smallest), None)
        if job is None:
            return
        job.begun = True
        try:
            next(job.steps)
        except StopIteration as end:
            _settle(job.future, end.value)
        except Exception as error:  # noqa: BLE001
            _fail([job.future], error)
        self._long = [each for each in self._long if each is not job] + [job] * (not job.future.done())


def _settle(future: Future[Any], outcome: object) -> None:
    if future.set_running_or_notify_cancel():
        future.set_exception(outcome) if isinstance(outcome, GrmError) else future.set_result(outcome)


def _fail(futures: Sequence[Future[Any]], error: Exception) -> None:
    """Another library's message may quote the request, so only its type is passed on."""
    if not isinstance(error, GrmError):
        logger.error("Scoring failed with %s", type(error).__name__)
        error = ModelError(f"scoring failed with {type(error).__name__}")
    for future in futures:
        _settle(future, error)
