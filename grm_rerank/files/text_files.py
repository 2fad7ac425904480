"""Read the lines of a UTF-8 file, and the rows of a JSON Lines or JSON file."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO

from grm_rerank.errors import InputError, first_line
from grm_rerank.files.columns import Columns
from grm_rerank.files.rows import Place, Row, Unreadable, as_written, quoted

# The largest query still fits when JSON spells each character as \uXXXX.
MAX_LINE_CHARACTERS = 25_000_000
FENCE = "`{3,}"  # A Markdown code fence may surround a file that was pasted from a chat.


@contextmanager
def open_text(path: Path, newline: str | None = None) -> Iterator[TextIO]:
    try:
        with path.open(encoding="utf-8-sig", newline=newline) as file:
            yield file
    except UnicodeDecodeError as error:
        before = error.object[: error.start].splitlines() or [b""]
        near = error.object[error.start - min(len(before[-1]), 20) : error.end + 10]
        raise InputError(
            f"{path}: is not UTF-8 text, near {near!r}; save it as UTF-8 (in Excel, 'CSV UTF-8' or .xlsx)"
        ) from None


def read_lines(path: Path) -> Iterator[str]:
    """Yield a file's lines, which end at LF, CRLF or CR only. `str.splitlines` would also split text at U+2028."""
    with open_text(path, newline="") as file:
        for number, line in enumerate(iter(lambda: file.readline(MAX_LINE_CHARACTERS + 1), ""), 1):
            if len(line) > MAX_LINE_CHARACTERS:
                raise InputError(
                    f"{path}: line {number} is over the limit of {MAX_LINE_CHARACTERS:,} characters"
                )
            yield line


MAX_JSON_BYTES = 100_000_000

# No line of JSON begins with a fence. Such a line is emptied, not removed, so that the others keep their numbers.
_FENCE_LINE = re.compile(rf"^[ \t]*{FENCE}[\w \t-]*$", re.MULTILINE)


def _read_lines(path: Path) -> Iterator[Row]:
    for number, line in enumerate(read_lines(path), 1):
        # Files joined with `cat` keep their byte-order marks.
        if line := _FENCE_LINE.sub("", line.removeprefix("\ufeff").strip()):
            yield Row.of(Place(str(path), number), _parsed(line))


def read_json(path: Path, columns: Columns) -> Iterator[Row]:
    if _holds_lines(path):
        yield from _read_lines(path)
        return
    if path.stat().st_size > MAX_JSON_BYTES:
        raise InputError(f"{path}: JSON is read whole, up to {MAX_JSON_BYTES // 10**6} MB; use JSON Lines")
    with open_text(path) as file:
        document = _parsed(_FENCE_LINE.sub("", file.read()))
    if isinstance(document, Unreadable):
        raise InputError(f"{path}: {document.cause}")
    for number, value in enumerate(_rows_in(document, path, columns), 1):
        yield Row.of(Place(str(path), number), value)


def _holds_lines(path: Path) -> bool:
    """Whether a file is JSON Lines. Clear content outranks the suffix: Hugging Face's `to_json` writes it as .json."""
    with open_text(path) as file:
        lines = iter(lambda: file.readline(MAX_LINE_CHARACTERS), "")
        filled = filter(None, (_FENCE_LINE.sub("", line).strip() for line in lines))
        first, following = next(filled, ""), next(filled, "")
    if path.suffix.lower() != ".json":
        return first != "[" and not (first.startswith("[{") and not following)
    return first.startswith("{") and following.startswith("{") and isinstance(_parsed(first), dict)


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(mapping := dict(pairs)) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"the key {quoted(key)} is repeated")
    return mapping


# Decimals stay text, so that the option 1.50 keeps its zero.
_DECODER = json.JSONDecoder(object_pairs_hook=_without_repeats, parse_float=as_written)


def _parsed(text: str) -> Any:
    try:
        return _DECODER.decode(text)
    except json.JSONDecodeError as error:
        line = f"line {error.lineno}, " if "\n" in text else ""
        return Unreadable(f"not valid JSON: {error.msg.removesuffix(' at')} at {line}column {error.colno}")
    except RecursionError:
        return Unreadable("the JSON is nested too deeply")
    except ValueError as error:
        return Unreadable(first_line(error))


def _rows_in(document: Any, path: Path, columns: Columns) -> list[Any]:
    if isinstance(document, list):
        return document
    if not isinstance(document, dict) or "question" in columns.recognised(document):
        return [document]
    inner = (
        (f"{key}.{name}", each)
        for key, value in document.items()
        if isinstance(value, dict)
        for name, each in value.items()
    )
    lists = {key: value for key, value in (*document.items(), *inner) if _is_rows(value)}
    # deepeval lists its scores beside its cases, and promptfoo its prompts and its tests beside its results.
    names = {key: columns.recognised(rows[0]) for key, rows in lists.items()}
    fits = {
        key: ("question" in own, not own.isdisjoint({"candidate", "candidates"}), "." not in key)
        for key, own in names.items()
    }
    lists = {key: rows for key, rows in lists.items() if fits[key] == max(fits.values())}
    if len(lists) > 1:
        raise InputError(
            f"{path}: has several lists of rows, {quoted(list(lists))}; load one and pass its rows"
        )
    rows: list[Any] = next(iter(lists.values()), [document])
    if "paragraphs" not in rows[0]:
        return rows
    try:
        return [
            {"context": paragraph["context"], "group": article.get("title", number), **question}
            for number, article in enumerate(rows)
            for paragraph in article["paragraphs"]
            for question in paragraph["qas"]
        ]
    except (KeyError, TypeError, AttributeError):
        raise InputError(
            f"{path}: in SQuAD's form, every paragraph needs a context and a list named qas"
        ) from None


def _is_rows(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and isinstance(value[0], dict)
