"""Turn verdicts into a `Pick`, and say whether the direction's confidence and certificate hold for the call."""

from collections.abc import Callable

from grm_rerank.errors import InputError
from grm_rerank.judge.ranking import (
    decliners_prevail,
    lacks_rivals,
    none_is_right,
    passing_alone,
    rank,
    votes_by_kind,
)
from grm_rerank.judge.route import Route, checks_calls, violations
from grm_rerank.judge.shown import feedback_on, joined
from grm_rerank.judge.verdicts import Verdicts
from grm_rerank.read.case import Case
from grm_rerank.read.reading import Reading
from grm_rerank.records.calls import as_json, calls_in
from grm_rerank.records.defaults import DEFAULT_MODEL, GATE_THRESHOLD, WHAT_TO_DO
from grm_rerank.records.messages import message_has_more_than_text
from grm_rerank.records.picks import Pick, RankedAnswer, Reason, Sentence
from grm_rerank.text.keys import key_name

# An answer is unlike the fitted ones once it is this many times longer or shorter, give or take a few words.
_LENGTH_FACTOR = 2
_LENGTH_SLACK = 40
_POOR_GATE = 0.8  # out-of-fold AUROC


def applied_threshold(case: Case, route: Route) -> tuple[float | None, str | None]:
    """Give the threshold to apply, or else the reason why the certified one is void here and nothing passes."""
    void = why_void(case, route) if route.terms.threshold is None else None
    return None if void else route.threshold, void


def decide(verdicts: Verdicts, route: Route, number_type: str, warn: Callable[[str], None]) -> Pick:
    case, reading, direction = verdicts.case, verdicts.reading, route.direction
    is_alone = bool(kind_mismatch(case, route))
    ranking = rank(verdicts, direction.heads, alone=is_alone)
    threshold, void = applied_threshold(case, route)
    reason = _why_abstain(case, ranking, threshold, is_void=bool(void))
    if reason in ("refusal", "no_claim"):  # The best of those that decline is the one that a chat is given.
        ranking.sort(key=lambda each: each.kind == "claim")
    if (
        reason in (None, "low_confidence")
        and not is_alone
        and none_is_right(ranking, direction.heads, route.kind)
    ):
        reason = "no_candidate"
    relevance = verdicts.relevance(ranking[0].index, direction.heads) if ranking else None
    if reason in (None, "low_confidence") and _is_irrelevant(relevance, route):
        reason = "irrelevant"
    sentences = sentences_of(verdicts, route, ranking[0].index) if ranking and reason != "uncertified" else []
    if not reason and route.terms.strict_citations and not all(each.supported for each in sentences):
        reason = "wrong_citation"
    winner = None if reason else ranking[0]

    judged = case.texts[case.rows_of([ranking[0].index])[0]] if ranking else None
    uncalibrated = why_uncalibrated(case, route, judged)
    certifiable = not uncalibrated and direction.threshold is not None
    uncertified = why_uncertified(case, route, number_type, reading) if certifiable else None
    notices = _notices(route, void, uncalibrated, uncertified)
    for notice in notices:
        warn(notice)

    answer, labels = winner.text if winner else None, case.query.labels
    if winner and any(each.shown is not None for each in sentences):
        answer = joined(winner.text, sentences)
    elif (
        route.is_gate and answer and answer.strip() != judged
    ):  # A trace is not judged, so it must not go on.
        answer = judged
    elif (
        direction.layout == "calls" and answer and (calls := calls_in(judged or "", case.query.tools))
    ):  # Prose beside the calls is not judged either.
        answer = as_json(calls)
    pick = Pick(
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
        sentences=sentences,
        notice="; ".join(notices) or None,
        selected=[]
        if void or reason == "refusal"
        else passing_alone(verdicts, direction.heads, _own_threshold(route)),
        relevance=relevance,
    )
    if route.terms.checks_calls and not ranking and (broken := violations(case.query)):
        faults, rules = zip(*broken, strict=True)
        return pick.model_copy(
            update={
                "reason": "invalid_call",
                "sentences": list(faults),
                "feedback": "\n".join(dict.fromkeys([*rules, WHAT_TO_DO])),
            }
        )
    return pick.model_copy(update={"feedback": feedback_on(pick)}) if route.is_gate else pick


def sentences_of(verdicts: Verdicts, route: Route, index: int) -> list[Sentence]:
    direction = route.direction
    if direction.layout not in ("sentences", "steps"):
        return []
    found = verdicts.sentences(index, direction.heads, _own_threshold(route))
    fails = [route.terms.strict_citations and each.citation_supported is False for each in found]
    return [
        each.model_copy(update={"supported": False}) if fail else each
        for each, fail in zip(found, fails, strict=True)
    ]


def _own_threshold(route: Route) -> float:
    """Give the threshold for judging a unit by itself. Only a gate's threshold is on that scale."""
    return route.threshold if route.is_gate and route.threshold is not None else GATE_THRESHOLD


def _is_irrelevant(relevance: float | None, route: Route) -> bool:
    if not route.terms.min_relevance:
        return False
    if relevance is None:
        raise InputError(
            "min_relevance is for a gate that judges sentences, as 'grounded' does with a context"
        )
    return relevance < route.terms.min_relevance


def _why_abstain(
    case: Case, ranking: list[RankedAnswer], threshold: float | None, *, is_void: bool
) -> Reason | None:
    samples = case.query.samples
    votes = votes_by_kind(ranking, samples if case.kind == "samples" else [])
    api_refused = any(sample.finish_reason == "refusal" for sample in samples)
    if not ranking and api_refused:
        return "refusal"
    if ranking and decliners_prevail(votes, 0.0 if is_void else ranking[0].probability, threshold):
        return "refusal" if votes["none"] <= max(votes["refusal"], votes["unwilling"]) else "no_claim"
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


def kind_mismatch(case: Case, route: Route) -> str | None:
    """Say why the call is not of the direction's kind, if it is not. The lone confidence then judges each answer."""
    direction = route.direction
    # A gate's confidence is that the context backs an answer, which its rivals do not change.
    gates_samples = direction.kind == "single" and direction.context and route.kind == "samples"
    if route.kind != direction.kind and not gates_samples:
        return f"the direction was fitted on the kind '{direction.kind}', and this call is of '{route.kind}'"
    if lacks_rivals(case, direction.kind):
        return f"the direction compares {direction.kind}, and this call has only one"
    return None


def why_void(case: Case, route: Route) -> str | None:
    """Say why the certified threshold is void, if it is: this call's confidence would be on another scale."""
    direction, count = route.direction, len(case.answers)
    if direction.threshold is None or not count:
        return None
    if reason := direction.why_lapsed or kind_mismatch(case, route):
        return reason
    if not direction.covers_chats and (case.background.history or case.background.later):
        return "the turns of a chat are now read differently than when it was certified"
    if direction.option_counts and count not in direction.option_counts:
        counts = " or ".join(map(str, direction.option_counts))
        return f"it was certified on questions with {counts} options, and this one has {count}"
    # Count the samples asked for, since some failed in the certificate's examples too. Another n changes the scale.
    asked = route.terms.n or route.terms.stopped_short_of or len(case.rows)
    if direction.kind == "samples" and direction.n not in (None, asked):
        return f"it was certified for {direction.n} samples a question, and this call asks for {asked}"
    return None


def why_uncalibrated(case: Case, route: Route, winner: str | None) -> str | None:
    direction = route.direction
    if reason := kind_mismatch(case, route):
        return reason
    if any(message_has_more_than_text(message) for message in case.query.messages):
        return "the question has an image or another part that the scorer cannot read"
    is_of_calls = direction.layout == "calls" or route.terms.checks_calls
    if is_of_calls and not case.query.tools:
        return "the direction judges calls against their tools, and this call has no tools="
    if route.terms.checks_calls and not checks_calls(direction):
        return f"this gate was not fitted on tool calls; use the gate of {DEFAULT_MODEL}, which was"
    read = case.background.evidence if direction.layout == "sentences" else case.background.text
    if direction.context and not (read or is_of_calls):
        return "the direction was fitted with contexts, and this call has none"
    if direction.context is False and case.has_passages:
        return "the direction was fitted without contexts, and this call has one"
    if direction.answer_lengths and winner and not is_of_calls:
        shortest, longest = direction.answer_lengths
        fitted = f"the direction was fitted on answers of {shortest} to {longest} characters"
        if len(winner) > _LENGTH_FACTOR * longest + _LENGTH_SLACK:
            return f"{fitted}, and this one is much longer"
        if shortest > _LENGTH_FACTOR * len(winner) + _LENGTH_SLACK:
            return f"{fitted}, and this one is much shorter"
    auroc = direction.held_out.auroc  # A certificate has its own test, and holds whatever the AUROC is.
    if direction.layout == "sentences" and direction.threshold is None and auroc and auroc < _POOR_GATE:
        return (
            f"this gate told right from wrong poorly on its own examples (AUROC {auroc:.2f}); "
            f"use a larger model, such as {DEFAULT_MODEL}, or more examples"
        )
    return None


def why_uncertified(case: Case, route: Route, number_type: str, reading: Reading) -> str | None:
    """Say why the certificate does not cover a calibrated call, if it does not. The direction must have one."""
    direction = route.direction
    if reason := why_void(case, route):
        return reason
    count = route.terms.stopped_short_of or len(case.rows)
    reasons = {
        "the threshold is not the direction's own": route.threshold != direction.threshold,
        "the key is not the one that it was certified with": key_name(route.key) != direction.key,
        f"it was certified for {direction.n} candidate(s) a question": direction.n not in (None, count),
        f"it was certified with stop_early={direction.stop_early}": (
            direction.stop_early != bool(route.terms.stopped_short_of)
        ),
        f"it was certified in {direction.number_type}, and the model runs in {number_type}": (
            direction.number_type not in (None, number_type)
        ),
        "the context was trimmed": reading.truncated,
        "the context was read in parts": len(reading.parts) > 1,
        "a candidate was too long to read": bool(case.too_long),
    }
    return next((reason for reason, applies in reasons.items() if applies), None)
