"""Adapt a direction only as far as new examples justify, and only for inputs that are like them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import expit

from grm_rerank.direction.direction import Direction
from grm_rerank.direction.heads import Form, Linear
from grm_rerank.fit.judged import Judged
from grm_rerank.fit.labelled import Read, label
from grm_rerank.fit.shipped import starter_examples
from grm_rerank.fit.solvers import unit
from grm_rerank.judge.verdicts import capped
from grm_rerank.read.reader import Reader
from grm_rerank.read.reading import Recipe
from grm_rerank.records.base import Array
from grm_rerank.records.queries import Kind

_ANCHOR_EVERY = 17  # Every 17th starter row is an anchor, which makes some 5,000 tokens.
_EARLIER = "earlier "  # This goes before the name of each of the starting direction's vectors.


def summed(
    parts: Mapping[str, Array], weights: Mapping[str, float], questions: Sequence[Judged]
) -> tuple[Array, float, list[Judged]]:
    """Give the vectors' weighted sum at unit length, its length before scaling, and the questions scored by it."""
    total = np.sum([weights[name] * each for name, each in parts.items()], axis=0)
    length = float(np.linalg.norm(total))
    summing = Linear(form="logistic", weights={name: weights[name] / length for name in parts}, bias=0)
    scored = [
        each.with_feature("score", summing.logits(each.verdicts.reading.features)) for each in questions
    ]
    return unit(total), length, scored


@dataclass(frozen=True)
class Start:
    direction: Direction
    kind: Kind  # of the new examples

    @cached_property
    def vectors(self) -> dict[str, Array]:
        """The start's vectors that score a unit, renamed so that they do not clash with the new vector."""
        own = self.direction
        return {
            _EARLIER + name: vector
            for name, vector in own.vectors.items()
            if name not in own.sorters and name not in self.kept
        }

    @cached_property
    def kept(self) -> dict[str, Array]:
        """The vectors of the start's signals. They took far more examples than feedback has, so they are kept."""
        return {
            name: vector for name, vector in self.direction.vectors.items() if name in self.direction.signals
        }

    def head(self, form: Form = "logistic") -> Linear | None:
        """Give the start's head, if it has this form and was fitted on the same kind of examples."""
        head = self.direction.heads["confidence" if self.kind == "options" else "lone_confidence"]
        if self.direction.kind != self.kind or head.form != form:
            return None
        weights = {_EARLIER + name if name == "score" else name: each for name, each in head.weights.items()}
        return head.model_copy(update={"weights": weights})

    def read_anchors(
        self, reader: Reader, recipe: Recipe, progress: Callable[[int, int], None]
    ) -> list[Read]:
        """Read part of the starter set as anchors, so that what a gate learns of one subject moves no others."""
        if not (self.head() and recipe.layout == "sentences"):
            return []
        labelled = label(
            starter_examples(reader, "grounded")[::_ANCHOR_EVERY], "single", None, reader.prepare
        )
        readings = reader.read(
            [each.case for each in labelled], recipe, lambda done: progress(done, len(labelled))
        )
        return [(each, reading.settled(self.kept)) for each, reading in zip(labelled, readings, strict=True)]

    def chances(self, question: Judged) -> Array:
        """Give the start's probability for each unit. Anchors are only read if the start has a head."""
        head = self.head()
        assert head is not None
        chances: Array = expit(capped(head, question.verdicts.reading.features))
        return chances

    def joined(
        self, vector: Array, head: Linear, questions: Sequence[Judged]
    ) -> tuple[Array, Linear, list[Judged]]:
        """Merge the old vectors and the new one by `head`'s weights. Give the vector, its head and the questions."""
        parts = self.vectors | {"score": vector}
        total, length, scored = summed(parts, head.weights, questions)
        others = {name: weight for name, weight in head.weights.items() if name not in parts}
        return total, head.model_copy(update={"weights": {"score": length} | others}), scored

    def other_heads(self, questions: Sequence[Judged], form: Form) -> list[Linear | None]:
        """Give the start's `confidence` head and its two for listed options, rescaled to the merged scores."""
        own = self.direction
        if not self.head(form):
            return [None] * 3
        features = [each.verdicts.reading.features for each in questions]
        joined, before = (
            np.concatenate([each[name] for each in features]) for name in ("score", *self.vectors)
        )
        slope, offset = np.polyfit(joined, before, 1).tolist()

        def moved(head: Linear) -> Linear:
            weight = head.weights["score"]
            return Linear(
                form=head.form,
                weights=head.weights | {"score": slope * weight},
                bias=head.bias + offset * weight,
            )

        heads = map(own.heads.get, ("confidence", "listed_confidence", "listed_lone_confidence"))
        return [head and moved(head) for head in heads]
