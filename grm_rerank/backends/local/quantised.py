"""What a quantised model needs, whichever library quantised it."""

from typing import Any

import torch
from transformers.quantizers.auto import AUTO_QUANTIZER_MAPPING

from grm_rerank.errors import ModelError

OTHER_RELEASE = "use the model's unquantised, compressed-tensors or bitsandbytes release"


def quantisation(config: Any) -> Any:
    """A dictionary as it was saved, an object once transformers has acted on it, or None."""
    own, texts = (getattr(each, "quantization_config", None) for each in (config, config.get_text_config()))
    return own or texts


def check_method(name: str, config: Any) -> None:
    """transformers skips a method that it does not know, and takes the stored numbers for the weights."""
    settings = quantisation(config)
    if not isinstance(settings, dict) or settings.get("load_in_4bit") or settings.get("load_in_8bit"):
        return
    if (method := settings.get("quant_method", "an unnamed method")) not in AUTO_QUANTIZER_MAPPING:
        raise ModelError(
            f"'{name}' is quantised by {method}, which transformers loads without its scales; {OTHER_RELEASE}"
        )


def weights_of(model: Any) -> dict[str, torch.Tensor]:
    """`state_dict()`, except where that would spoil them: bitsandbytes cannot undo its packing for a CPU."""
    weights = dict(model.named_parameters())
    states = {key: each.quant_state for key, each in weights.items() if getattr(each, "quant_state", None)}
    if not any(getattr(state, "packing_format_for_cpu", False) for state in states.values()):
        return dict(model.state_dict())
    return weights | {f"{key}.absmax": state.absmax for key, state in states.items()}


def settle(model: Any, device: torch.device) -> None:
    """Some unpack their weights at the first pass, which must be a plain one, on the model and not on a copy."""
    if hasattr(model, "ct_decompress_hook") and hasattr(model, "_hf_hook"):
        raise ModelError(
            "compressed-tensors cannot unpack a model that a device_map has spread or offloaded; load it on one "
            "device, or with quantization_config=CompressedTensorsConfig(dequantize=True)"
        )
    if getattr(model, "is_quantized", False):
        with torch.no_grad():
            model(input_ids=torch.ones(1, 1, dtype=torch.long, device=device), use_cache=False)
