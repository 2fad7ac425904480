"""A reading -> what each unit is, how likely it is to be right, and which unit decides for its text."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import expit

from grm_rerank.direction.features import sources_of, unit_features
from grm_rerank.direction.heads import Heads, Linear, Sorter
from grm_rerank.prompt.case import Case
from grm_rerank.prompt.plan import Reading
from grm_rerank.records import Array, Sentence, SentenceKind

_DOUBT = 0.2  # A unit with this chance of being a claim is taken for one, and checked.


@dataclass(frozen=True)
class Verdicts:
    case: Case  # It knows which of its texts decline.
    reading: Reading  # It has every feature of a unit by itself.
    kinds: list[SentenceKind]  # of each unit

    @classmethod
    def of(
        cls, case: Case, reading: Reading, names: Collection[str], sorters: Mapping[Sorter, Linear]
    ) -> Self:
        """`reading` has been projected, and `names` are the features that will be wanted."""
        kinds = _kinds(reading, sorters)
        text_kinds = [_kind_of_all({kinds[row] for row in rows}) for rows in reading.rows]
        if set(text_kinds) - {"claim"}:
            case = replace(case, text_kinds=text_kinds)
        return cls(case, reading.with_features(unit_features(case, reading, names)), kinds)

    @property
    def claims(self) -> list[list[int]]:
        """The rows of each text's."""
        return [[row for row in rows if self.kinds[row] == "claim"] for rows in self.reading.rows]

    def of_texts(self, lone: Linear) -> dict[str, Array]:
        """A text's features are those of its worst claim."""
        features = self.reading.features
        if len(self.kinds) == len(self.case.texts):
            return features
        logits = lone.logits(features)
        worst = [
            min(claims or rows, key=logits.__getitem__)
            for claims, rows in zip(self.claims, self.reading.rows, strict=True)
        ]
        return {name: values[worst] for name, values in features.items()}

    def sentences(self, index: int, lone: Linear, threshold: float) -> list[Sentence]:
        """Of the candidate at `index`. One that claims nothing cannot be wrong."""
        [place] = self.case.rows_of([index])
        text, sources = self.case.texts[place], sources_of(self.case)
        offset = self.case.query.samples[index].text.rindex(text)  # It may follow a reasoning trace.
        chances = expit(lone.logits(self.reading.features))
        passages = [passage for passage, _ in self.case.background.evidence]
        found = []
        for unit, row in zip(self.reading.units[place], self.reading.rows[place], strict=True):
            is_claim = self.kinds[row] == "claim"
            probability = float(chances[row]) if is_claim else 1.0
            source = sources.likeliest(unit.read) if is_claim else None
            found.append(
                Sentence(
                    text=text[unit.start : unit.end],
                    start=offset + unit.start,
                    end=offset + unit.end,
                    probability=probability,
                    supported=probability >= threshold,
                    passage=None if source is None else passages[source],
                    kind=self.kinds[row],
                )
            )
        return found


def verdicts_of(case: Case, reading: Reading, heads: Heads) -> Verdicts:
    return Verdicts.of(case, reading, heads.lone_confidence.weights, heads.sorters)


def scores_of(verdicts: Verdicts, heads: Heads) -> Array:
    """Of each text."""
    return verdicts.of_texts(heads.lone_confidence)["score"]


def _kinds(reading: Reading, sorters: Mapping[Sorter, Linear]) -> list[SentenceKind]:
    """Where there is no sorter, a unit is a claim; and one that is no claim is a refusal."""
    certain = np.ones(sum(map(len, reading.units)))
    claims, refuses = (
        expit(sorters[name].logits(reading.features)) if name in sorters else certain
        for name in ("claim", "refusal")
    )
    return [
        "claim" if claim >= _DOUBT else "refusal" if refusal >= 0.5 else "none"
        for claim, refusal in zip(claims, refuses, strict=True)
    ]


def _kind_of_all(kinds: Collection[SentenceKind]) -> SentenceKind:
    return "claim" if "claim" in kinds else "refusal" if "refusal" in kinds else "none"
