"""What to read from the model for each answer."""

from dataclasses import dataclass, replace
from typing import Literal, TypeAlias

Method: TypeAlias = Literal["whitened", "paper"]
Layout: TypeAlias = Literal["whole", "sentences"]  # An answer is one unit, or each of its sentences is.
Readout: TypeAlias = Literal["last", "mean", "newline", "prompt", "question_last", "question_mean"]
Signal: TypeAlias = Literal["votes", "overlap", "logprob", "lettered", "consensus", "wording", "tally"]

TEMPLATE = "Question: {question}\nAnswer: {candidate}"
CONTEXT_TEMPLATE = "Context: {context}\n"
EMPTY_CONTEXT = "(none)"  # Without the line, a gate's model would go by what it knows.


def layer_at(fraction: float, depth: int) -> int:
    """The `hidden_states` index at a fraction of a model's depth."""
    return max(1, int(fraction * depth + 1e-9))  # 0.7 * 90 is 62.999...


@dataclass(frozen=True)
class Recipe:
    layers: tuple[int, ...] = ()
    readouts: tuple[Readout, ...] = ()
    signals: tuple[Signal, ...] = ()
    layout: Layout = "whole"

    @property
    def for_the_score(self) -> "Recipe":
        """Without the signals that take more reading than the score does."""
        return replace(self, signals=tuple(each for each in self.signals if each not in _FROM_THE_HEAD))

    @property
    def needs_head(self) -> bool:
        """Whether it takes every layer and the LM head."""
        return not _FROM_THE_HEAD.isdisjoint(self.signals)

    @property
    def sorts_units(self) -> bool:
        """Whether the model tells claims from refusals. Otherwise whatever a candidate says is an answer."""
        return self.layout == "sentences" or not {"consensus", "tally"}.isdisjoint(self.signals)


_FROM_THE_HEAD = {"logprob", "lettered"}
