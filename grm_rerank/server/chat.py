"""OpenAI's chat and model routes."""

import json
from typing import Any

from fastapi import APIRouter, HTTPException, Response

from grm_rerank.server.proxy import ChatRequest, Proxy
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
        body = await proxy.complete(request)
        if request.stream:
            with_usage = bool((request.stream_options or {}).get("include_usage"))
            return Response(_as_stream(body, with_usage=with_usage), media_type="text/event-stream")
        return _as_json(body)

    return router


def _as_json(body: dict[str, Any]) -> Response:
    return Response(json.dumps(body), media_type="application/json")


def _as_stream(body: dict[str, Any], *, with_usage: bool) -> str:
    """The chosen answer is known only once it is whole, so it comes in one piece."""
    [choice] = body["choices"]
    delta = {name: value for name, value in choice["message"].items() if value is not None}
    if "tool_calls" in delta:
        delta["tool_calls"] = [call | {"index": index} for index, call in enumerate(delta["tool_calls"])]
    base = {name: body.get(name) for name in ("id", "created", "model")} | {"object": "chat.completion.chunk"}
    ending: dict[str, Any] = {"index": 0, "delta": {}, "finish_reason": choice["finish_reason"] or "stop"}
    chunks = [
        base
        | {
            "choices": [
                {"index": 0, "delta": delta, "logprobs": choice.get("logprobs"), "finish_reason": None}
            ]
        },
        base | {"choices": [ending], "grm_rerank": body["grm_rerank"]},
        *[base | {"choices": [], "usage": body["usage"]}] * with_usage,
    ]
    return "".join(f"data: {event}\n\n" for event in [*map(json.dumps, chunks), "[DONE]"])
