"""Where a text's sentences are, and the tables, code and JSON among them."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from typing import Literal, NamedTuple, TypeAlias

from grm_rerank.text.citations import citation_spans
from grm_rerank.text.code import code_blocks, json_spans
from grm_rerank.text.words import has_a_vowel

Span: TypeAlias = tuple[int, int]

# A table row needs no outer bars. No sentence may end before its first bar: a stream would already have judged it.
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


def _table(entries: str) -> frozenset[str]:
    return frozenset(entries.split())


# Abbreviations, by what may follow them within a sentence. Any may be followed by a small letter.
_BEFORE_ANYTHING = _table("""
    Mr Mrs Ms Dr Prof e.g i.e E.g I.e vs v cf viz
    approx Approx incl excl esp z.B d.h u.a bzw ca vgl Vgl ggf evtl inkl zzgl sog bspw geb gem lt med
""")
_BEFORE_A_NUMBER = _table("""
    no nos fig figs eq vol ch sec art p pp pg ext tel ref est op rs nr abs abb kap bd max min mind
    jan feb mar apr jun jul aug sep sept oct okt nov dec dez
""")
_BEFORE_A_NAME = _table("Ste Inc Dept Univ Ave al Ph.D")  # in addition to `_titles`
_INITIALS = re.compile(r"(?:[^\W\d][.-]{1,2})*[^\W\d]")  # J, J.R.R, U.S and the halves of "z. B."
_BEFORE_A_LONE_LETTER = re.compile(
    r"(?:\d|°|degrees|vitamins?|hepatitis|type|plan|option|war) \Z", re.IGNORECASE
)
# After "U.S." or "Inc.", only one of these shows that a new sentence has begun.
_OPENERS = _table("""
    The This That These Those There It Its He She They We You I His Her Their Our Your A An In On At As For If
    When While However But And So Then Also Additionally Therefore After Before Some Many Most Each
    Der Die Das Ein Eine Er Sie Es Wir Ich Im Am Dann Danach Aber Dies Diese
""")

# German writes an ordinal with a full stop: "am 3. Mai", "das 19. Jahrhundert".
_BEFORE_AN_ORDINAL = re.compile(
    r"\b(?:am|im|vom|zum|zur|beim|de[mnrs]|die|das|(?:sein|ihr)e[mnrs]?) \Z", re.I
)
_AFTER_AN_ORDINAL = _table("""
    Januar Februar März April Mai Juni Juli August September Oktober November Dezember
    Jahrhundert Jahrhunderts Platz Stock Klasse Auflage
""")

_MARKER = re.compile(
    r"[-*+•#>_ \t]*(?:(?:Step |Schritt )?\d{1,3}(?:\.\d{1,2})*|[a-zA-Z]|[IVX]+|[ivx]+)[.)][*_]*"
)
_LINE = re.compile(r"\S[^\n\r\u2028\u2029]*")
_UNDIVIDED = re.compile(r"\||#{1,6} ")  # a table row or a heading
_WRAPPED_LINE_LENGTH = 50
_STOP = re.compile(
    r"""(?: (?P<unspaced> [。\uff01\uff1f\uff61؟\u06d4।॥] | (?<=[\u3040-\u9fff]) [!?] ) | [.!?…] )
    [.!?…。\uff01\uff1f]*+ (?P<closers> (?> (?: ["'\u201d\u2019»«)\]*_」』\uff09] | \u201c(?!\w) )* ) )""",
    re.VERBOSE,
)
# A stop inside a short quotation or aside does not end the sentence around it.
_ENCLOSED = re.compile(
    r"""(?<!\w)"(?=\S)[^"]{1,200}+" | \u201c(?=\S)[^\u201c\u201d]{1,200}+\u201d | „[^„\u201c]{1,200}+\u201c
    | \([^()]{1,200}+\) | \uff08[^\uff08\uff09]{1,200}+\uff09 | 「[^「」]{1,200}+」 | 《[^《》]{1,200}+》 | `[^`]++`""",
    re.VERBOSE,
)
_LAST_WORD = re.compile(r"(?<![\w.°'\u2019/-])[\w.°'\u2019/-]*+\Z")
_NEXT_WORD = re.compile(r"\s*+[\"'\u201c„(\[*_$€£]{0,4}+(\w{1,20}|\S?)(\.?)")
_LONGEST_TITLE = 6
_REACH = 24  # characters to look back from a stop


def sentence_spans(text: str) -> list[tuple[int, int]]:
    """Give the sentences' [start, end) spans, in order. They cover all but the white space around each sentence."""
    spans = []
    position = 0
    for code_start, code_end in [*code_blocks(text), (len(text), len(text))]:
        for start, end in _lines(text, position, code_start):
            spans += [(start + first, start + last) for first, last in _sentences(text[start:end])]
        spans.append((code_start, code_end))
        position = code_end
    return [trimmed for start, end in spans if (trimmed := _trimmed(text, start, end))]


def _trimmed(text: str, start: int, end: int) -> tuple[int, int] | None:
    piece = text[start:end].lstrip()
    return (end - len(piece), end - len(piece) + len(piece.rstrip())) if piece else None


def _lines(text: str, start: int, end: int) -> list[tuple[int, int]]:
    """Give the spans of the lines. Lines that were broken only by wrapping are joined again."""
    lines: list[tuple[int, int]] = []
    previous = None
    for line in _LINE.finditer(text, start, end):
        adjacent = previous and text.count("\n", previous.end(), line.start()) == 1
        if previous and adjacent and _continues(previous[0].rstrip(), line[0]):
            lines[-1] = (lines[-1][0], line.end())
        else:
            lines.append(line.span())
        previous = line
    return lines


def _continues(previous: str, line: str) -> bool:
    if _UNDIVIDED.match(previous) or _UNDIVIDED.match(line) or _MARKER.match(line):
        return False
    if _MARKER.fullmatch(previous):
        return True
    return len(previous) >= _WRAPPED_LINE_LENGTH and line[0].islower() and previous[-1] not in ".!?:"


def _sentences(line: str) -> Iterator[tuple[int, int]]:
    start = 0
    stops = [] if _UNDIVIDED.match(line) else list(_STOP.finditer(_without_inner_stops(line)))
    citation_ends = dict(citation_spans(line)) if stops else {}
    for stop in stops:
        end = citation_ends.get(stop.end(), stop.end())
        if stop.start() >= start and _ends_sentence(line, start, stop, end):
            yield start, end
            start = end
    yield start, len(line)


def _without_inner_stops(line: str) -> str:
    """Mask quotations and asides, keeping the length. Their last stop stays: it may end the outer sentence too."""

    def masked(enclosed: re.Match[str]) -> str:
        tail = enclosed[0][-2:] if enclosed[0][-1] not in "`》" else ""
        return "x" * (len(enclosed[0]) - len(tail)) + tail

    return _ENCLOSED.sub(masked, line)


def _ends_sentence(line: str, start: int, stop: re.Match[str], end: int) -> bool:
    if stop["unspaced"]:
        return not (stop["closers"] and line.startswith(("と", "\uff0c", "的"), end))
    if not line[end : end + 1].isspace():
        return False
    following = _NEXT_WORD.match(line, end)
    assert following is not None  # every part of it is optional
    if stop.end() - start <= _REACH and _MARKER.fullmatch(line, start, stop.end()):
        return False
    if stop[0] != ".":
        return not following[1].islower()
    before = line[max(stop.start() - _REACH, 0) : stop.start()]
    word = last[0] if (last := _LAST_WORD.search(before)) else ""
    return _is_full_stop(before.removesuffix(word), word, following[1], bool(following[2]))


def _is_full_stop(before: str, word: str, next_word: str, next_is_dotted: bool) -> bool:
    """Whether the dot after `word` ends the sentence, rather than an abbreviation or an ordinal."""
    if word in _BEFORE_ANYTHING or not next_word or (not word and before.endswith(" ") and next_word == "."):
        return False
    if next_word.islower():
        return len(word) > 5 and word.isalpha()  # too long for an abbreviation that the tables lack
    if next_word[0].isdigit() and word.lower() in _BEFORE_A_NUMBER:
        return False
    if word == "1" and before.endswith(": "):
        return False  # a list within a line
    if next_word in _OPENERS and not next_is_dotted:
        return True
    if word.isdigit() and len(word) <= 3:
        return not (next_word in _AFTER_AN_ORDINAL or _BEFORE_AN_ORDINAL.search(before))
    if _INITIALS.fullmatch(word) and word.lower() != word.upper():
        return _BEFORE_A_LONE_LETTER.search(before) is not None  # "vitamin C." and "5 p.m." are no initials
    if word in _BEFORE_A_NAME:
        return False
    word = word[2:] if word[1:2] in ("'", "\u2019") else word  # l'Avv.
    is_a_unit = before.rstrip()[-1:].isdigit() and (word.islower() or not has_a_vowel(word))
    return is_a_unit or not (word.islower() or word.istitle()) or not _is_a_title(word)


def _is_a_title(word: str) -> bool:
    """Whether a word is a title or another abbreviation that precedes a name. Some languages write it in lower case."""
    if not has_a_vowel(word):
        return True
    return (
        len(word) <= _LONGEST_TITLE
        and (word if word.isascii() and len(word) < 4 else word.title()) in _titles()
    )


@cache
def _titles() -> frozenset[str]:
    """The titles and similar abbreviations that the Moses tokeniser lists, for some 35 languages."""
    from sacremoses.corpus import NonbreakingPrefixes  # The import takes most of a second.

    listed = NonbreakingPrefixes()
    words = (word for language in set(listed.available_langs.values()) for word in listed.words(language))
    titles = (word.title() for word in words if word.istitle() or not word.isascii())
    return frozenset(
        title for title in titles if title.lower() not in _BEFORE_A_NUMBER
    )  # "No." may be an answer.


class Region(NamedTuple):
    form: Literal["prose", "table", "code", "json"]
    start: int
    end: int


class Value(NamedTuple):
    """A value in a JSON text. The keys of its `path` are as they are written, in their quotation marks."""

    path: tuple[str | int, ...]
    start: int
    end: int
    is_leaf: bool


def regions(text: str) -> Iterator[Region]:
    """Divide a text into prose, tables, code and JSON, in order and with no gap. JSON within a sentence is prose."""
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
    """Give the spans of the cells of the table row from `start` to `end`, including the blank ones."""
    opening = _BEFORE_THE_CELLS.match(text, start, end)
    found = _CELL.finditer(text, opening.end() if opening else start, end)
    return [(cell.start(1), cell.start(1) + len(cell[1].rstrip())) for cell in found if cell[0]]


def statements(text: str) -> list[Span]:
    """Split a source into sentences and rows. JSON gives its short innermost objects, and other values' sentences."""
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
    """List the JSON values in a span, each after those inside it. The whole span must be JSON, even if cut short."""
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
