"""Features that count shared words: among the samples, and between an answer and its context."""

import re
from collections.abc import Sequence

import numpy as np
from scipy.sparse import csr_array

from grm_rerank.records import Array

_WORD = re.compile(r"\w+")
_SENTENCE_END = re.compile(r"(?<=[.!?])\s+|[\n。]")
_STEM_LETTERS = 5
_SHORTEST_TOPIC_WORD = 4  # Stands in for a list of stop words, in any language.


def _stems(text: str, shortest: int = 1) -> list[str]:
    words = _WORD.findall(text.casefold())
    return [word[:_STEM_LETTERS] for word in words if len(word) >= shortest or word.isdigit()]


def agreement(texts: Sequence[str], shares: Array) -> Array:
    """A vote that "Charles Darwin" shares with "Darwin": each text's mean Jaccard index with all the samples."""
    vocabulary: dict[str, int] = {}
    places = [
        (row, vocabulary.setdefault(word, len(vocabulary)))
        for row, text in enumerate(texts)
        for word in set(_WORD.findall(text.casefold())) or {text}
    ]
    has_word = csr_array((np.ones(len(places)), tuple(np.array(places).T)))
    common = (has_word @ has_word.T).toarray()
    sizes = common.diagonal()
    agreeing: Array = common / (sizes[:, None] + sizes - common) @ shares
    return agreeing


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
