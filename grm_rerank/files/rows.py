"""Rows and cells as a file has them, errors that say where a row is, and ways to read a cell's value."""

import ast
import json
import math
import re
import reprlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from itertools import zip_longest
from typing import Any, NamedTuple

from grm_rerank.errors import InputError
from grm_rerank.records.defaults import MAX_QUERY_CHARACTERS

_brief = reprlib.Repr()
_brief.maxstring, _brief.maxlist, _brief.maxlevel = 60, 12, 2


def quoted(value: object) -> str:
    """Quote a user's value for a message, shortened and on one line."""
    return " ".join(_brief.repr(value).splitlines())


def column_option(ours: str, theirs: str = "NAME") -> str:
    """Spell out the option that names a column, both for Python and for the command line."""
    return f"columns={{{ours!r}: {theirs!r}}} / --column {ours}={' '.join(theirs.split())}"


@dataclass(frozen=True, slots=True)
class Place:
    """Where a row is. `line` differs from `row` in a CSV file once a cell has spanned lines."""

    source: str
    row: int
    line: int | None = None
    before: int = 0  # the number of rows in earlier files

    @property
    def number(self) -> int:
        return self.before + self.row

    def error(self, cause: object) -> InputError:
        line = "" if self.line in (None, self.row) else f" (line {self.line})"
        return InputError(f"{self.source}, row {self.row}{line}: {cause}")

    @contextmanager
    def blamed(self) -> Iterator[None]:
        """Put this place in front of any `InputError`."""
        try:
            yield
        except InputError as error:
            raise self.error(error) from None


class Held(NamedTuple):
    """What a cell holds in its file, for writing it out again."""

    value: Any = None
    number_format: str | None = None


_NOTHING = Held()


@dataclass(frozen=True, slots=True)
class Unreadable:
    """Stands for a row or a cell that could not be read. It becomes an error only if it is needed."""

    cause: str
    held: Held = _NOTHING


@dataclass(frozen=True, slots=True)
class Skipped:
    """Stands for a line of a table that is not data."""

    place: Place
    cause: str


class Tidied(str):
    """A table's cell that lost spaces or carriage returns. Character spans refer to the original, in `written`."""

    written: str


ABSENT = Tidied()  # The blank that stands for a nested field which a row lacks.
ABSENT.written = ""


class Shown(str):
    """A number or a date, as the text that its file shows for it."""

    held: Held


def showing(text: str, held: Held) -> Shown:
    cell = Shown(text)
    cell.held = held
    return cell


def tidied(text: str, written: str) -> str:
    """Strip a cell's `text`. If the result differs from what the file has, it keeps that as `written`."""
    if (text := text.strip()) == written:
        return text
    cell = Tidied(text)
    cell.written = written
    return cell


@dataclass(frozen=True, slots=True)
class Row:
    place: Place
    cells: Mapping[Any, Any] | Unreadable
    # The names and cells as the file has them. `cells` may differ: it omits unnamed cells, and adds nested ones.
    line: tuple[Sequence[Any], Sequence[Any]] | None = field(default=None, compare=False)
    verdict: Mapping[str, Any] | None = None  # the verdict that `batch` or `serve --log` wrote beside the row

    @property
    def own_cells(self) -> Mapping[Any, Any]:
        """The cells as the file has them, for writing the row out again, even if it is a bad row."""
        if self.line:
            named = enumerate(zip_longest(*self.line, fillvalue=""), 1)
            return {name or f"(column {place})": cell for place, (name, cell) in named if name or cell}
        return self.cells if isinstance(self.cells, Mapping) else {}

    @classmethod
    def of(cls, place: Place, value: object) -> "Row":
        if isinstance(value, Mapping | Unreadable):
            return cls(place, value)
        return cls(place, Unreadable(f"expected named fields, such as question, but got {quoted(value)}"))


_RIGHT = {"1", "1.0", "true", "t", "yes", "y", "right", "correct", "✓", "✔", "✅"}
_WRONG = {"0", "0.0", "false", "f", "no", "n", "wrong", "incorrect", "✗", "✘", "❌"}
# These words keep their meaning in a column that marks the wrong answers, where other marks are inverted.
VERDICTS = {"factual": True, "hallucinated": False, "thumbs_up": True, "thumbs_down": False}
_SEPARATORS = "|\n;"
_DEEPEST = 100  # levels within a cell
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
    """Keep a JSON number as it was written, since "1.10" and "1.1" are different answers."""
    return showing(digits, Held(float(digits)))


def with_numbers(value: Any) -> Any:
    """Turn the numbers that were kept as text back into numbers, for JSON that is data and not an answer's text."""
    return as_data(value, keeps_none=True)


def as_data(value: Any, *, keeps_none: bool = False, depth: int = 0) -> Any:
    """Restore a value's numbers, and by default drop its None fields: Arrow pads each mapping with others' keys."""
    if depth > _DEEPEST:
        raise InputError("a cell is nested too deeply")
    inner = partial(as_data, keeps_none=keeps_none, depth=depth + 1)
    if isinstance(value := plain(value), Mapping):
        return {name: inner(each) for name, each in value.items() if keeps_none or each is not None}
    if isinstance(value, list):
        return list(map(inner, value))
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
    """Parse a cell that spells a list or a mapping, in JSON or as Python or numpy print it. Leave others unchanged."""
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
    """Read a cell as a list. Plain text is split at its bars, or else at its line breaks, or else at its semicolons."""
    value = unpacked(plain(value))
    if isinstance(value, list):
        return value
    if not isinstance(value, str):
        return [] if value is None else [value]
    separator = next((separator for separator in _SEPARATORS if separator in value), _SEPARATORS[0])
    return [part.strip() for part in value.split(separator) if part.strip()]
