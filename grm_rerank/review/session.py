"""One review: its rows as they are scored, their marks, the threshold, and the order in which to look."""

import logging
import threading
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Any, Literal, TypeAlias

import numpy as np

from grm_rerank.direction.direction import Direction
from grm_rerank.errors import GrmError, InputError
from grm_rerank.files.queries import QueryRow
from grm_rerank.files.storage import stamp_of
from grm_rerank.fit.finding import Progress
from grm_rerank.records.base import Array
from grm_rerank.records.defaults import GATE_THRESHOLD
from grm_rerank.reranker import Reranker
from grm_rerank.review.estimates import Adaptation, Marked, adapted
from grm_rerank.review.marks import NEVER_PASSES, Item, Label, Mark, Marks, Scoring, items_of

logger = logging.getLogger(__name__)

Filter: TypeAlias = Literal["all", "flagged", "passed", "unmarked", "marked", "disagreeing", "unread"]
Order: TypeAlias = Literal["doubtful", "confident", "logged"]

_DRAWS_AHEAD = 3  # how many of the coming draws are scored ahead of the other rows


class Table:
    """The items, with a column for each thing that they are sorted or counted by."""

    def __init__(self, items: list[Item]) -> None:
        self.items, self.places = items, {each.key: place for place, each in enumerate(items)}
        self.random_order = np.argsort(np.array([each.key for each in items], dtype=str))
        self.confidence = np.full(len(items), np.nan)
        self.label = np.full(len(items), "", dtype="U6")
        self._was_drawn, self.is_bad, self.is_the_gates = np.zeros((3, len(items)), dtype=bool)

    def update(self, item: Item, mark: Mark | None) -> None:
        """Update an item's columns. A mark counts only for its own answer: another gate may pick a different one."""
        place, is_marked = self.places[item.key], bool(mark and mark.label and mark.answer == item.answer)
        self.confidence[place], self.is_bad[place] = (
            item.confidence if item.verdict else np.nan,
            bool(item.error),
        )
        self.label[place], self._was_drawn[place] = (
            (mark.label, mark.drawn) if mark and is_marked else ("", False)
        )

    @property
    def next_draws(self) -> list[Item]:
        """The first few unmarked rows in the random order, whether they have been scored or not."""
        return [self.items[at] for at in self._pool[self.label[self._pool] == ""][:_DRAWS_AHEAD]]

    @property
    def is_drawn(self) -> Array:
        """Which rows are in the fair sample: those in the random order up to the last draw before an unmarked row.

        So a row that a person chose counts once the draws have passed it. When the log grows, new rows open gaps, and
        the draws after a gap count again as soon as it is marked.
        """
        pool, is_drawn = self._pool, np.zeros(len(self.items), dtype=bool)
        unbroken = pool[np.logical_and.accumulate(self.label[pool] != "")]
        is_drawn[unbroken[: np.flatnonzero(self._was_drawn[unbroken]).max(initial=-1) + 1]] = True
        return is_drawn

    @property
    def _pool(self) -> Array:
        pool: Array = self.random_order[(self.is_the_gates & ~self.is_bad)[self.random_order]]
        return pool

    @property
    def is_scored(self) -> Array:
        is_scored: Array = ~np.isnan(self.confidence)
        return is_scored


class Review:
    """The state of a review. Any thread may call it, while one worker thread loads the model, scores and adapts."""

    def __init__(
        self,
        source: Callable[[], list[Path]],
        scan: Callable[[list[Path]], Iterator[QueryRow]],
        marks: Marks,
        threshold: float | None = None,
    ) -> None:
        self.marks, self.version = marks, 0  # The version rises with each change that a page shows.
        self.progress: tuple[str, int, int] | None = ("loading the model", 0, 0)
        self.failure: str | None = None
        self.adaptation: Adaptation | str | None = None  # A string says why adapting failed.
        self.reranker: Reranker | None = None
        self.task: str | None = None  # The task that judges most rows. The threshold applies to those.
        self.threshold, self._given = GATE_THRESHOLD if threshold is None else threshold, threshold
        self._source, self._scan = source, scan
        self._lock, self._woken = threading.RLock(), threading.Event()
        self._wants_reloading = self._wants_adapting = self._is_closed = False
        self.table = self._read()

    @property
    def gate(self) -> Direction:
        return self._loaded.pipeline.direction(self.task)

    @property
    def has_changed(self) -> bool:
        with suppress(InputError):
            return list(map(stamp_of, self._source())) != self._stamps
        return False

    @property
    def is_adapting(self) -> bool:
        return self._wants_adapting

    @property
    def is_flagged(self) -> Array:
        is_flagged: Array = self.table.confidence < np.where(
            self.table.is_the_gates, self.threshold, GATE_THRESHOLD
        )
        return is_flagged

    def item(self, key: str) -> Item:
        if (place := (table := self.table).places.get(key)) is None:
            raise InputError("That row is no longer in the log.")
        return table.items[place]

    def passing(self, kind: Filter) -> Array:
        """Whether each row passes this filter."""
        table, is_flagged = self.table, self.is_flagged
        filters: dict[Filter, Callable[[], Array]] = {
            "all": lambda: table.is_scored,
            "flagged": lambda: is_flagged,
            "passed": lambda: table.is_scored & ~is_flagged,
            "unmarked": lambda: table.is_scored & (table.label == ""),
            "marked": lambda: table.label != "",
            "disagreeing": lambda: table.label == np.where(is_flagged, "right", "wrong"),
            "unread": lambda: table.is_bad,
        }
        return filters[kind]()

    def listed(self, kind: Filter, search: str, order: Order) -> Array:
        """The places of the rows to show."""
        table, places = self.table, np.flatnonzero(self.passing(kind))
        for word in search.casefold().split():
            places = places[np.array([word in table.items[at].words for at in places.tolist()], dtype=bool)]
        sign = {"doubtful": 1, "confident": -1, "logged": 0}[order]
        ordered: Array = places[np.argsort(sign * table.confidence[places], kind="stable")]
        return ordered

    def following(self, places: Array, after: str | None, *, mixes: bool) -> Item | None:
        """Give a list's next unmarked row. With `mixes`, every second row is drawn at random instead."""
        table = self.table
        if mixes and 2 * table.is_drawn.sum() < (table.label != "").sum() and (drawn := self.draw()):
            return drawn
        start = np.flatnonzero(places == table.places.get(after or "", -1))
        places = np.roll(places, -int(start[0]) - 1) if len(start) else places
        return next((table.items[at] for at in places[table.label[places] == ""][:1]), None)

    def draw(self) -> Item | None:
        """Give the next random draw. It stays the same until it is marked, so that nobody can choose among draws."""
        return next((each for each in self.table.next_draws[:1] if each.verdict), None)

    def mark(self, key: str, label: Label | None, wrong_spans: Sequence[tuple[int, int]] = ()) -> None:
        with self._lock:
            item, earlier = self.item(key), self.marks.by_key.get(key)
            if not (item.verdict and item.query):
                raise InputError("That row has no verdict to mark.")
            is_drawn = item is self.draw() or bool(earlier and earlier.drawn)
            row: dict[str, Any] = {"answer": item.answer, "row": item.query, "occurrence": item.occurrence}
            self.marks.put(
                key, mark := Mark(label=label, wrong_spans=sorted(set(wrong_spans)), drawn=is_drawn, **row)
            )
            self.table.update(item, mark)
            self.version += 1

    def choose(self, threshold: float) -> None:
        with self._lock:
            self.marks.choose(self._loaded.pipeline.identity_of(self.task), threshold)
            self.threshold, self._given, self.version = threshold, None, self.version + 1

    def marked(self, *, of_answers: bool = False) -> tuple[list[Mark], Marked]:
        """Give the marks, except any that the gate was fitted on. `of_answers` also drops blank and invalid rows."""
        with self._lock:
            table, learnt = self.table, set(self.gate.question_hashes)  # These would flatter the gate.
            counts = table.is_the_gates & (table.confidence > (NEVER_PASSES if of_answers else -np.inf))
            marks = {
                int(at): mark
                for at in np.flatnonzero(counts & np.isin(table.label, ["right", "wrong"]))
                if (mark := self.marks.by_key[table.items[at].key]).question_hash not in learnt
            }
            places, unmarked = list(marks), np.sort(table.confidence[counts & (table.label == "")])
            columns = table.confidence[places], table.label[places] == "right", table.is_drawn[places]
            return list(marks.values()), Marked(*columns, unmarked)

    def adapt(self) -> None:
        self._wants_adapting, self.adaptation = self._loaded is not None, None
        self._woken.set()

    def reload(self) -> None:
        self._wants_reloading = True
        self._woken.set()

    def close(self) -> None:
        self._is_closed = True
        self._woken.set()

    def work(self, load: Callable[[Progress], Reranker]) -> None:
        """Load the model, and then score, reload and adapt until the review is closed."""
        try:
            reranker = load(self._report)
            scoring = self._scoring(reranker, self.table)
            while not self._is_closed:
                self._woken.clear()
                if self._wants_reloading:
                    self._wants_reloading = (
                        False  # Cleared first, so that a request made meanwhile is not lost.
                    )
                    scoring = self._reloaded(reranker) or scoring
                elif self._wants_adapting:
                    self.adaptation, self._wants_adapting = self._adapted(), False
                    self.version += 1
                elif next(scoring, False) is False:
                    self.progress = None
                    self._woken.wait()
        except Exception as error:  # noqa: BLE001 - the page must say why it has stopped
            self.failure = str(error) if isinstance(error, GrmError) else f"{type(error).__name__}: {error}"
            logger.error("%s", self.failure)

    @property
    def _loaded(self) -> Reranker:
        if self.reranker is None:
            raise InputError("The model has not loaded yet.")
        return self.reranker

    def _read(self) -> Table:
        paths = self._source()
        stamps = list(map(stamp_of, paths))
        table, self._stamps = Table(items_of(self._scan(paths))), stamps
        return table

    def _reloaded(self, reranker: Reranker) -> Iterator[None] | None:
        self._report("reading the log", 0, 0)
        try:
            table, self.failure = self._read(), None
        except InputError as error:  # The rows that were read before can still be marked.
            self.failure = str(error)
            return None
        return self._scoring(reranker, table)

    def _scoring(self, reranker: Reranker, table: Table) -> Iterator[None]:
        scoring = Scoring(reranker.pipeline, self.marks.path.with_suffix(".verdicts"), self._journals())
        for done, item in enumerate(scoring.recall(table.items), 1):
            table.update(item, None)
            self._report("looking for stored verdicts", done, len(table.items))
        self._adopt(reranker, table)
        self._report("scoring", done := int((table.is_scored | table.is_bad).sum()), len(table.items))
        for scored in scoring.score(table.items, lambda: table.next_draws):
            if scored:
                with self._lock:
                    table.update(scored, self.marks.by_key.get(scored.key))
                    self.version, done = self.version + 1, done + 1
            self._report("scoring", done, len(table.items))
            yield

    def _adopt(self, reranker: Reranker, table: Table) -> None:
        """Show these rows, with their marks and the threshold that was last chosen for their gate."""
        tasks = Counter(each.task for each in table.items if not each.error)
        task = max(tasks, key=tasks.__getitem__, default=None if reranker.pipeline.own else "grounded")
        table.is_the_gates[:] = [each.task == task and not each.error for each in table.items]
        chosen = self.marks.thresholds.get(reranker.pipeline.identity_of(task))
        thresholds = (self._given, chosen, reranker.pipeline.direction(task).own_threshold, GATE_THRESHOLD)
        with self._lock:
            for key in self.marks.by_key.keys() & table.places.keys():
                table.update(table.items[table.places[key]], self.marks.by_key[key])
            self.reranker, self.task, self.table = reranker, task, table
            self.threshold, self.version = (
                next(each for each in thresholds if each is not None),
                self.version + 1,
            )

    def _journals(self) -> list[Item]:
        """Read the journals beside any tables from `batch`. Unlike the tables, they have verdicts on sentences."""
        journals = [
            each for path in self._source() if (each := path.with_name(f"{path.name}.jsonl")).is_file()
        ]
        with suppress(InputError):
            return list(chain(*(items_of(self._scan([each])) for each in journals)))
        return []

    def _adapted(self) -> Adaptation | str:
        marks, marked = self.marked(of_answers=True)
        try:
            return adapted(
                self._loaded,
                self.gate,
                [each.example for each in marks],
                marked,
                self.threshold,
                self._report,
            )
        except GrmError as error:
            return str(error)

    def _report(self, stage: str, done: int, total: int) -> None:
        self.progress = stage, done, total
