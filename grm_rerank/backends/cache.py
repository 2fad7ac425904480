"""States on disk, so that a second or an interrupted calibration repeats no work."""

import hashlib
import os
import re
import warnings
import zlib
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
import safetensors.numpy

from grm_rerank.backends.protocol import Request, Result, Span, Tokens
from grm_rerank.errors import GrmWarning, InputError
from grm_rerank.files.storage import cache_folder, write_atomically
from grm_rerank.records.base import Array

_DEFAULT_GIGABYTES = 4.0
_ENTRY_NAME = re.compile(r"[0-9a-f]{64}")


def _state_name(layer: int, span: Span) -> str:
    return f"{layer}:{span.start}:{span.stop}"


def _logprobs_name(span: Span) -> str:
    return f"logprobs:{span.start}:{span.stop}"


def _checksum(content: bytes) -> bytes:
    return zlib.crc32(content).to_bytes(4)


def _content(path: Path) -> bytes:
    """Give the bytes of a cache entry, or nothing if it is absent, damaged or someone else's file."""
    try:
        stored = path.read_bytes()
    except OSError:
        return b""
    return stored[4:] if stored[:4] == _checksum(stored[4:]) else b""


class StateCache:
    """One file for each text, with an array for each layer and span. The least recently used go first."""

    def __init__(self, weights_digest: str, number_type: str) -> None:
        self._folder = cache_folder() / "states"
        self._model = f"{weights_digest} {number_type}".encode()
        self._writable = True
        self._unchecked_bytes: float = np.inf
        try:
            self._limit = float(os.environ.get("GRM_RERANK_CACHE_GB", _DEFAULT_GIGABYTES)) * 1e9
        except ValueError:
            raise InputError("GRM_RERANK_CACHE_GB must be a number of gigabytes") from None

    def get(self, request: Request, layers: Sequence[int]) -> Result | None:
        arrays = self._read(request.tokens) if self._limit > 0 else {}
        try:
            states = [[arrays[_state_name(layer, span)] for layer in layers] for span in request.pooled]
            return Result(np.array(states), [arrays[_logprobs_name(span)] for span in request.predicted])
        except KeyError:
            return None

    def put(self, request: Request, layers: Sequence[int], result: Result) -> None:
        if not (self._writable and self._limit > 0):
            return
        arrays = self._read(request.tokens)
        for span, states in zip(request.pooled, result.states, strict=True):
            arrays |= {_state_name(layer, span): state for layer, state in zip(layers, states, strict=True)}
        arrays |= dict(zip(map(_logprobs_name, request.predicted), result.logprobs, strict=True))
        content = safetensors.numpy.save(arrays)
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            write_atomically(self._path(request.tokens), _checksum(content) + content, durable=False)
            self._unchecked_bytes += len(content)
            if self._unchecked_bytes > self._limit / 10:
                self._evict()
        except OSError as error:
            self._writable = False
            warnings.warn(f"cannot cache states in {self._folder}: {error}", GrmWarning, stacklevel=2)

    def _path(self, tokens: Tokens) -> Path:
        return self._folder / hashlib.sha256(self._model + np.array(tokens, "<i8").tobytes()).hexdigest()

    def _read(self, tokens: Tokens) -> dict[str, Array]:
        """Give an entry's arrays and mark it as used, or give nothing if it is absent or damaged."""
        path = self._path(tokens)
        if not (content := _content(path)):
            return {}
        with suppress(OSError):
            os.utime(path)
        return safetensors.numpy.load(content)

    def _evict(self) -> None:
        """Delete old entries until a tenth of the limit is free. That much may be written before the next check."""
        entries = []
        for path in self._folder.iterdir():
            with suppress(FileNotFoundError):  # Another process may be evicting too.
                if _ENTRY_NAME.fullmatch(path.name):
                    status = path.stat()
                    entries.append((status.st_mtime_ns, status.st_size, path))
        kept = 0
        for _, size, path in sorted(entries, reverse=True):
            kept += size
            if kept > 0.9 * self._limit and _content(path):
                path.unlink(missing_ok=True)
        self._unchecked_bytes = 0
