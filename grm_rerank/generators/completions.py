"""`n` choices from an OpenAI-compatible server, which may ignore `n` or reject it."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

from grm_rerank.generators.replies import Completion, completion_of, merged


def is_rejection(error: Exception) -> bool:
    return getattr(error, "status_code", None) in (400, 422)


def moved_on(request: dict[str, Any], drawn: int) -> dict[str, Any]:
    """vLLM seeds sample i with seed + i; the same seed would repeat one."""
    return request if request.get("seed") is None else request | {"seed": request["seed"] + drawn}


class Completions:
    """`post` sends one request's body, and gives the reply's JSON."""

    def __init__(self, post: Callable[[dict[str, Any]], Awaitable[Any]]) -> None:
        self._post = post
        self._models_without_n: set[str] = set()

    async def sample(self, request: dict[str, Any], n: int, deadline: float | None = None) -> Completion:
        """`n` choices, less any that fail or miss the `deadline` on the loop's clock. It raises if all do."""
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
        """The first reply, if one is needed to find out what `n` does, and how many samples it accounts for."""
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
