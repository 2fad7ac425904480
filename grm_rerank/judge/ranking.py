"""Rank a question's answers by the verdicts on their units, and say how many more samples are worth drawing."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
from scipy.special import expit

from grm_rerank.direction.heads import Heads, Linear
from grm_rerank.judge.verdicts import Verdicts, answer_features, capped
from grm_rerank.read.case import Case, prepare
from grm_rerank.records.base import Array
from grm_rerank.records.defaults import Key
from grm_rerank.records.picks import RankedAnswer, ReplyKind
from grm_rerank.records.queries import Example, Kind, Prompt, Sample

# A majority is large with this share of the votes, and this many more than the runner-up.
_LARGE_SHARE = 0.75
_LARGE_LEAD = 4
_SURE = 0.5  # the confidence that a claim needs when most samples make no claim

_SURE_LEAD = 3  # votes over the runner-up
_ENOUGH_TO_GIVE_UP = 4  # samples, or half of `n` if that is more


def lacks_rivals(case: Case, kind: Kind) -> bool:
    """Whether a softmax or a vote would give the only answer 1.0, so that the lone confidence must judge it."""
    return (
        kind != "single" and bool(case.texts) and len(case.answers if kind == "options" else case.rows) == 1
    )


def head_for(verdicts: Verdicts, heads: Heads, *, alone: bool) -> Linear:
    """Choose the head that gives the confidence. With `alone`, each answer is judged as if it had no rivals."""
    if alone:
        return heads["lone_confidence"]
    return ("listed" in verdicts.reading.features and heads.get("listed_confidence")) or heads["confidence"]


def rank(verdicts: Verdicts, heads: Heads, *, alone: bool) -> list[RankedAnswer]:
    case, lone, head = verdicts.case, heads["lone_confidence"], head_for(verdicts, heads, alone=alone)
    if not case.answers:
        return []
    speakers, features = answer_features(case, verdicts.of_texts(lone), head.weights, lone)
    logits, is_outvoted = capped(head, features), np.zeros(len(speakers), dtype=bool)
    if "seconded" in head.weights and (leader := _large_majority(case)) is not None:
        # No rival may outscore a large majority: on an unfamiliar kind of text, a score can be anything.
        logits, is_outvoted = logits.clip(max=logits[leader]), np.arange(len(speakers)) != leader
    probabilities = head.probabilities(logits) * [not answer.declines for answer in case.answers]
    samples = case.query.samples

    def standing(place: int) -> tuple[float, ...]:
        if (answer := case.answers[place]).declines:
            return True, -len(answer.indices)
        return False, answer.is_unfinished, is_outvoted[place], -logits[place]

    return [
        RankedAnswer(
            text=samples[speakers[place]].text,
            index=speakers[place],
            indices=case.answers[place].indices,
            votes=len(case.answers[place].indices),
            score=float(features["score"][place]),
            probability=float(probabilities[place]),
            kind=case.answers[place].kind,
        )
        for place in sorted(range(len(logits)), key=standing)
    ]


def votes_by_kind(ranking: Sequence[RankedAnswer], samples: Sequence[Sample]) -> Counter[ReplyKind]:
    """Count the votes for each kind of reply. A sample that its API refused or filtered counts as unwilling."""
    votes = Counter[ReplyKind]({"unwilling": sum(sample.filtered for sample in samples)})
    for each in ranking:
        votes[each.kind] += each.votes
    return votes


def declining(ranking: Sequence[RankedAnswer]) -> set[int]:
    """The indices of the samples that claim nothing."""
    return {index for each in ranking if each.kind != "claim" for index in each.indices}


def decliners_prevail(votes: Counter[ReplyKind], confidence: float, threshold: float | None = None) -> bool:
    """Whether the samples that decline win, for which they must be the majority.

    A sure claim still beats them, unless most of them are unwilling to answer.
    """
    decliners = votes.total() - votes["claim"]
    if decliners <= votes["claim"]:
        return False
    return 2 * votes["unwilling"] > decliners or confidence < max(_SURE, threshold or 0.0)


def none_is_right(ranking: list[RankedAnswer], heads: Heads, kind: Kind) -> bool:
    """Whether "none is right" is likelier than the best option. Only a direction fitted on such questions can tell."""
    if kind != "options" or heads["confidence"].form == "softmax":
        return False
    others = ranking if heads["confidence"].form == "softmax_or_none" else ranking[:1]
    return 1 - sum(each.probability for each in others) > ranking[0].probability


def passing_alone(verdicts: Verdicts, heads: Heads, threshold: float) -> list[int]:
    """The candidates that reach the threshold, whatever their rivals do."""
    case, lone = verdicts.case, heads["lone_confidence"]
    head = ("listed" in verdicts.reading.features and heads.get("listed_lone_confidence")) or lone
    chances: Array = expit(capped(head, verdicts.of_texts(lone)))
    claiming = sorted(index for answer in case.answers if not answer.declines for index in answer.indices)
    return [
        index
        for index, row in zip(claiming, case.rows_of(claiming), strict=True)
        if chances[row] >= threshold
    ]


def _large_majority(case: Case) -> int | None:
    votes = [len(answer.indices) * (not (answer.declines or answer.is_unfinished)) for answer in case.answers]
    first, second, *_ = sorted([*votes, 0], reverse=True)
    return (
        votes.index(first) if first >= _LARGE_SHARE * sum(votes) and first - second >= _LARGE_LEAD else None
    )


def next_round(prompt: Prompt, samples: Sequence[Sample], n: int, key: Key) -> int:
    """Say how many more samples to draw, of at most `n` in all. It is the fewest that could end the sampling."""
    if not samples:
        return min(n, _SURE_LEAD)
    case = prepare(prompt.answered_by(samples), "samples", key or "auto")
    votes = [len(answer.indices) for answer in case.answers if not answer.is_unfinished]
    first, second, *_ = sorted([*votes, 0, 0], reverse=True)
    # While no two agree the model is guessing, and more guesses seldom help.
    most = min(n, max(_ENOUGH_TO_GIVE_UP, n // 2)) if first < 2 else n
    return max(0, min(_SURE_LEAD - (first - second), most - len(samples)))


def stopped_early(example: Example, key: Key) -> Example:
    """Cut an example down to the samples that early stopping would have drawn."""
    samples, drawn = example.query().samples, 0
    while count := next_round(example.prompt, samples[:drawn], len(samples), key):
        drawn += count
    return example.model_copy(
        update={
            "candidates": example.candidates[:drawn],
            "correct": [index for index in example.correct if index < drawn],
            "cut_off": [index for index in example.cut_off if index < drawn],
            "wrong_spans": example.wrong_spans and example.wrong_spans[:drawn],
            "baseline": example.baseline and example.baseline[:drawn],
        }
    )
