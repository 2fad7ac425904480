"""Whether a sample gives a gold answer, when the user has no judge of their own."""

from collections.abc import Callable
from contextlib import suppress
from typing import TypeAlias

from grm_rerank.records.calls import calls_in, written
from grm_rerank.records.defaults import Key
from grm_rerank.text.keys import key_function
from grm_rerank.text.maths import final_value, is_worked_solution, states_a_result
from grm_rerank.text.words import words

# judge(question, candidate, gold answers) -> whether the candidate is right
Judge: TypeAlias = Callable[[str, str, list[str]], bool]


def default_judge(key: Key) -> Judge:
    """By form alone. With a key, by the same notion of "the same answer" that counts the votes."""

    def has_the_key(question: str, candidate: str, gold: str) -> bool:
        answer_of = key_function(key, "samples", question, [candidate])
        if (answer := answer_of(candidate)) is None:
            return False
        # A key that looks for "Answer: ..." may well fail on a bare gold answer.
        with suppress(LookupError, ValueError, AttributeError, TypeError):
            if answer == answer_of(gold):
                return True
        return key not in ("json", "math") and _phrase(str(answer)) == _phrase(gold)

    matches = _gives_answer if key in (None, "auto") else has_the_key
    return lambda question, candidate, golds: any(
        matches(question, candidate, gold) for gold in golds if gold.strip()
    )


def _gives_answer(question: str, candidate: str, gold: str) -> bool:
    """It makes the gold calls, ends in the gold value, or holds the gold answer's words in their order."""
    if wanted := calls_in(gold):
        return written(calls_in(candidate)) == written(wanted)
    given, wanted_value = final_value(candidate, question), final_value(gold, question)
    if is_worked_solution(gold) or is_worked_solution(candidate):
        is_in_words = str(wanted_value).isalpha()
        return given == wanted_value or (is_in_words and _holds(candidate.strip().rpartition("\n")[2], gold))
    if states_a_result(gold) or "\\" in gold:  # A sentence with several numbers has no one value.
        return given == wanted_value or (
            " " in str(given) and "\\" not in candidate and _holds(candidate, gold)
        )
    return _holds(candidate, gold) or (states_a_result(candidate) and given == wanted_value)


def _holds(text: str, gold: str) -> bool:
    return f" {' '.join(_phrase(gold))} " in f" {' '.join(words(text) if words(gold) else text.split())} "


def _phrase(text: str) -> list[str]:
    """Normalised as SQuAD and TriviaQA do it, but only a leading article goes: "Vitamin A" needs its last word."""
    found = words(text) or text.split()
    return found[1:] if len(found) > 1 and found[0] in ("a", "an", "the") else found
