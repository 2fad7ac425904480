"""The journal: one whole JSON line for each question done, which is all the record of progress that there is."""

import json
import math
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeAlias

from grm_rerank.batch.cells import as_value
from grm_rerank.batch.output import not_ours
from grm_rerank.errors import GrmError
from grm_rerank.files.columns import plain_name
from grm_rerank.files.logs import BATCH_FIELDS, INPUT_PREFIX
from grm_rerank.files.queries import QueryRow
from grm_rerank.files.storage import is_torn, mend_last_line
from grm_rerank.records.picks import Pick

Line: TypeAlias = dict[str, Any]

_LINE_START = b'{"row": '


def encoded(row: QueryRow, outcome: Pick | GrmError, gate: str | None) -> bytes:
    fields = outcome.model_dump() | {"gate": gate} if isinstance(outcome, Pick) else {"error": str(outcome)}
    joined = {"ids": row.ids} if len(row.ids) > 1 else {}
    line = {"row": row.number, "id": row.id} | joined | _own_columns(row) | fields
    return json.dumps(line, default=str).encode() + b"\n"


def _own_columns(row: QueryRow) -> Line:
    """A column in which the rows of one question differ becomes a list, as `ids` is."""
    cells = [as_value(each.own_cells) for each in row.rows]
    columns: Line = {}
    for name in dict.fromkeys(name for each in cells for name in each):
        values = [each.get(name) for each in cells]
        value = values[0] if values.count(values[0]) == len(values) else values
        if plain_name(name) == "id" and value in (row.id, row.ids, ""):
            continue
        own = INPUT_PREFIX * (name in BATCH_FIELDS or plain_name(name) == "id") + str(name)
        while own != name and own in cells[0]:
            own = INPUT_PREFIX + own
        columns[own] = _finite(value)
    return columns


def _finite(value: Any) -> Any:
    """JSON has no NaN."""
    if isinstance(value, dict):
        return {str(name): _finite(each) for name, each in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_finite, value))
    return None if isinstance(value, float) and not math.isfinite(value) else value


def whole_lines(journal: Path) -> Iterator[Line]:
    """All but a last one that was torn. Their rows must rise."""
    last = 0
    with journal.open("rb") as file:
        for text in file:
            if is_torn(text, _LINE_START):
                return
            line = {}
            with suppress(ValueError, TypeError):
                line = dict(json.loads(text))
            if not isinstance(line.get("row"), int) or line["row"] <= last:
                raise not_ours(journal)
            last = line["row"]
            yield line


def mend_end(journal: Path) -> None:
    with journal.open("a+b") as file:
        mend_last_line(file, _LINE_START)


def done_rows(journal: Path, rows: Iterator[QueryRow], *, begun_by: int) -> Iterator[tuple[QueryRow, Line]]:
    """Each question that is done, with its line."""
    is_first_release = begun_by == 1
    row, previous = next(rows, None), None
    for line in whole_lines(journal):
        # The first release joined some rows of different ids, which now have a line each.
        while is_first_release and previous and row and row.number < line["row"] and "task" not in line:
            yield row, {}
            row = next(rows, None)
        if is_first_release and (row is None or line["row"] < row.number):
            continue  # It also took a total or a code fence for a row.
        if row is None or line["row"] != row.number or not (is_first_release or line.get("id") == row.id):
            raise not_ours(journal)
        yield row, line
        row, previous = next(rows, None), line
