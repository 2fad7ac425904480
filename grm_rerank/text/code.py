"""Find or mask the code, JSON and HTML in a text, and unescape JSON so that a model can read it."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress

_CODE = re.compile(
    r"""^[ \t]*+ (?: (?:[-*+]|\d{1,3}[.)]) [ ]++ )?
    (?P<fence> `{3,}+ (?![^\n]*`) | ~{3,}+ ) (?s:.*?) (?: \n[ \t]*+ (?P=fence) [`~]*+ | \Z )
    | (?<!`) (?P<ticks>`{1,3}+) [^`\n]++ (?P=ticks)""",
    re.VERBOSE | re.MULTILINE,
)
_CLOSED = re.compile(r"\n[ \t]*+(?:`{3,}|~{3,})\Z")
_LINE_END = re.compile(r"[ \t\r]*+(?:\n|\Z)")
_OPENS_JSON = re.compile(
    r"""(?<![\\a-zA-Z]) (?! (?<=["']) . ["'] (?!\w) )  # not a quoted bracket
    (?= \{ (?: \s*+ (?:["'/]|\Z) | [ \r]*+\n ) | \[ (?: \s*+ (?:["{\[]|\Z) | [-\d., \r]*+\n ) )""",
    re.VERBOSE,
)
_STRING_OR_BRACKET = re.compile(r'"(?>(?:[^"\\\n]++|\\.)*)"?|[][{}]')
_HTML_TAG = re.compile(r"<(/?)(table|ul|ol|dl|pre)(?![^\s>])", re.IGNORECASE)
_LINE = re.compile(r"\S[^\n]*+")

_ESCAPES = re.compile(r"\\\\|(?:\\u[0-9a-fA-F]{4})+")
_MUST_STAY_ESCAPED = re.compile(r'[\x00-\x1f"\\\ud800-\udfff]')


def code_blocks(text: str, *, if_all_close: bool = False) -> list[tuple[int, int]]:
    """Give the spans of fenced code. An unclosed fence runs to the end, or with `if_all_close` empties the list."""
    blocks = [code for code in _CODE.finditer(text) if code["fence"]]
    are_closed = all(_CLOSED.search(each[0]) and _LINE_END.match(text, each.end()) for each in blocks)
    return [each.span() for each in blocks] if are_closed or not if_all_close else []


def without_code(text: str) -> str:
    """Mask fenced and inline code with backticks. The text keeps its length."""
    return _CODE.sub(lambda code: "`" * len(code[0]), text)


def without_json(text: str) -> str:
    """Mask what is inside each JSON object or array with "x". The text keeps its length."""
    pieces, position = [], 0
    for start, end in json_spans(text):
        pieces += [text[position : start + 1], re.sub(r"\S", "x", text[start + 1 : end - 1])]
        position = end - 1
    return "".join([*pieces, text[position:]])


def json_spans(text: str) -> Iterator[tuple[int, int]]:
    """Yield the span of each JSON object or array outside code. One that is never closed ends past the text's end."""
    prose, end = without_code(text), 0
    while end < len(text) and (opening := _OPENS_JSON.search(prose, end)):
        depth, end = 0, len(text) + 1
        for token in _STRING_OR_BRACKET.finditer(text, opening.end()):
            depth += (token[0] in ("{", "[")) - (token[0] in ("}", "]"))
            if not depth:
                end = token.end()
                break
        yield opening.end(), end


def html_spans(text: str) -> Iterator[tuple[int, int]]:
    """Yield the span of each HTML table, list or listing, from its tag to the end of the line that closes it.

    It opens on a line that begins with a tag. An unclosed table or list ends before the next paragraph of prose.
    """
    if not _HTML_TAG.search(text):  # Most texts have none, and a stream asks again at every piece.
        return
    start = end = depth = 0
    is_a_listing = False
    for line in _LINE.finditer(prose := without_code(text)):
        is_markup, tags = line[0].startswith("<"), list(_HTML_TAG.finditer(prose, *line.span()))
        if depth and not (is_markup or is_a_listing) and prose.count("\n", end, line.start()) > 1:
            depth = 0
            yield start, end
        if not depth:
            if not (is_markup and tags):
                continue
            start, is_a_listing = tags[0].start(), tags[0][2].lower() == "pre"
        depth, end = max(0, depth + sum(-1 if tag[1] else 1 for tag in tags)), line.end()
        if not depth:
            yield start, end
    if depth:
        yield start, end


def unescaped(text: str) -> str:
    """Turn the Unicode escapes in a JSON object or array into characters. Any other text stays as it is."""
    with suppress(ValueError, RecursionError):
        if "\\u" in text and isinstance(json.loads(text), dict | list):
            return _ESCAPES.sub(_letters, text)
    return text


def _letters(escapes: re.Match[str]) -> str:
    letters: str = json.loads(f'"{escapes[0]}"')
    return _MUST_STAY_ESCAPED.sub(lambda letter: json.dumps(letter[0])[1:-1], letters)
