"""An agent's middleware that lets an answer through only if its sources bear it out."""

import json
from collections.abc import Awaitable, Callable
from contextlib import nullcontext
from dataclasses import replace
from typing import Annotated, Any, NotRequired, TypeAlias

from grm_rerank.integrations._shared import Gate, LogPath, OnVerdict
from grm_rerank.integrations.langchain.gated_chat import GatedChat, Turn
from grm_rerank.integrations.langchain.unheard import ainvoked, invoked
from grm_rerank.integrations.langchain.values import as_draft, as_generator, as_question, saying
from langchain.agents.middleware import (
    AgentMiddleware,
    AgentState,
    ExtendedModelResponse,
    ModelRequest,
    ModelResponse,
    hook_config,
)
from langchain.agents.middleware.types import PrivateStateAttr
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.runnables import ensure_config, run_in_executor
from langgraph.channels import UntrackedValue
from langgraph.types import Command

from grm_rerank import Reranker
from grm_rerank.adapting import FALLBACK, RETRIES, Draft, Unsupported

_Gated: TypeAlias = ModelResponse | ExtendedModelResponse


class _State(AgentState[Any]):
    # It lasts for one run, and other middleware may rewrite any message that would show it.
    grm_rerank_has_refused: NotRequired[Annotated[bool, UntrackedValue(bool, guard=False), PrivateStateAttr]]
    # The feedback on each call that waits for a person, by its id.
    grm_rerank_doubts: NotRequired[Annotated[dict[str, str], PrivateStateAttr]]


class Refusing(AgentMiddleware):
    """A middleware that may end a run with a fallback."""

    state_schema = _State

    @hook_config(can_jump_to=["end"])
    def before_model(self, state: Any, runtime: Any) -> dict[str, Any] | None:
        """An agent that is owed a structured answer would ask the model again after a fallback, without end."""
        return {"jump_to": "end"} if state.get("grm_rerank_has_refused") else None

    def _refusing(self, request: ModelRequest, fallback: AIMessage) -> ExtendedModelResponse:
        update = {"grm_rerank_has_refused": request.response_format is not None}
        return ExtendedModelResponse(ModelResponse([fallback]), Command(update=update))


class AnswerGateMiddleware(Refusing):
    """Gates an agent's final answer against its system message, the user's turns and what its tools returned.

    It wraps the model call, because by `after_model` the answer has already been streamed. Unless
    `unsupported` is "refuse", the agent's stream gets each sentence as it is cleared, once `thinking` is known.
    With "flag", nothing is held back, and `watcher` judges each reply afterwards, for `log` and `on_verdict`.
    """

    def __init__(
        self,
        reranker: Reranker,
        *,
        threshold: float | None = None,
        fallback: str = FALLBACK,
        unsupported: Unsupported = "refuse",
        include_rejected: bool = False,
        retries: int = RETRIES,
        thinking: bool | None = None,
        second_opinion: Any = None,
        on_verdict: OnVerdict = None,
        log: LogPath = None,
    ) -> None:
        super().__init__()
        self._judge = Gate(
            reranker,
            threshold,
            as_generator(second_opinion),
            log=log,
            on_verdict=on_verdict,
            unsupported=unsupported,
            include_rejected=include_rejected,
            fallback=fallback,
            retries=retries,
            thinking=thinking,
        )
        self.watcher = self._judge.watcher

    def wrap_model_call(
        self, request: ModelRequest, handler: Callable[[ModelRequest], ModelResponse]
    ) -> _Gated:
        if self._judge.only_flags:
            return self._watched(request, handler(request))
        turn = Turn()
        with self._reading_ahead(request) as context:
            return self._gate(request, invoked(handler, self._streaming(request, turn)), turn, context)

    async def awrap_model_call(
        self, request: ModelRequest, handler: Callable[[ModelRequest], Awaitable[ModelResponse]]
    ) -> _Gated:
        if self._judge.only_flags:
            return self._watched(request, await handler(request))
        turn = Turn()
        with self._reading_ahead(request) as context:
            response = await ainvoked(handler, self._streaming(request, turn))
            return await run_in_executor(None, self._gate, request, response, turn, context)

    def _is_held_whole(self, request: ModelRequest) -> bool:
        return self._judge.policy.unsupported == "refuse" or request.response_format is not None

    def _reading_ahead(self, request: ModelRequest) -> Any:
        """A stream reads its own."""
        return (
            self._judge.reading_ahead(chat_of(request), []) if self._is_held_whole(request) else nullcontext()
        )

    def _watched(self, request: ModelRequest, response: ModelResponse) -> ModelResponse:
        self._judge.watch(chat_of(request), _draft(response), [])
        return response

    def _streaming(self, request: ModelRequest, turn: Turn) -> ModelRequest:
        if self._is_held_whole(request):
            return request
        heard = ensure_config()
        return request.override(
            model=GatedChat(
                llm=request.model,
                gate=self._judge,
                heard=heard,
                turn=turn,
                cache=False,
                profile=getattr(request.model, "profile", None),
            )
        )

    def _gate(self, request: ModelRequest, response: ModelResponse, turn: Turn, context: Any) -> _Gated:
        reply = reply_in(response)
        if turn.reply and turn.reply.text == reply.text:  # It was judged as it was written.
            kept = turn.reply.model_copy(
                update={"id": reply.id, "name": reply.name, "tool_calls": reply.tool_calls}
            )
            return replace(response, result=[kept if each is reply else each for each in response.result])
        is_structured = response.structured_response is not None
        if (draft := _draft(response)).text.strip() and context:
            context.wait()
        outcome = self._judge.outcome(chat_of(request), draft, [], is_structured=is_structured)
        metadata = self._judge.metadata(outcome.pick)
        if not (outcome.pick or outcome.keeps_calls):
            refusal = AIMessage(outcome.text, response_metadata=metadata, usage_metadata=reply.usage_metadata)
            return self._refusing(request, refusal)
        judged = saying(reply, "" if is_structured and reply.tool_calls else outcome.text)
        judged.response_metadata.update(metadata)
        return replace(response, result=[judged if each is reply else each for each in response.result])


def chat_of(request: ModelRequest) -> Any:
    return as_question([*filter(None, [request.system_message]), *request.messages])


def reply_in(response: ModelResponse) -> AIMessage:
    return next(each for each in response.result if isinstance(each, AIMessage))


def _draft(response: ModelResponse) -> Draft:
    """A structured answer may be the arguments of a call: the one that the agent has already replied to."""
    reply = reply_in(response)
    if response.structured_response is None or not reply.tool_calls:
        return as_draft(reply)
    replied = {each.tool_call_id for each in response.result if isinstance(each, ToolMessage)}
    call = next((each for each in reply.tool_calls if each["id"] in replied), reply.tool_calls[0])
    return Draft(json.dumps(call["args"]))
