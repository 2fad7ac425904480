"""Verdicts on units -> a question's answers, best first."""

from itertools import accumulate, chain, pairwise

from grm_rerank.direction.features import answer_features, are_brief
from grm_rerank.direction.heads import Heads, Linear
from grm_rerank.direction.verdicts import Verdicts
from grm_rerank.prompt.case import Case
from grm_rerank.records import Kind, RankedAnswer


def lacks_rivals(case: Case, kind: Kind) -> bool:
    """Whether a softmax or a vote would give the only answer 1.0, so that the lone confidence must judge it."""
    return (
        kind != "single" and bool(case.texts) and len(case.answers if kind == "options" else case.rows) == 1
    )


def rank(verdicts: Verdicts, heads: Heads, *, alone: bool) -> list[RankedAnswer]:
    """`alone` judges each answer as if it had no rivals."""
    case, lone = verdicts.case, heads.lone_confidence
    if not case.answers:
        return []
    head = lone if alone else _among_rivals(case, heads)
    possible, features = answer_features(case, verdicts.of_texts(lone), head.weights, lone)
    every_logit, candidates = head.logits(features), list(chain(*possible))
    bounds = pairwise(accumulate(map(len, possible), initial=0))
    best = [start + int(every_logit[start:stop].argmax()) for start, stop in bounds]
    speakers, logits, scores = [candidates[row] for row in best], every_logit[best], features["score"][best]
    probabilities = head.probabilities(logits) * [not answer.declines for answer in case.answers]
    samples = case.query.samples

    def standing(place: int) -> tuple[bool, bool, bool, float]:
        answer = case.answers[place]
        return answer.declines, answer.kind == "none", answer.cut_off, -logits[place]

    return [
        RankedAnswer(
            text=samples[speakers[place]].text,
            index=speakers[place],
            indices=case.answers[place].indices,
            votes=len(case.answers[place].indices),
            score=float(scores[place]),
            probability=float(probabilities[place]),
        )
        for place in sorted(range(len(logits)), key=standing)
    ]


def _among_rivals(case: Case, heads: Heads) -> Linear:
    return heads.brief_confidence if heads.brief_confidence and are_brief(case) else heads.confidence
