"""The routes."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version
from typing import Any, Literal

from fastapi import Depends, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.security import HTTPBearer
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from pydantic import StrictBool, StrictInt, model_validator
from starlette.exceptions import HTTPException

from grm_rerank.chat.gating import gated
from grm_rerank.chat.plans import Judgement
from grm_rerank.errors import GeneratorError, GrmError, InputError
from grm_rerank.judge.calls import answer_query, call_query
from grm_rerank.judge.route import Terms
from grm_rerank.records.base import Text, describe
from grm_rerank.records.defaults import KeyName, ServerSettings
from grm_rerank.records.picks import Pick
from grm_rerank.records.queries import Prompt, Query, Sample
from grm_rerank.reranker import Reranker
from grm_rerank.server.chat import chat_routes
from grm_rerank.server.errors import UpstreamError, error_response
from grm_rerank.server.guard import Guard
from grm_rerank.server.metrics import Metrics, Timed
from grm_rerank.server.proxy import Proxy
from grm_rerank.server.responses import responses_routes
from grm_rerank.server.scorer import Scorer, Task, Threshold
from grm_rerank.server.tracing import NO_FASTAPI_TELEMETRY, Traced
from grm_rerank.server.upstream import Upstream
from grm_rerank.server.worker import WorkerStoppedError

_STATUSES = {InputError: 422, GeneratorError: 502, WorkerStoppedError: 503, GrmError: 500}


class PickRequest(Query):
    threshold: Threshold = None
    key: KeyName | None = None
    task: Task = None


class CheckRequest(Prompt):
    """Of an `answer`, or of an agent's `call`. The question may also be given as `messages`."""

    answer: Text | Sample | None = None
    call: Text | dict[str, Any] | list[dict[str, Any]] | None = None
    threshold: Threshold = None
    id: Text | StrictInt | None = None
    task: Task = None
    unsupported: Literal["refuse", "drop", "stop", "flag"] | None = None
    min_relevance: Threshold = None
    strict_citations: StrictBool = False

    @model_validator(mode="before")
    @classmethod
    def _has_one_thing_to_check(cls, fields: Any) -> Any:
        if not isinstance(fields, dict):
            return fields
        if (fields.get("answer") is None) == (fields.get("call") is None):
            raise ValueError("give either an answer or a call")
        if "question" in fields:
            return fields
        return {"question" if name == "messages" else name: each for name, each in fields.items()}

    def query(self) -> Query:
        query = answer_query(self, self.answer) if self.call is None else call_query(self, self.call)
        return query.model_copy(update={"id": self.id})


def create_app(reranker: Reranker, settings: ServerSettings) -> FastAPI:
    metrics = Metrics()
    scorer = Scorer(reranker.pipeline, settings, metrics)
    upstream = Upstream(settings.upstream, settings) if settings.upstream else None
    proxy = Proxy(upstream, scorer, settings) if upstream else None

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        yield
        if proxy:
            await proxy.flagger.close(settings.grace)
        scorer.close()
        if upstream:
            await upstream.close()

    app = FastAPI(
        title="grm-rerank", version=version("grm-rerank"), lifespan=lifespan, **NO_FASTAPI_TELEMETRY
    )
    app.add_middleware(Guard, settings=settings)
    app.add_middleware(Timed, metrics=metrics)
    app.add_middleware(Traced)
    for kind in (GrmError, RequestValidationError, HTTPException):
        app.add_exception_handler(kind, _on_error)
    # The guard checks the key. This only tells the OpenAPI page to ask for it.
    keyed = [Depends(HTTPBearer(auto_error=False))] if settings.api_key else []

    @app.post("/v1/pick", dependencies=keyed)
    async def pick(request: PickRequest) -> Pick:
        """The best of the candidates."""
        asked = Terms(None, request.threshold, request.key, request.task)
        pick = await scorer.pick(request, await scorer.terms(request, asked))
        await scorer.record(Judgement(request, pick))
        return pick

    @app.post("/v1/check", dependencies=keyed)
    async def check(request: CheckRequest) -> Pick:
        """Whether one answer, or an agent's call, reaches the threshold."""
        query = await asyncio.to_thread(request.query)
        chosen = request.model_dump(include={"threshold", "task", "min_relevance", "strict_citations"})
        asked = Terms("single", checks_calls=request.call is not None, **chosen)
        pick = await scorer.pick(query, await scorer.terms(query, asked))
        await scorer.record(Judgement(query, pick))
        return await asyncio.to_thread(gated, pick, request.unsupported or settings.unsupported)

    @app.get("/health")
    async def health() -> dict[str, Any]:
        if not scorer.worker.alive:
            raise WorkerStoppedError
        return {"status": "ok"}

    @app.get("/metrics")
    async def prometheus() -> Response:
        return Response(generate_latest(metrics.registry), media_type=CONTENT_TYPE_LATEST)

    if proxy:
        app.include_router(chat_routes(proxy, proxy.upstream), dependencies=keyed)
        app.include_router(responses_routes(proxy), dependencies=keyed)
    return app


async def _on_error(_: Request, error: Exception) -> Response:
    if isinstance(error, RequestValidationError):  # FastAPI's own reply would echo the input.
        return error_response(422, describe(error.errors()))
    if isinstance(error, HTTPException):
        fields = error.fields if isinstance(error, UpstreamError) else None
        return error_response(error.status_code, error.detail, error.headers, fields)
    return error_response(
        next(status for kind, status in _STATUSES.items() if isinstance(error, kind)), str(error)
    )
