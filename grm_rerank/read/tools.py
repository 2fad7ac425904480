"""The tools that a model was offered: how the scorer reads them, and which calls they rule out."""

import json
from collections.abc import Iterator, Mapping, Sequence
from fractions import Fraction
from typing import Any

import regex
from jsonschema import Draft7Validator, ValidationError, validators
from referencing import Registry

from grm_rerank.errors import InputError, first_line
from grm_rerank.records.calls import Call, function_of, schema_of

# Schemas that were made from Python signatures often keep Python's names.
_PYTHON_TYPES = {"dict": "object", "float": "number", "tuple": "array", "list": "array"}
_SECONDS_FOR_A_PATTERN = 0.1


def _type(validator: Any, wanted: Any, value: Any, schema: Any) -> Iterator[ValidationError]:
    names = [*(wanted if isinstance(wanted, list) else [wanted]), *["null"] * bool(schema.get("nullable"))]
    if not any(name == "any" or validator.is_type(value, _PYTHON_TYPES.get(name, name)) for name in names):
        yield ValidationError("type")


def _multiple_of(validator: Any, step: Any, value: Any, _: Any) -> Iterator[ValidationError]:
    """In binary, 19.99 is no multiple of 0.01."""
    if validator.is_type(value, "number") and Fraction(str(value)) % Fraction(str(step)):
        yield ValidationError("multipleOf")


def _pattern(_: Any, pattern: Any, value: Any, __: Any) -> Iterator[ValidationError]:
    """Python's own `re` has neither JavaScript's \\p{L} nor a time limit."""
    if isinstance(value, str) and not regex.search(pattern, value, timeout=_SECONDS_FOR_A_PATTERN):
        yield ValidationError("pattern")


_Validator = validators.extend(  # type: ignore[no-untyped-call]
    Draft7Validator, {"type": _type, "multipleOf": _multiple_of, "pattern": _pattern}
)

Tool = Mapping[str, Any]


def described(tools: Sequence[Tool]) -> str:
    """A line for each tool and each argument, which takes far fewer tokens than their JSON."""
    lines = ["Tools:"] * bool(tools)
    for function in map(function_of, tools):
        schema = schema_of(function)
        lines.append(f"{function['name']}: {function.get('description') or ''}".rstrip())
        for name, own in (schema.get("properties") or {}).items():
            lines.append(f"- {name} {_argument(own, is_required=name in (schema.get('required') or ()))}")
    return "\n".join(lines)


def _argument(schema: Any, *, is_required: bool) -> str:
    fields = dict(schema) if isinstance(schema, Mapping) else {}
    kind, description = fields.pop("type", "any"), fields.pop("description", None)
    rest = [
        f"{name}: {json.dumps(value, ensure_ascii=False)}"
        for name, value in fields.items()
        if name != "title"
    ]
    form = ", ".join([str(kind), *["optional"] * (not is_required), *rest])
    return f"({form}): {description}" if description else f"({form})"


def are_allowed(calls: Sequence[Call], tools: Sequence[Tool]) -> bool:
    """Whether each names a listed tool and keeps to its schema."""
    schemas = {each["name"]: schema_of(each) for each in map(function_of, tools)}
    return all(call.name in schemas and _fits(call, schemas[call.name]) for call in calls)


def _fits(call: Call, schema: Tool) -> bool:
    unversioned = {
        name: each for name, each in schema.items() if name != "$schema" and each is not None
    }  # Or ours would not apply.
    try:
        # With a registry of its own, it fetches no `$ref` from the network.
        return isinstance(call.arguments, dict) and _Validator(unversioned, registry=Registry()).is_valid(
            call.arguments
        )
    except Exception as error:  # noqa: BLE001 - a faulty schema can fail in any way.
        raise InputError(f"the schema of {call.name!r:.60} is faulty: {first_line(error):.200}") from None
