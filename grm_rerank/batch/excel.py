"""A table as an Excel workbook."""

import math
import re
from datetime import date, time, timedelta
from pathlib import Path
from typing import Any, BinaryIO

import openpyxl
from openpyxl.cell import WriteOnlyCell

from grm_rerank.batch.cells import as_text, as_value
from grm_rerank.batch.tables import PICK_COLUMNS, Table
from grm_rerank.errors import InputError
from grm_rerank.files.rows import Shown, Unreadable

_MOST_ROWS, _MOST_COLUMNS, _MOST_CHARACTERS, _MOST_DIGITS = 1_048_576, 16_384, 32_767, 15
# What XML cannot hold, and an underscore that Excel would take to begin such a character's escape.
_ESCAPED = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)")
_INSTEAD = "write .csv, .parquet or .jsonl"


def check_fits_a_sheet(table: Table) -> None:
    if len(table.own_names) + len(PICK_COLUMNS) > _MOST_COLUMNS:
        raise InputError(f"an Excel sheet holds {_MOST_COLUMNS:,} columns; {_INSTEAD}")
    for number, row in enumerate(table.rows(), 2):
        if number > _MOST_ROWS:
            raise InputError(f"an Excel sheet holds {_MOST_ROWS:,} rows; {_INSTEAD}")
        if any(len(_text(cell)) > _MOST_CHARACTERS for cell in table.own_cells(row)):
            raise row.place.error(f"an Excel cell holds {_MOST_CHARACTERS:,} characters; {_INSTEAD}")


def write_excel(table: Table, journal: Path, file: BinaryIO) -> None:
    workbook = openpyxl.Workbook(write_only=True)
    sheet = workbook.create_sheet("Picks")
    sheet.freeze_panes = "A2"
    sheet.append([_cell(sheet, name) for name in table.own_names + table.pick_names])
    for cells in table.picked(journal):
        sheet.append([_cell(sheet, cell) for cell in cells])
    workbook.save(file)


def _cell(sheet: Any, cell: Any) -> Any:
    if _is_kept_exactly(value := as_value(cell)):
        written = WriteOnlyCell(sheet, value)
        if isinstance(cell, Shown | Unreadable) and cell.held.number_format:
            written.number_format = cell.held.number_format
        return written
    if not (text := _text(cell)):
        return None
    written = WriteOnlyCell(sheet, text)
    written.data_type = "s"  # Or one that begins with "=" would be a formula.
    return written


def _is_kept_exactly(value: Any) -> bool:
    if isinstance(value, float):
        return math.isfinite(value)
    if isinstance(value, int):
        return len(str(abs(value))) <= _MOST_DIGITS
    return isinstance(value, date | time | timedelta) and getattr(value, "tzinfo", None) is None


def _text(cell: Any) -> str:
    return _ESCAPED.sub(lambda match: f"_x{ord(match[0]):04X}_", as_text(cell))
