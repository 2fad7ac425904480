"""Tool calls, as APIs and frameworks hold them, and as models write them in a chat template's markup."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import chain
from typing import Any, NamedTuple

from grm_rerank.records.base import as_fields
from grm_rerank.records.tools import Tool, schemas_by_name, takes_text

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

_NAME = r"[\w.:/-]{1,200}+"
_MARK = r"(?:<tool_calls?>|<\|tool_call\|>|<\|python_tag\|>|\[TOOL_CALLS\])"
# In the middle of a line a mark may be a mere mention, so there it counts only if something like a call follows.
_OPENING = re.compile(
    rf"""^[ \t]*+{_MARK} | (?=<function=) (?<!`)
    | {_MARK} (?= \s*+ (?: [\[{{<] | ``` | {_NAME} \s*+ [<\[({{] | \Z ) )""",
    re.MULTILINE | re.VERBOSE,
)
_JSON = re.compile(r"\s*+(?:```(?:json)?\s*+)?(?=[\[{])")
_AFTER_JSON = re.compile(
    rf"\s*+(?:```\s*+)?(?:</tool_calls?>|</function>|</s>|<\|eo[mt]_id\|>|(?={_MARK})|\Z)"
)
# Mistral and Llama write the name, and then the arguments as JSON.
_NAME_AND_JSON = re.compile(rf"\s*+(?:({_NAME})(?:\[CALL_ID\]\w*+)?\[ARGS\]|<function=({_NAME})>)\s*+(?=\{{)")
# Qwen3-Coder and GLM write tags. Each has a pattern for the name, for an argument, and for the end.
_TAGGED = [
    (
        re.compile(rf"\s*+<function=({_NAME})>"),
        re.compile(
            r"\s*+<parameter=([^>\n]{1,200})>\n?(.*?)\n?</parameter>(?=\s*+<(?:parameter=|/function>))",
            re.DOTALL,
        ),
        re.compile(r"\s*+</function>"),
    ),
    (
        re.compile(rf"\s*+({_NAME})"),
        re.compile(
            r"\s*+<arg_key>([^<]{1,200})</arg_key>\s*+<arg_value>(.*?)</arg_value>(?=\s*+<(?:arg_key>|/tool_call>))",
            re.DOTALL,
        ),
        re.compile(r"\s*+</tool_call>"),
    ),
]
_BEGINS_AS_A_CALL = re.compile(r'\[?\s*\{\s*"name"\s*:\s*"[^"]{1,200}"\s*,\s*"(?:arguments|parameters)"')
_MAY_OPEN = re.compile(rf"\A\s*+(?:[{{`]|\[\s*+\{{)|{_MARK}|<function=|[<\[][\w|]{{0,14}}\Z")
_PYTHONS = {"True": "true", "False": "false", "None": "null"}


class Call(NamedTuple):
    name: str
    arguments: Any  # a dict, unless the call is broken


BROKEN = Call("", None)


def json_value(text: str) -> Any:
    """Parse JSON, with or without a Markdown fence. A whole number such as 42.0 becomes 42."""
    unfenced = text.strip().removeprefix("```json").removeprefix("```").removesuffix("```")
    return json.loads(unfenced, parse_float=_number)


def _number(digits: str) -> float:
    return int(number) if (number := float(digits)).is_integer() else number


def calls_of(value: Any) -> list[Call]:
    """Give the calls in a value, which may be a call, a message, or a list of calls or of a message's blocks."""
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
    """Give the calls in values that are known to be meant as calls. One that cannot be read is `BROKEN`."""
    return [call for each in map(as_fields, values) for call in _as_meant(each, calls_of(each))] or [BROKEN]


def _as_meant(value: Any, found: list[Call]) -> list[Call]:
    """Give the calls found in a value. If there are none, it is a call without arguments or else a broken one."""
    return found or [_call(value) if _is_named(value) else BROKEN]


def _is_a_block(value: Any) -> bool:
    """Whether this is a block with no call to run: text, reasoning, or a call that the provider has run itself."""
    if not isinstance(value, Mapping) or value.get("type") in (*_CALL_TYPES, "function"):
        return False
    return (
        value.get("type") in RUN_BY_THE_PROVIDER if "name" in value else bool(value.keys() & {"type", "text"})
    )


def _is_named(value: Any) -> bool:
    """Whether a value has a name, and a call's type or only a call's fields. Other named JSON may be an answer."""
    if not (isinstance(value, Mapping) and isinstance(value.get("name"), str)) or _is_a_block(value):
        return False
    return value.get("type") in _CALL_TYPES or value.keys() <= _OF_A_CALL


def _call(fields: Mapping[str, Any]) -> Call:
    arguments = next((fields[name] for name in _ARGUMENTS if name in fields), None)
    if isinstance(arguments, str):  # OpenAI's arguments are JSON within JSON.
        with suppress(ValueError, RecursionError):
            arguments = held if isinstance(held := json_value(arguments or "{}"), dict | None) else arguments
    return Call(str(fields["name"]), {} if arguments is None else arguments)


def as_json(calls: Sequence[Call]) -> str:
    return dumped([call._asdict() for call in calls])


def written(calls: Sequence[Call]) -> str:
    """Write calls as the scorer reads them. Equal calls read the same, whatever the order of the calls and keys."""
    return "; ".join(sorted(f"{name}({_written_arguments(arguments)})" for name, arguments in calls))


def _written_arguments(arguments: Any) -> str:
    if not isinstance(arguments, Mapping):
        return dumped(arguments, sort_keys=True)
    return ", ".join(f"{name}={dumped(arguments[name], sort_keys=True)}" for name in sorted(arguments))


def dumped(value: Any, *, sort_keys: bool = False) -> str:
    """Write a value as JSON. A lone surrogate (half an emoji) stays escaped, since a tokenizer cannot take one."""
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


def calls_in(text: str, tools: Sequence[Tool] | None = None) -> list[Call]:
    """Give the calls in a text, or none for a reply in words. What starts as a call but cannot be read is `BROKEN`.

    Some markup does not tell 41 from "41", and then the schemas in `tools` decide.
    """
    text = text.strip()
    if text.startswith(("{", "[", "`")):
        with suppress(ValueError, RecursionError):
            return calls_of(json_value(text))
    if _BEGINS_AS_A_CALL.match(text):
        return [BROKEN]
    try:
        return list(_marked(text, tools or ()))
    except (ValueError, RecursionError):
        return [BROKEN]


def before_any_call(text: str) -> str:
    """Give the part of a text that is sure to lie before any call, even if the text is still growing."""
    return text[: found.start()] if (found := _MAY_OPEN.search(text)) else text


def _marked(text: str, tools: Sequence[Tool]) -> Iterator[Call]:
    """Yield the calls in a chat template's markup. Each is parsed to its own end, since a value may hold any tag."""
    at = 0
    while opening := _OPENING.search(text, at):
        if start := _NAME_AND_JSON.match(text, opening.end()):
            arguments, at = _json_at(text, start.end())
            yield Call(start[1] or start[2], arguments)
        elif start := _JSON.match(text, opening.end()):
            value, at = _json_at(text, start.end())
            yield from all_calls(value if isinstance(value, list) else [value])
        else:
            name, values, at = _tagged_at(text, opening.end())
            yield Call(name, _typed(values, schemas_by_name(tools).get(name, {})))


def _json_at(text: str, start: int) -> tuple[Any, int]:
    _, end = json.JSONDecoder().raw_decode(text, start)
    if not (ending := _AFTER_JSON.match(text, end)):
        raise ValueError("something follows the call")
    return json_value(text[start:end]), ending.end()


def _tagged_at(text: str, start: int) -> tuple[str, list[tuple[str, str]], int]:
    for naming, argument, ending in _TAGGED:
        if name := naming.match(text, start):
            values, at = [], name.end()
            while found := argument.match(text, at):
                values.append((found[1].strip(), found[2]))
                at = found.end()
            if end := ending.match(text, at):
                return name[1], values, end.end()
    raise ValueError("it is in no known form")


def _typed(values: Iterable[tuple[str, str]], schema: Tool) -> dict[str, Any]:
    arguments: dict[str, Any] = {}
    for name, text in values:
        arguments[name] = text
        if not takes_text(schema, name):
            with suppress(ValueError):
                arguments[name] = json_value(_PYTHONS.get(text.strip(), text))
    return arguments
