"""Lines of cells as named rows, and the lines of CSV and TSV."""

import csv
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path
from typing import TypeAlias

from grm_rerank.errors import InputError
from grm_rerank.files.columns import Columns
from grm_rerank.files.rows import (
    Place,
    Row,
    Skipped,
    Tidied,
    Unreadable,
    as_text,
    column_option,
    quoted,
    tidied,
)
from grm_rerank.files.text_files import FENCE, read_lines
from grm_rerank.records.limits import MAX_QUERY_CHARACTERS

Cells: TypeAlias = Sequence[str | Unreadable]
Line: TypeAlias = tuple[Place, Cells]

ROWS_TO_FIND_HEADER = 20
_MMLU_HEADER = ["question", "A", "B", "C", "D", "answer"]
_FOOTER = re.compile(FENCE + r"|(?:grand |sub-?)?totals?[\s:()\d.,]*", re.IGNORECASE)


def find_header(head: Sequence[Line], columns: Columns) -> tuple[Cells, int] | None:
    """The column names, and how many of these lines come before the data."""
    if not head:
        return None
    # A line about as wide as the data is no title, and must not be skipped as one.
    first_wide = next((position for position, (_, cells) in enumerate(head) if _filled(cells) > 2), None)
    for position, (_, cells) in enumerate(head):
        names = columns.recognised(cells)
        if names & {"question", "context"} and len(names) > 1:
            return cells, position + 1
        if position == first_wide and not columns.chosen and _is_mmlu(head[position:]):
            return _MMLU_HEADER + [""] * (len(cells) - len(_MMLU_HEADER)), position
    # One known name is weak evidence: it may be a title, or a cell of the data.
    position = max(range(len(head)), key=lambda position: _filled(head[position][1]))
    cells = head[position][1]
    return (cells, position + 1) if "question" in columns.recognised(cells) else None


def named_rows(lines: Iterator[Line], columns: Columns) -> Iterator[Row | Skipped]:
    """The rows below the header. `lines` holds no blank ones."""
    head = list(islice(lines, ROWS_TO_FIND_HEADER))
    if not head:
        return
    found = find_header(head, columns)
    if not found:
        place, cells = max(head[:5], key=lambda line: _filled(line[1]))
        raise place.error(
            f"found no header with a question column; this row has {quoted(list(cells))}; "
            f"add a header, or name the column with {column_option('question')}"
        )
    header, start = found
    for place, cells in head[:start]:
        if cells is header:
            with place.blamed():
                columns.layout(tuple(map(as_text, header)))  # A fault here is the file's, not each row's.
        else:
            yield Skipped(place, "is above the header, and is read as a title")
    yield from _below(header, chain(head[start:], lines))


def _below(header: Cells, lines: Iterator[Line]) -> Iterator[Row | Skipped]:
    """A total or a code fence, and any notes under it, may end a table. Amid the data it is a bad row."""
    footer: list[Row] = []
    for place, cells in lines:
        if cells == header:
            yield Skipped(place, "repeats the header")
        elif _is_footer(cells):
            footer.append(
                Row(place, Unreadable("is a total or a code fence amid the data; remove it"), (header, cells))
            )
        elif footer and _filled(cells) == 1:
            footer.append(Row(place, _named(cells, header), (header, cells)))
        else:
            yield from footer
            footer.clear()
            yield Row(place, _named(cells, header), (header, cells))
    yield from (Skipped(row.place, "is below the data, and is read as a footer") for row in footer)


def _is_footer(cells: Cells) -> bool:
    first, *others = [cell for cell in cells if cell and isinstance(cell, str)] or [""]
    return bool(_FOOTER.fullmatch(first)) and not any(map(str.isalpha, "".join(others)))


def _named(cells: Cells, header: Cells) -> dict[str | Unreadable, str | Unreadable] | Unreadable:
    width = max(position for position, name in enumerate(header, 1) if name)
    if len(cells) > len(header) or any(cells[width:]):
        return Unreadable(
            f"has {len(cells)} cells, but the header names {width}; name the other column, "
            "or put quotes round a cell that holds the separator"
        )
    return {name: cells[index] if index < len(cells) else "" for index, name in enumerate(header) if name}


def _filled(cells: Cells) -> int:
    return sum(map(bool, cells))


def _is_mmlu(lines: Sequence[Line]) -> bool:
    """MMLU has no header. The first row and most others must fit, so that a bad one is reported as such."""
    fits = [len(cells) >= 6 and cells[5] in tuple("ABCD") and not any(cells[6:]) for _, cells in lines]
    return fits[0] and 2 * sum(fits) > len(fits)


_SEPARATORS = ",;\t|"
_LINE_BREAK = re.compile(r"\r\n?")


def read_delimited(path: Path, columns: Columns) -> Iterator[Row | Skipped]:
    # The limit belongs to the whole process, so it is only ever raised.
    csv.field_size_limit(max(csv.field_size_limit(), MAX_QUERY_CHARACTERS))
    separator = max(_SEPARATORS, key=lambda separator: _fit(path, separator, columns))
    quotes = separator != "\t" or _tsv_is_quoted(path)
    lines = _lines(path, separator, quotes=quotes, padded=not _spaces_count(path, separator, columns))
    return named_rows(lines, columns)


def _head(path: Path, separator: str, *, padded: bool = True) -> list[Line]:
    head: list[Line] = []
    with suppress(InputError):  # If this separator is the right one, the real pass reports it.
        lines = _lines(path, separator, quotes=True, strict=False, padded=padded)
        head.extend(islice(lines, ROWS_TO_FIND_HEADER))
    return head


def _fit(path: Path, separator: str, columns: Columns) -> tuple[int, int]:
    """How well a separator explains the first rows: by the names in their header, then by their width."""
    head = _head(path, separator)
    found = find_header(head, columns)
    names = len(columns.recognised(found[0])) if found else 0
    return names, sum(len(cells) - 1 for _, cells in head)


def _spaces_count(path: Path, separator: str, columns: Columns) -> bool:
    """Spans count a space that opens a cell, unless the header shows that one follows each separator."""
    header, _ = find_header(_head(path, separator, padded=False), columns) or ([], 0)
    return "wrong_spans" in columns.recognised(header) and not all(
        isinstance(name, Tidied) for name in header[1:] if name
    )


def _tsv_is_quoted(path: Path) -> bool:
    """Spreadsheets quote cells in TSV. Most other programs do not, and a cell may begin with a quote."""
    try:
        cells = (str(cell) for _, line in _lines(path, "\t", quotes=True) for cell in line)
        return not any("\n" in cell and "\t" in cell for cell in cells)  # Such a cell has swallowed a row.
    except InputError:
        return False


def _lines(
    path: Path, separator: str, *, quotes: bool, strict: bool = True, padded: bool = True
) -> Iterator[Line]:
    reader = csv.reader(
        read_lines(path),
        delimiter=separator,
        quoting=csv.QUOTE_MINIMAL if quotes else csv.QUOTE_NONE,
        skipinitialspace=padded,
        strict=strict,
    )
    place = Place(str(path), 1)
    try:
        for cells in reader:
            if any(stripped := [tidied(_LINE_BREAK.sub("\n", cell), cell) for cell in cells]):
                yield place, stripped
            place = Place(place.source, place.row + 1, reader.line_num + 1)
    except csv.Error as error:
        if "field limit" in str(error):
            cause = (
                f"a quote is never closed, or a cell is over the limit of {MAX_QUERY_CHARACTERS:,} characters"
            )
        else:
            cause = 'a quote is never closed, or text follows a closing one; inside quotes, write " as ""'
        raise place.error(cause) from None
