"""A chat model that answers with the best of another's samples."""

import json
from collections.abc import Callable, Hashable, Sequence
from functools import reduce
from typing import Any, Self

from grm_rerank.integrations.langchain.sampling import Outcome, adraw, draw, is_greedy
from grm_rerank.integrations.langchain.values import (
    as_calls,
    as_candidate,
    as_judged,
    as_question,
    as_tools,
    bare,
    ending,
    refuses,
    saying,
)
from langchain_core.language_models import BaseChatModel, LangSmithParams, LanguageModelInput
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.messages.ai import add_usage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.runnables import Runnable, RunnableBinding, run_in_executor
from pydantic import Field, PrivateAttr

from grm_rerank import Pick, Reranker, Sample
from grm_rerank.adapting import (
    FALLBACK,
    Key,
    KeyName,
    claimless_majority,
    final_answer,
    in_a_chat,
    is_gated,
    pick_call,
    pick_sample,
    samples_wanted,
    summary,
)


class BestOfN(BaseChatModel):
    """Samples `llm` `n` times, and returns the best message, or `refusal` if the reranker abstains.

    `response_metadata["grm_rerank"]` holds the pick, less the ranking, and the usage is that of all the samples.
    With `stop_early` it draws in rounds, and stops short of `n` once one answer is well ahead. With tools, it
    chooses among the sampled calls, and between calling and answering.
    """

    llm: Runnable[LanguageModelInput, AIMessage]
    reranker: Reranker = Field(exclude=True)
    n: int = Field(default=8, ge=1, le=1000)
    threshold: float | None = Field(default=None, ge=0, le=1)
    key: Callable[[str], Hashable] | KeyName | None = None
    refusal: str = FALLBACK
    stop_early: bool = False
    _structured: bool = PrivateAttr(default=False)  # The arguments of a tool call are the answer.
    _tools: list[dict[str, Any]] | None = PrivateAttr(default=None)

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
        bound = self.model_copy(update={"llm": llm.bind_tools(tools, **kwargs)})
        bound._tools = as_tools(tools)
        return bound.bind()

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
        best, outcomes = self._with_options(stop, kwargs), list[Outcome]()
        while numbers := best._next_numbers(messages, outcomes):
            outcomes += draw(best.llm, messages, numbers)
        return best._result(messages, outcomes)

    async def _agenerate(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: Any = None,
        **kwargs: Any,
    ) -> ChatResult:
        best, outcomes = self._with_options(stop, kwargs), list[Outcome]()
        while numbers := await run_in_executor(None, best._next_numbers, messages, outcomes):
            outcomes += await adraw(best.llm, messages, numbers)
        return await run_in_executor(None, best._result, messages, outcomes)

    def _with_options(self, stop: list[str] | None, others: dict[str, Any]) -> Self:
        """A copy for one call. An absent `stop` must not override one that is bound to the inner model."""
        options = others | {"stop": stop} if stop else others
        copy = self.model_copy(update={"llm": self.llm.bind(**options)} if options else None)
        if "tools" in options:  # They replace those of `bind_tools`.
            copy._tools = None
        return copy

    def _next_numbers(self, messages: list[BaseMessage], outcomes: list[Outcome]) -> range:
        """Those of the samples to draw next. Copies of one greedy sample would be no votes."""
        n = 1 if is_greedy(self.llm) else self.n
        wanted = self._wanted(messages, _replies(outcomes) if outcomes else []) if self.stop_early else n
        return range(len(outcomes), min(n, len(outcomes) + wanted))

    def _wanted(self, messages: list[BaseMessage], replies: list[AIMessage]) -> int:
        samples = list(map(self._sample, replies))
        return samples_wanted(
            self.reranker, as_question(messages), samples, self.n, key=self._key, tools=self._offered
        )

    def _result(self, messages: list[BaseMessage], outcomes: list[Outcome]) -> ChatResult:
        replies = _replies(outcomes)
        answers = [reply for reply in replies if not self._calls_tools(reply)]
        best = self._best_call(messages, replies) if len(answers) < len(replies) else None
        best = best or self._best(messages, answers)
        usages = [reply.usage_metadata for reply in replies if reply.usage_metadata]
        best = best.model_copy(update={"usage_metadata": reduce(add_usage, usages) if usages else None})
        return ChatResult(generations=[ChatGeneration(message=best)])

    def _best_call(self, messages: list[BaseMessage], replies: list[AIMessage]) -> AIMessage | None:
        """None if to answer is better than to call."""
        if all(each["role"] != "user" for each in as_question(messages)):  # There is no request to judge by.
            return next(filter(self._calls_tools, replies))
        samples = list(map(self._sample, replies))
        pick = pick_call(
            self.reranker, as_question(messages), samples, tools=self._offered, threshold=self.threshold
        )
        best = replies[pick.ranking[0].index if pick.ranking else 0]
        if not self._calls_tools(best):
            return None
        if not pick:
            return _with_verdict(bare(self.refusal, best), pick)
        if not is_gated(self.reranker, as_question(messages)):
            return _with_verdict(
                best if pick.threshold is None else saying(best, final_answer(best.text)), pick
            )
        # The call goes on, and the text beside it only if it passes.
        beside = self._pick(messages, [as_candidate(best)]) if best.text.strip() else None
        return _with_verdict(as_judged(best, beside), pick if beside is None else beside)

    def _best(self, messages: list[BaseMessage], answers: list[AIMessage]) -> AIMessage:
        # The certificate is for the stopping rule, and not for running out of samples.
        by_the_rule = self.stop_early and not self._wanted(messages, answers)
        terms = {"key": self._key, "stopped_short_of": self.n if by_the_rule else None}
        pick = self._pick(messages, list(map(self._sample, answers)), **terms)
        if claimless := [answers[index] for index in claimless_majority(pick)]:
            answers, pick = claimless, self._pick(messages, list(map(self._sample, claimless)), **terms)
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

    def _pick(self, messages: list[BaseMessage], samples: list[Sample], **terms: Any) -> Pick:
        pick = pick_sample(self.reranker, as_question(messages), samples, threshold=self.threshold, **terms)
        return pick if self._structured else in_a_chat(pick)

    @property
    def _offered(self) -> list[dict[str, Any]] | None:
        bound = self.llm.kwargs.get("tools") if isinstance(self.llm, RunnableBinding) else None
        return None if self._structured else self._tools or (as_tools(bound) if bound else None)

    def _sample(self, reply: AIMessage) -> Sample:
        if not self._structured:
            return Sample(as_calls(reply) or str(reply.text), ending(reply))
        calls = reply.tool_calls
        return Sample(json.dumps(calls[0]["args"], ensure_ascii=False) if calls else "", ending(reply))

    def _calls_tools(self, reply: AIMessage) -> bool:
        return bool(as_calls(reply)) and not self._structured

    @property
    def _key(self) -> Key:
        """The user's own direction keeps the key that it was certified with."""
        return self.key or ("json" if self._structured and self.reranker.task else None)


def _with_verdict(message: AIMessage, pick: Pick) -> AIMessage:
    metadata = message.response_metadata | {"grm_rerank": summary(pick)}
    return message.model_copy(update={"response_metadata": metadata})


def _replies(outcomes: list[Outcome]) -> list[AIMessage]:
    """A failed sample fails the call only if there is no other."""
    replies = [each for each in outcomes if not isinstance(each, Exception)]
    if not replies:
        raise next(each for each in outcomes if isinstance(each, Exception))
    return replies
