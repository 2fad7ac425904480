"""Verdicts on units -> a question's answers, best first."""

import numpy as np
from scipy.special import expit

from grm_rerank.direction.heads import Heads, Linear
from grm_rerank.judge.features import answer_features
from grm_rerank.judge.verdicts import Verdicts
from grm_rerank.read.case import Case
from grm_rerank.records.base import Array
from grm_rerank.records.picks import RankedAnswer
from grm_rerank.records.queries import Kind

# A majority is large with this share of the votes, and this many more than the runner-up.
_LARGE_SHARE = 0.75
_LARGE_LEAD = 4


def lacks_rivals(case: Case, kind: Kind) -> bool:
    """Whether a softmax or a vote would give the only answer 1.0, so that the lone confidence must judge it."""
    return (
        kind != "single" and bool(case.texts) and len(case.answers if kind == "options" else case.rows) == 1
    )


def head_for(verdicts: Verdicts, heads: Heads, *, alone: bool) -> Linear:
    """`alone` judges each answer as if it had no rivals."""
    if alone:
        return heads.lone_confidence
    return ("listed" in verdicts.reading.features and heads.listed_confidence) or heads.confidence


def rank(verdicts: Verdicts, heads: Heads, *, alone: bool) -> list[RankedAnswer]:
    case, lone, head = verdicts.case, heads.lone_confidence, head_for(verdicts, heads, alone=alone)
    if not case.answers:
        return []
    speakers, features = answer_features(case, verdicts.of_texts(lone), head.weights, lone)
    logits, is_outvoted = head.logits(features), np.zeros(len(speakers), dtype=bool)
    if "seconded" in head.weights and (leader := _large_majority(case)) is not None:
        # On a kind of text that the direction has never seen, a score can be anything.
        logits, is_outvoted = logits.clip(max=logits[leader]), np.arange(len(speakers)) != leader
    probabilities = head.probabilities(logits) * [not answer.declines for answer in case.answers]
    samples = case.query.samples

    def standing(place: int) -> tuple[bool, bool, bool, bool, float]:
        answer = case.answers[place]
        return answer.declines, answer.kind == "none", answer.cut_off, is_outvoted[place], -logits[place]

    return [
        RankedAnswer(
            text=samples[speakers[place]].text,
            index=speakers[place],
            indices=case.answers[place].indices,
            votes=len(case.answers[place].indices),
            score=float(features["score"][place]),
            probability=float(probabilities[place]),
        )
        for place in sorted(range(len(logits)), key=standing)
    ]


def none_is_right(ranking: list[RankedAnswer], heads: Heads, kind: Kind) -> bool:
    """Whether that is likelier than the best option. Only options that were fitted on such questions can tell."""
    if kind != "options" or heads.confidence.form == "softmax":
        return False
    others = ranking if heads.confidence.form == "softmax_or_none" else ranking[:1]
    return 1 - sum(each.probability for each in others) > ranking[0].probability


def passing_alone(verdicts: Verdicts, heads: Heads, threshold: float) -> list[int]:
    """The candidates that reach the threshold, whatever their rivals do."""
    case, lone = verdicts.case, heads.lone_confidence
    head = ("listed" in verdicts.reading.features and heads.listed_lone_confidence) or lone
    chances: Array = expit(head.logits(verdicts.of_texts(lone)))
    claiming = sorted(index for answer in case.answers if not answer.declines for index in answer.indices)
    return [
        index
        for index, row in zip(claiming, case.rows_of(claiming), strict=True)
        if chances[row] >= threshold
    ]


def _large_majority(case: Case) -> int | None:
    votes = [len(answer.indices) * (not (answer.declines or answer.cut_off)) for answer in case.answers]
    first, second, *_ = sorted([*votes, 0], reverse=True)
    return (
        votes.index(first) if first >= _LARGE_SHARE * sum(votes) and first - second >= _LARGE_LEAD else None
    )
