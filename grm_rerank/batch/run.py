"""One run of a batch: claim the output, pick for the rows that are left, and finish the table."""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from grm_rerank.batch import journal
from grm_rerank.batch.journal import Output, has_content, not_ours
from grm_rerank.batch.record import (
    ACCEPT,
    VERSION,
    Difference,
    RunRecord,
    differences,
    in_its_terms,
    load_record,
)
from grm_rerank.batch.tables import Table, write_table
from grm_rerank.chat.gating import gated
from grm_rerank.direction.direction import digest_of
from grm_rerank.errors import DirectionError, GrmError, InputError
from grm_rerank.files.queries import Joining, QueryRow, scan_queries
from grm_rerank.files.storage import is_folder, replacing, short_digest, stamp_of
from grm_rerank.fit.tasks import earlier_direction
from grm_rerank.judge.decide import applied_threshold
from grm_rerank.judge.pipeline import Pipeline, pick_each, without_pauses
from grm_rerank.judge.route import Terms, as_a_step
from grm_rerank.records.defaults import AUTO, GATE_THRESHOLD, Unsupported
from grm_rerank.records.picks import Pick
from grm_rerank.records.queries import Query
from grm_rerank.text.keys import key_name

# Rows are scored in blocks that depend only on the input. A resumed run then rounds exactly as an unbroken one, and
# gives the same bytes. A block takes only a few passes, so stopping a slow machine loses little work.
_MOST_ROWS = 32
_CHARACTERS_FOR_A_TOKEN, _PASSES = 4, 2
_ATTEMPTS = 3


class Tally(NamedTuple):
    rows: int
    errors: int


class _InputTouchedError(Exception):
    """The input was modified, so the rows just read may not come from the file that was hashed."""


@dataclass(frozen=True)
class Batch:
    """A batch to run. The caller must hold the output's lock, with `Output.held()`."""

    pipeline: Pipeline
    terms: Terms
    source: list[Path]
    output: Output
    joining: Joining | None  # None unless the user has chosen
    unsupported: Unsupported
    accept_new_scores: bool
    columns: Mapping[str, str]
    sheet: str | None
    labels: list[str] | None

    def run(self, progress: Callable[[int], None]) -> Tally:
        """Pick for the rows that are left. `progress` is told how many of the source's rows are done."""
        # If the input is touched, the next attempt's digest tells whether it has changed.
        for _ in range(_ATTEMPTS):
            stamp = self._stamps()
            try:
                return self._attempt(stamp, progress)
            except (GrmError, _InputTouchedError):
                if self._stamps() == stamp:
                    raise
        raise InputError("the input keeps being written to; run this again when that has ended")

    def _attempt(self, stamp: object, progress: Callable[[int], None]) -> Tally:
        def check_input() -> None:
            if self._stamps() != stamp:
                raise _InputTouchedError

        record = self._claim()
        done = errors = covered = 0
        for row, line in self._done_rows(record):
            done, errors, covered = done + 1, errors + ("error" in line), covered + len(row.ids)
        journal.mend_end(self.output.journal)
        progress(covered)
        with self.output.journal.open("ab") as file:
            for row, outcome in self._outcomes(record, after=done):
                check_input()
                record = self._with_directions(record)
                gate = self.pipeline.identity(outcome) if isinstance(outcome, Pick) else None
                file.write(journal.encoded(row, outcome, gate))
                file.flush()
                done, errors = done + 1, errors + isinstance(outcome, GrmError)
                progress(covered := covered + len(row.ids))
        check_input()
        if self.output.format != "jsonl" and not has_content(self.output.path):
            self._write_table(record, check_input)
        return Tally(done, errors)

    def _stamps(self) -> list[object]:
        return list(map(stamp_of, self.source))

    def _scan(self, record: RunRecord) -> Iterator[QueryRow]:
        return scan_queries(
            self.source, columns=self.columns, sheet=self.sheet, labels=self.labels, joining=record.joining
        )

    def _done_rows(self, record: RunRecord) -> Iterator[tuple[QueryRow, journal.Line]]:
        return journal.done_rows(self.output.journal, self._scan(record), begun_by=record.begun_by)

    def _terms(self, record: RunRecord) -> Terms:
        return replace(self.terms, task=record.task) if record.begun_by == 1 else self.terms

    def _outcomes(self, record: RunRecord, after: int) -> Iterator[tuple[QueryRow, Pick | GrmError]]:
        """Yield the outcome of each row that is left, as soon as it is known."""
        reader, terms = self.pipeline.reader, self._terms(record)
        asked = as_a_step if record.begun_by == VERSION else None
        for block in _blocks(
            self._scan(record), _CHARACTERS_FOR_A_TOKEN * _PASSES * reader.backend.pass_tokens
        ):
            if after < len(block):
                reader.forget_contexts()
                outcomes = without_pauses(
                    pick_each(self.pipeline, [row.query for row in block], terms, asked)
                )
                for row, each in islice(zip(block, outcomes, strict=True), after, None):
                    yield row, self._as_written(each, record) if isinstance(each, Pick) else each
            after = max(0, after - len(block))

    def _as_written(self, pick: Pick, record: RunRecord) -> Pick:
        if pick.threshold == 0 and record.threshold is None and record.begun_by < 3:
            # The release that began the batch wrote no threshold, but still marked the sentences.
            marked = [
                each.model_copy(update={"supported": each.probability >= GATE_THRESHOLD})
                for each in pick.sentences
            ]
            return pick.model_copy(update={"threshold": None, "sentences": marked})
        return gated(pick, self.unsupported)

    def _today(self) -> RunRecord:
        backend, default, own = self.pipeline.reader.backend, self.pipeline.default, self.pipeline.own
        only = None if default == AUTO else self.pipeline.direction()
        usual: Joining = "if_named" if only is None else "never" if only.kind == "single" else "always"
        return RunRecord(
            input=" ".join(map(_digest, self.source)),
            model=backend.digest(),
            model_name=None if is_folder(backend.model.name) else backend.model.name,
            dtype=backend.model.number_type,
            device=backend.model.device,
            task=default if isinstance(default, str) else None,
            direction=digest_of(own) if own else None,
            threshold=self.terms.threshold,
            key=key_name(self.terms.key),
            columns={ours: theirs for ours, theirs in self.columns.items() if theirs},
            sheet=self.sheet,
            labels=short_digest(self.labels) if self.labels else None,
            joining=self.joining or usual,
            unsupported=self.unsupported,
            format=self.output.format,
        )

    def _claim(self) -> RunRecord:
        """Give this run's record, which is new unless the output has been begun. A refusal changes no file."""
        today, output = self._today(), self.output
        begun = load_record(output.record, today)
        if begun is None:
            for path in filter(has_content, (output.path, output.journal)):
                raise not_ours(path)
            return self._begin(today)
        its = replace(output, format=begun.format)
        if has_content(output.path) and its.format != "jsonl" and _digest(output.path) != begun.table:
            raise not_ours(output.path)
        if not has_content(its.journal):
            if has_content(output.path):
                raise InputError(
                    f"{output.path} is finished; to pick afresh, name another output, or remove it"
                )
            if has_content(output.journal):
                raise not_ours(output.journal)
            return self._begin(today)
        changed = list(differences(begun, in_its_terms(today, begun, self.pipeline.own)))
        if changed and begun.table and not has_content(output.path):  # Its finished table was removed.
            return self._begin(today)
        if {each.what for each in self._unaccepted(changed)} <= {"format"}:
            changed += self._judged_otherwise(begun, its.journal)
        changed = self._unaccepted(changed)
        if changed:
            whats, remedies = (dict.fromkeys(each) for each in zip(*changed, strict=True))
            raise InputError(
                f"the {' and the '.join(whats)} changed since {output.path} was begun. To finish it, "
                f"{', and '.join(remedies)}. To start afresh, name another output, or remove "
                f"{output.path if has_content(output.path) else its.journal}"
            )
        return begun

    def _begin(self, record: RunRecord) -> RunRecord:
        self.output.journal.write_bytes(b"")
        record.save(self.output.record)
        return record

    def _judged_otherwise(self, begun: RunRecord, written: Path) -> list[Difference]:
        """List what an upgrade has changed about the judging, though the command is the same."""
        found = list(self._gone_directions(begun))
        if begun.begun_by == 1 and self.pipeline.own and self.pipeline.own.lapsed:
            found.append(Difference("direction's way of counting votes", ACCEPT))
        if begun.begun_by < VERSION:
            found += dict.fromkeys(self._changed_lines(begun, written))
        return found

    def _unaccepted(self, changed: list[Difference]) -> list[Difference]:
        return [each for each in changed if not (self.accept_new_scores and each.is_of_scores)]

    def _gone_directions(self, begun: RunRecord) -> Iterator[Difference]:
        """Yield a difference for each recorded direction that is gone. Reuse those that the cache still has."""
        for task, digest in begun.directions.items():
            if found := earlier_direction(task, digest):
                self.pipeline.directions[task] = found
                continue
            with suppress(DirectionError):
                if digest_of(self.pipeline.direction(task)) == digest:
                    continue
            yield Difference(f"direction of '{task}'", ACCEPT)

    def _changed_lines(self, begun: RunRecord, written: Path) -> Iterator[Difference]:
        for row, line in journal.done_rows(written, self._scan(begun), begun_by=begun.begun_by):
            if (
                "threshold" not in line
                or line.get("reason") == "uncertified"
                or not isinstance(row.query, Query)
            ):
                continue
            route = self.pipeline.route(row.query, self._terms(begun))
            task = "grounded" if route.is_then_checked else route.task
            if task != line.get("task", begun.task) and (
                begun.begun_by < 3 or route.direction.layout != "calls"
            ):
                yield Difference("task that judges its rows", ACCEPT)
            elif self.terms.threshold == 0 and begun.threshold is None and line["threshold"]:
                yield Difference("threshold", "leave out --threshold")
            elif self.terms.threshold is None and route.threshold is not None:
                case = self.pipeline.reader.prepare(row.query, route.kind, route.key)
                if applied_threshold(case, route) != (line["threshold"], None):
                    yield Difference("threshold", f"give --threshold {line['threshold'] or 0}")

    def _with_directions(self, record: RunRecord) -> RunRecord:
        """Record each new direction before its first line is written, so that a resumed run can use the same one."""
        if unrecorded := self.pipeline.directions.keys() - record.directions.keys():
            added = {task: digest_of(self.pipeline.directions[task]) for task in sorted(unrecorded)}
            record = record.model_copy(update={"directions": record.directions | added})
            record.save(self.output.record)
        return record

    def _write_table(self, record: RunRecord, check_input: Callable[[], None]) -> None:
        with replacing(self.output.path) as file:
            write_table(Table(self.source, self.columns, self.sheet), self.output, file)
            file.flush()
            check_input()
            record.model_copy(update={"table": _digest(Path(file.name))}).save(self.output.record)


def _blocks(rows: Iterable[QueryRow], characters: int) -> Iterator[list[QueryRow]]:
    """Split the rows into blocks. Rows that share a context stay together, since a new block would read it again."""
    block: list[QueryRow] = []
    size, context = 0, None
    for row in rows:
        own = row.query.context if isinstance(row.query, Query) else None
        if len(block) == _MOST_ROWS or (size >= characters and not (own and own == context)):
            yield block
            block, size = [], 0
        block.append(row)
        size, context = size + (row.query.size if isinstance(row.query, Query) else 0), own
    yield block


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
