"""Split a text into words in a standard spelling, and measure the words that it shares with others or its sources."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from decimal import Decimal
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from grm_rerank.records.base import Array

SCALES = {"hundred": 2, "thousand": 3, "million": 6, "billion": 9, "trillion": 12, "万": 4, "亿": 8}

_UNSPACED = r"\u3040-\u30fa\u30fc-\u30ff\u3400-\u9fff\U00020000-\U0003134f"  # Chinese and Japanese
_VOWEL_SIGNS = r"\u0900-\u0963\u0971-\u0dff\u0e31-\u0e4e"  # of Indic scripts and Thai, which \w leaves out
_LETTER_OR_DIGIT = rf"[^\W_{_UNSPACED}]"

# Normalising would glue these to a number, and make 102 of 10², 11/2 of 1½ and one number of a Chinese list.
_NUMBER_BOUNDARY = re.compile(r"(?<=\d)(?=[²³¹⁰⁴-⁹¼-¾⅐-⅞\uff0c])|(?=™)")
_APOSTROPHES = re.compile(r"['\u00b4\u02bc\u2018\u2019]")
_ACCENTS_AND_INVISIBLES = re.compile(r"[\u0300-\u036f\u064b-\u0652\u00ad\u200b-\u200d\u2060\ufeff]")
# Normalising a run of combining marks takes quadratic time, so it is done in pieces, which end at a space if they can.
_PIECE = re.compile(r".{1,200}(?:\s|\Z)|.{1,200}", re.DOTALL)
_PLAIN_SIGNS = str.maketrans("\u2212\u2013\u2010\u2044", "---/")

_WORD = re.compile(
    rf"""
      [{_UNSPACED}]
    | \d*0s \b                                                      # the 1990s are not 1990
    | (?: (?<!{_LETTER_OR_DIGIT}) (?<![-%°)\]]) (?P<minus>-) [$€£¥]? )?  # not the dash of 1990-1995 or 5%-9%
      (?P<number> (?: (?<![\w.)\]]) \. )? \d+ (?> (?: [.,/] \d+ )* ) )
      (?: (?:st|nd|rd|th) \b )?
    | (?: ab | [a-z] ) - (?![\w+\#-])                               # the blood group O- is not O+
    | (?> (?: {_LETTER_OR_DIGIT} | [{_VOWEL_SIGNS}] )+ ) (?: [+\#]{{1,2}} (?![\w+\#]) )?  # C++ is not C#
    """,
    re.VERBOSE,
)
_COMMAS_GROUP_DIGITS = re.compile(r"[1-9]\d{0,2} (?:,\d\d)* (?:,\d{3})+ (?:\.\d+)?", re.VERBOSE)
_COMMA_IS_THE_POINT = re.compile(
    r"[1-9]\d{0,2} (?: (?:\.\d{3})+ ,\d+ | (?:\.\d{3}){2,} ) | \d+,\d\d? | 0,\d+", re.VERBOSE
)
_CONSONANTS = re.compile(r"[b-df-hj-np-tv-xz]+", re.IGNORECASE)
_NUMBER = re.compile(r"-?\d+(?:[./]\d+)*")

_LETTERS = re.compile(r"\w+")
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


def words(text: str) -> list[str]:
    """Split a text into casefolded words without accents or apostrophes. A Chinese or Japanese character is a word.

    A number stays whole, with its sign: "1,200", "1200" and "1200.0" all give "1200".
    """
    plain = _plain(text)
    found = []
    for match in _WORD.finditer(plain):
        if match["number"] is None:
            found.append(match[0])
            continue
        bracketed = plain.endswith(("(", "["), 0, match.start()) and plain.startswith((")", "]"), match.end())
        first, *others = _numbers(match["number"], bracketed)
        found += [f"-{first}" if match["minus"] and first != "0" else first, *others]
    return found


def is_number(word: str) -> bool:
    """Whether one of `words` is a number. Fractions ("3/4") and dotted versions or dates ("1.2.3") count."""
    return _NUMBER.fullmatch(word) is not None


def uncapitalised(word: str) -> str:
    """Remove a word's usual capitals. A symbol such as "CO", "Aa" or "Mg" keeps its case, which may be the answer."""
    small = word.casefold()
    is_usual = word.istitle() or (word.isupper() and len(word) > 2)
    return small if is_usual and len(word) > 1 and small[0] != small[1] and has_a_vowel(word) else word


def has_a_vowel(word: str) -> bool:
    """Whether a word has anything but Latin consonants. One that has only those is an abbreviation or a symbol."""
    return not _CONSONANTS.fullmatch(word)


def _plain(text: str) -> str:
    text = _APOSTROPHES.sub("", _NUMBER_BOUNDARY.sub(" ", text))
    return "".join(map(_normalised, _PIECE.findall(text))).translate(_PLAIN_SIGNS)


def _normalised(piece: str) -> str:
    decomposed = unicodedata.normalize("NFKD", unicodedata.normalize("NFKD", piece).casefold())
    # Composing again restores Korean syllables and voiced kana.
    return unicodedata.normalize("NFC", _ACCENTS_AND_INVISIBLES.sub("", decomposed))


def _numbers(digits: str, bracketed: bool) -> list[str]:
    """Read digits. A comma may group thousands (1,200), be a decimal point (3,5) or split a list (1,2,3 or [1,2])."""
    if not digits.isascii():
        digits = "".join(str(unicodedata.decimal(character, character)) for character in digits)
    if _COMMAS_GROUP_DIGITS.fullmatch(digits):
        digits = digits.replace(",", "")
    elif not bracketed and _COMMA_IS_THE_POINT.fullmatch(digits):
        digits = digits.replace(".", "").replace(",", ".")
    return [_without_idle_zeros(number) for number in digits.split(",")]


def _without_idle_zeros(number: str) -> str:
    if "/" in number or number.count(".") > 1:
        return f"0{number}" if number.startswith(".") else number
    whole, _, decimals = number.partition(".")
    return f"{whole.lstrip('0') or '0'}.{decimals.rstrip('0')}".removesuffix(".")


def _stems(text: str, shortest: int = 1) -> list[str]:
    found = _LETTERS.findall(text.casefold())
    return [word[:_STEM_LETTERS] for word in found if len(word) >= shortest or word.isdigit()]


def likeness(texts: Sequence[str], question: str = "") -> Array:
    """Give the Jaccard index of the words of each pair of texts."""
    common = _words_in_common(texts, question)
    sizes = common.diagonal()
    alike: Array = common / (sizes[:, None] + sizes - common)
    return alike


def containment(texts: Sequence[str], question: str) -> Array:
    """For each pair of texts, give the share of the shorter's words in the other: a paragraph may contain "Darwin"."""
    common = _words_in_common(texts, question)
    shares: Array = common / np.minimum.outer(common.diagonal(), common.diagonal())
    return shares


def _words_in_common(texts: Sequence[str], question: str) -> Array:
    """Count the words that each pair shares, except the question's: restating it makes wrong sentences look alike."""
    asked = set(_LETTERS.findall(question.casefold()))
    vocabulary: dict[str, int] = {}
    places = [
        (row, vocabulary.setdefault(word, len(vocabulary)))
        for row, text in enumerate(texts)
        for word in set(_LETTERS.findall(text.casefold())) - asked or {text}
    ]
    has_word = csr_array((np.ones(len(places)), tuple(np.array(places).T)))
    common: Array = (has_word @ has_word.T).toarray()
    return common


def overlaps(question: str, answers: Sequence[str], context: str) -> dict[str, Array]:
    """Measure whether the context's sentence that holds each answer is the one that the question is about."""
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
    """Give a text's word stems, and its numbers by value, so that "40 million" equals "40,000,000"."""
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

    new_words: float  # as a share of the sentence's words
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
        """Give the spans of the sentence's addresses, flags, identifiers and codes that no source contains."""
        return [each.span() for each in _LITERAL.finditer(sentence) if not self.holds(each[0])]

    def holds(self, text: str) -> bool:
        return text.casefold() in self._text

    def closest(self, sentence: str) -> int | None:
        """Give the index of the passage that shares most words with the sentence. Rare words count for more."""
        said = set(_topical(_terms(sentence)))
        merits = [math.fsum(1 / self._holders[term] for term in said & passage) for passage in self._passages]
        return merits.index(max(merits)) if any(merits) else None

    def likeliest(self, sentence: str) -> int | None:
        """Give the index of the closest passage, if that has at least a third of the sentence's words."""
        said, best = set(_topical(_terms(sentence))), self.closest(sentence)
        return best if best is not None and 3 * len(said & self._passages[best]) >= len(said) else None
