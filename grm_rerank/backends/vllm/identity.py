"""Tell an engine's weights from others. Hashing all of a large model would stall it, so a sample stands for it."""

import hashlib
from pathlib import Path
from typing import Any

from huggingface_hub import try_to_load_from_cache

from grm_rerank.backends.protocol import ModelFacts

_PLACES_IN_A_FILE = 256
_SAMPLE = 64  # bytes or numbers, at each place


def folder_of(name: str, revision: str | None) -> Path | None:
    """None for a model that is streamed from elsewhere."""
    if Path(name).is_dir():
        return Path(name)
    try:
        config = try_to_load_from_cache(name, "config.json", revision=revision)
    except ValueError:
        return None
    return Path(config).parent if isinstance(config, str) else None


def digest_of(facts: ModelFacts, folder: Path | None, model: Any) -> str:
    """The files speak for weights that the engine has repacked, and the tensors for those changed in place."""
    digest = hashlib.sha256(repr(("vllm", facts.name, facts.revision, facts.number_type)).encode())
    for path in sorted([*folder.glob("config.json"), *folder.glob("*.safetensors")]) if folder else []:
        size = path.stat().st_size
        with path.open("rb") as file:
            for place in range(0, size, max(_SAMPLE, size // _PLACES_IN_A_FILE)):
                file.seek(place)
                digest.update(file.read(_SAMPLE))
    for tensor in model.parameters():
        if tensor.numel():
            last_row = tensor.detach()[(-1,) * (tensor.dim() - 1)]
            digest.update(repr(last_row.flatten()[:_SAMPLE].tolist()).encode())
    return digest.hexdigest()
