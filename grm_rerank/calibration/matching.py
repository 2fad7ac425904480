"""Whether a sample gives a gold answer, when the user has no judge of their own."""

import re
import unicodedata
from collections.abc import Callable
from contextlib import suppress
from typing import TypeAlias

from grm_rerank.text.keys import Key, key_function

# judge(question, candidate, gold answers) -> whether the candidate is right
Judge: TypeAlias = Callable[[str, str, list[str]], bool]

_UNSPACED = "\u3040-\u30ff\u3400-\u9fff"  # Chinese and Japanese, where each character counts as a word
_WORD = re.compile(
    rf"""[{_UNSPACED}]
    | (?<!\w) -? \d+ (?:[./]\d+)+ | (?<!\w) -\d+  # 3.5, 3/4 and -3 are not 3
    | [^\W{_UNSPACED}]+ (?:[+\#-]+ (?![\w+\#-]))?  # C++ is not C#, nor O+ O-
    """,
    re.VERBOSE,
)
_IGNORED = re.compile(r"(?<=\d),(?=\d{3})|['\u2019\u0300-\u036f]")  # thousands' commas, apostrophes, accents


def _words(text: str) -> list[str]:
    plain = _IGNORED.sub("", unicodedata.normalize("NFKD", text.casefold()))
    return _WORD.findall(plain) or plain.split()


def _phrase(text: str) -> str:
    """Only a leading article goes: "Vitamin A" needs its last word."""
    words = _words(text)
    return " ".join(words[1:] if len(words) > 1 and words[0] in ("a", "an", "the") else words)


def default_judge(key: Key) -> Judge:
    """With a key, the candidate's answer must equal a gold one; without, it need only contain one."""
    answer_of = key_function(key, "samples")

    def contains(candidate: str, gold: str) -> bool:
        return f" {_phrase(gold)} " in f" {' '.join(_words(candidate))} "

    def equals(candidate: str, gold: str) -> bool:
        if (answer := answer_of(candidate)) is None:
            return False
        # A key that looks for "Answer: ..." may well fail on a bare gold answer.
        with suppress(LookupError, ValueError, AttributeError, TypeError):
            if answer == answer_of(gold):
                return True
        return key != "json" and _phrase(str(answer)) == _phrase(gold)

    matches = contains if key is None else equals
    return lambda question, candidate, golds: any(matches(candidate, gold) for gold in golds if gold.strip())
