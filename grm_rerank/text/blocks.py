"""Where a text holds a table, code or JSON among its prose, and the cells and values within them."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeAlias

from grm_rerank.text.code import code_blocks, json_spans
from grm_rerank.text.sentences import sentence_spans

Span: TypeAlias = tuple[int, int]

# A row needs no outer bars, but no sentence may end before its first: a stream would already have judged that one.
_ROW = r"(?>(?:[^|\n.!?…。\uff01\uff1f]|\.(?=\w))*)\|[^\n]*+"
_TABLE = re.compile(rf"^{_ROW}\n(?=[^\n]*?-)[-:> \t]*+\|[-:| \t\r]*+(?>(?:\n{_ROW})+)", re.MULTILINE)
_BEFORE_THE_CELLS = re.compile(r"[> \t]*+\|?")
_CELL = re.compile(r"[ \t]*+((?>(?:\\.?|`[^`\n]*+`|[^|\\\n])*))\|?")
_JSON_TOKEN = re.compile(
    r"""\s*+(?: (?P<value> "(?>(?:[^"\\\n]++|\\.)*)" | -?\d[\d.eE+-]*+ | true | false | null | \{\s*+\} | \[\s*+\] )
    (?P<colon> \s*+: )? | (?P<mark> [][{},] ) )""",
    re.VERBOSE,
)
_REST_OF_THE_LINE = re.compile(r"[ \t\r]*+(?:\n|\Z)")
_DEEPEST_JSON = 64
_LONGEST_RECORD = 400


class Region(NamedTuple):
    form: Literal["prose", "table", "code", "json"]
    start: int
    end: int


class Value(NamedTuple):
    """One in a JSON text. The keys of its `path` are as they are written, in their quotation marks."""

    path: tuple[str | int, ...]
    start: int
    end: int
    is_leaf: bool


def regions(text: str) -> Iterator[Region]:
    """In order, and with no gap. JSON within a sentence is a part of the prose."""
    position = 0
    for start, end in [*code_blocks(text), (len(text), len(text))]:
        for form, first, last in _outside_code(text[position:start]):
            yield Region(form, position + first, position + last)
        if start < end:
            yield Region("code", start, end)
        position = end


def _outside_code(text: str) -> Iterator[Region]:
    position = 0
    for start, end in [*(table.span() for table in _TABLE.finditer(text)), (len(text), len(text))]:
        prose, offset = text[position:start], position
        for first, last in json_spans(prose):
            last = min(last, len(prose))
            begins_a_line = not prose[prose.rfind("\n", 0, first) + 1 : first].strip()
            if "\n" in prose[first:last] or (begins_a_line and _REST_OF_THE_LINE.match(prose, last)):
                yield from (
                    Region("prose", position, offset + first),
                    Region("json", offset + first, offset + last),
                )
                position = offset + last
        yield Region("prose", position, start)
        if start < end:
            yield Region("table", start, end)
        position = end


def cells(text: str, start: int, end: int) -> list[Span]:
    """Of the row at this place, the blank ones too."""
    opening = _BEFORE_THE_CELLS.match(text, start, end)
    found = _CELL.finditer(text, opening.end() if opening else start, end)
    return [(cell.start(1), cell.start(1) + len(cell[1].rstrip())) for cell in found if cell[0]]


def statements(text: str) -> list[Span]:
    """A source's sentences and rows. Of JSON, its short innermost objects, and the sentences of its other values."""
    found: list[Span] = []
    for _, start, end, is_leaf in json_values(text, 0, len(text)):
        if is_leaf:
            found += [
                (start + first, start + last)
                for first, last in sentence_spans(text[start:end].replace('"', "'"))
            ]
        elif text[start] == "{" and end - start <= _LONGEST_RECORD and text.count("{", start, end) == 1:
            while found and found[-1][0] >= start:
                found.pop()
            found.append((start, end))
    return found or sentence_spans(text)


@dataclass
class _Open:
    start: int
    key: str | int


def json_values(text: str, start: int, end: int) -> list[Value]:
    """Each after those that it holds. There are none unless all the stretch is JSON, which may be cut short."""
    found, opened = [], list[_Open]()
    while (token := _JSON_TOKEN.match(text, start, end)) and len(opened) < _DEEPEST_JSON:
        start, path = token.end(), tuple(each.key for each in opened)
        if token["mark"] in ("{", "["):
            opened.append(_Open(token.start("mark"), 0))
        elif not opened:
            return []
        elif token["colon"]:
            opened[-1].key = token["value"]
        elif token["value"]:
            found.append(Value(path, *token.span("value"), is_leaf=True))
        elif token["mark"] != ",":
            found.append(Value(path[:-1], opened.pop().start, start, is_leaf=False))
        elif isinstance(opened[-1].key, int):
            opened[-1].key += 1
    return [] if text[start:end].strip() else found
