"""The addresses that an answer links to, and whether its sources hold them."""

import html
import re
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain
from urllib.parse import unquote

from grm_rerank.text.citations import citation_spans
from grm_rerank.text.code import without_code

_UNSPACED = r"\u3040-\u9fff\uac00-\ud7af"  # Their words may follow an address with no space between.
_LETTER = rf"""[^\s<>"`()\[\]{{}}|\\«»\u2013-\u2026\u060c\u061f\u0964\u3000-\u303f\uff00-\uffef{_UNSPACED}]"""
_ADDRESS = rf"(?>(?:{_LETTER}++|\({_LETTER}{{0,100}}+\)|(?<=[/=])[{_UNSPACED}]++)+)"
_URL = rf"(?:(?:https?|ftp)://|mailto:|(?<![a-z\d.])www\.){_ADDRESS}"
# Without a scheme, only a common ending tells a site from a file or from "Node.js".
_ENDINGS = "com|org|gov|edu|net|io|ai|app|dev|info|co|ly|ms|eu|uk|de|fr|es|nl|ch|ru|cn|jp|br|ca|au"
_SITE = rf"(?<![\w.@/-])(?:[\w-]{{1,63}}+\.){{1,8}}(?-i:{_ENDINGS})\b"
_LINKED = re.compile(
    rf"""\]\( \s*+ <? (?=[^\s()]{{0,2000}}?[./:]) (?P<target> (?> (?: [^\s()<>]++ | \([^\s()]{{0,100}}+\) )+ ) )
    | \b (?:href|src|srcset) (?: = | \s*+ = \s*+ (?=["']) ) \\? ["']? (?P<attribute> [^\s"'<>\\]++ )
    | ^ \[ [^\]\n]{{1,100}}+ \]: [ ]*+ <? (?P<defined> (?= / | [^\s:]++$ (?<=\.html) ) {_ADDRESS} )
    | < (?P<mail> [\w.+-]{{1,64}}+ @ [\w.-]{{1,200}}+ ) >
    | (?P<bare> {_URL} | {_SITE} / {_ADDRESS} )""",
    re.VERBOSE | re.IGNORECASE | re.MULTILINE,
)
_CITED_SITE = re.compile(rf"{_SITE}(?!/)")
_IN_A_SOURCE = [
    re.compile(each, re.IGNORECASE) for each in (_URL, f"{_LETTER}++", r"[^\s<>\"`]++", r"[^\s<>\"',;]++")
]
_SCHEME = re.compile(r"\A(?:(?:https?:|ftp:)?//|mailto:)", re.IGNORECASE)
_PHONE = re.compile(r"\d(?:[-.() ]{0,2}\d){2,14}")
_LOCAL_DIGITS = 9  # Before them comes a country's code, which a source may leave out.
_WORDS_AFTER_A_SLASH = re.compile(rf"(?<=/)[{_UNSPACED}].*")
_AFTER_THE_HOST = re.compile(r"(?=[/?])")
_LOOKS_LIKE_ONE = re.compile(r"(?=\S{1,2000}\Z)\S*(?:/|\.[a-zA-Z])\S*")
_DEEPEST_FOLDER = 10


def invented(addresses: Iterable[str], held: set[str]) -> list[str]:
    """Those of `linked` that are not among those of `held_by`."""
    return [each for each in addresses if held.isdisjoint([each, _WORDS_AFTER_A_SLASH.sub("", each)])]


def linked(text: str) -> list[str]:
    """Outside code, and in the form that two spellings of one address share. A place in the page is none."""
    text = text.replace("\\_", "_")
    found = (match[match.lastgroup or 0] for match in _LINKED.finditer(without_code(text)))
    # The model reads a site's name like any other word, but not in a citation.
    cited = (site for start, end in citation_spans(text) for site in _CITED_SITE.findall(text, start, end))
    return list(filter(None, map(_plain, chain(found, cited))))


def held_by(sources: Iterable[str]) -> set[str]:
    """Whatever in them may be an address, in the same form, with the site and the folders that it lies in."""
    texts = [html.unescape(source).replace("\\/", "/") for source in sources]
    words = {word for text in texts for pattern in _IN_A_SOURCE for word in pattern.findall(text)}
    words |= {each for text in texts for each in linked(text)}
    words |= {f"tel:{number}" for text in texts for number in _PHONE.findall(text)}
    held = {each for word in words if not word.isalpha() for each in _with_its_folders(_plain(word))}
    return held | {f"{_plain(word)}/" for word in words if word.rstrip(".,").endswith("/")}


def addresses_in(metadata: object) -> Iterator[str]:
    """Its values, at any depth, that look like an address or a file's path."""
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
