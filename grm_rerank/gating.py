"""What every gate shares, in the server and in the frameworks: what it hands on."""

from typing import Any, Literal, TypeAlias

from grm_rerank.errors import InputError
from grm_rerank.records import Pick
from grm_rerank.text.traces import final_answer

# What a gate does with an answer that fails: replace it whole, or pass on its supported sentences.
Unsupported: TypeAlias = Literal["refuse", "drop"]


def checked_unsupported(unsupported: Any) -> Unsupported:
    if unsupported not in ("refuse", "drop"):
        raise InputError(f"unsupported must be 'refuse' or 'drop', not {unsupported!r:.40}")
    return "drop" if unsupported == "drop" else "refuse"


def passed_text(pick: Pick) -> str | None:
    """The answer as it was judged. A reasoning trace is not scored, so a gate must not hand it on."""
    if pick.answer is None:
        return None
    judged = final_answer(pick.answer)
    return pick.answer if judged == pick.answer.strip() else judged


def gated(pick: Pick, unsupported: Unsupported) -> Pick:
    """With "drop", a failed pick answers with its supported sentences, if any of them claims something."""
    kept = [sentence for sentence in pick.sentences if sentence.supported]
    if pick.reason != "low_confidence" or unsupported == "refuse" or not kept:
        return pick
    if not any(sentence.kind == "claim" for sentence in kept):
        return pick.model_copy(update={"reason": "no_claim"})
    top, text, gaps = pick.ranking[0], "", [""]
    for before, sentence in zip([pick.sentences[0], *pick.sentences], pick.sentences, strict=False):
        gaps.append(top.text[before.end : sentence.start])
        if sentence.supported:  # The widest of the gaps keeps a paragraph or a list item on its own line.
            text += (max(reversed(gaps), key=lambda gap: gap.count("\n")) if text else "") + sentence.text
            gaps = []
    passing = {"answer": text, "index": top.index, "abstained": False, "reason": None}
    # The certificate is for whole answers.
    return pick.model_copy(
        update=passing | {"confidence": min(each.probability for each in kept), "certified": False}
    )


def in_a_chat(pick: Pick) -> Pick:
    """A reply that never had a claim, such as a greeting, is no answer, and yet goes on as it was written."""
    if pick.reason != "no_claim" or any(sentence.kind == "claim" for sentence in pick.sentences):
        return pick
    top = pick.ranking[0]
    text = top.text[pick.sentences[0].start : pick.sentences[-1].end]
    answer = top.text if text == top.text.strip() else text  # A trace is not judged, so it must not go on.
    return pick.model_copy(
        update={"answer": answer, "index": top.index, "abstained": False, "certified": False}
    )


def summary(pick: Pick, *, include_rejected: bool = False) -> dict[str, Any]:
    """The pick for a message's metadata. Unless it is asked for, no text that the gate held back is in it."""
    fields: dict[str, Any] = pick.model_dump(exclude={"ranking"}) | {"answer": passed_text(pick)}
    if include_rejected:
        is_whole = pick and all(sentence.supported for sentence in pick.sentences)
        return fields | {"rejected": None if is_whole or not pick.ranking else pick.ranking[0].text}
    for sentence in fields["sentences"]:
        if not (pick and sentence["supported"]):
            sentence["text"] = None
    return fields
