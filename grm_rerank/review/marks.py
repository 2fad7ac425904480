"""What a person has made of each row. The file only grows, and a row's last line is the one that counts."""

import json
import logging
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, Self, TypeAlias

from pydantic import Field, NonNegativeInt, model_validator

from grm_rerank.direction.direction import question_hash
from grm_rerank.errors import GrmError, InputError
from grm_rerank.files.storage import append_line
from grm_rerank.judge.route import Terms
from grm_rerank.records.base import Record
from grm_rerank.records.examples import Example
from grm_rerank.records.queries import Query
from grm_rerank.review.items import asked, key_of

logger = logging.getLogger(__name__)

Label: TypeAlias = Literal["right", "wrong", "unsure"]

_VERSION = 1
_LINE_START = '{"grm_rerank_marks": '


class Mark(Record):
    """It holds its row, so that it can still be learnt from when the log has been rotated away."""

    label: Label | None  # None once it has been undone
    wrong_spans: list[tuple[int, int]] = Field(default_factory=list)
    drawn: bool = False  # at random, and not chosen
    answer: str
    row: Query
    occurrence: NonNegativeInt = 0

    @model_validator(mode="after")
    def _spans_fit(self) -> Self:
        if self.wrong_spans and self.label != "wrong":
            raise ValueError("only a wrong answer has wrong words")
        if not all(0 <= start < end <= len(self.answer) for start, end in self.wrong_spans):
            raise ValueError("the wrong words do not lie in the answer")
        return self

    @cached_property
    def example(self) -> Example:
        query, _ = asked(self.row.answered_by([self.answer]), Terms())
        return Example(
            **query.model_dump(include={"question", "context", "tools"}),
            candidates=[self.answer],
            correct=[0] * (self.label == "right"),
            wrong_spans=[self.wrong_spans],
        )

    @cached_property
    def question_hash(self) -> str:
        return question_hash(self.example)

    def as_a_row(self) -> dict[str, Any]:
        """Of a file that `calibrate` and `evaluate` read."""
        fields = self.example.model_dump(include={"question", "context", "tools"}, exclude_none=True)
        marked = {"correct": self.label == "right", "wrong_spans": self.wrong_spans, "drawn": self.drawn}
        return {"id": self.row.id} | fields | {"response": self.answer} | marked


class Marks:
    """The caller holds the file's lock."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.by_key: dict[str, Mark] = {}
        self.thresholds: dict[str, float] = {}  # the last that was chosen for each gate
        try:
            lines = path.read_text(encoding="utf-8-sig").split("\n") if path.exists() else []
        except (OSError, UnicodeError) as error:
            raise InputError(f"{path}: cannot be read: {error}") from None
        for number, line in enumerate(lines, 1):
            self._read(line.strip(), number)

    def put(self, key: str, mark: Mark) -> None:
        """It is on the disk before this returns."""
        self._append(mark.model_dump(mode="json"))
        self.by_key[key] = mark

    def choose(self, gate: str, threshold: float) -> None:
        self._append({"gate": gate, "threshold": threshold})
        self.thresholds[gate] = threshold

    def _append(self, fields: dict[str, Any]) -> None:
        try:
            append_line(self.path, json.dumps({"grm_rerank_marks": _VERSION} | fields).encode())
        except OSError as error:
            raise GrmError(f"That was not saved: cannot write {self.path}: {error.strerror}") from error

    def _read(self, line: str, number: int) -> None:
        if not _LINE_START.startswith(line[: len(_LINE_START)]):
            raise InputError(
                f"{self.path}, line {number}: is no mark; move the file, or name another with --marks"
            )
        try:
            fields = json.loads(line)
        except ValueError:
            if line:  # The power failed while it was written, so its page was never told that it had been.
                logger.warning("%s, line %d: is cut short, and is passed over", self.path, number)
            return
        if fields.pop("grm_rerank_marks") > _VERSION:
            raise InputError(f"{self.path} was written by a newer grm-rerank; upgrade this one")
        if "threshold" in fields:
            self.thresholds[fields["gate"]] = fields["threshold"]
            return
        try:
            mark = Mark(**fields)
        except InputError as error:
            raise InputError(f"{self.path}, line {number}: {error}") from None
        self.by_key[key_of(mark.row, mark.occurrence)] = mark
