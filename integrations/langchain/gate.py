"""Gates that let an answer through only if its sources bear it out."""

import json
from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import Annotated, Any, NotRequired, TypeAlias

from grm_rerank.integrations._shared import FALLBACK, Gate
from grm_rerank.integrations.langchain.values import (
    UNHEARD,
    as_candidate,
    as_context,
    as_judged,
    as_question,
    field,
)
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
from langchain_core.runnables import Runnable, RunnableConfig, RunnableLambda, run_in_executor
from langgraph.channels import UntrackedValue
from langgraph.types import Command

from grm_rerank import Pick, Reranker
from grm_rerank.gating import Unsupported, in_a_chat, passed_text


class AnswerGate(Runnable[dict[str, Any], str]):
    """`{"question", "answer", "context"}` -> the answer's text, or `fallback`. The context may be `Document`s.

    `on_verdict` is called with each whole `Pick`, rejected text included.
    """

    def __init__(
        self,
        reranker: Reranker,
        *,
        threshold: float | None = None,
        fallback: str = FALLBACK,
        unsupported: Unsupported = "refuse",
        on_verdict: Callable[[Pick], object] | None = None,
    ) -> None:
        self._judge = Gate(reranker, threshold, unsupported)
        self._fallback = fallback
        self._on_verdict = on_verdict

    def invoke(self, input: dict[str, Any], config: RunnableConfig | None = None, **kwargs: Any) -> str:
        return self._call_with_config(self._gate, input, config)

    def around(self, answerer: Runnable[dict[str, Any], Any]) -> Runnable[dict[str, Any], str]:
        """`{"question", "context"}` -> `answerer`'s gated answer, which no event stream sees before the gate."""

        async def answer(given: dict[str, Any]) -> Any:
            return await answerer.ainvoke(given)

        enclosed = RunnableLambda(lambda given: answerer.invoke(given), answer)

        def gated(given: dict[str, Any]) -> str:
            return self._gate(given | {"answer": enclosed.invoke(given, UNHEARD)})

        async def agated(given: dict[str, Any]) -> str:
            return await run_in_executor(
                None, self._gate, given | {"answer": await enclosed.ainvoke(given, UNHEARD)}
            )

        return RunnableLambda(gated, agated, name="AnswerGate")

    def _gate(self, given: dict[str, Any]) -> str:
        pick = self._judge.check(
            as_question(field(given, "question")),
            as_candidate(field(given, "answer")),
            as_context(field(given, "context")),
        )
        if self._on_verdict:
            self._on_verdict(pick)
        return passed_text(pick) or self._fallback


_Gated: TypeAlias = ModelResponse | ExtendedModelResponse


class _GateState(AgentState[Any]):
    # It lasts for one run, and other middleware may rewrite any message that would show it.
    grm_rerank_has_refused: NotRequired[Annotated[bool, UntrackedValue, PrivateStateAttr]]


class AnswerGateMiddleware(AgentMiddleware):
    """Gates an agent's final answer against its system message, the user's turns and what its tools returned.

    It wraps the model call, because by `after_model` the answer has already been streamed.
    """

    state_schema = _GateState

    def __init__(
        self,
        reranker: Reranker,
        *,
        threshold: float | None = None,
        fallback: str = FALLBACK,
        unsupported: Unsupported = "refuse",
        include_rejected: bool = False,
    ) -> None:
        super().__init__()
        self._judge = Gate(reranker, threshold, unsupported, include_rejected)
        self._fallback = fallback

    def wrap_model_call(
        self, request: ModelRequest, handler: Callable[[ModelRequest], ModelResponse]
    ) -> _Gated:
        return self._gate(request, RunnableLambda(handler).invoke(request, UNHEARD))

    async def awrap_model_call(
        self, request: ModelRequest, handler: Callable[[ModelRequest], Awaitable[ModelResponse]]
    ) -> _Gated:
        async def call(request: ModelRequest) -> ModelResponse:
            return await handler(request)

        response: ModelResponse = await RunnableLambda(call).ainvoke(request, UNHEARD)
        return await run_in_executor(None, self._gate, request, response)

    @hook_config(can_jump_to=["end"])
    def before_model(self, state: Any, runtime: Any) -> dict[str, Any] | None:
        """An agent that is owed a structured answer would ask the model again after a fallback, without end."""
        return {"jump_to": "end"} if state.get("grm_rerank_has_refused") else None

    def _gate(self, request: ModelRequest, response: ModelResponse) -> _Gated:
        reply = next(message for message in response.result if isinstance(message, AIMessage))
        chat = as_question([*filter(None, [request.system_message]), *request.messages])
        is_structured = response.structured_response is not None
        if reply.tool_calls and not is_structured:
            # The call goes on, and the text beside it only if it passes.
            pick = in_a_chat(self._judge.check(chat, as_candidate(reply), [])) if reply.text.strip() else None
            judged = as_judged(reply, pick)
        else:
            answer = _arguments(reply, response) if reply.tool_calls else as_candidate(reply)
            pick = self._judge.check(chat, answer, [], divisible=not is_structured)
            pick = pick if is_structured else in_a_chat(pick)
            if not pick:
                metadata, usage = self._judge.metadata(pick), reply.usage_metadata
                refusal = AIMessage(self._fallback, response_metadata=metadata, usage_metadata=usage)
                update = {"grm_rerank_has_refused": request.response_format is not None}
                return ExtendedModelResponse(ModelResponse([refusal]), Command(update=update))
            judged = as_judged(reply, None if reply.tool_calls else pick)
        if pick is not None:
            judged.response_metadata.update(self._judge.metadata(pick))
        return replace(response, result=[judged if each is reply else each for each in response.result])


def _arguments(reply: AIMessage, response: ModelResponse) -> str:
    """Of the call that gives the structured answer, which is the one that the agent has already replied to."""
    replied = {each.tool_call_id for each in response.result if isinstance(each, ToolMessage)}
    call = next((each for each in reply.tool_calls if each["id"] in replied), reply.tool_calls[0])
    return json.dumps(call["args"])
