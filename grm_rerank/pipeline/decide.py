"""Decide: a reading -> a Pick."""

from collections.abc import Callable

from grm_rerank.direction.ranking import among_rivals, rank
from grm_rerank.pipeline.route import Route
from grm_rerank.pipeline.trust import kind_mismatch, why_uncalibrated, why_uncertified, why_void
from grm_rerank.pipeline.verdicts import scored
from grm_rerank.prompt.case import Case
from grm_rerank.prompt.plan import Reading
from grm_rerank.records import Pick, RankedAnswer, Reason


def applied_threshold(case: Case, route: Route) -> tuple[float | None, str | None]:
    """The threshold, or else why the direction's own cannot stand in for the caller's, and nothing passes."""
    void = why_void(case, route) if route.terms.threshold is None else None
    return None if void else route.threshold, void


def decide(case: Case, route: Route, reading: Reading, number_type: str, warn: Callable[[str], None]) -> Pick:
    direction = route.direction
    reading, verdicts = scored(case, reading, direction)
    lone, rivalled = (
        direction.lone_confidence,
        among_rivals(case, direction.confidence, direction.brief_confidence),
    )
    ranking = rank(case, reading, lone if kind_mismatch(case, route) else rivalled, lone)
    threshold, void = applied_threshold(case, route)
    reason = _why_abstain(case, ranking, threshold, is_void=bool(void))
    winner = None if reason else ranking[0]

    judged = case.texts[case.rows_of([ranking[0].index])[0]] if ranking else None
    uncalibrated = why_uncalibrated(case, route, judged)
    certifiable = not uncalibrated and direction.threshold is not None
    uncertified = why_uncertified(case, route, number_type, reading) if certifiable else None
    notices = _notices(route, void, uncalibrated, uncertified)
    for notice in notices:
        warn(notice)

    answer, labels = winner.text if winner else None, case.query.labels
    if route.is_gate and answer and answer.strip() != judged:  # A trace is not judged, so it must not go on.
        answer = judged
    has_verdicts = reason in (None, "low_confidence")
    return Pick(
        answer=answer,
        index=winner.index if winner else None,
        label=labels[winner.index] if winner and labels else None,
        abstained=winner is None,
        reason=reason,
        confidence=ranking[0].probability if ranking else 0.0,
        threshold=threshold,
        certified=certifiable and not uncertified,
        calibrated=not uncalibrated,
        truncated=reading.truncated,
        id=case.query.id,
        ranking=ranking,
        task=route.task,
        too_long=case.too_long,
        sentences=verdicts.sentences(ranking[0].index, threshold or 0.0) if verdicts and has_verdicts else [],
        notice="; ".join(notices) or None,
    )


def _why_abstain(
    case: Case, ranking: list[RankedAnswer], threshold: float | None, *, is_void: bool
) -> Reason | None:
    api_refused = any(sample.finish_reason == "refusal" for sample in case.query.samples)
    if (ranking or api_refused) and all(answer.declines for answer in case.answers):
        return "refusal"
    if not ranking:
        return "no_candidate"
    if is_void:
        return "uncertified"
    return "low_confidence" if ranking[0].probability < (threshold or 0.0) else None


def _notices(route: Route, void: str | None, uncalibrated: str | None, uncertified: str | None) -> list[str]:
    if void:
        return [
            f"the direction's threshold passes nothing here: {void}. Certify it again on such calls, or give "
            "threshold= / --threshold"
        ]
    notices = []
    if route.leaves_a_certificate and route.terms.threshold is None:
        instead = "none is applied" if route.threshold is None else f"its threshold is {route.threshold:g}"
        notices.append(
            f"the certified threshold is for your own direction; '{route.task}' judges this call, and {instead}"
        )
    if uncalibrated:
        notices.append(f"the confidence is not calibrated, and only a guide: {uncalibrated}")
    if uncertified:
        notices.append(f"the direction's certificate does not cover this call: {uncertified}")
    return notices
