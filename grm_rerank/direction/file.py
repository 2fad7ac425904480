"""The direction file: its versions, and the migration of each to the next."""

import hashlib
import json
import os
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from pydantic_core import to_json
from safetensors import SafetensorError, safe_open

from grm_rerank.direction import hub
from grm_rerank.errors import DirectionError, GrmError, first_line
from grm_rerank.records import Array
from grm_rerank.storage import write_atomically

VERSION = 3

# Begun batches hold digests of just these, in this order.
_DIGESTED_FIELDS = (
    *("format_version", "model", "revision", "depth", "kind", "template", "context_template", "layers"),
    *("readouts", "method", "signals", "confidence", "lone_confidence", "n", "key", "threshold", "max_error"),
    *("held_out", "data", "question_hashes"),
)


def _from_version_1(fields: dict[str, Any]) -> dict[str, Any]:
    """It does not say what its examples were like, but only examples with contexts had these read."""
    had_contexts = "overlap" in fields["signals"] or "question_last" in fields["readouts"]
    would_show = fields["method"] == "whitened" and fields["kind"] != "options"
    return fields | {
        "context": had_contexts if had_contexts or would_show else None,
        "lapsed": "its json key told 42 from 42.0, and today's does not" if fields["key"] == "json" else None,
    }


def _from_version_2(fields: dict[str, Any]) -> dict[str, Any]:
    """It does not record the numbers of options that it saw."""
    return fields | {"format_version": 3, "option_counts": None}


_MIGRATIONS = {1: _from_version_1, 2: _from_version_2}


def read(path: str | os.PathLike[str]) -> dict[str, Any]:
    """The fields and the arrays of today's `Direction`, from a file of any version, here or on the Hub."""
    local = hub.local_path(path).expanduser()
    if not local.is_file():
        raise DirectionError(f"there is no direction file at {path}")
    try:
        with safe_open(local, framework="numpy") as file:
            metadata = file.metadata() or {}
            if not {"format_version", "direction"} <= metadata.keys():
                raise DirectionError(f"{path} holds tensors, but no direction")
            if (version := int(metadata["format_version"])) > VERSION:
                raise DirectionError(
                    f"{path} is of a newer format, version {version}, and this grm-rerank reads up to "
                    f"{VERSION}: upgrade it"
                )
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        fields = dict(json.loads(metadata["direction"]))
        for older in range(version, VERSION):
            fields = _MIGRATIONS[older](fields)
        return fields | arrays
    except DirectionError:
        raise
    except OSError as error:
        raise DirectionError(f"cannot read {path}: {first_line(error)}") from error
    except (SafetensorError, ValueError, TypeError, KeyError, RecursionError) as error:
        raise damaged(path, error) from error


def damaged(path: str | os.PathLike[str], cause: Exception) -> DirectionError:
    return DirectionError(f"{path} is cut short, damaged or not a direction file: {first_line(cause)}")


def write(path: Path, fields: dict[str, Any], arrays: dict[str, Array]) -> None:
    content = safetensors.numpy.save(
        {name: np.ascontiguousarray(array, dtype=np.float32) for name, array in arrays.items()},
        metadata={"format_version": str(VERSION), "direction": to_json(fields).decode()},
    )
    try:
        write_atomically(path, content)
    except OSError as error:
        raise GrmError(f"cannot save the direction to {path}: {error.strerror}") from error


def digest(fields: dict[str, Any], vector: Array) -> str:
    """Names a direction by what decides its picks, in a way that no new field can change."""
    added = b"".join(to_json(fields[name]) for name in ("support", "brief_confidence") if fields[name])
    first = {name: fields[name] for name in _DIGESTED_FIELDS} | {"format_version": 1}
    return hashlib.sha256(to_json(first) + vector.tobytes() + added).hexdigest()
