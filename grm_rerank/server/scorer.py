"""The one way from a route to the worker: a request's terms, within what the operator allows."""

import asyncio
import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from typing import Annotated, TypeVar

from pydantic import Field

from grm_rerank.backends.protocol import Steps
from grm_rerank.chat.plans import Judgement
from grm_rerank.chat.watching import Log
from grm_rerank.direction.direction import Direction
from grm_rerank.errors import InputError
from grm_rerank.judge.pipeline import Pipeline
from grm_rerank.judge.route import AUTO_TASKS, Route, Terms, checks_calls, checks_contexts
from grm_rerank.records.defaults import ServerSettings
from grm_rerank.records.picks import Pick
from grm_rerank.records.queries import Query
from grm_rerank.server.metrics import Metrics
from grm_rerank.server.tracing import evaluation_attributes, span
from grm_rerank.server.worker import THREAD_NAME, Worker

_Value = TypeVar("_Value")

_TRACED = {"task", "abstained", "reason", "confidence", "threshold", "calibrated", "certified"}

Threshold = Annotated[float | None, Field(ge=0, le=1, strict=True)]
Task = Annotated[str | None, Field(pattern=r"^[a-z0-9-]{1,40}$")]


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
        # One is always free for the shipped directions.
        self._finders = ThreadPoolExecutor(len(AUTO_TASKS) + 1, THREAD_NAME)
        self.worker = Worker(pipeline, on_batch=metrics.batch_size.observe)
        metrics.queue_depth.set_function(lambda: self.worker.depth)

    async def terms(self, query: Query, asked: Terms, *, is_json: bool = False) -> Terms:
        """What the request `asked`, with the operator's settings for the rest."""
        settings = self._settings
        floor = self._own_threshold if settings.threshold is None else settings.threshold
        route = await self.route(query, asked)
        # Away from the worker, where refusing a long text would keep other requests waiting.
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
        """Finding a direction may mean calibrating it. Those who wait for that hold no thread, nor the worker."""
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
        """In the metrics, and in the log if there is one."""
        for each in judgements:
            self.metrics.count(each.pick)
            if self._log and not await asyncio.to_thread(
                self._log.write, each, self.pipeline.identity(each.pick)
            ):
                self.metrics.unlogged.inc()

    def _check_it_may_leave(self, route: Route) -> None:
        """A certified threshold cannot go along to another direction, and naming a task must not shed it."""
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
