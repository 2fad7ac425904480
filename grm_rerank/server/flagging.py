"""`unsupported="flag"`: a request and its reply pass through as they are, and the reply is judged afterwards."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing
from dataclasses import dataclass, field
from typing import Any

from grm_rerank.chat.watching import MOST_WAITING
from grm_rerank.errors import GeneratorError
from grm_rerank.generators.replies import Completion, completion_of, part_of
from grm_rerank.server.chat_request import ChatRequest
from grm_rerank.server.metrics import Metrics
from grm_rerank.server.transcript import Streamed
from grm_rerank.server.upstream import Upstream

logger = logging.getLogger(__name__)


@dataclass
class Flagger:
    upstream: Upstream
    metrics: Metrics
    judge: Callable[[ChatRequest, Completion], Awaitable[None]]
    _waiting: set[asyncio.Task[None]] = field(default_factory=set)
    _turns: asyncio.Semaphore = field(default_factory=lambda: asyncio.Semaphore(4))

    async def whole(self, request: ChatRequest) -> dict[str, Any]:
        body = await self.upstream.reply(request.as_given)
        self._later(request, lambda: completion_of(body))
        return body

    async def events(self, request: ChatRequest) -> AsyncGenerator[dict[str, Any]]:
        """Each of the upstream's, as it arrives."""
        heard = []
        try:
            async with aclosing(self.upstream.events(request.as_given)) as events:
                async for event in events:
                    heard.append(event)
                    yield event
        finally:  # A client that leaves early has seen what came before.
            if heard:
                self._later(request, lambda: assembled(heard))

    async def close(self, seconds: float) -> None:
        """Judge what is left, as far as the time allows."""
        if self._waiting and (left := (await asyncio.wait(self._waiting, timeout=seconds))[1]):
            logger.warning("%d replies were still waiting for their verdicts", len(left))

    def _later(self, request: ChatRequest, completion: Callable[[], Completion]) -> None:
        if len(self._waiting) >= MOST_WAITING:
            self.metrics.unjudged.labels("dropped").inc()
        else:
            self._waiting.add(task := asyncio.create_task(self._judged(request, completion)))
            task.add_done_callback(self._waiting.discard)

    async def _judged(self, request: ChatRequest, completion: Callable[[], Completion]) -> None:
        try:
            async with self._turns:  # The others must leave threads free for requests.
                await self.judge(request, await asyncio.to_thread(completion))
        except Exception as error:  # noqa: BLE001 - its client has long gone on
            self.metrics.unjudged.labels("failed").inc()
            logger.error("A reply was not judged: it failed with %s", type(error).__name__)


def assembled(events: list[dict[str, Any]]) -> Completion:
    """The completion that a stream's events add up to."""
    choices: defaultdict[int, Streamed] = defaultdict(Streamed)
    for part in map(part_of, events):
        for choice in part.choices:
            choices[(choice.model_extra or {}).get("index") or 0].add(part, choice)
    if not choices:
        raise GeneratorError("the upstream's stream held no answer")
    usage = next((each["usage"] for each in reversed(events) if each.get("usage")), None)
    return Completion(
        **choices[min(choices)].head, choices=[each.choice for each in choices.values()], usage=usage
    )
