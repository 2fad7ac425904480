"""What an engine can do decides whether we score in it, and not its version."""

import numpy as np

from grm_rerank.backends.protocol import Backend, Request, Span, finish
from grm_rerank.errors import ModelError
from grm_rerank.records.base import Array

# Longer than a block of the prefix cache, with unlike ends.
_TEXT = f"Rivers run down to the salty sea.{' And so on.' * 30} Seven times eight makes fifty-six."
_SPAN_TOKENS = 6


def try_out(backend: Backend) -> None:
    """Read one text in each way that scoring uses, and compare the states. That warms up the eager kernels too."""
    tokens = backend.tokenizer.backend_tokenizer.encode(_TEXT).ids
    half = backend.model.window // 2
    text = tuple(tokens if len(tokens) <= 2 * half else tokens[:half] + tokens[-half:])
    early, late = Span(1, 1 + _SPAN_TOKENS), Span(len(text) - _SPAN_TOKENS, len(text))
    layers = [max(1, backend.model.depth // 2)]

    def read(*requests: Request) -> list[Array]:
        return [state for result in finish(backend.read(requests, layers)) for state in result.states]

    beginning, end = read(Request(text, (early, late), predicted=(late,)))
    stopped_early = read(Request(text, (early,)))
    from_the_cache = read(Request(text, (late,), keep=len(text)), Request(text, (early,), keep=len(text)))
    # Rounding moves a state far less than other words do.
    tolerance = np.linalg.norm(beginning - end) / 2
    pairs = zip([*stopped_early, *from_the_cache], [beginning, end, beginning], strict=True)
    if not all(np.linalg.norm(found - expected) < tolerance for found, expected in pairs):
        raise ModelError(
            "this vLLM engine gives other states for the same text when it is read again, so scores would be "
            "wrong; score with a model of its own"
        )
