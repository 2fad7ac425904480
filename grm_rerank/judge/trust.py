"""Whether a direction's confidence and its certificate hold for a call, and if not, why."""

from grm_rerank.judge.ranking import lacks_rivals
from grm_rerank.judge.route import Route, checks_calls
from grm_rerank.read.case import Case
from grm_rerank.read.reading import Reading
from grm_rerank.records.defaults import DEFAULT_MODEL
from grm_rerank.records.messages import message_has_more_than_text
from grm_rerank.text.keys import key_name

# An answer is unlike the fitted ones once it is this many times longer or shorter, give or take a few words.
_LENGTH_FACTOR = 2
_LENGTH_SLACK = 40
_POOR_GATE = 0.8  # out-of-fold AUROC


def kind_mismatch(case: Case, route: Route) -> str | None:
    """When there is one, the lone confidence judges each answer."""
    direction = route.direction
    # A gate's confidence is that the context backs an answer, which its rivals do not change.
    gates_samples = direction.kind == "single" and direction.context and route.kind == "samples"
    if route.kind != direction.kind and not gates_samples:
        return f"the direction was fitted on the kind '{direction.kind}', and this call is of '{route.kind}'"
    if lacks_rivals(case, direction.kind):
        return f"the direction compares {direction.kind}, and this call has only one"
    return None


def why_void(case: Case, route: Route) -> str | None:
    """Why the direction's certified threshold means nothing here, since the confidence is on another scale."""
    direction, count = route.direction, len(case.answers)
    if direction.threshold is None or not count:
        return None
    if reason := direction.why_lapsed or kind_mismatch(case, route):
        return reason
    if not direction.covers_chats and (case.background.history or case.background.later):
        return "the turns of a chat are read otherwise than when it was certified"
    if direction.option_counts and count not in direction.option_counts:
        counts = " or ".join(map(str, direction.option_counts))
        return f"it was certified on questions with {counts} options, and this one has {count}"
    # A sample that failed is bad luck, which the certificate's examples had too. Another n is another scale.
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
        return f"this gate was not fitted on tool calls; that of {DEFAULT_MODEL} was"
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
    auroc = direction.held_out.auroc  # A certificate was tested apart, and holds whatever this is.
    if direction.layout == "sentences" and direction.threshold is None and auroc and auroc < _POOR_GATE:
        return (
            f"this gate told right from wrong poorly on its own examples (AUROC {auroc:.2f}); "
            f"use a larger model, such as {DEFAULT_MODEL}, or more examples"
        )
    return None


def why_uncertified(case: Case, route: Route, number_type: str, reading: Reading) -> str | None:
    """For a calibrated call to a direction that has a certified threshold."""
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
