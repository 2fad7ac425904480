"""An answer and its sentences' verdicts -> the text that may be shown."""

from collections.abc import Sequence

from grm_rerank.records.picks import Sentence
from grm_rerank.text.code import json_spans


def joined(text: str, sentences: Sequence[Sentence]) -> str:
    """The supported ones among a text's. The widest gap keeps a paragraph or a list item on its own line."""
    kept, gaps = "", [""]
    for before, sentence in zip([*sentences[:1], *sentences], sentences, strict=False):
        gaps.append(text[before.end : sentence.start])
        if sentence.supported and (shown := sentence.text if sentence.shown is None else sentence.shown):
            kept += (max(reversed(gaps), key=lambda gap: gap.count("\n")) if kept else "") + shown
            gaps = []
    return kept


def indivisible(text: str, sentences: Sequence[Sentence]) -> list[Sentence]:
    """JSON stands or falls whole. So a sentence of one that fails elsewhere, or has not ended, is not supported."""
    found, at = list(sentences), 0
    first, judged = (found[0].start, found[-1].end) if found else (0, 0)
    for start, end in json_spans(text[first:]):
        while at < len(found) and found[at].end <= first + start:
            at += 1
        stop = at
        while stop < len(found) and found[stop].start < first + end:
            stop += 1
        if first + end > judged or not all(each.supported for each in found[at:stop]):
            found[at:stop] = [each.model_copy(update={"supported": False}) for each in found[at:stop]]
    return found
