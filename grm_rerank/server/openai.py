"""OpenAI's routes: models, chat completions and the Responses API."""

import json
import time
from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing
from functools import partial
from itertools import count, takewhile
from typing import Any
from uuid import uuid4

from fastapi import APIRouter, HTTPException, Response

from grm_rerank.generators.replies import Reply, completion_of
from grm_rerank.server.errors import EventStream
from grm_rerank.server.proxy import Cleared, Proxy
from grm_rerank.server.requests import ChatRequest, ResponsesRequest, as_chat, items_of
from grm_rerank.server.upstream import Upstream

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


def chat_routes(proxy: Proxy, upstream: Upstream) -> APIRouter:
    router = APIRouter()

    @router.get("/v1/models")
    async def models() -> Response:
        """The upstream's models."""
        return _as_json(await upstream.models())

    @router.get("/v1/models/{name:path}")
    async def model(name: str) -> Response:
        """One of the upstream's models."""
        # Search the list: vLLM has no such route, and a client must not choose a path that we send our key to.
        listed = (await upstream.models()).get("data")
        for each in listed if isinstance(listed, list) else []:
            if isinstance(each, dict) and each.get("id") == name:
                return _as_json(each)
        raise HTTPException(404, "the upstream lists no such model")

    @router.post("/v1/chat/completions")
    async def chat(request: ChatRequest) -> Response:
        """Answer with one choice: the best of `n` samples, or the refusal. `grm_rerank` holds its confidence."""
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
    """Yield the rest of the answer after the `sent` characters, then its end and verdict, and then its usage."""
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


def responses_routes(proxy: Proxy) -> APIRouter:
    router = APIRouter()

    @router.post("/v1/responses")
    async def responses(request: ResponsesRequest) -> Response:
        """Answer with the best of `n` samples, or the refusal. `grm_rerank` holds its confidence."""
        chat = as_chat(request)
        if request.stream:
            return _event_stream(_response_events(proxy, chat, request))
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


async def _response_events(
    proxy: Proxy, chat: ChatRequest, request: ResponsesRequest
) -> AsyncGenerator[_Event]:
    """Stream a response. For each part, build all the events so far, and send only the new ones."""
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
    """Yield every event that a client expects for a response. The text's one delta leaves out what was `sent`."""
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
