"""Features -> probabilities."""

from collections.abc import Mapping
from typing import Literal, TypeAlias

import numpy as np
from pydantic import Field, FiniteFloat
from scipy.special import expit, softmax

from grm_rerank.records import Array, Record

Form: TypeAlias = Literal["softmax", "logistic"]
# Whether a unit claims something; and whether one that does not is a refusal. Each has a vector of its name.
Sorter: TypeAlias = Literal["claim", "refusal"]


class Linear(Record):
    """A softmax over rival options, or a logistic for each row by itself."""

    form: Form
    weights: dict[str, FiniteFloat]
    bias: FiniteFloat

    def logits(self, features: Mapping[str, Array]) -> Array:
        terms = [weight * features[name].astype(np.float64) for name, weight in self.weights.items()]
        logits: Array = self.bias + np.sum(terms, axis=0)
        return logits

    def probabilities(self, logits: Array) -> Array:
        probabilities: Array = softmax(logits) if self.form == "softmax" else expit(logits)
        return probabilities


class Heads(Record):
    confidence: Linear = Field(repr=False)
    lone_confidence: Linear = Field(repr=False)  # for a unit by itself, whatever its rivals say
    brief_confidence: Linear | None = Field(default=None, repr=False)  # for samples of a few words
    sorters: dict[Sorter, Linear] = Field(default_factory=dict, repr=False)
