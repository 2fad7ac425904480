"""One long text as several short requests, so that other work can go between them, and their results as one."""

from dataclasses import dataclass

import numpy as np

from grm_rerank.backends.protocol import Request, Result, Span
from grm_rerank.records.base import Array


@dataclass(frozen=True)
class Piece:
    request: Request
    # The places, among the whole request's spans, of those that this one has a part of.
    pooled: list[int]
    predicted: list[int]

    @classmethod
    def of(cls, whole: Request, start: int, stop: int) -> "Piece":
        """What reading the tokens from `start` to `stop` gives. Each of them predicts the next."""
        pooled, predicted = _within(whole.pooled, start, stop), _within(whole.predicted, start + 1, stop + 1)
        # A pass runs only as far and as deep as what is asked of it, so one more span asks for its last token.
        request = Request(
            (*whole.tokens, 0),
            (*pooled.values(), *[Span(stop - 1, stop)] * bool(whole.pooled)),
            (*predicted.values(), *[Span(stop, stop + 1)] * bool(whole.predicted)),
        )
        return cls(request, list(pooled), list(predicted))


def joined(whole: Request, results: list[tuple[Piece, Result]], vectors: Array | None) -> Result:
    """From results that hold the sums of their tokens' states."""
    states = np.zeros((len(whole.pooled), *results[0][1].states.shape[1:]), dtype=np.float32)
    logprobs: list[list[Array]] = [[] for _ in whole.predicted]
    for piece, result in results:
        states[piece.pooled] += result.states[:-1]
        for place, part in zip(piece.predicted, result.logprobs[:-1], strict=True):
            logprobs[place].append(part)
    if whole.pooled:
        states /= np.linalg.norm(states, axis=-1, keepdims=True).clip(min=1e-12)
        states = states if vectors is None else np.tensordot(states, vectors, axes=([1, 2], [1, 2]))
    return Result(states, [np.concatenate(parts) for parts in logprobs])


def _within(spans: tuple[Span, ...], start: int, stop: int) -> dict[int, Span]:
    return {
        place: Span(max(span.start, start), min(span.stop, stop))
        for place, span in enumerate(spans)
        if span.start < stop and span.stop > start
    }
