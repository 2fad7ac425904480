"""Whether a sample gives a gold answer, when the user has no judge of their own."""

from collections.abc import Callable
from contextlib import suppress
from typing import TypeAlias

from grm_rerank.text.judge import gives_answer
from grm_rerank.text.keys import Key, key_function
from grm_rerank.text.words import words

# judge(question, candidate, gold answers) -> whether the candidate is right
Judge: TypeAlias = Callable[[str, str, list[str]], bool]


def default_judge(key: Key) -> Judge:
    """By the same notion of "the same answer" that counts the votes."""

    def has_the_key(question: str, candidate: str, gold: str) -> bool:
        answer_of = key_function(key, "samples")
        if (answer := answer_of(candidate)) is None:
            return False
        # A key that looks for "Answer: ..." may well fail on a bare gold answer.
        with suppress(LookupError, ValueError, AttributeError, TypeError):
            if answer == answer_of(gold):
                return True
        return key not in ("json", "math") and _phrase(str(answer)) == _phrase(gold)

    matches = gives_answer if key in (None, "auto") else has_the_key
    return lambda question, candidate, golds: any(
        matches(question, candidate, gold) for gold in golds if gold.strip()
    )


def _phrase(text: str) -> list[str]:
    """Only a leading article goes: "Vitamin A" needs its last word."""
    found = words(text) or text.split()
    return found[1:] if len(found) > 1 and found[0] in ("a", "an", "the") else found
