"""Keys: how to tell which candidates give the same answer, by which votes are counted."""

import json
from collections.abc import Callable, Hashable, Sequence
from typing import Literal, TypeAlias, get_args

from grm_rerank.errors import InputError
from grm_rerank.records import Kind
from grm_rerank.text.agreement import same_answers
from grm_rerank.text.maths import final_value

KeyFunction: TypeAlias = Callable[[str], Hashable | None]
KeyName: TypeAlias = Literal["auto", "math", "final_line", "json"]
Key: TypeAlias = KeyFunction | KeyName | None

NAMES: tuple[KeyName, ...] = get_args(KeyName)


def _loosely(text: str) -> str | None:
    return text.strip().removesuffix(".").rstrip().casefold() or None


def _final_line(text: str) -> str | None:
    return _loosely(text.strip().rpartition("\n")[2])


def _json_value(text: str) -> str | None:
    unfenced = text.strip().removeprefix("```json").removeprefix("```").removesuffix("```")
    try:
        return json.dumps(json.loads(unfenced, parse_float=_number), sort_keys=True, ensure_ascii=False)
    except (ValueError, RecursionError):
        return None


def _number(digits: str) -> float:
    """42.0 is 42."""
    return int(number) if (number := float(digits)).is_integer() else number


_FUNCTIONS: dict[str, KeyFunction] = {"math": final_value, "final_line": _final_line, "json": _json_value}


def check_key(key: Key) -> None:
    if not (key is None or callable(key) or key in NAMES):
        raise InputError(f"key must be a function or one of {', '.join(map(repr, NAMES))}, not {key!r}")


def key_function(key: Key, kind: Kind) -> KeyFunction:
    """Not for "auto", which can compare two texts, but cannot name the answer of one."""
    check_key(key)
    if key is None:
        return _loosely if kind == "samples" else str  # Among options, "Rr" is not "rr".
    return key if callable(key) else _FUNCTIONS[key]


def grouped(question: str, texts: Sequence[str], kind: Kind, key: Key) -> list[list[int]]:
    """The indices of the usable texts, grouped by the answer that they give."""
    usable = [index for index, text in enumerate(texts) if text]
    if key == "auto":
        return [
            [usable[at] for at in group] for group in same_answers(question, [texts[at] for at in usable])
        ]
    answer_of = key_function(key, kind)
    groups: dict[Hashable, list[int]] = {}
    for index in usable:
        try:
            if (answer := answer_of(texts[index])) is not None:
                groups.setdefault(answer, []).append(index)
        except Exception as error:
            raise InputError(f"the key failed on candidate {index}: {error!r}") from error
    return list(groups.values())


def key_name(key: Key) -> str | None:
    """How a direction file records a key. It cannot hold a function, so it holds the function's name."""
    return f"function:{function_name(key)}" if callable(key) else key


def function_name(function: Callable[..., object]) -> str:
    named = function if hasattr(function, "__qualname__") else type(function)
    return f"{getattr(named, '__module__', '')}.{named.__qualname__}"


def key_named(name: str | None) -> KeyName | None:
    """The key that a direction recorded, unless that was a function, which the caller must pass again."""
    return next((each for each in NAMES if each == name), None)
