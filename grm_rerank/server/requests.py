"""The proxy's requests, and the translation between the Responses API and chat, which every upstream speaks."""

import base64
import json
from collections.abc import Iterator
from contextlib import suppress
from typing import Any
from uuid import uuid4

from pydantic import BaseModel, ConfigDict, Field, PositiveInt, StrictBool, ValidationError

from grm_rerank.errors import InputError
from grm_rerank.generators.base import with_one_system
from grm_rerank.records.base import Text, describe
from grm_rerank.records.calls import is_for_the_provider
from grm_rerank.records.defaults import MAX_RETRIES, Unsupported
from grm_rerank.records.queries import Passages
from grm_rerank.server.scorer import Task, Threshold

_NOT_STORED = "this server stores nothing; send the whole conversation as input"
_NO_EQUAL = "the upstream is called through chat completions, which has no equivalent"
_REFUSED = dict.fromkeys(("previous_response_id", "conversation", "prompt", "background"), _NOT_STORED) | (
    dict.fromkeys(("context_management", "max_tool_calls", "top_logprobs"), _NO_EQUAL)
)
_IGNORED = ("store", "stream_options")
# Clients add these to `include` unasked, when they are stateless or offer the tool. They are ignored.
_ASKED_FOR_UNBIDDEN = {
    "reasoning.encrypted_content",
    "web_search_call.action.sources",
    "code_interpreter_call.outputs",
}

_SEAL = "grm-rerank:"


class RequestTerms(BaseModel):
    """How to judge this request. None of it goes to the upstream."""

    model_config = ConfigDict(extra="forbid")

    threshold: Threshold = None
    context: Passages = None
    task: Task = None
    unsupported: Unsupported | None = None
    retries: int | None = Field(default=None, ge=0, le=MAX_RETRIES, strict=True)
    refusal: Text | None = None
    thinking: StrictBool | None = None
    min_relevance: Threshold = None
    strict_citations: StrictBool = False


class ChatRequest(BaseModel):
    """Fields that are not named here go to the upstream as they are."""

    model_config = ConfigDict(extra="allow")

    messages: list[dict[str, Any]]
    n: PositiveInt | None = None
    seed: int | None = None
    temperature: float | None = None
    response_format: dict[str, Any] | None = None
    stream: bool | None = None
    stream_options: dict[str, Any] | None = None
    grm_rerank: RequestTerms | None = Field(default=None, exclude=True)

    @property
    def offered(self) -> Any:
        others = self.model_extra or {}
        return others.get("tools") or others.get("functions")

    @property
    def is_structured(self) -> bool:
        return bool(self.response_format and self.response_format.get("type") != "text")

    @property
    def forwarded(self) -> dict[str, Any]:
        """The fields for the upstream, without those that say how many samples to draw and whether to stream."""
        ours = ("n", "best_of", "stream", "stream_options")
        return {name: each for name, each in self.as_given.items() if name not in ours}

    @property
    def as_given(self) -> dict[str, Any]:
        fields = self.model_dump(exclude_unset=True)
        try:
            json.dumps(fields, allow_nan=False, ensure_ascii=False).encode()
        except (ValueError, RecursionError):
            raise InputError("the request holds NaN or half an emoji, or is nested too deeply") from None
        return fields


class ResponsesRequest(BaseModel):
    """Fields that are not named here go to the upstream as they are, or are refused."""

    model_config = ConfigDict(extra="allow")

    input: str | list[dict[str, Any]]
    instructions: str | None = None
    max_output_tokens: PositiveInt | None = None
    tools: list[dict[str, Any]] | None = None
    tool_choice: str | dict[str, Any] | None = None
    text: dict[str, Any] | None = None
    reasoning: dict[str, Any] | None = None
    include: list[str] | None = None
    truncation: str | None = None
    metadata: dict[str, str] | None = None
    stream: bool | None = None
    grm_rerank: RequestTerms | None = None


def as_chat(request: ResponsesRequest) -> ChatRequest:
    others, text = request.model_extra or {}, request.text or {}
    for name, why in _REFUSED.items():
        if others.get(name):
            raise InputError(f"{name} is not supported: {why}")
    for name in set(request.include or []) - _ASKED_FOR_UNBIDDEN:
        raise _untranslatable("include", name)
    if request.truncation not in (None, "disabled"):
        raise _untranslatable("truncation", request.truncation)

    translated: dict[str, Any] = {
        "messages": with_one_system(_messages(request)),
        "max_tokens": request.max_output_tokens,
        "tools": list(map(_tool, request.tools or [])) or None,
        "tool_choice": _tool_choice(request.tool_choice) if request.tools else None,
        "response_format": _format(text.get("format")),
        "verbosity": text.get("verbosity"),
        "reasoning_effort": (request.reasoning or {}).get("effort"),
        "grm_rerank": request.grm_rerank,
    }
    kept = [(name, each) for name, each in others.items() if name not in (*_REFUSED, *_IGNORED)]
    fields = {name: each for name, each in [*kept, *translated.items()] if each is not None}
    if not request.tools:  # Chat completions rejects this field if there are no tools.
        fields.pop("parallel_tool_calls", None)
    try:
        return ChatRequest.model_validate(fields)
    except ValidationError as error:
        raise InputError(describe(error.errors())) from None


def _messages(request: ResponsesRequest) -> list[dict[str, Any]]:
    messages: list[dict[str, Any]] = []
    if request.instructions:
        messages.append({"role": "system", "content": request.instructions})
    if isinstance(request.input, str):
        return [*messages, {"role": "user", "content": request.input}]
    carried: dict[str, Any] = {}
    for item in request.input:
        match item:
            case {"type": "function_call" | "custom_tool_call", "call_id": _, "name": _}:
                # In a chat, a turn's text and all its calls are one message.
                if not messages or messages[-1]["role"] != "assistant":
                    messages.append({"role": "assistant", "content": None})
                messages[-1].setdefault("tool_calls", []).append(call_of(item, carried))
                messages[-1] |= carried.get("message", {})
            case {
                "type": "function_call_output" | "custom_tool_call_output",
                "call_id": call_id,
                "output": output,
            }:
                messages.append({"role": "tool", "tool_call_id": call_id, "content": _content(output)})
                carried = {}
            case {"type": "reasoning"}:
                carried = unsealed(item.get("encrypted_content"))
            case {"type": "item_reference"} | {"id": _} if item.keys() <= {"type", "id"}:
                raise InputError(
                    "an item_reference is not supported: this server stores nothing, so set store to false"
                )
            case {"role": role, "content": content} if item.get("type") in (None, "message"):
                messages.append({"role": role, "content": _content(content)})
            case _:
                raise _untranslatable("an input item of type", item.get("type"))
    return messages


def _content(content: Any) -> Any:
    if not isinstance(content, list):
        return content
    parts = [_part(part) for part in content]
    is_text = all(part["type"] == "text" for part in parts)
    return "\n".join(part["text"] for part in parts) if is_text else parts


def _part(part: Any) -> dict[str, Any]:
    match part:
        case {"type": "input_text" | "output_text", "text": str(text)} | {"refusal": str(text)}:
            return {"type": "text", "text": text}
        case {"type": "input_image", "image_url": str(url)}:
            return {"type": "image_url", "image_url": {"url": url, "detail": part.get("detail") or "auto"}}
        case {"type": "input_file", "file_data": str(content)}:
            return {"type": "file", "file": {"file_data": content, "filename": part.get("filename")}}
    raise _untranslatable("this content part of type", part.get("type") if isinstance(part, dict) else None)


def _tool(given: dict[str, Any]) -> dict[str, Any]:
    """Translate a tool to chat's form. A provider's built-in tool is unchanged, for the upstream to run or refuse."""
    match given:
        case {"type": "function"}:
            return {
                "type": "function",
                "function": _only(given, "name", "description", "parameters", "strict"),
            }
        case {"type": "custom", "format": {"type": "grammar"} as grammar}:
            form = {"type": "grammar", "grammar": _only(grammar, "definition", "syntax")}
            return {"type": "custom", "custom": _only(given, "name", "description") | {"format": form}}
        case {"type": "custom"}:
            return {"type": "custom", "custom": _only(given, "name", "description", "format")}
    return given


def _tool_choice(choice: str | dict[str, Any] | None) -> Any:
    return _tool(choice) if isinstance(choice, dict) else choice


def _format(given: Any) -> dict[str, Any] | None:
    match given:
        case None | {"type": "text"}:
            return None
        case {"type": "json_object"}:
            return {"type": "json_object"}
        case {"type": "json_schema"}:
            return {
                "type": "json_schema",
                "json_schema": _only(given, "name", "description", "schema", "strict"),
            }
    raise _untranslatable("a text.format of type", given.get("type") if isinstance(given, dict) else None)


def _only(given: Any, *names: str) -> dict[str, Any]:
    return {name: given[name] for name in names if given.get(name) is not None}


def _untranslatable(what: str, value: Any) -> InputError:
    return InputError(f"{what} {value!r:.40} is incomplete or not supported: {_NO_EQUAL}")


def items_of(message: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """Yield the Responses items for a chat message's calls, after one that carries the provider's fields, if any."""
    older = [{"function": message["function_call"]}] if message["function_call"] else []
    items = list(map(_item, message["tool_calls"] or older))
    carried = {
        "message": _for_the_provider(message) if items else {},
        "calls": {item["call_id"]: own for item in items if (own := _for_the_provider(item))},
    }
    if any(carried.values()):
        sealed = _SEAL + base64.b64encode(json.dumps(carried).encode()).decode()
        yield {"type": "reasoning", "id": f"rs_{uuid4().hex}", "summary": [], "encrypted_content": sealed}
    yield from items


def call_of(item: dict[str, Any], carried: dict[str, Any]) -> dict[str, Any]:
    kind, text = ("custom", "input") if item["type"] == "custom_tool_call" else ("function", "arguments")
    call = {"id": item["call_id"], "type": kind, kind: {"name": item["name"], text: item.get(text, "")}}
    return call | dict(carried.get("calls", {}).get(str(item["call_id"]), {})) | _for_the_provider(item)


def unsealed(content: object) -> dict[str, Any]:
    """Decode the fields that `items_of` sealed. Give nothing for another server's content, which we cannot read."""
    with suppress(ValueError, TypeError, LookupError, AttributeError, RecursionError):
        if isinstance(content, str) and content.startswith(_SEAL):
            carried = json.loads(base64.b64decode(content.removeprefix(_SEAL)))
            calls = {name: _for_the_provider(own) for name, own in carried["calls"].items()}
            return {"message": _for_the_provider(carried["message"]), "calls": calls}
    return {}


def _item(call: dict[str, Any]) -> dict[str, Any]:
    item = {
        "id": f"fc_{uuid4().hex}",
        "call_id": call.get("id") or f"call_{uuid4().hex}",
        **_for_the_provider(call),
    }
    if custom := call.get("custom"):
        return item | {
            "type": "custom_tool_call",
            "name": custom.get("name"),
            "input": custom.get("input") or "",
        }
    function = call.get("function") or {}
    return item | {
        "type": "function_call",
        "name": function.get("name"),
        "arguments": function.get("arguments") or "{}",
    }


def _for_the_provider(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value and is_for_the_provider(name)}
