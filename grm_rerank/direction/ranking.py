"""A reading -> a question's answers, best first."""

from itertools import accumulate, chain, pairwise

from grm_rerank.direction.confidence import Confidence, answer_features, are_brief
from grm_rerank.prompt.case import Case
from grm_rerank.prompt.plan import Reading
from grm_rerank.records import Kind, RankedAnswer


def lacks_rivals(case: Case, kind: Kind) -> bool:
    """Whether a softmax or a vote would give the only answer 1.0, so that the lone confidence must judge it."""
    return (
        kind != "single" and bool(case.answers) and len(case.answers if kind == "options" else case.rows) == 1
    )


def among_rivals(case: Case, confidence: Confidence, brief: Confidence | None) -> Confidence:
    return brief if brief and are_brief(case) else confidence


def rank(case: Case, reading: Reading, confidence: Confidence, lone: Confidence) -> list[RankedAnswer]:
    if not case.answers:
        return []
    possible, features = answer_features(case, reading, confidence.weights, lone)
    every_logit, candidates = confidence.logits(features), list(chain(*possible))
    bounds = pairwise(accumulate(map(len, possible), initial=0))
    best = [start + int(every_logit[start:stop].argmax()) for start, stop in bounds]
    speakers, logits, scores = [candidates[row] for row in best], every_logit[best], features["score"][best]
    probabilities = confidence.probabilities(logits) * [not answer.declines for answer in case.answers]
    samples = case.query.samples
    return [
        RankedAnswer(
            text=samples[speakers[place]].text,
            index=speakers[place],
            indices=case.answers[place].indices,
            votes=len(case.answers[place].indices),
            score=float(scores[place]),
            probability=float(probabilities[place]),
        )
        for place in sorted(
            range(len(logits)),
            key=lambda place: (case.answers[place].declines, case.answers[place].cut_off, -logits[place]),
        )
    ]
