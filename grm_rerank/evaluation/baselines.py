"""The baselines: what a user could do without grm-rerank. Each gives every text a number, and the highest wins."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import log_softmax

from grm_rerank.errors import InputError
from grm_rerank.fit.labelled import Labelled
from grm_rerank.read.case import Case
from grm_rerank.read.reading import Reading, Signal
from grm_rerank.read.units import units_of
from grm_rerank.records.base import Array
from grm_rerank.records.queries import Kind
from grm_rerank.text.words import Sources, likeness

BEST_POSITION = "best_position"
YOURS = "yours"
CEILING = "any_right"
CONTROL = "question_removed"


@dataclass(frozen=True)
class Baseline:
    title: str
    kinds: tuple[Kind, ...]
    values: Callable[[Case, Reading], Array]
    signal: Signal | None = None
    is_confidence: bool = True  # whether its numbers also say how likely an answer is to be right


def _lengths(case: Case) -> Array:
    return np.array([len(text) for text in case.texts])


def _vote_shares(case: Case) -> Array:
    shares = np.zeros(len(case.texts))
    for answer in case.answers:
        shares[case.rows_of(answer.indices)] = len(answer.indices) / len(case.rows) * (not answer.declines)
    return shares


def backed_by_words(text: str, sources: Sources) -> float:
    """Score a text by its worst sentence: minus how much the context lacks of its words, pairs, numbers and names."""
    return min(-sum(sources.novelty(unit.read)) for unit in units_of(text, "sentences"))


def _backed_by_words(case: Case) -> Array:
    return np.array([backed_by_words(text, case.sources) for text in case.texts])


def _agreed_with(case: Case) -> Array:
    shares: Array = (
        likeness(case.texts, case.question)
        @ np.bincount(case.rows_of(range(len(case.rows))))
        / len(case.rows)
    )
    return shares


def best_position(labelled: Sequence[Labelled]) -> int:
    """Find the position that is most often right. If each system has its own, that is the best in hindsight."""
    rights = Counter(index for each in labelled for index in each.example.correct)
    return max(sorted(rights), key=rights.__getitem__, default=0)


def at_position(case: Case, position: int) -> Array:
    return np.isin(
        np.arange(len(case.texts)), case.rows_of([position] if position < len(case.rows) else [])
    ).astype(float)


def of_the_user(labelled: Labelled) -> Array:
    """Give each text the score of the user's own baseline. A text without one ranks last."""
    values = np.full(len(labelled.case.texts), -np.inf)
    for row, value in zip(labelled.case.rows, labelled.example.baseline or (), strict=False):
        if row is not None and value is not None:
            values[row] = max(values[row], value)
    return values


def _measure(name: str) -> Callable[[Case, Reading], Array]:
    return lambda case, reading: reading.features[name]


_ALL: tuple[Kind, ...] = ("options", "samples", "single")
BASELINES = {
    "chance": Baseline(
        "chance", ("options", "samples"), lambda case, _: np.zeros(len(case.texts)), None, False
    ),
    "longest": Baseline("longest answer", _ALL, lambda case, _: _lengths(case)),
    "shortest": Baseline("shortest answer", _ALL, lambda case, _: -_lengths(case)),
    "logprob": Baseline("log-probability, summed", _ALL, _measure("logprob"), "logprob"),
    "logprob_per_token": Baseline(
        "log-probability per token", _ALL, _measure("logprob_per_token"), "logprob"
    ),
    "logprob_per_character": Baseline(
        "log-probability per character",
        _ALL,
        lambda case, reading: reading.features["logprob"] / _lengths(case),
        "logprob",
    ),
    "lettered": Baseline(
        "lettered prompt",
        ("options",),
        lambda _, reading: log_softmax(reading.features["lettered"]),
        "lettered",
    ),
    "word_overlap": Baseline(
        "words shared with the context", ("single",), lambda case, _: _backed_by_words(case)
    ),
    "first": Baseline("first sample", ("samples",), lambda case, _: -np.arange(len(case.texts)), None, False),
    "agreement": Baseline("most agreed with, by words", ("samples",), lambda case, _: _agreed_with(case)),
    "majority": Baseline("majority vote", ("samples",), lambda case, _: _vote_shares(case)),
}
TITLES = {name: baseline.title for name, baseline in BASELINES.items()} | {
    BEST_POSITION: "always the same place, the best with hindsight",
    YOURS: "your baseline",
    CEILING: "any candidate is right (the ceiling)",
    CONTROL: "grm-rerank with the question removed",
}


def choose(
    names: Iterable[str] | None, kind: Kind, most_candidates: int, *, with_contexts: bool
) -> list[str]:
    """The baselines asked for, or all that apply."""
    fitting = [name for name, baseline in BASELINES.items() if kind in baseline.kinds]
    fitting += [BEST_POSITION, CEILING, CONTROL] if kind == "samples" else [CONTROL]
    if names is None:
        idle = {"lettered": most_candidates > 26, "word_overlap": not with_contexts}
        return [name for name in fitting if not idle.get(name)]
    names = [names] if isinstance(names, str) else list(names)
    if unfit := [name for name in names if name not in fitting]:
        raise InputError(
            f"{unfit[0]!r} is not a baseline for examples of kind '{kind}'; choose among {', '.join(fitting)}"
        )
    return [name for name in fitting if name in names]


def credit(case: Case, values: Array, right: Array) -> float:
    """The chance that the top candidate is right, when ties are settled by lot and never by position."""
    rows = [row for row in case.rows if row is not None and values[row] == values.max()]
    return float(right[rows].mean())
