"""OpenAI's Responses route. The upstream is still called through chat completions, which every server has."""

import json
import time
from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing
from functools import partial
from itertools import count, takewhile
from typing import Any
from uuid import uuid4

from fastapi import APIRouter, Response

from grm_rerank.generators.replies import Reply, completion_of
from grm_rerank.server.chat_request import ChatRequest
from grm_rerank.server.events import EventStream
from grm_rerank.server.proxy import Cleared, Proxy
from grm_rerank.server.responses_calls import items_of
from grm_rerank.server.responses_request import ResponsesRequest, as_chat

_Event = tuple[str, dict[str, Any]]

_INCOMPLETE = {
    "length": "max_output_tokens",
    "max_tokens": "max_output_tokens",
    "content_filter": "content_filter",
}
# For each type of call, the field that streams, and the name of its events.
_STREAMED = {
    "function_call": ("arguments", "function_call_arguments"),
    "custom_tool_call": ("input", "custom_tool_call_input"),
}


def responses_routes(proxy: Proxy) -> APIRouter:
    router = APIRouter()

    @router.post("/v1/responses")
    async def responses(request: ResponsesRequest) -> Response:
        """The best of `n`, or the refusal. `grm_rerank` holds its confidence."""
        chat = as_chat(request)
        if request.stream:
            return _event_stream(_events(proxy, chat, request))
        response = _as_response(await proxy.complete(chat), request, uuid4().hex)
        return Response(json.dumps(response), media_type="application/json")

    return router


def _as_response(completion: dict[str, Any], request: ResponsesRequest, name: str) -> dict[str, Any]:
    choice, others = completion_of(completion).choices[0].model_dump(), request.model_extra or {}
    cause = _INCOMPLETE.get(choice["finish_reason"])
    status = "incomplete" if cause else "completed"
    return {
        "id": f"resp_{name}",
        "object": "response",
        "created_at": completion.get("created") or int(time.time()),
        "model": completion.get("model") or others.get("model"),
        "status": status,
        "error": None,
        "incomplete_details": cause and {"reason": cause},
        "output": [item | {"status": status} for item in _items(choice["message"], name)],
        "usage": completion.get("usage") and _usage(completion["usage"]),
        "tools": request.tools or [],
        "tool_choice": request.tool_choice or "auto",
        "parallel_tool_calls": others.get("parallel_tool_calls") is not False,
        "store": False,
        **{name: others.get(name) for name in ("temperature", "top_p")},
        **request.model_dump(include={"instructions", "max_output_tokens", "metadata", "text"}),
        "grm_rerank": completion.get("grm_rerank"),
    }


def _items(message: dict[str, Any], name: str) -> Iterator[dict[str, Any]]:
    parts: list[dict[str, Any]] = []
    if message["content"]:
        parts.append({"type": "output_text", "text": message["content"], "annotations": []})
    if message["refusal"]:
        parts.append({"type": "refusal", "refusal": message["refusal"]})
    if parts:
        yield {"type": "message", "id": f"msg_{name}", "role": "assistant", "content": parts}
    yield from items_of(message)


def _usage(usage: dict[str, Any]) -> dict[str, Any]:
    read, written = usage.get("prompt_tokens_details") or {}, usage.get("completion_tokens_details") or {}
    return {
        "input_tokens": usage.get("prompt_tokens", 0),
        "input_tokens_details": {name: read.get(name, 0) for name in ("cached_tokens", "cache_write_tokens")},
        "output_tokens": usage.get("completion_tokens", 0),
        "output_tokens_details": {"reasoning_tokens": written.get("reasoning_tokens", 0)},
        "total_tokens": usage.get("total_tokens", 0),
    }


def _event_stream(events: AsyncGenerator[_Event]) -> EventStream:
    numbers = count()

    def numbered(kind: str, fields: dict[str, Any]) -> str:
        return f"event: {kind}\ndata: {json.dumps({'type': kind, 'sequence_number': next(numbers)} | fields)}\n\n"

    async def lines() -> AsyncGenerator[str]:
        async with aclosing(events):
            async for event in events:
                yield numbered(*event)

    return EventStream(lines(), partial(numbered, "error"))


async def _events(proxy: Proxy, chat: ChatRequest, request: ResponsesRequest) -> AsyncGenerator[_Event]:
    """Each part has the events of the response so far, of which only the new ones are sent."""
    name, text, sent = uuid4().hex, "", 0
    async with aclosing(proxy.stream(chat)) as parts:
        async for part in parts:
            if isinstance(part, Cleared):
                choice = {"message": Reply(content=part.text).model_dump(), "finish_reason": None}
                begun = _as_response(part.head | {"choices": [choice], "grm_rerank": None}, request, name)
                opening = list(
                    takewhile(lambda event: not event[0].endswith(".done"), _of_a_whole(begun, ""))
                )
                events, text, sent = opening[sent:], text + part.text, len(opening) - 1
            else:
                events = list(_of_a_whole(_as_response(part, request, name), text))[sent:]
            for event in events:
                if event[1].get("delta") != "":
                    yield event


def _of_a_whole(response: dict[str, Any], sent: str) -> Iterator[_Event]:
    """Every event that a client expects. The text's one delta leaves out what has been `sent`."""
    unknown = dict.fromkeys(("usage", "incomplete_details", "grm_rerank"))
    begun = response | unknown | {"status": "in_progress", "output": []}
    yield "response.created", {"response": begun}
    yield "response.in_progress", {"response": begun}
    for index, item in enumerate(response["output"]):
        place, (field, events) = (
            {"item_id": item["id"], "output_index": index},
            _STREAMED.get(item["type"], ("", "")),
        )
        unwritten: dict[str, Any] = {field: ""} if field else {"content": []}
        empty = item | {"status": "in_progress"} | unwritten
        yield "response.output_item.added", {"output_index": index, "item": empty}
        if field:
            yield f"response.{events}.delta", place | {"delta": item[field]}
            yield f"response.{events}.done", place | {"name": item["name"], field: item[field]}
        for number, part in enumerate(item.get("content", [])):
            yield from _part_events(part, place | {"content_index": number}, sent)
        yield "response.output_item.done", {"output_index": index, "item": item}
    yield f"response.{response['status']}", {"response": response}


def _part_events(part: dict[str, Any], place: dict[str, Any], sent: str) -> Iterator[_Event]:
    field = "text" if part["type"] == "output_text" else "refusal"
    within = place | {"logprobs": []} if field == "text" else place
    yield "response.content_part.added", place | {"part": part | {field: ""}}
    yield f"response.{part['type']}.delta", within | {"delta": part[field].removeprefix(sent)}
    yield f"response.{part['type']}.done", within | {field: part[field]}
    yield "response.content_part.done", place | {"part": part}
