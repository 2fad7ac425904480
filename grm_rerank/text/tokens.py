"""A text as tokens for comparing answers: its words with their case, its formulas whole, and its pauses."""

import re
from fractions import Fraction
from functools import lru_cache
from typing import Literal, NamedTuple, TypeAlias

from grm_rerank.text.values import DELIMITED_FORMULA, LONGEST_FORMULA, SCALES, canonical_value
from grm_rerank.text.words import is_number, stem, words

Shape: TypeAlias = Literal["word", "name", "number", "pause"]


class Token(NamedTuple):
    word: str  # as `words` gives it
    key: str  # what it is compared by: a stem, a unit or a value
    shape: Shape  # a "name" is any word with a capital


_CHUNK = re.compile(
    rf"""(?P<formula> {DELIMITED_FORMULA} | \b\d++\ (?: \d+/\d+\b | (?:\\sqrt|\\pi|\\frac|[√π])\S* ) )
    | (?P<pause> ,(?!\ ?\d) | :(?!\d) | [;()\u2014\uff0c\uff1b\uff1a\uff08\uff09、] | (?<=\s)[-\u2013](?=\s) )
    | (?: [^\s,:;()\u2014\uff0c\uff1b\uff1a\uff08\uff09、] | [,:](?=\d) )+""",
    re.VERBOSE,
)
_HOLDS_A_FORMULA = re.compile(r"\\[a-z]{2}|[√π]|\d\^")
_CHINESE_NUMBER = re.compile(
    r"(?<![百千零])(?:([二三四五六七八九])?十([一二三四五六七八九])?|[两二三四五六七八九])(?![百千])"
)
_CHINESE_DIGITS = {digit: value for value, digit in enumerate("一二三四五六七八九", start=1)} | {"两": 2}

_COUNTING = [
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen "
    "seventeen eighteen nineteen",
    "- eins zwei drei vier funf sechs sieben acht neun zehn - zwolf",
    "- - - third fourth fifth sixth seventh eighth ninth tenth",
]
_TENS = words("twenty thirty forty fifty sixty seventy eighty ninety")
_NUMBER_WORDS = {word: value for row in _COUNTING for value, word in enumerate(row.split())}
_NUMBER_WORDS |= {word: 10 * value for value, word in enumerate(_TENS, start=2)}
_SCALE_WORDS = SCALES | {"millionen": 6, "milliarden": 9}

_SPELLINGS_OF_UNITS = """km kilometer kilometre, mile meile, meter metre m, cm centimeter centimetre, ft foot feet,
    mm millimeter millimetre, inch inches, kg kilogram kilogramm, gram gramm, lb pound, liter litre, celsius,
    fahrenheit, kelvin, second, minute, hour, day, week, month, year, century centuries, bc bce, pm"""
_UNIT_OF = {
    spelling + plural: words(unit)[0]
    for unit in _SPELLINGS_OF_UNITS.split(",")
    for spelling in words(unit)
    for plural in ("", "s" * (len(spelling) > 1))
}
UNITS = frozenset(_UNIT_OF.values())


def tokens(sentence: str) -> list[Token]:
    """A number is one token, be it "twenty-one", "2.5 million" or "\\frac{1}{2}"."""
    found: list[Token] = []
    for chunk in _CHUNK.finditer(sentence):
        if chunk["pause"]:
            found.append(Token(chunk[0], chunk[0], "pause"))
            continue
        read = _read if len(chunk[0]) > LONGEST_FORMULA else _read_cached
        for token in read(chunk[0], bool(chunk["formula"])):
            if found and found[-1].shape == "number" and (joined := _joined(found[-1], token)):
                found[-1] = joined
            else:
                found.append(token)
    return found


def is_chinese(token: Token) -> bool:
    return "\u3040" <= token.word <= "\u9fff"


def _read(chunk: str, is_formula: bool) -> tuple[Token, ...]:
    if is_formula or (_HOLDS_A_FORMULA.search(chunk) and not re.search("[\u3040-\u9fff]", chunk)):
        value = canonical_value(chunk)
        if value is not None and not str(value).isalpha():
            return (Token(chunk, str(value), "number"),)
        chunk = str(value or "")
    shape: Shape = "word" if chunk == chunk.lower() else "name"
    return tuple(_token(word, shape) for word in words(_CHINESE_NUMBER.sub(_in_digits, chunk)))


_read_cached = lru_cache(maxsize=1 << 14)(_read)


def _token(word: str, shape: Shape) -> Token:
    if is_number(word):
        return Token(word, word if word.isdigit() else str(canonical_value(word)), "number")
    if word in _NUMBER_WORDS:
        return Token(word, str(_NUMBER_WORDS[word]), "number")
    return Token(word, _UNIT_OF.get(word) or _long_stem(word), shape)


def _long_stem(word: str) -> str:
    """Two letters more than a `stem`, which would make one answer of Christian and Christopher."""
    word = word.replace("our", "or") if len(word) > 5 else word  # colour
    return word[:2] + stem(word[2:]) if len(stem(word)) > 5 else stem(word)


def _in_digits(number: re.Match[str]) -> str:
    if number[0] in _CHINESE_DIGITS:
        return f" {_CHINESE_DIGITS[number[0]]} "
    return f" {10 * _CHINESE_DIGITS.get(number[1], 1) + _CHINESE_DIGITS.get(number[2], 0)} "


def _joined(number: Token, following: Token) -> Token | None:
    written = f"{number.word} {following.word}"
    if number.word in _TENS and 0 < _NUMBER_WORDS.get(following.word, 0) < 10:
        return Token(written, str(int(number.key) + int(following.key)), "number")
    if following.word in _SCALE_WORDS and isinstance(value := canonical_value(number.key), Fraction):
        return Token(written, str(value * 10 ** _SCALE_WORDS[following.word]), "number")
    return None
