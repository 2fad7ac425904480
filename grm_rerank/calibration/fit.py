"""Fit a vector and its confidence models, the latter on out-of-fold scores alone."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain, compress
from typing import Literal

import numpy as np

from grm_rerank.calibration.labelled import FOLDS, Labelled, assign_folds
from grm_rerank.calibration.linear import fit_linear
from grm_rerank.calibration.vector import fit_vector
from grm_rerank.direction.confidence import (
    Confidence,
    Feature,
    answer_features,
    are_brief,
    features_of,
    lone_signals,
)
from grm_rerank.direction.ranking import among_rivals, lacks_rivals, rank
from grm_rerank.direction.support import Support
from grm_rerank.errors import InputError
from grm_rerank.prompt.plan import Reading
from grm_rerank.prompt.recipe import Signal
from grm_rerank.records import Array, Kind

_ENOUGH_FOR_A_MODEL = 50  # questions


@dataclass(frozen=True)
class Fit:
    vector: Array
    confidence: Confidence
    lone_confidence: Confidence
    # Out of fold, for each question:
    pick_right: Array
    pick_confidence: Array
    loss: float
    support: Support | None = None
    gate_vectors: Array | None = None
    brief_confidence: Confidence | None = None


def check_contrast(labelled: Sequence[Labelled], kind: Kind, *, halved: bool) -> None:
    """Every fold's training part must hold right and wrong answers."""
    where = " in the half that max_error leaves for fitting" if halved else ""
    with_right = len({each.group for each in labelled if each.right.any()})
    with_wrong = len({each.group for each in labelled if not each.right.all()})
    if (groups := len({each.group for each in labelled})) < FOLDS:
        raise InputError(
            f"too few examples: calibration needs at least {FOLDS} separate questions"
            f"{', each with a right and a wrong option' * (kind == 'options')}, and about 50 to work well; "
            f"there are {groups}{where} (those that share a group, context or question count once)"
        )
    if min(with_right, with_wrong) < 2:
        raise InputError(
            "nothing to contrast: calibration needs right and wrong answers, each in at least 2 separate "
            f"questions, and {with_right} have a right one and {with_wrong} a wrong one{where}"
        )


def fit(
    labelled: Sequence[Labelled],
    readings: Sequence[Reading],
    *,
    ridge: float | None,
    kind: Kind,
    signals: Sequence[Signal],
    seed: int,
) -> Fit:
    rights = [each.right for each in labelled]

    def fit_on(members: Array) -> tuple[Array, float]:
        """The vector, and the mean score of its own training states."""
        states = [readings[member].states for member in members]
        vector = fit_vector(states, [rights[member] for member in members], ridge, contrast=kind == "options")
        return vector, float(np.concatenate([readings[m].projected(vector).states for m in members]).mean())

    vector, centre = fit_on(np.arange(len(labelled)))
    folds = assign_folds(labelled, seed)
    scored = list(readings)
    for fold in range(FOLDS):
        fold_vector, fold_centre = fit_on(np.flatnonzero(folds != fold))
        for member in np.flatnonzero(folds == fold).tolist():
            reading = readings[member].projected(fold_vector)
            # Each fit has its own zero. Moving them all to the final one's lets the folds compare.
            scored[member] = replace(reading, states=reading.states - fold_centre + centre)

    form: Literal["softmax", "logistic"] = "softmax" if kind == "options" else "logistic"
    lone, _ = _fit_confidence(labelled, scored, features_of(lone_signals(signals)), "logistic")
    fits = [
        _fit_confidence(
            list(compress(labelled, part)), list(compress(scored, part)), features_of(signals), form, lone
        )
        for part in _by_length(labelled, signals)
    ]
    confidence, brief = fits[0][0], fits[1][0] if len(fits) > 1 else None
    loss = sum(loss for _, loss in fits) / len(labelled)
    return Fit(
        vector,
        confidence,
        lone,
        *picks(labelled, scored, kind, confidence, lone, brief),
        loss,
        brief_confidence=brief,
    )


def _by_length(labelled: Sequence[Labelled], signals: Sequence[Signal]) -> list[Array]:
    """Agreement means one thing among sentences and another among a few words. With enough, each gets a model."""
    brief = np.array([are_brief(each.case) for each in labelled])
    if "consensus" in signals and min(brief.sum(), (~brief).sum()) >= _ENOUGH_FOR_A_MODEL:
        return [~brief, brief]
    return [np.ones(len(labelled), dtype=bool)]


def picks(
    labelled: Sequence[Labelled],
    scored: Sequence[Reading],
    kind: Kind,
    confidence: Confidence,
    lone: Confidence,
    brief: Confidence | None = None,
) -> tuple[Array, Array]:
    """Whether each question's pick is right, and its confidence."""
    tops = [
        rank(
            each.case,
            reading,
            lone if lacks_rivals(each.case, kind) else among_rivals(each.case, confidence, brief),
            lone,
        )[0]
        for each, reading in zip(labelled, scored, strict=True)
    ]
    right = [each.is_right(top.index) for each, top in zip(labelled, tops, strict=True)]
    return np.array(right, dtype=bool), np.array([top.probability for top in tops])


def _fit_confidence(
    labelled: Sequence[Labelled],
    scored: Sequence[Reading],
    names: Sequence[Feature],
    form: Literal["softmax", "logistic"],
    lone: Confidence | None = None,
) -> tuple[Confidence, float]:
    """Maximum likelihood with a weak prior, and the loss that it reaches."""
    tables, labels = [], []
    for each, reading in zip(labelled, scored, strict=True):
        speakers, features = answer_features(each.case, reading, names, lone)
        tables.append(np.column_stack([features[name] for name in names]).astype(np.float64))
        labels += [each.is_right(index) for index in chain(*speakers)]
    signs = [
        int(name == "score") for name in names
    ]  # A higher score is better, whatever a few examples suggest.
    sizes = [len(table) for table in tables] if form == "softmax" else None
    weights, bias, loss = fit_linear(np.concatenate(tables), np.array(labels), signs, sizes=sizes)
    return Confidence(form=form, weights=dict(zip(names, weights.tolist(), strict=True)), bias=bias), loss
