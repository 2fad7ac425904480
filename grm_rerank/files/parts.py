"""An export that comes in parts: several files, or a folder of them."""

import re
from collections.abc import Iterable
from os import PathLike
from pathlib import Path
from typing import Any

from grm_rerank.errors import InputError

_SUFFIXES = (".jsonl", ".ndjson", ".json", ".csv", ".tsv", ".parquet", ".xlsx", ".xlsm")
_UNREAD = (".gz", ".zip", ".zst", ".xls", ".xlsb", ".ods")  # Such a part is an error, and is not passed over.
_NOT_DATA = (".", "_", "~$")  # Hidden files, Spark's notes and Excel's locks begin so.


def named_paths(source: Any) -> list[Path]:
    """There are none if the source is rows in memory."""
    given = source if isinstance(source, list | tuple) else [source]
    return [Path(each) for each in given] if all(isinstance(each, str | PathLike) for each in given) else []


def files_of(paths: Iterable[Path]) -> list[Path]:
    """In the order given, and a folder's by name, with part 2 before part 10."""
    files: list[Path] = []
    for path in map(Path.expanduser, paths):
        if not path.is_dir():
            files.append(path)
        elif parts := sorted(
            (each for each in path.glob("*") if each.is_file() and is_data(each)), key=_by_name
        ):
            files += parts
        else:
            raise InputError(f"{path}: is a folder with no file of data in it")
    if len({file.resolve() for file in files}) < len(files):
        raise InputError("a file is named twice, so its rows would count twice")
    return files


def is_data(path: Path) -> bool:
    return path.suffix.lower() in _SUFFIXES + _UNREAD and not path.name.startswith(_NOT_DATA)


def _by_name(path: Path) -> tuple[str, str]:
    return re.sub(r"\d+", lambda number: number[0].zfill(20), path.name), path.name
