"""The tensor work in an engine's worker: adding up an order's states, and telling its weights from others."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from huggingface_hub import try_to_load_from_cache
from torch import Tensor

from grm_rerank.backends.protocol import ModelFacts, Tokens
from grm_rerank.backends.vllm.wire import Order, first_needed
from grm_rerank.errors import ModelError, first_line
from grm_rerank.records.base import Array

# A token's logits are as long as the vocabulary, and the engine has set no memory aside for ours.
_TOKENS_AT_ONCE = 64

_PLACES_IN_A_FILE = 256
_SAMPLE = 64  # bytes or numbers, at each place


class Piece(NamedTuple):
    """The tokens `start` to `stop` of an order's text, which a step has laid out from `row` on."""

    text: int
    start: int
    stop: int
    row: int


@dataclass
class _InAStep:
    tokens: Tensor  # of all its rows
    expected: dict[int, Tokens] = field(default_factory=dict)  # by their first row
    spans: list[int] = field(default_factory=list)  # the spans that the step holds a part of
    rows: Tensor = field(init=False)
    owners: Tensor = field(init=False)  # each row's place in `spans`
    sums: dict[int, Tensor] = field(default_factory=dict)  # by layer
    # A row, its text, and the place of the token to come.
    predicting: list[tuple[int, int, int]] = field(default_factory=list)


class Pooling:
    """Sums an order's states in the host's memory. All workers see the same states, so only one `keeps` them.

    Nothing is fetched from the device until a step's end, so its layers never wait for us.
    """

    def __init__(self, order: Order, width: int, *, keeps: bool) -> None:
        self.order = order
        self.layers = order.layers if keeps else []
        self.failure: str | None = None
        requests = order.requests
        self._first_span = np.cumsum([0, *(len(each.pooled) for each in requests)]).tolist()
        self._sums = torch.zeros(self._first_span[-1], len(self.layers), width, device="cpu")
        self._logprobs = [np.full(len(each.tokens), np.nan) for each in requests]
        self._read_up_to = [first_needed(each) for each in requests]
        self._step: _InAStep | None = None

    def fail(self, reason: str) -> None:
        self.failure = self.failure or reason

    @contextmanager
    def failing_alone(self) -> Iterator[None]:
        """Fail only this order on an error. One that escaped a step would end the engine for all its clients."""
        try:
            yield
        except Exception as error:  # noqa: BLE001
            self.fail(first_line(error))

    def begin_step(self, pieces: Sequence[Piece], tokens: Tensor) -> None:
        """Note which rows to read. A text that was preempted comes again, and must not count twice."""
        step = self._step = _InAStep(tokens.clone())
        rows, owners = [], []
        for text, start, scheduled, row in pieces:
            request, first = self.order.requests[text], self._read_up_to[text]
            # An engine that looks ahead may add tokens of its own.
            stop = max(start, min(scheduled, len(request.fed)))
            if start > first:
                self.fail("it took tokens from a cache, though their states are needed")
            step.expected[row] = request.tokens[start:stop]
            self._read_up_to[text] = max(first, stop)
            for span, (begin, end) in enumerate(request.pooled, self._first_span[text]):
                if places := range(max(begin, first), min(end, stop)):
                    rows += [row + at - start for at in places]
                    owners += [len(step.spans)] * len(places)
                    step.spans.append(span)
            for begin, end in request.predicted:
                places = range(max(begin - 1, first), min(end - 1, stop))
                step.predicting += [(row + at - start, text, at + 1) for at in places]
        indices = torch.tensor([rows, owners], dtype=torch.long, device="cpu")
        step.rows, step.owners = indices.to(tokens.device, non_blocking=True)

    @torch.inference_mode()
    def add(self, layer: int, hidden: Tensor) -> None:
        """Add up one layer's states for each span. `hidden` has a row for each of the step's tokens."""
        if step := self._step:
            states = hidden[step.rows].float()
            sums = states.new_zeros(len(step.spans), states.shape[1])
            step.sums[layer] = sums.index_add_(0, step.owners, states)

    def end_step(self, final: Tensor, logits_of: Callable[[Tensor], Tensor | None]) -> None:
        """Collect the step's results. Workers share the LM head, so all must call it alike, even after a failure."""
        step, self._step = self._step, None
        if step is None:
            return
        for at in range(0, len(step.predicting), _TOKENS_AT_ONCE):
            with self.failing_alone(), torch.inference_mode():
                some = step.predicting[at : at + _TOKENS_AT_ONCE]
                if (logits := logits_of(final[[row for row, _, _ in some]])) is not None:
                    targets = [self.order.requests[text].tokens[place] for _, text, place in some]
                    found = logits.float().log_softmax(dim=-1)[list(range(len(some))), targets]
                    for (_, text, place), logprob in zip(some, found.tolist(), strict=True):
                        self._logprobs[text][place] = logprob
        if self.layers:
            with self.failing_alone(), torch.inference_mode():
                self._keep(step)

    def _keep(self, step: _InAStep) -> None:
        tokens = tuple(step.tokens.tolist())
        if any(tokens[row : row + len(own)] != own for row, own in step.expected.items()):
            raise ModelError("its batch is not laid out as expected")
        if unseen := set(self.layers) - set(step.sums):
            raise ModelError(
                f"layer {min(unseen)} showed no state. Try enforce_eager=True; if it still shows none, this "
                "architecture fuses its norms, and needs a single worker or a scorer loaded with transformers"
            )
        self._sums[step.spans] += torch.stack([step.sums[layer] for layer in self.layers], dim=1).cpu()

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


def folder_of(name: str, revision: str | None) -> Path | None:
    """Find the model's folder, or give None for a model that is streamed from elsewhere."""
    if Path(name).is_dir():
        return Path(name)
    try:
        config = try_to_load_from_cache(name, "config.json", revision=revision)
    except ValueError:
        return None
    return Path(config).parent if isinstance(config, str) else None


def digest_of(facts: ModelFacts, folder: Path | None, model: Any) -> str:
    """Hash samples of the files, which cover repacked weights, and of the tensors, which show changes in place."""
    digest = hashlib.sha256(repr(("vllm", facts.name, facts.revision, facts.number_type)).encode())
    digest.update(_bytes_of_files(folder) if folder else b"")
    last_rows = [each.detach()[(-1,) * (each.dim() - 1)] for each in model.parameters() if each.numel()]
    for numbers in _fetched([row.flatten()[:_SAMPLE] for row in last_rows]):
        digest.update(repr(numbers).encode())
    return digest.hexdigest()


@cache
def _bytes_of_files(folder: Path) -> bytes:
    """Sample the files' bytes only once: it is slow on a network disk, and reloaded weights show in the tensors."""
    samples = []
    for path in sorted([*folder.glob("config.json"), *folder.glob("*.safetensors")]):
        size = path.stat().st_size
        with path.open("rb", buffering=0) as file:
            for place in range(0, size, max(_SAMPLE, size // _PLACES_IN_A_FILE)):
                file.seek(place)
                samples.append(file.read(_SAMPLE))
    return b"".join(samples)


def _fetched(rows: list[Tensor]) -> Iterator[list[float]]:
    """Fetch the rows in one transfer from each device, since each transfer makes the engine wait."""
    for _, group in groupby(rows, lambda row: row.device):
        own = list(group)
        raw = torch.cat([row.contiguous().view(torch.uint8) for row in own]).cpu()
        for row, part in zip(own, raw.split([row.nbytes for row in own]), strict=True):
            is_packed = "float4" in str(row.dtype)  # Two numbers to a byte, which torch cannot list.
            yield (part if is_packed else part.clone().view(row.dtype)).tolist()
