"""Where the library keeps things on disk, how it writes them safely, and how it finds a local model's folder."""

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
from functools import partial
from importlib.resources import files
from pathlib import Path, PureWindowsPath
from typing import Any, BinaryIO

from filelock import FileLock, Timeout
from platformdirs import user_cache_path

from grm_rerank.errors import InputError
from grm_rerank.records.base import Array

_STRING = re.compile(rb'"(?>(?:[^"\\]|\\.?)*)"?')  # a JSON string, which may be cut short


def cache_folder() -> Path:
    return Path(os.environ.get("GRM_RERANK_CACHE") or user_cache_path("grm-rerank"))


def short_digest(value: Any) -> str:
    """Hash a value to 16 hex digits. Stored files are named by the result, so the method must never change."""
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
    """Replace a file so that readers see the old or the new one, whole. With `durable`, that survives a power cut."""
    path = path.resolve()
    draft = path.with_name(f".{short_digest(path.name)}-{uuid.uuid4().hex}.draft")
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


def append_line(path: Path, line: bytes, *, durable: bool = True) -> None:
    """Append a line to a file that only its owner can read. A failed write is undone; a torn line spoils no other."""
    with open(path, "a+b", buffering=0, opener=partial(os.open, mode=0o600)) as file:
        if os.fstat(file.fileno()).st_mode & 0o077:
            with suppress(PermissionError):  # Some file systems have no permissions.
                path.chmod(0o600)
        size = file.seek(0, os.SEEK_END)
        file.seek(max(size - 1, 0))
        rest = b"\n" * (file.read(1) not in b"\n") + line + b"\n"
        try:
            while rest:
                rest = rest[file.write(rest) :]
        except OSError:
            file.truncate(size)
            raise
        if durable:
            os.fsync(file.fileno())


def stamp_of(path: Path) -> object:
    """Give a value that changes whenever the file is written."""
    try:
        status = path.stat()
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}") from None
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


@contextmanager
def locked(path: Path, why_not: str) -> Iterator[None]:
    """Lock a file against other processes. The system frees the lock if its holder dies."""
    lock = path.with_name(f"{path.name}.lock")
    if lock.exists() and lock.stat().st_size:  # Taking the lock would empty it.
        raise InputError(f"{lock} holds something that this command did not write; move it")
    try:
        with FileLock(lock, blocking=False):
            yield
    except Timeout:
        raise InputError(f"cannot write {path}: {why_not}") from None


def remove_drafts(path: Path) -> None:
    """Delete the drafts of a file that a killed process left behind. The caller must be the file's only writer."""
    path = path.resolve()
    for draft in path.parent.glob(f".{short_digest(path.name)}-*.draft"):
        draft.unlink(missing_ok=True)


def check_writable(path: Path) -> None:
    """Check that a file can be written, so that a long run fails at its start and not at its end."""
    try:
        if (path.exists() and not path.is_file()) or not path.resolve().parent.is_dir():
            raise InputError(f"cannot write {path}: it must be a file in a folder that exists")
        if path.exists() and not os.access(path, os.W_OK):
            raise InputError(f"cannot write {path}: it is read-only")
        tempfile.TemporaryFile(dir=path.resolve().parent).close()
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None


def check_replaceable(path: Path, why_precious: Callable[[Path], str | None], *, force: bool) -> None:
    """Refuse to overwrite a precious file. `why_precious` gives the reason, or None for a mere earlier result."""
    check_writable(path)
    try:
        reason = why_precious(path) if not force and path.exists() and path.stat().st_size else None
    except OSError as error:
        reason = f"cannot be read ({error.strerror})"
    if reason:
        raise InputError(f"{path} {reason}; name another file, or replace it with force=True / --force")


def is_torn(line: bytes, start: bytes) -> bool:
    """Whether a line of our JSON was cut short. One that lacks only its newline, as after an edit, is whole."""
    text = line.removeprefix(codecs.BOM_UTF8).strip()
    if line.endswith(b"\n") or not start.startswith(text[: len(start)]):
        return False
    marks = _STRING.sub(b"", text)
    return not text or marks.count(b"{") > marks.count(b"}")


def mend_last_line(file: BinaryIO, start: bytes) -> None:
    """Remove a file's last line if it is torn, or else end it with a newline, so that more can be appended."""
    file.seek(0)
    for last in deque(file, maxlen=1):
        if is_torn(last, start):
            file.truncate(file.tell() - len(last))
        elif not last.endswith(b"\n"):
            file.write(b"\n")


def _copy_permissions(old: Path, new: Path) -> None:
    with suppress(FileNotFoundError, PermissionError):  # Some file systems have no permissions.
        status = old.stat()
        new.chmod(stat.S_IMODE(status.st_mode))
        if hasattr(os, "chown"):
            os.chown(new, -1, status.st_gid)
            os.chown(new, status.st_uid, -1)  # Only root may change the owner.


def is_folder(model: str) -> bool:
    """Whether a model's name is a folder, here or on the machine that a direction or a server's model comes from."""
    return bool(PureWindowsPath(model).anchor) or model.startswith((".", "~")) or os.path.isdir(model)  # noqa: PTH112


def public_name(model: str) -> str:
    """Give a model's Hub name as it is, or only the last part of its folder's path."""
    return PureWindowsPath(_absolute(model)).name if is_folder(model) else model


def remember_folder(fingerprint: Array, folder: str) -> None:
    """Note a local model's folder in the cache. If that fails, the caller will later be asked for the model."""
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
