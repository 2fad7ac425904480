"""In a worker: an order's states, added up as its texts go through the model a piece at a time."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from grm_rerank.backends.vllm.wire import Order, first_needed
from grm_rerank.errors import ModelError, first_line
from grm_rerank.records import Array

# A token's logits are as long as the vocabulary, and the engine has set no memory aside for ours.
_TOKENS_AT_ONCE = 64


class Piece(NamedTuple):
    """The tokens `start` to `stop` of an order's text, which a step has laid out from `row` on."""

    text: int
    start: int
    stop: int
    row: int


class Pooling:
    """The sums are kept in the host's memory. Of several workers, which all see the same states, one `keeps` them."""

    def __init__(self, order: Order, width: int, *, keeps: bool) -> None:
        self.order = order
        self.layers = order.layers if keeps else []
        self.failure: str | None = None
        requests = order.requests
        self._first_span = np.cumsum([0, *(len(each.pooled) for each in requests)]).tolist()
        self._sums = torch.zeros(self._first_span[-1], len(self.layers), width, device="cpu")
        self._logprobs = [np.full(len(each.tokens), np.nan) for each in requests]
        self._read_up_to = [first_needed(each) for each in requests]
        self._unseen: set[int] = set()
        self._pooled: list[tuple[int, int]] = []  # row, span
        self._predicting: list[tuple[int, int, int]] = []  # row, text, the place of the token to come

    @contextmanager
    def failing_alone(self) -> Iterator[None]:
        """An error that left a step would end the engine, for all its clients."""
        try:
            yield
        except Exception as error:  # noqa: BLE001
            self.failure = self.failure or first_line(error)

    def begin_step(self, pieces: Sequence[Piece], tokens: Tensor) -> None:
        """Note which rows to read. A text that was preempted comes again, and must not count twice."""
        self._unseen, self._pooled, self._predicting = set(self.layers), [], []
        in_rows = tokens.tolist()
        for text, start, stop, row in pieces:
            request, first = self.order.requests[text], self._read_up_to[text]
            stop = max(
                start, min(stop, len(request.fed))
            )  # An engine that looks ahead may add tokens of its own.
            if start > first:
                self.failure = "it took tokens that must be read from a cache"
            if tuple(in_rows[row : row + stop - start]) != request.tokens[start:stop]:
                self.failure = "its batch is not laid out as expected"
            self._read_up_to[text] = max(first, stop)
            for span, (begin, end) in enumerate(request.pooled, self._first_span[text]):
                self._pooled += [(row + at - start, span) for at in range(max(begin, first), min(end, stop))]
            for begin, end in request.predicted:
                places = range(max(begin - 1, first), min(end - 1, stop))
                self._predicting += [(row + at - start, text, at + 1) for at in places]

    @torch.inference_mode()
    def add(self, layer: int, hidden: Tensor) -> None:
        """`hidden` has a row for each of the step's tokens."""
        if self._pooled:
            rows, spans = torch.tensor(self._pooled, device="cpu").T
            touched, owners = spans.unique(return_inverse=True)
            states = hidden[rows.to(hidden.device)].float()
            sums = states.new_zeros(len(touched), states.shape[1]).index_add_(
                0, owners.to(hidden.device), states
            )
            self._sums[touched, self.layers.index(layer)] += sums.cpu()
        self._unseen.discard(layer)

    def end_step(self, final: Tensor, logits_of: Callable[[Tensor], Tensor | None]) -> None:
        """Each worker holds a part of the LM head, so all must make the same calls, though one has failed."""
        for at in range(0, len(self._predicting), _TOKENS_AT_ONCE):
            with self.failing_alone(), torch.inference_mode():
                some = self._predicting[at : at + _TOKENS_AT_ONCE]
                if (logits := logits_of(final[[row for row, _, _ in some]])) is not None:
                    targets = [self.order.requests[text].tokens[place] for _, text, place in some]
                    found = logits.float().log_softmax(dim=-1)[list(range(len(some))), targets]
                    for (_, text, place), logprob in zip(some, found.tolist(), strict=True):
                        self._logprobs[text][place] = logprob
        if self._unseen:
            self.failure = (
                self.failure
                or f"layer {min(self._unseen)} showed no state; try enforce_eager=True, or other layers"
            )

    def numbers(self) -> Array:
        """Every span's state at unit length, or its products with the vectors; then the log-probabilities."""
        requests = self.order.requests
        if self.failure:
            raise ModelError(self.failure)
        if any(done < len(each.fed) for done, each in zip(self._read_up_to, requests, strict=True)):
            raise ModelError("it gave up a text before its end")
        states = torch.nn.functional.normalize(self._sums, dim=-1).flatten(1).numpy()
        matrix = self.order.matrix(self._sums.shape[-1])
        logprobs = [
            own[start:stop]
            for own, request in zip(self._logprobs, requests, strict=True)
            for start, stop in request.predicted
        ]
        numbers = np.concatenate([(states if matrix is None else states @ matrix.T).ravel(), *logprobs])
        if not np.isfinite(numbers).all():
            raise ModelError("its states are not finite; use bfloat16 or float32")
        return numbers
