"""A labelled question that has been read, as the fitter learns from it."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import compress

import numpy as np

from grm_rerank.fit.labelled import Labelled
from grm_rerank.fit.vector import Rows
from grm_rerank.judge.verdicts import Verdicts
from grm_rerank.read.reading import Views
from grm_rerank.read.recipe import View
from grm_rerank.records.base import Array

_MOST_WRONG_OPTIONS = 25  # of a question, which a vector learns from
_PIECES_OF_A_CLAIM = 3  # that a sound one gives, and that a faulty one weighs


@dataclass(frozen=True)
class Judged:
    labelled: Labelled
    verdicts: Verdicts
    views: Views  # the states that vectors are to be fitted on
    are_steps: bool
    # For an anchor, the probability that each unit is to keep, whatever its label.
    held_at: Array | None = None

    def with_feature(self, name: str, values: Array) -> "Judged":
        reading = self.verdicts.reading.with_features({name: values})
        return replace(self, verdicts=replace(self.verdicts, reading=reading))

    def label(self, index: int) -> float:
        """The chance that this candidate is right."""
        if self.held_at is None:
            return float(self.labelled.is_right(index))
        [place] = self.verdicts.case.rows_of([index])
        return float(self.held_at[self.verdicts.claims[place]].min())

    def rows(self, view: View, expected: float, *, is_whitened: bool) -> Rows:
        """A target is what a label adds to the `expected` probability. An anchor's adds nothing."""
        if self.labelled.case.kind == "options":
            return self._option_rows(self.views[view], is_whitened=is_whitened)
        labels = list(self._pieces() if view == "pieces" else self._claims())
        rows, right, weights = np.array(labels).reshape(-1, 3).T
        return Rows(self.views[view][rows.astype(int)], (right - expected) * (self.held_at is None), weights)

    def _option_rows(self, states: Array, *, is_whitened: bool) -> Rows:
        """Without whitening, what the options of a question have in common would drown their differences."""
        right = self.labelled.right
        if not is_whitened and 0 < right.mean() < 1:
            return Rows.contrasted(states, right)
        wrong = np.random.default_rng(self.labelled.group).permutation(np.flatnonzero(~right))
        kept = sorted([*np.flatnonzero(right), *wrong[:_MOST_WRONG_OPTIONS]])
        return Rows(states[kept], right[kept], np.ones(len(kept)))

    def _claims(self) -> Iterator[tuple[int, bool, float]]:
        """Where a wrong text does not say which claim is at fault, they share the blame."""
        reading = self.verdicts.reading
        for place, (own, is_right) in enumerate(zip(self.verdicts.claims, self.labelled.right, strict=True)):
            faults = self.labelled.faults(place, reading.units[place])
            faulty = [row for row, spans in zip(reading.rows[place], faults, strict=True) if spans]
            if faulty and self.are_steps:  # A later one may be wrong too, or only follow from it.
                own = [row for row in own if row <= faulty[0]]
            is_known = bool(is_right or faulty)
            yield from (
                (row, is_known and row not in faulty, 1.0 if is_known else 1 / len(own)) for row in own
            )

    def _pieces(self) -> Iterator[tuple[int, bool, float]]:
        """Those in which a fault shows, which is up to a token after it; and a few of each sound claim."""
        reading, rng = self.verdicts.reading, np.random.default_rng(self.labelled.group)
        if self.labelled.example.wrong_spans is None:
            return
        faults = [spans for own in enumerate(reading.units) for spans in self.labelled.faults(*own)]
        pieces = reading.spans("pieces")
        for row, is_right, _ in self._claims():
            ends = np.array(reading.piece_ends[row])
            starts = np.append(0, ends[:-1])
            if is_right:
                yield from ((at, True, 1.0) for at in rng.permutation(pieces[row])[:_PIECES_OF_A_CLAIM])
            elif faults[row]:
                shown = np.any([(start < ends) & (starts <= end) for start, end in faults[row]], axis=0)
                yield from (
                    (at, False, _PIECES_OF_A_CLAIM / shown.sum()) for at in compress(pieces[row], shown)
                )
