"""What the caller asked of a calibration, and what that means for reading the model."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, Literal, TypeAlias

from pydantic import Field, NonNegativeInt, PositiveInt

from grm_rerank.direction.direction import Direction
from grm_rerank.errors import InputError
from grm_rerank.fit.labelled import are_solutions, infer_kind, mostly_call, mostly_have_evidence
from grm_rerank.read.recipe import GATE_SIGNALS, Layout, Method, Readout, Recipe, Signal, layer_at
from grm_rerank.records.base import Record
from grm_rerank.records.examples import Example
from grm_rerank.records.markup import calls_in
from grm_rerank.records.queries import Kind

# "auto" stands for those that cost no depth.
NamedSignal: TypeAlias = Literal["auto", "consensus", "votes", "overlap", "logprob", "lettered", "listed"]

_PAPER_FRACTIONS = (0.6, 0.65, 0.7, 0.75)
_WHITENED_FRACTIONS = (0.55, 0.7)
_GATE_FRACTIONS = (0.5, 0.6, 0.7)
_FRACTIONS_TO_CHOOSE_AMONG = (0.45, 0.5, 0.55, 0.6, 0.65, 0.7)
_LAYERS_IN_A_BAND = 3
_ENOUGH_FOR_PIECES = 200  # answers with wrong spans
_ENOUGH_CALLS = 20
_ENOUGH_BRIEF_ANSWERS, _BRIEF_BYTES = 1_200, 20
_READOUTS: tuple[Readout, ...] = ("last", "mean", "newline")


def pieces_signal(examples: Sequence[Example]) -> tuple[Signal, ...]:
    """If enough of their answers say where they go wrong."""
    marked = sum(bool(spans) for each in examples for spans in each.wrong_spans or ())
    return ("pieces",) if marked >= _ENOUGH_FOR_PIECES else ()


def for_its_calls(recipe: Recipe, examples: Sequence[Example]) -> Recipe:
    """A gate judges calls only if its own examples have enough of them, whatever it started from."""
    if recipe.layout != "sentences":
        return recipe
    count = sum(bool(calls_in(text)) for each in examples if each.tools for text in each.candidates)
    if ("calls" in recipe.signals) == (count >= _ENOUGH_CALLS):
        return recipe
    signals = set(recipe.signals) ^ {"calls"}
    return replace(recipe, signals=tuple(each for each in GATE_SIGNALS if each in signals))


class Settings(Record):
    method: Method = "whitened"
    layers: Annotated[Sequence[PositiveInt], Field(min_length=1)] | None = None
    kind: Kind | None = None
    signals: Sequence[NamedSignal] = ("auto",)
    max_error: Annotated[float, Field(gt=0, lt=1)] | None = None
    seed: NonNegativeInt = 0
    description: str | None = None
    made_labels: bool = False
    stop_early: bool = False
    chooses_layers: bool = False  # It takes hundreds of questions. Among 50, a search finds only noise.

    def makes_a_gate(self, examples: Sequence[Example]) -> bool:
        return self.layout(examples) == "sentences"

    def layout(self, examples: Sequence[Example]) -> Layout:
        """Whoever names a method or signals gets just those."""
        kind = self.kind or infer_kind(examples)
        if self.method != "whitened" or set(self.signals) != {"auto"} or kind == "options":
            return "whole"
        if kind == "single" and (mostly_have_evidence(examples) or mostly_call(examples)):
            return "sentences"
        if mostly_call(examples):
            return "calls"
        return "steps" if are_solutions(examples) else "whole"

    def gate_recipe(self, depth: int, examples: Sequence[Example]) -> Recipe:
        usual = [layer_at(each, depth) for each in _GATE_FRACTIONS]
        brief = sum(
            len(text.encode()) <= _BRIEF_BYTES and text[:1].isalnum()
            for each in examples
            for text in each.candidates
        )
        has_enough = {"pieces": bool(pieces_signal(examples)), "brief": brief >= _ENOUGH_BRIEF_ANSWERS}
        signals = tuple(each for each in GATE_SIGNALS if has_enough.get(each, True))
        return for_its_calls(Recipe(self._layers(depth, usual), _READOUTS, signals, "sentences"), examples)

    def recipe(self, kind: Kind, depth: int, *, grounded: bool = False) -> Recipe:
        """`grounded` says that the examples have contexts."""
        first, last = (layer_at(fraction, depth) for fraction in _WHITENED_FRACTIONS)
        usual: Sequence[int] = range(first, last + 1)
        if self.method == "paper":
            usual = [layer_at(each, depth) for each in _PAPER_FRACTIONS]
        return Recipe(
            self._layers(depth, usual), self._readouts(kind, grounded), self._signals(kind, grounded)
        )

    def recipe_from(self, start: Direction, kind: Kind, *, grounded: bool = False) -> Recipe:
        """Its vectors mean something only for the states that it reads."""
        if self.method != "whitened" or (self.layers and set(self.layers) != set(start.layers)):
            raise InputError("start_from reads what its direction reads; leave out the method and the layers")
        if start.layout != "sentences":
            if start.kind == kind and set(self.signals) == {"auto"}:
                return start.recipe
            signals = tuple(each for each in self._signals(kind, grounded) if each != "listed")
            return replace(start.recipe, signals=signals)
        if kind != "single" or set(self.signals) != {"auto"}:
            raise InputError(
                "a gate judges single answers, and has its own signals; leave out kind and signals"
            )
        return start.recipe

    def choices(self, recipe: Recipe) -> list[Recipe]:
        """Those of its layers among which the least out-of-fold loss chooses."""
        count = len(recipe.layers)
        width = (
            1 if self.method == "paper" else min(_LAYERS_IN_A_BAND, count) if self.chooses_layers else count
        )
        return [replace(recipe, layers=recipe.layers[at : at + width]) for at in range(count - width + 1)]

    def _layers(self, depth: int, usual: Sequence[int]) -> tuple[int, ...]:
        if self.layers and max(self.layers) > depth:
            raise InputError(f"layers must lie from 1 to {depth}, the model's depth, not {max(self.layers)}")
        if self.chooses_layers:
            usual = [layer_at(each, depth) for each in _FRACTIONS_TO_CHOOSE_AMONG]
        return tuple(sorted(set(self.layers or usual)))

    def _readouts(self, kind: Kind, grounded: bool) -> tuple[Readout, ...]:
        if self.method == "paper":
            return ("last",)
        # The question's own states tell whether the context answers it. Options have no use for that.
        return (*_READOUTS, "question_last", "question_mean") if grounded and kind != "options" else _READOUTS

    def _signals(self, kind: Kind, grounded: bool) -> tuple[Signal, ...]:
        free: dict[Signal, bool] = {"consensus": kind == "samples", "overlap": grounded and kind != "options"}
        free["listed"] = kind == "options" and self.method == "whitened"
        signals = [signal for signal, applies in free.items() if applies and "auto" in self.signals]
        signals += [signal for signal in self.signals if signal != "auto"]
        homes = {"votes": "samples", "consensus": "samples", "lettered": "options", "listed": "options"}
        for signal, home in homes.items():
            if signal in self.signals and kind != home:
                raise InputError(
                    f"the {signal} signal is for {home}, and these examples are of kind '{kind}'"
                )
        return tuple(dict.fromkeys(signals))
