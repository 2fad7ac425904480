"""What to read from the model for each answer, and what comes back."""

from dataclasses import dataclass, replace
from typing import Literal, TypeAlias

Method: TypeAlias = Literal["whitened", "paper"]
Readout: TypeAlias = Literal["last", "mean", "newline", "prompt", "question_last", "question_mean"]
Signal: TypeAlias = Literal["votes", "overlap", "logprob", "lettered", "sentences", "consensus"]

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
    def for_the_score(self) -> "Recipe":
        """Without the signals that only the confidence needs."""
        return replace(self, signals=tuple(signal for signal in self.signals if signal == "sentences"))

    @property
    def knows_refusals(self) -> bool:
        """A direction that was fitted and certified with refusals as answers goes on taking them for answers."""
        return not {"sentences", "consensus"}.isdisjoint(self.signals)

    @property
    def needs_head(self) -> bool:
        """Whether it takes every layer and the LM head."""
        return "logprob" in self.signals or "lettered" in self.signals
