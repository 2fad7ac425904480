"""OpenAI's chat routes, answering with the best of `n` samples from the upstream."""

import json
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from fastapi import FastAPI, Response
from fastapi.params import Depends
from pydantic import BaseModel, ConfigDict, PositiveInt

from grm_rerank.defaults import ServerSettings
from grm_rerank.errors import InputError
from grm_rerank.gating import gated, passed_text, summary
from grm_rerank.generators.completions import Choice, Reply
from grm_rerank.records import Pick, Prompt, Query
from grm_rerank.server.upstream import Upstream

# Not the answer, which the message holds, or its place among samples that the client never sees.
_LEFT_OUT = ("answer", "index", "label", "id")


class ChatRequest(BaseModel):
    """Fields that are not named here go to the upstream as they are."""

    model_config = ConfigDict(extra="allow")

    messages: list[dict[str, Any]]
    n: PositiveInt | None = None
    seed: int | None = None
    temperature: float | None = None
    response_format: dict[str, Any] | None = None
    stream: bool | None = None
    stream_options: dict[str, Any] | None = None


def add_chat_routes(
    app: FastAPI,
    upstream: Upstream,
    pick: Callable[[Query], Awaitable[Pick]],
    settings: ServerSettings,
    dependencies: Sequence[Depends],
) -> None:
    @app.get("/v1/models", dependencies=dependencies)
    async def models() -> Any:
        """The upstream's models."""
        return await upstream.models()

    @app.post("/v1/chat/completions", dependencies=dependencies)
    async def chat(request: ChatRequest) -> Response:
        """One choice: the best of `n`, or the refusal. `grm_rerank` holds its confidence."""
        Prompt(question=request.messages)
        # Many clients always send n=1, and mean only that they want one answer.
        n = request.n if request.n and request.n > 1 else settings.n
        if n > settings.max_n:
            raise InputError(f"n is {n}, and this server allows at most {settings.max_n}")
        completion = await upstream.sample(_forwarded(request), 1 if request.temperature == 0 else n)

        chosen, outcome = completion.choices[0], None
        # The first sample decides, so tools are called as often as without us.
        if not chosen.message.tool_calls:
            answers = [choice for choice in completion.choices if not choice.message.tool_calls]
            samples = [choice.sample for choice in answers]
            outcome = await pick(Query(question=request.messages, candidates=samples))
            outcome = gated(outcome, "refuse" if request.response_format else settings.unsupported)
            # A client that asked for JSON could not parse a refusal as content.
            refusing = {"refusal" if request.response_format else "content": settings.refusal}
            refusal = Choice(message=Reply.model_validate(refusing), finish_reason="stop")
            chosen = refusal if outcome.index is None else answers[outcome.index]
            if outcome and outcome.threshold is not None:
                chosen.message.content = passed_text(outcome)

        body = completion.model_dump(exclude={"choices"}) | {
            "choices": [chosen.model_dump() | {"index": 0}],
            "grm_rerank": None if outcome is None else _verdict(outcome, settings),
        }
        if request.stream:
            with_usage = bool((request.stream_options or {}).get("include_usage"))
            return Response(_as_stream(body, with_usage=with_usage), media_type="text/event-stream")
        return Response(json.dumps(body), media_type="application/json")


def _verdict(outcome: Pick, settings: ServerSettings) -> dict[str, Any]:
    fields = summary(outcome, include_rejected=settings.include_rejected)
    return {name: value for name, value in fields.items() if name not in _LEFT_OUT}


def _forwarded(request: ChatRequest) -> dict[str, Any]:
    fields = request.model_dump(exclude={"n", "best_of", "stream", "stream_options"}, exclude_unset=True)
    try:
        json.dumps(fields, allow_nan=False, ensure_ascii=False).encode()
    except (ValueError, RecursionError):
        raise InputError("the request holds NaN or half an emoji, or is nested too deeply") from None
    return fields


def _as_stream(body: dict[str, Any], *, with_usage: bool) -> str:
    """The chosen answer is known only once it is whole, so it comes in one piece."""
    [choice] = body["choices"]
    delta = {name: value for name, value in choice["message"].items() if value is not None}
    if "tool_calls" in delta:
        delta["tool_calls"] = [call | {"index": index} for index, call in enumerate(delta["tool_calls"])]
    base = {name: body.get(name) for name in ("id", "created", "model")} | {"object": "chat.completion.chunk"}
    ending: dict[str, Any] = {"index": 0, "delta": {}, "finish_reason": choice["finish_reason"] or "stop"}
    chunks = [
        base
        | {
            "choices": [
                {"index": 0, "delta": delta, "logprobs": choice.get("logprobs"), "finish_reason": None}
            ]
        },
        base | {"choices": [ending], "grm_rerank": body["grm_rerank"]},
        *[base | {"choices": [], "usage": body["usage"]}] * with_usage,
    ]
    return "".join(f"data: {event}\n\n" for event in [*map(json.dumps, chunks), "[DONE]"])
