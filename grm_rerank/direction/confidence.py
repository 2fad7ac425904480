"""Score and signals -> the probability that an answer is right."""

from collections.abc import Collection, Iterable, Mapping
from typing import Literal, TypeAlias

import numpy as np
from pydantic import FiniteFloat
from scipy.special import expit, softmax

from grm_rerank.prompt.case import Case
from grm_rerank.prompt.plan import Reading
from grm_rerank.prompt.recipe import Signal
from grm_rerank.records import Array, Record
from grm_rerank.text.overlap import agreement, overlaps

Feature: TypeAlias = Literal[
    "score",
    "votes",
    "agreement",
    "answer_in_sentence",
    "question_in_sentence",
    "question_beside_answer",
    "logprob",
    "logprob_per_token",
    "lettered",
]

_FEATURES: dict[Signal, tuple[Feature, ...]] = {
    "votes": ("votes", "agreement"),
    "overlap": ("answer_in_sentence", "question_in_sentence", "question_beside_answer"),
    "logprob": ("logprob", "logprob_per_token"),
    "lettered": ("lettered",),
}


def features_of(signals: Iterable[Signal]) -> list[Feature]:
    return ["score", *(feature for signal in signals for feature in _FEATURES[signal])]


def lone_signals(signals: Iterable[Signal]) -> tuple[Signal, ...]:
    """Those that mean something for an answer without rivals."""
    return tuple(signal for signal in signals if signal not in ("votes", "lettered"))


def answer_features(
    case: Case, reading: Reading, names: Collection[Feature]
) -> tuple[list[int], dict[str, Array]]:
    """For each distinct answer, the candidate that speaks for it (the best scoring), and its features."""
    scores = reading.states
    speakers = [max(answer.contenders, key=lambda index: scores[case.rows[index]]) for answer in case.answers]
    rows = case.rows_of(speakers)
    features = {name: values[rows] for name, values in {"score": scores, **reading.measures}.items()}
    features["votes"] = np.array([len(answer.indices) for answer in case.answers]) / len(case.rows)
    if "agreement" in names:
        shares = np.bincount(case.rows_of(range(len(case.rows)))) / len(case.rows)
        features["agreement"] = agreement(case.texts, shares)[rows]
    if "answer_in_sentence" in names:
        texts = [case.texts[row] for row in rows]
        features |= overlaps(case.question, texts, case.background.text)
    return speakers, features


class Confidence(Record):
    """A linear model: a softmax over rival options, or a logistic for each answer by itself."""

    form: Literal["softmax", "logistic"]
    weights: dict[Feature, FiniteFloat]
    bias: FiniteFloat

    def logits(self, features: Mapping[str, Array]) -> Array:
        terms = [weight * features[name].astype(np.float64) for name, weight in self.weights.items()]
        logits: Array = self.bias + np.sum(terms, axis=0)
        return logits

    def probabilities(self, logits: Array) -> Array:
        probabilities: Array = softmax(logits) if self.form == "softmax" else expit(logits)
        return probabilities
