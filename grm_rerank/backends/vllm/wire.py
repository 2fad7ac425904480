"""What passes between a reranker and the engine's workers."""

from base64 import b64decode, b64encode
from collections.abc import Sequence
from typing import Self

import numpy as np
from pydantic import Field, PositiveInt

from grm_rerank.backends.protocol import ModelFacts, Request, Result
from grm_rerank.errors import InputError
from grm_rerank.records.base import Array, Record

PLUGIN = "grm_rerank"
VERSION = 3  # of all that this module defines

MAX_TEXTS = 256
MAX_TOKENS = 500_000
MAX_NUMBERS = 2**26  # in the sums that a worker holds for one order: 256 MB
MAX_VECTORS = 64
_MAX_OVERLAP = 8  # spans over a token, on average


def pack(numbers: Array) -> str:
    return b64encode(numbers.astype("<f4").tobytes()).decode()


def unpack(packed: str) -> Array:
    return np.frombuffer(b64decode(packed, validate=True), "<f4").copy()


class Greeting(Record):
    """All that a reranker must know of an engine."""

    version: int = VERSION
    model: ModelFacts
    vocabulary: int
    digest: str
    served_name: str
    tokenizer: str = Field(default="", repr=False)  # as `tokenizers` writes it


class Order(Record):
    """The arguments of `Backend.read`."""

    requests: list[Request] = Field(min_length=1, max_length=MAX_TEXTS)
    layers: list[PositiveInt]
    vectors: str | None = None  # packed

    @classmethod
    def of(cls, requests: Sequence[Request], layers: Sequence[int], vectors: Array | None) -> Self:
        return cls(
            requests=list(requests), layers=list(layers), vectors=None if vectors is None else pack(vectors)
        )

    def matrix(self, width: int) -> Array | None:
        """Unpack the vectors, if there are any, into a matrix with a row for each."""
        return None if self.vectors is None else unpack(self.vectors).reshape(-1, len(self.layers) * width)

    def check(self, engine: Greeting) -> None:
        """Refuse any order that could harm the engine."""
        model = engine.model
        if len(set(self.layers)) < len(self.layers) or not 0 < max(self.layers, default=0) <= model.depth:
            raise InputError(f"layers must differ from each other, and lie from 1 to {model.depth}")
        if sum(len(request.tokens) for request in self.requests) > MAX_TOKENS:
            raise InputError(f"the limit is {MAX_TOKENS:,} tokens in a request")
        for request in self.requests:
            _check_request(request, engine)
        if (spans := sum(len(request.pooled) for request in self.requests)) > (
            most := most_spans(self.layers, model)
        ):
            raise InputError(f"vLLM is asked for {spans:,} states at once, and the limit is {most:,}")
        try:
            matrix = self.matrix(model.width)
        except ValueError:
            raise InputError(
                "vectors must be base64 of float32, with layers * width numbers in each"
            ) from None
        if matrix is not None and not (0 < len(matrix) <= MAX_VECTORS and np.isfinite(matrix).all()):
            raise InputError(f"there must be 1 to {MAX_VECTORS} vectors, all finite")

    def results(self, packed: str, width: int) -> list[Result]:
        """Unpack a reply, which holds every span's state and then every predicted token's log-probability."""
        numbers = unpack(packed)
        counts = [len(request.pooled) for request in self.requests]
        lengths = [stop - start for request in self.requests for start, stop in request.predicted]
        states, logprobs = np.split(numbers, [len(numbers) - sum(lengths)])
        matrix = self.matrix(width)
        shape = (len(self.layers), width) if matrix is None else (len(matrix),)
        pooled = np.split(states.reshape(sum(counts), *shape), np.cumsum(counts)[:-1])
        predicted = iter(np.split(logprobs, np.cumsum(lengths)))
        return [
            Result(own, [next(predicted) for _ in request.predicted])
            for request, own in zip(self.requests, pooled, strict=True)
        ]


def most_spans(layers: Sequence[int], model: ModelFacts) -> int:
    return MAX_NUMBERS // (len(layers) * model.width)


def first_needed(request: Request) -> int:
    """Give the first token whose state is needed. Only earlier ones may come from the prefix cache, which has none."""
    return min([span.start for span in request.pooled] + [span.start - 1 for span in request.predicted])


def _check_request(request: Request, engine: Greeting) -> None:
    tokens, spans = request.tokens, request.pooled + request.predicted
    if not 0 < len(tokens) <= engine.model.window:
        raise InputError(f"a text must have 1 to {engine.model.window:,} tokens")
    if not 0 <= min(tokens) <= max(tokens) < engine.vocabulary:
        raise InputError(f"tokens must lie from 0 to {engine.vocabulary - 1:,}")
    if (
        not spans
        or first_needed(request) < 0
        or not all(start < stop <= len(tokens) for start, stop in spans)
    ):
        raise InputError("a text needs spans that lie within it, and its first token cannot be predicted")
    if sum(stop - start for start, stop in spans) > _MAX_OVERLAP * len(tokens):
        raise InputError(f"a text's spans may cover it at most {_MAX_OVERLAP} times")
