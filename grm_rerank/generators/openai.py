"""Samples from any server that speaks OpenAI's chat API: `vllm serve`, Ollama, llama.cpp or a hosted one."""

import asyncio
import os
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from grm_rerank.backends.clients import NO_KEY, checked_url, is_openais, stranger, without_keys
from grm_rerank.errors import GeneratorError, InputError, needs_extra
from grm_rerank.files.storage import public_name
from grm_rerank.generators.base import (
    ApiSampling,
    Conversation,
    EngineGenerator,
    Identity,
    generating,
    options_digest,
)
from grm_rerank.generators.completions import Completions, moved_on
from grm_rerank.generators.parameters import Parameters
from grm_rerank.records.queries import Sample, Tools

CONCURRENT_REQUESTS = 8
API_KEY = "GRM_RERANK_GENERATOR_API_KEY"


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
        self._client: Any = client or _client_of(base_url, api_key, timeout=timeout, max_retries=max_retries)
        url = self._client.base_url
        name = f"{model!r}, at {url.host}:{url.port}{url.path}, {extra_body=}"
        super().__init__(f"{name}, {template_options=}" if template_options else name, sampling)
        self._fixed: dict[str, Any] = {"model": model}
        if template_options:
            self._fixed["chat_template_kwargs"] = dict(template_options)
        self._extra_body = extra_body or {}
        self._threads = ThreadPoolExecutor(CONCURRENT_REQUESTS)
        parameters = Parameters(self._post, thinking_tokens)
        self._completions = Completions(
            lambda request: asyncio.wrap_future(self._threads.submit(parameters.post, request))
        )

    def _origin(self) -> Identity:
        url, model = self._client.base_url, self._fixed["model"]
        return {
            "model": public_name(model),
            "path": None if public_name(model) == model else options_digest({"path": model}),
            "address": f"{url.netloc.decode()}{url.path}",
            "options": options_digest(self._fixed.get("chat_template_kwargs"), self._extra_body),
        }

    def _sample(self, conversations: Sequence[Conversation], n: int, tools: Tools) -> list[list[Sample]]:
        options = self._fixed | self._sampling.model_dump(exclude={"system"}, exclude_none=True)
        options |= {"tools": list(tools)} if tools else {}

        def complete(messages: Conversation) -> list[Sample]:
            return asyncio.run(self._exactly(options | {"messages": messages}, n))

        try:
            # In other threads, since the caller's may have a loop running.
            with generating(), ThreadPoolExecutor(CONCURRENT_REQUESTS) as pool:
                return list(pool.map(complete, conversations))
        except GeneratorError as error:
            said = without_keys(str(error), self._client)
            if getattr(error.__cause__, "status_code", None) == 401 and self._client.api_key == NO_KEY:
                said += f"; no key was sent: give api_key=, or set {API_KEY}"
        raise GeneratorError(said)  # Out here, so that no traceback shows the error that quoted the key.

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


def _client_of(base_url: str | None, api_key: str | None, **options: Any) -> Any:
    with needs_extra("openai"):
        import openai
    url = checked_url(base_url) if base_url else None
    if url and not is_openais(url):
        return stranger(openai.OpenAI, url, api_key or os.environ.get(API_KEY), **options)
    api_key = api_key or os.environ.get("OPENAI_API_KEY") or os.environ.get(API_KEY) or NO_KEY
    return openai.OpenAI(base_url=url, api_key=api_key.strip(), **options)
