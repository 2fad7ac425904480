"""A labelled question that has been read, as the fitter learns from it."""

from dataclasses import dataclass, replace
from itertools import chain

import numpy as np

from grm_rerank.calibration.labelled import Labelled
from grm_rerank.calibration.vector import Rows
from grm_rerank.direction.verdicts import Verdicts
from grm_rerank.records import Array


@dataclass(frozen=True)
class Judged:
    labelled: Labelled
    verdicts: Verdicts
    states: Array
    # For an anchor, the probability that each unit is to keep, whatever its label.
    held_at: Array | None = None

    def with_scores(self, scores: Array) -> "Judged":
        reading = self.verdicts.reading.with_features({"score": scores})
        return replace(self, verdicts=replace(self.verdicts, reading=reading))

    def label(self, index: int) -> float:
        """The chance that this candidate is right."""
        if self.held_at is None:
            return float(self.labelled.is_right(index))
        [place] = self.verdicts.case.rows_of([index])
        return float(self.held_at[self.verdicts.claims[place]].min())

    def rows(self, expected: float) -> Rows:
        """One for each claim. Where a wrong text does not say which is at fault, its claims share the blame.

        A target is what a claim's label adds to the `expected` probability. An anchor's adds nothing.
        """
        labelled, claims = self.labelled, self.verdicts.claims
        if labelled.case.kind == "options":
            return Rows.contrasted(self.states, labelled.right)
        reading, rows = self.verdicts.reading, list(chain(*claims))
        right, weights = [], []
        for place, (own, is_right) in enumerate(zip(claims, labelled.right, strict=True)):
            faults = dict(zip(reading.rows[place], labelled.faults(place, reading.units[place]), strict=True))
            is_known = is_right or any(faults.values())
            right += [is_known and not faults[row] for row in own]
            weights += [1.0 if is_known else 1 / len(own) for _ in own]
        targets = (np.array(right) - expected) * (self.held_at is None)
        return Rows(self.states[rows], targets, np.array(weights))
