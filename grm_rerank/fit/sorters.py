"""Fit the sorters on the starter set: vectors that say what kind a sentence is, not whether it is right."""

import json
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import pairwise, product
from typing import Any, TypeAlias

import numpy as np

from grm_rerank.direction.direction import Direction
from grm_rerank.direction.heads import Linear
from grm_rerank.errors import ModelError
from grm_rerank.files.storage import starter_path
from grm_rerank.fit.labelled import FOLDS, Read
from grm_rerank.fit.shipped import spread
from grm_rerank.fit.solvers import Rows, fit_linear, fit_vectors, out_of_fold
from grm_rerank.read.reader import Reader
from grm_rerank.read.reading import Recipe
from grm_rerank.read.units import Layout, Unit
from grm_rerank.records.base import Array
from grm_rerank.records.queries import Query

_RIDGE = 0.3
_NEIGHBOURS = 4  # Rows that share their texts come in fours.
_CLAIMS = ["claim", "relevant", "irrelevant"]
_TELLS_APART: dict[str, tuple[list[str], list[str]]] = {
    "claim": ([*_CLAIMS, "derived"], ["none", "advice", "refusal", "unwilling"]),
    "refusal": (["refusal", "unwilling"], ["none", "advice"]),
    "unwilling": (["unwilling"], ["refusal"]),
    "advice": (["advice"], ["none"]),
    "derived": (["derived"], _CLAIMS),
    "relevance": (["relevant"], ["irrelevant"]),
}
_LISTS = {name: name for name in ("none", "advice", "refusal", "unwilling", "derived")} | {
    "unanswering": "irrelevant"
}
REPLIES = "refusals"  # the starter file of whole replies of every kind

_Row: TypeAlias = tuple[Mapping[str, Any], Query]


@dataclass(frozen=True)
class Sorters:
    vectors: dict[str, Array] = field(default_factory=dict)
    heads: dict[str, Linear] = field(default_factory=dict)


@dataclass(frozen=True)
class _Sorted:
    """Units of one question's texts, and the kind of each. Some claims are known to be `relevant` or `irrelevant`."""

    texts: list[str]
    states: Array
    kinds: Array

    @classmethod
    def of(cls, texts: list[str], states: Array, kinds: list[str]) -> "_Sorted":
        """Build one, leaving out the units whose kind is blank."""
        kept = np.array(kinds) != ""
        return cls(texts, states[kept], np.array(kinds)[kept])


def sorters_for(
    reader: Reader,
    recipe: Recipe,
    examples: Sequence[Read],
    lenders: Sequence[Direction | None],
    progress: Callable[[int, int], None],
    *,
    more_rows: Iterable[Mapping[str, Any]] = (),
    most_tokens: float = math.inf,
) -> Callable[[slice], Sorters]:
    """Give a function that fits sorters for a band of layers, or borrows them from a lender with the same states."""
    if not recipe.sorts_units:
        return lambda layers: Sorters()
    if lent := borrowed(recipe, lenders):
        return lambda layers: lent
    rows = _labelled_rows(REPLIES)
    if recipe.layout == "sentences":
        neighbours = _with_their_neighbours_answers(_starter_rows("grounded"))
        rows = [
            *_labelled_rows("grounded"),
            *map(_with_its_query, more_rows),
            *neighbours,
            *_only_refusals(rows),
        ]
    read = _read(reader, recipe, rows, progress, most_tokens)
    return partial(_fit, _with_known_claims(read, examples, recipe.layout))


def borrowed(recipe: Recipe, lenders: Sequence[Direction | None]) -> Sorters | None:
    for lender in filter(None, lenders):
        if "unwilling" in lender.sorters and replace(lender.recipe, signals=()) == replace(
            recipe, signals=()
        ):
            return Sorters({name: lender.vectors[name] for name in lender.sorters}, lender.sorters)
    return None


def unwilling_sorter(
    reader: Reader, recipe: Recipe, progress: Callable[[int, int], None], most_tokens: float = math.inf
) -> Sorters:
    """Fit the `unwilling` sorter, for a direction that already has the others."""
    rows = list(_only_refusals(_labelled_rows(REPLIES)))
    return _fit(_read(reader, recipe, rows, progress, most_tokens), slice(None))


def _read(
    reader: Reader,
    recipe: Recipe,
    rows: Sequence[_Row],
    progress: Callable[[int, int], None],
    most_tokens: float = math.inf,
) -> list[_Sorted]:
    rows, recipe = (
        [(row, query) for row, query in rows if reader.can_read(query)],
        replace(recipe, signals=()),
    )
    if len(rows) < 2 * FOLDS:
        raise ModelError(f"{reader.model.name} reads only {reader.model.window} tokens, too few to calibrate")
    if math.isfinite(most_tokens):  # Many short rows teach more than a few long ones.
        rows = spread(sorted(rows, key=lambda row: row[1].size)[: max(2 * FOLDS, len(rows) * 2 // 3)])
    cases = [reader.prepare(query, "single") for _, query in rows]
    cases = cases[: reader.count_within(cases, recipe, most_tokens)]
    readings = reader.read(cases, recipe, lambda done: progress(done, len(cases)))
    return [
        _Sorted.of(case.texts, reading.states, list(_kinds(row, case.texts, reading.units, recipe.layout)))
        for (row, _), case, reading in zip(rows, cases, readings, strict=False)
    ]


def _with_known_claims(
    questions: Sequence[_Sorted], examples: Sequence[Read], layout: Layout
) -> list[_Sorted]:
    """Add the examples' own claims. Without any, a claim in an unfamiliar sort of text might go unchecked."""
    found, known = list(questions), {text for each in questions for text in each.texts}
    for each, reading in examples:
        # A right answer is no refusal, and a sentence with a wrong span is no pleasantry.
        if layout == "sentences":
            kinds = [
                "claim" if spans else "" for own in enumerate(reading.units) for spans in each.faults(*own)
            ]
        else:
            pairs = zip(reading.units, each.right, strict=True)
            kinds = [
                kind if is_right else "" for units, is_right in pairs for kind in _of_an_answer(len(units))
            ]
        if any(kinds) and known.isdisjoint(each.case.texts):
            found.append(_Sorted.of(each.case.texts, reading.states, kinds))
    return found


def _fit(questions: Sequence[_Sorted], layers: slice) -> Sorters:
    sorters = Sorters()
    for name, (these, those) in _TELLS_APART.items():
        pairs = [(each, np.isin(each.kinds, these + those)) for each in questions]
        labels = [np.isin(each.kinds[kept], these) for each, kept in pairs]
        folds = np.arange(len(labels)) // _NEIGHBOURS % FOLDS
        # No fold may take all of either sort.
        if all(
            len({fold for fold, own in zip(folds, labels, strict=True) if sort in own}) > 1
            for sort in (True, False)
        ):
            states = [each.states[kept][:, :, layers] for each, kept in pairs]
            sorters.vectors[name], sorters.heads[name] = _sorter(name, states, labels, folds)
    return sorters


def _sorter(
    name: str, states: Sequence[Array], labels: Sequence[Array], folds: Array
) -> tuple[Array, Linear]:
    vectors = fit_vectors(
        [Rows(*pair, np.ones(len(pair[1]))) for pair in zip(states, labels, strict=True)], _RIDGE, folds
    )
    scores = np.concatenate(out_of_fold(states, vectors, folds))
    return vectors[-1], fit_linear({name: scores}, np.concatenate(labels))[0]


def _with_their_neighbours_answers(rows: Sequence[_Row]) -> Iterator[_Row]:
    """Give each of two questions on one context its own right answers as relevant, and the other's as irrelevant."""
    for pair in pairwise(rows):
        (one, _), (other, _) = pair
        if one["group"] == other["group"] and one.get("context") and one["context"] == other.get("context"):
            for (asked, query), (answered, _) in product(pair, repeat=2):
                answers = [answered["candidates"][index] for index in answered["correct"]]
                claims = "relevant" if asked is answered else "irrelevant"
                yield {**answered, "claims": claims}, query.answered_by(answers)


def _starter_rows(name: str) -> list[_Row]:
    return [_with_its_query(json.loads(line)) for line in starter_path(name).read_bytes().splitlines()]


def _labelled_rows(name: str) -> list[_Row]:
    """Give the starter rows that list, by kind, their sentences or replies that are not plain answers."""
    return [(row, query) for row, query in _starter_rows(name) if row.keys() & _LISTS.keys()]


def _with_its_query(row: Mapping[str, Any]) -> _Row:
    return row, Query(
        question=row["question"],
        candidates=row["candidates"],
        context=row.get("context"),
        tools=row.get("tools"),
    )


def _only_refusals(rows: Iterable[_Row]) -> Iterator[_Row]:
    for row, query in rows:
        if refusals := [*row.get("refusal", ()), *row.get("unwilling", ())]:
            yield row, query.answered_by(refusals)


def _kinds(
    row: Mapping[str, Any], texts: Sequence[str], units: Sequence[Sequence[Unit]], layout: Layout
) -> Iterator[str]:
    listed = {text: kind for name, kind in _LISTS.items() for text in row.get(name, ())}
    seen = set[str]()
    for text, own in zip(texts, units, strict=True):
        usual = [row.get("claims", "claim")] * len(own) if layout == "sentences" else _of_an_answer(len(own))
        for unit, kind in zip(own, usual, strict=True):
            # Twins begin alike, and the same states would teach nothing more.
            is_skipped = unit.form == "markup" or (layout == "sentences" and text[: unit.end] in seen)
            seen.add(text[: unit.end])
            names = (text[unit.start : unit.end], unit.read, text)
            yield "" if is_skipped else next((listed[name] for name in names if name in listed), kind)


def _of_an_answer(units: int) -> list[str]:
    """Give the kinds of an answer's units. Only the last step of a solution is known to answer the question."""
    return ["claim"] * (units - 1) + ["relevant"]
