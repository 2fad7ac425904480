"""A gate's reading -> a score for each answer, and a verdict on each sentence of the best."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit

from grm_rerank.direction.direction import Direction
from grm_rerank.direction.support import claim_log_odds, evidence_of
from grm_rerank.prompt.case import Case
from grm_rerank.prompt.plan import GateReading, Reading
from grm_rerank.records import Array, Sentence
from grm_rerank.text.backing import Evidence


@dataclass(frozen=True)
class Verdicts:
    case: Case
    reading: GateReading
    evidence: Evidence
    log_odds: list[Array]

    def sentences(self, index: int, threshold: float) -> list[Sentence]:
        """Of the candidate at `index`. One that claims nothing cannot be wrong."""
        [row] = self.case.rows_of([index])
        claims, given, judged = (
            self.reading.claims[row],
            self.case.query.samples[index].text,
            self.case.texts[row],
        )
        offset = given.rindex(judged)  # It may follow a reasoning trace.
        sources = [source for source, _ in self.case.background.evidence] or [None]
        verdicts: dict[int, tuple[float, int | None]] = {}
        for claim, log_odds in zip(claims.claims, self.log_odds[row], strict=True):
            place = self.evidence.passage(claims.text[slice(*claim.span)], brief=claims.form != "sentences")
            verdicts[claim.sentence] = float(expit(log_odds)), None if place is None else sources[place]
        found = []
        for place, (start, end) in enumerate(claims.sentences):
            probability, passage = verdicts.get(place, (1.0, None))
            found.append(
                Sentence(
                    text=judged[start:end],
                    start=offset + start,
                    end=offset + end,
                    probability=probability,
                    supported=probability >= threshold,
                    passage=passage,
                )
            )
        return found


def scored(case: Case, reading: Reading, direction: Direction) -> tuple[Reading, Verdicts | None]:
    """A projected reading with a score for each text. For a gate, that is the log-odds of its worst claim."""
    if reading.gate is None or direction.support is None:
        return reading, None
    evidence = evidence_of(case)
    log_odds = claim_log_odds(direction.support, reading.gate, evidence)
    scores = np.array([each.min() for each in log_odds])
    return replace(reading, states=scores), Verdicts(case, reading.gate, evidence, log_odds)
