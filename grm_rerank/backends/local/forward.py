"""The forward pass: token lists in, pooled states and log-probabilities out."""

import logging
import math
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from grm_rerank.backends.local.hardware import token_budget
from grm_rerank.backends.local.source import Source
from grm_rerank.backends.local.taps import TappedModel
from grm_rerank.backends.local.tree import Layout, Tokens, padded_layout, padded_rows, tree_layout, tree_rows
from grm_rerank.errors import ModelError, first_line
from grm_rerank.prompt.encoder import Span
from grm_rerank.records import Array

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Request:
    tokens: Tokens
    pooled: tuple[Span, ...] = ()  # spans whose mean state is wanted, at unit length
    predicted: tuple[Span, ...] = ()  # spans whose tokens' log-probabilities are wanted

    @property
    def fed(self) -> Tokens:
        """The tokens that the model must see. The last one predicted is not among them."""
        stops = [span.stop for span in self.pooled] + [span.stop - 1 for span in self.predicted]
        return self.tokens[: max(stops)]


@dataclass(frozen=True)
class Result:
    states: Array  # spans, layers, width; or, projected, one number for each span
    logprobs: list[Array]


def _longest_exact_tree(config: Any) -> float:
    """The longest text for which a tree's mask gives what the model's own would."""
    kinds = set(getattr(config, "layer_types", None) or ())
    if kinds - {"full_attention", "sliding_attention", "chunked_attention"}:  # recurrent or linear layers
        return 0
    if getattr(config, "alibi", False) or config.model_type in ("bloom", "mpt", "gpt_neo"):
        return 0  # These measure distance along the row, not by position ids.
    windows = [getattr(config, name, None) for name in ("sliding_window", "attention_chunk_size")]
    return min(filter(None, windows), default=math.inf)


def _rope_switch(config: Any) -> float:
    """The length past which LongRoPE changes its frequencies, for every text in the pass."""
    rope = getattr(config, "rope_parameters", None) or {}
    return (
        float(rope["original_max_position_embeddings"]) if rope.get("rope_type") == "longrope" else math.inf
    )


class Runner:
    """Runs requests through a model, which it loads when first needed and as deep as is needed."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._config = source.config.get_text_config()
        self._model: TappedModel | None = None
        self._lock = threading.RLock()  # Two passes at once would only fight for the cores and the memory.
        self.budget = token_budget(source.device)
        self.longest_tree = _longest_exact_tree(self._config)

    def load(self, layers: Sequence[int], *, head: bool) -> TappedModel:
        needed = self._source.depth if head else max(layers)
        with self._lock:
            if self._model is None or self._model.loaded < needed or (head and not self._model.has_head):
                self._model = None  # Frees the shallower model first.
                self._model = self._source.tapped(needed, head=head)
                if self.longest_tree and not self._tree_is_exact(self._model, max(layers, default=needed)):
                    logger.info("%s is not exact on a prefix tree; using padded batches", self._source.name)
                    self.longest_tree = 0
            return self._model

    def run(
        self, requests: Sequence[Request], layers: Sequence[int], vector: Tensor | None = None
    ) -> list[Result]:
        """With a `vector` (spans, layers, width), only the states' products with it leave the device."""
        if not requests:
            return []
        with self._lock:
            self._source.check()
            model = self.load(layers, head=any(request.predicted for request in requests))
            results: dict[Request, Result] = {}
            pending = self._rows(set(requests))
            while pending:
                as_tree, row = pending.pop()
                try:
                    results.update(zip(row, self._run_row(model, row, as_tree, layers, vector), strict=True))
                except (RuntimeError, IndexError) as error:
                    # Only CUDA has an error of its own for running out of memory.
                    if not isinstance(error, torch.OutOfMemoryError) and "memory" not in str(error):
                        raise ModelError(f"{self._source.name} failed: {first_line(error)}") from error
                    if len(row) == 1:
                        raise ModelError(f"out of memory on a text of {len(row[0].fed):,} tokens") from error
                    pending += [(as_tree, row[: len(row) // 2]), (as_tree, row[len(row) // 2 :])]
            return [results[request] for request in requests]

    def _rows(self, requests: set[Request]) -> list[tuple[bool, list[Request]]]:
        """The requests that share each pass, and whether they do so as a tree."""
        switch = _rope_switch(self._config)
        groups: dict[tuple[bool, bool], list[Request]] = {}
        for request in requests:
            length = len(request.fed)
            groups.setdefault((length <= self.longest_tree, length > switch), []).append(request)
        rows = []
        for (as_tree, _), group in groups.items():
            group.sort(key=lambda request: (0 if as_tree else -len(request.fed), request.fed))
            cuts = (tree_rows if as_tree else padded_rows)([request.fed for request in group], self.budget)
            rows += [(as_tree, group[cut]) for cut in cuts]
        return rows

    def _run_row(
        self,
        model: TappedModel,
        row: Sequence[Request],
        as_tree: bool,
        layers: Sequence[int],
        vector: Tensor | None = None,
    ) -> list[Result]:
        device, texts = self._source.device, [request.fed for request in row]
        as_tree &= len(row) > 1  # A lone text needs no mask, and attention then skips half its work.
        layout = tree_layout(texts, self._source.dtype, device) if as_tree else padded_layout(texts, device)
        states, logprobs = _measure(model, layout, row, layers, vector)
        if not (np.isfinite(states).all() and np.isfinite(logprobs).all()):
            raise ModelError(
                f"{self._source.name} gave states that are not finite in {self._source.number_type}; "
                "use bfloat16 or float32"
            )
        pooled = np.split(states, np.cumsum([len(request.pooled) for request in row])[:-1])
        lengths = [span.stop - span.start for request in row for span in request.predicted]
        predicted = iter(np.split(logprobs, np.cumsum(lengths)))
        return [
            Result(own, [next(predicted) for _ in request.predicted])
            for request, own in zip(row, pooled, strict=True)
        ]

    def _tree_is_exact(self, model: TappedModel, layer: int) -> bool:
        """Whether a branch reads the same beside another as it does in the plain pass."""
        length = int(min(6, self.longest_tree))
        row = [Request((1, *range(first, first + length - 1)), (Span(1, length),)) for first in (10, 20)]
        plain = self._run_row(model, row[1:], False, [layer])[0].states
        try:
            branch = self._run_row(model, row, True, [layer])[1].states
        except (RuntimeError, ValueError, TypeError, IndexError) as error:
            logger.debug("The model refused a 4D mask: %s", first_line(error))
            return False
        return bool(np.linalg.norm(branch - plain) < (1e-3 if self._source.number_type == "float32" else 0.1))


def _measure(
    model: TappedModel, layout: Layout, row: Sequence[Request], layers: Sequence[int], vector: Tensor | None
) -> tuple[Array, Array]:
    """Every span's state and every predicted token's log-probability, all worked out on the device."""
    read: list[int] = []
    owners: list[int] = []
    predicting: list[int] = []
    targets: list[int] = []
    spans = 0
    for request, places in zip(row, layout.places, strict=True):
        for start, stop in request.pooled:
            read += places[start:stop].tolist()
            owners += [spans] * (stop - start)
            spans += 1
        for start, stop in request.predicted:
            predicting += places[start - 1 : stop - 1].tolist()
            targets += request.tokens[start:stop]

    def indices(values: Any) -> Tensor:
        return torch.tensor(values, dtype=torch.long, device=layout.inputs["input_ids"].device)

    # Spans overlap, and answers that begin alike share places. Each place is worked out once.
    read_places, read_order = map(indices, np.unique(read, return_inverse=True))
    predicting_places, predicting_order = map(indices, np.unique(predicting, return_inverse=True))
    hidden, logits = model.run(layout.inputs, layers, read_places, predicting_places)

    states = logprobs = torch.zeros(0)
    if spans:
        tokens = torch.stack(hidden, dim=1).float()[read_order]
        sums = tokens.new_zeros(spans, *tokens.shape[1:]).index_add(0, indices(owners), tokens)
        states = torch.nn.functional.normalize(sums, dim=-1)
        if vector is not None:
            states = (states.view(-1, *vector.shape) * vector).sum(dim=(2, 3)).flatten()
    if logits is not None:
        logprobs = logits.float().log_softmax(dim=-1)[predicting_order, indices(targets)]
    return states.cpu().numpy(), logprobs.cpu().numpy()
