"""The one way from a route to the worker: a request's terms, within what the operator allows."""

import asyncio
from typing import Annotated

from pydantic import Field

from grm_rerank.defaults import ServerSettings
from grm_rerank.direction.direction import Direction
from grm_rerank.errors import InputError
from grm_rerank.gating import require_threshold
from grm_rerank.pipeline.pipeline import Pipeline
from grm_rerank.pipeline.route import Terms
from grm_rerank.pipeline.worker import Worker
from grm_rerank.records import Kind, Pick, Query
from grm_rerank.server.metrics import Metrics
from grm_rerank.text.keys import Key

Threshold = Annotated[float | None, Field(ge=0, le=1, strict=True)]
Task = Annotated[str | None, Field(pattern=r"^[a-z0-9-]{1,40}$")]


class Scorer:
    def __init__(self, pipeline: Pipeline, settings: ServerSettings, metrics: Metrics) -> None:
        self.pipeline = pipeline
        self._settings = settings
        self._metrics = metrics
        self._own = pipeline.default if isinstance(pipeline.default, Direction) else None
        self._floor = self._lowest_threshold() if settings.forbid_lower_threshold else None
        self.worker = Worker(pipeline, on_batch=metrics.batch_size.observe)
        metrics.queue_depth.set_function(lambda: self.worker.depth)

    def terms(
        self,
        kind: Kind | None,
        threshold: float | None,
        task: str | None,
        key: Key = None,
        *,
        is_json: bool = False,
    ) -> Terms:
        if kind == "single" and threshold is None and self._settings.threshold is None:
            require_threshold(
                None if task and self._floor is None else self._own
            )  # No task's has a threshold.
        if threshold is None:  # The floor goes along, or naming a task would shed the direction's threshold.
            threshold = self._settings.threshold if self._floor is None else self._floor
        elif self._floor is not None and threshold < self._floor:
            raise InputError(f"threshold is {threshold:g}, and this server allows none below {self._floor:g}")
        own = None if task else self._own
        if kind == "single":
            return Terms(kind, threshold, None, task)
        # The operator's own direction keeps the key that it was certified with.
        key = key or self._settings.key or ("json" if is_json and own is None else None)
        return Terms(kind, threshold, key, task)

    async def find(self, task: str) -> None:
        """So that an unknown one can fail before any sample is paid for."""
        await asyncio.to_thread(self.pipeline.direction, task)

    async def pick(self, query: Query, terms: Terms) -> Pick:
        outcome = await asyncio.wrap_future(self.worker.submit(query, terms))
        self._metrics.picks.inc()
        self._metrics.abstentions.inc(outcome.abstained)
        return outcome

    def _lowest_threshold(self) -> float:
        for threshold in (self._settings.threshold, self._own.threshold if self._own else None):
            if threshold is not None:
                return threshold
        raise InputError("--forbid-lower-threshold needs --threshold, or a direction that has one")
