"""Keys: how to tell which candidates give the same answer, by which votes are counted."""

import json
import re
import unicodedata
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import get_args

from grm_rerank.errors import InputError
from grm_rerank.records.calls import calls_in, json_value, written
from grm_rerank.records.defaults import Key, KeyFunction, KeyName
from grm_rerank.records.queries import Kind
from grm_rerank.text.maths import final_value, is_worked_solution, states_a_result

NAMES: tuple[KeyName, ...] = get_args(KeyName)

_WRAPPING = re.compile(
    r"""\A(?:\*\*|["\u201c`])+ | (?<=[^\s.]) (?:\*\*|["\u201d`]|[.。](?!\.)){1,8}\Z""", re.VERBOSE
)
_WORD_OR_SIGN = re.compile(r"\w+|\S|(?<=\n)[ \t]+")


def _loosely(text: str) -> str | None:
    return text.strip().removesuffix(".").rstrip().casefold() or None


def _final_line(text: str) -> str | None:
    return _loosely(text.strip().rpartition("\n")[2])


def _json_value(text: str) -> str | None:
    try:
        return json.dumps(json_value(text), sort_keys=True, ensure_ascii=False)
    except (ValueError, RecursionError):
        return None


def _normalised(text: str) -> str:
    """Without what cannot change an answer: emphasis, a last stop, spacing, and a word's usual capitals."""
    text = _WRAPPING.sub("", unicodedata.normalize("NFC", text).strip()) or text
    return " ".join(map(_uncapitalised, _WORD_OR_SIGN.findall(text)))


def _uncapitalised(word: str) -> str:
    """Case can be the whole answer in "CO", "AA" or "Aa"."""
    small = word.casefold()
    is_usual = word.istitle() or (word.isupper() and len(word) > 2)
    return small if is_usual and len(word) > 1 and small[0] != small[1] else word


def _by_form(question: str, texts: Sequence[str]) -> KeyFunction:
    """The "auto" key: the same calls, JSON, final value or normalised text. Anything else stays apart."""
    distinct = set(texts)
    calls, worked = {text: calls_in(text) for text in distinct}, set(filter(is_worked_solution, distinct))
    are_worked = 2 * sum(text in worked for text in texts) >= len(texts)  # Then so is one that shows no sum.
    some_call = any(calls.values())

    def answer_of(text: str) -> Hashable:
        if some_call:  # Not to call is one choice, however it is worded.
            return "calls", written(calls.get(text, []))
        if text.startswith(("{", "[", "`")) and (value := _json_value(text)):
            return "json", value
        has_result = are_worked or text in worked or states_a_result(text)
        if has_result and (result := final_value(text, question)) is not None:
            return "value", result
        return "text", _normalised(text)

    return answer_of


_FUNCTIONS: dict[str, KeyFunction] = {"final_line": _final_line, "json": _json_value}


def check_key(key: Key) -> None:
    if not (key is None or callable(key) or key in NAMES):
        raise InputError(f"key must be a function or one of {', '.join(map(repr, NAMES))}, not {key!r}")


def key_function(key: Key, kind: Kind, question: str, texts: Sequence[str]) -> KeyFunction:
    """For these texts."""
    check_key(key)
    if key is None:
        return _loosely if kind == "samples" else str  # Among options, "Rr" is not "rr".
    if key == "auto":
        return _by_form(question, texts)
    if key == "math":
        return partial(final_value, question=question)
    return key if callable(key) else _FUNCTIONS[key]


def grouped(question: str, texts: Sequence[str], kind: Kind, key: Key) -> list[list[int]]:
    """The indices of the usable texts, grouped by the answer that they give."""
    usable = [index for index, text in enumerate(texts) if text]
    answer_of = key_function(key, kind, question, [texts[index] for index in usable])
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
