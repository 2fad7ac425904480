"""A reading -> what each unit is, how likely it is to be right, and which unit decides for its text."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import expit

from grm_rerank.direction.heads import Heads, Linear, Sorter
from grm_rerank.judge.features import unit_features
from grm_rerank.read.case import Case
from grm_rerank.read.reading import Reading
from grm_rerank.read.units import Unit
from grm_rerank.records.base import Array
from grm_rerank.records.picks import Sentence, SentenceKind
from grm_rerank.text.citations import cited_numbers

_DOUBT = 0.2  # A unit with this chance of being a claim is taken for one, and checked.
_AS_NEAR = 0.1  # in cosine, to the nearest passage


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

    def sentences(
        self, index: int, lone: Linear, threshold: float, *, as_steps: bool = False
    ) -> list[Sentence]:
        """Of the candidate at `index`. One that claims nothing cannot be wrong."""
        [place] = self.case.rows_of([index])
        text, offset = self.case.texts[place], self.case.offset_in(index)
        chances = expit(lone.logits(self.reading.features))
        found: list[Sentence] = []
        for unit, row in zip(self.reading.units[place], self.reading.rows[place], strict=True):
            is_claim, written = self.kinds[row] == "claim", text[unit.start : unit.end]
            probability = float(chances[row]) if is_claim else 1.0
            sources = self._sources(row, unit) if is_claim and not as_steps else []
            cited = [] if as_steps else [number - 1 for number in cited_numbers(written)]
            found.append(
                Sentence(
                    text=written,
                    start=offset + unit.start,
                    end=offset + unit.end,
                    probability=probability,
                    supported=probability >= threshold,
                    passage=sources[0] if sources else None,
                    kind=self.kinds[row],
                    step=len(found) + 1 if as_steps else None,
                    cited=cited,
                    citation_supported=self._backs(cited, sources, probability >= threshold)
                    if is_claim
                    else None,
                )
            )
        return found

    def _sources(self, row: int, unit: Unit) -> list[int | None]:
        """The passage that a claim draws on, and any that are about as near. None is a turn of the chat."""
        passages = [passage for passage, _ in self.case.background.evidence]
        if self.reading.nearness is not None:
            nearness = self.reading.nearness[row]
            return [passages[at] for at in np.argsort(-nearness) if nearness[at] >= nearness.max() - _AS_NEAR]
        if len(passages) == 1:
            return passages
        likeliest = self.case.sources.likeliest(unit.read)
        return [] if likeliest is None else [passages[likeliest]]

    def _backs(self, cited: list[int], sources: list[int | None], is_supported: bool) -> bool | None:
        """Only in a list of passages does a number name one."""
        context = self.case.query.context
        if not (cited and isinstance(context, list) and context):
            return None
        return is_supported and max(cited) < len(context) and not set(cited).isdisjoint(sources)

    def relevance(self, index: int, sorters: Mapping[Sorter, Linear]) -> float | None:
        """That of the candidate's most relevant claim: the others may well add to it."""
        [place] = self.case.rows_of([index])
        if "relevance" not in sorters or not (claims := self.claims[place]):
            return None
        return float(expit(sorters["relevance"].logits(self.reading.features)[claims].max()))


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
