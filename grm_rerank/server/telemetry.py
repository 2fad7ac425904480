"""Prometheus's metrics and OpenTelemetry's spans. Neither holds any text of a request."""

import re
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from typing import Any

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator
from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from grm_rerank.records.picks import Pick

_ROUTES = ("/v1/pick", "/v1/check", "/v1/chat/completions", "/v1/responses", "/v1/models")

# Newer FastAPIs trace by themselves, with the URL's query and the messages of errors.
NO_FASTAPI_TELEMETRY: dict[str, Any] = {"telemetry": {"tracing": False, "logs": False}}

_PROPAGATOR = TraceContextTextMapPropagator()  # Not the global one, whose baggage may be anything.
_USABLE_ID = re.compile(r"[!-~]{1,200}")
_given: ContextVar[dict[str, str]] = ContextVar("given")
_OF_A_REQUEST = {name: name for name in ("model", "temperature", "top_p", "max_tokens", "seed")}
_OF_A_REQUEST |= {"max_completion_tokens": "max_tokens", "n": "choice.count"}
_LONGEST_NAME = 200


class Metrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self.latency = Histogram(
            "grm_rerank_request_seconds",
            "Time to answer a request.",
            ["route", "status"],
            buckets=(0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60),
            registry=registry,
        )
        self.batch_size = Histogram(
            "grm_rerank_batch_size",
            "Requests that shared a pass.",
            buckets=(1, 2, 4, 8, 16, 32, 64),
            registry=registry,
        )
        self.queue_depth = Gauge("grm_rerank_queue_depth", "Requests waiting for a pass.", registry=registry)
        self.unjudged = Counter(
            "grm_rerank_unjudged",
            "Replies in flag mode that got no verdict.",
            ["cause"],
            registry=registry,
        )
        for cause in ("dropped", "failed"):
            self.unjudged.labels(cause)
        self.unlogged = Counter(
            "grm_rerank_unlogged", "Verdicts that could not be logged.", registry=registry
        )
        self._outcomes = Counter(
            "grm_rerank_outcomes",
            "Picks, by task and by why they abstained.",
            ["task", "reason"],
            registry=registry,
        )
        self._confidence = Histogram(
            "grm_rerank_confidence",
            "The confidence in the top answer.",
            ["task"],
            buckets=[tenth / 10 for tenth in range(1, 11)],
            registry=registry,
        )

    def count(self, pick: Pick) -> None:
        task = pick.task or "own"
        self._outcomes.labels(task, pick.reason or "answered").inc()
        if pick.ranking and pick.reason not in ("refusal", "no_claim"):
            self._confidence.labels(task).observe(pick.confidence)


def route_of(scope: Scope) -> str | None:
    """Give the API route that a request is for. Unlike the path, it holds no text from the client."""
    path = scope.get("path", "")
    return "/v1/models" if path.startswith("/v1/models/") else path if path in _ROUTES else None


class Timed:
    """Times every response of the API, refusals included."""

    def __init__(self, app: ASGIApp, metrics: Metrics) -> None:
        self._app = app
        self._latency = metrics.latency

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        began, route = time.perf_counter(), route_of(scope)

        async def sending(message: Message) -> None:
            if message["type"] == "http.response.start" and route:
                self._latency.labels(route, message["status"]).observe(time.perf_counter() - began)
            await send(message)

        await self._app(scope, receive, sending)


@contextmanager
def span(
    name: str,
    kind: trace.SpanKind = trace.SpanKind.INTERNAL,
    parent: Context | None = None,
    *,
    attributes: Mapping[str, Any] | None = None,
    is_current: bool = True,
) -> Iterator[trace.Span]:
    """Open a span. It records only the type of an error, since a message may quote the request.

    A stream's span must not be the current one, or it would be the parent of all that the stream's reader does.
    """
    own = trace.get_tracer("grm_rerank").start_span(name, parent, kind, attributes)
    try:
        with (
            trace.use_span(own, record_exception=False, set_status_on_exception=False)
            if is_current
            else nullcontext()
        ):
            yield own
    except Exception as error:
        own.set_attribute("error.type", type(error).__name__)
        own.set_status(trace.StatusCode.ERROR)
        raise
    finally:
        own.end()


def request_attributes(request: Mapping[str, Any]) -> dict[str, Any]:
    """Give a request's attributes. Like the next two functions, this follows OpenTelemetry's GenAI conventions."""
    given = {f"request.{theirs}": request[ours] for ours, theirs in _OF_A_REQUEST.items() if ours in request}
    return _as_gen_ai({"operation.name": "chat", "provider.name": "openai"} | given)


def response_attributes(reply: Mapping[str, Any]) -> dict[str, Any]:
    """Give the attributes of a completion, or of one event of a stream."""
    usage = usage if isinstance(usage := reply.get("usage"), dict) else {}
    found = _as_gen_ai(
        {"response.id": reply.get("id"), "response.model": reply.get("model")}
        | {
            "usage.input_tokens": usage.get("prompt_tokens"),
            "usage.output_tokens": usage.get("completion_tokens"),
        }
    )
    endings = [each.get("finish_reason") for each in reply.get("choices") or () if isinstance(each, dict)]
    return found | ({"gen_ai.response.finish_reasons": list(map(str, endings))} if any(endings) else {})


def evaluation_attributes(pick: Pick) -> dict[str, Any]:
    score = {"evaluation.score.value": pick.confidence, "evaluation.score.label": pick.reason or "pass"}
    return _as_gen_ai({"evaluation.name": pick.task or "own"} | score)


def _as_gen_ai(fields: Mapping[str, Any]) -> dict[str, Any]:
    return {
        f"gen_ai.{name}": each[:_LONGEST_NAME] if isinstance(each, str) else each
        for name, each in fields.items()
        if isinstance(each, str | int | float) and each != ""
    }


def onward_headers() -> dict[str, str]:
    """Give the client's tracing headers for the upstream, with our span as the parent if there is one."""
    headers = dict(_given.get({}))
    _PROPAGATOR.inject(headers)
    return headers


class Traced:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if not (route := route_of(scope)):
            return await self._app(scope, receive, send)
        headers = Headers(scope=scope)
        parent, request_id = _PROPAGATOR.extract(dict(headers)), headers.get("x-request-id", "")
        given = {"x-request-id": request_id} if _USABLE_ID.fullmatch(request_id) else {}
        _PROPAGATOR.inject(given, parent)
        _given.set(given)
        with span(route, trace.SpanKind.SERVER, parent) as current:

            async def sending(message: Message) -> None:
                if message["type"] == "http.response.start":
                    current.set_attributes(
                        {"http.route": route, "http.response.status_code": message["status"]}
                    )
                    if message["status"] >= 500:
                        current.set_status(trace.StatusCode.ERROR)
                await send(message)

            return await self._app(scope, receive, sending)
