"""Decide: a reading -> a Pick."""

from collections.abc import Callable

from grm_rerank.direction.ranking import among_rivals, rank
from grm_rerank.pipeline.route import Route
from grm_rerank.pipeline.trust import kind_mismatch, why_uncalibrated, why_uncertified
from grm_rerank.pipeline.verdicts import scored
from grm_rerank.prompt.case import Case
from grm_rerank.prompt.plan import Reading
from grm_rerank.records import Pick


def decide(case: Case, route: Route, reading: Reading, number_type: str, warn: Callable[[str], None]) -> Pick:
    direction = route.direction
    reading, verdicts = scored(case, reading, direction)
    lone, rivalled = (
        direction.lone_confidence,
        among_rivals(case, direction.confidence, direction.brief_confidence),
    )
    ranking = rank(case, reading, lone if kind_mismatch(case, route) else rivalled, lone)
    confidence = ranking[0].probability if ranking else 0.0
    api_refused = any(sample.finish_reason == "refusal" for sample in case.query.samples)
    declined = (bool(ranking) or api_refused) and all(answer.declines for answer in case.answers)
    winner = ranking[0] if ranking and not declined and confidence >= (route.threshold or 0.0) else None

    top_text = case.texts[case.rows_of([ranking[0].index])[0]] if ranking else None
    if uncalibrated := why_uncalibrated(case, route, top_text):
        warn(f"the confidence is not calibrated, and only a guide: {uncalibrated}")
    certified = not uncalibrated and direction.threshold is not None
    if certified and (reason := why_uncertified(case, route, number_type, reading)):
        warn(f"the direction's certificate does not cover this call: {reason}")
        certified = False

    labels = case.query.labels
    return Pick(
        answer=winner.text if winner else None,
        index=winner.index if winner else None,
        label=labels[winner.index] if winner and labels else None,
        abstained=winner is None,
        reason=None if winner else "refusal" if declined else "low_confidence" if ranking else "no_candidate",
        confidence=confidence,
        threshold=route.threshold,
        certified=certified,
        calibrated=not uncalibrated,
        truncated=reading.truncated,
        id=case.query.id,
        ranking=ranking,
        task=route.task,
        too_long=case.too_long,
        sentences=verdicts.sentences(ranking[0].index, route.threshold)
        if verdicts and ranking and not declined
        else [],
    )
