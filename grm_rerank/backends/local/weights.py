"""Where a model and its tokenizer come from: files that we load, or objects that the caller owns."""

import hashlib
import logging
import os
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import torch
from huggingface_hub import constants
from transformers import (
    CONFIG_MAPPING,
    MODEL_FOR_MASKED_LM_MAPPING,
    MODEL_MAPPING,
    AutoConfig,
    AutoTokenizer,
    PreTrainedConfig,
)

from grm_rerank.backends.local import kernels
from grm_rerank.backends.local.altered import (
    adapters_in_use,
    check_adapters,
    check_method,
    find_adapter,
    quantisation,
    settle,
    weights_of,
)
from grm_rerank.backends.local.attention import use_own_attention
from grm_rerank.backends.local.checkpoint import drop_layers, load_checkpoint, stored_half
from grm_rerank.backends.local.hardware import (
    Device,
    Dtype,
    check_device,
    check_memory,
    choose_device,
    choose_number_type,
    dtype_name,
)
from grm_rerank.backends.local.hub import (
    TEKKEN,
    TOKENIZER_FILES,
    WEIGHTS,
    folder_of,
    loading,
    weights_to_download,
)
from grm_rerank.backends.local.taps import TappedModel, find_layers
from grm_rerank.errors import InputError, ModelError

logger = logging.getLogger(__name__)

_STORED_BYTES = 2  # for a weight, in nearly every published model
_LEAST_SHARE_READ = 0.5  # Scoring loads at least this share of a model's layers.


class Use(NamedTuple):
    """What a model is loaded for, which has a say in its number type."""

    scores: bool = False  # A model that only writes is never quantised unasked.
    recorded: str | None = None  # the number type that a certificate or an unfinished batch requires


class ModelFiles:
    """A model that we load from files. Creating this object fetches the files, but loads no weights."""

    def __init__(self, name: str, revision: str | None, device: Device, dtype: Dtype, use: Use) -> None:
        self.name = name
        self.device = choose_device(device)
        self._folder = own = self._fetched(name, revision, dtype)
        self.revision = own.name if own.parent.name == "snapshots" else None
        self.is_published = self.revision is not None  # Its name and revision say what its weights are.
        self._adapter = adapter = find_adapter(name, revision, own)
        if adapter:
            self._folder = self._fetched(adapter.base, adapter.base_revision, dtype)
        self.tokenizer_home = str(own if any(own.glob("tokenizer*")) else self._folder)
        with loading(f"'{name}'"):
            self.config = _read_config(name, self._folder)
            self.depth: int = self.config.get_text_config().num_hidden_layers
            may_quantise = use.scores and not adapter and (use.recorded == "int8" or _suits_int8(self.config))
        self.number_type = choose_number_type(
            dtype, self.device, recorded=use.recorded, may_quantise=may_quantise
        )
        if adapter and self.number_type == "int8":
            raise InputError(f"dtype int8 needs whole weights, and '{name}' is an adapter; merge it first")
        # With int8, the states between the layers stay in float32.
        self.dtype: torch.dtype = getattr(torch, self.number_type.replace("int8", "float32"))

    def _fetched(self, name: str, revision: str | None, dtype: Dtype) -> Path:
        if size := weights_to_download(name, revision):
            smallest = choose_number_type(dtype, self.device, may_quantise=True)
            check_memory(name, size / _STORED_BYTES * _LEAST_SHARE_READ, smallest, self.device)
            logger.warning(
                "Downloading %s, %.1f GB, to %s. This happens once.", name, size / 1e9, constants.HF_HUB_CACHE
            )
        return folder_of(name, revision, [WEIGHTS, *TOKENIZER_FILES])

    @cached_property
    def digest(self) -> str:
        digest = hashlib.sha256()
        adapter = self._adapter.paths if self._adapter else []
        for path in [self._folder / "config.json", *sorted(self._folder.glob(WEIGHTS)), *adapter]:
            with path.open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
        return digest.hexdigest()

    def check(self) -> None:
        """Nobody else holds the model, so nothing can have changed it."""

    def stamp(self) -> object:
        return None

    def tapped(self, layers: int, *, head: bool) -> TappedModel:
        logger.debug("Loading %d layers of %s in %s", layers, self.name, self.number_type)
        with loading(f"'{self.name}'"):
            if not quantisation(self.config):
                stored = sum(each.stat().st_size for each in self._folder.glob(WEIGHTS))
                weights = stored / (_STORED_BYTES if stored_half(self._folder) else 4)
                check_memory(self.name, weights * layers / self.depth, self.number_type, self.device)
            model = self._load(layers, head=head).eval()
            settle(model, self.device)
        tapped = TappedModel(model, depth=self.depth, loaded=layers)
        if self._has_own_kernels:
            kernels.speed_up(
                model.get_submodule(find_layers(model, layers)),
                int8=self.number_type == "int8",
                generates=head,
            )
        return tapped

    @property
    def _has_own_kernels(self) -> bool:
        return self.device.type == "cpu" and self.dtype == torch.float32 and not self._adapter

    def _load(self, layers: int, *, head: bool) -> Any:
        model = load_checkpoint(
            self.name,
            self._folder,
            self.config,
            # An adapter names its modules by their paths in the whole model.
            layers=self.depth if self._adapter else layers,
            head=head or self._adapter is not None,
            dtype=self.dtype,
            device=self.device,
            widens_later=self._has_own_kernels,
        )
        if self.device.type == "cpu" and (self.number_type == "int8" or kernels.cpu_has_bfloat16()):
            use_own_attention(model, self.number_type)
        if self._adapter:
            model = self._adapter.applied_to(model)
            drop_layers(model, layers)
        return model


def _suits_int8(config: Any) -> bool:
    """Whether int8 suits the model. Experts would stay in float32, and only our attention isolates neighbours."""
    text = config.get_text_config()
    has_experts = any(
        getattr(text, name, None) for name in ("num_experts", "num_local_experts", "n_routed_experts")
    )
    takes_ours = type(text) in MODEL_MAPPING and getattr(
        MODEL_MAPPING[type(text)], "_supports_attention_backend", False
    )
    is_eager = getattr(text, "attn_logit_softcapping", None)
    return bool(
        takes_ours
        and hasattr(text, "num_key_value_heads")
        and not (has_experts or is_eager or quantisation(config))
    )


def _read_config(name: str, folder: Path) -> Any:
    settings, _ = PreTrainedConfig.get_config_dict(folder)
    if "auto_map" in settings and settings.get("model_type") not in CONFIG_MAPPING:
        raise ModelError(
            f"'{name}' needs its repository's own code, which is never run from here; "
            "if you trust it, load it with trust_remote_code=True and pass the model"
        )
    return AutoConfig.from_pretrained(folder, trust_remote_code=False)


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
                f"dtype={dtype_name(dtype)} conflicts with the loaded model's {self.number_type}; leave it out"
            )
        if device != "auto" and choose_device(device) != self.device:
            raise InputError(
                f"device={device} conflicts with the loaded model, which is on {self.device}; leave it out"
            )
        check_device(self.device)
        self.check()
        settle(model, self.device)

    @property
    def digest(self) -> str:
        """A hash of the weights. It is not cached, since the caller may train the model between two calibrations."""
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
            raise InputError(
                "the model is in training mode, where dropout makes its states random; call model.eval()"
            )
        check_adapters(self._model)

    def stamp(self) -> object:
        """Give a cheap stand-in for the digest, which changes with training, new weights or a switch of adapters."""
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
    """List the hooks with which accelerate brings a module's inputs and weights to one device."""
    hook = vars(module).get("_hf_hook")
    return [each for each in getattr(hook, "hooks", [hook]) if hasattr(each, "execution_device")]


def _input_device(model: Any) -> torch.device:
    """Find the device for the inputs. An offloaded model's own `device` is meta between passes."""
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


Model: TypeAlias = str | os.PathLike[str] | torch.nn.Module
Weights: TypeAlias = ModelFiles | CallersModel


def load_tokenizer(tokenizer: Any, revision: str | None = None) -> Any:
    if type(tokenizer).__name__ == "MistralCommonBackend":  # It gives no offsets, but its file can.
        path = Path(tokenizer._tokenizer_path)
        with loading(f"the tokenizer '{path}'"):
            return _from_tekken(path) if path.suffix == ".json" else load_tokenizer(path.parent)
    if not isinstance(tokenizer, str | os.PathLike):
        return tokenizer
    folder = folder_of(os.fspath(tokenizer), revision, TOKENIZER_FILES)
    with loading(f"the tokenizer of '{tokenizer}'"):
        if (folder / TEKKEN).exists() and not (folder / "tokenizer.json").exists():
            return _from_tekken(folder / TEKKEN)
        options = {"mistral_format": False} if (folder / TEKKEN).exists() else {}
        loaded = AutoTokenizer.from_pretrained(folder, trust_remote_code=False, **options)
    if len(loaded) <= len(loaded.all_special_ids):  # transformers gives this for a folder with no tokenizer.
        raise ModelError(f"'{tokenizer}' holds no tokenizer; pass tokenizer=")
    return loaded


def _from_tekken(path: Path) -> Any:
    from transformers.integrations.mistral.tokenizer import convert_tekken_tokenizer

    tokenizer: Any = convert_tekken_tokenizer(str(path))
    tokenizer.add_bos_token = True  # Mistral's own tokenizer adds it, and the converted one would not.
    return tokenizer


def open_model(
    model: Model,
    *,
    device: Device,
    dtype: Dtype,
    revision: str | None,
    tokenizer: Any,
    use: Use | None = None,
) -> tuple[Weights, Any]:
    """The model's source and its tokenizer."""
    source: Weights
    if isinstance(model, str | os.PathLike) and os.fspath(model):
        source = ModelFiles(os.fspath(model), revision, device, dtype, use or Use())
    elif isinstance(model, torch.nn.Module) and hasattr(model, "config"):
        source = CallersModel(model, revision, device, dtype)
    else:
        raise InputError(f"model must be a hub name, a folder or a transformers model, not {model!r:.60}")
    is_encoder = type(source.config) in MODEL_FOR_MASKED_LM_MAPPING and not getattr(
        source.config, "is_decoder", False
    )
    if is_encoder or source.config.is_encoder_decoder:
        raise InputError(f"'{source.name}' is not a decoder-only language model, and only those can be read")
    check_method(source.name, source.config)
    if tokenizer is not None:
        return source, load_tokenizer(tokenizer)
    if not source.tokenizer_home:
        raise InputError("the loaded model does not say where it came from; pass tokenizer=")
    return source, load_tokenizer(source.tokenizer_home, source.revision)
