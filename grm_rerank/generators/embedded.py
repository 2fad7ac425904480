"""The generator used when none is given: the scorer's own model."""

from dataclasses import dataclass

from grm_rerank.backends.local.backend import LocalBackend
from grm_rerank.backends.protocol import Backend
from grm_rerank.defaults import MAX_TOKENS, TEMPERATURE
from grm_rerank.errors import InputError
from grm_rerank.generators.base import SHORT_ANSWERS, Generator
from grm_rerank.generators.transformers import TransformersGenerator

# A reasoning model would spend a short answer's tokens on thinking.
NO_THINKING = {"enable_thinking": False}


@dataclass(frozen=True)
class OwnModel:
    """Stands for that generator before the scorer is loaded."""

    temperature: float = TEMPERATURE
    max_tokens: int = MAX_TOKENS
    seed: int | None = None


def resolved(generator: Generator | OwnModel | None, backend: Backend, seed: int | None = None) -> Generator:
    """The scorer's own model shares its weights, and loads the layers that scoring left out."""
    generator = OwnModel(seed=seed) if generator is None else generator
    if not isinstance(generator, OwnModel):
        return generator
    if not isinstance(backend, LocalBackend):
        raise InputError("this scorer cannot sample; give a generator")
    return TransformersGenerator(
        backend.load((), head=True).module,
        tokenizer=backend.tokenizer,
        temperature=generator.temperature,
        max_tokens=generator.max_tokens,
        seed=generator.seed,
        system=SHORT_ANSWERS,
        template_options=NO_THINKING,
    )
