"""The addresses that an answer links to, and whether its sources hold them."""

import html
import re
from collections.abc import Iterable, Iterator
from urllib.parse import unquote

from grm_rerank.text.code import without_code

_LETTER = r"""[^\s<>"`()\[\]{}|\\\u201c\u201d«»\u3000-\u9fff\uff00-\uffef]"""
_ADDRESS = rf"(?>(?:{_LETTER}++|\({_LETTER}{{0,100}}+\))+)"
_URL = rf"(?:(?:https?|ftp)://|(?<![\w.])www\.){_ADDRESS}"
_LINKED = re.compile(
    rf"""\]\( \s*+ <? (?P<target> (?> (?: [^\s()<>]++ | \([^\s()]{{0,100}}+\) )+ ) )
    | \b (?:href|src|srcset) \s*+ = \s*+ ["']? (?P<attribute> [^\s"'<>]++ )
    | ^ \[ [^\]\n]{{1,100}}+ \]: [ ]*+ <? (?P<defined> (?=/|mailto:) {_ADDRESS} )
    | (?: (?<=[.!?。]) | (?<=[.!?。][ ]) ) \[ (?P<cited> [\w./-]{{1,100}} \. (?:com|org|gov|edu) ) \]  # as a citation
    | (?P<bare> {_URL} )""",
    re.VERBOSE | re.IGNORECASE | re.MULTILINE,
)
_IN_A_SOURCE = [re.compile(each, re.IGNORECASE) for each in (_URL, f"{_LETTER}++", r"[^\s<>\"`]++")]
_SCHEME = re.compile(r"\A(?:(?:https?:|ftp:)?//|mailto:|tel:)", re.IGNORECASE)
_AFTER_THE_HOST = re.compile(r"(?=[/?])")
_LOOKS_LIKE_ONE = re.compile(r"(?=\S{1,2000}\Z)\S*(?:/|\.[a-zA-Z])\S*")
_DEEPEST_FOLDER = 10


def linked(text: str) -> list[str]:
    """Outside code, and in the form that two spellings of one address share. A place in the page is none."""
    found = (match[match.lastgroup or 0] for match in _LINKED.finditer(without_code(text)))
    return list(filter(None, map(_plain, found)))


def held_by(sources: Iterable[str]) -> set[str]:
    """Whatever in them may be an address, in the same form, with the site and the folders that it lies in."""
    texts = [html.unescape(source).replace("\\/", "/") for source in sources]
    words = {word for text in texts for pattern in _IN_A_SOURCE for word in pattern.findall(text)}
    words |= {each for text in texts for each in linked(text)}
    return {each for word in words if not word.isalpha() for each in _with_its_folders(_plain(word))}


def looks_like_an_address(value: object) -> bool:
    """Or like a file's path."""
    return isinstance(value, str) and _LOOKS_LIKE_ONE.fullmatch(value) is not None


def _plain(address: str) -> str:
    address = html.unescape(address).partition("#")[0].strip("'*_\u2018\u2019").rstrip(".,;:!?'*_/")
    host, *rest = _AFTER_THE_HOST.split(_SCHEME.sub("", address), maxsplit=1)
    return host.lower() + unquote("".join(rest)).replace("/?", "?")


def _with_its_folders(address: str) -> Iterator[str]:
    yield address
    parts = address.partition("?")[0].split("/", _DEEPEST_FOLDER)
    yield from ("/".join(parts[: count + 1]) for count in range(len(parts)))
