"""The names of the features that each signal gives a head."""

from collections.abc import Iterable

from grm_rerank.read.recipe import Signal
from grm_rerank.text.overlap import Novelty

FEATURES: dict[Signal, tuple[str, ...]] = {
    "votes": ("votes", "agreement"),
    "consensus": ("seconded", "weighted_votes", "agreed_with"),
    "overlap": ("answer_in_sentence", "question_in_sentence", "question_beside_answer"),
    "logprob": ("logprob", "logprob_per_token"),
    "lettered": ("lettered",),
    "wording": Novelty._fields,
    "literals": ("new_literal",),
    "working": ("is_derived", "is_worked"),
    "place": ("place", "is_in_a_block"),
    "calls": ("is_of_a_call",),
    "brief": ("is_brief", "brief"),
    "pieces": ("pieces",),
    "listed": ("listed",),
}


def features_of(signals: Iterable[Signal]) -> list[str]:
    return ["score", *(feature for signal in signals for feature in FEATURES[signal])]


def lone_signals(signals: Iterable[Signal]) -> tuple[Signal, ...]:
    """Those that mean something for an answer without rivals."""
    return tuple(signal for signal in signals if signal not in ("votes", "consensus", "lettered", "listed"))
