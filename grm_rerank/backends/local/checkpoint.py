"""A folder of weights -> a model of only its first layers, with every weight of those accounted for."""

import copy
import re
from pathlib import Path
from typing import Any

import torch
from transformers import MODEL_FOR_CAUSAL_LM_MAPPING, MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING, MODEL_MAPPING
from transformers.utils.import_utils import is_accelerate_available

from grm_rerank.backends.local.quantised import OTHER_RELEASE, quantisation
from grm_rerank.backends.local.taps import find_layers
from grm_rerank.backends.local.widening import leave_as_stored, stored_half
from grm_rerank.errors import ModelError

# Stored with some layers, and no part of their weights: masks, frequencies, and scales for rounding activations.
_NOT_WEIGHTS = re.compile(
    r"\.((attn|attention)\.(masked_)?bias|causal_mask|inv_freq"
    r"|([qkv]|kv|prob|input|output|activation)_(scale|zero_point))$"
)


def load_checkpoint(
    name: str,
    folder: Path,
    config: Any,
    *,
    layers: int,
    head: bool,
    dtype: torch.dtype,
    device: torch.device,
    widens_later: bool,
) -> Any:
    """With `widens_later`, the layers' linear weights may stay in half precision, for the caller to convert."""
    config = copy.deepcopy(config)
    text, quantised = config.get_text_config(), quantisation(config)
    whole = _model_class(name, config, head=head)
    if whole.config_class is type(text) and text is not config:  # The class leaves the vision tower out.
        config = text
        if quantised:
            config.quantization_config = quantised
    half = stored_half(folder) if widens_later and not quantised else None
    model, report = _shallow(whole, layers, half).from_pretrained(
        folder,
        config=config,
        dtype=dtype,
        # A quantiser chooses a device for itself, and its weights may not move afterwards.
        device_map={"": device} if quantised and is_accelerate_available() else None,
        use_safetensors=True,
        trust_remote_code=False,  # Left unset, it asks on the terminal.
        output_loading_info=True,
        ignore_mismatched_sizes=True,  # Its own error points to a report that we have silenced.
        # Only eager attention applies Gemma2's cap on the attention logits.
        attn_implementation="eager" if getattr(text, "attn_logit_softcapping", None) else None,
    )
    model.__class__ = whole
    _check_report(name, model, report, layers)
    return model if model.device == device else model.to(device)


def drop_layers(model: Any, layers: int) -> None:
    depth = model.config.get_text_config().num_hidden_layers
    del model.get_submodule(find_layers(model, depth))[layers:]


def _model_class(name: str, config: Any, *, head: bool) -> Any:
    head = head or config.model_type == "deepseek_v4"  # Without its head, transformers loses its final norm.
    mappings = [MODEL_MAPPING] * (not head) + [
        MODEL_FOR_CAUSAL_LM_MAPPING,
        MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING,
    ]
    classes: list[Any] = [mapping[type(config)] for mapping in mappings if type(config) in mapping]
    if not classes:
        raise ModelError(f"transformers has no language model for '{name}', which is a {config.model_type}")
    # The modules that a quantiser skipped are listed by their paths in the class that was saved.
    saved = [
        each for each in classes if quantisation(config) and each.__name__ in (config.architectures or ())
    ]
    return (saved or classes)[0]


def _shallow(whole: Any, layers: int, half: torch.dtype | None) -> Any:
    """A class that drops its later layers before any weight is read.

    A smaller `num_hidden_layers` would not do: some models size tables or scale states by it.
    """

    def build(self: Any, *args: Any, **kwargs: Any) -> None:
        whole.__init__(self, *args, **kwargs)
        drop_layers(self, layers)
        if half:
            leave_as_stored(self.get_submodule(find_layers(self, layers)), half)

    # transformers looks up by a class's name and module how its weights are renamed, and what it can run.
    return type(whole.__name__, (whole,), {"__init__": build, "__module__": whole.__module__})


def _check_report(name: str, model: Any, report: dict[str, Any], layers: int) -> None:
    """Later layers, a head and a vision tower are left out on purpose. Nothing inside a loaded layer may be."""
    prefix = f"{model.base_model_prefix}."
    path = find_layers(model, layers).removeprefix(prefix)
    loaded = tuple(f"{path}.{layer}." for layer in range(layers))
    dropped = [
        key
        for key in report["unexpected_keys"]
        if key.removeprefix(prefix).startswith(loaded) and not _NOT_WEIGHTS.search(key)
    ]
    if dropped:
        raise ModelError(
            f"'{name}' has weights that transformers would drop, such as {min(dropped)}. "
            f"If they are a quantiser's scales, {OTHER_RELEASE}; if not, its config.json is another model's"
        )
    if report["missing_keys"]:
        raise ModelError(f"'{name}' lacks weights, such as {min(report['missing_keys'])}")
    if report["mismatched_keys"]:
        key, stored, expected = min(report["mismatched_keys"])
        raise ModelError(
            f"'{name}' has {key} in shape {list(stored)}, and its config.json says {list(expected)}"
        )
