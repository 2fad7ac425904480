"""The routes, and the socket that they are served on."""

import asyncio
import os
import signal
import socket
import threading
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from importlib.metadata import version
from typing import Any, Literal

import uvicorn
from fastapi import Depends, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.security import HTTPBearer
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from pydantic import StrictBool, StrictInt, model_validator
from starlette.exceptions import HTTPException

from grm_rerank.chat.gating import gated
from grm_rerank.chat.plans import Judgement
from grm_rerank.errors import GeneratorError, GrmError, InputError
from grm_rerank.judge.route import Terms, answer_query, call_query
from grm_rerank.records.base import Text, describe
from grm_rerank.records.defaults import KeyName, ServerSettings
from grm_rerank.records.picks import Pick
from grm_rerank.records.queries import Prompt, Query, Sample
from grm_rerank.reranker import Reranker
from grm_rerank.server.errors import UpstreamError, error_response
from grm_rerank.server.guard import Guard
from grm_rerank.server.openai import chat_routes, responses_routes
from grm_rerank.server.proxy import Proxy
from grm_rerank.server.scorer import THREAD_NAME, Scorer, Task, Threshold, WorkerStoppedError
from grm_rerank.server.telemetry import NO_FASTAPI_TELEMETRY, Metrics, Timed, Traced
from grm_rerank.server.upstream import Upstream

_STATUSES = {InputError: 422, GeneratorError: 502, WorkerStoppedError: 503, GrmError: 500}


class PickRequest(Query):
    threshold: Threshold = None
    key: KeyName | None = None
    task: Task = None


class CheckRequest(Prompt):
    """A request to check an `answer` or an agent's `call`. The question may also be given as `messages`."""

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
        """Pick the best of the candidates."""
        asked = Terms(None, request.threshold, request.key, request.task)
        pick = await scorer.pick(request, await scorer.terms(request, asked))
        await scorer.record(Judgement(request, pick))
        return pick

    @app.post("/v1/check", dependencies=keyed)
    async def check(request: CheckRequest) -> Pick:
        """Check whether one answer, or an agent's call, reaches the threshold."""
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


def bind(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET
        )
    except OSError as error:
        raise GrmError(f"cannot listen on {host}, port {port}: {error.strerror}") from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def run(
    app: FastAPI, listener: socket.socket, grace: int, on_exit: Callable[[], None] = lambda: None
) -> None:
    # Having finished its requests, uvicorn raises the signal again. That was a clean end, not a failure.
    signal.signal(signal.SIGTERM, lambda *_: None)
    config = uvicorn.Config(app, access_log=False, log_level="warning", timeout_graceful_shutdown=grace)
    with suppress(KeyboardInterrupt):
        uvicorn.Server(config).run([listener])
    on_exit()
    for worker in [thread for thread in threading.enumerate() if thread.name.startswith(THREAD_NAME)]:
        worker.join(1)
        if worker.is_alive():  # A pass cannot be interrupted, and Python aborts if it exits during one.
            os._exit(0)
