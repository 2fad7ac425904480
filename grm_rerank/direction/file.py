"""Reading and writing the direction file, and bringing each earlier version of it up to date."""

import hashlib
import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import safetensors.numpy
from pydantic_core import to_json
from safetensors import SafetensorError, safe_open

from grm_rerank.direction import hub
from grm_rerank.direction.heads import SORTERS, features_of, lone_signals
from grm_rerank.errors import DirectionError, GrmError, first_line
from grm_rerank.files.storage import write_atomically
from grm_rerank.records.base import Array

VERSION = 4
_VECTOR = "vector."  # the prefix of each vector's name in the file

# Unfinished batches hold digests of exactly these fields in this order, so the list must not change.
_DIGESTED_FIELDS = (
    *("format_version", "model", "revision", "depth", "kind", "template", "context_template", "layers"),
    *("readouts", "method", "signals", "confidence", "lone_confidence", "n", "key", "threshold", "max_error"),
    *("held_out", "data", "question_hashes"),
)

Stored: TypeAlias = dict[str, Any]

_RECOUNTED = "votes are now counted differently than when it was fitted"
_READ_OTHERWISE = "gates now read tables, code, links and chats differently than when it was fitted"


def read(path: str | os.PathLike[str]) -> dict[str, Any]:
    """Read a file of any version, local or on the Hub, into the fields and arrays of the current `Direction`."""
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
    """Hash what decides a direction's picks, in such a way that adding a field cannot change the hash."""
    # "unwilling" is left out, since it changes no score and is added to older directions.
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


def _from_version_1(stored: Stored) -> Stored:
    """Version 1 does not record if its examples had contexts. Some signals and readouts were used only if they did."""
    had_contexts = "overlap" in stored["signals"] or "question_last" in stored["readouts"]
    would_show = stored["method"] == "whitened" and stored["kind"] != "options"
    return stored | {
        "context": had_contexts if had_contexts or would_show else None,
        "lapsed": "its json key told 42 from 42.0, and today's does not" if stored["key"] == "json" else None,
    }


def _from_version_2(stored: Stored) -> Stored:
    """Version 2 keeps its vectors by position and not by name, and does not record how many options it saw."""
    gone = ("vector", "gate_vectors", "support", "brief_confidence")
    kept = {name: value for name, value in stored.items() if name not in gone}
    kept |= {"format_version": 3, "vector.score": stored["vector"]}
    if "sentences" in stored["signals"]:
        return kept | _from_a_gate(stored)
    if "consensus" in stored["signals"] or stored["key"] == "auto":
        return kept | {"signals": [*lone_signals(stored["signals"]), "tally"]}
    return kept


def _from_a_gate(stored: Stored) -> Stored:
    """Convert a version 2 gate, whose heads weighed rules that are gone. Lacking sorters, it is refitted on use.

    That fit starts from its vectors.
    """
    sentences, words, *yes_or_no = stored["gate_vectors"]
    at_the_mean = (np.array(stored["readouts"]) == "mean")[:, None, None]
    return {
        "layout": "sentences",
        "signals": [],
        "vector.score": sentences * at_the_mean,
        "vector.words": words * at_the_mean,
        "vector.brief": stored["vector"],
        "vector.yes_or_no": np.array(yes_or_no),
    }


def _from_version_3(stored: Stored) -> Stored:
    """In version 3 each head had a field of its own, and the turns of a chat were read in another order."""
    stored = stored | _what_has_changed(stored)
    named = ("confidence", "lone_confidence", "listed_confidence", "listed_lone_confidence")
    heads = {name: stored[name] for name in named if stored.get(name)} | stored.get("sorters", {})
    kept = {name: value for name, value in stored.items() if name not in (*named, "sorters")}
    return kept | {"format_version": 4, "heads": heads, "covers_chats": False}


def _what_has_changed(stored: Stored) -> Stored:
    """Mark what no longer holds of a version 3 direction.

    Its "auto" and "math" keys merged answers that are now kept apart. Calls are still counted as they were.
    """
    if stored.get("layout") == "sentences":
        return {"lapsed": _READ_OTHERWISE, "is_stale": True}
    if "tally" in stored["signals"]:
        return _from_a_tally(stored)
    if stored["key"] not in ("auto", "math") or stored.get("layout") == "calls":
        return {}
    return {"lapsed": _RECOUNTED, "is_stale": not {"consensus", "votes"}.isdisjoint(stored["signals"])}


def _from_a_tally(stored: Stored) -> Stored:
    """Give a tally a head to start the refit from, by which an answer's odds are the sum of its samples' chances."""
    signals: list[Any] = ["consensus" if each == "tally" else each for each in stored["signals"]]
    weights = dict.fromkeys(features_of(signals), 0.0) | {"weighted_votes": 1.0}
    head = {"form": "logistic", "weights": weights, "bias": 0.0}
    return {"signals": signals, "confidence": head, "lapsed": _RECOUNTED, "is_stale": True}


MIGRATIONS: dict[int, Callable[[Stored], Stored]] = {
    1: _from_version_1,
    2: _from_version_2,
    3: _from_version_3,
}
