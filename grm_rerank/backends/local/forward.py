"""Run one forward pass over a row of requests, and split a long text into pieces for several passes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from grm_rerank.backends.local.hardware import without_cudnn_attention
from grm_rerank.backends.local.prefixes import Continuation, Prefix
from grm_rerank.backends.local.taps import TappedModel
from grm_rerank.backends.local.tree import Packing, padded_layout, tree_layout
from grm_rerank.backends.local.weights import Weights
from grm_rerank.backends.protocol import Request, Result, Span, Tokens
from grm_rerank.errors import ModelError
from grm_rerank.records.base import Array


@dataclass(frozen=True)
class Pass:
    """What to read, and the model to read it with."""

    weights: Weights
    model: TappedModel
    layers: Sequence[int]
    vectors: Tensor | None = None
    normalises: bool = (
        True  # If false, a span's state is the sum over its tokens, to be added to other pieces.
    )

    def run(
        self, row: Sequence[Request], *, as_tree: bool, past: Prefix | None = None, keep: Tokens = ()
    ) -> tuple[list[Result], Prefix]:
        """Read what follows `past`. Give the results and a prefix: `keep` if it is longer, or else `past`."""
        past = past or Prefix()
        offset, device = len(past.tokens), self.weights.device
        texts = [request.fed[offset:] for request in row]
        # A lone text needs no mask, and attention then skips half its work.
        if offset or (as_tree and len(row) > 1):
            layout = tree_layout(texts, self.weights.dtype, device, offset)
        else:
            layout = padded_layout(texts, device)
        grows = len(keep) > offset
        continuation = Continuation(past, len(keep) * grows) if offset or grows else None
        states, logprobs = self._measure(layout, row, offset, continuation)
        if not (np.isfinite(states).all() and np.isfinite(logprobs).all()):
            raise ModelError(
                f"{self.weights.name} gave states that are not finite in {self.weights.number_type}; "
                "use bfloat16 or float32"
            )
        if continuation is not None and grows:
            past = Prefix(keep, self.weights.depth if len(logprobs) else max(self.layers), continuation.kept)
        pooled = np.split(states, np.cumsum([len(request.pooled) for request in row])[:-1])
        lengths = [span.stop - span.start for request in row for span in request.predicted]
        predicted = iter(np.split(logprobs, np.cumsum(lengths)))
        return [
            Result(own, [next(predicted) for _ in request.predicted])
            for request, own in zip(row, pooled, strict=True)
        ], past

    def _measure(
        self, layout: Packing, row: Sequence[Request], offset: int, continuation: Continuation | None
    ) -> tuple[Array, Array]:
        """Every span's state and every predicted token's log-probability, all worked out on the device."""
        read: list[int] = []
        owners: list[int] = []
        predicting: list[int] = []
        targets: list[int] = []
        spans = 0
        for request, places in zip(row, layout.places, strict=True):
            for start, stop in request.pooled:
                read += places[start - offset : stop - offset].tolist()
                owners += [spans] * (stop - start)
                spans += 1
            for start, stop in request.predicted:
                predicting += places[start - offset - 1 : stop - offset - 1].tolist()
                targets += request.tokens[start:stop]

        def indices(values: Any) -> Tensor:
            return torch.tensor(values, dtype=torch.long, device=self.weights.device)

        # Spans overlap, and answers that begin alike share places. Each place is worked out once.
        read_places, read_order = map(indices, np.unique(read, return_inverse=True))
        predicting_places, predicting_order = map(indices, np.unique(predicting, return_inverse=True))
        inputs = layout.inputs | ({} if continuation is None else {self.model.cache_argument: continuation})
        with without_cudnn_attention:
            hidden, logits = self.model.run(inputs, self.layers, read_places, predicting_places)

        states = logprobs = torch.zeros(0)
        if spans:
            tokens = torch.stack(hidden, dim=1).float()[read_order]
            sums = tokens.new_zeros(spans, *tokens.shape[1:]).index_add(0, indices(owners), tokens)
            states = torch.nn.functional.normalize(sums, dim=-1) if self.normalises else sums
            if self.vectors is not None:
                states = states.flatten(1) @ self.vectors.flatten(1).T
        if logits is not None:
            logprobs = logits.float().log_softmax(dim=-1)[predicting_order, indices(targets)]
        return states.cpu().numpy(), logprobs.cpu().numpy()


@dataclass(frozen=True)
class Piece:
    request: Request
    # The indices of the whole request's spans that overlap this piece.
    pooled: list[int]
    predicted: list[int]

    @classmethod
    def of(cls, whole: Request, start: int, stop: int) -> "Piece":
        """Make the piece that reads the tokens from `start` to `stop`. Each of them predicts the next."""
        pooled, predicted = _within(whole.pooled, start, stop), _within(whole.predicted, start + 1, stop + 1)
        # A pass runs only as far and as deep as what is asked of it, so one more span asks for its last token.
        request = Request(
            (*whole.tokens, 0),
            (*pooled.values(), *[Span(stop - 1, stop)] * bool(whole.pooled)),
            (*predicted.values(), *[Span(stop, stop + 1)] * bool(whole.predicted)),
        )
        return cls(request, list(pooled), list(predicted))


def joined(whole: Request, results: list[tuple[Piece, Result]], vectors: Array | None) -> Result:
    """Join the pieces' results, which hold sums of their tokens' states, into the whole request's result."""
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
