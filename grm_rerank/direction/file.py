"""Reading and writing the direction file."""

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
from grm_rerank.direction.heads import SORTERS
from grm_rerank.direction.migrations import MIGRATIONS
from grm_rerank.errors import DirectionError, GrmError, first_line
from grm_rerank.files.storage import write_atomically
from grm_rerank.records.base import Array

VERSION = 4
_VECTOR = "vector."  # and its name

# Begun batches hold digests of just these, in this order.
_DIGESTED_FIELDS = (
    *("format_version", "model", "revision", "depth", "kind", "template", "context_template", "layers"),
    *("readouts", "method", "signals", "confidence", "lone_confidence", "n", "key", "threshold", "max_error"),
    *("held_out", "data", "question_hashes"),
)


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
        stored = dict(json.loads(metadata["direction"])) | arrays
        for older in range(version, VERSION):
            stored = MIGRATIONS[older](stored)
        named = [name for name in sorted(stored) if name.startswith(_VECTOR)]
        vectors = {name.removeprefix(_VECTOR): stored.pop(name) for name in named}
        return stored | {"vectors": vectors}
    except DirectionError:
        raise
    except OSError as error:
        raise DirectionError(f"cannot read {path}: {first_line(error)}") from error
    except (SafetensorError, ValueError, TypeError, LookupError, RecursionError) as error:
        raise damaged(path, error) from error


def damaged(path: str | os.PathLike[str], cause: Exception) -> DirectionError:
    return DirectionError(f"{path} is cut short, damaged or not a direction file: {first_line(cause)}")


def write(path: Path, fields: dict[str, Any], vectors: dict[str, Array], fingerprint: Array) -> None:
    arrays = {f"{_VECTOR}{name}": vector for name, vector in vectors.items()} | {"fingerprint": fingerprint}
    content = safetensors.numpy.save(
        {name: np.ascontiguousarray(array, dtype=np.float32) for name, array in arrays.items()},
        metadata={"format_version": str(VERSION), "direction": to_json(fields).decode()},
    )
    try:
        write_atomically(path, content)
    except OSError as error:
        raise GrmError(f"cannot save the direction to {path}: {error.strerror}") from error


def digest(fields: dict[str, Any], vectors: dict[str, Array]) -> str:
    """Names a direction by what decides its picks, in a way that no new field can change."""
    # "unwilling" changes no score, and is added to older directions.
    sorters = {
        name: each for name, each in fields["heads"].items() if name in SORTERS and name != "unwilling"
    }
    fields = fields | fields["heads"]
    added = b"".join(map(to_json, filter(None, [fields.get("listed_confidence"), sorters])))
    if fields["chosen_threshold"] is not None:
        added += to_json(fields["chosen_threshold"])
    first = {name: fields[name] for name in _DIGESTED_FIELDS} | {"format_version": 1}
    numbers = b"".join(vectors[name].tobytes() for name in sorted(vectors.keys() - {"unwilling"}))
    return hashlib.sha256(to_json(first) + numbers + added).hexdigest()
