"""An agent's middleware that lets a tool run only if its conversation bears the call out."""

import asyncio
from collections.abc import Awaitable, Callable, Collection
from dataclasses import replace
from functools import reduce
from typing import Any

from grm_rerank.integrations import LogPath, OnVerdict
from grm_rerank.integrations.langchain.middleware import Refusing, chat_of, reply_in
from langchain.agents.middleware import ExtendedModelResponse, ModelRequest, ModelResponse, ToolCallRequest
from langchain_core.messages import AIMessage, AnyMessage, ToolMessage
from langchain_core.messages.ai import add_usage
from langgraph.types import Command, interrupt

from grm_rerank import Reranker
from grm_rerank.adapting import (
    FALLBACK,
    RETRIES,
    Draft,
    Draw,
    Guard,
    OnFail,
    Step,
    aguarded,
    as_json,
    calls_of,
    guarded,
    reading_ahead,
    summary,
    watcher,
)

_REJECTED = "The user did not allow this call, and it was not run."


class ToolGuardMiddleware(Refusing):
    """Checks each tool call against the system message, the user's turns and what earlier tools returned.

    On "retry" the model gets the feedback, and after `retries` more tries the run ends with the `fallback`. On
    "interrupt" a person decides, and on "flag" the call runs. `only` names the tools to guard, and `skip_read_only`
    leaves out those with MCP's `readOnlyHint`. `on_verdict` is called with the last verdict of each step,
    and `log` is a file of all of them, for `grm-rerank review`.
    """

    def __init__(
        self,
        reranker: Reranker,
        *,
        threshold: float | None = None,
        on_fail: OnFail = "retry",
        retries: int = RETRIES,
        only: Collection[str] | None = None,
        skip_read_only: bool = False,
        fallback: str = FALLBACK,
        on_verdict: OnVerdict = None,
        log: LogPath = None,
    ) -> None:
        super().__init__()
        self._reranker, self._fallback, self._on_verdict = reranker, fallback, on_verdict
        self.watcher = watcher(reranker, log)
        self._guard = Guard(threshold, on_fail, retries, only, skip_read_only)

    def wrap_model_call(
        self, request: ModelRequest, handler: Callable[[ModelRequest], ModelResponse]
    ) -> ModelResponse | ExtendedModelResponse:
        """Check the calls here, since no other hook knows the tools and the system message."""
        with reading_ahead(self._reranker, chat_of(request), tools=request.tools) as context:
            tries = _Tries(request, handler(request))
            if not tries.draft.calls:
                return tries.responses[0]
            context.wait()

        def draw(asked: Draw) -> list[Draft]:
            return tries.added(handler(tries.request_for(asked)))

        step = guarded(self._reranker, self._guard, chat_of(request), tries.draft, draw, tools=request.tools)
        return self._response(tries, step)

    async def awrap_model_call(
        self, request: ModelRequest, handler: Callable[[ModelRequest], Awaitable[ModelResponse]]
    ) -> ModelResponse | ExtendedModelResponse:
        with reading_ahead(self._reranker, chat_of(request), tools=request.tools) as context:
            tries = _Tries(request, await handler(request))
            if not tries.draft.calls:
                return tries.responses[0]
            await asyncio.to_thread(context.wait)

        async def draw(asked: Draw) -> list[Draft]:
            return tries.added(await handler(tries.request_for(asked)))

        step = await aguarded(
            self._reranker, self._guard, chat_of(request), tries.draft, draw, tools=request.tools
        )
        return self._response(tries, step)

    def wrap_tool_call(self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Any]) -> Any:
        """Ask for approval here. A resumed node restarts, so in the model's node an approved call could change."""
        return _unless_approved(request) or handler(request)

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[Any]]
    ) -> Any:
        return _unless_approved(request) or await handler(request)

    def _response(self, tries: "_Tries", step: Step) -> ModelResponse | ExtendedModelResponse:
        response, reply = tries.responses[-1], tries.reply
        is_held = step.is_held
        for judgement in step.judgements:
            self.watcher.record(judgement)
        kept = AIMessage(self._fallback) if is_held else reply
        metadata = dict(kept.response_metadata)
        if step.verdict is not None:
            metadata["grm_rerank_calls"] = summary(
                step.verdict, shows_calls=bool(step.draft.calls) and not is_held
            )
            if self._on_verdict:
                self._on_verdict(step.verdict)
        kept = kept.model_copy(update={"response_metadata": metadata, "usage_metadata": tries.usage})
        if is_held:
            return self._refusing(tries.request, kept)
        response = replace(response, result=[kept if each is reply else each for each in response.result])
        if self._guard.on_fail != "interrupt":
            return response
        doubts = {tries.calls[place]["id"]: feedback for place, feedback in step.faults.items()}
        return ExtendedModelResponse(response, Command(update={"grm_rerank_doubts": doubts}))


class _Tries:
    """The model's tries at one step. Only the last goes into the agent's state."""

    def __init__(self, request: ModelRequest, first: ModelResponse) -> None:
        self.request, self.responses = request, [first]

    @property
    def reply(self) -> AIMessage:
        return reply_in(self.responses[-1])

    @property
    def calls(self) -> list[Any]:
        """The reply's calls, except that of a structured answer, which the agent has already replied to."""
        replied = {each.tool_call_id for each in self.responses[-1].result if isinstance(each, ToolMessage)}
        return [
            each
            for each in (*self.reply.tool_calls, *self.reply.invalid_tool_calls)
            if each["id"] not in replied
        ]

    @property
    def draft(self) -> Draft:
        calls = [{"type": "tool_call", **each, "id": each["id"] or ""} for each in self.calls]
        message = {"role": "assistant", "tool_calls": calls}
        return Draft(calls=as_json(calls_of(message)) if calls else None, message=message)

    @property
    def usage(self) -> Any:
        usages = [own for each in self.responses if (own := reply_in(each).usage_metadata)]
        return reduce(add_usage, usages) if usages else None

    def added(self, response: ModelResponse) -> list[Draft]:
        self.responses.append(response)
        return [self.draft]

    def request_for(self, asked: Draw) -> ModelRequest:
        """Build a retry's request from the model's own messages, which hold what its provider must get back."""
        responses, told = iter(self.responses), list[Any]()
        for each in asked.correction.messages if asked.correction else ():
            if each["role"] == "assistant":
                told += next(responses).result
            else:
                told.append(
                    ToolMessage(each["content"], tool_call_id=each.get("tool_call_id", ""), status="error")
                )
        messages: list[AnyMessage] = [*self.request.messages, *told]
        return self.request.override(messages=messages)


def _unless_approved(request: ToolCallRequest) -> ToolMessage | None:
    """Reject a doubted call unless a person approves. Ask as `HumanInTheLoopMiddleware` does, so its UIs work."""
    call = request.tool_call
    if (feedback := request.state.get("grm_rerank_doubts", {}).get(call["id"])) is None:
        return None
    answer = interrupt(
        {
            "action_requests": [{"name": call["name"], "args": call["args"], "description": feedback}],
            "review_configs": [{"action_name": call["name"], "allowed_decisions": ["approve", "reject"]}],
        }
    )
    match answer:
        case True | {"decisions": [{"type": "approve"}]}:
            return None
        case {"decisions": [{"message": str(reason)}]}:
            said = f"{_REJECTED} They said: {reason}"
        case _:
            said = _REJECTED
    return ToolMessage(said, tool_call_id=call["id"], name=call["name"], status="error")
