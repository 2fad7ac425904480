"""Generators write candidates. Any `generator(messages, n)` will do; these three cover the usual engines."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from grm_rerank.generators.base import Generator
from grm_rerank.generators.openai import OpenAIGenerator
from grm_rerank.generators.vllm import VLLMGenerator

if TYPE_CHECKING:
    from grm_rerank.generators.transformers import TransformersGenerator

__all__ = ["Generator", "OpenAIGenerator", "TransformersGenerator", "VLLMGenerator"]


def __getattr__(name: str) -> Any:
    if name != "TransformersGenerator":  # It alone imports torch, so it is loaded on demand.
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return import_module(f"{__name__}.transformers").TransformersGenerator
