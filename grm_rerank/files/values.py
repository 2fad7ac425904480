"""One cell as text, a list or a right/wrong mark."""

import ast
import json
import math
import re
from collections.abc import Mapping
from typing import Any

from grm_rerank.errors import InputError
from grm_rerank.files.rows import Held, Shown, Unreadable, quoted, showing
from grm_rerank.records.limits import MAX_QUERY_CHARACTERS

_RIGHT = {"1", "1.0", "true", "t", "yes", "y", "right", "correct", "✓", "✔", "✅"}
_WRONG = {"0", "0.0", "false", "f", "no", "n", "wrong", "incorrect", "✗", "✘", "❌"}
# These mean the same in a column that marks the wrong answers.
VERDICTS = {"factual": True, "hallucinated": False, "thumbs_up": True, "thumbs_down": False}
_SEPARATORS = "|\n;"
_STRING = re.compile(r"""'(?>(?:[^'\\\n]|\\.)*)'|"(?>(?:[^"\\\n]|\\.)*)\"""")
_LIST_OF_STRINGS = re.compile(rf"\[\s*(?>(?:(?:{_STRING.pattern})[\s,]*+)+)\]")
_LOOKS_NESTED = re.compile(r"""\[\s*['"{].*\]|\{\s*['"].*\}""", re.DOTALL)


def plain(value: Any) -> Any:
    """A value in Python's own types, with `None` for a missing one."""
    if isinstance(value, Unreadable):
        raise InputError(value.cause)
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, float) and math.isnan(value):
        return None
    return list(value) if isinstance(value, tuple) else value


def as_written(digits: str) -> Shown:
    """A number in JSON: "1.10" is another answer than "1.1"."""
    return showing(digits, Held(float(digits)))


def with_numbers(value: Any) -> Any:
    """JSON that is data, and no answer's text, with its numbers as numbers again."""
    value = plain(value)
    if isinstance(value, Mapping):
        return {name: with_numbers(each) for name, each in value.items()}
    if isinstance(value, list):
        return list(map(with_numbers, value))
    return value.held.value if isinstance(value, Shown) else value


def is_blank(value: object) -> bool:
    return value is None or (isinstance(value, str) and not value.strip())


def as_text(value: Any) -> str:
    value = plain(value)
    if isinstance(value, list | set | Mapping | bytes):
        raise InputError(f"expected text, but got {quoted(value)}")
    return "" if value is None else str(value)


def as_mark(value: Any) -> bool:
    word = as_text(value).strip().casefold()
    if word in VERDICTS:
        return VERDICTS[word]
    if word not in _RIGHT | _WRONG:
        raise InputError(f"{quoted(word)} is not a right/wrong mark such as 1 or 0, yes or no, true or false")
    return word in _RIGHT


def is_tick(word: str) -> bool:
    """Whether this can mark the right rows of a file that leaves the wrong ones blank."""
    return word in _RIGHT or word in ("x", "*")


def unpacked(value: Any) -> Any:
    """The list or mapping that a cell spells in JSON, or as Python or numpy print it; else the value."""
    if not isinstance(value, str) or not value.startswith(("[", "{")):
        return value
    if len(value) > MAX_QUERY_CHARACTERS:
        raise InputError(f"a cell has {len(value):,} characters; the limit is {MAX_QUERY_CHARACTERS:,}")
    try:
        return json.loads(value, parse_float=as_written)
    except (ValueError, RecursionError):
        pass
    try:
        # numpy prints no commas, and Python would join ['a' 'b'] into one string.
        if _LIST_OF_STRINGS.fullmatch(value):
            return [ast.literal_eval(string) for string in _STRING.findall(value)]
        return ast.literal_eval(value)
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError, OverflowError):
        if _LOOKS_NESTED.fullmatch(value):
            raise InputError(f"cannot read {quoted(value)} as a list; write it as JSON") from None
        return value


def as_list(value: Any) -> list[Any]:
    """A list, or a cell that holds one, or text divided by bars, else line breaks, else semicolons."""
    value = unpacked(plain(value))
    if isinstance(value, list):
        return value
    if not isinstance(value, str):
        return [] if value is None else [value]
    separator = next((separator for separator in _SEPARATORS if separator in value), _SEPARATORS[0])
    return [part.strip() for part in value.split(separator) if part.strip()]
