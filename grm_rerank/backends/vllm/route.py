"""The route that the plugin adds to `vllm serve`. It lies under /v1, which vLLM's API key guards."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import ExitStack
from typing import Any
from uuid import uuid4

from fastapi import FastAPI, Request
from fastapi.responses import JSONResponse, Response, StreamingResponse
from pydantic import ValidationError
from pydantic_core import to_json

from grm_rerank.backends.vllm import internals
from grm_rerank.backends.vllm.wire import PLUGIN, Greeting, Order
from grm_rerank.errors import InputError, ModelError
from grm_rerank.records.base import describe

MAX_BODY_BYTES = 16_000_000
MAX_HELD = 32  # requests, from their first byte to their reply's last
_IN_THE_ENGINE = 4  # orders at once
_BODY_SECONDS = 30
_GREETING_SECONDS = 30
_PIECE_BYTES = 2**20


def _error(status: int, message: object) -> JSONResponse:
    headers = {"Retry-After": "1"} if status == 429 else {"x-should-retry": "false"}
    return JSONResponse({"error": {"message": str(message), "code": status}}, status, headers)


class _TooLongError(Exception):
    pass


class _BusyError(Exception):
    pass


class _Reply(StreamingResponse):
    """A reply sent in pieces. It calls `done` only after the last, so slow readers count towards `MAX_HELD`."""

    def __init__(self, content: dict[str, Any], done: Callable[[], None]) -> None:
        body = to_json(content)
        pieces = (body[at : at + _PIECE_BYTES] for at in range(0, len(body), _PIECE_BYTES))
        super().__init__(pieces, media_type="application/json")
        self._done = done

    async def __call__(self, *arguments: Any) -> None:
        try:
            await super().__call__(*arguments)
        finally:
            self._done()


class Endpoints:
    name = PLUGIN
    required_tasks = ("generate",)

    def __init__(self) -> None:
        self._engine: Any = None
        self._greeting: Greeting | None = None
        self._greeted_at = 0.0
        self._asking = asyncio.Lock()
        self._held = 0
        self._turns = asyncio.Semaphore(_IN_THE_ENGINE)

    def attach_router(self, app: FastAPI) -> None:
        app.add_api_route(f"/v1/{PLUGIN}", self.greet, methods=["GET"])
        app.add_api_route(f"/v1/{PLUGIN}/states", self.states, methods=["POST"])

    async def init_state(self, engine_client: Any, state: Any, args: Any) -> None:
        self._engine = engine_client

    async def greet(self) -> Response:
        """The model, its tokenizer, and a digest of its weights."""

        async def work() -> dict[str, Any]:
            return (await self._greet()).model_dump()

        return await self._answer(work)

    async def states(self, request: Request) -> Response:
        """The mean state of each span of some texts, or its products with some vectors."""

        async def work() -> dict[str, Any]:
            body = await asyncio.wait_for(_body(request), _BODY_SECONDS)
            greeting = await self._greet()
            order = await asyncio.to_thread(_checked, body, greeting)
            return {"numbers": await _while_connected(request, self._read(order)), "digest": greeting.digest}

        return await self._answer(work)

    async def _answer(self, work: Callable[[], Awaitable[dict[str, Any]]]) -> Response:
        if self._held >= MAX_HELD:
            return _error(429, "too many scoring requests are waiting")
        with ExitStack() as holding:
            self._held += 1
            holding.callback(self._release)
            try:
                return _Reply(await work(), holding.pop_all().close)
            except _TooLongError:
                return _error(413, f"the limit is {MAX_BODY_BYTES:,} bytes")
            except _BusyError:
                return _error(429, "the engine's queue is full")
            except (TimeoutError, ConnectionError):
                return _error(408, "the client did not finish its request")
            except InputError as error:
                return _error(400, error)
            except ModelError as error:
                return _error(500, error)

    def _release(self) -> None:
        self._held -= 1

    async def _greet(self) -> Greeting:
        """Give the engine's greeting. Asking stalls it, so this is cached, but briefly: weights can be reloaded."""
        internals.check_engine(self._engine.vllm_config)
        internals.check_awake(await self._engine.is_sleeping())
        async with self._asking:
            if self._greeting is None or time.monotonic() > self._greeted_at + _GREETING_SECONDS:
                try:
                    replies = await self._engine.collective_rpc(PLUGIN, args=("greet",))
                except Exception as error:
                    raise internals.not_installed(error) from error
                self._greeting = await asyncio.to_thread(
                    internals.greeting, replies, self._engine.renderer.tokenizer
                )
                self._greeted_at = time.monotonic()
            return self._greeting

    async def _call(self, *arguments: str) -> str:
        return internals.value_of(await self._engine.collective_rpc(PLUGIN, args=arguments))

    async def _read(self, order: Order) -> str:
        ticket, config = uuid4().hex, self._engine.vllm_config
        # More than the engine runs at once would only fill the queue that its other clients wait in.
        room = asyncio.Semaphore(config.scheduler_config.max_num_seqs)

        async def run(text: int) -> None:
            async with room:
                marked = internals.marked(order, text, ticket, config)
                async for _ in self._engine.generate(*marked, f"{ticket}-{text}"):  # Cancelled, it aborts.
                    pass

        async with self._turns:
            try:
                await self._call("open", ticket, order.model_dump_json())
                async with asyncio.TaskGroup() as texts:
                    for text in range(len(order.requests)):
                        texts.create_task(run(text))
                return await self._call("take", ticket)
            except ExceptionGroup as errors:
                if internals.is_overload(first := errors.exceptions[0]):
                    raise _BusyError from first
                raise ModelError(f"vLLM failed with {type(first).__name__}") from first
            finally:
                await asyncio.shield(self._call("close", ticket))


async def _body(request: Request) -> bytes:
    body, more = bytearray(), True
    while more:
        message = await request.receive()
        if message["type"] == "http.disconnect":
            raise ConnectionError
        body += message["body"]
        if len(body) > MAX_BODY_BYTES:
            raise _TooLongError
        more = message.get("more_body", False)
    return bytes(body)


def _checked(body: bytes, greeting: Greeting) -> Order:
    try:
        order = Order.model_validate_json(body)
    except ValidationError as error:
        raise InputError(describe(error.errors())) from None
    order.check(greeting)
    return order


async def _while_connected(request: Request, work: Awaitable[str]) -> str:
    """Await `work`, but cancel it if the client leaves. A handler would otherwise go on."""
    working, leaving = asyncio.ensure_future(work), asyncio.ensure_future(request.receive())
    try:
        await asyncio.wait([working, leaving], return_when=asyncio.FIRST_COMPLETED)
        if not working.done():
            raise ConnectionError
        return working.result()
    finally:
        working.cancel()
        leaving.cancel()
