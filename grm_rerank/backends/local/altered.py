"""Models that another library has altered: by a PEFT adapter, or by quantising their weights."""

import json
from pathlib import Path
from typing import Any

import torch
from torch import nn
from transformers.quantizers.auto import AUTO_QUANTIZER_MAPPING
from transformers.utils.import_utils import is_peft_available

from grm_rerank.backends.local.hub import WEIGHTS, folder_of, loading
from grm_rerank.errors import ModelError

_FILES = ["adapter_config.json", "adapter_model.safetensors"]
_MERGE = "merge the adapter into its base model with merge_and_unload(), and save that"

OTHER_RELEASE = "use the model's unquantised, compressed-tensors or bitsandbytes release"


class AdapterFiles:
    def __init__(self, name: str, folder: Path) -> None:
        self._name, self._folder = name, folder
        self.paths = [folder / file for file in _FILES]
        if not is_peft_available():
            raise ModelError(f"'{name}' is a PEFT adapter, which needs peft; pip install peft")
        if not self.paths[1].exists():
            raise ModelError(f"the adapter '{name}' has no {_FILES[1]}; save it again as safetensors")
        with loading(f"the adapter '{name}'"):
            settings = json.loads(self.paths[0].read_bytes())
        if not (base := settings.get("base_model_name_or_path")):
            raise ModelError(f"the adapter '{name}' names no base model; {_MERGE}")
        self.base: str = base
        self.base_revision: str | None = settings.get("revision")

    def applied_to(self, model: Any) -> Any:
        """Apply the adapter without merging it, since a merge in 16 bits or fewer would round much of it away."""
        from peft import PeftConfig, get_peft_model

        config = PeftConfig.from_pretrained(str(self._folder))
        _check_kind(config)
        config.base_model_name_or_path = model.name_or_path  # Or peft warns that it has changed.
        adapted = get_peft_model(model, config)
        report = adapted.load_adapter(str(self._folder), "default", torch_device="cpu")
        if astray := [*report.missing_keys, *report.unexpected_keys]:
            raise ModelError(
                f"the adapter '{self._name}' does not fit '{self.base}' at {min(astray)}; {_MERGE}"
            )
        return adapted


def find_adapter(name: str, revision: str | None, folder: Path) -> AdapterFiles | None:
    if not any(folder.glob(WEIGHTS)):
        folder = folder_of(name, revision, _FILES)
        return AdapterFiles(name, folder) if (folder / _FILES[0]).exists() else None
    if (folder / _FILES[0]).exists() and is_peft_available():  # transformers would then apply it unasked.
        raise ModelError(
            f"'{name}' holds whole weights and an adapter, which may be merged into them already; "
            "put the adapter in a folder of its own"
        )
    return None


def _check_kind(config: Any) -> None:
    if config.is_prompt_learning or getattr(config, "alora_invocation_tokens", None):
        raise ModelError(
            "an adapter that adds or looks for tokens (prompt tuning, prefix tuning, activated LoRA) cannot be "
            "read; use a LoRA adapter, or the base model"
        )


def check_adapters(model: nn.Module) -> None:
    for config in getattr(model, "peft_config", {}).values():
        _check_kind(config)


def adapters_in_use(model: nn.Module) -> str:
    """Which adapters are in use, and how strongly. The model's weights do not show that."""
    settings = ("active_adapters", "disable_adapters", "merged_adapters", "scaling")
    layers = [module for module in model.modules() if hasattr(module, "adapter_layer_names")]
    return "".join(repr(getattr(layer, name, None)) for layer in layers for name in settings)


def quantisation(config: Any) -> Any:
    """Give the quantisation settings: a dictionary as saved, an object once transformers has read it, or None."""
    own, texts = (getattr(each, "quantization_config", None) for each in (config, config.get_text_config()))
    return own or texts


def check_method(name: str, config: Any) -> None:
    """Refuse an unknown quantisation method. transformers would skip it, and take the stored numbers for weights."""
    settings = quantisation(config)
    if not isinstance(settings, dict) or settings.get("load_in_4bit") or settings.get("load_in_8bit"):
        return
    if (method := settings.get("quant_method", "an unnamed method")) not in AUTO_QUANTIZER_MAPPING:
        raise ModelError(
            f"'{name}' is quantised by {method}, which transformers loads without its scales; {OTHER_RELEASE}"
        )


def weights_of(model: Any) -> dict[str, torch.Tensor]:
    """Give the weights. bitsandbytes cannot undo its packing for a CPU, so there `state_dict()` would spoil them."""
    weights = dict(model.named_parameters())
    states = {key: each.quant_state for key, each in weights.items() if getattr(each, "quant_state", None)}
    if not any(getattr(state, "packing_format_for_cpu", False) for state in states.values()):
        return dict(model.state_dict())
    return weights | {f"{key}.absmax": state.absmax for key, state in states.items()}


def settle(model: Any, device: torch.device) -> None:
    """Run a quantised model once. Some unpack their weights in the first pass, which must not be on a tapped copy."""
    if hasattr(model, "ct_decompress_hook") and hasattr(model, "_hf_hook"):
        raise ModelError(
            "compressed-tensors cannot unpack a model that a device_map has spread or offloaded; load it on one "
            "device, or with quantization_config=CompressedTensorsConfig(dequantize=True)"
        )
    if getattr(model, "is_quantized", False):
        with torch.no_grad():
            model(input_ids=torch.ones(1, 1, dtype=torch.long, device=device), use_cache=False)
