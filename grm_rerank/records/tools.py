"""The tools that a model was offered, as APIs and frameworks hold them."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import is_dataclass
from inspect import getdoc, isclass, isroutine
from typing import Any, TypeAlias

from pydantic import BaseModel, PydanticUserError, TypeAdapter
from referencing import Registry
from referencing.exceptions import Unresolvable
from referencing.jsonschema import DRAFT202012

Tool: TypeAlias = Mapping[str, Any]

_SCHEMA_FIELDS = (
    "parameters",
    "input_schema",
    "inputSchema",
    "parametersJsonSchema",
    "parameters_json_schema",
)
_DEEPEST_SCHEMA = 16


def as_tools(tools: Any) -> Any:
    """Convert tools to dicts. Anything that is not a tool is left for validation to reject."""
    return (
        [each for tool in tools for each in _declared(_as_dict(tool))]
        if isinstance(tools, list | tuple)
        else tools
    )


def _as_dict(tool: Any) -> Any:
    if type(tool).__name__ == "Tool" and getattr(tool, "args_schema", True) is None:  # LangChain's simplest
        return _function(tool.name, tool.description, {"properties": {"__arg1": {"type": "string"}}})
    # LangChain's other tools, and those of the Agents SDK, carry a schema.
    for name in ("tool_call_schema", "params_json_schema"):
        if (schema := getattr(tool, name, None)) is not None:
            hints = {"readOnlyHint": _says_read_only(getattr(tool, "metadata", None))}
            return _function(tool.name, tool.description, schema) | {"annotations": hints}
    if is_dataclass(tool) and hasattr(tool, "name") and not isclass(tool):  # a tool that the provider runs
        return {"type": tool.name}
    if isroutine(tool) or isclass(tool):
        return _function(tool.__name__, getdoc(tool) if tool.__doc__ else None, tool)
    return (
        tool.model_dump(mode="json", by_alias=True, exclude_none=True)
        if isinstance(tool, BaseModel)
        else tool
    )


def _function(name: str, description: str | None, schema: Any) -> dict[str, Any]:
    try:
        parameters = schema if isinstance(schema, Mapping) else TypeAdapter(schema).json_schema()
    except PydanticUserError:
        raise ValueError(f"the parameters of {name!r:.60} have no JSON Schema") from None
    return {"name": name, "description": description, "parameters": parameters}


def _declared(tool: Any) -> Any:
    """Give the functions that a tool declares. One of Gemini's tools may hold several."""
    if isinstance(tool, Mapping) and (
        held := tool.get("functionDeclarations") or tool.get("function_declarations")
    ):
        return map(_as_dict, held) if isinstance(held, list | tuple) else [held]
    return [tool]


def function_of(tool: Tool) -> Any:
    """A tool's name, description and parameters, whichever API it is written for."""
    function = tool.get("function") or tool.get("custom")
    if function or "name" in tool or tool.get("type") in ("function", "custom"):
        return function or tool
    # A provider's own tool, such as {"type": "web_search"} or {"google_search": {}}, is named by its type.
    sections = [name for name, value in tool.items() if isinstance(value, Mapping) and name != "parameters"]
    return {"name": tool.get("type") or (sections[0] if len(sections) == len(tool) == 1 else None)}


def schema_of(function: Tool) -> Any:
    return next(filter(None, map(function.get, _SCHEMA_FIELDS)), {})


def schemas_by_name(tools: Iterable[Tool]) -> dict[str, Any]:
    return {each["name"]: schema_of(each) for each in map(function_of, tools)}


def in_openai_form(tool: Tool) -> Tool:
    """Convert a tool to OpenAI's form. A provider's own tool stays as it is."""
    if "name" not in tool or tool.get("type", "function") != "function":
        return tool
    fields = {"description": tool.get("description"), "parameters": _in_small_letters(schema_of(tool))}
    fields |= {"strict": tool.get("strict")}
    return {"type": "function", "function": {"name": tool["name"], **{k: v for k, v in fields.items() if v}}}


def _in_small_letters(schema: Any) -> Any:
    """Put a schema's types in lower case, since Gemini writes them in capitals."""
    if isinstance(schema, list):
        return list(map(_in_small_letters, schema))
    if not isinstance(schema, Mapping):
        return schema
    return {
        name: each.lower() if name == "type" and isinstance(each, str) else _in_small_letters(each)
        for name, each in schema.items()
    }


def is_read_only(tool: Tool) -> bool:
    """Whether the tool has MCP's hint that it is read-only."""
    return _says_read_only(tool.get("annotations"))


def _says_read_only(hints: Any) -> bool:
    if not isinstance(hints, Mapping):
        return False
    inner = (hints.get(name) for name in ("mcp", "tool", "annotations"))
    return any(hints.get(name) is True for name in ("readOnlyHint", "read_only_hint")) or any(
        map(_says_read_only, inner)
    )


def without_references(schema: Tool) -> Any:
    """Replace each `$ref` with its target. A repeated reference is left as it is, so that recursion ends."""
    resolver, seen = Registry().resolver_with_root(DRAFT202012.create_resource(schema)), {"#"}

    def inlined(part: Any, depth: int) -> Any:
        if isinstance(part, list):
            return [inlined(each, depth + 1) for each in part]
        if not isinstance(part, Mapping) or depth > _DEEPEST_SCHEMA:
            return part
        if (
            isinstance(reference := part.get("$ref"), str)
            and reference.startswith("#/")
            and reference not in seen
        ):
            seen.add(reference)
            with suppress(Unresolvable, TypeError, ValueError, AttributeError):
                rest = {name: each for name, each in part.items() if name != "$ref"}
                return inlined({**resolver.lookup(reference).contents, **rest}, depth + 1)
        return {
            name: inlined(each, depth + 1)
            for name, each in part.items()
            if depth or name not in ("$defs", "definitions")
        }

    return inlined(schema, 0)


def takes_text(schema: Tool, argument: str) -> bool:
    """Whether the schema says that this argument may be a string."""
    own = {"properties": {argument: (schema.get("properties") or {}).get(argument)}}
    return "string" in _types(without_references({**schema, **own})["properties"][argument])


def _types(schema: Any) -> Iterator[str]:
    if isinstance(schema, Mapping):
        kinds = schema.get("type")
        yield from (str(each).lower() for each in (kinds if isinstance(kinds, list) else [kinds]))
        for name in ("enum", "anyOf", "oneOf", "allOf"):
            found = schema.get(name)
            for each in found if isinstance(found, list) else ():
                yield from ["string"] if isinstance(each, str) else _types(each)
