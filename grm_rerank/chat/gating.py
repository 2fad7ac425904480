"""Decide how much of a pick's answer may be handed on, and what its metadata may show."""

from itertools import takewhile
from operator import attrgetter
from typing import Any, get_args

from grm_rerank.errors import InputError
from grm_rerank.judge.shown import indivisible, joined
from grm_rerank.records.defaults import MAX_RETRIES, Unsupported
from grm_rerank.records.picks import Pick
from grm_rerank.text.traces import final_answer


def checked_unsupported(unsupported: Any, *, can_retry: bool = True) -> Unsupported:
    ways: list[Unsupported] = [each for each in get_args(Unsupported) if can_retry or each != "retry"]
    if unsupported not in ways:
        raise InputError(f"unsupported must be one of {', '.join(map(repr, ways))}, not {unsupported!r:.40}")
    return ways[ways.index(unsupported)]


def checked_retries(retries: Any) -> int:
    if isinstance(retries, bool) or not isinstance(retries, int) or not 0 <= retries <= MAX_RETRIES:
        raise InputError(f"retries must be a whole number from 0 to {MAX_RETRIES}, not {retries!r:.40}")
    return retries


def passed_text(pick: Pick) -> str | None:
    """Give the answer without its reasoning trace. The trace is not scored, so a gate must not hand it on."""
    if pick.answer is None:
        return None
    judged = final_answer(pick.answer)
    return pick.answer if judged == pick.answer.strip() else judged


def can_be_mended(pick: Pick) -> bool:
    """Whether dropping or rewriting sentences could save a failed answer. A worked solution needs all its steps."""
    return pick.reason in ("low_confidence", "wrong_citation") and any(
        not each.step for each in pick.sentences
    )


def gated(pick: Pick, unsupported: Unsupported) -> Pick:
    """Apply `unsupported` to a failed pick. It may pass with its supported sentences alone, if one is a claim."""
    if unsupported == "flag" and not pick and pick.ranking:
        return pick.model_copy(update={"answer": pick.ranking[0].text, "index": pick.ranking[0].index})
    if unsupported == "refuse" or not can_be_mended(pick):
        return pick
    top = pick.ranking[0]
    reached = indivisible(pick.sentences)
    if unsupported == "stop":
        reached = list(takewhile(attrgetter("supported"), reached))
    if not (kept := [sentence for sentence in reached if sentence.supported]):
        return pick
    if not any(sentence.kind == "claim" for sentence in kept):
        return pick.model_copy(update={"reason": "no_claim"})
    passing = {"answer": joined(top.text, reached), "index": top.index, "abstained": False, "reason": None}
    # The certificate is for whole answers.
    rest = {"confidence": min(each.probability for each in kept), "certified": False, "feedback": None}
    return pick.model_copy(update=passing | rest)


def reply_text(pick: Pick, unsupported: Unsupported, fallback: str) -> str:
    """Give the text to show the user, for a pick that has been through `gated`."""
    if (passed := passed_text(pick)) is None:
        return fallback
    was_stopped = unsupported == "stop" and not all(each.supported or each.step for each in pick.sentences)
    return f"{passed}\n\n{fallback}" if was_stopped and fallback else passed


def in_a_chat(pick: Pick) -> Pick:
    """Let a reply that never made a claim, such as a greeting, pass as it was written, although it is no answer."""
    if not claimless_majority(pick):
        return pick
    top = pick.ranking[0]
    has_stray_marks = any(each.shown is not None for each in pick.sentences)
    passing = pick.model_copy(
        update={
            "answer": joined(top.text, pick.sentences) if has_stray_marks else top.text,
            "index": top.index,
            "abstained": False,
            "certified": False,
            "feedback": None,
        }
    )
    return passing.model_copy(update={"answer": passed_text(passing)})


def unvouched(pick: Pick) -> Pick:
    """Clear the confidence of a verdict on a reply's text, so that it does not vouch for the unchecked calls."""
    notice = (
        "the reply's tool calls were not checked, so it has no confidence; `sentences` covers only its text"
    )
    return pick.model_copy(
        update={"confidence": 0.0, "calibrated": False, "certified": False, "notice": notice}
    )


def claimless_majority(pick: Pick) -> list[int]:
    """If the samples that claim nothing have won, list those of the commonest kind. A chat gets the best of them."""
    declines = pick.reason in ("refusal", "no_claim") and pick.ranking and pick.ranking[0].kind != "claim"
    return pick.ranking[0].indices if declines else []


def summary(pick: Pick, *, include_rejected: bool = False, shows_calls: bool = False) -> dict[str, Any]:
    """Summarise a pick for a message's metadata. Text that the gate held back is left out, unless it is asked for.

    `shows_calls` says that the judged calls are handed on whatever the verdict, so their text need not be hidden.
    """
    fields: dict[str, Any] = pick.model_dump(exclude={"ranking"}) | {"answer": passed_text(pick)}
    if include_rejected:
        is_whole = pick and all(sentence.supported for sentence in pick.sentences)
        return fields | {"rejected": None if is_whole or not pick.ranking else pick.ranking[0].text}
    for sentence, judged in zip(fields["sentences"], indivisible(pick.sentences), strict=True):
        if not ((pick and judged.supported) or (shows_calls and judged.call is not None)):
            sentence |= {"text": None, "cited": [], "path": None}
            sentence["suspects"] = [each | {"text": None} for each in sentence["suspects"]]
    return (
        fields
        if shows_calls and any(each.call is not None for each in pick.sentences)
        else fields | {"feedback": None}
    )
