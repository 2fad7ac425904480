"""CSV and TSV."""

import csv
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from grm_rerank.data.columns import Columns
from grm_rerank.data.rows import Place, Row
from grm_rerank.data.tables import ROWS_TO_FIND_HEADER, Line, find_header, named_rows
from grm_rerank.data.text_files import read_lines
from grm_rerank.errors import InputError
from grm_rerank.limits import MAX_QUERY_CHARACTERS

_SEPARATORS = ",;\t|"


def read_delimited(path: Path, columns: Columns) -> Iterator[Row]:
    # The limit belongs to the whole process, so it is only ever raised.
    csv.field_size_limit(max(csv.field_size_limit(), MAX_QUERY_CHARACTERS))
    separator = max(_SEPARATORS, key=lambda separator: _fit(path, separator, columns))
    return named_rows(_lines(path, separator, quotes=separator != "\t" or _tsv_is_quoted(path)), columns)


def _fit(path: Path, separator: str, columns: Columns) -> tuple[int, int]:
    """How well a separator explains the first rows: by the names in their header, then by their width."""
    head: list[Line] = []
    with suppress(InputError):  # If this separator is the right one, the real pass reports it.
        head.extend(islice(_lines(path, separator, quotes=True, strict=False), ROWS_TO_FIND_HEADER))
    found = find_header(head, columns)
    names = len(columns.recognised(found[0])) if found else 0
    return names, sum(len(cells) - 1 for _, cells in head)


def _tsv_is_quoted(path: Path) -> bool:
    """Spreadsheets quote cells in TSV. Most other programs do not, and a cell may begin with a quote."""
    try:
        cells = (str(cell) for _, line in _lines(path, "\t", quotes=True) for cell in line)
        return not any("\n" in cell and "\t" in cell for cell in cells)  # Such a cell has swallowed a row.
    except InputError:
        return False


def _lines(path: Path, separator: str, *, quotes: bool, strict: bool = True) -> Iterator[Line]:
    reader = csv.reader(
        read_lines(path),
        delimiter=separator,
        quoting=csv.QUOTE_MINIMAL if quotes else csv.QUOTE_NONE,
        skipinitialspace=True,
        strict=strict,
    )
    place = Place(str(path), 1)
    try:
        for cells in reader:
            if any(stripped := [cell.strip() for cell in cells]):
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
