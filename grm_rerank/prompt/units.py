"""A text -> its units: the stretches of it that are each read and judged."""

from typing import NamedTuple

from grm_rerank.prompt.recipe import Layout
from grm_rerank.text.citations import without_citations, without_link_targets
from grm_rerank.text.sentences import sentence_spans


class Unit(NamedTuple):
    start: int  # in the text as it was given
    end: int
    read: str  # what the model sees of it


def units_of(answer: str, layout: Layout) -> list[Unit]:
    if layout == "whole":
        return [Unit(0, len(answer), answer)]
    return [Unit(start, end, _unmarked(answer[start:end])) for start, end in sentence_spans(answer)]


def _unmarked(sentence: str) -> str:
    return without_link_targets(without_citations(sentence)).strip()
