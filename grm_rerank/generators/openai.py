"""Samples from any server that speaks OpenAI's chat API: `vllm serve`, Ollama, llama.cpp or a hosted one."""

import asyncio
import os
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from pydantic import HttpUrl

from grm_rerank.errors import InputError, needs_extra
from grm_rerank.generators.base import ApiSampling, Conversation, EngineGenerator
from grm_rerank.generators.completions import Completions, moved_on
from grm_rerank.generators.parameters import Parameters
from grm_rerank.records import Sample

_CONCURRENT_REQUESTS = 8


def checked_url(url: str) -> str:
    try:
        return str(HttpUrl(url))
    except ValueError:
        raise InputError(f"{url!r} is not a base URL, such as http://127.0.0.1:8000/v1") from None


class OpenAIGenerator(EngineGenerator):
    """Pass `base_url` and `api_key`, or a `client` of your own, which keeps its own time-out and retries.

    A setting that is None is not sent, nor is one that the model turns out not to take. A model that turns out to
    think before it answers gets `thinking_tokens` on top of `max_tokens`.
    """

    def __init__(
        self,
        model: str,
        *,
        base_url: str | None = None,
        api_key: str | None = None,
        client: Any = None,
        temperature: float | None = 0.7,
        top_p: float | None = 1.0,
        max_tokens: int | None = 64,
        seed: int | None = None,
        system: str | None = None,
        timeout: float = 60.0,
        max_retries: int = 2,
        extra_body: Mapping[str, Any] | None = None,
        template_options: Mapping[str, Any] | None = None,
        thinking_tokens: int = 4096,
    ) -> None:
        if isinstance(thinking_tokens, bool) or not isinstance(thinking_tokens, int) or thinking_tokens < 0:
            raise InputError(f"thinking_tokens must be a whole number from 0, not {thinking_tokens!r:.40}")
        sampling = ApiSampling(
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
        name = f"{model!r}, at {url.host}:{url.port}{url.path}, {extra_body=}"
        super().__init__(f"{name}, {template_options=}" if template_options else name, sampling)
        self._fixed: dict[str, Any] = {"model": model}
        if template_options:
            self._fixed["chat_template_kwargs"] = dict(template_options)
        self._extra_body = extra_body or {}
        self._threads = ThreadPoolExecutor(_CONCURRENT_REQUESTS)
        parameters = Parameters(self._post, thinking_tokens)
        self._completions = Completions(
            lambda request: asyncio.wrap_future(self._threads.submit(parameters.post, request))
        )

    def _sample(self, conversations: Sequence[Conversation], n: int) -> list[list[Sample]]:
        options = self._fixed | self._sampling.model_dump(exclude={"system"}, exclude_none=True)

        def complete(messages: Conversation) -> list[Sample]:
            return asyncio.run(self._exactly(options | {"messages": messages}, n))

        with ThreadPoolExecutor(_CONCURRENT_REQUESTS) as pool:  # The caller's thread may have a loop running.
            return list(pool.map(complete, conversations))

    async def _exactly(self, request: dict[str, Any], n: int) -> list[Sample]:
        """Samples that failed are drawn again, for as long as others succeed."""
        samples: list[Sample] = []
        while missing := n - len(samples):
            samples += [
                choice.sample for choice in (await self._completions.sample(request, missing)).choices
            ]
            request = moved_on(request, missing)
        return samples

    def _post(self, request: dict[str, Any]) -> Any:
        known: dict[str, Any] = {"n": 1} | request
        extra = {name: known.pop(name) for name in ("chat_template_kwargs",) if name in known}
        reply = self._client.chat.completions.create(**known, extra_body={**extra, **self._extra_body})
        return reply.model_dump(exclude_unset=True, warnings=False)
