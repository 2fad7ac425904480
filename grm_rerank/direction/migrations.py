"""The fields and arrays of each version of the direction file -> those of the next."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from grm_rerank.direction.signals import features_of, lone_signals

Stored: TypeAlias = dict[str, Any]

_RECOUNTED = "votes are counted otherwise than when it was fitted"
_READ_OTHERWISE = "a gate reads tables, code, links and chats otherwise than when it was fitted"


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
        return kept | {"signals": [*lone_signals(stored["signals"]), "tally"]}
    return kept


def _from_a_gate(stored: Stored) -> Stored:
    """Its heads weighed rules that are gone. Without sorters, it is fitted again from its vectors when it is used."""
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
    """Each head had a field of its own, and the turns of a chat were read in another order."""
    stored = stored | _what_has_changed(stored)
    named = ("confidence", "lone_confidence", "listed_confidence", "listed_lone_confidence")
    heads = {name: stored[name] for name in named if stored.get(name)} | stored.get("sorters", {})
    kept = {name: value for name, value in stored.items() if name not in (*named, "sorters")}
    return kept | {"format_version": 4, "heads": heads, "covers_chats": False}


def _what_has_changed(stored: Stored) -> Stored:
    """Its "auto" and "math" keys merged answers that today's keep apart. Calls are counted as they were."""
    if stored.get("layout") == "sentences":
        return {"lapsed": _READ_OTHERWISE, "is_stale": True}
    if "tally" in stored["signals"]:
        return _from_a_tally(stored)
    if stored["key"] not in ("auto", "math") or stored.get("layout") == "calls":
        return {}
    return {"lapsed": _RECOUNTED, "is_stale": not {"consensus", "votes"}.isdisjoint(stored["signals"])}


def _from_a_tally(stored: Stored) -> Stored:
    """Its votes had no head. The fit starts from one by which an answer's odds are the sum of its samples' chances."""
    signals: list[Any] = ["consensus" if each == "tally" else each for each in stored["signals"]]
    weights = dict.fromkeys(features_of(signals), 0.0) | {"weighted_votes": 1.0}
    head = {"form": "logistic", "weights": weights, "bias": 0.0}
    return {"signals": signals, "confidence": head, "lapsed": _RECOUNTED, "is_stale": True}


MIGRATIONS: dict[int, Callable[[Stored], Stored]] = {
    1: _from_version_1,
    2: _from_version_2,
    3: _from_version_3,
}
