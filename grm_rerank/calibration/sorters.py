"""Fit the vectors that tell a claim from a pleasantry or a refusal, on the starter set's labelled sentences."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from grm_rerank.calibration.labelled import FOLDS, Read
from grm_rerank.calibration.linear import fit_linear
from grm_rerank.calibration.vector import Rows, fit_vectors, out_of_fold
from grm_rerank.direction.direction import Direction, recipe_of
from grm_rerank.direction.heads import Linear, Sorter
from grm_rerank.errors import ModelError
from grm_rerank.pipeline.reader import Reader
from grm_rerank.prompt.recipe import Layout, Recipe
from grm_rerank.prompt.units import Unit
from grm_rerank.records import Array, Query
from grm_rerank.storage import starter_path

_RIDGE = 0.3
STARTER_FILES = {"sentences": "grounded", "whole": "refusals"}


@dataclass(frozen=True)
class Sorters:
    vectors: dict[str, Array] = field(default_factory=dict)
    heads: dict[Sorter, Linear] = field(default_factory=dict)


@dataclass(frozen=True)
class _Sorted:
    """Units of one question's texts, and the kind of each."""

    texts: list[str]
    states: Array
    kinds: Array


def sorters_for(
    reader: Reader,
    recipe: Recipe,
    examples: Sequence[Read],
    lenders: Sequence[Direction | None],
    progress: Callable[[int, int], None],
) -> Callable[[slice], Sorters]:
    """Those for any band of the recipe's layers. A lender that reads the same states spares the fit."""
    if not recipe.sorts_units:
        return lambda layers: Sorters()
    read = replace(recipe, signals=())
    alike = (
        each for each in lenders if each and each.sorters and replace(recipe_of(each), signals=()) == read
    )
    if lender := next(alike, None):
        return lambda layers: Sorters({name: lender.vectors[name] for name in lender.sorters}, lender.sorters)
    return partial(_fit, _with_known_claims(_read_starter(reader, read, progress), examples, recipe.layout))


def _read_starter(reader: Reader, recipe: Recipe, progress: Callable[[int, int], None]) -> list[_Sorted]:
    rows = [
        (row, query) for row, query in _labelled_rows(STARTER_FILES[recipe.layout]) if reader.can_read(query)
    ]
    if len(rows) < 2 * FOLDS:
        raise ModelError(f"{reader.model.name} reads only {reader.model.window} tokens, too few to calibrate")
    cases = [reader.prepare(query, "single") for _, query in rows]
    readings = reader.read(cases, recipe, lambda done: progress(done, len(cases)))
    return [
        _Sorted(case.texts, reading.states, np.array(_kinds(row, case.texts, reading.units)))
        for (row, _), case, reading in zip(rows, cases, readings, strict=True)
    ]


def _with_known_claims(
    questions: Sequence[_Sorted], examples: Sequence[Read], layout: Layout
) -> list[_Sorted]:
    """And the examples' own claims. Without any, a claim in an unfamiliar sort of text might go unchecked."""
    found, known = list(questions), {text for each in questions for text in each.texts}
    for each, reading in examples:
        # A right answer is no refusal, and a sentence with a wrong span is no pleasantry.
        are_claims = each.right
        if layout == "sentences":
            are_claims = np.concatenate([each.faults(*own) for own in enumerate(reading.units)])
        if are_claims.any() and known.isdisjoint(each.case.texts):
            found.append(
                _Sorted(each.case.texts, reading.states[are_claims], np.full(are_claims.sum(), "claim"))
            )
    return found


def _fit(questions: Sequence[_Sorted], layers: slice) -> Sorters:
    states, kinds = [each.states[:, :, layers] for each in questions], [each.kinds for each in questions]
    sorters = Sorters()
    sorters.vectors["claim"], sorters.heads["claim"] = _sorter("claim", states, kinds)
    if "none" in chain(*kinds):
        others = [(own[of != "claim"], of[of != "claim"]) for own, of in zip(states, kinds, strict=True)]
        sorters.vectors["refusal"], sorters.heads["refusal"] = _sorter("refusal", *zip(*others, strict=True))
    return sorters


def _sorter(name: Sorter, states: Sequence[Array], kinds: Sequence[Array]) -> tuple[Array, Linear]:
    folds = np.arange(len(states)) % FOLDS
    rows = [Rows(own, of == name, np.ones(len(of))) for own, of in zip(states, kinds, strict=True)]
    vectors = fit_vectors(rows, _RIDGE, folds)
    scores = np.concatenate(out_of_fold(states, vectors, folds))
    return vectors[-1], fit_linear({name: scores}, np.concatenate(kinds) == name)[0]


def _labelled_rows(name: str) -> Iterator[tuple[dict[str, Any], Query]]:
    """A row lists its sentences that are no claims, under `none` and `refusal`."""
    for row in map(json.loads, starter_path(name).read_bytes().splitlines()):
        if row.keys() & {"none", "refusal"}:
            yield (
                row,
                Query(question=row["question"], candidates=row["candidates"], context=row.get("context")),
            )


def _kinds(row: Mapping[str, Any], texts: Sequence[str], units: Sequence[Sequence[Unit]]) -> list[str]:
    listed = {sentence: kind for kind in ("none", "refusal") for sentence in row.get(kind, ())}
    return [
        listed.get(text[unit.start : unit.end], "claim")
        for text, own in zip(texts, units, strict=True)
        for unit in own
    ]
