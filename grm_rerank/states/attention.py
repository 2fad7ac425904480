"""Attention whose result does not depend on where in a row a token lies.

In float32 the order of its sums leaves a difference in the last digit. int8 would round that up to a whole
step here and there, and each layer would multiply the steps, until a neighbour had moved a score.
"""

from typing import Any

from torch import Tensor, nn
from transformers import AttentionInterface, AttentionMaskInterface

_NAME = "grm_rerank_float64"


def _in_float64(
    module: nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    **options: Any,
) -> tuple[Tensor, None]:
    if attention_mask is not None and attention_mask.is_floating_point():
        attention_mask = attention_mask.double()
    attend = AttentionInterface()["sdpa"]
    output, _ = attend(module, query.double(), key.double(), value.double(), attention_mask, **options)
    return output.to(query.dtype), None


def attend_in_float64(model: Any) -> None:
    if model.config._attn_implementation == "sdpa":
        AttentionInterface.register(_NAME, _in_float64)
        AttentionMaskInterface.register(_NAME, AttentionMaskInterface()["sdpa"])
        model.set_attn_implementation(_NAME)
