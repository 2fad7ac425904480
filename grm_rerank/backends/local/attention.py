"""Attention for a CPU, where PyTorch's own is not exact enough or not fast enough.

In int8 a token's result must not depend on its neighbours at all. The order of a sum leaves a difference in its last
digit. int8 would round that up to a whole step here and there, and each layer would multiply the steps, until a
neighbour had moved a score.
"""

from collections.abc import Callable
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import pad, scaled_dot_product_attention
from transformers import AttentionInterface, AttentionMaskInterface

_POSITIONS = 32  # in a fixed block
_BLOCK = 128
_LONG_ROW = 384  # keys


def in_float64(
    module: nn.Module, query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, **options: Any
) -> Tensor:
    """Attend in float64, so that the order of the sums does not matter. It is slow, but takes any mask."""
    mask = mask.double() if mask is not None and mask.is_floating_point() else mask
    output: Tensor = AttentionInterface()["sdpa"](
        module, query.double(), key.double(), value.double(), mask, **options
    )[0]
    return output.float()


def in_fixed_blocks(
    module: nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    **options: Any,
) -> tuple[Tensor, None]:
    """Attend in float32, with each sum's order fixed by the token's position in its own text alone."""
    length, scale = query.shape[2], options.get("scaling")
    if attention_mask is not None and attention_mask.is_floating_point() and len(query) == 1:  # a tree's mask
        branches = [
            _of_one_text(
                query[0, :, nodes], key[0].index_select(1, seen), value[0].index_select(1, seen), scale
            )
            for nodes, seen in _branches(attention_mask[0, 0])
        ]
        return torch.cat(branches)[None], None
    # Padding on the right changes nothing for a real token. A window or padding on the left hides the first one.
    if length == key.shape[2] and (attention_mask is None or attention_mask[..., 0].all()):
        return torch.stack([_of_one_text(*text, scale) for text in zip(query, key, value, strict=True)]), None
    return in_float64(module, query, key, value, attention_mask, **options), None


def _branches(mask: Tensor) -> list[tuple[slice, Tensor]]:
    """Split a tree into runs of parent and child. Give each run, with the key positions of the text that it ends."""
    nodes, keys = mask.shape
    sees_previous = (mask.diagonal(keys - nodes - 1)[-(nodes - 1) :] == 0).tolist()
    forks = [node for node in range(1, nodes) if not sees_previous[node - 1]]
    return [
        (slice(start, stop), (mask[stop - 1] == 0).nonzero().flatten())
        for start, stop in pairwise([0, *forks, nodes])
    ]


def _of_one_text(query: Tensor, key: Tensor, value: Tensor, scale: float | None) -> Tensor:
    """Attend for one text's last tokens. Each block is padded, so that it has the same shape in any pass."""
    (heads, count, width), (groups, length, _) = query.shape, key.shape
    before, after = (length - count) % _POSITIONS, -length % _POSITIONS
    key, value = (pad(each, (0, 0, 0, after))[None] for each in (key, value))
    later = torch.full((_POSITIONS, _POSITIONS), -torch.inf).triu(1).repeat(heads // groups, 1)
    mask, outputs = pad(later, (length + after - _POSITIONS, 0)), []
    for number, block in enumerate(pad(query, (0, 0, before, after)).split(_POSITIONS, dim=1), 1):
        seen = length - count - before + number * _POSITIONS
        together = block.reshape(1, groups, -1, width)  # The heads that share keys go through as one.
        output = scaled_dot_product_attention(
            together, key[:, :, :seen], value[:, :, :seen], mask[:, -seen:], scale=scale
        )
        outputs.append(output.reshape(heads, _POSITIONS, -1).transpose(0, 1))
    return torch.cat(outputs)[before : before + count]


def _by_products(
    module: nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    **options: Any,
) -> tuple[Tensor, None]:
    """On a long row, plain matrix products use AMD's bfloat16 hardware far better than the fused kernel."""
    is_a_trees = attention_mask is not None and attention_mask.is_floating_point() and len(query) == 1
    if attention_mask is None or not is_a_trees or key.shape[2] < _LONG_ROW:
        return AttentionInterface()["sdpa"](module, query, key, value, attention_mask, **options)[0], None
    _, heads, length, width = query.shape
    # The heads that share keys go through together, one set of keys at a time, so that the weights stay in the caches.
    grouped = (query[0] * (options.get("scaling") or width**-0.5)).reshape(key.shape[1], -1, length, width)
    output = value.new_empty(*grouped.shape[:3], value.shape[-1])
    for start in range(0, length, _BLOCK):
        rows = slice(start, start + _BLOCK)
        seen = key.shape[2] - max(0, length - rows.stop)  # No node of a tree sees a later one.
        own = key.shape[2] - length  # All the keys before the row's own are seen.
        for group, queries in enumerate(grouped[:, :, rows]):
            weights = queries.contiguous() @ key[0, group, :seen].T
            weights[..., own:] += attention_mask[0, 0, rows, own:seen]
            output[group, :, rows] = weights.softmax(-1) @ value[0, group, :seen]
    return output.view(1, heads, length, -1).transpose(1, 2).contiguous(), None


_BY_NUMBER_TYPE: dict[str, Callable[..., tuple[Tensor, None]]] = {
    "int8": in_fixed_blocks,
    "bfloat16": _by_products,
}


def use_own_attention(model: Any, number_type: str) -> None:
    if model.config._attn_implementation == "sdpa" and number_type in _BY_NUMBER_TYPE:
        name = f"grm_rerank_{number_type}"
        AttentionInterface.register(name, _BY_NUMBER_TYPE[number_type])
        AttentionMaskInterface.register(name, AttentionMaskInterface()["sdpa"])
        model.set_attn_implementation(name)
