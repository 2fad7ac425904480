"""The routes."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version
from typing import Annotated, Any

from fastapi import Depends, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.security import HTTPBearer
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from pydantic import Field, StrictInt
from starlette.exceptions import HTTPException

from grm_rerank.defaults import ServerSettings
from grm_rerank.direction.direction import Direction
from grm_rerank.errors import GeneratorError, GrmError, InputError
from grm_rerank.gating import Unsupported, gated, require_threshold
from grm_rerank.pipeline.route import Terms
from grm_rerank.pipeline.worker import Worker, WorkerStoppedError
from grm_rerank.records import Kind, Pick, Prompt, Query, Sample, Text, describe
from grm_rerank.reranker import Reranker
from grm_rerank.server.chat import add_chat_routes
from grm_rerank.server.guard import Guard
from grm_rerank.server.metrics import Metrics, Timed
from grm_rerank.server.responses import error_response
from grm_rerank.server.upstream import Upstream
from grm_rerank.text.keys import Key, KeyName

Threshold = Annotated[float | None, Field(ge=0, le=1, strict=True)]
Task = Annotated[str | None, Field(pattern=r"^[a-z0-9-]{1,40}$")]

_STATUSES = {InputError: 422, GeneratorError: 502, WorkerStoppedError: 503, GrmError: 500}


class PickRequest(Query):
    threshold: Threshold = None
    key: KeyName | None = None
    task: Task = None


class CheckRequest(Prompt):
    answer: Text | Sample
    threshold: Threshold = None
    id: Text | StrictInt | None = None
    task: Task = None
    unsupported: Unsupported | None = None


def create_app(reranker: Reranker, settings: ServerSettings) -> FastAPI:
    metrics = Metrics()
    upstream = Upstream(settings) if settings.upstream else None
    worker = Worker(reranker.pipeline, on_batch=metrics.batch_size.observe)
    metrics.queue_depth.set_function(lambda: worker.depth)

    async def scored(
        query: Query,
        kind: Kind | None,
        threshold: float | None = None,
        key: Key = None,
        task: str | None = None,
    ) -> Pick:
        threshold = settings.threshold if threshold is None else threshold
        if kind == "single" and threshold is None:
            own = reranker.pipeline.default  # No task's direction has a threshold.
            require_threshold(own if isinstance(own, Direction) and not task else None)
        terms = Terms(kind, threshold, None if kind == "single" else key or settings.key, task)
        outcome = await asyncio.wrap_future(worker.submit(query, terms))
        metrics.picks.inc()
        metrics.abstentions.inc(outcome.abstained)
        return outcome

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        yield
        worker.stop()
        if upstream:
            await upstream.close()

    app = FastAPI(title="grm-rerank", version=version("grm-rerank"), lifespan=lifespan)
    app.add_middleware(Guard, settings=settings)
    app.add_middleware(Timed, metrics=metrics)
    for kind in (GrmError, RequestValidationError, HTTPException):
        app.add_exception_handler(kind, _on_error)
    # The guard checks the key. This only tells the OpenAPI page to ask for it.
    keyed = [Depends(HTTPBearer(auto_error=False))] if settings.api_key else []

    @app.post("/v1/pick", dependencies=keyed)
    async def pick(request: PickRequest) -> Pick:
        """The best of the candidates."""
        return await scored(request, None, request.threshold, request.key, request.task)

    @app.post("/v1/check", dependencies=keyed)
    async def check(request: CheckRequest) -> Pick:
        """Whether one answer reaches the threshold."""
        query = Query(
            question=request.question, candidates=[request.answer], context=request.context, id=request.id
        )
        pick = await scored(query, "single", request.threshold, task=request.task)
        return gated(pick, request.unsupported or settings.unsupported)

    @app.get("/health")
    async def health() -> dict[str, Any]:
        if not worker.alive:
            raise WorkerStoppedError
        return {"status": "ok"}

    @app.get("/metrics")
    async def prometheus() -> Response:
        return Response(generate_latest(metrics.registry), media_type=CONTENT_TYPE_LATEST)

    if upstream:
        add_chat_routes(app, upstream, lambda query: scored(query, "samples"), settings, keyed)
    return app


async def _on_error(_: Request, error: Exception) -> Response:
    if isinstance(error, RequestValidationError):  # FastAPI's own reply would echo the input.
        return error_response(422, describe(error.errors()))
    if isinstance(error, HTTPException):
        return error_response(error.status_code, error.detail, error.headers)
    return error_response(
        next(status for kind, status in _STATUSES.items() if isinstance(error, kind)), str(error)
    )
