"""A chat model that answers with the best of another's samples."""

import json
from collections.abc import Callable, Hashable, Sequence
from functools import reduce
from typing import Any

from grm_rerank.integrations._shared import FALLBACK
from grm_rerank.integrations.langchain.sampling import Chat, Outcome, adraw, draw, is_greedy
from grm_rerank.integrations.langchain.values import as_judged, as_question, bare, ending, refuses
from langchain_core.language_models import BaseChatModel, LangSmithParams, LanguageModelInput
from langchain_core.messages import AIMessage, BaseMessage, HumanMessage
from langchain_core.messages.ai import add_usage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.runnables import Runnable, run_in_executor
from pydantic import Field, PrivateAttr

from grm_rerank import InputError, Pick, Reranker, Sample
from grm_rerank.gating import in_a_chat, summary
from grm_rerank.generators.rounds import next_round
from grm_rerank.pipeline.route import Terms
from grm_rerank.records import Prompt, message_has_more_than_text
from grm_rerank.text.keys import Key, KeyName
from grm_rerank.text.turns import asks_nothing


class BestOfN(BaseChatModel):
    """Samples `llm` `n` times, and returns the best message, or `refusal` if the reranker abstains.

    `response_metadata["grm_rerank"]` holds the pick, less the ranking, and the usage is that of all the samples.
    With `stop_early` it draws in rounds, and stops short of `n` once one answer is well ahead. The first sample
    is returned unscored if it calls a tool, or if the user's turn asks nothing, unless a gate is judging.
    """

    llm: Runnable[LanguageModelInput, AIMessage]
    reranker: Reranker = Field(exclude=True)
    n: int = Field(default=8, ge=1, le=1000)
    threshold: float | None = Field(default=None, ge=0, le=1)
    key: Callable[[str], Hashable] | KeyName | None = None
    refusal: str = FALLBACK
    stop_early: bool = False
    _structured: bool = PrivateAttr(default=False)  # The arguments of a tool call are the answer.

    @property
    def _llm_type(self) -> str:
        return "grm-rerank-best-of-n"

    @property
    def _identifying_params(self) -> dict[str, Any]:
        settings = {name: getattr(self, name) for name in ("n", "threshold", "refusal", "stop_early")}
        return {"llm": repr(self.llm), **settings}

    def _get_ls_params(self, stop: list[str] | None = None, **kwargs: Any) -> LangSmithParams:
        params = super()._get_ls_params(stop, **kwargs)
        params["ls_provider"] = "grm_rerank"
        params.setdefault("ls_model_name", f"best-of-{self.n}")
        return params

    def bind_tools(self, tools: Sequence[Any], **kwargs: Any) -> Runnable[LanguageModelInput, AIMessage]:
        llm: Any = self.llm
        return self.model_copy(update={"llm": llm.bind_tools(tools, **kwargs)}).bind()

    def with_structured_output(
        self, schema: dict[str, Any] | type, *, include_raw: bool = False, **kwargs: Any
    ) -> Runnable[LanguageModelInput, Any]:
        """The best of `n` structured answers, or None if the reranker abstains."""
        structured = self.model_copy()
        structured._structured = True
        return BaseChatModel.with_structured_output(structured, schema, include_raw=include_raw, **kwargs)

    def _generate(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: Any = None,
        **kwargs: Any,
    ) -> ChatResult:
        llm = self._with_options(stop, kwargs)
        outcomes: list[Outcome] = []
        while numbers := self._next_numbers(llm, messages, outcomes):
            outcomes += draw(llm, messages, numbers)
        return self._result(messages, outcomes)

    async def _agenerate(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: Any = None,
        **kwargs: Any,
    ) -> ChatResult:
        llm = self._with_options(stop, kwargs)
        outcomes: list[Outcome] = []
        while numbers := await run_in_executor(None, self._next_numbers, llm, messages, outcomes):
            outcomes += await adraw(llm, messages, numbers)
        return await run_in_executor(None, self._result, messages, outcomes)

    def _with_options(self, stop: list[str] | None, others: dict[str, Any]) -> Chat:
        """An absent `stop` must not override one that is bound to the inner model."""
        options = others | {"stop": stop} if stop else others
        return self.llm.bind(**options) if options else self.llm

    def _next_numbers(self, llm: Chat, messages: list[BaseMessage], outcomes: list[Outcome]) -> range:
        """Those of the samples to draw next. Copies of one greedy sample would be no votes."""
        n = 1 if is_greedy(llm) or (_is_idle(messages) and not self._is_gate(messages)) else self.n
        replies = _replies(outcomes) if outcomes else []
        if replies and self._calls_tools(replies[0]):
            return range(0)
        wanted = self._wanted(messages, replies) if self.stop_early else n
        return range(len(outcomes), min(n, len(outcomes) + wanted))

    def _wanted(self, messages: list[BaseMessage], replies: list[AIMessage]) -> int:
        samples = [self._sample(reply) for reply in replies if not self._calls_tools(reply)]
        key = self.reranker.pipeline.stopping_key(Terms(key=self._key))
        return next_round(Prompt(question=as_question(messages)), samples, self.n, key)

    def _result(self, messages: list[BaseMessage], outcomes: list[Outcome]) -> ChatResult:
        replies = _replies(outcomes)
        best = replies[0]
        if self._calls_tools(best):
            best = self._beside_a_call(messages, best) if self._is_gate(messages) else best
        elif not _is_idle(messages) or self._is_gate(messages):
            best = self._best(messages, [reply for reply in replies if not self._calls_tools(reply)])
        usages = [reply.usage_metadata for reply in replies if reply.usage_metadata]
        best = best.model_copy(update={"usage_metadata": reduce(add_usage, usages) if usages else None})
        return ChatResult(generations=[ChatGeneration(message=best)])

    def _best(self, messages: list[BaseMessage], answers: list[AIMessage]) -> AIMessage:
        # The certificate is for the stopping rule, and not for running out of samples.
        by_the_rule = self.stop_early and not self._wanted(messages, answers)
        terms = Terms("samples", self.threshold, self._key, stopped_short_of=self.n if by_the_rule else None)
        pick = self._pick(messages, answers, terms)
        if pick.reason == "no_candidate" and any(map(refuses, answers)):
            pick = pick.model_copy(update={"reason": "refusal"})
        best = (
            bare(self.refusal, answers[0])
            if pick.index is None
            else answers[pick.index]
            if pick.threshold is None
            else as_judged(answers[pick.index], None if self._structured else pick)
        )
        return _with_verdict(best, pick)

    def _beside_a_call(self, messages: list[BaseMessage], reply: AIMessage) -> AIMessage:
        """The call goes on, and the text beside it only if it passes."""
        if not reply.text.strip():
            return as_judged(reply, None)
        pick = self._pick(messages, [reply], Terms("samples", self.threshold))
        return _with_verdict(as_judged(reply, pick), pick)

    def _pick(self, messages: list[BaseMessage], answers: list[AIMessage], terms: Terms) -> Pick:
        query = Prompt(question=as_question(messages)).answered_by([self._sample(each) for each in answers])
        pick = self.reranker.pipeline.pick(query, terms)
        return pick if self._structured else in_a_chat(pick)

    def _is_gate(self, messages: list[BaseMessage]) -> bool:
        try:
            query = Prompt(question=as_question(messages)).answered_by()
        except InputError:  # A chat with no question can still call a tool.
            return False
        return self.reranker.pipeline.route(query, Terms("samples")).is_gate

    def _sample(self, reply: AIMessage) -> Sample:
        if not self._structured:
            return Sample(str(reply.text), ending(reply))
        calls = reply.tool_calls
        return Sample(json.dumps(calls[0]["args"], ensure_ascii=False) if calls else "", ending(reply))

    def _calls_tools(self, reply: AIMessage) -> bool:
        calls = reply.tool_calls or reply.invalid_tool_calls or reply.additional_kwargs.get("function_call")
        return bool(calls) and not self._structured

    @property
    def _key(self) -> Key:
        """The user's own direction keeps the key that it was certified with."""
        is_a_task = isinstance(self.reranker.pipeline.default, str)
        return self.key or ("json" if self._structured and is_a_task else None)


def _with_verdict(message: AIMessage, pick: Pick) -> AIMessage:
    metadata = message.response_metadata | {"grm_rerank": summary(pick)}
    return message.model_copy(update={"response_metadata": metadata})


def _replies(outcomes: list[Outcome]) -> list[AIMessage]:
    """A failed sample fails the call only if there is no other."""
    replies = [each for each in outcomes if not isinstance(each, Exception)]
    if not replies:
        raise next(each for each in outcomes if isinstance(each, Exception))
    return replies


def _is_idle(messages: list[BaseMessage]) -> bool:
    if not (messages and isinstance(last := messages[-1], HumanMessage) and asks_nothing(str(last.text))):
        return False
    return not any(map(message_has_more_than_text, as_question([last])))
