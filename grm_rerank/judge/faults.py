"""What is wrong with a unit by its form, whatever the model makes of it."""

import re

from grm_rerank.read.case import Case
from grm_rerank.read.units import Unit
from grm_rerank.text.addresses import invented, linked
from grm_rerank.text.blocks import Span
from grm_rerank.text.working import sums_in

_FENCE = re.compile(r"(?:\S{1,4} +)?(?:```|~~~)")
_WORD = re.compile(r"[^\s()<>\[\]]+")


def faults(case: Case, text: str, unit: Unit) -> list[Span] | None:
    """None if it has none. Else their places in what it has `said`, though a citation's lies outside that."""
    if unit.block and _FENCE.match(text, unit.block.start):
        return None  # No link in code is followed, and `=` is no sum there.
    keys = (unit.path or "").replace("/", " ").replace("~1", "/")
    has_invented = invented(linked(f"{keys} {text[unit.start : unit.end]}"), case.addresses)
    slips = [
        (each.result, each.end)
        for each in sums_in("" if unit.form == "whole" else unit.said)
        # One that the user or a source wrote may be quoted, to say that it is wrong.
        if not (each.is_right or case.sources.holds(unit.said[each.start : each.end].strip()))
    ]
    if not has_invented:
        return slips or None
    return [
        each.span() for each in _WORD.finditer(unit.said) if invented(linked(each[0]), case.addresses)
    ] + slips
