"""Features -> probabilities."""

from collections.abc import Mapping
from typing import Literal, TypeAlias

import numpy as np
from pydantic import Field, FiniteFloat
from scipy.special import expit, softmax

from grm_rerank.records.base import Array, Record

Form: TypeAlias = Literal["softmax", "softmax_or_none", "logistic"]
# Whether a unit claims something; whether one that does not is a refusal; whether a refusal will not answer, or only
# cannot; and whether a claim answers the question. Each has a vector of its name.
Sorter: TypeAlias = Literal["claim", "refusal", "unwilling", "relevance"]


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


class Heads(Record):
    confidence: Linear = Field(repr=False)
    lone_confidence: Linear = Field(repr=False)  # for a unit by itself, whatever its rivals say
    # The same two, for options that were also read after their list.
    listed_confidence: Linear | None = Field(default=None, repr=False)
    listed_lone_confidence: Linear | None = Field(default=None, repr=False)
    sorters: dict[Sorter, Linear] = Field(default_factory=dict, repr=False)
