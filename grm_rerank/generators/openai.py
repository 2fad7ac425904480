"""Samples from any server that speaks OpenAI's chat API: `vllm serve`, Ollama, llama.cpp or a hosted one."""

import asyncio
import os
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from pydantic import HttpUrl

from grm_rerank.errors import InputError, needs_extra
from grm_rerank.generators.base import Conversation, EngineGenerator, Sampling
from grm_rerank.generators.completions import Completions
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
        self._threads = ThreadPoolExecutor(_CONCURRENT_REQUESTS)
        self._completions = Completions(
            lambda request: asyncio.wrap_future(self._threads.submit(self._post, request))
        )

    def _sample(self, conversations: Sequence[Conversation], n: int) -> list[list[Sample]]:
        options = {"model": self._model} | self._sampling.model_dump(exclude={"system"}, exclude_none=True)

        def complete(messages: Conversation) -> list[Sample]:
            completion = asyncio.run(self._completions.sample(options | {"messages": messages}, n))
            return [choice.sample for choice in completion.choices]

        with ThreadPoolExecutor(_CONCURRENT_REQUESTS) as pool:  # The caller's thread may have a loop running.
            return list(pool.map(complete, conversations))

    def _post(self, request: dict[str, Any]) -> Any:
        reply = self._client.chat.completions.create(**{"n": 1} | request, extra_body=self._extra_body)
        return reply.model_dump(exclude_unset=True, warnings=False)
