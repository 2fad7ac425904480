"""Errors in the form that OpenAI's clients read, and the event stream that can end with one."""

import json
import logging
from collections.abc import AsyncGenerator, Callable, Mapping
from contextlib import aclosing
from http import HTTPStatus
from typing import Any

from fastapi import Response
from starlette.exceptions import HTTPException
from starlette.types import Receive, Scope, Send

from grm_rerank.errors import GrmError

logger = logging.getLogger(__name__)


class UpstreamError(HTTPException):
    """An upstream's error. `fields` holds its `code` and `param`, by which programs tell one cause from another."""

    def __init__(
        self, status: int, message: str, headers: Mapping[str, str], fields: Mapping[str, str]
    ) -> None:
        super().__init__(status, message, headers)
        self.fields = fields


def error_response(
    status: int,
    message: str,
    headers: Mapping[str, str] | None = None,
    fields: Mapping[str, str] | None = None,
) -> Response:
    error = {"message": message, "type": HTTPStatus(status).name.lower(), "code": status, **(fields or {})}
    # ASCII JSON, since a message may name a field that holds half an emoji.
    return Response(json.dumps({"error": error}), status, headers, media_type="application/json")


class EventStream(Response):
    """A stream of events. A failure before the first is an HTTP error. After that, `failure` makes it an event.

    The guard cancels it when the client leaves, and a slow client holds up its source.
    """

    def __init__(self, events: AsyncGenerator[str], failure: Callable[[dict[str, Any]], str]) -> None:
        super().__init__()
        self._events, self._failure = events, failure

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def write(event: str, *, more: bool = True) -> None:
            await send({"type": "http.response.body", "body": event.encode(), "more_body": more})

        async with aclosing(self._events) as events:
            first, last = await anext(events), ""
            headers = [(b"content-type", b"text/event-stream"), (b"x-accel-buffering", b"no")]
            await send({"type": "http.response.start", "status": 200, "headers": headers})
            await write(first)
            try:
                async for event in events:
                    await write(event)
            except Exception as error:  # noqa: BLE001 - a silent end would look like a whole answer
                fields = {"message": _message(error), "type": "error", "code": "server_error", "param": None}
                last = self._failure(fields | {"error": fields})
            await write(last, more=False)


def _message(error: Exception) -> str:
    """Give an error's message, or only its type if it is another library's, whose message might quote the request."""
    if isinstance(error, GrmError | HTTPException):
        return str(getattr(error, "detail", error))
    logger.error("A stream failed with %s", type(error).__name__)
    return f"the stream failed with {type(error).__name__}"
