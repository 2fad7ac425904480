"""A log's rows, each with its verdict, and the marks that a person has given them."""

import json
import logging
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any, Literal, Self, TypeAlias

from pydantic import Field, NonNegativeInt, model_validator

from grm_rerank.direction.direction import question_hash
from grm_rerank.errors import GrmError, InputError
from grm_rerank.files.queries import QueryRow
from grm_rerank.files.storage import append_line, short_digest
from grm_rerank.judge.pipeline import Pipeline, pick_each
from grm_rerank.judge.route import Terms, as_a_step
from grm_rerank.records.base import Record
from grm_rerank.records.calls import calls_of
from grm_rerank.records.messages import message_text
from grm_rerank.records.picks import Pick
from grm_rerank.records.queries import Example, Query

logger = logging.getLogger(__name__)

# Stand-in confidences that no threshold affects: an answer with no claim always passes, and an invalid call never does.
NO_CLAIM, NEVER_PASSES = 2.0, -1.0
_OF_OTHER_OPTIONS = ("irrelevant", "wrong_citation", "uncertified")  # Such a verdict is not the gate's alone.

Label: TypeAlias = Literal["right", "wrong", "unsure"]

_VERSION = 1
_LINE_START = '{"grm_rerank_marks": '


@dataclass(slots=True)
class Item:
    key: str  # It comes from the row's content, so it survives any change to the rest of the log.
    number: int
    query: Query | None
    occurrence: int = 0  # its number among identical rows
    words: str = ""  # the text that a search looks in
    stored: str | None = None  # the verdict that its row came with
    task: str | None = None  # the task that judges the row
    verdict: str | None = None  # a pick's JSON, which takes a tenth of a pick's memory
    answer: str = ""  # the candidate that was judged
    confidence: float = 0.0
    error: str | None = None

    def take(self, pick: Pick) -> None:
        assert self.query is not None
        self.answer = pick.ranking[0].text if pick.ranking else self.query.samples[0].text
        self.confidence, self.verdict = confidence_of(pick), pick.model_dump_json()


def content_of(query: Query) -> str:
    turns = [(each["role"], message_text(each), calls_of(each)) for each in query.messages]
    return short_digest([turns, query.passages, [each.text for each in query.samples]])


def key_of(query: Query, occurrence: int) -> str:
    """Give a row's key. Keys are hashes, so sorting them gives the random order of the draws."""
    return short_digest([content_of(query), occurrence])


def asked(query: Query, terms: Terms) -> tuple[Query, Terms]:
    """Ask for a pick among several answers, or check a lone one at a threshold that shows every claim's suspects."""
    is_alone = len(query.samples) == 1
    return as_a_step(
        query, replace(terms, kind="single", threshold=1) if is_alone else replace(terms, threshold=0)
    )


def confidence_of(pick: Pick) -> float:
    """Give the confidence in the whole answer, including any part that a gate then dropped."""
    if not pick.ranking or pick.reason == "no_candidate":
        return NEVER_PASSES
    if pick.ranking[0].kind != "claim":
        return NO_CLAIM
    return min((each.probability for each in pick.sentences if not each.step), default=pick.confidence)


def items_of(rows: Iterator[QueryRow]) -> list[Item]:
    items, seen = [], Counter[str]()
    for row in rows:
        if isinstance(query := row.query, InputError):
            items.append(
                Item(f"row-{row.number}", row.number, None, error=str(query), words=str(query).casefold())
            )
            continue
        occurrence = seen[content := content_of(query)]
        seen[content] += 1
        texts = [str(query.id or ""), query.question_text, *(each.text for each in query.samples)]
        stored = (verdict := row.rows[0].verdict) and json.dumps(verdict)
        key, words = short_digest([content, occurrence]), "\n".join(texts).casefold()
        items.append(Item(key, row.number, query, occurrence, words, stored or None))
    return items


@dataclass
class Scoring:
    """Gives items their verdicts. New verdicts are kept in the file `cache` for the next time."""

    pipeline: Pipeline
    cache: Path
    others: Sequence[Item] = ()  # items from elsewhere, which may hold verdicts on the same rows

    def recall(self, items: Sequence[Item]) -> Iterator[Item]:
        """Find each item's task, and any verdict that the same gate has already given it."""
        known = self._cached() | {each.key: [each.stored] for each in self.others if each.stored}
        for item in items:
            if item.query is not None:
                try:
                    route = self.pipeline.route(*asked(item.query, Terms()))
                except GrmError as error:
                    item.error = str(error)
                else:
                    item.task = "grounded" if route.is_then_checked else route.task
                    self._take_stored(item, [item.stored, *known.get(item.key, ())])
            item.stored = None
            yield item

    def score(self, items: Sequence[Item], urgent: Callable[[], Iterable[Item]]) -> Iterator[Item | None]:
        """Yield each item once it is scored, and None at each pause. The items that `urgent` gives go first."""
        left = {
            each.key: (each, each.query) for each in items if each.query and not (each.verdict or each.error)
        }
        left, waiting = dict(sorted(left.items(), key=lambda pair: _topic(pair[1][1]))), deque[Item]()

        def queries() -> Iterator[Query]:
            while left:
                item, query = left.pop(next(chain((each.key for each in urgent() if each.key in left), left)))
                waiting.append(item)
                yield query

        for outcome in pick_each(self.pipeline, queries(), Terms(), asked, passes_ahead=1):
            if outcome is None:
                yield None
                continue
            item = waiting.popleft()
            if isinstance(outcome, GrmError):
                item.error = str(outcome)
            else:
                item.take(outcome)
                line = {"key": item.key, "gate": self.pipeline.identity_of(item.task)} | outcome.model_dump()
                with suppress(OSError):  # A lost verdict can be computed again.
                    append_line(self.cache, json.dumps(line).encode(), durable=False)
            yield item

    def _take_stored(self, item: Item, verdicts: Sequence[str | None]) -> None:
        assert item.query is not None
        texts = {each.text for each in asked(item.query, Terms())[0].samples}
        for text in filter(None, verdicts):
            fields: dict[str, Any] = json.loads(text) | {"id": None}
            if (
                fields.get("gate") != self.pipeline.identity_of(item.task)
                or fields.get("reason") in _OF_OTHER_OPTIONS
            ):
                continue
            with suppress(InputError):
                pick = Pick(**{name: fields[name] for name in fields.keys() & Pick.model_fields})
                if not pick.ranking or pick.ranking[0].text in texts:  # The row may have been edited.
                    return item.take(pick)
        return None

    def _cached(self) -> dict[str, list[str | None]]:
        found: dict[str, list[str | None]] = {}
        with suppress(OSError), self.cache.open(encoding="utf-8", errors="replace") as file:
            for line in file:
                with suppress(ValueError, KeyError, TypeError):
                    found.setdefault(json.loads(line)["key"], []).append(line)
        return found


def _topic(query: Query) -> str:
    """Give a sort key that groups the rows of one conversation, or with the same passages, so those are read once."""
    return short_digest(
        query.passages or next(message_text(each) for each in query.messages if each["role"] == "user")
    )


class Mark(Record):
    """A person's mark. It holds its row, so that it can still be learnt from after the log has been rotated away."""

    label: Label | None  # None once it has been undone
    wrong_spans: list[tuple[int, int]] = Field(default_factory=list)
    drawn: bool = False  # whether the row was drawn at random, and not chosen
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
        """Give the mark as a row of a file that `calibrate` and `evaluate` read."""
        fields = self.example.model_dump(include={"question", "context", "tools"}, exclude_none=True)
        marked = {"correct": self.label == "right", "wrong_spans": self.wrong_spans, "drawn": self.drawn}
        return {"id": self.row.id} | fields | {"response": self.answer} | marked


class Marks:
    """The file of marks and chosen thresholds. The caller must hold its lock."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.by_key: dict[str, Mark] = {}
        self.thresholds: dict[str, float] = {}  # the last one chosen for each gate
        try:
            lines = path.read_text(encoding="utf-8-sig").split("\n") if path.exists() else []
        except (OSError, UnicodeError) as error:
            raise InputError(f"{path}: cannot be read: {error}") from None
        for number, line in enumerate(lines, 1):
            self._read(line.strip(), number)

    def put(self, key: str, mark: Mark) -> None:
        """Save a mark. It is on the disk before this returns."""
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
            if line:  # The write was interrupted, so the page was never told that it had been saved.
                logger.warning("%s, line %d: is cut short, and is skipped", self.path, number)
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
