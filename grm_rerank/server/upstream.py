"""The OpenAI-compatible server that samples for the chat route. Only the operator says where it is."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import openai
from pydantic import ValidationError
from starlette.exceptions import HTTPException

from grm_rerank.defaults import ServerSettings
from grm_rerank.errors import GeneratorError
from grm_rerank.generators.completions import Completion, Completions


class Upstream:
    def __init__(self, settings: ServerSettings) -> None:
        self._timeout = settings.upstream_timeout
        self._client = openai.AsyncOpenAI(
            base_url=settings.upstream,
            api_key=settings.upstream_api_key or "none",
            max_retries=0,
            timeout=None,
        )
        self._completions = Completions(
            lambda request: self._client.post("/chat/completions", body=request, cast_to=object)
        )

    async def close(self) -> None:
        await self._client.close()

    async def models(self) -> object:
        async with self._calling():
            return await self._client.get("/models", cast_to=object)

    async def sample(self, request: dict[str, Any], n: int) -> Completion:
        async with self._calling():
            return await self._completions.sample(request, n)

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
