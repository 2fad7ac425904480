"""What to read from the model for each answer, and what comes back."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np

from grm_rerank.records import Array

Method: TypeAlias = Literal["whitened", "paper"]
Readout: TypeAlias = Literal["last", "mean", "newline", "prompt", "question_last", "question_mean"]
Signal: TypeAlias = Literal["votes", "overlap", "logprob", "lettered"]

TEMPLATE = "Question: {question}\nAnswer: {candidate}"
CONTEXT_TEMPLATE = "Context: {context}\n"


def layer_at(fraction: float, depth: int) -> int:
    """The `hidden_states` index at a fraction of a model's depth."""
    return max(1, int(fraction * depth + 1e-9))  # 0.7 * 90 is 62.999...


@dataclass(frozen=True)
class Recipe:
    layers: tuple[int, ...] = ()
    readouts: tuple[Readout, ...] = ()
    signals: tuple[Signal, ...] = ()

    @property
    def needs_head(self) -> bool:
        """Whether it takes every layer and the LM head."""
        return "logprob" in self.signals or "lettered" in self.signals


@dataclass(frozen=True)
class Reading:
    """What the model gave for one question. Every array has a row for each of the question's texts."""

    states: Array  # texts, readouts, layers, width; or one number a text, once projected
    measures: dict[str, Array]  # the numbers that the recipe's signals asked for, by name
    truncated: bool

    def projected(self, vector: Array) -> "Reading":
        scores = np.tensordot(self.states, vector, axes=vector.ndim)
        return Reading(scores, self.measures, self.truncated)
