"""What a user could do without us. Each baseline gives every text of a question a number; the highest wins."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np
from scipy.special import log_softmax

from grm_rerank.errors import InputError
from grm_rerank.prompt.case import Case
from grm_rerank.prompt.plan import Reading
from grm_rerank.prompt.recipe import Signal
from grm_rerank.records import Array, Kind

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
        shares[case.rows_of(answer.indices)] = len(answer.indices) / len(case.rows)
    return shares


def _measure(name: str) -> Callable[[Case, Reading], Array]:
    return lambda case, reading: reading.measures[name]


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
        lambda case, reading: reading.measures["logprob"] / _lengths(case),
        "logprob",
    ),
    "lettered": Baseline(
        "lettered prompt",
        ("options",),
        lambda _, reading: log_softmax(reading.measures["lettered"]),
        "lettered",
    ),
    "first": Baseline("first sample", ("samples",), lambda case, _: -np.arange(len(case.texts)), None, False),
    "majority": Baseline("majority vote", ("samples",), lambda case, _: _vote_shares(case)),
}
TITLES = {name: baseline.title for name, baseline in BASELINES.items()} | {
    CEILING: "any candidate is right (the ceiling)",
    CONTROL: "grm-rerank with the question removed",
}


def choose(names: Iterable[str] | None, kind: Kind, most_candidates: int) -> list[str]:
    """The baselines asked for, or all that apply."""
    fitting = [name for name, baseline in BASELINES.items() if kind in baseline.kinds]
    fitting += [CEILING, CONTROL] if kind == "samples" else [CONTROL]
    if names is None:
        return [name for name in fitting if name != "lettered" or most_candidates <= 26]
    names = [names] if isinstance(names, str) else list(names)
    if unfit := [name for name in names if name not in fitting]:
        raise InputError(
            f"{unfit[0]!r} is no baseline for examples of kind '{kind}'; choose among {', '.join(fitting)}"
        )
    return [name for name in fitting if name in names]


def credit(case: Case, values: Array, right: Array) -> float:
    """The chance that the top candidate is right, when ties are settled by lot and never by position."""
    rows = [row for row in case.rows if row is not None and values[row] == values.max()]
    return float(right[rows].mean())
