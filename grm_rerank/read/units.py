"""Split a text into units, the stretches of it that are each read and judged."""

import json
import re
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import takewhile
from typing import Literal, NamedTuple, TypeAlias

from grm_rerank.records.calls import calls_in, dumped, written
from grm_rerank.records.picks import Block
from grm_rerank.text.citations import without_citations
from grm_rerank.text.code import html_spans, without_json
from grm_rerank.text.sentences import Span, Value, cells, json_values, regions, sentence_spans

# A layout reads an answer as one unit (its text, or the calls that it makes), or as a unit per sentence or step.
Layout: TypeAlias = Literal["whole", "calls", "sentences", "steps"]
# "markup" holds a table or code together, and claims nothing. A "tool" is the name in a call.
Form: TypeAlias = Literal["whole", "step", "sentence", "cell", "field", "code", "tool", "argument", "markup"]

_PARAGRAPH = re.compile(r"\S(?>(?:[^\n]++|\n(?![ \t\r]*+\n))*)")
_LINE = re.compile(r"\S(?:[^\n]*\S)?")
_FENCE = re.compile(r"(?:\S{1,4} +)?(?:`{3,}|~{3,})[\w+#.-]{0,20}")
_BARE_TAGS = re.compile(r"(?>(?:</?(?:table|thead|tbody|tfoot|tr|ul|ol|dl|li|pre)>\s*+)+)", re.IGNORECASE)
_LETTER_OR_DIGIT = re.compile(r"[^\W_]")
_TICKS = dict.fromkeys("✓✔✅☑", "yes") | dict.fromkeys("✗✘❌✖", "no")
_LONGEST_NAME = 80  # the most characters of a row's, column's or key's name to read before a value
_MOST_NAMES = 4
_DEEPEST_INDENT = 16

# A streamed unit is complete if it stays the same whichever of these follows: more of the line, closing any quotation
# or aside; a citation and then a new sentence; or the rest of a table.
_ENDINGS = ('x"\u201d\u201c)\uff09」》` x', "[1] X", "|-|\n|-|\n|x|")
_MORE_HTML = "<li>"  # one more ending, since unclosed HTML may go on after a blank line
_UNFINISHED_WORD = re.compile(r"(?<![^\s\u3000-\u9fff\uff01-\uff60])[^\s\u3041-\u9fff]*+\Z")
_MARK_BEGUN = r"[ ,;]*+[\[(【<\uff08\uff3b][^\])】>\uff09\uff3d\n]{0,600}+"
_OPEN_MARK = re.compile(rf"(?:{_MARK_BEGUN}.){{0,20}}{_MARK_BEGUN}\Z")  # an open mark, after any closed ones


class Unit(NamedTuple):
    start: int  # in the text as it was given
    end: int
    form: Form
    said: str  # what the model sees of the unit
    label: str = ""  # It is read before `said`, and says where the unit stands.
    path: str | None = None  # a JSON Pointer
    block: Block | None = None
    call: int | None = None  # the place of the call whose tool or argument it is

    @property
    def read(self) -> str:
        return self.label + self.said

    @property
    def whole(self) -> Span:
        return (self.block.start, self.block.end) if self.block else (self.start, self.end)

    @property
    def is_structured(self) -> bool:
        """Whether it is read as a part of a table, JSON or code. A sentence of HTML is read as any other is."""
        return self.block is not None and (self.form != "sentence" or self.block.is_a_heading)

    def moved(self, by: int) -> "Unit":
        return self._replace(
            start=self.start + by, end=self.end + by, block=self.block and self.block.moved(by)
        )

    def places_in(self, text: str) -> list[int]:
        """Give the offset in `text` of each character of `said`, which is mostly that text with characters left out."""
        places, at = [], self.start
        for character in self.said:
            found = text.find(character, at, self.end)
            places.append(min(at, self.end - 1) if found < 0 else found)
            at = max(at, found + 1)
        return places


def units_of(answer: str, layout: Layout) -> list[Unit]:
    match layout:
        case "whole":
            return [Unit(0, len(answer), "whole", answer)]
        case "calls":
            return [Unit(0, len(answer), "whole", written(calls_in(answer)) or answer)]
        case "steps":
            return [Unit(start, end, "step", answer[start:end]) for start, end in _step_spans(answer)]
        case "sentences":
            units = [unit for region in regions(answer) for unit in _of_a_region(answer, *region)]
            return _with_html_whole(answer, units)


def _step_spans(solution: str) -> list[Span]:
    """Split a solution into paragraphs, or into lines if it has one paragraph, or into sentences if it has one line."""
    for step in (_PARAGRAPH, _LINE):
        if len(found := list(step.finditer(solution))) > 1:
            return [(each.start(), each.start() + len(each[0].rstrip())) for each in found]
    return sentence_spans(solution)


def _of_a_region(text: str, form: str, start: int, end: int) -> list[Unit]:
    if form == "prose":
        spans = [
            (start + first, start + last) for first, last in sentence_spans(without_json(text[start:end]))
        ]
        return [Unit(*span, "sentence", without_citations(text[slice(*span)]).strip()) for span in spans]
    lines = [line.span() for line in _LINE.finditer(text, start, end)]
    if form == "table":
        return list(_cells(text, lines))
    inner = [line for line in lines if not _FENCE.fullmatch(text, *line)]
    values = json_values(text, inner[0][0], inner[-1][1]) if inner else []
    if any(len(str(each.path[-1])) > _LONGEST_NAME for each in values if each.path):
        values = []  # So long a key may be a claim itself, so the JSON is read line by line.
    units = _calls(text, values) or list(_fields(text, values)) or [_code(text, *line) for line in lines]
    return _together(units, lines[0][0], lines[-1][1])


def _with_html_whole(text: str, units: list[Unit]) -> list[Unit]:
    """Make one block of each HTML table or list, since any of its lines may hold a tag that the others need."""
    starts = [each.whole[0] for each in units]
    for start, end in html_spans(text):
        first, last = bisect_left(starts, start + 1) - 1, bisect_left(starts, end)
        if not units[first].block:
            inside = [
                each._replace(form="markup") if _BARE_TAGS.fullmatch(text, each.start, each.end) else each
                for each in units[first:last]
            ]
            units[first:last] = _together(inside, inside[0].start, inside[-1].whole[1])
    return units


def _together(units: Sequence[Unit], start: int, end: int, table: int | None = None) -> list[Unit]:
    return [unit._replace(block=Block(start, end, units[-1].start, table)) for unit in units]


def _cells(text: str, lines: Sequence[Span]) -> Iterator[Unit]:
    """Yield the units of a table. Each cell is read after the names of its row and its column."""

    def said(cell: Span) -> str:
        plain = without_citations(text[slice(*cell)]).strip().removeprefix("**").removesuffix("**")
        return _TICKS.get(plain.rstrip("\ufe0f"), plain)

    columns, rows = list(map(said, cells(text, *lines[0]))), [cells(text, *line) for line in lines[2:]]
    # A column's name is judged with its cells. A name that is too long for that, or has no cell, may be a claim itself.
    filled = {place for place, (start, end) in enumerate(rows[0]) if start < end}
    are_names = all(
        not name or (at in filled and len(name) <= _LONGEST_NAME) for at, name in enumerate(columns)
    )
    table, end = lines[0][0], lines[1][1]
    yield from _together(
        [Unit(table, end, "markup" if are_names else "sentence", text[slice(*lines[0])])], table, end, table
    )
    for line, row in zip(lines[2:], rows, strict=True):
        values = list(map(said, row))
        units = [
            Unit(
                *cell,
                "cell" if value else "markup",
                value,
                _label([values[0] if at else "", *columns[at : at + 1]]),
            )
            for at, (cell, value) in enumerate(zip(row, values, strict=True))
            if cell[0] < cell[1]
        ]
        yield from _together(units or [Unit(*line, "markup", "|")], *line, table)


def _fields(text: str, values: Sequence[Value]) -> Iterator[Unit]:
    """Yield a unit for each JSON value, read after its keys. An object in a list is named by its first value."""
    names: dict[tuple[str | int, ...], str] = {}
    for path, start, end, _ in (value for value in values if value.is_leaf):
        said = _unquoted(text[start:end])
        keys = [
            _unquoted(key) if isinstance(key, str) else names.get(path[: depth + 1], "")
            for depth, key in enumerate(path)
        ]
        names.setdefault(path[:-1], said)
        yield Unit(start, end, "field", said or '""', _label(keys), _pointer(path))


def _calls(text: str, values: Sequence[Value]) -> list[Unit]:
    """If the JSON values are tool calls, give a unit for each tool and each argument, written as in Python."""
    if not values or values[-1].path or not (calls := calls_in(text[values[-1].start : values[-1].end])):
        return []
    if len(by_path := {_pointer(each.path): each for each in values}) < len(values):
        return []  # A key is repeated, and one of its values would go unread.
    units = []
    for number, (name, arguments) in enumerate(calls):
        root = f"/{number}" * (text[values[-1].start] == "[")
        tool, given = by_path.get(f"{root}/name"), by_path.get(f"{root}/arguments")
        if not (tool and given and isinstance(arguments, dict) and text[given.start] == "{"):
            return []
        units.append(
            Unit(tool.start, tool.end, "tool", f"{dumped(name)[1:-1]}({')' * (not arguments)}", call=number)
        )
        for place, (key, value) in enumerate(arguments.items(), start=1):
            path = _pointer([json.dumps(key)])
            _, start, end, _ = by_path[f"{root}/arguments{path}"]
            said = dumped(value) + (")" if place == len(arguments) else ",")
            units.append(Unit(start, end, "argument", said, f"{dumped(key)[1:-1]}=", path, call=number))
    # With anything else in it, such as a note beside the call, it is JSON like any other.
    holds_all = sum(len(each.path) == 1 + bool(root) for each in values) == 2 * len(calls)
    return sorted(units) if holds_all else []


def _code(text: str, start: int, end: int) -> Unit:
    before = text[max(0, start - _DEEPEST_INDENT) : start]
    is_markup = _FENCE.fullmatch(text, start, end) or not _LETTER_OR_DIGIT.search(text, start, end)
    return Unit(
        start, end, "markup" if is_markup else "code", text[start:end], before[len(before.rstrip(" \t")) :]
    )


def _label(names: Sequence[str]) -> str:
    kept = [name[:_LONGEST_NAME] for name in names if name][-_MOST_NAMES:]
    return f"{', '.join(kept)}: " * bool(kept)


def _pointer(path: Sequence[str | int]) -> str:
    return "".join("/" + _unquoted(str(key)).replace("~", "~0").replace("/", "~1") for key in path)


def _unquoted(value: str) -> str:
    with suppress(ValueError):  # The escapes may be faulty, or be half of a character.
        if value.startswith('"'):
            return str(json.loads(value)).encode().decode()
    return value


def whole_units(text: str) -> list[Unit]:
    """Give the units of an unfinished text that are complete: a gate would find them however the text goes on."""
    if unfinished := _UNFINISHED_WORD.search(text):
        text = text[: unfinished.start()]
    text = text.removesuffix("\r")  # The rest of a line's end is still to come.

    def is_whole(versions: tuple[Unit, ...]) -> bool:
        _, end = versions[0].whole
        return len(set(versions)) == 1 and end < len(text) and not _OPEN_MARK.match(text, end)

    endings = [*_ENDINGS, _MORE_HTML] if "<" in text else _ENDINGS
    splits = zip(*(units_of(text + ending, "sentences") for ending in endings), strict=False)
    return [versions[0] for versions in takewhile(is_whole, splits)]
