"""The client's side of scoring in vLLM: requests become orders, which go to an engine or to its URL."""

import os
from collections.abc import Iterator, Sequence
from types import SimpleNamespace
from typing import Any, Protocol
from urllib.parse import urlsplit

import numpy as np
from tokenizers import Tokenizer

from grm_rerank.backends.clients import checked_url, stranger, without_keys
from grm_rerank.backends.protocol import Backend, Request, Result, Span, Steps, Tokens, finish
from grm_rerank.backends.vllm.wire import MAX_TEXTS, MAX_TOKENS, PLUGIN, VERSION, Greeting, Order, most_spans
from grm_rerank.errors import ModelError, first_line, needs_extra
from grm_rerank.records.base import Array

# This text is longer than a block of the prefix cache, and its two ends differ.
_TEXT = f"Rivers run down to the salty sea.{' And so on.' * 30} Seven times eight makes fifty-six."
_SPAN_TOKENS = 6

API_KEY = "GRM_RERANK_SCORER_API_KEY"


class Engine(Protocol):
    """A vLLM engine, in this process or behind a URL."""

    def greet(self) -> Greeting: ...

    def read(self, order: Order) -> str:
        """Run an order and give the packed reply. Whatever happens, nothing of the order stays in the engine."""


class VLLMBackend:
    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self.greeting = engine.greet()
        self.model = self.greeting.model
        self.tokenizer = SimpleNamespace(backend_tokenizer=Tokenizer.from_str(self.greeting.tokenizer))
        self.keeps_contexts = False  # This engine may be the one that is writing the answer.
        self.pass_tokens = 1024 if self.model.device == "cpu" else 16_384

    def digest(self) -> str:
        return self.engine.greet().digest

    def load(self, layers: Sequence[int], *, head: bool) -> None:
        """Do nothing, since the engine already has the whole model."""

    def forget_contexts(self) -> None:
        """Do nothing, since the prefix cache belongs to the engine, whose other clients share it."""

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
            "wrong; load the scorer with transformers instead"
        )


class RemoteEngine:
    def __init__(self, url: str, api_key: str | None = None, timeout: float = 600.0) -> None:
        address = urlsplit(checked_url(url))
        with needs_extra("openai"):
            import openai
        path = address.path.rstrip("/").removesuffix("/v1")
        self.name = f"{address.scheme}://{address.netloc.rpartition('@')[2]}{path}"
        self.client = stranger(
            openai.OpenAI,
            address._replace(path=f"{path}/v1").geturl(),
            api_key or os.environ.get(API_KEY),
            timeout=openai.Timeout(timeout, connect=5.0),
        )
        self._digest: str | None = None

    def greet(self) -> Greeting:
        found = self._ask(self.client.get, PLUGIN, options={"timeout": 30.0})
        if not isinstance(found, dict) or "version" not in found:
            raise self._no_plugin()
        if found["version"] != VERSION:
            raise ModelError(
                f"{self.name} runs another release of grm-rerank; install the same one on both sides"
            )
        greeting = Greeting(**found)
        self._digest = self._digest or greeting.digest
        return greeting

    def read(self, order: Order) -> str:
        found = self._ask(self.client.post, f"{PLUGIN}/states", body=order.model_dump(mode="json"))
        if not isinstance(found, dict) or found.get("digest") != self._digest:
            raise ModelError(f"{self.name} now serves other weights than at first; create the reranker again")
        return str(found["numbers"])

    def _no_plugin(self) -> ModelError:
        return ModelError(
            f"{self.name} does not score. Install grm-rerank beside vLLM, and start it as "
            f"`VLLM_PLUGINS={PLUGIN} vllm serve ...`, with any other plugins that it needs in that list"
        )

    def _ask(self, method: Any, path: str, **arguments: Any) -> Any:
        import openai

        try:
            return method(path, cast_to=object, **arguments)
        except openai.AuthenticationError:
            raise ModelError(
                f"{self.name} wants vLLM's API key; pass api_key=, or set {API_KEY} for --scorer-url"
            ) from None
        except openai.APIStatusError as error:
            if error.status_code in (404, 405):
                raise self._no_plugin() from None
            said = error.body.get("message") if isinstance(error.body, dict) else None
            said = without_keys(str(said or first_line(error)), self.client)
            raise ModelError(f"{self.name} answered {error.status_code}: {said:.300}") from None
        except (openai.APIError, ValueError) as error:
            cause = without_keys(first_line(error.__cause__ or error), self.client)
            raise ModelError(f"{self.name} gave no answer: {cause}") from None
