"""A model given by hub name or folder, which we load as deep as we need."""

import hashlib
import logging
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import torch
from huggingface_hub import constants
from transformers import CONFIG_MAPPING, MODEL_MAPPING, AutoConfig, PreTrainedConfig

from grm_rerank.backends.local import kernels
from grm_rerank.backends.local.adapters import find_adapter
from grm_rerank.backends.local.attention import use_own_attention
from grm_rerank.backends.local.checkpoint import drop_layers, load_checkpoint
from grm_rerank.backends.local.hardware import Device, Dtype, check_memory, choose_device, choose_number_type
from grm_rerank.backends.local.hub import TOKENIZER_FILES, WEIGHTS, folder_of, loading, weights_to_download
from grm_rerank.backends.local.quantised import quantisation, settle
from grm_rerank.backends.local.taps import TappedModel, find_layers
from grm_rerank.backends.local.widening import stored_half
from grm_rerank.errors import InputError, ModelError

logger = logging.getLogger(__name__)


_STORED_BYTES = 2  # for a weight, in nearly every published model
_LEAST_SHARE_READ = 0.5  # of its layers


class Use(NamedTuple):
    """What a model is loaded for, which has a say in its number type."""

    scores: bool = False  # A model that only writes is never quantised unasked.
    recorded: str | None = None  # the number type that a certificate or a begun batch holds to


class ModelFiles:
    """Opening it reads no weights."""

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
    """Experts would stay in float32, and with any attention but ours, neighbours would move a score."""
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
