"""CSV and TSV."""

import csv
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from grm_rerank.errors import InputError
from grm_rerank.files.columns import Columns
from grm_rerank.files.rows import Place, Row, Skipped, Tidied, tidied
from grm_rerank.files.tables import ROWS_TO_FIND_HEADER, Line, find_header, named_rows
from grm_rerank.files.text_files import read_lines
from grm_rerank.records.limits import MAX_QUERY_CHARACTERS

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
