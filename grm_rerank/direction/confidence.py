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
from grm_rerank.text.agreement import support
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
    "seconded",
    "weighted_votes",
    "covers_others",
    "confirmed_by_others",
    "log_length",
]

_FEATURES: dict[Signal, tuple[Feature, ...]] = {
    "votes": ("votes", "agreement"),
    "consensus": ("seconded", "weighted_votes", "covers_others", "confirmed_by_others", "log_length"),
    "overlap": ("answer_in_sentence", "question_in_sentence", "question_beside_answer"),
    "logprob": ("logprob", "logprob_per_token"),
    "lettered": ("lettered",),
    "sentences": (),  # They are weighed into the score itself.
}


def features_of(signals: Iterable[Signal]) -> list[Feature]:
    return ["score", *(feature for signal in signals for feature in _FEATURES[signal])]


def lone_signals(signals: Iterable[Signal]) -> tuple[Signal, ...]:
    """Those that mean something for an answer without rivals."""
    return tuple(signal for signal in signals if signal not in ("votes", "consensus", "lettered"))


def answer_features(
    case: Case, reading: Reading, names: Collection[Feature], lone: "Confidence | None" = None
) -> tuple[list[int], dict[str, Array]]:
    """For each distinct answer, the candidate that speaks for it (the best scoring), and its features.

    `lone` weighs each sample's vote.
    """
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
    if "seconded" in names and lone:
        features |= _consensus(case, expit(lone.weights["score"] * scores + lone.bias), rows)
    return speakers, features


def _consensus(case: Case, chances: Array, rows: list[int]) -> dict[str, Array]:
    """What the other samples say of each answer. A share is of one more than there are, so that few prove little."""
    voters, count = case.rows_of(range(len(case.rows))), len(case.rows)
    said = support(case.question, [case.texts[row] for row in voters])
    np.fill_diagonal(said, 0)
    places = [voters.index(row) for row in rows]
    return {
        "seconded": np.array([len(answer.indices) - 1 for answer in case.answers]) / count,
        "weighted_votes": np.array([chances[case.rows_of(answer.indices)].sum() for answer in case.answers])
        / count,
        "covers_others": said.sum(axis=0)[places] / count,
        "confirmed_by_others": said.sum(axis=1)[places] / count,
        "log_length": np.log([len(case.texts[row]) for row in rows]),
    }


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
