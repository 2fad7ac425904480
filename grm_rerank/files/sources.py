"""Each kind of source as a stream of rows."""

import logging
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import chain
from os import PathLike
from pathlib import Path
from typing import Any, TypeAlias

from grm_rerank.errors import InputError, first_line
from grm_rerank.files.columns import Columns, plain_name, refuse_repeats
from grm_rerank.files.delimited import read_delimited
from grm_rerank.files.json_files import read_json
from grm_rerank.files.nested import with_nested
from grm_rerank.files.parts import files_of, named_paths
from grm_rerank.files.rows import ABSENT, Place, Row, Skipped, column_option, quoted
from grm_rerank.records.base import Record

logger = logging.getLogger(__name__)

Source: TypeAlias = str | PathLike[str] | Iterable[Any]

_ROWS_TO_FIND_A_COLUMN = 1_000


def source_name(source: Source) -> str:
    paths = named_paths(source)
    others = f" and {len(paths) - 1} more" if len(paths) > 1 else ""
    return f"{paths[0]}{others}" if paths else "the rows given"


def read_rows(source: Source, columns: Columns, sheet: str | None, *, announce: bool) -> Iterator[Row]:
    """The rows of each of the source's files in turn, or those given."""
    files = files_of(named_paths(source))
    if not files:
        yield from _checked_rows(source, columns, sheet, announce)
    before = 0
    for path in files:
        last = 0
        for row in _checked_rows(path, columns, sheet, announce):
            last = row.place.row
            yield replace(row, place=replace(row.place, before=before)) if before else row
        before += last


def _checked_rows(source: Source, columns: Columns, sheet: str | None, announce: bool) -> Iterator[Row]:
    """They come once the first of them have shown every column that the user named."""
    rows = _data_rows(_read(source, columns, sheet), announce)
    if paths := [theirs for theirs in columns.chosen.values() if "." in str(theirs)]:
        rows = (with_nested(row, paths) for row in rows)
    unseen = dict(columns.chosen)
    head: list[Row] = []
    names: dict[str, Any] = {}
    while unseen and len(head) < _ROWS_TO_FIND_A_COLUMN and (row := next(rows, None)):
        head.append(row)
        if isinstance(row.cells, Mapping):
            names |= {plain_name(name): name for name, cell in row.cells.items() if cell is not ABSENT}
            unseen = {ours: theirs for ours, theirs in unseen.items() if plain_name(theirs) not in names}
    if unseen and names:
        ours, theirs = unseen.popitem()
        raise InputError(
            f"{source_name(source)}: {column_option(ours, str(theirs))} names no column; "
            f"there are {quoted(list(names.values()))}"
        )
    return chain(head, rows)


def _data_rows(rows: Iterator[Row | Skipped], announce: bool) -> Iterator[Row]:
    for row in rows:
        if isinstance(row, Row):
            yield row
        elif announce:
            logger.info("%s: row %d %s", row.place.source, row.place.row, row.cause)


def _read(source: Source, columns: Columns, sheet: str | None) -> Iterator[Row | Skipped]:
    name = source_name(source)
    if sheet is not None and not name.lower().endswith((".xlsx", ".xlsm")):
        raise InputError(f"{name}: sheet= / --sheet applies only to Excel workbooks")
    if not isinstance(source, Path):
        yield from _read_memory(source)
        return
    try:
        yield from _read_file(source, columns, sheet)
    except OSError as error:
        raise InputError(f"{name}: cannot be read: {error.strerror or first_line(error)}") from None


def _read_file(path: Path, columns: Columns, sheet: str | None) -> Iterator[Row | Skipped]:
    path.stat()  # A missing file should say so, whatever its name.
    match path.suffix.lower():
        case ".jsonl" | ".ndjson" | ".json":
            return read_json(path, columns)
        case ".csv" | ".tsv" | ".txt":
            return read_delimited(path, columns)
        case ".parquet":
            return _read_parquet(path)
        case ".xlsx" | ".xlsm":
            from grm_rerank.files.excel import read_excel

            return read_excel(path, columns, sheet)
    raise InputError(f"{path}: unknown format; save it as .jsonl, .json, .csv, .tsv, .parquet or .xlsx")


def _read_parquet(path: Path) -> Iterator[Row]:
    import pyarrow
    import pyarrow.parquet

    try:
        # Without both of these settings, memory grows with the file.
        with pyarrow.parquet.ParquetFile(path, pre_buffer=False, buffer_size=1 << 16) as file:
            _refuse_repeats(file.schema_arrow.names, str(path))
            batches = file.iter_batches(batch_size=256, use_threads=False)
            for number, cells in enumerate((row for batch in batches for row in batch.to_pylist()), 1):
                if any(value is not None for value in cells.values()):
                    yield Row(Place(str(path), number), cells)
    except (pyarrow.ArrowException, UnicodeDecodeError) as error:
        raise InputError(f"{path}: is not a readable Parquet file: {first_line(error)}") from None


def _read_memory(rows: Any) -> Iterator[Row]:
    name = source_name(rows)
    if isinstance(rows, Mapping | Record | bytes) or not isinstance(rows, Iterable) or hasattr(rows, "read"):
        raise InputError(
            f"expected a path or a list of rows (of a data set, one split), not a {type(rows).__name__}"
        )
    if hasattr(rows, "itertuples"):
        rows = _frame_rows(rows, name)
    for number, row in enumerate(rows, 1):
        yield Row.of(Place(name, number), row.model_dump() if isinstance(row, Record) else row)


def _frame_rows(frame: Any, name: str) -> Iterator[dict[Any, Any]]:
    if any(frame.index.names) and not set(frame.index.names) & set(frame.columns):
        frame = frame.reset_index()  # A named index is a column, such as the ids.
    names = list(frame.columns)
    _refuse_repeats(names, name)
    filled = frame.astype(object).where(frame.notna(), None)
    for values in filled.itertuples(index=False, name=None):
        if any(value is not None for value in values):
            yield dict(zip(names, values, strict=True))


def _refuse_repeats(names: list[Any], source: str) -> None:
    try:
        refuse_repeats(names)
    except InputError as error:
        raise InputError(f"{source}: {error}") from None
