"""What the model gave for one question, and what a direction's vectors make of it."""

from collections.abc import Callable, Iterable, Mapping, Sequence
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
    pieces: list[list[tuple[int, int]]]  # of each unit, in the characters that are read of it
    piece_products: list[Array] = field(default_factory=list)  # of each unit, once they are projected
    nearness: Array | None = None  # of each unit to each piece of the evidence

    @property
    def states(self) -> Array:
        """The units' own, after the part of the context that is most like the answers."""
        return self.parts[0]["units"]

    @property
    def rows(self) -> list[range]:
        """Those of each text."""
        return _runs(map(len, self.units))

    def placed(self, texts: Sequence[str]) -> list[tuple[str, Unit]]:
        """Each row's unit, after the one of these texts that it lies in."""
        return [(text, unit) for text, own in zip(texts, self.units, strict=True) for unit in own]

    def spans(self, view: View) -> list[range]:
        """Those of each unit."""
        return _runs(map(len, self.pieces) if view == "pieces" else [1] * sum(map(len, self.units)))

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
        found = {
            name: [product(name, part[view]) for part in self.parts]
            for name in names
            if (view := view_of(name)) in self.parts[0]
        }
        worst = {name: np.array([self.worst(view_of(name), each) for each in found[name]]) for name in found}
        count = sum(map(len, self.units))
        best = worst["score"].argmax(axis=0) if "score" in worst else np.zeros(count, dtype=int)
        pieces = self.piece_products
        if "pieces" in found:
            pieces = [
                found["pieces"][part][own] for part, own in zip(best, self.spans("pieces"), strict=True)
            ]
        chosen = {name: each[best, np.arange(count)] for name, each in worst.items()}
        return replace(self, parts=[{} for _ in self.parts], piece_products=pieces).with_features(chosen)

    def followed_by(self, more: "Reading") -> "Reading":
        """Both are projected, and of the same one text."""
        nearness = [each for each in (self.nearness, more.nearness) if each is not None]
        return Reading(
            [self.units[0] + more.units[0]],
            {name: np.concatenate([own, more.features[name]]) for name, own in self.features.items()},
            self.truncated or more.truncated,
            more.parts,
            self.pieces + more.pieces,
            self.piece_products + more.piece_products,
            np.concatenate(nearness) if len(nearness) == 2 else None,
        )

    def first(self, count: int) -> "Reading":
        """So many units of the one text of a projected reading."""
        return replace(
            self,
            units=[self.units[0][:count]],
            features={name: own[:count] for name, own in self.features.items()},
            pieces=self.pieces[:count],
            piece_products=self.piece_products[:count],
            nearness=None if self.nearness is None else self.nearness[:count],
        )

    def settled(self, vectors: Mapping[str, Array]) -> "Reading":
        """Without the states that only these vectors read, whose products take their place."""
        done = set(map(view_of, vectors)) - {"units"}
        parts = [{view: each for view, each in part.items() if view not in done} for part in self.parts]
        return replace(self.projected(vectors), parts=parts)

    def with_features(self, features: Mapping[str, Array]) -> "Reading":
        return replace(self, features=self.features | dict(features))


def _runs(lengths: Iterable[int]) -> list[range]:
    return [range(*bounds) for bounds in pairwise(accumulate(lengths, initial=0))]
