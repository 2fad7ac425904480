"""Fields within a cell, which the user names by their path, as in `doc.question` or `resps.0`."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from grm_rerank.errors import InputError
from grm_rerank.files.columns import plain_name
from grm_rerank.files.rows import ABSENT, Row, Unreadable
from grm_rerank.files.values import plain, unpacked


def with_nested(row: Row, paths: Iterable[str]) -> Row:
    """The row, and a cell for each of these paths. A column of that very name comes first."""
    if not isinstance(cells := row.cells, Mapping):
        return row
    present, reached = set(map(plain_name, cells)), {}
    for path in paths:
        try:
            if plain_name(path) not in present:
                reached[path] = _at(cells, path.split("."))
        except LookupError:
            reached[path] = ABSENT  # Left out, its place would be taken by a column with a usual name.
        except InputError as error:
            reached[path] = Unreadable(f"{path}: {error}")
    return replace(row, cells={**cells, **reached}, line=row.line or (list(cells), list(cells.values())))


def _at(value: Any, steps: list[str]) -> Any:
    for step in steps:
        value = unpacked(plain(value))
        if isinstance(value, Mapping):
            value = {plain_name(name): each for name, each in value.items()}[plain_name(step)]
        elif isinstance(value, list) and step.removeprefix("-").isdecimal():
            value = value[int(step)]
        else:
            raise LookupError(step)
    return value
