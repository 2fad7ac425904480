"""Turn a reading into verdicts: each unit's kind, features and chance of being right, and each answer's features."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from itertools import chain
from typing import Literal, Self, TypeAlias

import numpy as np
from scipy.special import expit, log_expit, logsumexp

from grm_rerank.direction.direction import Direction
from grm_rerank.direction.heads import FEATURES, Heads, Linear
from grm_rerank.judge.pointing import doubted, evidence, faults, suspects
from grm_rerank.read.case import Case
from grm_rerank.read.reading import Reading
from grm_rerank.read.units import Form, Unit
from grm_rerank.records.base import Array
from grm_rerank.records.picks import Sentence
from grm_rerank.text.citations import cited_numbers, without_marks_past
from grm_rerank.text.code import json_spans
from grm_rerank.text.keys import conclusions
from grm_rerank.text.sentences import Span
from grm_rerank.text.words import Novelty, containment, likeness, overlaps
from grm_rerank.text.working import sums_in

_UnitKind: TypeAlias = Literal["claim", "unwilling", "refusal", "advice", "none"]
# A unit is of the first kind whose sorters all give it at least this chance. So a doubtful unit is checked as a claim,
# and a refusal that may be unwilling is never outvoted.
_KINDS: dict[_UnitKind, dict[str, float]] = {
    "claim": {"claim": 0.2},
    "unwilling": {"refusal": 0.5, "unwilling": 0.3},
    "refusal": {"refusal": 0.5},
    "advice": {"advice": 0.5},
    "none": {},  # It asks for nothing, so it takes every unit that is left.
}
_KINDS_BY_FORM: dict[Form, _UnitKind] = {"markup": "none", "tool": "claim", "argument": "claim"}
_WITHOUT_A_SORTER = {"claim": 1.0, "refusal": 1.0, "unwilling": 1.0, "advice": 0.0, "derived": 0.0}
_DERIVED = 0.5
_UNVERIFIED = 1.09  # the highest logit for a derived claim without its working, a chance just under 0.75
_ANSWERS = 0.3  # A text with less chance of answering the question loses.
_NEVER = -40.0  # a logit
_AS_NEAR = 0.1  # A passage whose cosine is within this of the nearest one's counts as a source too.

CEILING = "ceiling"  # This feature caps the logit of being right, whatever a head makes of the others.
# The states say far less about a derived claim, so its features count for only this much.
_DERIVED_SAY = 0.4
_BRIEF = 5  # pieces, which make nine tokens


@dataclass(frozen=True)
class Verdicts:
    case: Case  # It knows which of its texts decline.
    reading: Reading  # It has every feature of a unit by itself.
    kinds: list[_UnitKind]  # of each unit
    faults: list[list[Span] | None]  # each unit's invented links and wrong sums

    @classmethod
    def of(cls, case: Case, reading: Reading, names: Collection[str], heads: Heads, *, is_gate: bool) -> Self:
        """Sort a projected reading's units by kind, and compute the features in `names`. It uses only the sorters."""
        placed = reading.placed(case.texts)
        chances = {
            name: expit(heads[name].logits(reading.features))
            if name in heads
            else np.full(len(placed), usual)
            for name, usual in _WITHOUT_A_SORTER.items()
        }
        found = [faults(case, text, unit) if is_gate else None for text, unit in placed]
        # A unit with an invented link or a wrong sum is a claim, whatever the model takes it for.
        kinds = [
            _kind(unit, chances, row) if own is None else "claim"
            for row, ((_, unit), own) in enumerate(zip(placed, found, strict=True))
        ]
        features = unit_features(case, reading, [*names, *["is_worked"] * ("derived" in heads)]) | {
            "is_derived": 1.0 * (chances["derived"] >= _DERIVED)
        }
        ceilings = np.where(features["is_derived"] > features.get("is_worked", 0), _UNVERIFIED, np.inf)
        ceilings[[own is not None for own in found]] = _NEVER
        if not is_gate and "relevance" in heads:
            answers = heads["relevance"].logits(reading.features)
            best = {place: answers[rows].max() for place, rows in enumerate(reading.rows)}
            if unanswering := {place for place in best if expit(best[place]) < _ANSWERS}:
                case = replace(case, unanswering=unanswering)
            for place in unanswering:
                ceilings[reading.rows[place]] = best[place]
        # A text takes the kind of whichever of its units comes first in `_KINDS`.
        foremost = [min((kinds[row] for row in rows), key=list(_KINDS).index) for rows in reading.rows]
        if set(foremost) - {"claim"}:
            case = replace(case, text_kinds=["none" if each == "advice" else each for each in foremost])
        return cls(case, reading.with_features(features | {CEILING: ceilings}), kinds, found)

    @property
    def claims(self) -> list[list[int]]:
        """For each text, the rows of its claims."""
        return [[row for row in rows if self.kinds[row] == "claim"] for rows in self.reading.rows]

    def of_texts(self, lone: Linear) -> dict[str, Array]:
        """Give each text's features, which are those of its worst claim."""
        features = self.reading.features
        if len(self.kinds) == len(self.case.texts):
            return features
        logits = capped(lone, features)
        worst = [
            min(claims or rows, key=logits.__getitem__)
            for claims, rows in zip(self.claims, self.reading.rows, strict=True)
        ]
        return {name: values[worst] for name, values in features.items()}

    def sentences(self, index: int, heads: Heads, threshold: float) -> list[Sentence]:
        """Give the verdict on each unit of the candidate at `index`. A unit that claims nothing cannot be wrong."""
        [place], lone = self.case.rows_of([index]), heads["lone_confidence"]
        text, offset = self.case.texts[place], self.case.offset_in(index)
        chances = expit(capped(lone, self.reading.features))
        found: list[Sentence] = []
        for unit, row in zip(self.reading.units[place], self.reading.rows[place], strict=True):
            kind, written, is_a_step = self.kinds[row], text[unit.start : unit.end], unit.form == "step"
            probability = float(chances[row]) if kind == "claim" else 1.0
            is_supported, is_sourced = probability >= threshold, kind == "claim" and not is_a_step
            sources = self._sources(row, unit) if is_sourced else []
            passages = [self.case.background.evidence[each].passage for each in sources]
            cited = (
                [number - 1 for number in cited_numbers(written)] if unit.form in ("sentence", "cell") else []
            )
            found.append(
                Sentence(
                    text=written,
                    start=offset + unit.start,
                    end=offset + unit.end,
                    probability=probability,
                    supported=is_supported,
                    passage=next(iter(passages), None),
                    kind="refusal" if kind == "unwilling" else kind,
                    step=len(found) + 1 if is_a_step else None,
                    cited=cited,
                    citation_supported=self._backs(cited, passages, is_supported) if is_sourced else None,
                    derived=is_sourced and bool(self.reading.features["is_derived"][row]),
                    suspects=[]
                    if is_supported
                    else suspects(text, unit, self._doubts(row, unit, lone), offset),
                    evidence=evidence(self.case, unit, next(iter(sources), None)) if is_sourced else None,
                    path=unit.path,
                    call=unit.call,
                    label=unit.label.lstrip(),
                    block=unit.block and unit.block.moved(offset),
                    shown=self._shown(written, cited) if cited else None,
                )
            )
        return found

    def _doubts(self, row: int, unit: Unit, lone: Linear) -> list[Span]:
        if (faults := self.faults[row]) is not None:
            return faults
        if not self.reading.piece_products:
            return self.case.sources.new_literals(unit.said)
        return doubted(
            unit, self.reading.pieces[row], lone.weights["pieces"] * self.reading.piece_products[row]
        )

    def _shown(self, written: str, cited: list[int]) -> str | None:
        if not 0 < (count := self.case.passage_count) <= max(cited) or any(json_spans(written)):
            return None
        return without_marks_past(written, count, self.case.background.sources)

    def _sources(self, row: int, unit: Unit) -> list[int]:
        """Give the index in the evidence of the source that a claim draws on, and of any that are about as near."""
        if self.reading.nearness is not None:
            nearness = self.reading.nearness[row]
            return [int(at) for at in np.argsort(-nearness) if nearness[at] >= nearness.max() - _AS_NEAR]
        likeliest = 0 if len(self.case.background.evidence) == 1 else self.case.sources.likeliest(unit.read)
        return [] if likeliest is None else [likeliest]

    def _backs(self, cited: list[int], passages: list[int | None], is_supported: bool) -> bool | None:
        if not (cited and (count := self.case.passage_count)):
            return None
        return is_supported and max(cited) < count and not set(cited).isdisjoint(passages)

    def relevance(self, index: int, heads: Heads) -> float | None:
        """Give the relevance of the candidate's most relevant claim. Its other claims may well just add detail."""
        [place] = self.case.rows_of([index])
        if "relevance" not in heads or not (claims := self.claims[place]):
            return None
        return float(expit(heads["relevance"].logits(self.reading.features)[claims].max()))


def verdicts_of(case: Case, reading: Reading, direction: Direction) -> Verdicts:
    is_gate = direction.kind == "single" and bool(direction.context)
    names = direction.heads["lone_confidence"].weights
    return Verdicts.of(case, reading, names, direction.heads, is_gate=is_gate)


def scores_of(verdicts: Verdicts, heads: Heads) -> Array:
    """Give the score of each text."""
    return verdicts.of_texts(heads["lone_confidence"])["score"]


def _kind(unit: Unit, chances: Mapping[str, Array], row: int) -> _UnitKind:
    return _KINDS_BY_FORM.get(unit.form) or next(
        kind for kind, least in _KINDS.items() if all(chances[name][row] >= least[name] for name in least)
    )


def weighed(features: Mapping[str, Array], name: str) -> Array:
    """Give a feature as a head sees it. An opening of a few words is scored by "brief" in place of "pieces"."""
    is_brief = features.get("is_brief", 0)
    counts = {"brief": is_brief, "pieces": 1 - is_brief}.get(name, 1)
    values: Array = features[name] * counts * np.where(features.get("is_derived", 0) > 0, _DERIVED_SAY, 1.0)
    return values


def capped(head: Linear, features: Mapping[str, Array]) -> Array:
    logits = head.logits({name: weighed(features, name) for name in head.weights})
    least: Array = np.minimum(logits, features.get(CEILING, np.inf))
    return least


def unit_features(case: Case, reading: Reading, names: Collection[str]) -> dict[str, Array]:
    """Compute the features that need no model, with a row for each unit."""
    units = list(chain(*reading.units))
    features = {"is_of_a_call": np.array([unit.call is not None for unit in units], dtype=float)}
    if "is_brief" in names:
        is_short = [
            len(own) <= _BRIEF and not unit.is_structured
            for unit, own in zip(units, reading.pieces, strict=True)
        ]
        features["is_brief"] = (reading.features["place"] == 0) * np.array(is_short, dtype=float)
    said = [unit.said for unit in units]
    if "answer_in_sentence" in names:
        features |= overlaps(case.question, said, case.background.text)
    if Novelty._fields[0] in names:
        table = np.array(list(map(case.sources.novelty, said))).reshape(len(said), len(Novelty._fields))
        features |= dict(zip(Novelty._fields, table.T, strict=True))
    if "new_literal" in names:
        features["new_literal"] = np.array(
            [bool(case.sources.new_literals(each)) for each in said], dtype=float
        )
    if "is_in_a_block" in names:
        features["is_in_a_block"] = np.array([unit.is_structured for unit in units], dtype=float)
    if "is_worked" in names:
        features["is_worked"] = np.array(
            [any(found.is_right for found in sums_in(each)) for each in said], dtype=float
        )
    return features


def answer_features(
    case: Case, own: Mapping[str, Array], names: Collection[str], lone: Linear
) -> tuple[list[int], dict[str, Array]]:
    """Give the best-scoring candidate for each distinct answer, and those candidates' features, a row for each.

    `own` has each text's features by itself, and `lone` weighs each sample's vote.
    """
    count, scores = len(case.rows), own["score"]
    sound, speakers = np.where(own.get(CEILING, 0) < 0, -np.inf, scores), []
    for answer in case.answers:
        # Among replies that claim nothing, the best is the one least likely to hide a claim.
        merits = -own["claim"] if answer.declines and "claim" in own else sound
        speakers.append(answer.contenders[merits[case.rows_of(answer.contenders)].argmax()])
    rows = case.rows_of(speakers)
    features = {name: values[rows] for name, values in own.items()}
    votes = np.array([len(answer.indices) for answer in case.answers])
    features |= {"votes": votes / count}
    if "agreement" in names:
        features["agreement"] = likeness(case.texts)[rows] @ np.bincount(case.rows_of(range(count))) / count
    if "seconded" in names:
        features |= _consensus(case, log_expit(capped(lone, own)))
    return speakers, features


def _consensus(case: Case, log_chances: Array) -> dict[str, Array]:
    """Measure how far the other samples agree with each answer. No feature can fall when the answer gains a vote."""
    alike, found = _echoes(case), []
    claiming = case.rows_of(
        index for answer in case.answers if not answer.declines for index in answer.indices
    )
    for answer in case.answers:
        voters = np.array(case.rows_of(answer.indices))
        rivals = np.array(claiming, dtype=int)[~np.isin(claiming, voters)]
        echoes = alike[np.ix_(voters, rivals)].sum(axis=1).max()
        # A share leaves out the answer's own first sample, so that few samples prove little.
        seconded = (len(voters) - 1) / len(case.rows)
        found.append((seconded, logsumexp(log_chances[voters]), seconded + echoes / len(case.rows)))
    return dict(zip(FEATURES["consensus"], np.array(found).T, strict=True))


def _echoes(case: Case) -> Array:
    """Measure how far each pair of texts agree. Worked solutions are compared by their values, not their wording."""
    alike = containment(case.texts, case.question)
    found = conclusions(case.question, [case.texts[row] for row in case.rows if row is not None], case.key)
    numbers = {each.values: number for number, each in enumerate(found.values())}
    values = np.array([numbers[found[text].values] if text in found else -1 for text in case.texts])
    return np.where(np.outer(values >= 0, values >= 0), values[:, None] == values, alike)
