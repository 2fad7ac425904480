"""Read any source as a stream of rows: one file, several files, a folder, or rows in memory."""

import logging
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from os import PathLike
from pathlib import Path
from typing import Any, TypeAlias

from grm_rerank.errors import InputError, first_line
from grm_rerank.files.columns import WRAPPERS, Columns, plain_name, refuse_repeats, with_nested
from grm_rerank.files.logs import with_verdict_apart
from grm_rerank.files.rows import ABSENT, Place, Row, Skipped, column_option, plain, quoted, unpacked
from grm_rerank.files.tables import read_delimited, read_excel
from grm_rerank.files.text_files import read_json
from grm_rerank.records.base import Record

logger = logging.getLogger(__name__)

Source: TypeAlias = str | PathLike[str] | Iterable[Any]

_ROWS_TO_FIND_A_COLUMN = 1_000
_USUAL = Columns(None)


def source_name(source: Source) -> str:
    paths = named_paths(source)
    others = f" and {len(paths) - 1} more" if len(paths) > 1 else ""
    return f"{paths[0]}{others}" if paths else "the rows given"


def read_rows(source: Source, columns: Columns, sheet: str | None, *, announce: bool) -> Iterator[Row]:
    """Yield the rows of each of the source's files in turn, or the rows that were given in memory."""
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
    """Give a source's rows, after checking that the first ones have every column that the user named."""
    rows = _data_rows(_read(source, columns, sheet), announce)
    rows = (_unwrapped(with_verdict_apart(row)) for row in rows)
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


def _unwrapped(row: Row) -> Row:
    """Add to a row's columns the application's own fields, which tracing tools wrap in one cell."""
    cells = row.cells if isinstance(row.cells, Mapping) else {}
    for wrapper in (each for each in cells if plain_name(each) in WRAPPERS):
        with suppress(InputError):
            inner = unpacked(plain(cells[wrapper]))
            if isinstance(inner, Mapping) and _USUAL.recognised(inner) & {"question", "context"}:
                # A span's own `context` holds the ids of its trace.
                kept = {
                    name: each for name, each in cells.items() if (wrapper, name) != ("attributes", "context")
                }
                more = {
                    name: each
                    for name, each in inner.items()
                    if plain_name(name) not in map(plain_name, kept)
                }
                return replace(row, cells=kept | more, line=row.line or (list(cells), list(cells.values())))
    return row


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


_SUFFIXES = (".jsonl", ".ndjson", ".json", ".csv", ".tsv", ".parquet", ".xlsx", ".xlsm")
_UNREAD = (".gz", ".zip", ".zst", ".xls", ".xlsb", ".ods")  # These raise an error, and are not skipped.
_NOT_DATA = (".", "_", "~$")  # the prefixes of hidden files, Spark's notes and Excel's locks


def named_paths(source: Any) -> list[Path]:
    """List the paths that a source names. There are none if it is rows in memory."""
    given = source if isinstance(source, list | tuple) else [source]
    return [Path(each) for each in given] if all(isinstance(each, str | PathLike) for each in given) else []


def files_of(paths: Iterable[Path]) -> list[Path]:
    """List the files in the order given. A folder's data files are sorted by name, with part 2 before part 10."""
    files: list[Path] = []
    for path in map(Path.expanduser, paths):
        if not path.is_dir():
            files.append(path)
        elif parts := sorted(
            (each for each in path.glob("*") if each.is_file() and is_data(each)), key=_by_name
        ):
            files += parts
        else:
            raise InputError(f"{path}: is a folder with no file of data in it")
    if len({file.resolve() for file in files}) < len(files):
        raise InputError("a file is named twice, so its rows would count twice")
    return files


def is_data(path: Path) -> bool:
    return path.suffix.lower() in _SUFFIXES + _UNREAD and not path.name.startswith(_NOT_DATA)


def _by_name(path: Path) -> tuple[str, str]:
    return re.sub(r"\d+", lambda number: number[0].zfill(20), path.name), path.name
