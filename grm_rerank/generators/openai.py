"""Samples from any server that speaks OpenAI's chat API: `vllm serve`, Ollama, llama.cpp or a hosted one."""

import os
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from pydantic import HttpUrl

from grm_rerank.errors import InputError, needs_extra
from grm_rerank.generators.base import Conversation, EngineGenerator, Sampling, top_up
from grm_rerank.records import Sample

_CONCURRENT_REQUESTS = 8


def checked_url(url: str) -> str:
    try:
        return str(HttpUrl(url))
    except ValueError:
        raise InputError(f"{url!r} is not a base URL, such as http://127.0.0.1:8000/v1") from None


class OpenAIGenerator(EngineGenerator):
    """Pass `base_url` and `api_key`, or a `client` of your own, which keeps its own time-out and retries."""

    def __init__(
        self,
        model: str,
        *,
        base_url: str | None = None,
        api_key: str | None = None,
        client: Any = None,
        temperature: float = 0.7,
        top_p: float = 1.0,
        max_tokens: int = 64,
        seed: int | None = None,
        system: str | None = None,
        timeout: float = 60.0,
        max_retries: int = 2,
        extra_body: Mapping[str, Any] | None = None,
    ) -> None:
        sampling = Sampling(
            temperature=temperature, top_p=top_p, max_tokens=max_tokens, seed=seed, system=system
        )
        with needs_extra("openai"):
            import openai
        # The client insists on a key, which local servers ignore.
        api_key = api_key or os.environ.get("OPENAI_API_KEY") or "none"
        self._client: Any = client or openai.OpenAI(
            base_url=base_url and checked_url(base_url),
            api_key=api_key,
            timeout=timeout,
            max_retries=max_retries,
        )
        url = self._client.base_url
        super().__init__(f"{model!r}, at {url.host}:{url.port}{url.path}, {extra_body=}", sampling)
        self._model = model
        self._extra_body = extra_body
        self._rejections = (openai.BadRequestError, openai.UnprocessableEntityError)
        self._takes_n = True

    def _sample(self, conversations: Sequence[Conversation], n: int) -> list[list[Sample]]:
        def complete(messages: Conversation) -> list[Sample]:
            return top_up(lambda missing: self._some(messages, missing, drawn=n - missing), n)

        with ThreadPoolExecutor(_CONCURRENT_REQUESTS) as pool:
            return list(pool.map(complete, conversations))

    def _some(self, messages: Conversation, n: int, drawn: int) -> list[Sample]:
        if n == 1 or not self._takes_n:
            return self._request(messages, 1, drawn)
        try:
            return self._request(messages, n, drawn)
        except self._rejections:
            samples = self._request(messages, 1, drawn)  # If this fails too, `n` was not the trouble.
            self._takes_n = False
            return samples

    def _request(self, messages: Conversation, n: int, drawn: int) -> list[Sample]:
        options = self._sampling.model_dump(exclude={"system"}, exclude_none=True)
        if "seed" in options:
            options["seed"] += drawn  # vLLM seeds sample i with seed + i; the same seed would repeat one.
        reply = self._client.chat.completions.create(
            model=self._model, messages=messages, n=n, extra_body=self._extra_body, **options
        )
        return [Sample(choice.message.content or "", choice.finish_reason) for choice in reply.choices or ()]
