"""Answers to closed questions, whose words may all come from the question: yes or no, this or that."""

from itertools import groupby, takewhile

from grm_rerank.text.maths import option_letter
from grm_rerank.text.questions import Question
from grm_rerank.text.terms import SPEAKER, denials, new_terms
from grm_rerank.text.tokens import Token
from grm_rerank.text.words import words

_OUTRIGHT = dict.fromkeys(words("yes yeah yep true ja wahr"), "yes")
_OUTRIGHT |= dict.fromkeys(words("no nope false nein falsch"), "no")
_IN_BRIEF = dict.fromkeys(words("correct right absolutely indeed richtig stimmt 是 对 有 能 会"), "yes")
_IN_BRIEF |= dict.fromkeys(words("incorrect wrong 不 没 否 错"), "no")
_THAN = frozenset(words("than als 比"))
_LESSER = frozenset(
    words(
        "smaller shorter younger lower less fewer lighter slower later worse smallest least kleiner junger 小 少"
    )
)


def verdict(question: Question, sentences: list[list[Token]]) -> str | None:
    """Whether it says "yes" or "no", outright or by affirming or denying the question."""
    if not sentences or question.is_open or question.options:
        return None
    clause = list(takewhile(lambda token: token.shape != "pause", sentences[0]))
    said = [token.word for token in clause]
    if len(said) == 1 and said[0] in _OUTRIGHT:
        return _OUTRIGHT[said[0]]
    if not question.yes_or_no or not said:
        return None
    if len(outright := {_OUTRIGHT[word] for word in (said[0], said[-1]) if word in _OUTRIGHT}) > 1:
        return None  # "Yes and no."
    is_denied = any(denials(question, clause))
    if outright and (said[0] in _OUTRIGHT or not is_denied):
        return outright.pop()
    if is_denied:
        return None if said[0] in SPEAKER else "no"
    if len(said) <= 3 and (brief := [_IN_BRIEF[word] for word in said if word in _IN_BRIEF]):
        return brief[0]
    return None if new_terms(question, [clause]) else "yes"


def chosen(question: Question, text: str, sentences: list[list[Token]]) -> list[int]:
    """The place of the option that an answer takes; of several if it will not choose; or of none."""
    if question.lettered and (letter := option_letter(text)):
        return [ord(letter) - ord("A")]
    undecided: list[int] = []
    denied: set[int] = set()
    for sentence in sentences[:2]:
        marked = zip(sentence, denials(question, sentence), strict=True)
        for _, run in groupby(marked, lambda pair: pair[0].shape == "pause" or pair[0].word == "but"):
            clause = list(run)
            denied.update(_named(question, [token for token, is_denied in clause if is_denied]))
            asserted = [token for token, is_denied in clause if not is_denied]
            named, said = _named(question, asserted), {token.word for token in asserted}
            if len(named) > 1 and not _THAN.isdisjoint(said):  # "Mars is smaller than Venus" picks Venus.
                asks_for_lesser = not _LESSER.isdisjoint(question.words)
                return [named[asks_for_lesser == _LESSER.isdisjoint(said)]]
            if len(named) > 1 and not said.isdisjoint(("or", "and", "oder", "und", "和")):
                undecided = undecided or named
            elif named:
                return named[:1]
    others = [place for place in range(len(question.options)) if place not in denied]
    return undecided or (others if denied and len(others) == 1 else [])


def _named(question: Question, tokens: list[Token]) -> list[int]:
    """The options that these tokens name, in the order of their first mention."""
    places = (place for token in tokens for place, keys in enumerate(question.options) if token.key in keys)
    return list(dict.fromkeys(places))
