"""A row as its file has it, and errors that say where it is."""

import reprlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from grm_rerank.errors import InputError

_brief = reprlib.Repr()
_brief.maxstring, _brief.maxlist, _brief.maxlevel = 60, 12, 2


def quoted(value: object) -> str:
    """A user's value, short and on one line."""
    return " ".join(_brief.repr(value).splitlines())


def column_option(ours: str, theirs: str = "NAME") -> str:
    """How to name a column, in Python and on the command line."""
    return f"columns={{{ours!r}: {theirs!r}}} / --column {ours}={' '.join(theirs.split())}"


@dataclass(frozen=True, slots=True)
class Place:
    """Where a row is. `line` differs from `row` in a CSV file once a cell has spanned lines."""

    source: str
    row: int
    line: int | None = None
    before: int = 0  # the rows of the files that were read first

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
    """A table's cell that lost spaces or carriage returns. Character spans count in the cell as `written`."""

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
    """`text`, without the spaces round it, for the cell that the file has as `written`."""
    if (text := text.strip()) == written:
        return text
    cell = Tidied(text)
    cell.written = written
    return cell


@dataclass(frozen=True, slots=True)
class Row:
    place: Place
    cells: Mapping[Any, Any] | Unreadable
    # Its own names and cells as they stand, where `cells` lacks those without a name or adds nested ones.
    line: tuple[Sequence[Any], Sequence[Any]] | None = field(default=None, compare=False)

    @classmethod
    def of(cls, place: Place, value: object) -> "Row":
        if isinstance(value, Mapping | Unreadable):
            return cls(place, value)
        return cls(place, Unreadable(f"expected named fields, such as question, but got {quoted(value)}"))
