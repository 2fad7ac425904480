"""The route that the plugin adds to `vllm serve`. It lies under /v1, which vLLM's API key guards."""

import asyncio
from collections.abc import Awaitable
from typing import Any
from uuid import uuid4

from fastapi import FastAPI, Request
from fastapi.responses import JSONResponse
from pydantic import ValidationError

from grm_rerank.backends.vllm import internals
from grm_rerank.backends.vllm.wire import PLUGIN, Greeting, Order
from grm_rerank.errors import InputError, ModelError
from grm_rerank.records import describe

MAX_BODY_BYTES = 16_000_000
MAX_HELD = 32  # requests, from their first byte
_IN_THE_ENGINE = 4  # orders at once
_BODY_SECONDS = 30


def _error(status: int, message: object) -> JSONResponse:
    headers = {"Retry-After": "1"} if status == 429 else {"x-should-retry": "false"}
    return JSONResponse({"error": {"message": str(message), "code": status}}, status, headers)


class Route:
    name = PLUGIN
    required_tasks = ("generate",)

    def __init__(self) -> None:
        self._engine: Any = None
        self._greeting: Greeting | None = None
        self._held = 0
        self._turns = asyncio.Semaphore(_IN_THE_ENGINE)

    def attach_router(self, app: FastAPI) -> None:
        app.add_api_route(f"/v1/{PLUGIN}", self.greet, methods=["GET"])
        app.add_api_route(f"/v1/{PLUGIN}/states", self.states, methods=["POST"])

    async def init_state(self, engine_client: Any, state: Any, args: Any) -> None:
        self._engine = engine_client

    async def greet(self) -> JSONResponse:
        """The model, its tokenizer, and a digest of its weights."""
        try:
            return JSONResponse((await self._greet()).model_dump(mode="json"))
        except ModelError as error:
            return _error(501, error)

    async def states(self, request: Request) -> JSONResponse:
        """The mean state of each span of some texts, or its products with some vectors."""
        if self._held >= MAX_HELD:
            return _error(429, "too many scoring requests are waiting")
        self._held += 1
        try:
            body = await asyncio.wait_for(_body(request), _BODY_SECONDS)
            if body is None:
                return _error(413, f"the limit is {MAX_BODY_BYTES:,} bytes")
            greeting = self._greeting or await self._greet()
            order = await asyncio.to_thread(_checked, body, greeting)
            numbers = await _while_connected(request, self._read(order))
            return JSONResponse({"numbers": numbers, "digest": greeting.digest})
        except (TimeoutError, ConnectionError):
            return _error(408, "the client did not finish its request")
        except InputError as error:
            return _error(400, error)
        except ModelError as error:
            return _error(500, error)
        finally:
            self._held -= 1

    async def _greet(self) -> Greeting:
        internals.check_engine(self._engine.vllm_config)
        try:
            replies = await self._engine.collective_rpc(PLUGIN, args=("greet",))
        except Exception as error:
            raise internals.not_installed(error) from error
        self._greeting = internals.greeting(replies, self._engine.renderer.tokenizer)
        return self._greeting

    async def _call(self, *arguments: str) -> str:
        return internals.value_of(await self._engine.collective_rpc(PLUGIN, args=arguments))

    async def _read(self, order: Order) -> str:
        ticket = uuid4().hex

        async def run(text: int) -> None:
            marked = internals.marked(order.requests[text], ticket, text, self._engine.vllm_config)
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
                raise ModelError(f"vLLM failed with {type(errors.exceptions[0]).__name__}") from errors
            finally:
                await asyncio.shield(self._call("close", ticket))


async def _body(request: Request) -> bytes | None:
    """None if it is too long."""
    body = bytearray()
    while len(body) <= MAX_BODY_BYTES:
        message = await request.receive()
        if message["type"] == "http.disconnect":
            raise ConnectionError
        body += message["body"]
        if not message.get("more_body") and len(body) <= MAX_BODY_BYTES:
            return bytes(body)
    return None


def _checked(body: bytes, greeting: Greeting) -> Order:
    try:
        order = Order.model_validate_json(body)
    except ValidationError as error:
        raise InputError(describe(error.errors())) from None
    order.check(greeting)
    return order


async def _while_connected(request: Request, work: Awaitable[str]) -> str:
    """A handler would otherwise go on after its client has left."""
    working, leaving = asyncio.ensure_future(work), asyncio.ensure_future(request.receive())
    try:
        await asyncio.wait([working, leaving], return_when=asyncio.FIRST_COMPLETED)
        if not working.done():
            raise ConnectionError
        return working.result()
    finally:
        working.cancel()
        leaving.cancel()
