"""Local models. A direction is for sharing, so it holds only its model's name, and the cache holds the path."""

import hashlib
import os
from contextlib import suppress
from pathlib import Path, PureWindowsPath

from grm_rerank.files.storage import cache_folder, write_atomically
from grm_rerank.records.base import Array


def is_folder(model: str) -> bool:
    """Here, or on the machine that a direction or a server's model comes from."""
    return bool(PureWindowsPath(model).anchor) or model.startswith((".", "~")) or os.path.isdir(model)  # noqa: PTH112


def public_name(model: str) -> str:
    """A Hub name as it is, and of a folder only the last part."""
    return PureWindowsPath(_absolute(model)).name if is_folder(model) else model


def remember_folder(fingerprint: Array, folder: str) -> None:
    """Without a cache to write to, the caller will be asked for the model."""
    note = _note(fingerprint, public_name(folder))
    with suppress(OSError):
        note.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(note, os.fsencode(_absolute(folder)))


def remembered_folder(fingerprint: Array, name: str) -> str | None:
    with suppress(OSError):
        if Path(folder := os.fsdecode(_note(fingerprint, name).read_bytes())).is_dir():
            return folder
    return None


def _absolute(folder: str) -> str:
    return os.path.abspath(os.path.expanduser(folder))  # noqa: PTH100, PTH111 - a link keeps its own name


def _note(fingerprint: Array, name: str) -> Path:
    digest = hashlib.sha256(fingerprint.astype("<f4").tobytes() + os.fsencode(name)).hexdigest()
    return cache_folder() / "models" / digest[:16]
