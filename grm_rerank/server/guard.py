"""Check a request's origin, key and size before any work is done, and cancel that work if its client leaves."""

import asyncio
from collections.abc import Collection
from contextlib import suppress
from hmac import compare_digest
from ipaddress import ip_address
from urllib.parse import urlsplit

from fastapi import Request, Response
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from grm_rerank.records.defaults import ServerSettings
from grm_rerank.server.errors import error_response


class Guard:
    """Admits or refuses requests. An overload is refused before the body is read, so it costs no memory or parsing.

    Only bytes that have arrived count towards the limit. Otherwise a few stalled uploads could keep everyone out.
    """

    def __init__(self, app: ASGIApp, settings: ServerSettings) -> None:
        self._app = app
        self._settings = settings
        self._largest = min(settings.max_body_bytes, settings.max_held_bytes)
        self._requests = 0
        self._bytes = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        request = Request(scope, receive)
        if not self._settings.api_key and comes_from_a_web_page(request, self._settings.allowed_hosts):
            advice = "set GRM_RERANK_API_KEY, or name it with --allow-host"
            return await error_response(403, f"the Host or Origin is not local; {advice}")(
                scope, receive, send
            )
        if not scope["path"].startswith("/v1/"):
            return await self._app(scope, receive, send)
        if refusal := self._refusal(request, int(request.headers.get("content-length", 0))):
            return await refusal(scope, receive, send)

        body = bytearray()
        try:
            if refusal := await self._read(request, body):
                return await refusal(scope, receive, send)
            return await self._serve_while_wanted(scope, bytes(body), receive, send)
        except ClientDisconnect:
            return None
        except asyncio.CancelledError:  # The grace period is over.
            with suppress(RuntimeError):  # The response may have begun.
                await error_response(503, "the server is shutting down")(scope, receive, send)
            return None
        finally:
            self._bytes -= len(body)

    def _refusal(self, request: Request, size: int) -> Response | None:
        key, given = self._settings.api_key, request.headers.get("authorization", "")
        scheme, _, token = given.partition(" ")
        if key and not (scheme.lower() == "bearer" and compare_digest(token.encode("latin-1"), key.encode())):
            return error_response(401, "send the API key as a bearer token", {"WWW-Authenticate": "Bearer"})
        return self._too_large() if size > self._largest else self._too_full(size)

    def _too_large(self) -> Response:
        return error_response(413, f"the body is larger than {self._largest:,} bytes")

    def _too_full(self, size: int) -> Response | None:
        if (
            self._requests < self._settings.max_requests
            and self._bytes + size <= self._settings.max_held_bytes
        ):
            return None
        return error_response(429, "the queue is full; try again shortly", {"Retry-After": "1"})

    async def _read(self, request: Request, body: bytearray) -> Response | None:
        """Read the request into `body`, or give the response that refuses it."""
        try:
            async with asyncio.timeout(self._settings.body_timeout):
                async for chunk in request.stream():
                    if len(body) + len(chunk) > self._largest:
                        return self._too_large()
                    if refusal := self._too_full(len(chunk)):
                        return refusal
                    body += chunk
                    self._bytes += len(chunk)
        except TimeoutError:
            return error_response(408, "the body came too slowly", {"Connection": "close"})
        return self._too_full(0)

    async def _serve_while_wanted(self, scope: Scope, body: bytes, receive: Receive, send: Send) -> None:
        """Run the handler, and cancel it if the client leaves. It would otherwise go on working."""
        replay: asyncio.Queue[Message] = asyncio.Queue()
        replay.put_nowait({"type": "http.request", "body": body})
        finished = False

        async def sending(message: Message) -> None:
            nonlocal finished
            finished = message["type"] == "http.response.body" and not message.get("more_body")
            await send(message)

        serving = asyncio.ensure_future(self._app(scope, replay.get, sending))
        leaving = asyncio.ensure_future(receive())  # After the body, the only message is the disconnect.
        self._requests += 1
        try:
            await asyncio.wait([serving, leaving], return_when=asyncio.FIRST_COMPLETED)
            if finished or serving.done():  # The end of a response counts as a disconnect too.
                await serving
        finally:
            self._requests -= 1
            serving.cancel()
            leaving.cancel()


def comes_from_a_web_page(request: Request, allowed: Collection[str]) -> bool:
    server = request.scope.get("server")
    if not (server and _is_loopback(server[0])):
        return False
    host, origin = _name_in(f"//{request.headers.get('host', 'localhost')}"), request.headers.get("origin")
    allowed = {_name_in(f"//{name}") for name in allowed} - {""}
    # An IP address is safe: a web page can rebind a host name to this machine, but not an address.
    if not (host in allowed or _is_loopback(host) or _is_address(host)):
        return True
    return origin is not None and not (_name_in(origin) in {host, *allowed} or _is_loopback(_name_in(origin)))


def _name_in(url: str) -> str:
    try:
        return (urlsplit(url).hostname or "").removesuffix(".")
    except ValueError:
        return ""


def _is_address(name: str) -> bool:
    try:
        ip_address(name)
    except ValueError:
        return False
    return True


def _is_loopback(name: str) -> bool:
    return ip_address(name).is_loopback if _is_address(name) else f".{name}".endswith(".localhost")
