"""The fields and arrays of each version of the direction file -> those of the next."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from grm_rerank.direction.signals import lone_signals

Stored: TypeAlias = dict[str, Any]


def _from_version_1(stored: Stored) -> Stored:
    """It does not say what its examples were like, but only examples with contexts had these read."""
    had_contexts = "overlap" in stored["signals"] or "question_last" in stored["readouts"]
    would_show = stored["method"] == "whitened" and stored["kind"] != "options"
    return stored | {
        "context": had_contexts if had_contexts or would_show else None,
        "lapsed": "its json key told 42 from 42.0, and today's does not" if stored["key"] == "json" else None,
    }


def _from_version_2(stored: Stored) -> Stored:
    """Its vectors have places and not names, and it does not record the numbers of options that it saw."""
    gone = ("vector", "gate_vectors", "support", "brief_confidence")
    kept = {name: value for name, value in stored.items() if name not in gone}
    kept |= {"format_version": 3, "vector.score": stored["vector"]}
    if "sentences" in stored["signals"]:
        return kept | _from_a_gate(stored)
    if "consensus" in stored["signals"] or stored["key"] == "auto":
        return kept | _from_votes_by_wording(stored)
    if stored["key"] == "math":
        return kept | {"lapsed": "its math key read some final values otherwise than today's does"}
    return kept


def _from_a_gate(stored: Stored) -> Stored:
    """Its heads weighed rules that are gone. Without sorters, it is fitted again from its vectors when it is used."""
    sentences, words, *yes_or_no = stored["gate_vectors"]
    at_the_mean = (np.array(stored["readouts"]) == "mean")[:, None, None]
    return {
        "layout": "sentences",
        "signals": [],
        "lapsed": "the gate has been fitted again since, from its own vectors",
        "vector.score": sentences * at_the_mean,
        "vector.words": words * at_the_mean,
        "vector.brief": stored["vector"],
        "vector.yes_or_no": np.array(yes_or_no),
    }


def _from_votes_by_wording(stored: Stored) -> Stored:
    """An answer's odds are its best sample's alone, times its votes."""
    lone = stored["lone_confidence"]
    return {
        "signals": [*lone_signals(stored["signals"]), "tally"],
        "confidence": lone | {"weights": lone["weights"] | {"log_votes": 1.0}},
        "lapsed": "votes are counted otherwise than when it was fitted",
    }


MIGRATIONS: dict[int, Callable[[Stored], Stored]] = {1: _from_version_1, 2: _from_version_2}
