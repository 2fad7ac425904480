"""Where the library keeps things on disk, and how it writes them."""

import codecs
import hashlib
import json
import os
import re
import stat
import tempfile
import uuid
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from importlib.resources import files
from pathlib import Path
from typing import Any, BinaryIO

from platformdirs import user_cache_path

from grm_rerank.errors import InputError

_STRING = re.compile(rb'"(?>(?:[^"\\]|\\.?)*)"?')  # of JSON, and perhaps cut short


def cache_folder() -> Path:
    return Path(os.environ.get("GRM_RERANK_CACHE") or user_cache_path("grm-rerank"))


def short_digest(value: Any) -> str:
    """Stored files are named by it, so it must never change."""
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=repr).encode()).hexdigest()[:16]


def shipped_folder() -> Path:
    return Path(str(files("grm_rerank.directions")))


def shipped_paths() -> list[Path]:
    """The shipped directions, each at <model>/<task>.safetensors."""
    return sorted(shipped_folder().glob("*/*.safetensors"))


def starter_path(name: str) -> Path:
    return shipped_folder() / "starter" / f"{name}.jsonl"


def write_atomically(path: Path, content: bytes, *, durable: bool = True) -> None:
    with replacing(path, durable=durable) as file:
        file.write(content)


@contextmanager
def replacing(path: Path, *, durable: bool = True) -> Iterator[BinaryIO]:
    """A reader sees the old file or the new one, whole. With `durable`, so it does after a power cut."""
    path = path.resolve()
    draft = path.with_name(f".{uuid.uuid4().hex}.draft")
    try:
        with draft.open("xb") as file:
            _copy_permissions(path, draft)
            yield file
            if durable:
                file.flush()
                os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def check_writable(path: Path) -> None:
    """Fail before a long run, and not after it."""
    try:
        if (path.exists() and not path.is_file()) or not path.resolve().parent.is_dir():
            raise InputError(f"cannot write {path}: it must be a file in a folder that exists")
        if path.exists() and not os.access(path, os.W_OK):
            raise InputError(f"cannot write {path}: it is read-only")
        tempfile.TemporaryFile(dir=path.resolve().parent).close()
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None


def check_replaceable(path: Path, why_precious: Callable[[Path], str | None], *, force: bool) -> None:
    """`why_precious` says what a file that is already there holds, unless it is only an earlier such result."""
    check_writable(path)
    try:
        reason = why_precious(path) if not force and path.exists() and path.stat().st_size else None
    except OSError as error:
        reason = f"cannot be read ({error.strerror})"
    if reason:
        raise InputError(f"{path} {reason}; name another file, or replace it with force=True / --force")


def is_torn(line: bytes, start: bytes) -> bool:
    """Whether it is only the beginning of a line of our JSON. An edited one may lack just its newline."""
    text = line.removeprefix(codecs.BOM_UTF8).strip()
    if line.endswith(b"\n") or not start.startswith(text[: len(start)]):
        return False
    marks = _STRING.sub(b"", text)
    return not text or marks.count(b"{") > marks.count(b"}")


def mend_last_line(file: BinaryIO, start: bytes) -> None:
    """Cut it off if it is torn, or else end it, so that more can be appended."""
    file.seek(0)
    for last in deque(file, maxlen=1):
        if is_torn(last, start):
            file.truncate(file.tell() - len(last))
        elif not last.endswith(b"\n"):
            file.write(b"\n")


def _copy_permissions(old: Path, new: Path) -> None:
    with suppress(FileNotFoundError, PermissionError):  # Some file systems have none.
        status = old.stat()
        new.chmod(stat.S_IMODE(status.st_mode))
        if hasattr(os, "chown"):
            os.chown(new, -1, status.st_gid)
            os.chown(new, status.st_uid, -1)  # Only root may.
