"""Convert chat messages from any API or framework to OpenAI's form, the only one that the rest of the code knows."""

from collections.abc import Iterator, Mapping
from typing import Any, TypeAlias

from grm_rerank.errors import InputError
from grm_rerank.records.base import as_fields
from grm_rerank.records.calls import RUN_BY_THE_PROVIDER, Call, calls_of, dumped, is_for_the_provider

Message: TypeAlias = Mapping[str, Any]

# LangChain's messages have a `type` in place of a role, and Gemini's assistant is the "model".
_ROLES = {"human": "user", "ai": "assistant", "model": "assistant", "AIMessageChunk": "assistant"}
RESULT_ROLES = ("tool", "function")  # The second is OpenAI's older name for the first.
_ROLES |= {name: name for name in ("system", *RESULT_ROLES)}
_UNSAID = (
    "thinking",
    "redacted_thinking",
    "reasoning",
    "web_search_call",
    "web_search_tool_result",
    *RUN_BY_THE_PROVIDER,
)
_RESULTS = (
    "tool_result",
    "function_call_output",
    "custom_tool_call_output",
    "tool_call_response",
    "mcp_call",
    "mcp_tool_result",
)
_CONTENTS = ("text", "image", "input_image", "input_file", "document")
_IDS = ("tool_call_id", "tool_use_id", "call_id", "id")


def as_messages(items: Any) -> Any:
    """Convert messages to OpenAI's form. Anything that is not a message is left for validation to reject."""
    if not isinstance(items, list | tuple):
        return items
    messages: list[Any] = []
    for item in items:
        fields = as_fields(item)
        if isinstance(item, tuple) and len(item) == 2:
            messages += _converted({"role": item[0], "content": item[1]}, is_ours=False)
        elif not isinstance(fields, Mapping):
            messages.append(item)
        elif _role(fields):
            is_ours = isinstance(item, Mapping) and "role" in item and item.get("type") != "message"
            messages += _converted(fields, is_ours=is_ours)
        else:
            _add_an_item(messages, fields)
    return messages


def _role(fields: Message) -> Any:
    role = fields.get("role")
    return _ROLES.get(str(role or fields.get("type")), role)


def _add_an_item(messages: list[Any], item: Message) -> None:
    """Add an item from the Responses API, which keeps each call, result and trace apart from the messages."""
    last = messages[-1] if messages and isinstance(messages[-1], dict) else {}
    if result := _result(item):
        messages.append(result)
    elif (calls := _tool_calls([item])) and last.get("role") == "assistant":
        last["tool_calls"] = [*(last.get("tool_calls") or ()), *calls]
    elif calls:
        messages.append({"role": "assistant", "content": None, "tool_calls": calls})
    elif item.get("type") not in _UNSAID and ("content" in item or "type" not in item):
        messages.append(item)


def _converted(fields: Message, *, is_ours: bool) -> Iterator[dict[str, Any]]:
    """Convert one message. With `is_ours` it is already in OpenAI's form, and keeps the fields that we do not know."""
    kept = ("content", "name", "tool_call_id", "function_call", "refusal")
    message = {
        name: each
        for name, each in fields.items()
        if name != "parts" and (is_ours or name in kept or is_for_the_provider(name))
    }
    message |= {"role": _role(fields)} | ({"content": fields["parts"]} if "parts" in fields else {})
    calls, results = _tool_calls(fields.get("tool_calls")), []
    if isinstance(message.get("content"), list | tuple):
        parts = list(map(_part, message["content"]))
        results, calls = list(filter(None, map(_result, parts))), calls or _tool_calls(parts)
        message["content"] = [each for each in parts if _is_said(each)] or None
    yield from results
    if message.get("content") or not results:
        yield message | ({"tool_calls": calls} if calls else {})


def _part(part: Any) -> Any:
    match as_fields(part):
        case {"thought": True}:
            return {"type": "reasoning"}
        case (
            str(text)
            | {"type": "input_text" | "output_text", "text": str(text)}
            | {"type": "text", "content": str(text)}
        ):
            return {"type": "text", "text": text}
        case {"text": str(text)} as fields if "type" not in fields:
            return {"type": "text", "text": text}
        case fields:
            return fields


def _is_said(part: Any) -> bool:
    return not (
        isinstance(part, Mapping) and (part.get("type") in _UNSAID or _result(part) or calls_of(part))
    )


def _result(part: Any) -> dict[str, Any] | None:
    if not isinstance(part, Mapping):
        return None
    fields = as_fields(part.get("function_response") or part.get("functionResponse"))
    fields = part if part.get("type") in _RESULTS else fields
    if not isinstance(fields, Mapping):
        return None
    value = next((fields[name] for name in ("content", "output", "response") if name in fields), "")
    blocks = list(map(_part, value)) if isinstance(value, list) else []
    if blocks and all(isinstance(each, Mapping) and each.get("type") in _CONTENTS for each in blocks):
        value = message_text({"content": blocks})
    text = "Error: " * (fields.get("is_error") is True) + (value if isinstance(value, str) else dumped(value))
    return {"role": "tool", "tool_call_id": _id(fields), "content": text}


def _tool_calls(parts: Any) -> list[Any]:
    found: list[Any] = []
    for part in map(as_fields, parts if isinstance(parts, list | tuple) else ()):
        if isinstance(part, Mapping) and part.keys() & {"function", "custom"}:
            found.append(part)
        elif isinstance(part, Mapping):
            own = as_fields(part.get("function_call") or part.get("functionCall") or part)
            found += [as_tool_call(each, _id(own)) for each in calls_of(part)]
    return found


def as_tool_call(call: Call, id_: object) -> dict[str, Any]:
    arguments = call.arguments if isinstance(call.arguments, str) else dumped(call.arguments)
    return {"id": id_, "type": "function", "function": {"name": call.name, "arguments": arguments}}


def _id(fields: Any) -> object:
    return next(filter(None, map(fields.get, _IDS)), None) if isinstance(fields, Mapping) else None


def calls_by_id(message: Message) -> list[tuple[object, Call]]:
    """Give an (id, call) pair for each of a message's calls. A result names its call by that id, which may be None."""
    found = [(_id(each), call) for each in _tool_calls(message.get("tool_calls")) for call in calls_of(each)]
    return found or [(None, call) for call in calls_of(message)]


def message_text(message: Message) -> str:
    """The text of a chat message, whose content is a string, a list of parts or absent."""
    content = message.get("content") or ""
    if isinstance(content, list) and all(isinstance(part, Mapping) for part in content):
        content = "\n".join(str(part.get("text", "")) for part in content if part.get("type") == "text")
    if not isinstance(content, str):
        raise InputError("a message's content must be a string or a list of parts")
    return content


def message_has_more_than_text(message: Message) -> bool:
    parts = message.get("content")
    return isinstance(parts, list) and any(part.get("type") not in ("text", "refusal") for part in parts)


def reply_text_of(reply: Any) -> str | None:
    """Give the text of a message, or of a list of its blocks or of Responses API items. Otherwise give None."""
    fields = as_fields(reply)
    if isinstance(fields, Mapping) and _role(fields):
        return "\n".join(map(message_text, as_messages([reply])))
    if isinstance(fields, Mapping):
        return message_text(fields) if fields.keys() >= {"type", "content"} else None
    parts = list(map(_part, reply)) if isinstance(reply, list | tuple) and str not in map(type, reply) else []
    if not (
        parts
        and all(
            isinstance(each, Mapping) and each.get("type") in ("text", "message", *_UNSAID) for each in parts
        )
    ):
        return None
    return "\n".join(
        filter(None, (reply_text_of(each) or message_text({"content": [each]}) for each in parts))
    )
