"""Sampling in rounds, until more samples would be unlikely to change the pick.

The rule looks only at votes. So it costs no forward pass, and can be replayed on saved samples to certify it.
"""

from collections.abc import Sequence

from grm_rerank.read.case import prepare
from grm_rerank.records.defaults import Key
from grm_rerank.records.examples import Example
from grm_rerank.records.queries import Prompt, Sample

_SURE_LEAD = 3  # votes over the runner-up
_ENOUGH_TO_GIVE_UP = 4  # samples, or half of `n` if that is more


def next_round(prompt: Prompt, samples: Sequence[Sample], n: int, key: Key) -> int:
    """How many more to draw, of at most `n` in all: the fewest that could end the sampling."""
    if not samples:
        return min(n, _SURE_LEAD)
    case = prepare(prompt.answered_by(samples), "samples", key or "auto")
    votes = [len(answer.indices) for answer in case.answers if not answer.is_unfinished]
    first, second, *_ = sorted([*votes, 0, 0], reverse=True)
    # While no two agree the model is guessing, and more guesses seldom help.
    most = min(n, max(_ENOUGH_TO_GIVE_UP, n // 2)) if first < 2 else n
    return max(0, min(_SURE_LEAD - (first - second), most - len(samples)))


def stopped_early(example: Example, key: Key) -> Example:
    """With only the samples that would have been drawn."""
    samples, drawn = example.query().samples, 0
    while count := next_round(example.prompt, samples[:drawn], len(samples), key):
        drawn += count
    return example.model_copy(
        update={
            "candidates": example.candidates[:drawn],
            "correct": [index for index in example.correct if index < drawn],
            "cut_off": [index for index in example.cut_off if index < drawn],
            "wrong_spans": example.wrong_spans and example.wrong_spans[:drawn],
            "baseline": example.baseline and example.baseline[:drawn],
        }
    )
