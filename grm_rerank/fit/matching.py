"""Whether a sample gives a gold answer, when the user has no judge of their own.

Form finds an exact match, or another call or final value. The model reads the rest.
"""

import json
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from fractions import Fraction
from functools import cache, partial
from typing import TypeAlias

from grm_rerank.direction.direction import Direction
from grm_rerank.files.storage import starter_path
from grm_rerank.fit.finding import Progress, find_direction, no_progress
from grm_rerank.fit.settings import Settings
from grm_rerank.fit.shipped import shipped_direction
from grm_rerank.fit.tasks import cached
from grm_rerank.read.reader import Reader
from grm_rerank.records.calls import written
from grm_rerank.records.defaults import Key
from grm_rerank.records.examples import Example
from grm_rerank.records.markup import calls_in
from grm_rerank.records.queries import Query
from grm_rerank.text.keys import grouped, key_function, normalised
from grm_rerank.text.maths import conclusion_of, is_a_number, is_worked_solution, marks_its_result
from grm_rerank.text.words import words

# judge(question, candidate, gold answers) -> whether the candidate is right
Judge: TypeAlias = Callable[[str, str, list[str]], bool]

_TASK = "matching"
_GOLDS_SHOWN = 4
_OPTION_LETTERS = set("ABCDEFGHIJ")
# The log-odds that a sample is right before the model has read it, by whether it holds a gold answer's words.
_PRIOR = {True: 2.0, False: -1.5}
_READS_WELL = 0.85  # an AUROC on the starter set, out of fold. Below it, the words alone decide.


def default_judge(reader: Reader, key: Key, progress: Progress = no_progress) -> Judge:
    """With a key other than "auto" and "math", by the same notion of "the same answer" that counts the votes."""
    direction = cache(partial(_direction, reader, progress))

    def judge(question: str, candidate: str, golds: list[str]) -> bool:
        golds = [gold for gold in golds if gold.strip()]
        if key not in (None, "auto", "math"):
            return any(_has_the_key(key, question, candidate, gold) for gold in golds)
        verdicts = [by_form(question, candidate, gold) for gold in golds]
        if any(verdicts) or None not in verdicts:
            return any(verdicts)
        golds.sort(key=lambda gold: not _holds(question, candidate, gold))
        holds = _holds(question, candidate, golds[0])
        if (direction().held_out.auroc or 0.0) < _READS_WELL:
            return holds
        if not reader.can_read(query := _asking(question, golds, [candidate])):
            return holds
        return _PRIOR[holds] + _log_odds(reader, direction(), query) > 0

    return judge


def by_form(question: str, candidate: str, gold: str) -> bool | None:
    """None if it takes reading."""
    if wanted := calls_in(gold):
        return written(calls_in(candidate)) == written(wanted)
    if not candidate.strip() or normalised(candidate) == normalised(gold) or _is_the_letter(candidate, gold):
        return bool(candidate.strip())
    given, right = conclusion_of(candidate, question), conclusion_of(gold, question)
    if not (given and right and (_is_a_result(gold) or "\\" in gold)):
        return None
    # Words around a value may deny it, and a sentence without a number may give it in words.
    if not (marks_its_result(candidate) or (given.is_bare and any(map(str.isdigit, candidate)))):
        return None
    if len(grouped(question, [candidate, gold], "samples", "auto")) == 1:
        return True
    are_numbers = all(isinstance(each, Fraction) for each in (*given.values, *right.values))
    return False if are_numbers and set(given.values).isdisjoint(right.values) else None


def _is_the_letter(candidate: str, gold: str) -> bool:
    return gold.upper() in _OPTION_LETTERS and normalised(candidate).upper() == gold.upper()


def _is_a_result(text: str) -> bool:
    return is_a_number(text) or marks_its_result(text) or is_worked_solution(text)


def _has_the_key(key: Key, question: str, candidate: str, gold: str) -> bool:
    answer_of = key_function(key, "samples", question, [candidate])
    if (answer := answer_of(candidate)) is None:
        return False
    # A key that looks for "Answer: ..." may well fail on a bare gold answer.
    with suppress(LookupError, ValueError, AttributeError, TypeError):
        if answer == answer_of(gold):
            return True
    return key != "json" and _phrase(str(answer)) == _phrase(gold)


def _holds(question: str, text: str, gold: str) -> bool:
    """Whether it concludes with the gold value, or has the gold answer's words in their order."""
    given, right = conclusion_of(text, question), conclusion_of(gold, question)
    if given and right and (_is_a_result(gold) or _is_a_result(text) or "\\" in gold):
        if set(right.values) <= set(given.values):
            return True
        if any(map(str.isdigit, gold)) and (len(given.values) == 1 or _is_a_result(text)):
            return False
    if gold in _OPTION_LETTERS:  # The letter A is not the word "a".
        return re.search(rf"\b{gold}\b", text, re.ASCII) is not None
    return f" {' '.join(_phrase(gold))} " in f" {' '.join(words(text) if words(gold) else text.split())} "


def _phrase(text: str) -> list[str]:
    """Normalised as SQuAD and TriviaQA do it, but only a leading article goes: "Vitamin A" needs its last word."""
    found = words(text) or text.split()
    return found[1:] if len(found) > 1 and found[0] in ("a", "an", "the") else found


def _asking(question: str, golds: Sequence[str], candidates: Sequence[str]) -> Query:
    context = f"The right answer is: {' / '.join(golds[:_GOLDS_SHOWN])}"
    return Query(question=question, context=context, candidates=candidates)


def _log_odds(reader: Reader, direction: Direction, query: Query) -> float:
    [reading] = reader.read([reader.prepare(query, "single")], direction.recipe)
    return float(
        direction.heads["lone_confidence"].logits(reading.projected(direction.vectors).features).sum()
    )


def _direction(reader: Reader, progress: Progress) -> Direction:
    """Fitted on the starter set, once. It reads the layers that judge samples, which are loaded anyway."""

    def fitted() -> Direction:
        examples = []
        for number, row in enumerate(map(json.loads, starter_path(_TASK).read_bytes().splitlines())):
            query = _asking(row["question"], row["answers"], row["candidates"])
            fields = query.model_dump(include={"question", "context", "candidates"})
            examples += [Example(**fields, correct=row["correct"], group=number)] * reader.can_read(query)
        shipped = shipped_direction(reader, "open")
        settings = Settings(kind="single", signals=[], layers=shipped.layers if shipped else None)
        return find_direction(
            reader, examples, settings, progress=lambda _, *counts: progress("learning to label", *counts)
        )

    return cached(reader, _TASK, "", fitted)
