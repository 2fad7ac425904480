"""Tool calls, in the forms that models, APIs and frameworks give them."""

import json
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import chain
from typing import Any, NamedTuple

_ARGUMENTS = ("arguments", "args", "parameters", "input")
_OF_A_CALL = {"name", *_ARGUMENTS, "id", "call_id", "type", "index", "status", "error", "extras", "caller"}
_CALL_FIELDS = ("tool_calls", "invalid_tool_calls", "function_call")
# How chat templates have a model mark its calls.
_TAGGED = re.compile(r"<tool_call>(?=\s*+[\[{`])(.*?)(?:</tool_call>|\Z)", re.DOTALL)
_OPENING = re.compile(r"<\|tool_call\|>|<\|python_tag\|>|\[TOOL_CALLS\]")
_BEGINS_AS_A_CALL = re.compile(r'\[?\s*\{\s*"name"\s*:\s*"[^"]{1,200}"\s*,\s*"(?:arguments|parameters)"')


class Call(NamedTuple):
    name: str
    arguments: Any  # a dict, unless the call is broken


_BROKEN = Call("", None)


def json_value(text: str) -> Any:
    """With or without a Markdown fence. 42.0 is 42."""
    unfenced = text.strip().removeprefix("```json").removeprefix("```").removesuffix("```")
    return json.loads(unfenced, parse_float=_number)


def _number(digits: str) -> float:
    return int(number) if (number := float(digits)).is_integer() else number


def calls_in(text: str) -> list[Call]:
    """There are none in a reply. What is marked or begun as a call, and cannot be read, is a broken one."""
    text = text.strip()
    if opening := _OPENING.match(text):
        return _marked(text[opening.end() :])
    if bodies := _TAGGED.findall(text):
        return [call for body in bodies for call in _marked(body)]
    if text.startswith(("{", "[", "`")):
        with suppress(ValueError, RecursionError):
            return calls_of(json_value(text))
    return [_BROKEN] if _BEGINS_AS_A_CALL.match(text) else []


def _marked(body: str) -> list[Call]:
    with suppress(ValueError, RecursionError):
        value = json_value(body)
        return _all_calls(value if isinstance(value, list) else [value])
    return [_BROKEN]


def calls_of(value: Any) -> list[Call]:
    """Those of a call, a list of calls, or a message."""
    value = _plain(value)
    if isinstance(value, list | tuple):
        found = list(map(calls_of, value))
        return list(chain(*map(_as_meant, value, found))) if any(found) else []
    if not isinstance(value, Mapping):
        return []
    if fields := [value[name] for name in _CALL_FIELDS if value.get(name)]:
        return _all_calls(fields)
    if isinstance(function := value.get("function"), Mapping) and "name" in function:
        return [_call(function)]
    if isinstance(custom := value.get("custom"), Mapping) and "name" in custom:  # It takes a text, not JSON.
        return [Call(str(custom["name"]), {"input": custom.get("input")})]
    if _is_named(value) and value.keys() & _ARGUMENTS:
        return [_call(value)]
    parts = value.get("content") if "role" in value else None
    return [call for part in parts for call in calls_of(part)] if isinstance(parts, list) else []


def _all_calls(values: Sequence[Any]) -> list[Call]:
    return [call for each in values for call in _as_meant(each, calls_of(each))] or [_BROKEN]


def _as_meant(value: Any, found: list[Call]) -> list[Call]:
    """What is known to be meant as a call may lack arguments, and is broken if it is anything else."""
    return found or [_call(value) if _is_named(value) else _BROKEN]


def _is_named(value: Any) -> bool:
    """And has no field that a call has not: JSON with a name and an input may as well be an answer."""
    return isinstance(value, Mapping) and isinstance(value.get("name"), str) and value.keys() <= _OF_A_CALL


def _call(fields: Mapping[str, Any]) -> Call:
    arguments = next((fields[name] for name in _ARGUMENTS if name in fields), None)
    if isinstance(arguments, str):  # OpenAI's are JSON within JSON.
        with suppress(ValueError, RecursionError):
            arguments = json_value(arguments or "{}")
    return Call(str(fields["name"]), {} if arguments is None else arguments)


def schema_of(function: Mapping[str, Any]) -> Any:
    return function.get("parameters") or function.get("input_schema") or {}


def function_of(tool: Mapping[str, Any]) -> Any:
    """A tool's name, description and parameters, whichever API it is written for."""
    function = tool.get("function") or tool.get("custom")
    if function or "name" in tool or tool.get("type") in ("function", "custom"):
        return function or tool
    # A provider's own, such as {"type": "web_search"} or {"google_search": {}}, goes by its type.
    sections = [name for name, value in tool.items() if isinstance(value, Mapping) and name != "parameters"]
    return {"name": tool.get("type") or (sections[0] if len(sections) == len(tool) == 1 else None)}


def _plain(value: Any) -> Any:
    return value.model_dump() if hasattr(value, "model_dump") else value


def as_json(calls: Sequence[Call]) -> str:
    return json.dumps([call._asdict() for call in calls], ensure_ascii=False, default=str)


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


def calls_by_id(message: Mapping[str, Any]) -> list[tuple[object, Call]]:
    """Each of a message's calls, after the id by which its result names it, if it has one."""
    lists = [
        each for name in ("tool_calls", "content") if isinstance(each := message.get(name), list | tuple)
    ]
    parts = [part for part in map(_plain, chain(*lists)) if isinstance(part, Mapping)]
    found = [(part.get("id"), call) for part in parts for call in calls_of(part)]
    return found or [(None, call) for call in calls_of(message)]


def is_for_the_provider(field: str) -> bool:
    """Whether this field of a message that calls tools must go back with their results, or the next turn fails."""
    return (
        field in ("reasoning_content", "reasoning_details", "thinking_blocks", "extra_content")
        or "signature" in field
    )
