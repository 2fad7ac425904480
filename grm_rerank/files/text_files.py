"""A file's lines, as UTF-8."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from grm_rerank.errors import InputError

# The largest query still fits when JSON spells each character as \uXXXX.
MAX_LINE_CHARACTERS = 25_000_000
FENCE = "`{3,}"  # Markdown's, round a file that was pasted from a chat.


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
    """Lines end at LF, CRLF or CR only: `str.splitlines` would also split text at U+2028."""
    with open_text(path, newline="") as file:
        for number, line in enumerate(iter(lambda: file.readline(MAX_LINE_CHARACTERS + 1), ""), 1):
            if len(line) > MAX_LINE_CHARACTERS:
                raise InputError(
                    f"{path}: line {number} is over the limit of {MAX_LINE_CHARACTERS:,} characters"
                )
            yield line
