"""How far a context's words back a sentence's, and which passage they rest on."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence, Set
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
_MOST_HOLDERS = (
    200  # A word in more sentences than this does little to find one, and much to slow the search.
)
_REACH_OF_NOT = 3  # words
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
    assent: float  # -1 for a No, and else 1
    assent_to_known_words: float
    assent_to_a_denial: float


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


def _share_in(stems: Set[str], others: Set[str]) -> float:
    return len(stems & others) / max(1, len(stems))


def _denied(stems: list[str]) -> set[str]:
    """Those that closely follow a negation."""
    return {
        each
        for at, word in enumerate(stems)
        if word == "not"
        for each in stems[at + 1 : at + 1 + _REACH_OF_NOT]
    }


class _Sentence(NamedTuple):
    passage: int | None
    stems: set[str]
    denied: set[str]

    def contradicts(self, stems: list[str]) -> bool:
        """Whether just one of the two denies something that both speak of."""
        return self.denied.isdisjoint(stems) != self.stems.isdisjoint(_denied(stems))


_NO_SOURCE = _Sentence(None, set(), set())


class Evidence:
    """A context's words, indexed once for all the sentences that are held against it."""

    def __init__(self, passages: Sequence[str], question: str = "") -> None:
        self._sentences: list[_Sentence] = []
        self._holding: dict[str, list[int]] = defaultdict(list)
        self._in_passage: dict[int | None, set[str]] = defaultdict(set)
        self._runs: set[tuple[str, ...]] = set()
        self._question = _stems(question)
        self._asked = set(self._question) - {"not"}
        for place, passage in enumerate(passages):
            for start, end in sentence_spans(passage):
                stems = _stems(passage[start:end])
                for each in set(stems):
                    self._holding[each].append(len(self._sentences))
                self._sentences.append(_Sentence(place, set(stems), _denied(stems)))
                self._in_passage[place].update(stems)
                self._runs.update(pairwise(stems), _triples(stems))

    def passage(self, sentence: str, *, brief: bool = False) -> int | None:
        """The one that it rests on most, if that has a fair share of its words. "Yes" borrows the question's."""
        said = set(_stems(sentence)) - {"not"} or (self._asked if brief else set())
        passage = self._source(said).passage
        held = said & self._in_passage.get(passage, set())
        return passage if 3 * len(held) >= len(said) else None

    def fit(self, answer: str) -> Fit:
        stems = _stems(answer)
        said, topic = set(stems) - {"not"}, self._source(self._asked)
        source = self._source(said)
        coverage = _share_in(self._asked, topic.stems)
        assent = -1 if "not" in stems else 1
        return Fit(
            answer_at_source=_share_in(said, source.stems),
            question_at_source=_share_in(self._asked, source.stems),
            question_anywhere=coverage,
            denied_at_source=float(source.contradicts(self._question + stems)),
            assent=assent,
            assent_to_known_words=assent * _share_in(self._asked, self._holding.keys()) ** 2,
            assent_to_a_denial=assent * topic.contradicts(self._question) * coverage,
        )

    def gaps(self, sentence: str) -> Gaps:
        sentence = _MARKER.sub("", sentence)
        stems = _stems(sentence)
        said = set(stems) - {"not"}
        numbers = {each for each in said if is_number(each)}
        names = {each for name in _NAME.findall(sentence) for each in _stems(name)}
        absent = said - self._holding.keys() - self._asked

        source = self._source(said)
        unsourced = said - source.stems - self._asked
        # A sentence often joins two of the context's.
        unjoined = unsourced - self._source(said - source.stems - numbers - names).stems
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
            negation_at_source=source.contradicts(stems) * _share_in(said, source.stems) ** 3,
        )

    def _share_absent(self, runs: Sequence[tuple[str, ...]]) -> float:
        return sum(run not in self._runs for run in runs) / max(1, len(runs))

    def _source(self, stems: set[str]) -> _Sentence:
        """The sentence that shares most with these, rare words counting for more, and the question's breaking ties."""
        if not stems & self._holding.keys():
            return _NO_SOURCE
        shared: Counter[int] = Counter()
        for each in sorted((stems | self._asked) & self._holding.keys()):
            holders = self._holding[each]
            weight = (1000 if each in stems else 1) * round(100 / math.sqrt(len(holders)))
            shared.update(dict.fromkeys(holders[:_MOST_HOLDERS], weight))
        return self._sentences[min(shared, key=lambda place: (-shared[place], place))]
