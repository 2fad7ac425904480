"""Samples from any server that speaks OpenAI's chat API: `vllm serve`, Ollama, llama.cpp or a hosted one."""

import asyncio
import logging
import os
import re
from collections.abc import Awaitable, Callable, Mapping, Sequence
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
from grm_rerank.generators.replies import Completion, complaint, completion_of, merged
from grm_rerank.records.queries import Sample, Tools
from grm_rerank.text.traces import final_answers

logger = logging.getLogger(__name__)

CONCURRENT_REQUESTS = 8
API_KEY = "GRM_RERANK_GENERATOR_API_KEY"

_DISPENSABLE = ("max_tokens", "chat_template_kwargs", "seed", "top_p", "temperature")
# Not "too large" or "out of range": a wrong value is the caller's to mend.
_NOT_TAKEN = re.compile(
    r"unsupported|not support|unrecognized|unknown|unexpected|not (?:permitted|allowed)|cannot both|deprecated",
    re.IGNORECASE,
)
_OVER_THE_WINDOW = re.compile(r"maximum context length|max_model_len", re.IGNORECASE)


class OpenAIGenerator(EngineGenerator):
    """Samples from a chat API.

    Pass `base_url` and `api_key`, or a `client` of your own, which keeps its own time-out and retries.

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
        """Draw exactly `n` samples. Those that fail are drawn again, for as long as others succeed."""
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


def is_rejection(error: Exception) -> bool:
    return getattr(error, "status_code", None) in (400, 422)


def moved_on(request: dict[str, Any], drawn: int) -> dict[str, Any]:
    """Advance the seed past `drawn` samples. vLLM seeds sample i with seed + i, so the same seed would repeat one."""
    return request if request.get("seed") is None else request | {"seed": request["seed"] + drawn}


class Completions:
    """Gets `n` choices, even from a server that refuses or ignores `n`. `post` sends a body and gives the JSON."""

    def __init__(self, post: Callable[[dict[str, Any]], Awaitable[Any]]) -> None:
        self._post = post
        self._models_without_n: set[str] = set()

    async def sample(self, request: dict[str, Any], n: int, deadline: float | None = None) -> Completion:
        """Give `n` choices, less any that fail or miss the `deadline` on the loop's clock. Raise if all do."""
        together, given = await self._together(request, n, deadline)
        calls = [self._alone(moved_on(request, number), deadline) for number in range(given, n)]
        outcomes = [*together, *await asyncio.gather(*calls, return_exceptions=True)]
        completions = [each for each in outcomes if isinstance(each, Completion)]
        if not completions:
            raise next(each for each in outcomes if isinstance(each, BaseException))
        if n > 1 and given <= 1:  # Had they failed one at a time too, `n` was not the trouble.
            self._models_without_n.add(str(request.get("model")))
        completion = merged(completions)
        return completion.model_copy(update={"choices": completion.choices[:n]})

    async def _together(
        self, request: dict[str, Any], n: int, deadline: float | None
    ) -> tuple[list[Completion], int]:
        """Ask for all `n` at once, unless the model cannot. Give the reply, and how many samples it accounts for."""
        if n == 1 or str(request.get("model")) in self._models_without_n:
            return [], 0
        try:
            async with asyncio.timeout_at(deadline):
                reply = await self._post(request | {"n": n})
        except Exception as error:
            if not is_rejection(error):
                raise
            return [await self._alone(request, deadline)], 1
        return [completion_of(reply)], len(reply["choices"])

    async def _alone(self, request: dict[str, Any], deadline: float | None) -> Completion:
        async with asyncio.timeout_at(deadline):
            completion = completion_of(await self._post(request))
        return completion.model_copy(update={"choices": completion.choices[:1]})


class Parameters:
    """Drops settings that a model refuses, and gives it room to think. `post` sends a body and gives the JSON."""

    def __init__(self, post: Callable[[dict[str, Any]], Any], thinking_tokens: int) -> None:
        self._post = post
        self._thinking_tokens = thinking_tokens
        self._refused: set[str] = set()
        self._thinks = False

    def post(self, request: dict[str, Any]) -> Any:
        has_room = self._thinks
        reply = self._accepted(request)
        has_room = has_room or "max_tokens" in self._refused
        if has_room or not (self._thinking_tokens and "max_tokens" in request and _is_starved(reply)):
            return reply
        logger.info("The model thinks first, so a sample may take %d more tokens", self._thinking_tokens)
        self._thinks = True
        return self._accepted(request)

    def _accepted(self, request: dict[str, Any]) -> Any:
        refused = self._refused.copy()
        while True:
            body = self._mended(request, refused)
            try:
                reply = self._post(body)
                break
            except Exception as error:
                said = complaint(getattr(error, "body", None)) if is_rejection(error) else ""
                if name := refused_name(said, body):
                    refused.add(name)
                elif self._thinks and "max_tokens" in body and _OVER_THE_WINDOW.search(said):
                    # The room to think does not fit, so the window is the tighter limit.
                    request = {name: value for name, value in request.items() if name != "max_tokens"}
                else:
                    raise
        for name in sorted(refused - self._refused):  # Only a success shows that they were the trouble.
            logger.info("The model does not take %s, so it is no longer sent", name)
        self._refused.update(refused)
        return reply

    def _mended(self, request: dict[str, Any], refused: set[str]) -> dict[str, Any]:
        body = {name: value for name, value in request.items() if name not in refused}
        if "max_tokens" in request and "max_tokens" in refused:  # The mark of OpenAI's reasoning models
            body["max_completion_tokens"] = request["max_tokens"] + self._thinking_tokens
        elif "max_tokens" in request and self._thinks:
            body["max_tokens"] += self._thinking_tokens
        return body


def refused_name(said: str, body: dict[str, Any]) -> str | None:
    named = [name for name in _DISPENSABLE if name in body and re.search(rf"\b{name}\b", said)]
    if not named or not _NOT_TAKEN.search(said):
        return None
    # Of two that may not go together, keep top_p only if it does something.
    return "temperature" if named == ["top_p", "temperature"] and body["top_p"] != 1 else named[0]


def _is_starved(reply: Any) -> bool:
    """Whether the limit ended a sample before its answer began."""
    samples = [choice.sample for choice in completion_of(reply).choices]
    return any(sample.cut_off and not final_answers([sample.text], [True])[0] for sample in samples)
