"""Tool calls, as APIs and frameworks hold them."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import chain
from typing import Any, NamedTuple

from grm_rerank.records.base import as_fields

_ARGUMENTS = ("arguments", "args", "parameters", "input")
_OF_A_CALL = {
    "name",
    *_ARGUMENTS,
    "id",
    "call_id",
    "type",
    "index",
    "status",
    "error",
    "extras",
    "caller",
    "_meta",
    "meta",
}
_CALL_FIELDS = ("tool_calls", "invalid_tool_calls", "function_call", "functionCall")
_CALL_TYPES = ("function_call", "tool_call", "tool_use", "invalid_tool_call")
RUN_BY_THE_PROVIDER = ("server_tool_use", "mcp_tool_use", "mcp_call")


class Call(NamedTuple):
    name: str
    arguments: Any  # a dict, unless the call is broken


BROKEN = Call("", None)


def json_value(text: str) -> Any:
    """With or without a Markdown fence. 42.0 is 42."""
    unfenced = text.strip().removeprefix("```json").removeprefix("```").removesuffix("```")
    return json.loads(unfenced, parse_float=_number)


def _number(digits: str) -> float:
    return int(number) if (number := float(digits)).is_integer() else number


def calls_of(value: Any) -> list[Call]:
    """Those of a call, a message, or a list of calls or of a message's blocks."""
    value = as_fields(value)
    if isinstance(value, list | tuple):
        items = list(map(as_fields, value))
        found = list(map(calls_of, items))
        pairs = [pair for pair in zip(items, found, strict=True) if pair[1] or not _is_a_block(pair[0])]
        return [call for pair in pairs for call in _as_meant(*pair)] if any(found) else []
    if not isinstance(value, Mapping):
        return []
    if fields := [value[name] for name in _CALL_FIELDS if value.get(name)]:
        return all_calls(fields)
    if isinstance(function := as_fields(value.get("function")), Mapping) and "name" in function:
        return [_call(function)]
    custom = value if value.get("type") == "custom_tool_call" else value.get("custom")
    if isinstance(custom, Mapping) and "name" in custom:  # It takes a text, not JSON.
        return [Call(str(custom["name"]), {"input": custom.get("input")})]
    if _is_named(value) and (value.keys() & _ARGUMENTS or value.get("type") in _CALL_TYPES):
        return [_call(value)]
    parts = value.get("content") or value.get("parts") if "role" in value else None
    return list(chain(*map(calls_of, parts))) if isinstance(parts, list) else []


def all_calls(values: Sequence[Any]) -> list[Call]:
    """Of values that are known to be meant as calls."""
    return [call for each in map(as_fields, values) for call in _as_meant(each, calls_of(each))] or [BROKEN]


def _as_meant(value: Any, found: list[Call]) -> list[Call]:
    """A call may lack arguments, and is broken if it is anything else."""
    return found or [_call(value) if _is_named(value) else BROKEN]


def _is_a_block(value: Any) -> bool:
    """Such as the text or the reasoning that comes with a call, or a call that the provider has run itself."""
    if not isinstance(value, Mapping) or value.get("type") in (*_CALL_TYPES, "function"):
        return False
    return (
        value.get("type") in RUN_BY_THE_PROVIDER if "name" in value else bool(value.keys() & {"type", "text"})
    )


def _is_named(value: Any) -> bool:
    """And says that it is a call, or has only a call's fields: JSON with a name and an input may be an answer."""
    if not (isinstance(value, Mapping) and isinstance(value.get("name"), str)) or _is_a_block(value):
        return False
    return value.get("type") in _CALL_TYPES or value.keys() <= _OF_A_CALL


def _call(fields: Mapping[str, Any]) -> Call:
    arguments = next((fields[name] for name in _ARGUMENTS if name in fields), None)
    if isinstance(arguments, str):  # OpenAI's are JSON within JSON.
        with suppress(ValueError, RecursionError):
            arguments = held if isinstance(held := json_value(arguments or "{}"), dict | None) else arguments
    return Call(str(fields["name"]), {} if arguments is None else arguments)


def as_json(calls: Sequence[Call]) -> str:
    return dumped([call._asdict() for call in calls])


def written(calls: Sequence[Call]) -> str:
    """As the model reads them. Equal calls read the same, whatever the order of the calls and of their keys."""
    return "; ".join(sorted(f"{name}({_written_arguments(arguments)})" for name, arguments in calls))


def _written_arguments(arguments: Any) -> str:
    if not isinstance(arguments, Mapping):
        return dumped(arguments, sort_keys=True)
    return ", ".join(f"{name}={dumped(arguments[name], sort_keys=True)}" for name in sorted(arguments))


def dumped(value: Any, *, sort_keys: bool = False) -> str:
    """Half an emoji, which JSON can hold and a tokenizer cannot, stays an escape."""
    return (
        json.dumps(value, sort_keys=sort_keys, ensure_ascii=False, default=str)
        .encode(errors="backslashreplace")
        .decode()
    )


def is_for_the_provider(field: str) -> bool:
    """Whether this field of a message that calls tools must go back with their results, or the next turn fails."""
    return (
        field in ("reasoning_content", "reasoning_details", "thinking_blocks", "extra_content")
        or "signature" in field
    )
