"""A text -> its units: the stretches of it that are each read and judged."""

import re
from typing import NamedTuple

from grm_rerank.read.recipe import Layout
from grm_rerank.records.calls import calls_in, written
from grm_rerank.text.citations import without_citations, without_link_targets
from grm_rerank.text.sentences import sentence_spans

_PARAGRAPH = re.compile(r"\S(?>(?:[^\n]++|\n(?![ \t\r]*+\n))*)")
_LINE = re.compile(r"\S[^\n]*+")


class Unit(NamedTuple):
    start: int  # in the text as it was given
    end: int
    read: str  # what the model sees of it


def units_of(answer: str, layout: Layout) -> list[Unit]:
    match layout:
        case "whole":
            return [Unit(0, len(answer), answer)]
        case "calls":
            return [Unit(0, len(answer), written(calls_in(answer)) or answer)]
        case "steps":
            return [Unit(start, end, answer[start:end]) for start, end in _step_spans(answer)]
        case "sentences":
            return [sentence_unit(answer, start, end) for start, end in sentence_spans(answer)]


def sentence_unit(answer: str, start: int, end: int) -> Unit:
    return Unit(start, end, without_link_targets(without_citations(answer[start:end])).strip())


def _step_spans(solution: str) -> list[tuple[int, int]]:
    """Its paragraphs; if it is only one, its lines; and if that is only one, its sentences."""
    for step in (_PARAGRAPH, _LINE):
        if len(found := list(step.finditer(solution))) > 1:
            return [(each.start(), each.start() + len(each[0].rstrip())) for each in found]
    return sentence_spans(solution)
