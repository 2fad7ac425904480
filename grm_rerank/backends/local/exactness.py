"""What a model's configuration says about the texts that may share a pass."""

import math
from typing import Any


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
    """This cannot be tried out: on CUDA, flash attention meets a 4D mask with an assert that ends the process."""
    attention = config._attn_implementation or "eager"
    return attention in ("eager", "sdpa") or attention.startswith("grm_rerank_")


def rope_switch(config: Any) -> float:
    """The length past which LongRoPE changes its frequencies, for every text in the pass."""
    rope = getattr(config, "rope_parameters", None) or {}
    return (
        float(rope["original_max_position_embeddings"]) if rope.get("rope_type") == "longrope" else math.inf
    )
