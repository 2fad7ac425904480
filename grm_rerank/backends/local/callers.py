"""A model that the caller has loaded. It is left as a plain forward pass of their own would leave it."""

import hashlib
from typing import Any

import torch

from grm_rerank.backends.local.adapters import adapters_in_use, check_adapters
from grm_rerank.backends.local.hardware import Device, Dtype, check_device, choose_device, dtype_name
from grm_rerank.backends.local.quantised import settle, weights_of
from grm_rerank.backends.local.taps import TappedModel
from grm_rerank.errors import InputError


class CallersModel:
    is_published = False  # The caller may have trained it.

    def __init__(self, model: Any, revision: str | None, device: Device, dtype: Dtype) -> None:
        self._model = model
        self.config: Any = model.config
        self.depth: int = model.config.get_text_config().num_hidden_layers
        self.name: str = model.config.name_or_path or type(model).__name__
        self.tokenizer_home: str = model.config.name_or_path
        self.revision = revision or getattr(model.config, "_commit_hash", None)
        self.device = _input_device(model)
        self.dtype: torch.dtype = model.dtype
        self.number_type = dtype_name(self.dtype)
        if dtype != "auto" and dtype_name(dtype) != self.number_type:
            raise InputError(
                f"dtype={dtype_name(dtype)} conflicts with the loaded model's {self.number_type}"
            )
        if device != "auto" and choose_device(device) != self.device:
            raise InputError(f"device={device} conflicts with the loaded model, which is on {self.device}")
        check_device(self.device)
        self.check()
        settle(model, self.device)

    @property
    def digest(self) -> str:
        """Not remembered, since the caller may train the model between two calibrations."""
        settings = {key: value for key, value in self.config.to_dict().items() if key != "_name_or_path"}
        digest = hashlib.sha256(repr((settings, self.config._attn_implementation)).encode())
        digest.update(adapters_in_use(self._model).encode())
        for key, held in weights_of(self._model).items():
            tensor: Any = _offloaded(self._model, key) if held.is_meta else held
            digest.update(tensor.detach().cpu().contiguous().view(-1).view(torch.uint8).numpy())
        return digest.hexdigest()

    def check(self) -> None:
        # An adapter added after `eval()` brings dropout of its own.
        drops_out = (
            isinstance(each, torch.nn.Dropout) and each.training and each.p for each in self._model.modules()
        )
        if self._model.training or any(drops_out):
            raise InputError("the model is in training mode, where it drops out at random; call model.eval()")
        check_adapters(self._model)

    def stamp(self) -> object:
        """Quicker than the digest, and changed by training, by loading weights and by switching adapters."""
        tensors = [tensor.detach() for tensor in self._model.parameters() if not tensor.is_meta]
        # Writing to a tensor's `data` does not count as a new version of it, so a few values are looked at too.
        samples = [
            tensor[(0,) * (tensor.dim() - 1)].flatten()[:8].to(self.device).float() for tensor in tensors
        ]
        versions = [0 if tensor.is_inference() else tensor._version for tensor in tensors]
        values = torch.cat(samples).cpu().numpy().tobytes() if samples else b""
        return values, versions, adapters_in_use(self._model)

    def tapped(self, layers: int, *, head: bool) -> TappedModel:
        tapped = TappedModel(self._model, depth=self.depth, loaded=self.depth)
        if head and not tapped.has_head:
            raise InputError("log-probabilities need the LM head; load the model with AutoModelForCausalLM")
        return tapped


def _hooks(module: Any) -> list[Any]:
    """Those with which accelerate brings a module's inputs and weights to one device."""
    hook = vars(module).get("_hf_hook")
    return [each for each in getattr(hook, "hooks", [hook]) if hasattr(each, "execution_device")]


def _input_device(model: Any) -> torch.device:
    """Offloaded weights are on the meta device between passes."""
    if model.device.type != "meta":
        return torch.device(model.device)
    for module in model.modules():
        for hook in _hooks(module):
            if hook.execution_device is not None:
                return choose_device(hook.execution_device)
    raise InputError("the model is on the meta device and has no weights; load it with from_pretrained")


def _offloaded(model: Any, key: str) -> Any:
    path = key
    while path:
        path = path.rpartition(".")[0]
        for hook in _hooks(model.get_submodule(path)):
            if hook.offload:
                return hook.weights_map[key.removeprefix(f"{path}.")]
    raise InputError(f"the model's {key} is on the meta device; load the model with from_pretrained")
