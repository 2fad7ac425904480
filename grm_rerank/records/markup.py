"""Tool calls that a model has written as text, in the markup of its chat template."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any

from grm_rerank.records.calls import BROKEN, Call, all_calls, calls_of, json_value
from grm_rerank.records.tools import Tool, schemas_by_name, takes_text

_NAME = r"[\w.:/-]{1,200}+"
_MARK = r"(?:<tool_calls?>|<\|tool_call\|>|<\|python_tag\|>|\[TOOL_CALLS\])"
# Within a sentence a mark may only be spoken of, so there it counts if something like a call follows.
_OPENING = re.compile(
    rf"""^[ \t]*+{_MARK} | (?=<function=) (?<!`)
    | {_MARK} (?= \s*+ (?: [\[{{<] | ``` | {_NAME} \s*+ [<\[({{] | \Z ) )""",
    re.MULTILINE | re.VERBOSE,
)
_JSON = re.compile(r"\s*+(?:```(?:json)?\s*+)?(?=[\[{])")
_AFTER_JSON = re.compile(
    rf"\s*+(?:```\s*+)?(?:</tool_calls?>|</function>|</s>|<\|eo[mt]_id\|>|(?={_MARK})|\Z)"
)
# Mistral's, and Llama's.
_NAME_AND_JSON = re.compile(rf"\s*+(?:({_NAME})(?:\[CALL_ID\]\w*+)?\[ARGS\]|<function=({_NAME})>)\s*+(?=\{{)")
# Qwen3-Coder's, and GLM's: the name, each argument, and the end.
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


def calls_in(text: str, tools: Sequence[Tool] | None = None) -> list[Call]:
    """There are none in a reply. What is marked or begun as a call, and cannot be read, is a broken one.

    Some markup does not tell 41 from "41", and then the `tools` do.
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
    """Of a text that may still be growing, the part that is sure to lie before its calls, if it makes any."""
    return text[: found.start()] if (found := _MAY_OPEN.search(text)) else text


def _marked(text: str, tools: Sequence[Tool]) -> Iterator[Call]:
    """Each is read to its own end, since a value may hold any tag."""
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
