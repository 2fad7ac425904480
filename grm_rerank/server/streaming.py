"""A gated answer, as the upstream writes it."""

import json
from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import dataclass, field
from typing import Any

from fastapi import Response
from starlette.exceptions import HTTPException
from starlette.types import Receive, Scope, Send

from grm_rerank.errors import GrmError
from grm_rerank.generators.replies import Choice, Completion, Reply, merged
from grm_rerank.judge.listener import Chunk

# Signed reasoning, which a provider must get back unchanged with a call's result.
SIGNED = ("reasoning_details", "thinking_blocks")


@dataclass
class Transcript:
    """All but the text of what the upstream has sent for one answer, over all its tries."""

    _tries: list[Completion] = field(default_factory=list)
    _message: dict[str, Any] = field(default_factory=dict)
    _calls: dict[Any, dict[str, Any]] = field(default_factory=dict)
    _finish_reason: str | None = None

    @property
    def completion(self) -> Completion:
        calls = list(self._calls.values()) or None
        choice = Choice(message=Reply(**self._message, tool_calls=calls), finish_reason=self._finish_reason)
        return merged(self._tries).model_copy(update={"choices": [choice]})

    async def chunks(self, parts: AsyncGenerator[Completion]) -> AsyncGenerator[Chunk]:
        """Of one try. Each part's message is a delta."""
        self._message, self._calls, self._finish_reason = {}, {}, None
        place = len(self._tries)
        async with aclosing(parts):
            async for part in parts:
                if part.usage or len(self._tries) == place:
                    self._tries[place:] = [part.model_copy(update={"choices": []})]
                for choice in part.choices[:1]:
                    yield self._heard(choice)

    def _heard(self, choice: Choice) -> Chunk:
        delta = choice.message.model_dump()
        self._finish_reason = choice.finish_reason or self._finish_reason
        _extend(self._message, {name: delta.get(name) for name in ("refusal", "function_call", *SIGNED)})
        for number, call in enumerate(choice.message.tool_calls or ()):
            _extend(
                self._calls.setdefault(call.get("index", call.get("id", number)), {}), call | {"index": None}
            )
        return Chunk(
            choice.message.content or "",
            "refusal" if self._message.get("refusal") else choice.said.finish_reason,
            reasons_apart=choice.message.reasons_apart,
            calls_tools=choice.message.calls_tools,
        )


def _extend(whole: dict[str, Any], delta: dict[str, Any]) -> None:
    for name, value in delta.items():
        if isinstance(value, dict):
            _extend(whole.setdefault(name, {}), value)
        elif name in whole and name in ("arguments", "refusal", *SIGNED) and value:
            whole[name] += value
        elif value is not None and not whole.get(name):
            whole[name] = value


class EventStream(Response):
    """Until its first event, a failure is an HTTP error like any other. After that it is the last event.

    The guard cancels it when the client leaves, and a slow client holds up its source.
    """

    def __init__(self, events: AsyncGenerator[str], error_event: str = "") -> None:
        super().__init__()
        self._events, self._error_event = events, error_event

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def write(event: str, *, more: bool = True) -> None:
            await send({"type": "http.response.body", "body": event.encode(), "more_body": more})

        async with aclosing(self._events) as events:
            first, last = await anext(events), ""
            headers = [(b"content-type", b"text/event-stream"), (b"x-accel-buffering", b"no")]
            await send({"type": "http.response.start", "status": 200, "headers": headers})
            await write(first)
            try:
                async for event in events:
                    await write(event)
            except (GrmError, HTTPException) as error:
                fields = {
                    "message": str(getattr(error, "detail", error)),
                    "type": "error",
                    "code": "server_error",
                }
                last = f"{self._error_event}data: {json.dumps(fields | {'error': fields})}\n\n"
            await write(last, more=False)
