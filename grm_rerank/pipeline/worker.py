"""One thread that scores for many callers, several to a pass."""

import logging
import threading
from collections.abc import Callable
from concurrent.futures import Future

from grm_rerank.errors import GrmError, ModelError
from grm_rerank.pipeline.decide import Terms
from grm_rerank.pipeline.pipeline import Engine, Job
from grm_rerank.records import Pick, Query

logger = logging.getLogger(__name__)

THREAD_NAME = "grm-rerank scoring"
# Stopping a little short of a full row lets the job that crosses the line still fit in it.
_FULL_ENOUGH = 0.85


class WorkerStoppedError(GrmError):
    def __init__(self) -> None:
        super().__init__("the scoring worker has stopped")


class Worker:
    """It never waits for company: whatever arrived during one pass shares the next."""

    def __init__(self, engine: Engine, on_batch: Callable[[int], None]) -> None:
        self._engine = engine
        self._on_batch = on_batch
        self._waiting: dict[Future[Pick], tuple[Query, Terms]] = {}
        self._begun: set[Future[Pick]] = set()
        self._changed = threading.Condition()
        self.alive = True
        threading.Thread(target=self._work, name=THREAD_NAME, daemon=True).start()

    @property
    def depth(self) -> int:
        return len(self._waiting)

    def submit(self, query: Query, terms: Terms) -> Future[Pick]:
        """Cancelling the future drops the work, unless its pass has begun."""
        future: Future[Pick] = Future()
        with self._changed:
            if not self.alive:
                raise WorkerStoppedError
            self._waiting[future] = query, terms
            self._changed.notify()
        future.add_done_callback(self._forget)
        return future

    def stop(self) -> None:
        with self._changed:
            self.alive = False
            self._changed.notify()

    def _forget(self, future: Future[Pick]) -> None:
        with self._changed:
            self._waiting.pop(future, None)
            self._begun.discard(future)

    def _work(self) -> None:
        try:
            while self.alive:
                with self._changed:
                    self._changed.wait_for(lambda: self._waiting or not self.alive)
                if batch := self._gather():
                    self._on_batch(len(batch))
                    self._score(batch)
        finally:
            self.stop()
            while self._next():
                pass
            for future in list(self._begun):
                future.set_exception(WorkerStoppedError())

    def _next(self) -> tuple[Future[Pick], Query, Terms] | None:
        with self._changed:
            while self._waiting:
                future = next(iter(self._waiting))
                query, terms = self._waiting.pop(future)
                if future.set_running_or_notify_cancel():
                    self._begun.add(future)
                    return future, query, terms
        return None

    def _gather(self) -> dict[Future[Pick], Job]:
        batch, tokens = {}, 0
        while tokens < _FULL_ENOUGH * self._engine.row_tokens and (waiting := self._next()):
            future, query, terms = waiting
            try:
                batch[future] = self._engine.job(query, terms)
                tokens += batch[future].plan.size
            except Exception as error:  # noqa: BLE001
                future.set_exception(_reportable(error))
        return batch

    def _score(self, batch: dict[Future[Pick], Job]) -> None:
        for future, outcome in zip(batch, self._engine.pick_each(list(batch.values())), strict=True):
            if isinstance(outcome, Pick):
                future.set_result(outcome)
            else:
                future.set_exception(_reportable(outcome))


def _reportable(error: Exception) -> GrmError:
    """Another library's message may quote the request, so only its type is passed on."""
    if isinstance(error, GrmError):
        return error
    logger.error("Scoring failed with %s", type(error).__name__)
    return ModelError(f"scoring failed with {type(error).__name__}")
