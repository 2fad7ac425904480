"""Labelled answers as labelled claims and words: what a gate's vectors are fitted on."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from grm_rerank.calibration.labelled import Labelled
from grm_rerank.direction.support import evidence_of, word_features
from grm_rerank.prompt.claims import Characters, Claims
from grm_rerank.prompt.plan import Reading
from grm_rerank.records import Array


@dataclass(frozen=True)
class ReadAnswer:
    labelled: Labelled
    claims: Claims
    states: Array  # the readouts', each claim's, then each word's; in float16, since there are many
    words: dict[str, Array]
    right: bool
    # How much of the blame each claim and each word bears. Without spans, all of a wrong answer's share it.
    claim_blame: Array
    word_blame: Array

    @property
    def is_located(self) -> bool:
        """Whether it is known which of its claims are wrong."""
        return bool(np.isin(self.claim_blame, (0, 1)).all())

    @property
    def readout_states(self) -> Array:
        return self.states[: -len(self.claim_blame) - len(self.word_blame)]

    @property
    def claim_states(self) -> Array:
        return self.states[len(self.readout_states) : -len(self.word_blame)]

    @property
    def word_states(self) -> Array:
        return self.states[-len(self.word_blame) :]


def read_answers(labelled: Sequence[Labelled], readings: Iterable[Reading]) -> list[ReadAnswer]:
    answers = []
    for each, reading in zip(labelled, readings, strict=True):
        assert reading.gate is not None
        [claims], right = reading.gate.claims, bool(each.right[0])
        spans = claims.as_read(_wrong_spans(each))
        claim_spans = [claim.span for claim in claims.claims]
        word_spans = [word for claim in claims.claims for word in claim.words]
        claim_blame, word_blame = np.zeros(len(claim_spans)), np.zeros(len(word_spans))
        for span in spans:
            claim_blame = np.maximum(claim_blame, _touched(claim_spans, span))
            if (
                touched := _touched(word_spans, span)
            ).any():  # One changed word teaches as much as a long span.
                word_blame = np.maximum(word_blame, touched / touched.sum())
        if not right and not claim_blame.any():
            claim_blame, word_blame = claim_blame + 1 / len(claim_blame), word_blame + 1 / len(word_blame)
        states, words = (
            reading.gate.parts[0][0].astype(np.float16),
            word_features(claims, evidence_of(each.case)),
        )
        answers.append(ReadAnswer(each, claims, states, words, right, claim_blame, word_blame))
    return answers


def _wrong_spans(labelled: Labelled) -> list[Characters]:
    """In the text that is judged, which may follow spaces or a reasoning trace."""
    [given], [spans] = labelled.example.candidates, labelled.example.wrong_spans or [[]]
    offset = given.rindex(labelled.case.texts[0])
    return [(start - offset, end - offset) for start, end in spans]


def _touched(spans: list[Characters], wrong: Characters) -> Array:
    return np.array([start < wrong[1] and wrong[0] < end for start, end in spans], dtype=float)
