"""Pick for every row of a file, into JSON Lines, in a way that survives being stopped at any moment.

The output is its own record of progress: one whole line for each row done. Beside it, `<out>.run` says which
input, model, direction and options it was begun with.
"""

import hashlib
import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from filelock import FileLock, Timeout

from grm_rerank.data import Joining, QueryRow, scan_queries
from grm_rerank.defaults import AUTO
from grm_rerank.direction.direction import Direction, digest_of
from grm_rerank.errors import GrmError, InputError
from grm_rerank.gating import Unsupported, gated
from grm_rerank.pipeline.pipeline import Pipeline
from grm_rerank.pipeline.route import AUTO_TASKS, Terms
from grm_rerank.pipeline.streams import pick_stream
from grm_rerank.records import Pick
from grm_rerank.storage import write_atomically
from grm_rerank.text.keys import key_named

# Rows are scored in fixed blocks. A resumed run then rounds exactly as an unbroken one, and gives the same bytes.
_BLOCK = 32
_LINE_START = b'{"row": '
_FIRST_RELEASE = "begun_by_first_release"


class Tally(NamedTuple):
    rows: int
    errors: int


@contextmanager
def holding(out: Path) -> Iterator[None]:
    """Keep other runs off `out`. The system frees the lock when a run dies."""
    try:
        with FileLock(_beside(out, "lock"), blocking=False):
            yield
    except Timeout:
        raise InputError(f"another run is writing {out}") from None
    except OSError as error:
        raise GrmError(
            f"cannot write {out}: {error.strerror}. The same command goes on from there"
        ) from error


@dataclass(frozen=True)
class Batch:
    """The caller is `holding(out)`. `earlier(task, digest)` finds a direction that a task used to have."""

    pipeline: Pipeline
    terms: Terms
    source: Path
    out: Path
    columns: Mapping[str, str]
    sheet: str | None
    each_row: bool
    unsupported: Unsupported
    earlier: Callable[[str, str], Direction | None]

    def run(self, progress: Callable[[int], None]) -> Tally:
        """`progress` is told how many of the source's rows are done."""
        record = self._claim()

        def scan() -> Iterator[QueryRow]:
            return scan_queries(
                self.source, columns=self.columns, sheet=self.sheet, joining=record["joining"]
            )

        terms = replace(self.terms, task=record["task"])
        done, errors, covered = _count_done(self.out, scan(), is_old=_FIRST_RELEASE in record)
        progress(covered)
        repeated = done % _BLOCK
        rows = islice(scan(), done - repeated, None)
        with self.out.open("ab") as file:
            while len(block := list(islice(rows, _BLOCK))) > repeated:
                self.pipeline.reader.backend.forget_contexts()
                outcomes = list(pick_stream(self.pipeline, [row.query for row in block], terms))
                self._note_directions(record)
                for row, outcome in islice(zip(block, outcomes, strict=True), repeated, None):
                    file.write(
                        _line(row, gated(outcome, self.unsupported) if isinstance(outcome, Pick) else outcome)
                    )
                    file.flush()
                    done, errors = done + 1, errors + isinstance(outcome, GrmError)
                    covered += len(row.ids)
                repeated = 0
                progress(covered)
        return Tally(done, errors)

    def _settings(self) -> dict[str, Any]:
        backend, default = self.pipeline.reader.backend, self.pipeline.default
        own = None if default == AUTO else self.pipeline.direction()
        is_a_gate = self.each_row or (own is not None and own.kind == "single")
        joining: Joining = "never" if is_a_gate else "always" if own else "unless_a_log"
        threshold = own.threshold if own and self.terms.threshold is None else self.terms.threshold
        with self.source.open("rb") as file:
            return {
                "input": hashlib.file_digest(file, "sha256").hexdigest(),
                "model": backend.digest(),
                "dtype": backend.model.number_type,
                "device": backend.model.device,
                "task": None if isinstance(default, Direction) else default,
                "direction": digest_of(default) if isinstance(default, Direction) else None,
                "options": [threshold, self.terms.key, dict(self.columns), self.sheet],
                "joining": joining,
                "unsupported": self.unsupported,
            }

    def _claim(self) -> dict[str, Any]:
        """The record of this run, which is new unless the output has been begun."""
        settings = self._settings()
        if not self.out.exists() or not self.out.stat().st_size:
            record: dict[str, Any] = settings | {"directions": {}}
            write_atomically(_beside(self.out, "run"), json.dumps(record).encode())
            self.out.touch()
            return record
        try:
            record = dict(json.loads(_beside(self.out, "run").read_bytes()))
        except (FileNotFoundError, ValueError, TypeError):
            raise _not_ours(self.out) from None
        if "directions" not in record:
            record, settings = self._from_first_release(record, settings)
        changed = [name for name, value in settings.items() if record.get(name) != value]
        for task, digest in record["directions"].items():
            if found := self.earlier(task, digest):
                self.pipeline.directions[task] = found
            elif digest_of(self.pipeline.direction(task)) != digest:
                changed.append(f"direction of '{task}'")
        if changed:
            raise InputError(
                f"the {' and '.join(changed)} changed since {self.out} was begun (in {record.get('dtype')}, on "
                f"{record.get('device')}); put that back, name another file, or remove it"
            )
        return record

    def _from_first_release(
        self, record: dict[str, Any], settings: dict[str, Any]
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        """It is finished as it was begun: with one direction, "factual" by default, and every run of rows joined."""
        task = AUTO_TASKS[0] if settings["task"] == AUTO else settings["task"]
        as_then: dict[str, Any] = {"task": task, "joining": "always"}
        directions = (
            {"direction": None, "directions": {task: record.get("direction")}} if task else {"directions": {}}
        )
        threshold, key, *others = settings["options"]
        if key is None and not task:  # It recorded the direction's own key.
            key = key_named(self.pipeline.direction().key)
        if record.get("options") == [threshold, key, *others]:
            as_then["options"] = settings["options"]
        migrated = record | directions | as_then | {"unsupported": "refuse", _FIRST_RELEASE: True}
        return migrated, settings | as_then

    def _note_directions(self, record: dict[str, Any]) -> None:
        """Before the first line that each one gives, so that the rest can be given by the same."""
        unrecorded = self.pipeline.directions.keys() - record["directions"].keys()
        if unrecorded and record["task"] == self.pipeline.default:
            record["directions"] |= {task: digest_of(self.pipeline.directions[task]) for task in unrecorded}
            write_atomically(_beside(self.out, "run"), json.dumps(record).encode())


def _beside(out: Path, ending: str) -> Path:
    return out.resolve().with_name(f"{out.resolve().name}.{ending}")


def _line(row: QueryRow, outcome: Pick | GrmError) -> bytes:
    fields = outcome.model_dump() if isinstance(outcome, Pick) else {"error": str(outcome)}
    joined = {"ids": row.ids} if len(row.ids) > 1 else {}
    return json.dumps({"row": row.number, "id": row.id} | joined | fields).encode() + b"\n"


def _not_ours(out: Path) -> InputError:
    return InputError(f"{out} holds lines that this command did not write; name another file, or remove it")


def _whole_lines(out: Path) -> Iterator[dict[str, Any]]:
    """Their rows must rise. A last line that was torn is cut off."""
    size = last = 0
    with out.open("r+b") as file:
        for line in file:
            if not line.endswith(b"\n") and _LINE_START.startswith(line[: len(_LINE_START)]):
                file.truncate(size)
                return
            fields = {}
            with suppress(ValueError, TypeError):
                fields = dict(json.loads(line))
            if not isinstance(fields.get("row"), int) or fields["row"] <= last:
                raise _not_ours(out)
            size, last = size + len(line), fields["row"]
            yield fields


def _count_done(out: Path, rows: Iterator[QueryRow], *, is_old: bool) -> tuple[int, int, int]:
    """Check each line against its row. It counts the queries done, the bad ones, and the rows that they cover."""
    done = errors = covered = 0
    row = next(rows, None)
    for fields in _whole_lines(out):
        # The first release joined some rows of different ids, which now have a line each.
        while is_old and done and row and row.number < fields["row"] and "task" not in fields:
            done, covered, row = done + 1, covered + len(row.ids), next(rows, None)
        if is_old and (row is None or fields["row"] < row.number):
            continue  # It also took a total or a code fence for a row.
        if row is None or fields["row"] != row.number or not (is_old or fields.get("id") == row.id):
            raise _not_ours(out)
        done, errors, covered = done + 1, errors + ("error" in fields), covered + len(row.ids)
        row = next(rows, None)
    return done, errors, covered
