"""From labelled examples to a direction: read the states, fit, and certify."""

import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from statistics import mode
from typing import TypeAlias

import numpy as np

from grm_rerank.calibration.claims import read_answers
from grm_rerank.calibration.fit import Fit, check_contrast, fit, picks
from grm_rerank.calibration.gate import fit_gate
from grm_rerank.calibration.labelled import (
    Labelled,
    are_for_a_gate,
    groups_of,
    halves,
    infer_kind,
    label,
    mostly_have_context,
)
from grm_rerank.calibration.settings import Settings
from grm_rerank.calibration.vector import ridge_for
from grm_rerank.direction.direction import Direction, HeldOut, question_hash, vectors_of, without_path
from grm_rerank.errors import CertificationError, InputError
from grm_rerank.generators.rounds import stopped_early
from grm_rerank.pipeline.reader import Reader
from grm_rerank.pipeline.verdicts import scored
from grm_rerank.prompt.plan import Reading
from grm_rerank.prompt.recipe import Recipe
from grm_rerank.records import Example, Kind
from grm_rerank.stats.bound import Outcomes, best_error, certify, groups_needed
from grm_rerank.stats.metrics import auroc
from grm_rerank.text.keys import Key, key_name

logger = logging.getLogger(__name__)

Progress: TypeAlias = Callable[[str, int, int], None]


def no_progress(stage: str, done: int, total: int) -> None:
    """The library draws no bars of its own."""


def find_direction(
    reader: Reader,
    examples: Sequence[Example],
    settings: Settings,
    *,
    key: Key = None,
    progress: Progress = no_progress,
    weights: Callable[[Example], float] = lambda example: 1.0,  # in a gate's probabilities
) -> Direction:
    kind = settings.kind or infer_kind(examples)
    if kind == "samples" and key is None and "votes" not in settings.signals:
        key = "auto"
    usual_count = mode(len(example.candidates) for example in examples) if kind == "samples" else 1
    if settings.stop_early:
        if kind != "samples":
            raise InputError(f"stop_early is for samples, and these examples are of kind '{kind}'")
        examples = [stopped_early(example, key) for example in examples]
    is_gate = kind == "single" and settings.allows_a_gate and are_for_a_gate(examples)
    depth = reader.model.depth
    recipe = (
        settings.gate_recipe(depth)
        if is_gate
        else settings.recipe(kind, depth, grounded=mostly_have_context(examples))
    )
    if kind == "options" and (odd := [each for each in examples if len(each.correct) != 1]):
        raise InputError(
            f"options have exactly one right candidate, and {odd[0].prompt.question_text!r:.60} has "
            f"{len(odd[0].correct)}; use kind='samples'"
        )
    parts = halves(examples, settings.seed) if settings.max_error else (examples, [])
    prepare = partial(reader.prepare, refusals=recipe.knows_refusals)
    learn, test = (usable(label(part, kind, key, prepare), kind) for part in parts)
    check_contrast(learn, kind, halved=bool(settings.max_error))
    labelled = learn + test

    def read(part: Sequence[Labelled], recipe: Recipe, before: int) -> Iterator[Reading]:
        cases = [each.case for each in part]
        return reader.read(cases, recipe, lambda done: progress("reading", before + done, len(labelled)))

    if is_gate:
        counts = np.array([weights(each.example) for each in learn])
        fitted = fit_gate(read_answers(learn, read(learn, recipe, 0)), counts, settings.seed)
    else:
        recipe, fitted = fit_best(learn, list(read(learn, recipe, 0)), recipe, kind, settings)
    direction = Direction(
        model=reader.model.name,
        revision=reader.model.revision,
        depth=reader.model.depth,
        kind=kind,
        layers=list(recipe.layers),
        readouts=list(recipe.readouts),
        method=settings.method,
        signals=list(recipe.signals),
        confidence=fitted.confidence,
        lone_confidence=fitted.lone_confidence,
        brief_confidence=fitted.brief_confidence,
        n=None if kind == "options" else usual_count,
        key=key_name(key),
        held_out=_held_out(Outcomes(fitted.pick_right, fitted.pick_confidence, groups_of(learn))),
        data=settings.description or f"{len(labelled)} examples of kind '{kind}'",
        question_hashes=sorted({question_hash(example) for example in examples}),
        context=is_gate or _have_contexts(labelled),
        answer_lengths=_usual_lengths(labelled),
        number_type=reader.model.number_type,
        stop_early=settings.stop_early,
        made_labels=settings.made_labels,
        support=fitted.support,
        gate_vectors=fitted.gate_vectors,
        vector=fitted.vector,
        fingerprint=reader.fingerprint(max(recipe.layers)),
    )
    direction = without_path(direction)
    if settings.max_error is None:
        return direction
    projected = (reading.projected(vectors_of(direction)) for reading in read(test, recipe, len(learn)))
    tested = [scored(each.case, reading, direction)[0] for each, reading in zip(test, projected, strict=True)]
    return _certified(
        direction,
        Outcomes(fitted.pick_right, fitted.pick_confidence, groups_of(learn)),
        Outcomes(
            *picks(test, tested, kind, fitted.confidence, fitted.lone_confidence, fitted.brief_confidence),
            groups_of(test),
        ),
        settings.max_error,
        settings.seed,
    ).model_copy(update={"option_counts": _option_counts(test) if kind == "options" else None})


def usable(labelled: Sequence[Labelled], kind: Kind) -> list[Labelled]:
    """Those with something to learn from."""
    kept = [each for each in labelled if not all(answer.declines for answer in each.case.answers)]
    if kind == "options":
        kept = [each for each in kept if each.right.any() and not each.right.all()]
    if len(kept) < len(labelled):
        logger.warning(
            "Left out %d examples with only blank, identical or refusing candidates",
            len(labelled) - len(kept),
        )
    return kept


def fit_best(
    labelled: Sequence[Labelled], readings: Sequence[Reading], recipe: Recipe, kind: Kind, settings: Settings
) -> tuple[Recipe, Fit]:
    """The fit, and what it reads. The paper's method keeps the one layer with the least out-of-fold loss."""
    choices = {recipe: readings}
    if settings.method == "paper":
        choices = {
            replace(recipe, layers=(layer,)): [
                replace(each, states=each.states[:, :, [place]]) for each in readings
            ]
            for place, layer in enumerate(recipe.layers)
        }
    ridge = ridge_for(settings.method, recipe)
    fits = {
        choice: fit(labelled, read, ridge=ridge, kind=kind, signals=recipe.signals, seed=settings.seed)
        for choice, read in choices.items()
    }
    return min(fits.items(), key=lambda item: item[1].loss)


def _have_contexts(labelled: Sequence[Labelled]) -> bool | None:
    """None if there are enough of both sorts to speak for either."""
    share = np.mean([bool(each.case.background.passages) for each in labelled])
    return None if 0.1 <= share <= 0.9 else bool(share > 0.5)


def _option_counts(labelled: Sequence[Labelled]) -> list[int]:
    return sorted({len(each.case.answers) for each in labelled})


def _usual_lengths(labelled: Sequence[Labelled]) -> tuple[int, int]:
    shortest, longest = np.percentile([len(text) for each in labelled for text in each.case.texts], [1, 99])
    return int(shortest), int(longest)


def _held_out(outcomes: Outcomes, threshold: float | None = None) -> HeldOut:
    separation = auroc(outcomes.right, outcomes.confidence)
    return HeldOut(
        questions=len(outcomes.right),
        accuracy=float(outcomes.right.mean()),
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
