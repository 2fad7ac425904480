"""Run a model's own `forward` and take states out of it, without touching the model.

A hand-written layer loop would miss what some architectures do between layers, and hooks would stay in the
caller's model. So each pass runs on a shallow copy, which shares every weight and owns its taps.
"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from inspect import signature
from typing import Any

import torch
from torch import Tensor, nn

from grm_rerank.errors import ModelError


class _DeepEnough(Exception):  # noqa: N818
    """Ends a pass at the deepest layer read, so that no later layer, norm or head runs."""


class Stand(nn.Module):
    """Stands in for a module: it has the module's attributes, and calls `run` in its place."""

    def __init__(self, module: nn.Module, run: Callable[..., Any]) -> None:
        super().__init__()
        vars(self).update(_module=module, forward=run)

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self)["_module"], name)


def _with_replaced(module: nn.Module, replacements: Mapping[str, nn.Module]) -> nn.Module:
    """A shallow copy of `module`, with other modules at these dotted paths."""
    copy = object.__new__(type(module))
    vars(copy).update(vars(module), _modules=dict(module._modules), _buffers=dict(module._buffers))
    for bound_to_the_original in ("forward", "_compiled_call_impl"):
        vars(copy).pop(bound_to_the_original, None)
    for path, replacement in replacements.items():
        name, _, rest = path.partition(".")
        child = copy.get_submodule(name)
        copy._modules[name] = _with_replaced(child, {rest: replacement}) if rest else replacement
    if "_orig_mod" in copy._modules:  # torch.compile's wrapper, whose graph has no taps
        vars(copy)["forward"] = copy._modules["_orig_mod"]
    elif hook := vars(module).get("_hf_hook"):
        vars(copy)["forward"] = partial(_hooked, hook, copy)
    return copy


def _hooked(hook: Any, module: nn.Module, *args: Any, **kwargs: Any) -> Any:
    """Run inside accelerate's hook, which moves inputs between devices and fetches offloaded weights."""
    args, kwargs = hook.pre_forward(module, *args, **kwargs)
    output = None
    try:
        output = type(module).forward(module, *args, **kwargs)
    finally:  # A pass that ends early must put the weights away too.
        output = hook.post_forward(module, output)
    return output


def is_plain(module: nn.Module) -> bool:
    """Whether it runs its class's `forward`, and not one that another library has given it."""
    return "forward" not in vars(module)


def dense_mlp(layer: nn.Module) -> nn.Module | None:
    """The layer's MLP, if it is of the usual sort, which maps each token by itself and takes nothing else."""
    mlp = getattr(layer, "mlp", None)
    is_usual = (
        isinstance(mlp, nn.Module)
        and hasattr(mlp, "down_proj")
        and len(signature(mlp.forward).parameters) == 1
    )
    return mlp if is_usual else None


def _only_at(places: Tensor, module: nn.Module, hidden: Tensor) -> Tensor:
    """Run a module that treats each token alone at these places only, and give zeros at the others."""
    tokens, places = hidden.flatten(0, 1), places.to(hidden.device)
    outputs: Tensor = module(tokens[places])
    return outputs.new_zeros(tokens.shape).index_copy_(0, places, outputs).view(hidden.shape)


def find_layers(model: nn.Module, count: int) -> str:
    """The path of the decoder's layers. A vision tower may have as many, but it is smaller."""
    sizes: dict[str, int] = {
        path: sum(parameter.numel() for parameter in module.parameters())
        for path, module in model.named_modules()
        if isinstance(module, nn.ModuleList) and len(module) == count
    }
    if not sizes:
        raise ModelError(f"found no list of {count} decoder layers in {type(model).__name__}")
    return max(sizes, key=sizes.__getitem__)


class TappedModel:
    """A model that gives its layers' states. `depth` is its full depth, though only `loaded` layers may be there."""

    def __init__(self, model: Any, *, depth: int, loaded: int) -> None:
        self.module = model
        self._depth = depth
        self._decoder_path, _, self._layers_name = find_layers(model, loaded).rpartition(".")
        head = model.get_output_embeddings()
        self._head_path = next((path for path, module in model.named_modules() if module is head), None)
        self.loaded = loaded
        takes = signature(model.get_submodule(self._decoder_path).forward).parameters
        self.cache_argument = "cache" if "cache" in takes else "past_key_values"  # transformers renamed it

    @property
    def has_head(self) -> bool:
        return self._head_path is not None

    def run(
        self, inputs: Mapping[str, Any], layers: Sequence[int], read: Tensor, predicting: Tensor
    ) -> tuple[list[Tensor], Tensor | None]:
        """Each layer's states at the places `read`, and the logits at the places `predicting`, if any."""
        states: dict[int, Tensor] = {}
        last = None if len(predicting) else max(layers)

        def tapped(layer: int, module: nn.Module, *args: Any, **kwargs: Any) -> Any:
            output = module(*args, **kwargs)
            hidden = output if isinstance(output, Tensor) else output[0]
            if hidden.dim() != 3:
                hidden = self._main_stream(hidden)
            # A model that loops over its layers is read on the first round, where a pass may end.
            states.setdefault(layer, hidden.flatten(0, 1)[read.to(hidden.device)].to(read.device))
            if layer == last:
                raise _DeepEnough
            return output

        original = self.module.get_submodule(self._decoder_path)
        parts: dict[str, nn.Module] = {}
        for layer in set(layers) - {self._depth}:
            path = f"{self._layers_name}.{layer - 1}"
            module = original.get_submodule(path)
            # No later layer attends to the last one's output.
            if layer == last and is_plain(module) and (mlp := dense_mlp(module)):
                module = _with_replaced(module, {"mlp": Stand(mlp, partial(_only_at, read, mlp))})
            parts[path] = Stand(module, partial(tapped, layer, module))
        # LongRoPE rewrites its buffers to suit each input.
        if getattr(original, "rotary_emb", None) is not None:
            parts["rotary_emb"] = _with_replaced(original.rotary_emb, {})
        decoder = _with_replaced(original, parts)
        if self._depth in layers:  # The last entry of `hidden_states` comes after the final norm.
            decoder = Stand(decoder, partial(tapped, self._depth, decoder))

        parts = {self._decoder_path: decoder}
        if self._head_path:
            head = self.module.get_submodule(self._head_path)
            parts[self._head_path] = Stand(
                head, lambda hidden: head(hidden.flatten(0, 1)[predicting.to(hidden.device)][None])
            )
        model = _with_replaced(self.module, parts) if self._decoder_path else decoder

        logits = None
        with suppress(_DeepEnough), torch.inference_mode():
            logits = model(**inputs, use_cache=False, output_hidden_states=False).logits[0]
        return [states[layer] for layer in layers], logits

    def _main_stream(self, streams: Tensor) -> Tensor:
        """Pick the stream that attention and the MLP work on, of the several that Gemma 3n's layers hand on."""
        index = getattr(self.module.config.get_text_config(), "altup_active_idx", None)
        if index is None:
            raise ModelError(
                f"{type(self.module).__name__}'s layers hand on several states for each token, and only the last "
                f"layer gives one; calibrate with layers=[{self._depth}]"
            )
        return streams[int(index)]
