"""What the caller asked of a calibration, and what that means for reading the model."""

from collections.abc import Sequence
from typing import Annotated, Literal

from pydantic import Field, NonNegativeInt, PositiveInt

from grm_rerank.errors import InputError
from grm_rerank.prompt.recipe import Method, Readout, Recipe, Signal, layer_at
from grm_rerank.records import Kind, Record

_PAPER_FRACTIONS = (0.6, 0.65, 0.7, 0.75)
_WHITENED_FRACTIONS = (0.55, 0.7)
_GATE_FRACTIONS = (0.5, 0.6, 0.7)


class Settings(Record):
    method: Method = "whitened"
    layers: Annotated[Sequence[PositiveInt], Field(min_length=1)] | None = None
    kind: Kind | None = None
    signals: Sequence[Literal[Signal, "auto"]] = ("auto",)  # "auto" stands for those that cost no depth
    max_error: Annotated[float, Field(gt=0, lt=1)] | None = None
    seed: NonNegativeInt = 0
    description: str | None = None
    made_labels: bool = False
    stop_early: bool = False

    def gate_recipe(self, depth: int) -> Recipe:
        layers = (
            self._layers(depth)
            if self.layers
            else sorted({layer_at(each, depth) for each in _GATE_FRACTIONS})
        )
        return Recipe(tuple(layers), self._readouts("single", grounded=True), ("sentences",))

    @property
    def allows_a_gate(self) -> bool:
        """Whoever names a method or signals gets just those."""
        return self.method == "whitened" and set(self.signals) == {"auto"}

    def recipe(self, kind: Kind, depth: int, *, grounded: bool = False) -> Recipe:
        """`grounded` says that the examples have contexts."""
        return Recipe(self._layers(depth), self._readouts(kind, grounded), self._signals(kind, grounded))

    def _layers(self, depth: int) -> tuple[int, ...]:
        """For the paper's method, those that it will choose among."""
        if self.layers and max(self.layers) > depth:
            raise InputError(f"layers must lie from 1 to {depth}, the model's depth, not {max(self.layers)}")
        first, last = (layer_at(fraction, depth) for fraction in _WHITENED_FRACTIONS)
        usual = (
            [layer_at(each, depth) for each in _PAPER_FRACTIONS]
            if self.method == "paper"
            else range(first, last + 1)
        )
        return tuple(sorted(set(self.layers or usual)))

    def _readouts(self, kind: Kind, grounded: bool) -> tuple[Readout, ...]:
        if self.method == "paper":
            return ("last",)
        # The question's own states tell whether the context answers it. Options have no use for that.
        if grounded and kind != "options":
            return ("last", "mean", "newline", "question_last", "question_mean")
        return ("last", "mean", "newline")

    def _signals(self, kind: Kind, grounded: bool) -> tuple[Signal, ...]:
        free: dict[Signal, bool] = {"consensus": kind == "samples", "overlap": grounded and kind != "options"}
        signals = [signal for signal, applies in free.items() if applies and "auto" in self.signals]
        signals += [signal for signal in self.signals if signal != "auto"]
        for signal, home in (("votes", "samples"), ("consensus", "samples"), ("lettered", "options")):
            if signal in self.signals and kind != home:
                raise InputError(
                    f"the {signal} signal is for {home}, and these examples are of kind '{kind}'"
                )
        if "sentences" in signals:
            raise InputError(
                "the sentences signal cannot be named: 'auto' takes it for sentences with contexts"
            )
        return tuple(dict.fromkeys(signals))
