"""Lines of cells, from CSV or Excel, as named rows."""

import logging
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from typing import TypeAlias

from grm_rerank.data.columns import Columns, refuse_repeats
from grm_rerank.data.rows import Place, Row, Unreadable, column_option, quoted

logger = logging.getLogger(__name__)

Cells: TypeAlias = Sequence[str | Unreadable]
Line: TypeAlias = tuple[Place, Cells]

ROWS_TO_FIND_HEADER = 20
_MMLU_HEADER = ["question", "A", "B", "C", "D", "answer"]


def find_header(head: Sequence[Line], columns: Columns) -> tuple[Cells, int] | None:
    """The column names, and how many of these lines come before the data."""
    found = [columns.recognised(cells) for _, cells in head]
    # A title may be the one word "Question", so a line with more of our names goes first.
    for fewest_names, fewest_cells in ((2, 2), (1, 2)):
        for count, ((_, cells), names) in enumerate(zip(head, found, strict=True), 1):
            if (
                names & {"question", "context"}
                and len(names) >= fewest_names
                and _filled(cells) >= fewest_cells
            ):
                return cells, count
        if head and not columns.chosen and _is_mmlu(head):
            return _MMLU_HEADER, 0
    return None


def named_rows(lines: Iterator[Line], columns: Columns) -> Iterator[Row]:
    """The rows below the header. `lines` holds no blank ones."""
    head = list(islice(lines, ROWS_TO_FIND_HEADER))
    if not head:
        return
    found = find_header(head, columns)
    if not found:
        place, cells = max(head[:5], key=lambda line: _filled(line[1]))
        raise place.error(
            f"found no header with a question column and another; this row has {quoted(list(cells))}; "
            f"add a header, or name the column with {column_option('question')}"
        )
    header, start = found
    if start:
        with head[start - 1][0].blamed():
            refuse_repeats(header)
    for place, _ in head[: max(start - 1, 0)]:
        logger.info("%s: row %d is above the header, and is read as a title", place.source, place.row)
    for place, cells in chain(head[start:], lines):
        if cells == header:
            logger.info("%s: row %d repeats the header", place.source, place.row)
        else:
            yield Row(place, _named(cells, header))


def _named(cells: Cells, header: Cells) -> dict[str | Unreadable, str | Unreadable] | Unreadable:
    width = max(position for position, name in enumerate(header, 1) if name)
    if len(cells) > len(header) or any(cells[width:]):
        return Unreadable(
            f"has {len(cells)} cells, but the header names {width}; name the other column or, in a text file, "
            "put quotes round a cell that holds the separator"
        )
    return {name: cells[index] if index < len(cells) else "" for index, name in enumerate(header) if name}


def _filled(cells: Cells) -> int:
    return sum(map(bool, cells))


def _is_mmlu(head: Sequence[Line]) -> bool:
    """MMLU has no header. Most rows must fit, so that one bad row is still reported as such."""
    fits = [len(cells) >= 6 and cells[5] in tuple("ABCD") and not any(cells[6:]) for _, cells in head]
    return fits[0] and 2 * sum(fits) > len(fits)
