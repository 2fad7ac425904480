"""Where a model comes from: files that we load as deep as we need, or an object that the caller owns."""

import copy
import hashlib
import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, TypeAlias

import torch
from huggingface_hub import snapshot_download
from huggingface_hub.errors import LocalEntryNotFoundError
from huggingface_hub.utils.tqdm import tqdm
from transformers import (
    MODEL_FOR_MASKED_LM_MAPPING,
    AutoConfig,
    AutoModel,
    AutoModelForCausalLM,
    AutoTokenizer,
)
from transformers.utils import logging as transformers_logging

from grm_rerank.backends.local import kernels
from grm_rerank.backends.local.attention import use_own_attention
from grm_rerank.backends.local.hardware import Device, Dtype, choose_device, choose_number_type, dtype_name
from grm_rerank.backends.local.taps import TappedModel, find_layers
from grm_rerank.errors import GrmError, InputError, ModelError, first_line

logger = logging.getLogger(__name__)

Model: TypeAlias = str | os.PathLike[str] | torch.nn.Module

_WEIGHTS = "model*.safetensors*"
_TOKENIZER_FILES = ["tokenizer*", "*_tokens*.json", "vocab.*", "merges.txt", "chat_template.*"]


class _PassingBar(tqdm):
    """The hub's bar, on a terminal only and gone afterwards: it draws one even with nothing to download."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs | {"disable": None, "leave": False})  # type: ignore[no-untyped-call]


@contextmanager
def _loading(what: str) -> Iterator[None]:
    """Keep transformers from reporting the layers that we leave out, and put its errors in our terms."""
    verbosity = transformers_logging.get_verbosity()
    had_bars = transformers_logging.is_progress_bar_enabled()
    transformers_logging.set_verbosity_error()
    transformers_logging.disable_progress_bar()
    try:
        yield
    except GrmError:
        raise
    except Exception as error:
        raise ModelError(f"cannot load {what}: {first_line(error)}") from error
    finally:
        transformers_logging.set_verbosity(verbosity)
        if had_bars:
            transformers_logging.enable_progress_bar()


def _folder(name: str, revision: str | None, patterns: list[str]) -> Path:
    if Path(name).expanduser().is_dir():
        return Path(name).expanduser()
    try:
        files = [*patterns, "config.json", "generation_config.json"]
        return Path(snapshot_download(name, revision=revision, allow_patterns=files, tqdm_class=_PassingBar))
    except LocalEntryNotFoundError as error:
        raise ModelError(
            f"'{name}' is not a folder or a downloaded model, and the Hugging Face hub did not give it: "
            f"check the name and the network ({first_line(error.__cause__ or error)})"
        ) from error
    except Exception as error:
        raise ModelError(
            f"'{name}' is neither a folder nor a model that the Hugging Face hub gives you: {first_line(error)}"
        ) from error


def load_tokenizer(tokenizer: Any, revision: str | None = None) -> Any:
    if not isinstance(tokenizer, str | os.PathLike):
        return tokenizer
    folder = _folder(os.fspath(tokenizer), revision, _TOKENIZER_FILES)
    with _loading(f"the tokenizer of '{tokenizer}'"):
        loaded = AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
    if len(loaded) <= len(loaded.all_special_ids):  # What transformers makes of a folder without one.
        raise ModelError(f"'{tokenizer}' holds no tokenizer; pass tokenizer=")
    return loaded


class ModelFiles:
    """A model given by hub name or folder. Opening it reads no weights."""

    def __init__(self, name: str, revision: str | None, device: Device, dtype: Dtype) -> None:
        self.name = name
        self.device = choose_device(device)
        self.number_type = choose_number_type(dtype, self.device)
        # With int8, the states between the layers stay in float32.
        self.dtype: torch.dtype = getattr(torch, self.number_type.replace("int8", "float32"))
        self._folder = _folder(name, revision, [_WEIGHTS, *_TOKENIZER_FILES])
        self.revision = self._folder.name if self._folder.parent.name == "snapshots" else None
        self.tokenizer_home = str(self._folder)
        with _loading(f"'{name}'"):
            self.config: Any = AutoConfig.from_pretrained(self._folder, trust_remote_code=False)
            self.depth: int = self.config.get_text_config().num_hidden_layers

    @cached_property
    def digest(self) -> str:
        digest = hashlib.sha256()
        for path in [self._folder / "config.json", *sorted(self._folder.glob(_WEIGHTS))]:
            with path.open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
        return digest.hexdigest()

    def check(self) -> None:
        """Nobody else holds the model, so nothing can have changed it."""

    def stamp(self) -> object:
        return None

    def tapped(self, layers: int, *, head: bool) -> TappedModel:
        model = self._load(layers, head=head)
        tapped = TappedModel(model, depth=self.depth, loaded=layers)
        if self.device.type == "cpu" and self.dtype == torch.float32:
            kernels.speed_up(model.get_submodule(find_layers(model, layers)), int8=self.number_type == "int8")
        return tapped

    def _load(self, layers: int, *, head: bool) -> Any:
        config = copy.deepcopy(self.config)
        text = config.get_text_config()
        if layers < self.depth:
            if "layer_types" in vars(text) and text.layer_types:
                text.layer_types = text.layer_types[:layers]
            text.num_hidden_layers = layers
        logger.debug("Loading %d layers of %s in %s", text.num_hidden_layers, self.name, self.number_type)
        with _loading(f"'{self.name}'"):
            loader: Any = AutoModelForCausalLM if head else AutoModel
            model, report = loader.from_pretrained(
                self._folder,
                config=config,
                dtype=self.dtype,
                use_safetensors=True,
                trust_remote_code=False,  # Left unset, it asks on the terminal.
                output_loading_info=True,
                # Only eager attention applies Gemma2's cap on the attention logits.
                attn_implementation="eager" if getattr(text, "attn_logit_softcapping", None) else None,
            )
            if report["missing_keys"]:
                raise ModelError(f"'{self.name}' lacks weights, such as {min(report['missing_keys'])}")
            if self.device.type == "cpu" and (self.number_type == "int8" or kernels.cpu_has_bfloat16()):
                use_own_attention(model, self.number_type)
            return model.to(self.device).eval()


class CallersModel:
    """A model that is already loaded. It is left exactly as it is."""

    def __init__(self, model: Any, revision: str | None, device: Device, dtype: Dtype) -> None:
        self._model = model
        self.config: Any = model.config
        self.depth: int = model.config.get_text_config().num_hidden_layers
        self.name: str = model.config.name_or_path or type(model).__name__
        self.tokenizer_home: str = model.config.name_or_path
        self.revision = revision or getattr(model.config, "_commit_hash", None)
        self.device: torch.device = model.device
        self.dtype: torch.dtype = model.dtype
        self.number_type = dtype_name(self.dtype)
        if dtype != "auto" and dtype_name(dtype) != self.number_type:
            raise InputError(
                f"dtype={dtype_name(dtype)} conflicts with the loaded model's {self.number_type}"
            )
        if device != "auto" and choose_device(device) != self.device:
            raise InputError(f"device={device} conflicts with the loaded model, which is on {self.device}")
        self.check()

    @property
    def digest(self) -> str:
        """Not remembered, since the caller may train the model between two calibrations."""
        settings = {key: value for key, value in self.config.to_dict().items() if key != "_name_or_path"}
        digest = hashlib.sha256(repr((settings, self.config._attn_implementation)).encode())
        digest.update(self._adapters().encode())
        for tensor in self._model.state_dict().values():
            digest.update(tensor.cpu().contiguous().view(-1).view(torch.uint8).numpy())
        return digest.hexdigest()

    def check(self) -> None:
        if self._model.training:
            raise InputError("the model is in training mode, where it drops out at random; call model.eval()")

    def stamp(self) -> object:
        """Quicker than the digest, and changed by training, by loading weights and by switching adapters."""
        tensors = [tensor.detach() for tensor in self._model.parameters() if not tensor.is_meta]
        # Writing to a tensor's `data` does not count as a new version of it, so a few values are looked at too.
        samples = [
            tensor[(0,) * (tensor.dim() - 1)].flatten()[:8].to(self.device).float() for tensor in tensors
        ]
        versions = [0 if tensor.is_inference() else tensor._version for tensor in tensors]
        return torch.cat(samples).cpu().numpy().tobytes(), versions, self._adapters()

    def _adapters(self) -> str:
        """Which of a PEFT model's adapters are in use, and how strongly. Its weights do not show that."""
        settings = ("active_adapters", "disable_adapters", "merged_adapters", "scaling")
        layers = [module for module in self._model.modules() if hasattr(module, "adapter_layer_names")]
        return "".join(repr(getattr(layer, name, None)) for layer in layers for name in settings)

    def tapped(self, layers: int, *, head: bool) -> TappedModel:
        tapped = TappedModel(self._model, depth=self.depth, loaded=self.depth)
        if head and not tapped.has_head:
            raise InputError("log-probabilities need the LM head; load the model with AutoModelForCausalLM")
        return tapped


Weights: TypeAlias = ModelFiles | CallersModel


def open_model(
    model: Model, *, device: Device, dtype: Dtype, revision: str | None, tokenizer: Any
) -> tuple[Weights, Any]:
    """The model's source and its tokenizer."""
    source: Weights
    if isinstance(model, str | os.PathLike) and os.fspath(model):
        source = ModelFiles(os.fspath(model), revision, device, dtype)
    elif isinstance(model, torch.nn.Module) and hasattr(model, "config"):
        source = CallersModel(model, revision, device, dtype)
    else:
        raise InputError(f"model must be a hub name, a folder or a transformers model, not {model!r:.60}")
    is_encoder = type(source.config) in MODEL_FOR_MASKED_LM_MAPPING and not getattr(
        source.config, "is_decoder", False
    )
    if is_encoder or source.config.is_encoder_decoder:
        raise InputError(f"'{source.name}' is not a decoder-only language model, and only those can be read")
    if tokenizer is not None:
        return source, load_tokenizer(tokenizer)
    if not source.tokenizer_home:
        raise InputError("the loaded model does not say where it came from; pass tokenizer=")
    return source, load_tokenizer(source.tokenizer_home, source.revision)
