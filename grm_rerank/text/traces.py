"""What a reasoning model answered, without the trace that led up to it."""

import re
from collections.abc import Sequence
from typing import NamedTuple

_TAGS = [("<think>", "</think>"), ("<thinking>", "</thinking>"), ("[THINK]", "[/THINK]")]

_HARMONY_START = re.compile(r"<\|start\|>|<\|channel\|>")
_HARMONY_FINAL = re.compile(r"<\|channel\|>\s*final ?(?:<\|constrain\|>)?\w{0,20} ?<\|message\|>")
_HARMONY_END = re.compile(r"<\|(?:return|end|call)\|>")

# Decoding without special tokens glues a channel's name to its text. The glue tells "analysisWe need"
# from "analysis of variance", and its length from the name "analysisResult".
_BARE_START = re.compile(
    r"assistantanalysis|analysis(?:[A-Z0-9]\S*(?: \S+){3}|[\u3400-\u9fff])|(?:assistant)?commentary to="
)
_BARE_FINAL = re.compile(r"assistantfinal(?: json(?=[{\[]))?")


class _Split(NamedTuple):
    answer: str
    marked: bool  # the text holds a trace's start or end
    opened_by_template: bool = False  # it holds the end alone


def final_answer(text: str) -> str:
    """What follows the trace, stripped. A trace that never ends gave no answer, so the result is empty."""
    return _split(text).answer


def final_answers(texts: Sequence[str], cut_off: Sequence[bool]) -> list[str]:
    """The `final_answer` of each sample of one prompt.

    A chat template may open the trace itself, so a sample that was cut off in its trace has no tag at all.
    Only a sibling that reached the closing tag gives it away.
    """
    splits = [_split(text) for text in texts]
    begin_in_trace = any(split.opened_by_template for split in splits)
    return [
        "" if begin_in_trace and was_cut and not split.marked else split.answer
        for split, was_cut in zip(splits, cut_off, strict=True)
    ]


def _split(text: str) -> _Split:
    text = text.strip()
    for opening, closing in _TAGS:
        if closing in text or text.startswith(opening):
            answer = text.rpartition(closing)[2].strip()
            opened_here = opening in text.partition(closing)[0]
            return _Split("" if answer.startswith(opening) else answer, True, not opened_here)
    for start, final in ((_HARMONY_START, _HARMONY_FINAL), (_BARE_START, _BARE_FINAL)):
        if finals := list(final.finditer(text)):
            answer = _HARMONY_END.split(text[finals[-1].end() :], maxsplit=1)[0].strip()
            return _Split(answer, True, finals[0].start() > 0 and not _names_its_channel(text))
        if start.match(text):
            return _Split("", True)
    if "<|end|><|start|>assistant" in text:  # The trace ended, but no final channel followed.
        return _Split("", True, True)
    return _Split(text, False)


def _names_its_channel(text: str) -> bool:
    return text.startswith(("<|", "analysis", "assistant", "commentary"))
