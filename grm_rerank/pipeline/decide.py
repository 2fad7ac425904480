"""A reading -> the ranking of a question's answers -> a Pick."""

from dataclasses import dataclass

from grm_rerank.direction.confidence import Confidence, answer_features
from grm_rerank.direction.direction import Direction
from grm_rerank.prompt.case import Case
from grm_rerank.prompt.recipe import Reading
from grm_rerank.records import Kind, Pick, RankedAnswer, checked_threshold
from grm_rerank.text.keys import Key, key_function, key_name, key_named


@dataclass(frozen=True)
class Terms:
    """How a call wants its candidates judged, with the direction's defaults filled in."""

    kind: Kind
    threshold: float | None
    key: Key

    @classmethod
    def of(cls, direction: Direction, kind: Kind | None, threshold: float | None, key: Key) -> "Terms":
        threshold = direction.threshold if threshold is None else checked_threshold(threshold)
        if key is None and kind in (None, direction.kind):
            key = key_named(direction.key)
        key_function(key, direction.kind)  # A wrong name fails now, and not after the sampling.
        return cls(kind or direction.kind, threshold, key)


def lacks_rivals(case: Case, kind: Kind) -> bool:
    """Whether a softmax or a vote would give the only answer 1.0, so that the lone confidence must judge it."""
    return (
        kind != "single" and bool(case.answers) and len(case.answers if kind == "options" else case.rows) == 1
    )


def rank(case: Case, reading: Reading, confidence: Confidence) -> list[RankedAnswer]:
    if not case.answers:
        return []
    speakers, features = answer_features(case, reading, confidence.weights)
    logits = confidence.logits(features)
    probabilities = confidence.probabilities(logits)
    samples = case.query.samples
    return [
        RankedAnswer(
            text=samples[speakers[place]].text,
            index=speakers[place],
            indices=case.answers[place].indices,
            votes=len(case.answers[place].indices),
            score=float(features["score"][place]),
            probability=float(probabilities[place]),
        )
        for place in sorted(
            range(len(logits)), key=lambda place: (case.answers[place].cut_off, -logits[place])
        )
    ]


def is_calibrated(case: Case, direction: Direction, kind: Kind) -> bool:
    return kind == direction.kind and not lacks_rivals(case, kind)


def decide(case: Case, reading: Reading, direction: Direction, terms: Terms) -> Pick:
    calibrated = is_calibrated(case, direction, terms.kind)
    ranking = rank(case, reading, direction.confidence if calibrated else direction.lone_confidence)
    confidence = ranking[0].probability if ranking else 0.0
    winner = ranking[0] if ranking and confidence >= (terms.threshold or 0.0) else None
    labels = case.query.labels
    return Pick(
        answer=winner.text if winner else None,
        index=winner.index if winner else None,
        label=labels[winner.index] if winner and labels else None,
        abstained=winner is None,
        reason=None if winner else "low_confidence" if ranking else "no_candidate",
        confidence=confidence,
        threshold=terms.threshold,
        certified=(
            calibrated
            and direction.threshold is not None
            and terms.threshold == direction.threshold
            and key_name(terms.key) == direction.key
            and direction.n in (None, len(case.rows))
            and not reading.truncated
        ),
        calibrated=calibrated,
        truncated=reading.truncated,
        id=case.query.id,
        ranking=ranking,
    )
