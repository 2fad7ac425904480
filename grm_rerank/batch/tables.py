"""Write a finished batch as CSV, TSV, Excel, Parquet or JSON. A table has the input's rows beside their picks."""

import csv
import io
import json
import math
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from datetime import date, time, timedelta
from functools import cached_property
from itertools import count, islice
from pathlib import Path
from typing import Any, BinaryIO

import openpyxl
import pyarrow
import pyarrow.parquet
from openpyxl.cell import WriteOnlyCell

from grm_rerank.batch.journal import Line, Output, as_text, as_value, whole_lines
from grm_rerank.errors import InputError
from grm_rerank.files.columns import Columns
from grm_rerank.files.rows import Row, Shown, Unreadable
from grm_rerank.files.sources import read_rows

PICK_COLUMNS: dict[str, type] = {
    "answer": str,
    "index": int,
    "label": str,
    "chosen": bool,
    "abstained": bool,
    "reason": str,
    "confidence": float,
    "threshold": float,
    "certified": bool,
    "calibrated": bool,
    "truncated": bool,
    "task": str,
    "unsupported": str,
    "suspects": str,
    "evidence": str,
    "notice": str,
    "error": str,
}

# A spreadsheet runs a cell that begins like this, unless it is a plain number.
_FORMULA = re.compile(r"[\t\r]|\s*[=+\-@\uff1d\uff0b\uff0d\uff20]")
_NUMBER = re.compile(r"[+-]?\d+(?:[.,]\d+)*(?:e[+-]?\d+)?%?", re.IGNORECASE)

_MOST_ROWS, _MOST_COLUMNS, _MOST_CHARACTERS, _MOST_DIGITS = 1_048_576, 16_384, 32_767, 15
# Characters that XML cannot hold, and an underscore that Excel would read as the start of an escape.
_ESCAPED = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)")
_INSTEAD = "write .csv, .parquet or .jsonl"

_ROWS_AT_ONCE = 4096
_TYPES = {str: pyarrow.string(), int: pyarrow.int64(), bool: pyarrow.bool_(), float: pyarrow.float64()}
_MISFITS = (pyarrow.ArrowException, OverflowError, TypeError)


@dataclass(frozen=True)
class Table:
    """The input's rows. They are not kept in memory, so each pass reads the source again."""

    source: list[Path]
    columns: Mapping[str, str]
    sheet: str | None

    def rows(self) -> Iterator[Row]:
        return read_rows(self.source, Columns(self.columns), self.sheet, announce=False)

    @cached_property
    def own_names(self) -> list[Any]:
        return list(dict.fromkeys(name for row in self.rows() for name in row.own_cells))

    @cached_property
    def pick_names(self) -> list[str]:
        """Name the pick's columns so that they clash with none of the input's, which may hold earlier picks."""
        taken = {str(name).casefold() for name in self.own_names}
        choices = ([f"pick{'' if n == 1 else n}_{name}" for name in PICK_COLUMNS] for n in count(1))
        return next(names for names in choices if taken.isdisjoint(names))

    def own_cells(self, row: Row) -> list[Any]:
        cells = row.own_cells
        return [cells.get(name) for name in self.own_names]

    def picked(self, journal: Path) -> Iterator[list[Any]]:
        """Yield each row's cells and its pick. The rows of one question share a pick; `chosen` marks the winner."""
        rows = self.rows()
        for line in whole_lines(journal):
            for place, row in enumerate(islice(rows, len(line["ids"]) if "ids" in line else 1)):
                yield self.own_cells(row) + _pick_cells(line, place)


def _pick_cells(line: Line, place: int) -> list[Any]:
    unsupported = [each for each in line.get("sentences", []) if not each["supported"]]
    # Lines that an earlier release wrote have no suspects and no evidence.
    suspects = [" … ".join(words["text"] for words in each.get("suspects", ())) for each in unsupported]
    evidence = [" ".join((each.get("evidence") or {}).get("text", "").split()) for each in unsupported]
    derived = {
        "chosen": line.get("index") == place if "ids" in line else None,
        "unsupported": "\n".join(each["text"] for each in unsupported) or None,
        "suspects": "\n".join(suspects).rstrip() or None,
        "evidence": "\n".join(evidence).rstrip() or None,
    }
    return [(line | derived).get(name) for name in PICK_COLUMNS]


def check_fits(table: Table, output: Output) -> None:
    """Fail before any scoring if the table cannot fit the output's format."""
    if output.format == "xlsx":
        check_fits_a_sheet(table)


def write_table(table: Table, output: Output, file: BinaryIO) -> None:
    match output.format:
        case "xlsx":
            write_excel(table, output.journal, file)
        case "parquet":
            write_parquet(table, output.journal, file)
        case "json":
            file.write(b"[")
            for number, line in enumerate(whole_lines(output.journal)):
                file.write(b"%b\n%b" % (b"," if number else b"", json.dumps(line).encode()))
            file.write(b"\n]\n")
        case _:
            # Without the byte-order mark, Excel does not read it as UTF-8.
            text = io.TextIOWrapper(file, encoding="utf-8-sig", newline="")
            writer = csv.writer(text, delimiter="\t" if output.format == "tsv" else ",")
            writer.writerow(map(_inert, table.own_names + table.pick_names))
            writer.writerows(map(_inert, cells) for cells in table.picked(output.journal))
            text.detach()


def _inert(cell: Any) -> str:
    text = as_text(cell)
    return f"'{text}" if _FORMULA.match(text) and not _NUMBER.fullmatch(text.strip(" ")) else text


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
    written.data_type = "s"  # Otherwise, text that begins with "=" would be a formula.
    return written


def _is_kept_exactly(value: Any) -> bool:
    if isinstance(value, float):
        return math.isfinite(value)
    if isinstance(value, int):
        return len(str(abs(value))) <= _MOST_DIGITS
    return isinstance(value, date | time | timedelta) and getattr(value, "tzinfo", None) is None


def _text(cell: Any) -> str:
    return _ESCAPED.sub(lambda match: f"_x{ord(match[0]):04X}_", as_text(cell))


def write_parquet(table: Table, journal: Path, file: BinaryIO) -> None:
    schemas = [
        pyarrow.parquet.read_schema(path) for path in table.source if path.suffix.lower() == ".parquet"
    ]
    if table.own_names and schemas and schemas == [schemas[0]] * len(table.source):
        types = schemas[0].types
    else:
        types = _common_types(table)
    types += [_TYPES[each] for each in PICK_COLUMNS.values()]
    schema = pyarrow.schema(zip(map(as_text, table.own_names + table.pick_names), types, strict=True))
    with pyarrow.parquet.ParquetWriter(file, schema) as writer:
        for columns in _in_columns(table.picked(journal)):
            arrays = [_array(cells, kind) for cells, kind in zip(columns, types, strict=True)]
            writer.write_table(pyarrow.Table.from_arrays(arrays, schema=schema))


def _in_columns(rows: Iterable[list[Any]]) -> Iterator[list[tuple[Any, ...]]]:
    rows = iter(rows)
    while some := list(islice(rows, _ROWS_AT_ONCE)):
        yield list(zip(*some, strict=True))


def _array(cells: Iterable[Any], kind: Any) -> Any:
    if kind == pyarrow.string():
        return pyarrow.array([None if cell is None else as_text(cell) for cell in cells], kind)
    is_text = kind is not None and (pyarrow.types.is_large_string(kind) or pyarrow.types.is_dictionary(kind))
    return pyarrow.array([None if cell == "" and not is_text else as_value(cell) for cell in cells], kind)


def _common_types(table: Table) -> list[Any]:
    """Give each column the type that holds all its values, or text if there is no such type."""
    held: list[set[tuple[str, type]]] = [set() for _ in table.own_names]
    for cells in map(table.own_cells, table.rows()):
        for sorts, cell in zip(held, cells, strict=True):
            sorts.update(_sorts(None if cell == "" else as_value(cell)))
    # Arrow would turn a number among dates into a date, and true among numbers into 1.
    types = [pyarrow.null() if len(dict(sorts)) == len(sorts) else pyarrow.string() for sorts in held]
    for _ in range(2):  # The second pass checks that the first rows fit the type that the last ones needed.
        for columns in _in_columns(map(table.own_cells, table.rows())):
            types = [_widened(kind, cells) for kind, cells in zip(types, columns, strict=True)]
    return [pyarrow.string() if kind == pyarrow.null() else kind for kind in types]


def _sorts(value: Any, place: str = "") -> Iterator[tuple[str, type]]:
    """Yield the type at each place within a nested value. Integers and floats count as one type."""
    if value is not None:
        yield place, float if type(value) is int else type(value)
    if isinstance(value, dict | list):
        for name, part in value.items() if isinstance(value, dict) else (("", each) for each in value):
            yield from _sorts(part, f"{place}/{name}")


def _widened(kind: Any, cells: tuple[Any, ...]) -> Any:
    try:
        schemas = [pyarrow.schema([("cell", each)]) for each in (kind, _array(cells, None).type)]
        [wider] = pyarrow.unify_schemas(schemas, promote_options="permissive").types
        # Parquet lacks some of Arrow's types, such as that of an empty mapping.
        pyarrow.parquet.write_table(pyarrow.table({"cell": _array(cells, wider)}), pyarrow.MockOutputStream())
    except _MISFITS:
        return pyarrow.string()
    return wider
