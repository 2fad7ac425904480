"""OpenAI's Responses route. The upstream is still called through chat completions, which every server has."""

import json
import time
from collections.abc import Iterator
from typing import Any
from uuid import uuid4

from fastapi import APIRouter, Response

from grm_rerank.server.proxy import Proxy
from grm_rerank.server.responses_request import ResponsesRequest, as_chat

_INCOMPLETE = {
    "length": "max_output_tokens",
    "max_tokens": "max_output_tokens",
    "content_filter": "content_filter",
}


def responses_routes(proxy: Proxy) -> APIRouter:
    router = APIRouter()

    @router.post("/v1/responses")
    async def responses(request: ResponsesRequest) -> Response:
        """The best of `n`, or the refusal. `grm_rerank` holds its confidence."""
        response = _as_response(await proxy.complete(as_chat(request)), request)
        if not request.stream:
            return Response(json.dumps(response), media_type="application/json")
        events = [
            f"event: {kind}\ndata: {json.dumps({'type': kind, 'sequence_number': number} | fields)}\n\n"
            for number, (kind, fields) in enumerate(_events(response))
        ]
        return Response("".join(events), media_type="text/event-stream")

    return router


def _as_response(completion: dict[str, Any], request: ResponsesRequest) -> dict[str, Any]:
    [choice], others = completion["choices"], request.model_extra or {}
    cause = _INCOMPLETE.get(choice["finish_reason"])
    status = "incomplete" if cause else "completed"
    return {
        "id": f"resp_{uuid4().hex}",
        "object": "response",
        "created_at": completion.get("created") or int(time.time()),
        "model": completion.get("model") or others.get("model"),
        "status": status,
        "error": None,
        "incomplete_details": cause and {"reason": cause},
        "output": [item | {"status": status} for item in _items(choice["message"])],
        "usage": completion["usage"] and _usage(completion["usage"]),
        "tools": request.tools or [],
        "tool_choice": request.tool_choice or "auto",
        "parallel_tool_calls": others.get("parallel_tool_calls") is not False,
        "store": False,
        **{name: others.get(name) for name in ("temperature", "top_p")},
        **request.model_dump(include={"instructions", "max_output_tokens", "metadata", "text"}),
        "grm_rerank": completion["grm_rerank"],
    }


def _items(message: dict[str, Any]) -> Iterator[dict[str, Any]]:
    parts: list[dict[str, Any]] = []
    if message["content"]:
        parts.append({"type": "output_text", "text": message["content"], "annotations": []})
    if message["refusal"]:
        parts.append({"type": "refusal", "refusal": message["refusal"]})
    if parts:
        yield {"type": "message", "id": f"msg_{uuid4().hex}", "role": "assistant", "content": parts}
    older = [{"function": message["function_call"]}] if message["function_call"] else []
    for call in message["tool_calls"] or older:
        function = call.get("function") or {}
        yield {
            "type": "function_call",
            "id": f"fc_{uuid4().hex}",
            "call_id": call.get("id") or f"call_{uuid4().hex}",
            "name": function.get("name"),
            "arguments": function.get("arguments") or "{}",
        }


def _usage(usage: dict[str, Any]) -> dict[str, Any]:
    read, written = usage.get("prompt_tokens_details", {}), usage.get("completion_tokens_details", {})
    return {
        "input_tokens": usage.get("prompt_tokens", 0),
        "input_tokens_details": {name: read.get(name, 0) for name in ("cached_tokens", "cache_write_tokens")},
        "output_tokens": usage.get("completion_tokens", 0),
        "output_tokens_details": {"reasoning_tokens": written.get("reasoning_tokens", 0)},
        "total_tokens": usage.get("total_tokens", 0),
    }


def _events(response: dict[str, Any]) -> Iterator[tuple[str, dict[str, Any]]]:
    """Every event that a client expects, though each text comes in one piece."""
    unknown = dict.fromkeys(("usage", "incomplete_details", "grm_rerank"))
    begun = response | unknown | {"status": "in_progress", "output": []}
    yield "response.created", {"response": begun}
    yield "response.in_progress", {"response": begun}
    for index, item in enumerate(response["output"]):
        place, is_call = {"item_id": item["id"], "output_index": index}, item["type"] == "function_call"
        unwritten: dict[str, Any] = {"arguments": ""} if is_call else {"content": []}
        empty = item | {"status": "in_progress"} | unwritten
        yield "response.output_item.added", {"output_index": index, "item": empty}
        if is_call:
            yield "response.function_call_arguments.delta", place | {"delta": item["arguments"]}
            whole = {"name": item["name"], "arguments": item["arguments"]}
            yield "response.function_call_arguments.done", place | whole
        for number, part in enumerate(item.get("content", [])):
            yield from _part_events(part, place | {"content_index": number})
        yield "response.output_item.done", {"output_index": index, "item": item}
    yield f"response.{response['status']}", {"response": response}


def _part_events(part: dict[str, Any], place: dict[str, Any]) -> Iterator[tuple[str, dict[str, Any]]]:
    field = "text" if part["type"] == "output_text" else "refusal"
    within = place | {"logprobs": []} if field == "text" else place
    yield "response.content_part.added", place | {"part": part | {field: ""}}
    yield f"response.{part['type']}.delta", within | {"delta": part[field]}
    yield f"response.{part['type']}.done", within | {field: part[field]}
    yield "response.content_part.done", place | {"part": part}
