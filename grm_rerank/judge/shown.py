"""An answer and its units' verdicts -> the text that may be shown."""

from collections.abc import Iterator, Sequence
from itertools import groupby

from grm_rerank.records.picks import Sentence


def joined(text: str, sentences: Sequence[Sentence]) -> str:
    """The supported ones among a text's. The widest gap keeps a paragraph or a list item on its own line."""
    kept, gaps, position = "", [""], 0
    for start, end, shown in _pieces(text, indivisible(sentences)):
        gaps.append(text[position:start])
        position = end
        if shown:
            kept += (max(reversed(gaps), key=lambda gap: gap.count("\n")) if kept else "") + shown
            gaps = []
    return kept


def _pieces(text: str, sentences: Sequence[Sentence]) -> Iterator[tuple[int, int, str]]:
    """The place of each sentence and block, and what is shown of it. A table's heading needs a row under it."""
    rows = [each.block for each in sentences if each.block and each.supported and not each.block.is_a_heading]
    filled = {row.table for row in rows}
    for each in sentences:
        if not (block := each.block):
            yield each.start, each.end, (each.text if each.shown is None else each.shown) * each.supported
        elif each.start == block.last:
            is_shown = each.supported and block.table in filled
            yield block.start, block.end, text[block.start : block.end] * is_shown


def indivisible(sentences: Sequence[Sentence]) -> list[Sentence]:
    """JSON, code and a table's row stand or fall whole, and a row falls with its heading.

    So a unit of one that fails elsewhere, or that has not all been judged, is not supported.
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
