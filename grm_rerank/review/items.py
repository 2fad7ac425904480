"""A log's rows, each with a verdict that was stored beside it or is found now."""

import json
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any

from grm_rerank.errors import GrmError, InputError
from grm_rerank.files.queries import QueryRow
from grm_rerank.files.storage import append_line, short_digest
from grm_rerank.judge.calls import as_a_step
from grm_rerank.judge.many import pick_each
from grm_rerank.judge.pipeline import Pipeline
from grm_rerank.judge.route import Terms
from grm_rerank.records.calls import calls_of
from grm_rerank.records.messages import message_text
from grm_rerank.records.picks import Pick
from grm_rerank.records.queries import Query

# Confidences for the answers that no threshold moves: one that claims nothing goes on, and an invalid call never does.
NO_CLAIM, NEVER_PASSES = 2.0, -1.0
_OF_OTHER_OPTIONS = ("irrelevant", "wrong_citation", "uncertified")  # Such a verdict is not the gate's alone.


@dataclass(slots=True)
class Item:
    key: str  # It goes by the row's content, and so outlasts any change to the rest of the log.
    number: int
    query: Query | None
    occurrence: int = 0  # among rows that are the same
    words: str = ""  # to search in
    stored: str | None = None  # the verdict that its row came with
    task: str | None = None  # that judges it
    verdict: str | None = None  # a pick's JSON, which takes a tenth of a pick's memory
    answer: str = ""  # the one that was judged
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
    """Keys fall in a random order, which is that of the draws."""
    return short_digest([content_of(query), occurrence])


def asked(query: Query, terms: Terms) -> tuple[Query, Terms]:
    """Several answers are chosen among. One is checked, at a threshold that gives every claim its suspects."""
    is_alone = len(query.samples) == 1
    return as_a_step(
        query, replace(terms, kind="single", threshold=1) if is_alone else replace(terms, threshold=0)
    )


def confidence_of(pick: Pick) -> float:
    """That of the whole answer, whatever a gate then dropped of it."""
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
    """Gives items their verdicts. Those that it has to find are kept in the file `cache` for the next time."""

    pipeline: Pipeline
    cache: Path
    others: Sequence[Item] = ()  # whose stored verdicts may be of the same rows

    def recall(self, items: Sequence[Item]) -> Iterator[Item]:
        """Find the task of each, and any verdict that the same gate has given it."""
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
        """With None at each pause. Those that are `urgent` by then go before the rest."""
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
                with suppress(OSError):  # It can be found again.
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
                if not pick.ranking or pick.ranking[0].text in texts:  # Someone may have mended the row.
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
    """The rows of one conversation, or on the same passages, stay together, so that those are read once."""
    return short_digest(
        query.passages or next(message_text(each) for each in query.messages if each["role"] == "user")
    )
