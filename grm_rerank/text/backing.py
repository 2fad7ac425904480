"""How far a context's words back a sentence's, and which passage they rest on."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from grm_rerank.text.sentences import sentence_spans
from grm_rerank.text.words import NEGATIONS, STOP_WORDS, is_number, stem, words

_WRITTEN_WORD = re.compile(
    r"[\u3040-\u30ff\u3400-\u9fff]|[^\W_\u3040-\u30ff\u3400-\u9fff]+(?:[.,'\u2019]\w+)*"
)
_NAME = re.compile(r"(?<=[\w,;] )[A-ZÀ-Þ]\w+")
_MARKER = re.compile(
    r"^\W*(?:(?:step )?\d{1,2}[.):] )?|\bpassages? \d(?:(?:,| and|, and) \d)*", re.IGNORECASE
)
_TWO_TO_TWELVE = (
    "two three four five six seven eight nine ten eleven twelve",
    "zwei drei vier fünf sechs sieben acht neun zehn elf zwölf",
)
_ASSENT = ("yes", "ja")
_DIGITS = {name: str(number) for names in _TWO_TO_TWELVE for number, name in enumerate(words(names), 2)}


class Gaps(NamedTuple):
    """What a sentence has that the context lacks. Its source is the sentence of the context most like it."""

    words: float  # shares of its words, their pairs and their triples
    pairs: float
    triples: float
    word_count: float  # the log of how many words
    numbers: float  # 1 if any
    names: float
    words_at_source: float
    numbers_at_source: float
    names_at_source: float
    negation_at_source: float  # 1 if only one of the two is negated, times how alike they are otherwise


class Fit(NamedTuple):
    """Whether the sentence that holds a brief answer is the one that the question is about."""

    answer_at_source: float
    question_at_source: float
    question_anywhere: float  # in the one sentence that has most of it
    denied_at_source: float


def content_word_spans(text: str, start: int, end: int) -> list[tuple[int, int]]:
    """Where the words are that could carry a fact."""
    return [
        word.span()
        for word in _WRITTEN_WORD.finditer(text, start, end)
        if not STOP_WORDS.issuperset(words(word[0]))
    ]


def _stems(text: str) -> list[str]:
    plain = (
        _DIGITS.get(word, word) for word in words(text) if word not in STOP_WORDS and word not in _ASSENT
    )
    return ["not" if word in NEGATIONS else stem(word) for word in plain]


def _triples(stems: list[str]) -> Iterator[tuple[str, ...]]:
    return zip(stems, stems[1:], stems[2:], strict=False)


class Evidence:
    """A context's words, indexed once for all the sentences that are held against it."""

    def __init__(self, passages: Sequence[str], question: str = "") -> None:
        self._sentences: list[tuple[int, set[str]]] = []  # each with its passage
        self._holding: dict[str, list[int]] = defaultdict(list)
        self._runs: set[tuple[str, ...]] = set()
        self._asked = set(_stems(question))
        for place, passage in enumerate(passages):
            for start, end in sentence_spans(passage):
                stems = _stems(passage[start:end])
                for each in set(stems):
                    self._holding[each].append(len(self._sentences))
                self._sentences.append((place, set(stems)))
                self._runs.update(pairwise(stems), _triples(stems))

    def passage(self, sentence: str, *, brief: bool = False) -> int | None:
        """The one that it rests on most, if any has a fair share of its words. A brief one borrows the question's."""
        stems = set(_stems(sentence)) - {"not"}
        stems = stems or (self._asked if brief else stems)
        source = self._source(stems)
        if source is None:
            return None
        passage = self._sentences[source][0]
        shared = [
            each
            for each in stems
            if any(self._sentences[at][0] == passage for at in self._holding.get(each, ()))
        ]
        return passage if 3 * len(shared) >= len(stems) else None

    def fit(self, answer: str) -> Fit:
        said = set(_stems(answer)) - {"not"}
        asked = self._asked - {"not"}
        source, topic = (self._stems_at(self._source(each)) for each in (said or asked, asked))
        return Fit(
            answer_at_source=len(said & source) / max(1, len(said)),
            question_at_source=len(asked & source) / max(1, len(asked)),
            question_anywhere=len(asked & topic) / max(1, len(asked)),
            denied_at_source=float(("not" in source) != ("not" in self._asked or "not" in _stems(answer))),
        )

    def gaps(self, sentence: str) -> Gaps:
        sentence = _MARKER.sub("", sentence)
        stems = _stems(sentence)
        said = set(stems) - {"not"}
        numbers = {each for each in said if is_number(each)}
        names = {each for name in _NAME.findall(sentence) for each in _stems(name)}
        absent = said - self._holding.keys() - self._asked

        source = self._stems_at(self._source(said))
        # A sentence often joins two of the context's.
        second = self._stems_at(self._source(said - source - numbers - names))
        unsourced = said - source - self._asked
        unjoined = unsourced - second
        likeness = len(said & source) / max(1, len(said))
        return Gaps(
            words=len(absent) / max(1, len(said)),
            pairs=self._share_absent(list(pairwise(stems))),
            triples=self._share_absent(list(_triples(stems))),
            word_count=math.log1p(len(absent)),
            numbers=float(not numbers <= self._holding.keys()),
            names=float(not names <= self._holding.keys()),
            words_at_source=len(unsourced) / max(1, len(said)),
            numbers_at_source=float(bool(numbers & unjoined)),
            names_at_source=float(bool(names & unjoined)),
            negation_at_source=(("not" in stems) != ("not" in source)) * likeness,
        )

    def _stems_at(self, place: int | None) -> set[str]:
        return set() if place is None else self._sentences[place][1]

    def _share_absent(self, runs: Sequence[tuple[str, ...]]) -> float:
        return sum(run not in self._runs for run in runs) / max(1, len(runs))

    def _source(self, stems: set[str]) -> int | None:
        """The sentence that shares most with these, rare words counting for more, and the question's breaking ties."""
        shared: Counter[int] = Counter()
        for each in sorted((stems | self._asked) & self._holding.keys()):
            holders = self._holding[each]
            weight = (1000 if each in stems else 1) * round(100 / math.sqrt(len(holders)))
            shared.update(dict.fromkeys(holders, weight))
        return (
            min(shared, key=lambda place: (-shared[place], place)) if stems & self._holding.keys() else None
        )
