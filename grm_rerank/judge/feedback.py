"""A failed check -> what to tell the model that wrote the answer."""

import json
from collections.abc import Sequence

from grm_rerank.records.defaults import WHAT_TO_DO
from grm_rerank.records.picks import Pick, Sentence

_MOST_FAULTS = 5
_LONGEST_QUOTATION = 300


def feedback_on(pick: Pick) -> str | None:
    if pick or pick.reason == "uncertified":
        return None
    if pick.reason not in ("low_confidence", "wrong_citation"):
        return "The reply does not answer the question."
    faults = [each for each in pick.sentences if not each.supported]
    if faults and all(each.call is not None for each in pick.sentences):
        tools = {each.call: each.text for each in pick.sentences if each.path is None}
        return "\n".join([*(_on_a_call(each, tools[each.call]) for each in _worst(faults)), WHAT_TO_DO])
    return complaint(faults) or "The answer is unlikely to be right."


def complaint(faults: Sequence[Sentence]) -> str:
    """A line for each of the worst of these units. The users' texts are quoted as JSON."""
    return "\n".join(map(_line, _worst(faults)))


def _worst(faults: Sequence[Sentence]) -> list[Sentence]:
    worst = sorted(faults, key=lambda each: each.probability)[:_MOST_FAULTS]
    return [each for each in faults if each in worst]


def _on_a_call(fault: Sentence, tool: str) -> str:
    """It never quotes the value. It comes back as the call's result, and a result vouches for what it holds."""
    if fault.path is None:
        return (
            f"The conversation may not ask for {tool} now, or may not allow it, or it has been done already."
        )
    line = f"The conversation does not back the value that you gave {tool} for {_quoted(fault.label[:-1])}."
    return f"{line} It says: {_quoted(fault.evidence.text)}" if fault.evidence else line


def _line(fault: Sentence) -> str:
    text = fault.label + fault.text
    verdict = "may be wrong" if fault.step else "is not backed by the passages"
    if fault.citation_supported is False and not fault.suspects:
        verdict = "cites the wrong passage"
    parts = [f"This {verdict}: {_quoted(text)}."]
    if words := [_quoted(each.text) for each in fault.suspects if each.text != fault.text]:
        parts.append(f"Check {', '.join(words)}.")
    if fault.evidence:
        parts.append(f"The source says: {_quoted(fault.evidence.text)}")
    return " ".join(parts)


def _quoted(text: str) -> str:
    return json.dumps(text[:_LONGEST_QUOTATION] + "…" * (len(text) > _LONGEST_QUOTATION), ensure_ascii=False)
