"""A calibration's settings, and the steps from examples to a direction: read the states, fit, and certify."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from statistics import mode
from typing import Annotated, Any, Literal, TypeAlias

import numpy as np
from pydantic import Field, NonNegativeInt, PositiveInt

from grm_rerank.direction.direction import Direction, HeldOut, question_hash, without_path
from grm_rerank.errors import GrmError, InputError
from grm_rerank.fit.adapting import Start
from grm_rerank.fit.fitter import Fit, Fitter
from grm_rerank.fit.labelled import (
    Labelled,
    are_solutions,
    check_contrast,
    form_of,
    halves,
    infer_kind,
    label,
    mostly_call,
    mostly_have_context,
    mostly_have_evidence,
    usable,
)
from grm_rerank.fit.solvers import ridge_for
from grm_rerank.fit.sorters import sorters_for
from grm_rerank.fit.stats import Outcomes, auroc, best_error, certify, groups_needed
from grm_rerank.judge.ranking import stopped_early
from grm_rerank.read.reader import Reader
from grm_rerank.read.reading import GATE_SIGNALS, Method, Reading, Readout, Recipe, Signal, layer_at, view_of
from grm_rerank.read.units import Layout
from grm_rerank.records.base import Record
from grm_rerank.records.calls import calls_in
from grm_rerank.records.defaults import MAX_LISTED, Key
from grm_rerank.records.queries import Example, Kind
from grm_rerank.text.keys import key_name, key_named

# "auto" stands for the signals that need no more of the model's layers.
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

Progress: TypeAlias = Callable[[str, int, int], None]


def pieces_signal(examples: Sequence[Example]) -> tuple[Signal, ...]:
    """Give the `pieces` signal if enough of the examples' answers have wrong spans marked."""
    marked = sum(bool(spans) for each in examples for spans in each.wrong_spans or ())
    return ("pieces",) if marked >= _ENOUGH_FOR_PIECES else ()


def for_its_calls(recipe: Recipe, examples: Sequence[Example]) -> Recipe:
    """Give a gate the `calls` signal only if its own examples have enough calls, whatever it started from."""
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
    chooses_layers: bool = False  # Choosing takes hundreds of questions. Among 50, a search finds only noise.

    def makes_a_gate(self, examples: Sequence[Example]) -> bool:
        return self.layout(examples) == "sentences"

    def layout(self, examples: Sequence[Example]) -> Layout:
        """Choose how answers are split into units. If the caller set a method or signals, they are read whole."""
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
        """Give the recipe for a new direction. `grounded` says that the examples have contexts."""
        first, last = (layer_at(fraction, depth) for fraction in _WHITENED_FRACTIONS)
        usual: Sequence[int] = range(first, last + 1)
        if self.method == "paper":
            usual = [layer_at(each, depth) for each in _PAPER_FRACTIONS]
        return Recipe(
            self._layers(depth, usual), self._readouts(kind, grounded), self._signals(kind, grounded)
        )

    def recipe_from(self, start: Direction, kind: Kind, *, grounded: bool = False) -> Recipe:
        """Give the recipe for adapting `start`. It reads the same states, since its vectors fit no others."""
        if self.method != "whitened" or (self.layers and set(self.layers) != set(start.layers)):
            raise InputError(
                "start_from uses its direction's own layers; leave out the method and the layers"
            )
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
        """List the bands of the recipe's layers to try. The band with the least out-of-fold loss wins."""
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


class CertificationError(GrmError):
    """The examples cannot certify `max_error`.

    `direction` is the fit, without a threshold. `best_error` estimates the lowest rate that they can certify.
    """

    def __init__(self, message: str, direction: Direction, best_error: float) -> None:
        super().__init__(message, direction, best_error)  # All in `args`, so that it survives pickling.
        self.direction = direction
        self.best_error = best_error

    def __str__(self) -> str:
        return str(self.args[0])


def no_progress(stage: str, done: int, total: int) -> None:
    """Ignore progress. This is the default, since the library draws no progress bars of its own."""


def find_direction(
    reader: Reader,
    examples: Sequence[Example],
    settings: Settings,
    *,
    key: Key = None,
    progress: Progress = no_progress,
    start: Direction | None = None,
    lender: Direction | None = None,
    weight_of: Callable[[Example], float] = lambda example: 1.0,
    sorted_rows: Sequence[Mapping[str, Any]] = (),
) -> Direction:
    """Fit a direction, adapting `start` if it is given. `weight_of` weighs each example when the heads are fitted.

    The sorters learn from the starter set and from `sorted_rows`, which have the same format. They are not
    fitted at all if `start` or `lender` has sorters for the same states.
    """
    kind = settings.kind or infer_kind(examples)
    recipe = _recipe(settings, examples, kind, reader.model.depth, start)
    if kind == "samples" and key is None:
        key = (key_named(start.key) if start else None) or (None if "votes" in recipe.signals else "auto")
    usual_count = mode(len(example.candidates) for example in examples) if kind == "samples" else 1
    if settings.stop_early:
        if kind != "samples":
            raise InputError(f"stop_early is for samples, and these examples are of kind '{kind}'")
        examples = [stopped_early(example, key) for example in examples]
    learnt = set(start.question_hashes if start else ())
    parts = halves(examples, settings.seed, learnt) if settings.max_error else (examples, [])
    if start and settings.max_error and not parts[1]:
        raise InputError(
            "the direction to start from was fitted on these questions, so none is left to certify it on; "
            "give new ones, or start from nothing"
        )
    form = form_of(examples, kind)
    learn, test = (usable(label(part, kind, key, reader.prepare), form) for part in parts)
    check_contrast(learn, kind, halved=bool(settings.max_error))
    labelled = learn + test

    def read(part: Sequence[Labelled], recipe: Recipe, before: int) -> Iterator[Reading]:
        cases = [each.case for each in part]
        return reader.read(cases, recipe, lambda done: progress("reading", before + done, len(labelled)))

    adapted = Start(start, kind) if start else None
    readings = (reading.settled(adapted.kept if adapted else {}) for reading in read(learn, recipe, 0))
    examples_read = list(zip(learn, readings, strict=True))
    starter_progress = partial(progress, "reading the starter set")
    sorters_at = sorters_for(
        reader, recipe, examples_read, [start, lender], starter_progress, more_rows=sorted_rows
    )
    anchors = adapted.read_anchors(reader, recipe, starter_progress) if adapted else []

    def fitted(choice: Recipe) -> tuple[Recipe, Fitter, Fit]:
        kept = slice(first := recipe.layers.index(choice.layers[0]), first + len(choice.layers))
        ridge = ridge_for(settings.method, recipe)
        fitter = Fitter(kind, form, recipe, ridge, sorters_at(kept), settings.seed, adapted, weight_of)
        cut = [(each, reading.at_layers(kept)) for each, reading in examples_read]
        return choice, fitter, fitter.fit(cut, anchors)

    chosen, fitter, fit = min(map(fitted, settings.choices(recipe)), key=lambda each: each[2].loss)
    direction = Direction(
        heads=dict(fit.heads),
        model=reader.model.name,
        revision=reader.model.revision,
        depth=reader.model.depth,
        kind=kind,
        layout=chosen.layout,
        layers=list(chosen.layers),
        readouts=list(chosen.readouts),
        method=settings.method,
        signals=[each for each in chosen.signals if view_of(each) == "units" or each in fit.vectors],
        n=None if kind == "options" else usual_count,
        key=key_name(key),
        held_out=_held_out(fit.outcomes),
        data=settings.description or f"{len(labelled)} examples of kind '{kind}'",
        started_from=start.data if start else None,
        question_hashes=sorted(learnt.union(map(question_hash, examples))),
        context={"sentences": True, "calls": None}.get(chosen.layout, _have_contexts(labelled)),
        answer_lengths=_usual_lengths(labelled, start),
        number_type=reader.model.number_type,
        stop_early=settings.stop_early,
        made_labels=settings.made_labels,
        vectors=fit.vectors,
        fingerprint=reader.fingerprint(max(chosen.layers)),
    )
    direction = without_path(direction)
    if settings.max_error is None:
        return direction
    pairs = zip(test, read(test, direction.recipe, len(learn)), strict=True)
    tested = fitter.outcomes([fitter.judged(each, fit.vectors) for each in pairs], fit.heads)
    certified = _certified(direction, fit.outcomes, tested, settings.max_error, settings.seed)
    return certified.model_copy(update={"option_counts": _option_counts(test) if kind == "options" else None})


def _recipe(
    settings: Settings, examples: Sequence[Example], kind: Kind, depth: int, start: Direction | None
) -> Recipe:
    if start:
        return for_its_calls(
            settings.recipe_from(start, kind, grounded=mostly_have_context(examples)), examples
        )
    if (layout := settings.layout(examples)) == "sentences":
        return settings.gate_recipe(depth, examples)
    recipe = settings.recipe(kind, depth, grounded=layout == "whole" and mostly_have_context(examples))
    if sum(1 < len(each.candidates) <= MAX_LISTED for each in examples) <= len(examples) / 2:
        recipe = replace(recipe, signals=tuple(each for each in recipe.signals if each != "listed"))
    pieces = pieces_signal(examples) if layout == "steps" else ()
    return replace(recipe, layout=layout, signals=recipe.signals + pieces)


def _have_contexts(labelled: Sequence[Labelled]) -> bool | None:
    """Say whether the examples have contexts, or give None if there are enough both with and without."""
    share = np.mean([each.case.has_passages for each in labelled])
    return None if 0.1 <= share <= 0.9 else bool(share > 0.5)


def _option_counts(labelled: Sequence[Labelled]) -> list[int]:
    return sorted({len(each.case.answers) for each in labelled})


def _usual_lengths(labelled: Sequence[Labelled], start: Direction | None) -> tuple[int, int]:
    own = np.percentile([len(text) for each in labelled for text in each.case.texts], [1, 99])
    lengths = [*own, *((start and start.answer_lengths) or ())]
    return int(min(lengths)), int(max(lengths))


def _held_out(outcomes: Outcomes, threshold: float | None = None) -> HeldOut:
    separation = auroc(outcomes.right, outcomes.confidence)
    return HeldOut(
        questions=len(outcomes.right),
        accuracy=float(np.mean(outcomes.right if outcomes.succeeded is None else outcomes.succeeded)),
        auroc=None if np.isnan(separation) else separation,
        answered=None if threshold is None else float(np.mean(outcomes.confidence >= threshold)),
    )


def _certified(
    direction: Direction, learn: Outcomes, test: Outcomes, max_error: float, seed: int
) -> Direction:
    threshold = certify(learn, test, max_error, seed)
    if threshold is None:
        best = best_error(learn, test, max_error, seed)
        raise CertificationError(
            f"these examples cannot certify max_error={max_error:g}; the best that they can is about {best:g}. "
            f"{len(set(test.groups))} separate questions were held out for the test, and even without a "
            f"mistake {groups_needed(max_error)} of them must be answered. Add examples or raise max_error",
            direction,
            best,
        )
    update = {"threshold": threshold, "max_error": max_error, "held_out": _held_out(test, threshold)}
    return direction.model_copy(update=update)
