"""Separate a reasoning model's answer from the trace that led up to it."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from grm_rerank.text.code import code_blocks

_TAGS = [
    ("<think>", "</think>"),
    ("<thinking>", "</thinking>"),
    ("<thought>", "</thought>"),
    ("[THINK]", "[/THINK]"),
    ("<|channel>thought", "<channel|>"),
]
_ALSO_IN_PROMPTS = {"<thought>"}  # An answer may well show one, so only at the start does it open a trace.
_OPENINGS = (
    *(opening for opening, _ in _TAGS),
    "<|start|>",
    "<|channel|>",
    "assistantanalysis",
    "commentary to=",
)

_HARMONY_START = re.compile(r"<\|start\|>|<\|channel\|>")
_HARMONY_FINAL = re.compile(r"<\|channel\|>\s*+final ?(?:<\|constrain\|>)?\w{0,20} ?<\|message\|>")
_HARMONY_END = re.compile(r"<\|(?:return|end|call)\|>")

# Decoding without special tokens glues a channel's name to its text.
_BARE_START = re.compile(r"assistantanalysis|(?:assistant)?commentary to=")
_BARE_FINAL = re.compile(r"assistantfinal(?: json(?=[{\[]))?")
# "analysisWe need" may be a trace and "analysisResult is" an answer. Only a length limit ends a trace unmarked.
_MAYBE_BARE_START = re.compile(r"analysis[A-Z0-9\u3400-\u9fff]")

# A real mark stands between sentences. A mark within a sentence is only being mentioned.
_REACH = 8  # characters to look back
_AFTER_A_SENTENCE = re.compile(r"(?:\A|\n[ \t]*|[.!?…。\uff01\uff1f][\"'\u201d\u2019)\]*$]*)\Z")
_QUOTED = re.compile(r"[\s`\"'\u201c\u2018«(\[*]")
_LINE_END = re.compile(r"[ \t\r]*+(?:\n|\Z)")
_SENTENCE_GOES_ON = re.compile(r" [a-z]|[`,;:)]")


class _Split(NamedTuple):
    answer: str
    marked: bool  # the text holds a trace's start or end
    opened_by_template: bool = False  # the text holds a trace's end, but not its start


def final_answer(text: str) -> str:
    """Give the text after the trace, stripped. A trace that never ends gave no answer, so the result is empty."""
    return _split(text).answer


def final_answers(texts: Sequence[str], cut_off: Sequence[bool]) -> list[str]:
    """The `final_answer` of each sample of one prompt.

    A chat template may open the trace itself, so a sample that was cut off in its trace has no tag at all.
    That shows only if another of the samples reached the closing tag.
    """
    splits = [_split(text) for text in texts]
    begin_in_trace = any(split.opened_by_template for split in splits)
    return [
        ""
        if was_cut and not split.marked and (begin_in_trace or _MAYBE_BARE_START.match(split.answer))
        else split.answer
        for split, was_cut in zip(splits, cut_off, strict=True)
    ]


def was_opened_by_template(text: str) -> bool:
    return _split(text).opened_by_template


def is_all_trace(text: str, *, thinking: bool | None, cut_off: bool) -> bool:
    """Whether a whole text is a trace that never closed, though it has no tag. `thinking` says that one was open."""
    return not _split(text).marked and bool(thinking or (cut_off and _MAYBE_BARE_START.match(text.lstrip())))


def answer_span(text: str, thinking: bool | None, *, is_whole: bool) -> tuple[int, int] | None:
    """Where the answer is in a text that may still be growing. None while it may all be a trace.

    `thinking` says whether a chat template has opened a trace, and is None if that is not known.
    """
    split, begun = _split(text, is_whole=is_whole), text.lstrip()
    may_open = any(each.startswith(begun) for each in _OPENINGS) or _MAYBE_BARE_START.match(begun)
    if not split.answer or not (is_whole or split.marked or (thinking is False and not may_open)):
        return None
    start = text.rindex(split.answer)
    end = start + len(split.answer)
    end = end if text[end:].strip() else len(text)
    prose = _outside_code(text[start:], is_whole=False)
    later_traces = (
        [] if is_whole else [start + at for opening, _ in _TAGS if (at := prose.find(opening)) >= 0]
    )
    return start, min([end, *later_traces])


def _outside_code(text: str, *, is_whole: bool) -> str:
    """Mask fenced code, keeping the length. In a whole text an unclosed fence may be a trace's, so none is masked."""
    parts, position = [], 0
    for start, end in code_blocks(text, if_all_close=is_whole):
        parts += [text[position:start], "`" * (end - start)]
        position = end
    return "".join(parts) + text[position:]


def _split(text: str, *, is_whole: bool = True) -> _Split:
    text = text.strip()
    if _is_json(text):  # A tag within it is a part of a value.
        return _Split(text, False)
    for opening, closing in _TAGS:
        opens = text.startswith(opening)
        if opening in _ALSO_IN_PROMPTS and opening in text and not opens:
            continue
        ends = list(re.finditer(re.escape(closing), text))
        if ends:  # If the text opened a trace, the first closing tag ends it, even inside an unclosed fence.
            first = ends[0].end() * opens
            prose = text[:first] + _outside_code(text[first:], is_whole=is_whole)
            ends = ends[:opens] + list(filter(_is_between_sentences, re.finditer(re.escape(closing), prose)))
        if ends:
            answer = text[ends[-1].end() :].strip()
            opened_here = opening in text[: ends[0].start()]
            return _Split("" if answer.startswith(opening) else answer, True, not opened_here)
        if opens:
            return _Split("", True)
    for start, final in ((_HARMONY_START, _HARMONY_FINAL), (_BARE_START, _BARE_FINAL)):
        prose = (
            text if start.match(text) or not final.search(text) else _outside_code(text, is_whole=is_whole)
        )
        if finals := [mark for mark in final.finditer(prose) if not _is_quoted(mark)]:
            answer = _HARMONY_END.split(text[finals[-1].end() :], maxsplit=1)[0].strip()
            return _Split(answer, True, finals[0].start() > 0 and not _names_its_channel(text))
        if start.match(text):
            return _Split("", True)
    if not all(map(_is_quoted, re.finditer(r"<\|end\|><\|start\|>assistant", text))):
        return _Split("", True, True)  # The trace ended, but no final channel followed.
    return _Split(text, False)


def _is_json(text: str) -> bool:
    with suppress(ValueError, RecursionError):
        return text.startswith(("{", "[")) and bool(json.loads(text))
    return False


def _is_between_sentences(mark: re.Match[str]) -> bool:
    text, start = mark.string, mark.start()
    before = text[max(0, start - _REACH) : start]
    if _LINE_END.match(text, mark.end()):
        return not _is_quoted(mark) or bool(_AFTER_A_SENTENCE.search(before.rstrip(" ")))
    return bool(_AFTER_A_SENTENCE.search(before)) and not _SENTENCE_GOES_ON.match(text, mark.end())


def _is_quoted(mark: re.Match[str]) -> bool:
    """Whether a space or an opening quote comes before it. A sentence's own closing quote is neither."""
    before = mark.string[max(0, mark.start() - _REACH) : mark.start()]
    return bool(_QUOTED.match(before[-1:])) and not _AFTER_A_SENTENCE.search(before)


def _names_its_channel(text: str) -> bool:
    return text.startswith(("<|", "analysis", "assistant", "commentary"))
