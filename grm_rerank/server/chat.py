"""OpenAI's chat and model routes."""

import json
from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing
from typing import Any

from fastapi import APIRouter, HTTPException, Response

from grm_rerank.server.chat_request import ChatRequest
from grm_rerank.server.events import EventStream
from grm_rerank.server.proxy import Cleared, Proxy
from grm_rerank.server.upstream import Upstream


def chat_routes(proxy: Proxy, upstream: Upstream) -> APIRouter:
    router = APIRouter()

    @router.get("/v1/models")
    async def models() -> Response:
        """The upstream's models."""
        return _as_json(await upstream.models())

    @router.get("/v1/models/{name:path}")
    async def model(name: str) -> Response:
        """One of the upstream's models."""
        # From the list: vLLM has no such route, and a client must not choose a path that we send our key to.
        listed = (await upstream.models()).get("data")
        for each in listed if isinstance(listed, list) else []:
            if isinstance(each, dict) and each.get("id") == name:
                return _as_json(each)
        raise HTTPException(404, "the upstream lists no such model")

    @router.post("/v1/chat/completions")
    async def chat(request: ChatRequest) -> Response:
        """One choice: the best of `n`, or the refusal. `grm_rerank` holds its confidence."""
        if request.stream:
            events = _upstreams_events if proxy.only_flags(request) else _events
            return EventStream(events(proxy, request), lambda error: f"data: {json.dumps(error)}\n\n")
        return _as_json(await proxy.complete(request))

    return router


def _as_json(body: dict[str, Any]) -> Response:
    return Response(json.dumps(body), media_type="application/json")


async def _upstreams_events(proxy: Proxy, request: ChatRequest) -> AsyncGenerator[str]:
    async with aclosing(proxy.flagger.events(request)) as events:
        async for event in events:
            yield f"data: {json.dumps(event)}\n\n"
    yield "data: [DONE]\n\n"


async def _events(proxy: Proxy, request: ChatRequest) -> AsyncGenerator[str]:
    sent = 0
    async with aclosing(proxy.stream(request)) as parts:
        async for part in parts:
            if isinstance(part, Cleared):
                yield _event(part.head, {"content": part.text} | ({} if sent else {"role": "assistant"}))
                sent += len(part.text)
            else:
                with_usage = bool((request.stream_options or {}).get("include_usage"))
                yield "".join(_last_events(part, sent, with_usage=with_usage))


def _last_events(body: dict[str, Any], sent: int, *, with_usage: bool) -> Iterator[str]:
    """What the answer has besides the characters that were `sent`; its end and verdict; and its usage."""
    [choice] = body["choices"]
    delta = {name: value for name, value in choice["message"].items() if value is not None}
    if "tool_calls" in delta:
        delta["tool_calls"] = [call | {"index": index} for index, call in enumerate(delta["tool_calls"])]
    if sent:
        delta = {
            name: value
            for name, value in (delta | {"content": delta["content"][sent:], "role": ""}).items()
            if value
        }
    if delta:
        yield _event(body, delta, logprobs=choice.get("logprobs"))
    verdict = {"grm_rerank": body["grm_rerank"]}
    ending: dict[str, Any] = {"index": 0, "delta": {}, "finish_reason": choice["finish_reason"] or "stop"}
    yield _data(body, {"choices": [ending], **verdict} | ({} if with_usage else {"usage": body["usage"]}))
    if with_usage:
        yield _data(body, {"choices": [], "usage": body["usage"], **verdict})
    yield "data: [DONE]\n\n"


def _event(head: dict[str, Any], delta: dict[str, Any], logprobs: Any = None) -> str:
    return _data(
        head, {"choices": [{"index": 0, "delta": delta, "logprobs": logprobs, "finish_reason": None}]}
    )


def _data(head: dict[str, Any], fields: dict[str, Any]) -> str:
    base = {name: head.get(name) for name in ("id", "created", "model")} | {"object": "chat.completion.chunk"}
    return f"data: {json.dumps(base | fields)}\n\n"
