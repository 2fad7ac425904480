"""The heads that turn features into probabilities, and the features that each signal gives."""

from collections.abc import Iterable, Mapping
from typing import Literal, TypeAlias

import numpy as np
from pydantic import FiniteFloat
from scipy.special import expit, softmax

from grm_rerank.read.reading import Signal
from grm_rerank.records.base import Array, Record
from grm_rerank.text.words import Novelty

Form: TypeAlias = Literal["softmax", "softmax_or_none", "logistic"]
# A sorter says what kind of unit this is, and not whether it is right. Each has a vector and a head under its name.
# docs/method.md says what they tell apart.
SORTERS = ("claim", "refusal", "unwilling", "advice", "derived", "relevance")

FEATURES: dict[Signal, tuple[str, ...]] = {
    "votes": ("votes", "agreement"),
    "consensus": ("seconded", "weighted_votes", "agreed_with"),
    "overlap": ("answer_in_sentence", "question_in_sentence", "question_beside_answer"),
    "logprob": ("logprob", "logprob_per_token"),
    "lettered": ("lettered",),
    "wording": Novelty._fields,
    "literals": ("new_literal",),
    "working": ("is_derived", "is_worked"),
    "place": ("place", "is_in_a_block"),
    "calls": ("is_of_a_call",),
    "brief": ("is_brief", "brief"),
    "pieces": ("pieces",),
    "listed": ("listed",),
}


class Linear(Record):
    """A linear head: a softmax over rival options, where "none of them" may have logit 0, or a logistic per row."""

    form: Form
    weights: dict[str, FiniteFloat]
    bias: FiniteFloat

    def logits(self, features: Mapping[str, Array]) -> Array:
        terms = [weight * features[name].astype(np.float64) for name, weight in self.weights.items()]
        logits: Array = self.bias + np.sum(terms, axis=0)
        return logits

    def probabilities(self, logits: Array) -> Array:
        rivals = np.append(logits, 0.0 if self.form == "softmax_or_none" else -np.inf)
        probabilities: Array = expit(logits) if self.form == "logistic" else softmax(rivals)[:-1]
        return probabilities


# Besides the sorters, "confidence" weighs an answer among its rivals, and "lone_confidence" weighs a unit by itself.
# Their "listed_" versions do the same for options that were also read after the list of all the options.
Heads: TypeAlias = Mapping[str, Linear]


def sorters_among(heads: Heads) -> dict[str, Linear]:
    return {name: head for name, head in heads.items() if name in SORTERS}


def features_of(signals: Iterable[Signal]) -> list[str]:
    return ["score", *(feature for signal in signals for feature in FEATURES[signal])]


def lone_signals(signals: Iterable[Signal]) -> tuple[Signal, ...]:
    """Keep the signals that mean something for an answer without rivals."""
    return tuple(signal for signal in signals if signal not in ("votes", "consensus", "lettered", "listed"))
