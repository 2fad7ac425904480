"""Where a model and its tokenizer come from: files that we load, or objects that the caller owns."""

import os
from pathlib import Path
from typing import Any, TypeAlias

import torch
from transformers import MODEL_FOR_MASKED_LM_MAPPING, AutoTokenizer

from grm_rerank.backends.local.callers import CallersModel
from grm_rerank.backends.local.files import ModelFiles, Use
from grm_rerank.backends.local.hardware import Device, Dtype
from grm_rerank.backends.local.hub import TEKKEN, TOKENIZER_FILES, folder_of, loading
from grm_rerank.backends.local.quantised import check_method
from grm_rerank.errors import InputError, ModelError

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
    if len(loaded) <= len(loaded.all_special_ids):  # What transformers makes of a folder without one.
        raise ModelError(f"'{tokenizer}' holds no tokenizer; pass tokenizer=")
    return loaded


def _from_tekken(path: Path) -> Any:
    from transformers.integrations.mistral.tokenizer import convert_tekken_tokenizer

    tokenizer: Any = convert_tekken_tokenizer(str(path))
    tokenizer.add_bos_token = True  # Mistral's own tokenizer does, and the converted one would not.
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
