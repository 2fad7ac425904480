"""Attention whose result does not depend on where in a row a token lies.

In float32 the order of its sums leaves a difference in the last digit. int8 would round that up to a whole
step here and there, and each layer would multiply the steps, until a neighbour had moved a score.
"""

from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from transformers import AttentionInterface, AttentionMaskInterface

_NAME = "grm_rerank_float64"
_BLOCK = 128


def _in_float64(
    module: nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    **options: Any,
) -> tuple[Tensor, None]:
    attend = partial(AttentionInterface()["sdpa"], module, **options)
    query, key, value = query.double(), key.double(), value.double()
    if attention_mask is None or not attention_mask.is_floating_point():  # Not a tree's.
        return attend(query, key, value, attention_mask)[0].float(), None
    # float64 is slow, and a block of a tree's nodes sees few of the others.
    outputs = []
    for queries, mask in zip(query.split(_BLOCK, 2), attention_mask.split(_BLOCK, 2), strict=True):
        seen = (mask == 0).flatten(0, 2).any(dim=0).nonzero().flatten()
        keys, values = key.index_select(2, seen), value.index_select(2, seen)
        outputs.append(attend(queries, keys, values, mask.index_select(3, seen).double())[0].float())
    return torch.cat(outputs, dim=1), None


def attend_in_float64(model: Any) -> None:
    if model.config._attn_implementation == "sdpa":
        AttentionInterface.register(_NAME, _in_float64)
        AttentionMaskInterface.register(_NAME, AttentionMaskInterface()["sdpa"])
        model.set_attn_implementation(_NAME)
