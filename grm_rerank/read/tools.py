"""How the scorer reads the tools that a model was offered, and which calls they rule out."""

import json
from collections.abc import Iterator, Mapping, Sequence
from fractions import Fraction
from typing import Any, NamedTuple

import regex
from jsonschema import Draft7Validator, Draft202012Validator, ValidationError, validators
from referencing import Registry

from grm_rerank.errors import InputError, first_line
from grm_rerank.records.calls import BROKEN, Call, calls_in, dumped
from grm_rerank.records.tools import Tool, function_of, schema_of, schemas_by_name, without_references

# Schemas that were made from Python signatures often keep Python's names.
_PYTHON_TYPES = {"dict": "object", "float": "number", "tuple": "array", "list": "array"}
_SECONDS_FOR_A_PATTERN = 0.1
_LONGEST_RULE = 300


def _type(validator: Any, wanted: Any, value: Any, schema: Any) -> Iterator[ValidationError]:
    names = [*(wanted if isinstance(wanted, list) else [wanted]), *["null"] * bool(schema.get("nullable"))]
    if not any(
        each == "any" or validator.is_type(value, _PYTHON_TYPES.get(each, each))
        for each in map(str.lower, names)
    ):
        yield ValidationError("type")


def _multiple_of(validator: Any, step: Any, value: Any, _: Any) -> Iterator[ValidationError]:
    """Check `multipleOf` with exact fractions, since in binary 19.99 is not a multiple of 0.01."""
    if validator.is_type(value, "number") and Fraction(str(value)) % Fraction(str(step)):
        yield ValidationError("multipleOf")


def _pattern(_: Any, pattern: Any, value: Any, __: Any) -> Iterator[ValidationError]:
    """Check `pattern` with `regex`, since Python's own `re` has neither JavaScript's \\p{L} nor a time limit."""
    if isinstance(value, str) and not regex.search(pattern, value, timeout=_SECONDS_FOR_A_PATTERN):
        yield ValidationError("pattern")


def _items(validator: Any, items: Any, value: Any, schema: Any) -> Any:
    """Check `items`, which for a tuple was a list of schemas before draft 2020-12."""
    draft = Draft7Validator if isinstance(items, list) else Draft202012Validator
    return draft.VALIDATORS["items"](validator, items, value, schema)


_Validator = validators.extend(  # type: ignore[no-untyped-call]
    Draft202012Validator,
    {name: Draft7Validator.VALIDATORS[name] for name in ("additionalItems", "dependencies")}
    | {"type": _type, "multipleOf": _multiple_of, "pattern": _pattern, "items": _items},
)


class Violation(NamedTuple):
    rule: str  # in words for the model that broke it
    argument: str | None = None  # None if it is the call as a whole


def described(tools: Sequence[Tool]) -> str:
    """Describe the tools with a line for each tool and each argument, which takes far fewer tokens than their JSON."""
    lines = ["Tools:"] * bool(tools)
    for function in map(function_of, tools):
        schema = without_references(schema_of(function))
        lines.append(f"{function['name']}: {function.get('description') or ''}".rstrip())
        properties, required = schema.get("properties"), schema.get("required")
        for name, own in properties.items() if isinstance(properties, Mapping) else ():
            lines.append(
                f"- {name} {_argument(own, is_required=isinstance(required, list) and name in required)}"
            )
    return "\n".join(lines)


def _argument(schema: Any, *, is_required: bool) -> str:
    fields = dict(schema) if isinstance(schema, Mapping) else {}
    kind, description = fields.pop("type", "any"), fields.pop("description", None)
    rest = [
        f"{name}: {json.dumps(value, ensure_ascii=False)}"
        for name, value in fields.items()
        if name != "title"
    ]
    form = ", ".join([str(kind).lower(), *["optional"] * (not is_required), *rest])
    return f"({form}): {description}" if description else f"({form})"


def is_ruled_out(text: str, tools: Sequence[Tool] | None) -> bool:
    """Whether a sample makes an invalid call, which must never win. Without tools, only broken bare markup counts."""
    calls = calls_in(text, tools)
    if not tools:
        return BROKEN in calls and text.startswith(("<", "["))
    return any(violation(each, tools) for each in calls)


def violation(call: Call, tools: Sequence[Tool] | None) -> Violation | None:
    """Say how a call breaks the tools' names or schemas, or return None. Without tools, it need only be readable."""
    schemas, name = schemas_by_name(tools or ()), dumped(call.name[:_LONGEST_RULE])
    if not call.name:
        return Violation("The call cannot be read.")
    if tools and call.name not in schemas:
        return Violation(
            f"There is no tool named {name}. The tools are {dumped(list(schemas))[:_LONGEST_RULE]}."
        )
    if not isinstance(call.arguments, dict):
        return Violation(f"The arguments of {name} are not a JSON object.")
    if not (error := _first_error(call, schemas.get(call.name, {}))):
        return None
    if not error.path:
        return Violation(f"The arguments of {name} break its schema: {_rule(error)}.")
    place = dumped("/".join(map(str, error.path))[:_LONGEST_RULE])
    return Violation(f"The argument {place} of {name} breaks its schema: {_rule(error)}.", str(error.path[0]))


def _rule(error: ValidationError) -> str:
    """Word the broken rule. Only two of jsonschema's messages name the property; the others quote the whole value."""
    if error.validator in ("required", "additionalProperties"):
        return error.message[:_LONGEST_RULE]
    return f"it must have {dumped({str(error.validator): error.validator_value})[1:-1][:_LONGEST_RULE]}"


def _first_error(call: Call, schema: Tool) -> ValidationError | None:
    # `$schema` is removed, because it would select a stock validator in place of ours.
    unversioned = {name: each for name, each in schema.items() if name != "$schema" and each is not None}
    try:
        # An empty registry keeps the validator from fetching any `$ref` from the network.
        return next(_Validator(unversioned, registry=Registry()).iter_errors(call.arguments), None)
    except Exception as error:  # noqa: BLE001 - a faulty schema can fail in any way.
        raise InputError(f"the schema of {call.name!r:.60} is faulty: {first_line(error):.200}") from None
