"""How every HTTP route reaches the model: a request's terms are settled, and one thread scores for all clients."""

import asyncio
import logging
import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from typing import Annotated, Any, TypeVar

from pydantic import Field

from grm_rerank.backends.protocol import Steps, finish
from grm_rerank.chat.plans import Judgement
from grm_rerank.chat.watching import Log
from grm_rerank.direction.direction import Direction
from grm_rerank.errors import GrmError, InputError, ModelError
from grm_rerank.judge.pipeline import Job, Pipeline
from grm_rerank.judge.route import AUTO_TASKS, Route, Terms, checks_calls, checks_contexts
from grm_rerank.records.defaults import ServerSettings
from grm_rerank.records.picks import Pick
from grm_rerank.records.queries import Query
from grm_rerank.server.telemetry import Metrics, evaluation_attributes, span

logger = logging.getLogger(__name__)

_Value = TypeVar("_Value")

_TRACED = {"task", "abstained", "reason", "confidence", "threshold", "calibrated", "certified"}

Threshold = Annotated[float | None, Field(ge=0, le=1, strict=True)]
Task = Annotated[str | None, Field(pattern=r"^[a-z0-9-]{1,40}$")]

THREAD_NAME = "grm-rerank scoring"
# Stop filling a pass a little early, so that the job which crosses this share still fits in it.
_FULL_ENOUGH = 0.85
_PASSES_IN_A_SHORT_JOB = 2


class Scorer:
    def __init__(self, pipeline: Pipeline, settings: ServerSettings, metrics: Metrics) -> None:
        self.pipeline = pipeline
        self._settings = settings
        self.metrics = metrics
        secrets = (settings.api_key, settings.upstream_api_key, os.environ.get("GRM_RERANK_SCORER_API_KEY"))
        self._log = settings.log and Log(settings.log, settings.log_megabytes, secrets)
        self._own_threshold = pipeline.own.own_threshold if pipeline.own else None
        if settings.forbid_lower_threshold and settings.threshold is None and self._own_threshold is None:
            raise InputError("--forbid-lower-threshold needs --threshold, or a direction that has one")
        self._relies_on_certificate = pipeline.is_certified and settings.threshold is None
        self._finding: dict[str, asyncio.Future[Direction]] = {}
        # The extra thread means that one is always free to load a shipped direction.
        self._finders = ThreadPoolExecutor(len(AUTO_TASKS) + 1, THREAD_NAME)
        self.worker = Worker(pipeline, on_batch=metrics.batch_size.observe)
        metrics.queue_depth.set_function(lambda: self.worker.depth)

    async def terms(self, query: Query, asked: Terms, *, is_json: bool = False) -> Terms:
        """Give the terms that the request `asked` for, with the operator's settings for the rest."""
        settings = self._settings
        floor = self._own_threshold if settings.threshold is None else settings.threshold
        route = await self.route(query, asked)
        # Check outside the worker, where refusing a long text would keep other requests waiting.
        is_gate = route.is_then_checked or route.direction.layout == "sentences"
        await asyncio.to_thread(self.pipeline.reader.check, query, is_gate=is_gate)
        if self._relies_on_certificate:
            self._check_it_may_leave(route)
            floor = route.usual_threshold
        if settings.forbid_lower_threshold and asked.threshold is not None and asked.threshold < (floor or 0):
            raise InputError(f"threshold is {asked.threshold:g}, and this server allows none below {floor:g}")
        # The operator's own direction keeps the key that it was certified with.
        by_json = is_json and (asked.task or self.pipeline.own is None)
        return replace(
            asked,
            threshold=settings.threshold if asked.threshold is None else asked.threshold,
            key=None
            if asked.kind == "single"
            else asked.key or settings.key or ("json" if by_json else None),
        )

    def close(self) -> None:
        self.worker.stop()
        self._finders.shutdown(wait=False, cancel_futures=True)

    async def route(self, query: Query, terms: Terms) -> Route:
        await self._find_directions(query, terms)
        return await asyncio.to_thread(self.pipeline.route, query, terms)

    async def _find_directions(self, query: Query, terms: Terms) -> None:
        """Find the directions that a query needs. That may mean calibrating, so waiters hold no thread or worker."""
        while task := await asyncio.to_thread(self.pipeline.task_to_find, query, terms):
            if task not in self._finding:
                loop = asyncio.get_running_loop()
                self._finding[task] = loop.run_in_executor(self._finders, self.pipeline.direction, task)
                self._finding[task].add_done_callback(partial(self._finding.pop, task))
            await asyncio.shield(self._finding[task])

    async def pick(self, query: Query, terms: Terms) -> Pick:
        await self._find_directions(query, terms)  # Samples that were drawn since may need another task.
        with span("grm_rerank.score") as current:
            outcome = await asyncio.wrap_future(self.worker.submit(query, terms))
            fields = outcome.model_dump(include=_TRACED, exclude_none=True) | {
                "candidates": len(query.candidates)
            }
            current.set_attributes({f"grm_rerank.{name}": value for name, value in fields.items()})
            current.set_attributes(evaluation_attributes(outcome))
        return outcome

    async def run(self, steps: Steps[_Value]) -> _Value:
        return await asyncio.wrap_future(self.worker.run(steps))

    async def record(self, *judgements: Judgement) -> None:
        """Record judgements in the metrics, and in the log if there is one."""
        for each in judgements:
            self.metrics.count(each.pick)
            if self._log and not await asyncio.to_thread(
                self._log.write, each, self.pipeline.identity(each.pick)
            ):
                self.metrics.unlogged.inc()

    def _check_it_may_leave(self, route: Route) -> None:
        """Stop a request from escaping a certified threshold by naming a task, to which it would not apply."""
        own = self.pipeline.own
        if own is None or not route.leaves_a_certificate:
            return
        cause = f"this server's threshold was certified for its own direction, and not for '{route.task}'"
        can = checks_calls if route.terms.checks_calls else checks_contexts
        is_needed = checks_contexts(route.direction) and not can(own)
        if self._settings.forbid_lower_threshold and not is_needed:
            raise InputError(f"{cause}; leave out the task")
        if route.threshold is None:
            raise InputError(f"{cause}; give a threshold, or leave out the task")


class WorkerStoppedError(GrmError):
    def __init__(self) -> None:
        super().__init__("the scoring worker has stopped")


@dataclass(eq=False)
class _LongJob:
    future: Future[Any]
    size: int  # A stream's job has size 0, so that it never waits to begin: someone is watching it.
    steps: Steps[Any]
    begun: bool = False


class Worker:
    """The scoring thread. It never waits to fill a batch: whatever arrived during one pass shares the next."""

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
        """Queue a pick. Cancelling the future drops the work, at the latest when the current pass ends."""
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
        """Queue a part of a stream's work, which takes its turn among the long jobs."""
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
        """Plan a long job again when its turn comes, since a queue of large plans would fill the memory."""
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
        """Step the begun jobs in turn. Each holds its context in memory, so only a much smaller job may join them."""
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
    """Fail the futures. Another library's message may quote the request, so only its error's type is passed on."""
    if not isinstance(error, GrmError):
        logger.error("Scoring failed with %s", type(error).__name__)
        error = ModelError(f"scoring failed with {type(error).__name__}")
    for future in futures:
        _settle(future, error)
