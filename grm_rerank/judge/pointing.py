"""Show where a unit is wrong: its invented links and wrong sums, the words in doubt, and what its source says."""

import re
from collections.abc import Iterator

import numpy as np

from grm_rerank.read.case import Case, Source
from grm_rerank.read.units import Unit
from grm_rerank.records.base import Array
from grm_rerank.records.picks import Evidence, Stretch
from grm_rerank.text.citations import invented, linked
from grm_rerank.text.code import unescaped
from grm_rerank.text.sentences import Span
from grm_rerank.text.working import sums_in

_FENCE = re.compile(r"(?:\S{1,4} +)?(?:```|~~~)")
_LINK_OR_WORD = re.compile(r"[^\s()<>\[\]]+")

_AS_DOUBTFUL = 1.0  # A piece within this many logits of the worst one is doubted too.
_MOST_SUSPECTS, _MOST_PIECES = 5, 50
_LONGEST_VALUE = 200  # characters; a longer argument is not searched for in the conversation
_UNSPACED = r"\u3040-\u9fff"
# It matches a whole word or number, a single sign, or one character of a script that has no spaces.
_WORD = re.compile(
    rf"[$€£-]{{0,2}}[^\W{_UNSPACED}](?>(?:[-.,:/'\u2019]?[^\W{_UNSPACED}])*)%?|[^\s*`.,;:!?()\"]"
)


def faults(case: Case, text: str, unit: Unit) -> list[Span] | None:
    """Find a unit's invented links and wrong sums, as spans of `unit.said`, or return None if it has none.

    The list may be empty, since a fault in a citation lies outside `unit.said`.
    """
    if unit.block and unit.is_structured and _FENCE.match(text, unit.block.start):
        return None  # Nobody follows a link in code, and `=` is not a sum there.
    keys = (unit.path or "").replace("/", " ").replace("~1", "/")
    has_invented = invented(linked(f"{keys} {text[unit.start : unit.end]}"), case.addresses)
    slips = [
        (each.result, each.end)
        for each in sums_in("" if unit.form == "whole" else unit.said)
        # A wrong sum that the user or a source wrote may be quoted, to say that it is wrong.
        if not (each.is_right or case.sources.holds(unit.said[each.start : each.end].strip()))
    ]
    if not has_invented:
        return slips or None
    return [
        each.span() for each in _LINK_OR_WORD.finditer(unit.said) if invented(linked(each[0]), case.addresses)
    ] + slips


def doubted(unit: Unit, pieces: list[Span], logits: Array) -> list[Span]:
    """Give the spans of the unit's worst pieces in `unit.said`, with the very worst first."""
    worst = [
        pieces[at] for at in np.argsort(logits)[:_MOST_PIECES] if logits[at] <= logits.min() + _AS_DOUBTFUL
    ]
    return [(start - len(unit.label), end - len(unit.label)) for start, end in worst]


def suspects(text: str, unit: Unit, doubts: list[Span], offset: int) -> list[Stretch]:
    """Give the runs of whole words that `doubts` touch, in their order, or the whole unit if they touch no word."""
    words, places = [each.span() for each in _WORD.finditer(unit.said)], unit.places_in(text)
    ranks: dict[int, int] = {}
    for rank, (start, end) in enumerate(doubts[:_MOST_PIECES]):
        ranks = {at: rank for at, word in enumerate(words) if word[0] < end and start < word[1]} | ranks
    runs = sorted(_runs(sorted(ranks)), key=lambda run: min(ranks[at] for at in run))[:_MOST_SUSPECTS]
    spans = [(places[words[run[0]][0]], places[words[run[-1]][1] - 1] + 1) for run in runs]
    return [
        Stretch(text=text[start:end], start=offset + start, end=offset + end)
        for start, end in spans or [(unit.start, unit.end)]
    ]


def _runs(numbers: list[int]) -> Iterator[range]:
    firsts = [at for at, number in enumerate(numbers) if not at or numbers[at - 1] != number - 1]
    for first, stop in zip(firsts, [*firsts[1:], len(numbers)], strict=False):
        yield range(numbers[first], numbers[stop - 1] + 1)


def evidence(case: Case, unit: Unit, source: int | None) -> Evidence | None:
    """Quote the statement closest to a unit, from the given source or else the one that shares most words with it."""
    if unit.call is not None:
        return _origin(case, unit)
    # The question is added for a unit such as "Yes.", which has no words to go by.
    for words in (unit.read, f"{case.question} {unit.read}"):
        place = case.sources.closest(words) if source is None else source
        if place is not None and (found := _closest(case, case.background.evidence[place], words)):
            return found
    return None


def _origin(case: Case, unit: Unit) -> Evidence | None:
    """Quote where the conversation last gave an argument's value, or else the closest part of the user's question."""
    asked = Source(case.question, message=case.query.last_user_turn or 0)
    if unit.path is not None and 0 < len(value := unit.said[:-1].strip('"')) <= _LONGEST_VALUE:
        whole = re.compile(rf"(?<!\w){re.escape(value)}(?!\w)", re.IGNORECASE)
        for source in sorted((asked, *case.background.evidence), key=lambda each: -(each.message or 0)):
            if whole.search(source.text):
                text, spans, _ = case.statements(source)
                if span := next(
                    (each for each in spans if whole.search(unescaped(text[slice(*each)]))), None
                ):
                    return _quotation(source, text, span)
    text, spans, index = case.statements(asked)
    return _quotation(asked, text, spans[index.closest(unit.read) or 0]) if spans else None


def _closest(case: Case, source: Source, words: str) -> Evidence | None:
    text, spans, index = case.statements(source)
    best = 0 if len(spans) == 1 else index.closest(words)
    return None if best is None else _quotation(source, text, spans[best])


def _quotation(source: Source, text: str, span: Span) -> Evidence:
    start, end = span
    return Evidence(
        text=text[start:end], start=start, end=end, passage=source.passage, message=source.message
    )
