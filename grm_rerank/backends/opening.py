"""What the caller gave as a model -> the back end that reads it. Only the local one needs torch."""

import sys
from typing import TYPE_CHECKING, Any

from grm_rerank.backends.protocol import Backend
from grm_rerank.backends.vllm.backend import VLLMBackend
from grm_rerank.backends.vllm.remote import RemoteEngine
from grm_rerank.backends.vllm.trial import try_out
from grm_rerank.errors import InputError
from grm_rerank.records.defaults import CONTEXT_CACHE_GB

if TYPE_CHECKING:
    from grm_rerank.backends.local.hardware import Device, Dtype


def is_url(model: Any) -> bool:
    return isinstance(model, str) and model.lower().startswith(("http://", "https://"))


def open_backend(
    model: Any,
    *,
    device: "Device" = "auto",
    dtype: "Dtype" = "auto",
    revision: str | None = None,
    tokenizer: Any = None,
    context_cache_gb: float = CONTEXT_CACHE_GB,
    recorded: str | None = None,
) -> Backend:
    """`recorded` is the number type that "auto" should be, for weights that we load ourselves."""
    model = RemoteEngine(model) if is_url(model) else model
    is_llm = "vllm" in sys.modules and isinstance(model, sys.modules["vllm"].LLM)
    if not (is_llm or isinstance(model, RemoteEngine)):
        from grm_rerank.backends.local.backend import LocalBackend

        return LocalBackend(
            model,
            device=device,
            dtype=dtype,
            revision=revision,
            tokenizer=tokenizer,
            context_cache_gb=context_cache_gb,
            recorded=recorded,
        )
    if (device, dtype, revision, tokenizer) != ("auto", "auto", None, None):
        raise InputError("a vLLM engine has its own device, dtype, revision and tokenizer; leave those out")
    if is_llm:
        from grm_rerank.backends.vllm.offline import OfflineEngine

        model = OfflineEngine(model)
    backend = VLLMBackend(model)
    try_out(backend)
    return backend
