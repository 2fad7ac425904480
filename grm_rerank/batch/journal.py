"""A batch's files, and its journal: one whole JSON line for each question that is done."""

import json
import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self, TypeAlias, get_args

from grm_rerank.errors import GrmError, InputError
from grm_rerank.files.columns import plain_name
from grm_rerank.files.logs import BATCH_FIELDS, INPUT_PREFIX
from grm_rerank.files.queries import QueryRow
from grm_rerank.files.rows import Shown, Tidied, Unreadable
from grm_rerank.files.storage import check_writable, is_torn, locked, mend_last_line, remove_drafts
from grm_rerank.records.defaults import OutputFormat
from grm_rerank.records.picks import Pick

_NOT_WRITTEN = (".xls", ".xlsm", ".xlsb", ".ods", ".numbers", ".feather", ".arrow", ".gz", ".zip", ".zst")

Line: TypeAlias = dict[str, Any]

_LINE_START = b'{"row": '


@dataclass(frozen=True)
class Output:
    path: Path
    format: OutputFormat

    @classmethod
    def named(cls, path: Path, wanted: OutputFormat | None) -> Self:
        """Use the `wanted` format, or else the one that the file's suffix names, or else JSON Lines."""
        suffix = path.suffix.lower()
        if wanted is None and suffix in _NOT_WRITTEN:
            raise InputError(
                f"cannot write a {suffix} file; name a .jsonl, .json, .csv, .tsv, .xlsx or .parquet one"
            )
        said: OutputFormat = next((each for each in get_args(OutputFormat) if suffix == f".{each}"), "jsonl")
        return cls(path, wanted or said)

    @property
    def journal(self) -> Path:
        return self.path if self.format == "jsonl" else self._beside("jsonl")

    @property
    def record(self) -> Path:
        return self._beside("run")

    @property
    def files(self) -> set[Path]:
        return {self.path, self.journal, self.record, self._beside("lock")}

    @contextmanager
    def held(self) -> Iterator[None]:
        """Lock the output against other runs, and remove any drafts that an earlier run left."""
        for path in sorted(self.files):
            check_writable(path)
        try:
            with locked(self.path.resolve(), "another run is writing it"):
                for path in self.files:
                    remove_drafts(path)
                yield
        except OSError as error:
            raise GrmError(
                f"cannot write {self.path}: {error.strerror}. Once that is fixed, the same command goes on from there"
            ) from error

    def _beside(self, ending: str) -> Path:
        real = self.path.resolve()
        return real.with_name(f"{real.name}.{ending}")


def has_content(path: Path) -> bool:
    return path.exists() and path.stat().st_size > 0


def not_ours(path: Path) -> InputError:
    return InputError(
        f"{path} holds something that this command did not write; name another output, or remove it"
    )


def as_value(cell: Any) -> Any:
    """Give a cell's value as the input held it: a number stays a number, and text keeps its spaces."""
    if isinstance(cell, Shown | Unreadable):
        cell = cell.held.value
    if isinstance(cell, str):
        return encodable(cell.written if isinstance(cell, Tidied) else cell)
    if isinstance(cell, Mapping):
        return {as_value(name): as_value(each) for name, each in cell.items()}
    return [as_value(each) for each in cell] if isinstance(cell, list) else cell


def as_text(cell: Any) -> str:
    value = str(cell) if isinstance(cell, Shown) else as_value(cell)
    if isinstance(value, bool | list | dict):
        return json.dumps(value, ensure_ascii=False, default=str)
    return "" if value is None else str(value)


def encodable(text: str) -> str:
    """Escape lone surrogates (half an emoji), which JSON can hold and UTF-8 cannot."""
    return text.encode(errors="backslashreplace").decode()


def encoded(row: QueryRow, outcome: Pick | GrmError, gate: str | None) -> bytes:
    fields = outcome.model_dump() | {"gate": gate} if isinstance(outcome, Pick) else {"error": str(outcome)}
    joined = {"ids": row.ids} if len(row.ids) > 1 else {}
    line = {"row": row.number, "id": row.id} | joined | _own_columns(row) | fields
    return json.dumps(line, default=str).encode() + b"\n"


def _own_columns(row: QueryRow) -> Line:
    """Give the input's own columns. A column that differs among a question's rows becomes a list, like `ids`."""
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
    """Replace NaN and infinity with None, since JSON has neither."""
    if isinstance(value, dict):
        return {str(name): _finite(each) for name, each in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_finite, value))
    return None if isinstance(value, float) and not math.isfinite(value) else value


def whole_lines(journal: Path) -> Iterator[Line]:
    """Yield the journal's lines, except a half-written last one. Fail unless their row numbers rise."""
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
    """Yield each question that is done, with its line in the journal."""
    is_first_release = begun_by == 1
    row, previous = next(rows, None), None
    for line in whole_lines(journal):
        # The first release joined some rows of different ids, which now have a line each.
        while is_first_release and previous and row and row.number < line["row"] and "task" not in line:
            yield row, {}
            row = next(rows, None)
        if is_first_release and (row is None or line["row"] < row.number):
            continue  # The first release also mistook a total or a code fence for a row.
        if row is None or line["row"] != row.number or not (is_first_release or line.get("id") == row.id):
            raise not_ours(journal)
        yield row, line
        row, previous = next(rows, None), line
