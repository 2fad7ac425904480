"""The generator used when none is given: the scorer's own model."""

from dataclasses import asdict, dataclass
from typing import Any

from grm_rerank.backends.protocol import Backend
from grm_rerank.backends.vllm.backend import RemoteEngine, VLLMBackend
from grm_rerank.generators.base import Generator
from grm_rerank.generators.openai import OpenAIGenerator
from grm_rerank.generators.vllm import VLLMGenerator
from grm_rerank.records.defaults import MAX_TOKENS, SHORT_ANSWERS, TEMPERATURE

# A reasoning model would spend a short answer's tokens on thinking.
NO_THINKING = {"enable_thinking": False}


@dataclass(frozen=True)
class OwnModel:
    """Settings for sampling from the scorer's own model, which can be given before the scorer is loaded."""

    temperature: float = TEMPERATURE
    max_tokens: int = MAX_TOKENS
    seed: int | None = None
    system: str | None = SHORT_ANSWERS


def resolved(generator: Generator | OwnModel | None, backend: Backend, seed: int | None = None) -> Generator:
    """Give `generator`, or one that shares the scorer's weights and loads the layers that scoring left out."""
    generator = OwnModel(seed=seed) if generator is None else generator
    if not isinstance(generator, OwnModel):
        return generator
    sampling: dict[str, Any] = asdict(generator) | {"template_options": NO_THINKING}
    if isinstance(backend, VLLMBackend):
        return _of_the_engine(backend, sampling)

    from grm_rerank.backends.local.backend import LocalBackend
    from grm_rerank.generators.transformers import TransformersGenerator

    loaded: Any = backend.load((), head=True)
    own = TransformersGenerator(loaded.module, tokenizer=backend.tokenizer, **sampling)
    own.known_as = backend.model.name, backend.digest
    own.is_known_by_name = isinstance(backend, LocalBackend) and backend.is_published
    return own


def _of_the_engine(backend: VLLMBackend, sampling: dict[str, Any]) -> Generator:
    if backend.model.device == "cpu":  # On a CPU, a seed crashes the engine if a prompt is read in pieces.
        sampling = sampling | {"seed": None}
    engine: Any = backend.engine
    if isinstance(engine, RemoteEngine):
        return OpenAIGenerator(backend.greeting.served_name, client=engine.client, **sampling)
    return VLLMGenerator(engine.llm, **sampling)
