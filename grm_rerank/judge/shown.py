"""Turn verdicts into words: the text that the user may see, and the feedback for the model that wrote it."""

import json
from collections.abc import Iterator, Sequence
from itertools import groupby

from grm_rerank.records.defaults import WHAT_TO_DO
from grm_rerank.records.picks import Block, Pick, Sentence

_MOST_FAULTS = 5
_LONGEST_QUOTATION = 300


def joined(text: str, sentences: Sequence[Sentence]) -> str:
    """Join a text's supported sentences. Keep the widest gap, so that paragraphs and list items stay on their lines."""
    kept, gaps, position = "", [""], 0
    for start, end, shown in _pieces(text, indivisible(sentences)):
        gaps.append(text[position:start])
        position = end
        if shown:
            kept += (max(reversed(gaps), key=lambda gap: gap.count("\n")) if kept else "") + shown
            gaps = []
    return kept


def _pieces(text: str, sentences: Sequence[Sentence]) -> Iterator[tuple[int, int, str]]:
    """Yield the span of each sentence and block, and what is shown of it. A table's heading needs a row under it."""
    rows = [each.block for each in sentences if each.block and each.supported and not each.block.is_a_heading]
    filled = {row.table for row in rows}
    for block, group in groupby(sentences, key=lambda each: each.block):
        own = list(group)
        if not block:
            yield from ((each.start, each.end, _shown(each) * each.supported) for each in own)
        elif own[-1].start == block.last:
            is_shown = own[-1].supported and block.table in filled
            yield block.start, block.end, _shown_block(text, block, own) if is_shown else ""


def _shown_block(text: str, block: Block, units: Sequence[Sentence]) -> str:
    parts, position = [], block.start
    for each in units:
        parts += [text[position : each.start], _shown(each)]
        position = each.end
    return "".join([*parts, text[position : block.end]])


def _shown(sentence: Sentence) -> str:
    return sentence.text if sentence.shown is None else sentence.shown


def indivisible(sentences: Sequence[Sentence]) -> list[Sentence]:
    """Make JSON, code and a table's row pass or fail as a whole. A row also fails if its heading does.

    Every unit of such a block is marked unsupported if any of them fails, or has not been judged yet.
    """
    found, fallen = [], set()
    for block, group in groupby(sentences, key=lambda each: each.block):
        own = list(group)
        if block and (
            own[-1].start != block.last or block.table in fallen or not all(each.supported for each in own)
        ):
            own = [each.model_copy(update={"supported": False}) for each in own]
            fallen.add(block.start)
        found += own
    return found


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
    """Describe a call's fault. Never quote the value: this becomes the call's result, which would then back it."""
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
