"""The generator used when none is given: the scorer's own model."""

from grm_rerank.generators.base import SHORT_ANSWERS
from grm_rerank.generators.transformers import TransformersGenerator
from grm_rerank.states.reader import Reader


def embedded_generator(
    reader: Reader, *, temperature: float = 0.7, max_tokens: int = 32, seed: int | None = None
) -> TransformersGenerator:
    """It shares the scorer's weights, loading the layers that scoring left out."""
    return TransformersGenerator(
        reader.runner.load((), head=True).module,
        tokenizer=reader.tokenizer,
        temperature=temperature,
        max_tokens=max_tokens,
        seed=seed,
        system=SHORT_ANSWERS,
    )
