"""What the model gave for one question, and what a direction's vectors make of it."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from itertools import accumulate, pairwise

import numpy as np

from grm_rerank.read.recipe import View, view_of
from grm_rerank.read.units import Unit
from grm_rerank.records.base import Array

Views = dict[View, Array]  # Each has spans, readouts, layers, width.


@dataclass(frozen=True)
class Reading:
    """Every feature has a row for each unit of each of the question's texts."""

    units: list[list[Unit]]
    features: dict[str, Array]
    truncated: bool
    parts: list[Views]  # for each part of the context; once they are projected, they are empty
    piece_ends: list[list[int]] = field(default_factory=list)  # in the characters that are read of each unit
    nearness: Array | None = None  # of each unit to each piece of the evidence

    @property
    def states(self) -> Array:
        """The units' own, after the part of the context that is most like the answers."""
        return self.parts[0]["units"]

    @property
    def rows(self) -> list[range]:
        """Those of each text."""
        return _runs(map(len, self.units))

    def spans(self, view: View) -> list[range]:
        """Those of each unit."""
        return _runs(map(len, self.piece_ends) if view == "pieces" else [1] * sum(map(len, self.units)))

    def worst(self, view: View, products: Array) -> Array:
        """Of each unit's spans."""
        return np.minimum.reduceat(products, np.array([each.start for each in self.spans(view)], dtype=int))

    def at_layers(self, kept: slice) -> "Reading":
        parts = [{view: states[:, :, kept] for view, states in part.items()} for part in self.parts]
        return replace(self, parts=parts)

    def projected(self, vectors: Mapping[str, Array]) -> "Reading":
        return self.named(vectors, lambda name, states: np.tensordot(states, vectors[name], axes=3))

    def named(self, names: Iterable[str], product: Callable[[str, Array], Array]) -> "Reading":
        """With each vector's products as a feature. Any part may back a unit, so its best scoring one counts."""
        products = {
            name: np.array([self.worst(view, product(name, part[view])) for part in self.parts])
            for name in names
            if (view := view_of(name)) in self.parts[0]
        }
        best = products["score"].argmax(axis=0) if "score" in products else 0
        chosen = {name: each[best, np.arange(each.shape[1])] for name, each in products.items()}
        return replace(self, parts=[{} for _ in self.parts]).with_features(chosen)

    def settled(self, vectors: Mapping[str, Array]) -> "Reading":
        """Without the states that only these vectors read, whose products take their place."""
        done = set(map(view_of, vectors))
        parts = [{view: each for view, each in part.items() if view not in done} for part in self.parts]
        return replace(self.projected(vectors), parts=parts)

    def with_features(self, features: Mapping[str, Array]) -> "Reading":
        return replace(self, features=self.features | dict(features))


def _runs(lengths: Iterable[int]) -> list[range]:
    return [range(*bounds) for bounds in pairwise(accumulate(lengths, initial=0))]
