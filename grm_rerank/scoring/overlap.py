"""The `overlap` signal: whether the sentence that holds the answer is the one that the question is about."""

import re
from collections.abc import Sequence

import numpy as np

from grm_rerank.scoring.recipe import Array

_SENTENCE_END = re.compile(r"(?<=[.!?])\s+|[\n。]")
_STEM_LETTERS = 5
_SHORTEST_TOPIC_WORD = 4  # Stands in for a list of stop words, in any language.


def _stems(text: str, shortest: int = 1) -> list[str]:
    words = re.findall(r"\w+", text.casefold())
    return [word[:_STEM_LETTERS] for word in words if len(word) >= shortest or word.isdigit()]


def overlaps(question: str, answers: Sequence[str], context: str) -> dict[str, Array]:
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
