"""A chat model that answers with the best of another's samples."""

from collections.abc import Callable, Hashable, Sequence
from functools import reduce
from typing import Any

from grm_rerank.integrations._shared import FALLBACK
from grm_rerank.integrations.langchain.values import UNHEARD, as_candidate, as_question
from langchain_core.language_models import BaseChatModel, LangSmithParams, LanguageModelInput
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.messages.ai import add_usage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.runnables import Runnable, RunnableLambda, run_in_executor
from pydantic import Field

from grm_rerank import Reranker
from grm_rerank.gating import passed_text, summary
from grm_rerank.text.keys import KeyName


class BestOfN(BaseChatModel):
    """Samples `llm` `n` times, and returns the best message, or `refusal` if the reranker abstains.

    `response_metadata["grm_rerank"]` holds the pick, less the ranking, and the usage is that of all the samples.
    If the first sample calls a tool, it is returned unscored.
    """

    llm: Runnable[LanguageModelInput, AIMessage]
    reranker: Reranker = Field(exclude=True)
    n: int = Field(default=8, ge=1, le=1000)
    threshold: float | None = Field(default=None, ge=0, le=1)
    key: Callable[[str], Hashable] | KeyName | None = None
    refusal: str = FALLBACK

    @property
    def _llm_type(self) -> str:
        return "grm-rerank-best-of-n"

    @property
    def _identifying_params(self) -> dict[str, Any]:
        return {"llm": repr(self.llm), "n": self.n, "threshold": self.threshold, "refusal": self.refusal}

    def _get_ls_params(self, stop: list[str] | None = None, **kwargs: Any) -> LangSmithParams:
        params = super()._get_ls_params(stop, **kwargs)
        params["ls_provider"] = "grm_rerank"
        params.setdefault("ls_model_name", f"best-of-{self.n}")
        return params

    def bind_tools(self, tools: Sequence[Any], **kwargs: Any) -> Runnable[LanguageModelInput, AIMessage]:
        llm: Any = self.llm
        return self.model_copy(update={"llm": llm.bind_tools(tools, **kwargs)}).bind()

    def _generate(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: Any = None,
        **kwargs: Any,
    ) -> ChatResult:
        # One call for each sample: `invoke` keeps a single generation, whatever `n` the provider was given.
        def sample(given: list[BaseMessage]) -> AIMessage:
            return self.llm.invoke(given, **_options(stop, kwargs))

        replies = RunnableLambda(sample).batch([messages] * self.n, UNHEARD)
        return self._best(messages, replies)

    async def _agenerate(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: Any = None,
        **kwargs: Any,
    ) -> ChatResult:
        async def sample(given: list[BaseMessage]) -> AIMessage:
            return await self.llm.ainvoke(given, **_options(stop, kwargs))

        replies: list[AIMessage] = await RunnableLambda(sample).abatch([messages] * self.n, UNHEARD)
        return await run_in_executor(None, self._best, messages, replies)

    def _best(self, messages: list[BaseMessage], replies: list[AIMessage]) -> ChatResult:
        best, metadata = replies[0], {}
        if not _calls_tools(best):
            answers = [reply for reply in replies if not _calls_tools(reply)]
            samples = [as_candidate(answer) for answer in answers]
            pick = self.reranker.answer(
                as_question(messages),
                lambda *_: samples,
                n=len(samples),
                threshold=self.threshold,
                key=self.key,
            )
            best = AIMessage(self.refusal) if pick.index is None else answers[pick.index]
            metadata = {"grm_rerank": summary(pick)}
            if pick and pick.threshold is not None and (passed := passed_text(pick)) != pick.answer:
                best = best.model_copy(update={"content": passed})
        usages = [reply.usage_metadata for reply in replies if reply.usage_metadata]
        update = {
            "response_metadata": best.response_metadata | metadata,
            "usage_metadata": reduce(add_usage, usages) if usages else None,
        }
        return ChatResult(generations=[ChatGeneration(message=best.model_copy(update=update))])


def _options(stop: list[str] | None, others: dict[str, Any]) -> dict[str, Any]:
    """An absent `stop` must not override one that is bound to the inner model."""
    return others | {"stop": stop} if stop else others


def _calls_tools(reply: AIMessage) -> bool:
    return bool(reply.tool_calls or reply.invalid_tool_calls)
