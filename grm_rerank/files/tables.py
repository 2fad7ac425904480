"""Lines of cells, from CSV or Excel, as named rows."""

import re
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from typing import TypeAlias

from grm_rerank.files.columns import Columns
from grm_rerank.files.rows import Place, Row, Skipped, Unreadable, column_option, quoted
from grm_rerank.files.text_files import FENCE
from grm_rerank.files.values import as_text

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
