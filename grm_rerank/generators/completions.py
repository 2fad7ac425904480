"""`n` choices from an OpenAI-compatible server, which may ignore `n` or reject it."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

from pydantic import BaseModel, ConfigDict, Field

from grm_rerank.errors import GeneratorError
from grm_rerank.records import Sample, Text

_REJECTIONS = (400, 422)


class _Open(BaseModel):
    """Keeps the fields that we do not read, to pass them on."""

    model_config = ConfigDict(extra="allow")


class Reply(_Open):
    role: str = "assistant"
    content: Text | None = None
    tool_calls: list[dict[str, Any]] | None = None


class Choice(_Open):
    message: Reply
    finish_reason: str | None = None

    @property
    def sample(self) -> Sample:
        return Sample(self.message.content or "", self.finish_reason)


class Completion(_Open):
    choices: list[Choice] = Field(default_factory=list)
    usage: dict[str, Any] | None = None


class Completions:
    """`post` sends one request's body, and gives the reply's JSON."""

    def __init__(self, post: Callable[[dict[str, Any]], Awaitable[Any]]) -> None:
        self._post = post
        self._models_without_n: set[str] = set()

    async def sample(self, request: dict[str, Any], n: int) -> Completion:
        """Exactly `n` choices, with their usage summed."""
        replies = [await self._first(request, n)]
        seed = request.get("seed")
        # vLLM seeds sample i with seed + i; the same seed would repeat one.
        others = [
            asyncio.ensure_future(
                self._complete(request if seed is None else request | {"seed": seed + number})
            )
            for number in range(len(replies[0].choices), n)
        ]
        try:
            replies += await asyncio.gather(*others)
        finally:
            for call in others:
                call.cancel()
        choices = [choice for reply in replies for choice in reply.choices][:n]
        usages = [reply.usage for reply in replies if reply.usage]
        return replies[0].model_copy(update={"choices": choices, "usage": _summed(usages) or None})

    async def _first(self, request: dict[str, Any], n: int) -> Completion:
        model = str(request.get("model"))
        if n == 1 or model in self._models_without_n:
            return await self._complete(request)
        try:
            return await self._complete(request | {"n": n})
        except Exception as error:
            if getattr(error, "status_code", None) not in _REJECTIONS:
                raise
        reply = await self._complete(request)  # If this fails too, `n` was not the trouble.
        self._models_without_n.add(model)
        return reply

    async def _complete(self, request: dict[str, Any]) -> Completion:
        completion = Completion.model_validate(await self._post(request))
        if not completion.choices:
            raise GeneratorError("the server returned no samples")
        return completion


def _summed(usages: list[dict[str, Any]]) -> dict[str, Any]:
    total: dict[str, Any] = {}
    for name in {name: None for usage in usages for name in usage}:
        values = [usage[name] for usage in usages if usage.get(name) is not None]
        if all(isinstance(value, int | float) for value in values) and values:
            total[name] = sum(values)
        elif all(isinstance(value, dict) for value in values) and values:
            total[name] = _summed(values)
    return total
