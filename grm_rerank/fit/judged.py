"""A labelled question that has been read, as the fitter learns from it."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from grm_rerank.fit.labelled import Labelled
from grm_rerank.fit.solvers import Rows
from grm_rerank.judge.verdicts import Verdicts
from grm_rerank.read.reading import View, Views, view_of
from grm_rerank.read.units import Unit
from grm_rerank.records.base import Array
from grm_rerank.text.sentences import Span

_MOST_WRONG_OPTIONS = 25  # A vector learns from at most this many of a question's wrong options.
_PIECES_OF_A_CLAIM = (
    3  # A sound claim gives this many pieces, and a faulty one's pieces weigh as much in all.
)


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

    def with_products(self, name: str, view: View, products: Array) -> "Judged":
        """Add the feature `name`, from the products of that vector with each span of the view."""
        reading = self.verdicts.reading
        if view == "pieces":
            reading = replace(reading, piece_products=[products[own] for own in reading.spans(view)])
        reading = reading.with_features({name: reading.worst(view, products)})
        return replace(self, verdicts=replace(self.verdicts, reading=reading))

    def label(self, index: int) -> float:
        """The chance that this candidate is right."""
        if self.held_at is None:
            return float(self.labelled.is_right(index))
        [place] = self.verdicts.case.rows_of([index])
        return float(self.held_at[self.verdicts.claims[place]].min())

    def rows(self, name: str, expected: float, *, is_whitened: bool) -> Rows:
        """Give the rows to fit vector `name` on. A claim's target is its label less `expected`, or 0 in an anchor."""
        view = view_of(name)
        if self.labelled.case.kind == "options":
            return self._option_rows(self.views[view], is_whitened=is_whitened)
        labels = list(self._pieces() if view == "pieces" else self._claims())
        if name == "brief":
            labels = [each for each in labels if self.verdicts.reading.features["is_brief"][each[0]]]
        rows, right, weights = np.array(labels).reshape(-1, 3).T
        return Rows(self.views[view][rows.astype(int)], (right - expected) * (self.held_at is None), weights)

    def _option_rows(self, states: Array, *, is_whitened: bool) -> Rows:
        """Give the options' rows. Without whitening they are contrasted, or what they share would drown the rest."""
        right = self.labelled.right
        if not is_whitened and 0 < right.mean() < 1:
            return Rows.contrasted(states, right)
        wrong = np.random.default_rng(self.labelled.group).permutation(np.flatnonzero(~right))
        kept = sorted([*np.flatnonzero(right), *wrong[:_MOST_WRONG_OPTIONS]])
        return Rows(states[kept], right[kept], np.ones(len(kept)))

    def _claims(self) -> Iterator[tuple[int, bool, float]]:
        """Yield each claim's row, label and weight. In a wrong text with no marked fault, all share the blame."""
        reading = self.verdicts.reading
        for place, (own, is_right) in enumerate(zip(self.verdicts.claims, self.labelled.right, strict=True)):
            faults = self.labelled.faults(place, reading.units[place])
            faulty = [row for row, spans in zip(reading.rows[place], faults, strict=True) if spans]
            if faulty and self.are_steps:  # A later step may be wrong too, or only follow from the fault.
                own = [row for row in own if row <= faulty[0]]
            elif faulty and self._partings:  # Up to where they part, its right twin has the same states.
                own = [row for row in own if row in faulty or reading.units[0][row].end > self._partings[-1]]
            is_known = bool(is_right or faulty)
            yield from (
                (row, is_known and row not in faulty, 1.0 if is_known else 1 / len(own)) for row in own
            )

    def _pieces(self) -> Iterator[tuple[int, bool, float]]:
        """Yield the row, label and weight of each piece to learn from.

        These are the pieces in which a fault shows, those at the same place in its right twin, and a few of each
        sound claim. A fault shows in only some of its words, so once the pieces have scores, only the worse half count.
        """
        reading, rng = self.verdicts.reading, np.random.default_rng(self.labelled.group)
        if self.labelled.example.wrong_spans is None:
            return
        placed = reading.placed(self.labelled.case.texts)
        faults = [spans for own in enumerate(reading.units) for spans in self.labelled.faults(*own)]
        pieces = reading.spans("pieces")
        for row, is_right, _ in self._claims():
            text, unit = placed[row]
            spans = faults[row]
            if is_right:
                yield from ((at, True, 1.0) for at in rng.permutation(pieces[row])[:_PIECES_OF_A_CLAIM])
                partings = self._partings if self.labelled.right.all() else []
                spans = [
                    (at - unit.start, at - unit.start + 1) for at in partings if unit.start <= at < unit.end
                ]
            shown = _touching(text, unit, reading.pieces[row], spans)
            if not is_right and reading.piece_products:
                shown = shown[np.argsort(reading.piece_products[row][shown])][: max(1, len(shown) // 2)]
            yield from ((pieces[row][at], is_right, _PIECES_OF_A_CLAIM / len(shown)) for at in shown)

    @property
    def _partings(self) -> list[int]:
        """The places where the answer parts from its twins, as offsets into the case's one text."""
        return sorted(at - self.labelled.case.offset_in(0) for at in self.labelled.partings)


def _touching(text: str, unit: Unit, pieces: list[Span], spans: list[Span]) -> Array:
    """Which of a unit's pieces lie in these spans of it, or begin straight after one."""
    if not spans:
        return np.zeros(0, dtype=int)
    places = np.array(unit.places_in(text) or [unit.start]) - unit.start
    starts, ends = np.array(pieces).T - len(unit.label)
    firsts, lasts = (places[each.clip(0, len(places) - 1)] for each in (starts, ends - 1))
    return np.flatnonzero(
        (ends > 0) & np.any([(start <= lasts) & (firsts <= end) for start, end in spans], axis=0)
    )
