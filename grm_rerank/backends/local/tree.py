"""Pack texts into the rows of a forward pass: a prefix tree where that is exact, or else a right-padded batch."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from grm_rerank.backends.protocol import Tokens, shared_lengths
from grm_rerank.records.base import Array

# When ending a row early, sixteen tokens of unused room weigh as much as one token computed twice.
_ROOM_PER_TOKEN = 16


@dataclass(frozen=True)
class Packing:
    inputs: dict[str, torch.Tensor]  # the model's arguments
    places: list[Array]  # for each text, where its tokens lie in the flattened output


def tree_rows(texts: Sequence[Tokens], budget: int) -> Iterator[slice]:
    """Cut sorted texts into rows that hold their first text and at most `budget` more nodes.

    A row ends where the next text shares little with it, so that a context and its answers stay together.
    """
    shared = shared_lengths(texts)
    start = 0
    while start < len(texts):
        used, stop, costs = 0, start + 1, {}
        while stop < len(texts):
            costs[stop] = shared[stop] - used / _ROOM_PER_TOKEN
            used += len(texts[stop]) - shared[stop]
            if used > budget:
                stop = min(costs, key=costs.__getitem__)
                break
            stop += 1
        yield slice(start, stop)
        start = stop


def tree_layout(
    texts: Sequence[Tokens], dtype: torch.dtype, device: torch.device, offset: int = 0
) -> Packing:
    """One row of nodes, in which a node's position is its depth and it sees only its ancestors.

    `offset` tokens, already read, come before every text.
    """
    tokens: list[int] = []
    depths: list[int] = []
    places = []
    path = np.zeros(0, dtype=np.int64)
    for text, shared in zip(texts, shared_lengths(texts), strict=True):
        path = np.concatenate([path[:shared], len(tokens) + np.arange(len(text) - shared)])
        places.append(path)
        tokens += text[shared:]
        depths += range(offset + shared, offset + len(text))

    # The nodes are in depth-first order, so those that see a node run from it to its last descendant.
    last_descendant = np.zeros(len(tokens), dtype=np.int64)
    for path in places:
        last_descendant[path] = np.maximum(last_descendant[path], path[-1])
    nodes = torch.arange(len(tokens), device=device)
    hidden = (nodes[:, None] < nodes) | (nodes[:, None] > torch.from_numpy(last_descendant).to(device))
    # Additive, since eager attention would add a boolean mask as ones and zeros.
    mask = torch.zeros(hidden.shape, dtype=dtype, device=device).masked_fill_(hidden, torch.finfo(dtype).min)
    inputs = {
        "input_ids": torch.tensor([tokens], device=device),
        "position_ids": torch.tensor([depths], device=device),
        "attention_mask": torch.nn.functional.pad(mask, (offset, 0))[None, None]
        if offset
        else mask[None, None],
    }
    return Packing(inputs, places)


def padded_rows(texts: Sequence[Tokens], budget: int) -> Iterator[slice]:
    """Cut texts, longest first, into batches that hold their first text and at most `budget` more tokens."""
    start = 0
    while start < len(texts):
        stop = start + 1 + budget // len(texts[start])
        yield slice(start, stop)
        start = stop


def padded_layout(texts: Sequence[Tokens], device: torch.device) -> Packing:
    width = max(map(len, texts))
    lengths = torch.tensor([len(text) for text in texts], device=device)
    inputs = {
        "input_ids": torch.tensor([text + (0,) * (width - len(text)) for text in texts], device=device),
        "attention_mask": (torch.arange(width, device=device) < lengths[:, None]).long(),
    }
    return Packing(inputs, [row * width + np.arange(len(text)) for row, text in enumerate(texts)])


def longest_exact_tree(config: Any) -> float:
    """The longest text for which a tree's mask gives what the model's own would."""
    kinds = set(getattr(config, "layer_types", None) or ())
    if kinds - {"full_attention", "sliding_attention", "chunked_attention"}:  # recurrent or linear layers
        return 0
    if getattr(config, "alibi", False) or config.model_type in ("bloom", "mpt", "gpt_neo"):
        return 0  # These measure distance along the row, not by position ids.
    windows = [getattr(config, name, None) for name in ("sliding_window", "attention_chunk_size")]
    return min(filter(None, windows), default=math.inf)


def takes_a_trees_mask(config: Any) -> bool:
    """Whether the attention takes a 4D mask. It cannot be tried: on CUDA, flash attention would end the process."""
    attention = config._attn_implementation or "eager"
    return attention in ("eager", "sdpa") or attention.startswith("grm_rerank_")


def rope_switch(config: Any) -> float:
    """The length past which LongRoPE changes its frequencies, for every text in the pass."""
    rope = getattr(config, "rope_parameters", None) or {}
    return (
        float(rope["original_max_position_embeddings"]) if rope.get("rope_type") == "longrope" else math.inf
    )
