"""Features that count shared words: among the samples, and between an answer and its context."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from decimal import Decimal
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from grm_rerank.records.base import Array
from grm_rerank.text.values import SCALES
from grm_rerank.text.words import is_number, words

_WORD = re.compile(r"\w+")
_SENTENCE_END = re.compile(r"(?<=[.!?])\s+|[\n。]")
_DECIMAL = re.compile(r"-?\d{1,20}(?:\.\d{1,8})?")
_LIST_MARKER = re.compile(r"\W{0,8}\d{1,2}[.)] ")
_CAPITALISED = re.compile(r"(?<=[\w,;] )[A-ZÀ-Þ]\w+")
# A flag, or a word with an inner sign, a digit beside a letter, or a capital after a small letter.
_LITERAL = re.compile(
    r"(?<![\w-])(?:--?[a-zA-Z][\w-]*+|(?=[\w.@/-]{0,80}?(?:\w[_@]\w|[a-z]{2}\.[a-z]{2}|\w/\w+/\w|[a-zA-Z]-?\d|[a-z][A-Z]))\w[\w.@/-]*\w)",
    re.ASCII,
)
_STEM_LETTERS = 5
_SHORTEST_TOPIC_WORD = 4  # Stands in for a list of stop words, in any language.


def _stems(text: str, shortest: int = 1) -> list[str]:
    found = _WORD.findall(text.casefold())
    return [word[:_STEM_LETTERS] for word in found if len(word) >= shortest or word.isdigit()]


def likeness(texts: Sequence[str], question: str = "") -> Array:
    """The Jaccard index of each two texts' words."""
    common = _words_in_common(texts, question)
    sizes = common.diagonal()
    alike: Array = common / (sizes[:, None] + sizes - common)
    return alike


def containment(texts: Sequence[str], question: str) -> Array:
    """Of each two texts, the share of the shorter's words that the other has: a paragraph may echo "Darwin" in full."""
    common = _words_in_common(texts, question)
    shares: Array = common / np.minimum.outer(common.diagonal(), common.diagonal())
    return shares


def _words_in_common(texts: Sequence[str], question: str) -> Array:
    """Those of the `question` are left out: restating it is what makes wrong sentences look alike."""
    asked = set(_WORD.findall(question.casefold()))
    vocabulary: dict[str, int] = {}
    places = [
        (row, vocabulary.setdefault(word, len(vocabulary)))
        for row, text in enumerate(texts)
        for word in set(_WORD.findall(text.casefold())) - asked or {text}
    ]
    has_word = csr_array((np.ones(len(places)), tuple(np.array(places).T)))
    common: Array = (has_word @ has_word.T).toarray()
    return common


def overlaps(question: str, answers: Sequence[str], context: str) -> dict[str, Array]:
    """Whether the sentence that holds an answer is the one that the question is about."""
    sentences = [set(_stems(sentence)) for sentence in _SENTENCE_END.split(context)]

    def shares(stems: list[str]) -> Array:
        """The share of these stems that each sentence holds."""
        return np.array([sum(map(each.__contains__, stems)) / max(1, len(stems)) for each in sentences])

    of_question = shares(_stems(question, _SHORTEST_TOPIC_WORD))
    of_answers = [shares(_stems(answer)) for answer in answers]
    return {
        "answer_in_sentence": np.array([each.max() for each in of_answers]),
        "question_in_sentence": np.full(len(answers), of_question.max()),
        "question_beside_answer": np.array([of_question[each == each.max()].max() for each in of_answers]),
    }


def _terms(text: str) -> list[str]:
    """Stems, and numbers by their value: "40 million" is "40,000,000"."""
    terms: list[str] = []
    for word in words(text):
        if word in SCALES and terms and _DECIMAL.fullmatch(terms[-1]):
            terms[-1] = f"{Decimal(terms[-1]).scaleb(SCALES[word]).normalize():f}"
        else:
            terms.append(word if is_number(word) else word[:_STEM_LETTERS])
    return terms


def _topical(terms: list[str]) -> list[str]:
    return [
        each for each in terms if len(each) >= _SHORTEST_TOPIC_WORD or not (each.isascii() and each.isalpha())
    ]


class Novelty(NamedTuple):
    """What a sentence has that the passages and the question lack."""

    new_words: float  # a share of its own
    new_pairs: float
    log_new_words: float
    new_number: float  # 1 if any
    new_name: float


class Sources:
    """Passages' words, indexed once for all the sentences that are held against them."""

    def __init__(self, passages: Sequence[str], question: str = "", tools: str = "") -> None:
        *held, asked = (_topical(_terms(text)) for text in (*passages, question))
        self._passages = list(map(set, held))
        self._text = "\n".join([*passages, question, tools]).casefold()
        self._holders = Counter(term for passage in self._passages for term in passage)
        self._known = self._holders.keys() | asked
        self._pairs = {pair for terms in (*held, asked) for pair in pairwise(terms)}

    def novelty(self, sentence: str) -> Novelty:
        sentence = sentence[marker.end() :] if (marker := _LIST_MARKER.match(sentence)) else sentence
        terms = _topical(_terms(sentence))
        new, pairs = set(terms) - self._known, list(pairwise(terms))
        return Novelty(
            new_words=len(new) / max(1, len(set(terms))),
            new_pairs=sum(pair not in self._pairs for pair in pairs) / max(1, len(pairs)),
            log_new_words=math.log1p(len(new)),
            new_number=float(any(map(is_number, new))),
            new_name=float(not new.isdisjoint(_terms(" ".join(_CAPITALISED.findall(sentence))))),
        )

    def new_literals(self, sentence: str) -> list[tuple[int, int]]:
        """The places of its addresses, flags, identifiers and codes that no source contains."""
        return [each.span() for each in _LITERAL.finditer(sentence) if not self.holds(each[0])]

    def holds(self, text: str) -> bool:
        return text.casefold() in self._text

    def closest(self, sentence: str) -> int | None:
        """The passage that shares most with it, rare words counting for more."""
        said = set(_topical(_terms(sentence)))
        merits = [math.fsum(1 / self._holders[term] for term in said & passage) for passage in self._passages]
        return merits.index(max(merits)) if any(merits) else None

    def likeliest(self, sentence: str) -> int | None:
        """The closest, if that has a third of its words."""
        said, best = set(_topical(_terms(sentence))), self.closest(sentence)
        return best if best is not None and 3 * len(said & self._passages[best]) >= len(said) else None
