"""Features -> probabilities."""

from collections.abc import Mapping
from typing import Literal, TypeAlias

import numpy as np
from pydantic import FiniteFloat
from scipy.special import expit, softmax

from grm_rerank.records.base import Array, Record

Form: TypeAlias = Literal["softmax", "softmax_or_none", "logistic"]
# What a unit is, whether it is right or not. Each has a vector and a head of its name. docs/method.md says what they
# tell apart.
SORTERS = ("claim", "refusal", "unwilling", "advice", "derived", "relevance")


class Linear(Record):
    """A softmax over rival options, in which "none of them" may have a logit of 0; or a logistic for each row."""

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


# Beside the sorters: "confidence" weighs an answer among its rivals, and "lone_confidence" a unit by itself. With
# "listed_" before their names, they do so for options that were also read after their list.
Heads: TypeAlias = Mapping[str, Linear]


def sorters_among(heads: Heads) -> dict[str, Linear]:
    return {name: head for name, head in heads.items() if name in SORTERS}
