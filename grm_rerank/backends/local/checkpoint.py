"""Load only a model's first layers from a folder, and convert them without holding the weights twice."""

import copy
import ctypes
import mmap
import re
import sys
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from torch import Tensor, nn
from transformers import MODEL_FOR_CAUSAL_LM_MAPPING, MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING, MODEL_MAPPING
from transformers.utils.import_utils import is_accelerate_available

from grm_rerank.backends.local.altered import OTHER_RELEASE, quantisation
from grm_rerank.backends.local.taps import find_layers, is_plain
from grm_rerank.errors import ModelError

# Some layers store these beside their weights: masks, frequencies, and scales for rounding activations.
_NOT_WEIGHTS = re.compile(
    r"\.((attn|attention)\.(masked_)?bias|causal_mask|inv_freq"
    r"|([qkv]|kv|prob|input|output|activation)_(scale|zero_point))$"
)

_HALVES = {"BF16": torch.bfloat16, "F16": torch.float16}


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
    """Load the first `layers`. With `widens_later`, linear weights may stay in half precision for the caller."""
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
        ignore_mismatched_sizes=True,  # transformers' own error points to a report that we have silenced.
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
    """Refuse missing or misshapen weights, and unused ones in a loaded layer. Other parts are left out on purpose."""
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
        raise ModelError(
            f"'{name}' lacks weights, such as {min(report['missing_keys'])}; check that its files are complete"
        )
    if report["mismatched_keys"]:
        key, stored, expected = min(report["mismatched_keys"])
        raise ModelError(
            f"'{name}' has {key} in shape {list(stored)}, and its config.json says {list(expected)}"
        )


def stored_half(folder: Path) -> torch.dtype | None:
    """Give the half-precision type that all stored matrices share, if any. The config may disagree with the files."""
    types = set()
    for path in folder.glob("model*.safetensors"):
        with safe_open(path, framework="pt") as file:
            tensors = map(file.get_slice, file.keys())
            types |= {each.get_dtype() for each in tensors if len(each.get_shape()) == 2}
    return _HALVES.get(types.pop()) if len(types) == 1 else None


def plain_linears(layers: nn.Module) -> list[str]:
    """List the paths of unaltered linear layers. A quantiser may keep a layer's class but replace its `forward`."""
    return [path for path, module in layers.named_modules() if type(module) is nn.Linear and is_plain(module)]


def leave_as_stored(layers: nn.Module, dtype: torch.dtype) -> None:
    """Set the linear weights to their stored type before loading, so that transformers only maps them from disk."""
    for path in plain_linears(layers):
        weight = layers.get_parameter(f"{path}.weight")
        weight.data = weight.data.to(dtype)


def convert(
    layers: nn.Module, kernel: Callable[[nn.Linear, str], nn.Module], *, keeps_them: bool = False
) -> None:
    """Replace each linear layer with `kernel(linear, its name)`, and free its old weights unless `keeps_them`."""
    users = Counter(each.data_ptr() for _, each in layers.named_parameters(remove_duplicate=False))
    for path in plain_linears(layers):
        linear = layers.get_submodule(path)
        assert isinstance(linear, nn.Linear)
        stored = linear.weight.detach()
        layers.set_submodule(path, kernel(linear, path.rpartition(".")[2]))
        if not keeps_them and stored.dtype != torch.float32 and users[stored.data_ptr()] == 1:
            _give_back(stored)
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)  # The float32 copies leave holes in glibc's heap, of up to a gigabyte in all.


def _give_back(weight: Tensor) -> None:
    """Release a weight's pages of a mapped file. They would stay resident until the file's last tensor had gone."""
    if sys.platform != "linux" or not weight.is_contiguous():
        return
    start = weight.data_ptr() + -weight.data_ptr() % mmap.PAGESIZE
    length = (weight.data_ptr() + weight.nbytes - start) // mmap.PAGESIZE * mmap.PAGESIZE
    if length > 0:
        ctypes.CDLL(None).madvise(ctypes.c_void_p(start), ctypes.c_size_t(length), mmap.MADV_DONTNEED)
