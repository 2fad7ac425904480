"""Gates that let an answer through only if its sources bear it out."""

import json
from collections.abc import Awaitable, Callable
from typing import Any, TypeAlias

from grm_rerank.integrations._shared import FALLBACK, check_gate
from grm_rerank.integrations.langchain.values import UNHEARD, as_candidate, as_context, as_question, field
from langchain.agents.middleware import AgentMiddleware, ExtendedModelResponse, ModelRequest, ModelResponse
from langchain_core.messages import AIMessage
from langchain_core.runnables import Runnable, RunnableConfig, RunnableLambda, run_in_executor
from langgraph.types import Command

from grm_rerank import Reranker
from grm_rerank.gating import passed_text, summary

_Gated: TypeAlias = ModelResponse | ExtendedModelResponse


class AnswerGate(Runnable[dict[str, Any], str]):
    """`{"question", "answer", "context"}` -> the answer's text, or `fallback`. The context may be `Document`s."""

    def __init__(
        self, reranker: Reranker, *, threshold: float | None = None, fallback: str = FALLBACK
    ) -> None:
        check_gate(reranker, threshold)
        self._reranker = reranker
        self._threshold = threshold
        self._fallback = fallback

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
        pick = self._reranker.check(
            as_question(field(given, "question")),
            as_candidate(field(given, "answer")),
            context=as_context(field(given, "context")) or [],
            threshold=self._threshold,
        )
        return passed_text(pick) or self._fallback


class AnswerGateMiddleware(AgentMiddleware):
    """Gates an agent's final answer against what its tools returned since the user last spoke.

    It wraps the model call, because by `after_model` the answer has already been streamed.
    """

    def __init__(
        self, reranker: Reranker, *, threshold: float | None = None, fallback: str = FALLBACK
    ) -> None:
        super().__init__()
        check_gate(reranker, threshold)
        self._reranker = reranker
        self._threshold = threshold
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

    def _gate(self, request: ModelRequest, response: ModelResponse) -> _Gated:
        reply = next(message for message in response.result if isinstance(message, AIMessage))
        if reply.tool_calls and response.structured_response is None:
            return response
        # A structured answer may come as the arguments of a tool call.
        answer = json.dumps(reply.tool_calls[0]["args"]) if reply.tool_calls else as_candidate(reply)
        pick = self._reranker.check(
            as_question(request.messages), answer, context=[], threshold=self._threshold
        )
        metadata = {"grm_rerank": summary(pick)}
        if (passed := passed_text(pick)) is not None:
            if passed != pick.answer:
                reply.content = passed
            reply.response_metadata.update(metadata)
            return response
        fallback = AIMessage(self._fallback, response_metadata=metadata, usage_metadata=reply.usage_metadata)
        # An agent that is owed a structured answer would otherwise ask the model again, without end.
        return ExtendedModelResponse(ModelResponse([fallback]), Command(update={"jump_to": "end"}))
