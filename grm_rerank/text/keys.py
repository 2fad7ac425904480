"""Keys: functions from a candidate to the answer that it gives, by which votes are counted."""

import json
from collections.abc import Callable, Hashable
from typing import Literal, TypeAlias

from grm_rerank.errors import InputError
from grm_rerank.records import Kind

KeyFunction: TypeAlias = Callable[[str], Hashable | None]
Key: TypeAlias = KeyFunction | Literal["final_line", "json"] | None


def _loosely(text: str) -> str | None:
    return text.strip().removesuffix(".").rstrip().casefold() or None


def _final_line(text: str) -> str | None:
    return _loosely(text.strip().rpartition("\n")[2])


def _json(text: str) -> str | None:
    unfenced = text.strip().removeprefix("```json").removeprefix("```").removesuffix("```")
    try:
        return json.dumps(json.loads(unfenced), sort_keys=True, ensure_ascii=False)
    except (ValueError, RecursionError):
        return None


_NAMED: dict[str, KeyFunction] = {"final_line": _final_line, "json": _json}


def key_function(key: Key, kind: Kind) -> KeyFunction:
    if key is None:
        return _loosely if kind == "samples" else str  # Among options, "Rr" is not "rr".
    if callable(key):
        return key
    if not isinstance(key, str) or key not in _NAMED:
        raise InputError(f"key must be a function, 'final_line' or 'json', not {key!r}")
    return _NAMED[key]


def key_name(key: Key) -> str | None:
    """How a direction file records a key. It cannot hold a function, so it holds the function's name."""
    if not callable(key):
        return key
    return f"function:{function_name(key)}"


def function_name(function: Callable[..., object]) -> str:
    named = function if hasattr(function, "__qualname__") else type(function)
    return f"{getattr(named, '__module__', '')}.{named.__qualname__}"


def key_named(name: str | None) -> Key:
    """The key that a direction recorded, unless that was a function, which the caller must pass again."""
    return "final_line" if name == "final_line" else "json" if name == "json" else None
