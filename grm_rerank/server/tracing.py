"""OpenTelemetry spans, which hold no text of a request, and the headers that tie it to the upstream's calls."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from grm_rerank.server.metrics import route_of

# Newer FastAPIs trace by themselves, with the URL's query and the messages of errors.
NO_FASTAPI_TELEMETRY: dict[str, Any] = {"telemetry": {"tracing": False, "logs": False}}

_PROPAGATOR = TraceContextTextMapPropagator()  # Not the global one, whose baggage may be anything.
_USABLE_ID = re.compile(r"[!-~]{1,200}")
_given: ContextVar[dict[str, str]] = ContextVar("given")


@contextmanager
def span(
    name: str, kind: trace.SpanKind = trace.SpanKind.INTERNAL, parent: Context | None = None
) -> Iterator[trace.Span]:
    """Of an error it records only the type, since a message may quote the request."""
    with trace.get_tracer("grm_rerank").start_as_current_span(
        name, parent, kind, record_exception=False, set_status_on_exception=False
    ) as current:
        try:
            yield current
        except Exception as error:
            current.set_attribute("error.type", type(error).__name__)
            current.set_status(trace.StatusCode.ERROR)
            raise


def onward_headers() -> dict[str, str]:
    """The client's own, but with our span as the parent if there is one."""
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
