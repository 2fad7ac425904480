"""Find and cut a text's citation marks, and find the links that none of its sources has.

Whatever is cut goes unchecked, so a mark that may not be a citation stays in the text.
"""

import html
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain
from unicodedata import normalize
from urllib.parse import unquote

from grm_rerank.text.code import without_code

# Repeats are bounded and do not backtrack, which keeps the time linear.
_NUMBER = r"[1-9]\d{0,2}"  # [0, 1] is an interval and [1889] a year
_AND = r"(?: [ ]? [,;&\uff0c、] [ ]? (?:and[ ])? | [ ] (?:and|or|und|y|et|e) [ ] | [-\u2013:和] )"
_NUMBERS = rf"[ _:-]?+[ ]?+\#? \d{{1,3}}+ (?> (?: {_AND} \#? \d{{1,3}}+ ){{0,20}} )"
# The labels under which prompts number their passages. With any other word, as in "(Room 12)", it may be a claim.
_SOURCE_WORD = r"""(?: (?:passage|source|doc|document|ref|reference|citation|cite|context|chunk|snippet|excerpt)s?
    | quellen? | dokumente? | passagen | (?:fuente|fonte|documento|pasaje|extrait)s? | bron | källa | kilde | źródło
    | zdroj | kaynak | sumber | источник | джерело | документ | مصدر | المصدر | स्रोत
    | 来源 | 资料 | 文档 | 文献 | 段落 | 参考 | 出典 | 資料 | 출처 | 문서 )"""
_PLACE = rf"""(?: (?:page|section|chapter|paragraph|line|step|point|item|part|fact|tip)s?
    | pp?\. | seite | s\. | abschnitt ) {_NUMBERS} (?:\.\d{{1,2}})?"""
_URL = r"https?://[^\s()\[\]]{1,500}+"
_FILE = r"[\w./-]{1,100} \. (?:pdf|docx?|txt|md|html?|csv|xlsx?|pptx?|json|com|org|gov|edu)"
_SEE = r"""(?: see (?:[ ]also)? | cf\. | from | (?:as[ ])?per | according[ ]to | based[ ]on | siehe | vgl\. | laut
    | (?:as[ ])? (?:stated|mentioned|described|noted|specified|outlined|suggested) [ ] in ) [ ]"""
_NUMBERED = rf"(?: {_SOURCE_WORD} {_NUMBERS} | {_FILE} (?= ,[ ]? {_PLACE} ) )"
_NAMED = rf"(?: {_NUMBERED} | {_URL} | {_FILE} )"  # A source that is named in words may be invented.
_REFERENCE = rf"""(?: (?:{_SEE})? {_NUMBERED} (?> (?: {_AND} (?: {_NUMBERED} | {_PLACE} ) ){{0,20}} )
    | {_SOURCE_WORD} (?: [:\uff1a][ ]? | [ ] (?={_SOURCE_WORD}) ) {_NAMED}
      (?> (?: {_AND} (?: {_NAMED} | {_PLACE} ) ){{0,20}} ) )"""
_TARGET = r"\( (?: https?:// | \# ) (?> (?: [^\s()] | \([^\s()]{0,100}\) ){0,500} ) \)"  # of a Markdown link
# Within a sentence, a name in brackets may be what it claims, as in "Apply at [example.com]".
_AFTER_A_STOP = r"(?: (?<=[.!?。]) | (?<=[.!?。][ ]) )"
_BARE = rf"{_NUMBER} (?: {_AND} {_NUMBER} ){{0,20}}"
# The marks of RAGFlow and GraphRAG. Their numbers are record ids, not positions in the list of passages.
_BY_ID = r"""\[ (?: (?> (?: id:[ ]? \d{1,9}+ ,? [ ]? ){1,20} )
    | data: (?> (?: [ ]? [^\W\d]{1,20} [ ]? \( (?> (?: (?:\d{1,9}+|\+more) ,? [ ]? ){1,40} ) \) [;,]? ){1,10} ) ) \]"""

# These can be nothing but citations.
_CERTAIN = rf"""
      {_BY_ID}
    | \[ \^ (?: \d{{1,3}} | (?:note|fn|ref|source)[_-]?\d{{0,3}} ) \^? \] (?:\[{_NUMBER}\])? (?:{_TARGET})?
    | \[ (?: {_BARE} | \[{_BARE}\] | {_SOURCE_WORD} ) \] {_TARGET}
    | \[ [ ]? {_REFERENCE} [ ]? \] (?:{_TARGET})?
    | {_AFTER_A_STOP} \[ (?: {_FILE} | {_URL} ) \] (?:{_TARGET})?
    | [(\uff08【] [ ]? {_REFERENCE} \.? [ ]? [)\uff09】]
    | 【 \d{{1,3}} (?::\d{{1,3}})? † [\w./-]{{0,100}} 】
    | <sup> (?: \[{_BARE}\] (?:{_TARGET})? ,? ){{1,20}} </sup>
"""
_BRACKETED = rf"\[\[ {_BARE} \]\] | [\[【\uff3b] {_BARE} [\]】\uff3d]"  # may also be a list or an index
_RAISED = rf"<sup> {_BARE} </sup> | [⁰¹²³⁴-⁹]++ (?> (?: [,˒⁻] [⁰¹²³⁴-⁹]++ )* )"  # may also be a power
_MARK = rf"(?: {_CERTAIN} | {_BRACKETED} | {_RAISED} )"
_RUN_OF_MARKS = re.compile(
    rf"""(?: (?P<certain>{_CERTAIN}) | (?P<bracketed>{_BRACKETED}) | {_RAISED} )
    (?> (?: [,;\u2013-]? [ ]? (?=[\[(【<\uff08\uff3b]) {_MARK} )* )""",
    re.VERBOSE | re.IGNORECASE,
)

_NO_PASSAGE = re.compile(
    rf"{_BY_ID} | {_URL} | {_TARGET} | {_FILE} | \b{_PLACE} | 【[^】]*†[^】]*】", re.VERBOSE | re.IGNORECASE
)
_ONE_MARK = re.compile(_MARK, re.VERBOSE | re.IGNORECASE)
_NUMBERS_IN_A_MARK = re.compile(rf"\d{{1,3}} (?> (?: {_AND} \d{{1,3}} )* )", re.VERBOSE)
_NEARLY_A_PASSAGE = 20
# This matches the characters around a mark that belongs to the text, as in "scores[3] is" and "[3]: address".
_IS_PART_OF_THE_TEXT = re.compile(r"[a-z] [a-z]|:")
_RANGE = re.compile(r"(\d{1,3})(?:[-\u2013\u2212](\d{1,2}))?")

# The next patterns look at a few characters on one side of a mark.
_REACH = 30
_BEFORE_AN_INDEX = re.compile(
    r"""(?: (?<![\w'\u2019°]) [a-zA-Z]\d? | [a-z][_.]\w*\w\w | [\\$][a-z]+ | [a-z]\([^()]*\) | [\[\]]
    | \b (?:arr|array|list|lst|args|argv|nums|items|values|row|xs|vec|dp|matrix) ) \Z""",
    re.VERBOSE,
)
_BEFORE_A_VALUE = re.compile(  # After these, the sentence would break off without the brackets.
    r"""(?: [=:<>+\u2208(\[{是为] | \b (?: is | are | was | be | becomes? | equals? | gives? | get | returns? | prints?
    | yields? | outputs? | interval | range | list | array | vector | shape | the | a | of | in | to | from | by
    | and | or | see | ist | sind | ergibt | laut ) ) [\s*]* \Z""",
    re.VERBOSE | re.IGNORECASE,
)
_AFTER_A_VALUE = re.compile(r" ?(?:[=+]|\.[a-z_]+\(|\[-?\d)")
_LONG_WORD = re.compile(r"[^\W\d]{4}\Z")
_UNIT = re.compile(r"(?:meter|metre|inch|inche|feet|foot|yard|mile|second)s?\Z")
_SPACED_LETTER = re.compile(r"[^\W\u3040-\u9fff]")

_UNSPACED = r"\u3040-\u9fff\uac00-\ud7af"  # In these scripts, a word may follow an address with no space.
_LETTER = rf"""[^\s<>"`()\[\]{{}}|\\«»\u2013-\u2026\u060c\u061f\u0964\u3000-\u303f\uff00-\uffef{_UNSPACED}]"""
_ADDRESS = rf"(?>(?:{_LETTER}++|\({_LETTER}{{0,100}}+\)|(?<=[/=])[{_UNSPACED}]++)+)"
_LINK = rf"(?:(?:https?|ftp)://|mailto:|(?<![a-z\d.])www\.){_ADDRESS}"
# Without a scheme, only a common ending tells a site from a file or from "Node.js".
_ENDINGS = "com|org|gov|edu|net|io|ai|app|dev|info|co|ly|ms|eu|uk|de|fr|es|nl|ch|ru|cn|jp|br|ca|au"
_SITE = rf"(?<![\w.@/-])(?:[\w-]{{1,63}}+\.){{1,8}}(?-i:{_ENDINGS})\b"
_LINKED = re.compile(
    rf"""\]\( \s*+ <? (?=[^\s()]{{0,2000}}?[./:]) (?P<target> (?> (?: [^\s()<>]++ | \([^\s()]{{0,100}}+\) )+ ) )
    | \b (?:href|src|srcset) (?: = | \s*+ = \s*+ (?=["']) ) \\? ["']? (?P<attribute> [^\s"'<>\\]++ )
    | ^ \[ [^\]\n]{{1,100}}+ \]: [ ]*+ <? (?P<defined> (?= / | [^\s:]++$ (?<=\.html) ) {_ADDRESS} )
    | < (?P<mail> [\w.+-]{{1,64}}+ @ [\w.-]{{1,200}}+ ) >
    | (?P<bare> {_LINK} | {_SITE} / {_ADDRESS} )""",
    re.VERBOSE | re.IGNORECASE | re.MULTILINE,
)
_CITED_SITE = re.compile(rf"{_SITE}(?!/)")
_IN_A_SOURCE = [
    re.compile(each, re.IGNORECASE) for each in (_LINK, f"{_LETTER}++", r"[^\s<>\"`]++", r"[^\s<>\"',;]++")
]
_SCHEME = re.compile(r"\A(?:(?:https?:|ftp:)?//|mailto:)", re.IGNORECASE)
_PHONE = re.compile(r"\d(?:[-.() ]{0,2}\d){2,14}")
_LOCAL_DIGITS = 9  # Only a phone number's last digits are compared: a source may omit the country code.
_WORDS_AFTER_A_SLASH = re.compile(rf"(?<=/)[{_UNSPACED}].*")
_AFTER_THE_HOST = re.compile(r"(?=[/?])")
_LOOKS_LIKE_ONE = re.compile(r"(?=\S{1,2000}\Z)\S*(?:/|\.[a-zA-Z])\S*")
_DEEPEST_FOLDER = 10


def citation_spans(text: str) -> list[tuple[int, int]]:
    """The ordered [start, end) spans to cut, so that the text reads as if it had never cited anything."""
    spans: list[tuple[int, int]] = []
    for marks in _RUN_OF_MARKS.finditer(without_code(text)):
        if _is_citation(text, marks):
            spans.append(_with_space(text, *marks.span(), floor=spans[-1][1] if spans else 0))
    # When the marks are all there is, as in "[1, 2]", they are the answer.
    return spans if any(map(str.isalnum, "".join(_outside(text, spans)))) else []


def cited_numbers(text: str) -> list[int]:
    """List the passage numbers that a text cites, in order and once each. Page numbers and URLs do not count."""
    return _numbers_in(" ".join(text[start:end] for start, end in citation_spans(text)))


def without_marks_past(text: str, last: int, sources: Sequence[str] = ()) -> str:
    """Remove each citation mark, or part of one, that names a passage after the `last`.

    What may be content stays: a list of values, a number far past the end, and what a source has too.
    """

    def mended(mark: re.Match[str]) -> str:
        numbers, lists = _numbers_in(mark[0]), _NUMBERS_IN_A_MARK.findall(mark[0])
        kept = [number for number in numbers if number <= last]
        if len(kept) == len(numbers) or (len(numbers) > 2 and not kept):
            return mark[0]
        is_far_out = max(numbers) > last + _NEARLY_A_PASSAGE and mark[0] != f"[{numbers[0]}]"
        around = text[max(mark.start() - 1, 0) : mark.start()] + text[mark.end() : mark.end() + 2]
        if is_far_out or _IS_PART_OF_THE_TEXT.match(around) or _is_quoted(mark, sources):
            return mark[0]
        listed = ", ".join(map(str, kept))
        return "" if not kept else mark[0].replace(lists[0], listed) if len(lists) == 1 else f"[{listed}]"

    parts, position = [], 0
    for start, end in citation_spans(text):
        marks = list(_ONE_MARK.finditer(text, start, end))
        if (left := list(map(mended, marks))) != [mark[0] for mark in marks]:
            kept = text[start : marks[0].start()] + "".join(left) + text[marks[-1].end() : end]
            parts.append(text[position:start] + kept * any(left))
            position = end
    return "".join(parts) + text[position:]


def _is_quoted(mark: re.Match[str], sources: Sequence[str]) -> bool:
    """Whether a source has the same mark, or its numbers together, or its one number after the same word."""
    parts = re.findall(r"\w+", mark[0])
    if len(parts) == 1:
        parts[:0] = re.findall(r"[^\W\d]+", mark.string[max(mark.start() - _REACH, 0) : mark.start()])[-1:]
    between = r"\D{1,5}" if parts[0].isdigit() else r"[ :#\[]{1,3}"
    loosely = re.compile(rf"\b{between.join(map(re.escape, parts))}\b", re.IGNORECASE)
    is_bare = len(parts) == 2 and not any(map(str.isalpha, mark[0]))
    return any(f" {mark[0]}" in each or (is_bare and loosely.search(each)) for each in sources)


def _numbers_in(marks: str) -> list[int]:
    found = _RANGE.findall(normalize("NFKC", _NO_PASSAGE.sub(" ", marks)))
    ranges = (range(int(first), int(last or first) + 1) for first, last in found)
    return list(dict.fromkeys(number for each in ranges for number in each if number))


def without_citations(text: str) -> str:
    return "".join(_outside(text, citation_spans(text)))


def _is_citation(text: str, marks: re.Match[str]) -> bool:
    start, end = marks.span()
    before, after = text[max(start - _REACH, 0) : start], text[end : end + _REACH]
    if _SPACED_LETTER.match(before[-1:]) and _SPACED_LETTER.match(after):
        return False  # cutting it would join two words
    if marks["certain"]:
        return True
    if marks["bracketed"]:
        numbers = [int(number) for number in re.findall(r"\d+", marks["bracketed"])]
        is_subject = not before.rpartition("\n")[2].strip() and after.lstrip(" ")[:1].islower()
        is_value = (
            _BEFORE_AN_INDEX.search(before) or _BEFORE_A_VALUE.search(before) or _AFTER_A_VALUE.match(after)
        )
        return numbers == sorted(set(numbers)) and not is_subject and not is_value
    if marks[0].startswith("<") and _LONG_WORD.search(before) and not _UNIT.search(before):
        return True
    return before.endswith(tuple('.,;:!?"\u201d。\uff0c')) and not _SPACED_LETTER.match(after)  # not ¹⁴C


def _with_space(text: str, start: int, end: int, floor: int) -> tuple[int, int]:
    """Widen a mark's span to include the space before it, or the space after it if the mark opens its line."""
    left = start
    while left > floor and text[left - 1] in " \t\u00a0":
        left -= 1
    if left == 0 or text[left - 1] == "\n":
        return start, end + text.startswith(" ", end)
    return (start if _SPACED_LETTER.match(text, end) else left), end


def _outside(text: str, spans: list[tuple[int, int]]) -> Iterator[str]:
    position = 0
    for start, end in spans:
        yield text[position:start]
        position = end
    yield text[position:]


def invented(addresses: Iterable[str], held: set[str]) -> list[str]:
    """List the addresses that no source has. `addresses` comes from `linked`, and `held` from `held_by`."""
    return [each for each in addresses if held.isdisjoint([each, _WORDS_AFTER_A_SLASH.sub("", each)])]


def linked(text: str) -> list[str]:
    """List the addresses that a text links to outside code, normalised. A link within the page does not count."""
    text = text.replace("\\_", "_")
    found = (match[match.lastgroup or 0] for match in _LINKED.finditer(without_code(text)))
    # The model checks a bare site name like any other word. Citations are cut before that, so theirs count here.
    cited = (site for start, end in citation_spans(text) for site in _CITED_SITE.findall(text, start, end))
    return list(filter(None, map(_plain, chain(found, cited))))


def held_by(sources: Iterable[str]) -> set[str]:
    """Collect whatever in the sources may be an address, normalised as by `linked`, with its site and its folders."""
    texts = [html.unescape(source).replace("\\/", "/") for source in sources]
    words = {word for text in texts for pattern in _IN_A_SOURCE for word in pattern.findall(text)}
    words |= {each for text in texts for each in linked(text)}
    words |= {f"tel:{number}" for text in texts for number in _PHONE.findall(text)}
    held = {each for word in words if not word.isalpha() for each in _with_its_folders(_plain(word))}
    return held | {f"{_plain(word)}/" for word in words if word.rstrip(".,").endswith("/")}


def addresses_in(metadata: object) -> Iterator[str]:
    """Yield the values in the metadata, at any depth, that look like an address or a file's path."""
    if isinstance(metadata, Mapping | list | tuple):
        for value in metadata.values() if isinstance(metadata, Mapping) else metadata:
            yield from addresses_in(value)
    elif isinstance(metadata, str):
        address = metadata.replace(" ", "%20") if _SCHEME.match(metadata) else metadata
        yield from [address] * bool(_LOOKS_LIKE_ONE.fullmatch(address))


def _plain(address: str) -> str:
    if address.startswith("tel:"):
        return "tel:" + "".join(filter(str.isdigit, address))[-_LOCAL_DIGITS:]
    address = html.unescape(address).partition("#")[0].strip("'*_\u2018\u2019").rstrip(".,;:!?'*_/")
    host, *rest = _AFTER_THE_HOST.split(_SCHEME.sub("", address), maxsplit=1)
    return host.lower().removeprefix("www.") + unquote("".join(rest)).replace("/?", "?")


def _with_its_folders(address: str) -> Iterator[str]:
    yield address
    parts = address.partition("?")[0].split("/", _DEEPEST_FOLDER)
    yield from ("/".join(parts[: count + 1]) for count in range(len(parts)))
    if "." in parts[-1]:  # A file's name.
        yield parts[-1].lower()
