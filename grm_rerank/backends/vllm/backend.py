"""The vLLM back end: requests become orders of a size that the engine takes."""

from collections.abc import Iterator, Sequence
from types import SimpleNamespace
from typing import Protocol

from tokenizers import Tokenizer

from grm_rerank.backends.protocol import Request, Result, Steps, Tokens
from grm_rerank.backends.vllm.wire import MAX_TEXTS, MAX_TOKENS, Greeting, Order, most_spans
from grm_rerank.records.base import Array


class Engine(Protocol):
    """One in this process, or behind a URL."""

    def greet(self) -> Greeting: ...

    def read(self, order: Order) -> str:
        """The packed reply. Whatever happens, nothing of the order stays in the engine."""


class VLLMBackend:
    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self.greeting = engine.greet()
        self.model = self.greeting.model
        self.tokenizer = SimpleNamespace(backend_tokenizer=Tokenizer.from_str(self.greeting.tokenizer))
        self.keeps_contexts = False  # It may be the very engine that is writing.
        self.pass_tokens = 1024 if self.model.device == "cpu" else 16_384

    def digest(self) -> str:
        return self.engine.greet().digest

    def load(self, layers: Sequence[int], *, head: bool) -> None:
        """The engine has the whole model."""

    def forget_contexts(self) -> None:
        """The prefix cache is the engine's, and its other clients' too."""

    def read(
        self, requests: Sequence[Request], layers: Sequence[int], vectors: Array | None = None
    ) -> Steps[list[Result]]:
        results: dict[Request, Result] = {}
        for some in self._portions(list(dict.fromkeys(requests)), most_spans(layers, self.model)):
            order = Order.of(some, layers, vectors)
            order.check(self.greeting)
            results.update(zip(some, order.results(self.engine.read(order), self.model.width), strict=True))
            yield
        return [results[request] for request in requests]

    def _portions(self, requests: list[Request], span_limit: int) -> Iterator[list[Request]]:
        portion: list[Request] = []
        stems: set[Tokens] = set()
        work = tokens = spans = 0
        for request in requests:
            tokens, spans = tokens + len(request.tokens), spans + len(request.pooled)
            is_full = work >= self.pass_tokens or len(portion) == MAX_TEXTS
            if portion and (is_full or tokens > MAX_TOKENS or spans > span_limit):
                yield portion
                portion, work, tokens, spans = [], 0, len(request.tokens), len(request.pooled)
            stem = request.tokens[: request.shared]
            work += len(request.tokens) - len(stem) * (stem in stems)
            stems.add(stem)
            portion.append(request)
        if portion:
            yield portion
