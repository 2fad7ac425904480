"""Fit the vectors that say what a sentence is, whether right or not, on the starter set."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain, pairwise, product
from typing import Any

import numpy as np

from grm_rerank.direction.direction import Direction, recipe_of
from grm_rerank.direction.heads import Linear, Sorter
from grm_rerank.errors import ModelError
from grm_rerank.files.storage import starter_path
from grm_rerank.fit.labelled import FOLDS, Read
from grm_rerank.fit.linear import fit_linear
from grm_rerank.fit.shipped import starter_examples
from grm_rerank.fit.vector import Rows, fit_vectors, out_of_fold
from grm_rerank.read.reader import Reader
from grm_rerank.read.recipe import Layout, Recipe
from grm_rerank.read.units import Unit
from grm_rerank.records.base import Array
from grm_rerank.records.examples import Example
from grm_rerank.records.queries import Query

_RIDGE = 0.3
_NEIGHBOURS = 4  # Rows that share their texts come in fours.
_TELLS_APART: dict[Sorter, tuple[list[str], list[str]]] = {
    "claim": (["claim", "relevant", "irrelevant"], ["none", "refusal"]),
    "refusal": (["refusal"], ["none"]),
    "relevance": (["relevant"], ["irrelevant"]),
}
STARTER_FILES = {"sentences": "grounded", "whole": "refusals", "steps": "refusals"}


@dataclass(frozen=True)
class Sorters:
    vectors: dict[str, Array] = field(default_factory=dict)
    heads: dict[Sorter, Linear] = field(default_factory=dict)


@dataclass(frozen=True)
class _Sorted:
    """Units of one question's texts, and the kind of each. Some claims are known to be `relevant` or `irrelevant`."""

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
    starter = _read_starter(reader, read, progress)
    return partial(_fit, _with_known_claims(starter, examples, recipe.layout))


def _read_starter(reader: Reader, recipe: Recipe, progress: Callable[[int, int], None]) -> list[_Sorted]:
    rows = [
        (row, query) for row, query in _labelled_rows(STARTER_FILES[recipe.layout]) if reader.can_read(query)
    ]
    if len(rows) < 2 * FOLDS:
        raise ModelError(f"{reader.model.name} reads only {reader.model.window} tokens, too few to calibrate")
    if recipe.layout == "sentences":
        rows += _with_their_neighbours_answers(starter_examples(reader, "grounded"))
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
            are_claims = np.array(
                [bool(spans) for own in enumerate(reading.units) for spans in each.faults(*own)]
            )
        elif layout == "steps":
            are_claims = np.repeat(each.right, list(map(len, reading.units)))
        if are_claims.any() and known.isdisjoint(each.case.texts):
            found.append(
                _Sorted(each.case.texts, reading.states[are_claims], np.full(are_claims.sum(), "claim"))
            )
    return found


def _fit(questions: Sequence[_Sorted], layers: slice) -> Sorters:
    sorters = Sorters()
    for name, (these, those) in _TELLS_APART.items():
        pairs = [(each, np.isin(each.kinds, these + those)) for each in questions]
        labels = [np.isin(each.kinds[kept], these) for each, kept in pairs]
        if len(set(chain(*labels))) == 2:
            states = [each.states[kept][:, :, layers] for each, kept in pairs]
            sorters.vectors[name], sorters.heads[name] = _sorter(name, states, labels)
    return sorters


def _sorter(name: Sorter, states: Sequence[Array], labels: Sequence[Array]) -> tuple[Array, Linear]:
    folds = np.arange(len(states)) // _NEIGHBOURS % FOLDS
    vectors = fit_vectors(
        [Rows(*pair, np.ones(len(pair[1]))) for pair in zip(states, labels, strict=True)], _RIDGE, folds
    )
    scores = np.concatenate(out_of_fold(states, vectors, folds))
    return vectors[-1], fit_linear({name: scores}, np.concatenate(labels))[0]


def _with_their_neighbours_answers(examples: Sequence[Example]) -> Iterator[tuple[dict[str, Any], Query]]:
    """Of two questions on one context, each with its own right answers and with the other's."""
    for pair in pairwise(examples):
        if pair[0].group == pair[1].group and pair[0].context and pair[0].context == pair[1].context:
            for asked, answered in product(pair, repeat=2):
                answers = [answered.candidates[index] for index in answered.correct]
                yield (
                    {"claims": "relevant" if asked is answered else "irrelevant"},
                    asked.prompt.answered_by(answers),
                )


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
        listed.get(text[unit.start : unit.end]) or listed.get(text) or row.get("claims", "claim")
        for text, own in zip(texts, units, strict=True)
        for unit in own
    ]
