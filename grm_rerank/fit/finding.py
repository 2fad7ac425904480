"""From labelled examples to a direction: read the states, fit, and certify."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from statistics import mode
from typing import Any, TypeAlias

import numpy as np

from grm_rerank.direction.direction import Direction, HeldOut, question_hash, without_path
from grm_rerank.errors import GrmError, InputError
from grm_rerank.fit.adapting import Start
from grm_rerank.fit.fitter import Fit, Fitter
from grm_rerank.fit.labelled import (
    Labelled,
    check_contrast,
    form_of,
    halves,
    infer_kind,
    label,
    mostly_have_context,
    usable,
)
from grm_rerank.fit.settings import Settings, for_its_calls, pieces_signal
from grm_rerank.fit.sorters import sorters_for
from grm_rerank.fit.stats.bound import Outcomes, best_error, certify, groups_needed
from grm_rerank.fit.stats.metrics import auroc
from grm_rerank.fit.vector import ridge_for
from grm_rerank.judge.rounds import stopped_early
from grm_rerank.read.reader import Reader
from grm_rerank.read.reading import Reading
from grm_rerank.read.recipe import Recipe, view_of
from grm_rerank.records.defaults import Key
from grm_rerank.records.examples import Example
from grm_rerank.records.limits import MAX_LISTED
from grm_rerank.records.queries import Kind
from grm_rerank.text.keys import key_name, key_named

Progress: TypeAlias = Callable[[str, int, int], None]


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
    """The library draws no bars of its own."""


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
    """`start` is adapted, and `weight_of` counts in the probabilities.

    The sorters learn from the starter set and from `sorted_rows` in its form, unless `lender` has them.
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
    """None if there are enough of both sorts to speak for either."""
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
