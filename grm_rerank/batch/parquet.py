"""A table as a Parquet file."""

from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO

import pyarrow
import pyarrow.parquet

from grm_rerank.batch.cells import as_text, as_value
from grm_rerank.batch.tables import PICK_COLUMNS, Table

_ROWS_AT_ONCE = 4096
_TYPES = {str: pyarrow.string(), int: pyarrow.int64(), bool: pyarrow.bool_(), float: pyarrow.float64()}
_MISFITS = (pyarrow.ArrowException, OverflowError, TypeError)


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
    """For each column, the type that holds all its values. Where there is none, it is text."""
    held: list[set[tuple[str, type]]] = [set() for _ in table.own_names]
    for cells in map(table.own_cells, table.rows()):
        for sorts, cell in zip(held, cells, strict=True):
            sorts.update(_sorts(None if cell == "" else as_value(cell)))
    # Arrow would turn a number among dates into a date, and true among numbers into 1.
    types = [pyarrow.null() if len(dict(sorts)) == len(sorts) else pyarrow.string() for sorts in held]
    for _ in range(2):  # The second pass tries the first rows in the type that the last ones asked for.
        for columns in _in_columns(map(table.own_cells, table.rows())):
            types = [_widened(kind, cells) for kind, cells in zip(types, columns, strict=True)]
    return [pyarrow.string() if kind == pyarrow.null() else kind for kind in types]


def _sorts(value: Any, place: str = "") -> Iterator[tuple[str, type]]:
    """The type at each place within a value. Whole numbers and decimals are of one sort."""
    if value is not None:
        yield place, float if type(value) is int else type(value)
    if isinstance(value, dict | list):
        for name, part in value.items() if isinstance(value, dict) else (("", each) for each in value):
            yield from _sorts(part, f"{place}/{name}")


def _widened(kind: Any, cells: tuple[Any, ...]) -> Any:
    try:
        schemas = [pyarrow.schema([("cell", each)]) for each in (kind, _array(cells, None).type)]
        [wider] = pyarrow.unify_schemas(schemas, promote_options="permissive").types
        # Arrow has types that Parquet has not, such as that of an empty mapping.
        pyarrow.parquet.write_table(pyarrow.table({"cell": _array(cells, wider)}), pyarrow.MockOutputStream())
    except _MISFITS:
        return pyarrow.string()
    return wider
