"""What to read from the model for a question, what it gave, and what a direction's vectors make of that."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate, pairwise
from typing import Literal, TypeAlias

import numpy as np

from grm_rerank.read.units import Layout, Unit
from grm_rerank.records.base import Array

Method: TypeAlias = Literal["whitened", "paper"]
Readout: TypeAlias = Literal["last", "mean", "newline", "prompt", "question_last", "question_mean"]
Signal: TypeAlias = Literal[
    "votes",
    "overlap",
    "logprob",
    "lettered",
    "consensus",
    "wording",
    "literals",
    "working",
    "place",
    "calls",
    "brief",
    "pieces",
    "listed",
]
# A view is the spans of a unit that a vector reads: its readouts, its pieces, or its readouts after the options' list.
# The last two are signals too, and each has a vector of its name.
View: TypeAlias = Literal["units", "pieces", "listed"]

GATE_SIGNALS: tuple[Signal, ...] = ("wording", "literals", "working", "place", "calls", "brief", "pieces")

TEMPLATE = "Question: {question}\nAnswer: {candidate}"
CONTEXT_TEMPLATE = "Context: {context}\n"
EMPTY_CONTEXT = "(none)"  # Without a context line, a gate's model would go by what it knows.

Views = dict[View, Array]  # Each array's shape is (spans, readouts, layers, width).


def layer_at(fraction: float, depth: int) -> int:
    """The `hidden_states` index at a fraction of a model's depth."""
    return max(1, int(fraction * depth + 1e-9))  # 0.7 * 90 is 62.999...


def view_of(vector: str) -> View:
    return "pieces" if vector == "pieces" else "listed" if vector == "listed" else "units"


@dataclass(frozen=True)
class Recipe:
    layers: tuple[int, ...] = ()
    readouts: tuple[Readout, ...] = ()
    signals: tuple[Signal, ...] = ()
    layout: Layout = "whole"

    @property
    def for_the_score(self) -> "Recipe":
        """This recipe without the signals that take more reading than the score does."""
        dear = {*_FROM_THE_HEAD, "listed"}
        return replace(self, signals=tuple(each for each in self.signals if each not in dear))

    @property
    def views(self) -> list[View]:
        return list(dict.fromkeys(map(view_of, ["score", *self.signals])))

    @property
    def piece_tokens(self) -> int:
        return 4 if self.layout == "sentences" else 2

    def readouts_in(self, view: View) -> int:
        return 1 if view == "pieces" else len(self.readouts)

    @property
    def needs_head(self) -> bool:
        """Whether reading it needs every layer and the LM head."""
        return not _FROM_THE_HEAD.isdisjoint(self.signals)

    @property
    def sorts_units(self) -> bool:
        """Whether the model tells claims from refusals. Otherwise whatever a candidate says is an answer."""
        counts_answers = self.layout == "whole" and "consensus" in self.signals
        return counts_answers or self.layout in ("sentences", "steps")


_FROM_THE_HEAD = {"logprob", "lettered"}


@dataclass(frozen=True)
class Reading:
    """What was read for one question. Every feature has a row for each unit of each of its texts."""

    units: list[list[Unit]]
    features: dict[str, Array]
    truncated: bool
    parts: list[Views]  # the states for each part of the context, which are emptied by projecting
    pieces: list[list[tuple[int, int]]]  # the spans of each unit's pieces, in `unit.read`
    piece_products: list[Array] = field(default_factory=list)  # each unit's, after projecting
    nearness: Array | None = None  # of each unit to each piece of the evidence

    @property
    def states(self) -> Array:
        """The units' states, as read after the part of the context that is most like the answers."""
        return self.parts[0]["units"]

    @property
    def rows(self) -> list[range]:
        """For each text, the rows of its units."""
        return _runs(map(len, self.units))

    def placed(self, texts: Sequence[str]) -> list[tuple[str, Unit]]:
        """Give a (text, unit) pair for each row."""
        return [(text, unit) for text, own in zip(texts, self.units, strict=True) for unit in own]

    def spans(self, view: View) -> list[range]:
        """For each unit, the indices of its spans in this view."""
        return _runs(map(len, self.pieces) if view == "pieces" else [1] * sum(map(len, self.units)))

    def worst(self, view: View, products: Array) -> Array:
        """Give the lowest product among each unit's spans."""
        return np.minimum.reduceat(products, np.array([each.start for each in self.spans(view)], dtype=int))

    def at_layers(self, kept: slice) -> "Reading":
        parts = [{view: states[:, :, kept] for view, states in part.items()} for part in self.parts]
        return replace(self, parts=parts)

    def projected(self, vectors: Mapping[str, Array]) -> "Reading":
        return self.named(vectors, lambda name, states: np.tensordot(states, vectors[name], axes=3))

    def named(self, names: Iterable[str], product: Callable[[str, Array], Array]) -> "Reading":
        """Add each vector's products as a feature. Any part of the context may back a unit, so its best part counts."""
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
        """Append the reading of more units. Both readings must be projected, and of the same single text."""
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
        """Keep the first `count` units. The reading must be projected, and of a single text."""
        return replace(
            self,
            units=[self.units[0][:count]],
            features={name: own[:count] for name, own in self.features.items()},
            pieces=self.pieces[:count],
            piece_products=self.piece_products[:count],
            nearness=None if self.nearness is None else self.nearness[:count],
        )

    def settled(self, vectors: Mapping[str, Array]) -> "Reading":
        """Project on these vectors, and drop the states that only they read. Their products take the states' place."""
        done = set(map(view_of, vectors)) - {"units"}
        parts = [{view: each for view, each in part.items() if view not in done} for part in self.parts]
        return replace(self.projected(vectors), parts=parts)

    def with_features(self, features: Mapping[str, Array]) -> "Reading":
        return replace(self, features=self.features | dict(features))


def _runs(lengths: Iterable[int]) -> list[range]:
    return [range(*bounds) for bounds in pairwise(accumulate(lengths, initial=0))]
