"""The OpenAI-compatible server that samples for the chat route. Only the operator says where it is."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import openai
from pydantic import BaseModel, ConfigDict, Field, ValidationError
from starlette.exceptions import HTTPException

from grm_rerank.defaults import ServerSettings
from grm_rerank.errors import GeneratorError
from grm_rerank.records import Text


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


class Completion(_Open):
    choices: list[Choice] = Field(min_length=1)
    usage: dict[str, Any] | None = None


class Upstream:
    def __init__(self, settings: ServerSettings) -> None:
        self._timeout = settings.upstream_timeout
        self._client = openai.AsyncOpenAI(
            base_url=settings.upstream,
            api_key=settings.upstream_api_key or "none",
            max_retries=0,
            timeout=None,
        )

    async def close(self) -> None:
        await self._client.close()

    async def models(self) -> object:
        async with self._calling():
            return await self._client.get("/models", cast_to=object)

    async def sample(self, request: dict[str, Any], n: int) -> Completion:
        """`n` choices with their usage summed, from a server that may ignore `n` or reject it."""
        async with self._calling():
            try:
                replies = [await self._complete(request | {"n": n})]
            except (openai.BadRequestError, openai.UnprocessableEntityError):
                if n == 1:
                    raise
                replies = [await self._complete(request)]
            seed = request.get("seed")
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

    async def _complete(self, request: dict[str, Any]) -> Completion:
        return Completion.model_validate(
            await self._client.post("/chat/completions", body=request, cast_to=object)
        )

    @asynccontextmanager
    async def _calling(self) -> AsyncIterator[None]:
        try:
            async with asyncio.timeout(self._timeout):
                yield
        except TimeoutError:
            raise GeneratorError(f"the upstream took more than {self._timeout:g} seconds") from None
        except openai.APIStatusError as error:
            # Only the client can mend a prompt that is too long or a model that is not there.
            complaint = error.body.get("message") if isinstance(error.body, dict) else None
            if error.status_code in (400, 404, 422) and complaint:
                raise HTTPException(
                    error.status_code, f"the upstream refused the request: {complaint}"
                ) from None
            raise GeneratorError(f"the upstream answered with status {error.status_code}") from None
        except openai.APIError:
            raise GeneratorError("the upstream cannot be reached") from None
        except (ValidationError, ValueError):
            raise GeneratorError("the upstream's reply is not a chat completion") from None


def _summed(usages: list[dict[str, Any]]) -> dict[str, Any]:
    total: dict[str, Any] = {}
    for name in {name: None for usage in usages for name in usage}:
        values = [usage[name] for usage in usages if usage.get(name) is not None]
        if all(isinstance(value, int | float) for value in values) and values:
            total[name] = sum(values)
        elif all(isinstance(value, dict) for value in values) and values:
            total[name] = _summed(values)
    return total
