"""A reading -> what each unit is, how likely it is to be right, and which unit decides for its text."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import expit

from grm_rerank.direction.direction import Direction
from grm_rerank.direction.heads import Heads, Linear, Sorter
from grm_rerank.judge.features import CEILING, capped, unit_features
from grm_rerank.read.case import Case
from grm_rerank.read.reading import Reading
from grm_rerank.read.units import Unit
from grm_rerank.records.base import Array
from grm_rerank.records.picks import ReplyKind, Sentence
from grm_rerank.text.addresses import invented, linked
from grm_rerank.text.citations import cited_numbers, without_marks_past
from grm_rerank.text.code import json_spans

_DOUBT = 0.2  # A unit with this chance of being a claim is taken for one, and checked.
_WILL_NOT = 0.3  # And a refusal with this chance of being unwilling is never outvoted.
_ANSWERS = 0.3  # A text with less chance of answering the question loses.
_NEVER = -40.0  # a logit
_FOREMOST: tuple[ReplyKind, ...] = (
    "claim",
    "unwilling",
    "refusal",
    "none",
)  # A text is the first that it holds.
_AS_NEAR = 0.1  # in cosine, to the nearest passage


@dataclass(frozen=True)
class Verdicts:
    case: Case  # It knows which of its texts decline.
    reading: Reading  # It has every feature of a unit by itself.
    kinds: list[ReplyKind]  # of each unit

    @classmethod
    def of(
        cls,
        case: Case,
        reading: Reading,
        names: Collection[str],
        sorters: Mapping[Sorter, Linear],
        *,
        is_gate: bool,
    ) -> Self:
        """`reading` has been projected, and `names` are the features that will be wanted."""
        kinds, ceilings = _kinds(reading, sorters), np.full(sum(map(len, reading.units)), np.inf)
        if is_gate:
            for row in _with_invented_addresses(case, reading):
                kinds[row], ceilings[row] = "claim", _NEVER
        elif "relevance" in sorters:
            answers = sorters["relevance"].logits(reading.features)
            best = {place: answers[rows].max() for place, rows in enumerate(reading.rows)}
            if unanswering := {place for place in best if expit(best[place]) < _ANSWERS}:
                case = replace(case, unanswering=unanswering)
            for place in unanswering:
                ceilings[reading.rows[place]] = best[place]
        text_kinds = [min((kinds[row] for row in rows), key=_FOREMOST.index) for rows in reading.rows]
        if set(text_kinds) - {"claim"}:
            case = replace(case, text_kinds=text_kinds)
        return cls(
            case, reading.with_features(unit_features(case, reading, names) | {CEILING: ceilings}), kinds
        )

    @property
    def claims(self) -> list[list[int]]:
        """The rows of each text's."""
        return [[row for row in rows if self.kinds[row] == "claim"] for rows in self.reading.rows]

    def of_texts(self, lone: Linear) -> dict[str, Array]:
        """A text's features are those of its worst claim."""
        features = self.reading.features
        if len(self.kinds) == len(self.case.texts):
            return features
        logits = capped(lone, features)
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
        chances = expit(capped(lone, self.reading.features))
        structures = list(json_spans(text))

        def is_prose(unit: Unit) -> bool:
            return not any(start < unit.end and unit.start < end for start, end in structures)

        found: list[Sentence] = []
        for unit, row in zip(self.reading.units[place], self.reading.rows[place], strict=True):
            kind, written = self.kinds[row], text[unit.start : unit.end]
            is_claim = kind == "claim"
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
                    kind="refusal" if kind == "unwilling" else kind,
                    step=len(found) + 1 if as_steps else None,
                    cited=cited,
                    citation_supported=self._backs(cited, sources, probability >= threshold)
                    if is_claim
                    else None,
                    shown=self._shown(written, cited) if cited and is_prose(unit) else None,
                )
            )
        return found

    def _shown(self, written: str, cited: list[int]) -> str | None:
        if not 0 < (count := self.case.passage_count) <= max(cited):
            return None
        return without_marks_past(written, count, [text for _, text in self.case.background.evidence])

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
        if not (cited and (count := self.case.passage_count)):
            return None
        return is_supported and max(cited) < count and not set(cited).isdisjoint(sources)

    def relevance(self, index: int, sorters: Mapping[Sorter, Linear]) -> float | None:
        """That of the candidate's most relevant claim: the others may well add to it."""
        [place] = self.case.rows_of([index])
        if "relevance" not in sorters or not (claims := self.claims[place]):
            return None
        return float(expit(sorters["relevance"].logits(self.reading.features)[claims].max()))


def verdicts_of(case: Case, reading: Reading, direction: Direction) -> Verdicts:
    is_gate = direction.kind == "single" and bool(direction.context)
    return Verdicts.of(case, reading, direction.lone_confidence.weights, direction.sorters, is_gate=is_gate)


def scores_of(verdicts: Verdicts, heads: Heads) -> Array:
    """Of each text."""
    return verdicts.of_texts(heads.lone_confidence)["score"]


def _kinds(reading: Reading, sorters: Mapping[Sorter, Linear]) -> list[ReplyKind]:
    """Where there is no sorter, a unit is a claim; and one that is no claim is unwilling."""
    certain = np.ones(sum(map(len, reading.units)))
    claims, refuses, will_not = (
        expit(sorters[name].logits(reading.features)) if name in sorters else certain
        for name in ("claim", "refusal", "unwilling")
    )
    return [
        "claim"
        if claim >= _DOUBT
        else "none"
        if refusal < 0.5
        else "unwilling"
        if unwilling >= _WILL_NOT
        else "refusal"
        for claim, refusal, unwilling in zip(claims, refuses, will_not, strict=True)
    ]


def _with_invented_addresses(case: Case, reading: Reading) -> Iterator[int]:
    """The rows of the units that link to an address which no source holds."""
    for text, units, rows in zip(case.texts, reading.units, reading.rows, strict=True):
        for unit, row in zip(units, rows, strict=True):
            if (addresses := linked(text[unit.start : unit.end])) and invented(addresses, case.addresses):
                yield row
