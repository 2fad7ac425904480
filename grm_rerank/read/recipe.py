"""What to read from the model for each answer."""

from dataclasses import dataclass, replace
from typing import Literal, TypeAlias

Method: TypeAlias = Literal["whitened", "paper"]
# An answer is one unit, as it is written or as the calls that it makes; or each sentence or step is one.
Layout: TypeAlias = Literal["whole", "calls", "sentences", "steps"]
Readout: TypeAlias = Literal["last", "mean", "newline", "prompt", "question_last", "question_mean"]
Signal: TypeAlias = Literal[
    "votes",
    "overlap",
    "logprob",
    "lettered",
    "consensus",
    "wording",
    "literals",
    "working",
    "place",
    "calls",
    "brief",
    "pieces",
    "listed",
]
# Which spans of a unit a vector reads: its readouts, every few tokens of it, or its readouts after the options' list.
# The last two are signals too, and each has a vector of its name.
View: TypeAlias = Literal["units", "pieces", "listed"]

GATE_SIGNALS: tuple[Signal, ...] = ("wording", "literals", "working", "place", "calls", "brief", "pieces")

TEMPLATE = "Question: {question}\nAnswer: {candidate}"
CONTEXT_TEMPLATE = "Context: {context}\n"
EMPTY_CONTEXT = "(none)"  # Without the line, a gate's model would go by what it knows.


def layer_at(fraction: float, depth: int) -> int:
    """The `hidden_states` index at a fraction of a model's depth."""
    return max(1, int(fraction * depth + 1e-9))  # 0.7 * 90 is 62.999...


def view_of(vector: str) -> View:
    return "pieces" if vector == "pieces" else "listed" if vector == "listed" else "units"


@dataclass(frozen=True)
class Recipe:
    layers: tuple[int, ...] = ()
    readouts: tuple[Readout, ...] = ()
    signals: tuple[Signal, ...] = ()
    layout: Layout = "whole"

    @property
    def for_the_score(self) -> "Recipe":
        """Without the signals that take more reading than the score does."""
        dear = {*_FROM_THE_HEAD, "listed"}
        return replace(self, signals=tuple(each for each in self.signals if each not in dear))

    @property
    def views(self) -> list[View]:
        return list(dict.fromkeys(map(view_of, ["score", *self.signals])))

    @property
    def piece_tokens(self) -> int:
        return 4 if self.layout == "sentences" else 2

    def readouts_in(self, view: View) -> int:
        return 1 if view == "pieces" else len(self.readouts)

    @property
    def needs_head(self) -> bool:
        """Whether it takes every layer and the LM head."""
        return not _FROM_THE_HEAD.isdisjoint(self.signals)

    @property
    def sorts_units(self) -> bool:
        """Whether the model tells claims from refusals. Otherwise whatever a candidate says is an answer."""
        counts_answers = self.layout == "whole" and "consensus" in self.signals
        return counts_answers or self.layout in ("sentences", "steps")


_FROM_THE_HEAD = {"logprob", "lettered"}
