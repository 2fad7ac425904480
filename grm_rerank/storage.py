"""Where the library keeps things on disk, and how it writes them."""

import os
import uuid
from importlib.resources import files
from pathlib import Path

from platformdirs import user_cache_path


def cache_folder() -> Path:
    return Path(os.environ.get("GRM_RERANK_CACHE") or user_cache_path("grm-rerank"))


def shipped_folder() -> Path:
    return Path(str(files("grm_rerank.directions")))


def shipped_paths() -> list[Path]:
    """The shipped directions, each at <model>/<task>.safetensors."""
    return sorted(shipped_folder().glob("*/*.safetensors"))


def write_atomically(path: Path, content: bytes, *, durable: bool = True) -> None:
    """A reader sees the old file or the new one, whole. With `durable`, so it does after a power cut."""
    path = path.resolve()
    draft = path.with_name(f".{uuid.uuid4().hex}.draft")
    try:
        with draft.open("xb") as file:
            file.write(content)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
