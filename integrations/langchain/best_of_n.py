"""A chat model that answers with the best of another's samples."""

import json
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import copy_context
from functools import reduce
from typing import Any, Self, TypeAlias

from grm_rerank.integrations.langchain.values import (
    UNHEARD,
    as_draft,
    as_generator,
    as_question,
    as_tools,
    bare,
    saying,
)
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.globals import get_llm_cache
from langchain_core.language_models import BaseChatModel, LangSmithParams, LanguageModelInput
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.messages.ai import add_usage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.runnables import Runnable, RunnableBinding, RunnableLambda
from pydantic import Field, PrivateAttr

from grm_rerank import Reranker
from grm_rerank.adapting import FALLBACK, Draft, Draw, KeyName, Outcome, Policy, Terms, areply, reply, summary

Chat: TypeAlias = Runnable[LanguageModelInput, AIMessage]
Sampled: TypeAlias = AIMessage | Exception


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
    second_opinion: Any = Field(default=None, exclude=True)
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
        """Give a runnable that returns the best of `n` structured answers, or None if the reranker abstains."""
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
        best, replies = self._with_options(stop, kwargs), list[AIMessage]()

        def drafts(asked: Draw) -> list[Draft]:
            return best._added(replies, draw(best.llm, messages, _numbers(asked)))

        if not _has_a_request(messages) and drafts(Draw(1))[0].calls:
            return _result(replies[0], replies)
        outcome = reply(best.reranker, best._policy, as_question(messages), drafts, tools=best._offered)
        return _result(best._message(outcome, replies), replies)

    async def _agenerate(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: Any = None,
        **kwargs: Any,
    ) -> ChatResult:
        best, replies = self._with_options(stop, kwargs), list[AIMessage]()

        async def drafts(asked: Draw) -> list[Draft]:
            return best._added(replies, await adraw(best.llm, messages, _numbers(asked)))

        if not _has_a_request(messages) and (await drafts(Draw(1)))[0].calls:
            return _result(replies[0], replies)
        outcome = await areply(
            best.reranker, best._policy, as_question(messages), drafts, tools=best._offered
        )
        return _result(best._message(outcome, replies), replies)

    def _with_options(self, stop: list[str] | None, others: dict[str, Any]) -> Self:
        """Make a copy for one call. An absent `stop` must not override one that is bound to the inner model."""
        options = others | {"stop": stop} if stop else others
        copy = self.model_copy(update={"llm": self.llm.bind(**options)} if options else None)
        if "tools" in options:  # They replace those of `bind_tools`.
            copy._tools = None
        return copy

    @property
    def _policy(self) -> Policy:
        # The user's own direction keeps the key that it was certified with.
        key = self.key or ("json" if self._structured and self.reranker.task else None)
        n = 1 if is_greedy(self.llm) else self.n  # Identical samples are not independent votes.
        terms = Terms(
            "samples",
            self.threshold,
            key,
            must_be_backed=True,
            second_opinion=as_generator(self.second_opinion),
        )
        return Policy(terms, n, self.stop_early, fallback=self.refusal)

    @property
    def _offered(self) -> list[dict[str, Any]] | None:
        bound = self.llm.kwargs.get("tools") if isinstance(self.llm, RunnableBinding) else None
        return None if self._structured else self._tools or (as_tools(bound) if bound else None)

    def _added(self, replies: list[AIMessage], sampled: list[Sampled]) -> list[Draft]:
        """Add the new samples to `replies`, and give their drafts. Fail only if no sample has succeeded."""
        new = [each for each in sampled if not isinstance(each, Exception)]
        replies += new
        if not replies:
            raise next(each for each in sampled if isinstance(each, Exception))
        return list(map(self._draft, new))

    def _draft(self, message: AIMessage) -> Draft:
        draft, calls = as_draft(message), message.tool_calls
        if not self._structured or draft.finish_reason == "refusal":
            return draft
        return Draft(json.dumps(calls[0]["args"], ensure_ascii=False) if calls else "", draft.finish_reason)

    def _message(self, outcome: Outcome, replies: list[AIMessage]) -> AIMessage:
        assert outcome.pick is not None  # This policy judges calls too, so there is always a pick.
        best = replies[outcome.source or 0]
        if outcome.source is None or outcome.is_a_refusal:
            best = bare(outcome.text, best)
        elif not outcome.is_untouched:
            best = saying(best, "" if self._structured else outcome.text)
        metadata = best.response_metadata | {"grm_rerank": summary(outcome.pick)}
        return best.model_copy(update={"response_metadata": metadata})


def _numbers(asked: Draw) -> range:
    return range(asked.drawn, asked.drawn + asked.wanted)


def _has_a_request(messages: list[BaseMessage]) -> bool:
    """Whether there is a user's message. Without one, no call can be chosen and no text can be judged."""
    return any(each["role"] == "user" for each in as_question(messages))


def _result(best: AIMessage, replies: list[AIMessage]) -> ChatResult:
    usages = [each.usage_metadata for each in replies if each.usage_metadata]
    best = best.model_copy(update={"usage_metadata": reduce(add_usage, usages) if usages else None})
    return ChatResult(generations=[ChatGeneration(message=best)])


def draw(llm: Chat, messages: list[BaseMessage], numbers: Sequence[int]) -> list[Sampled]:
    """Make one call for each sample, since `invoke` keeps a single generation, whatever `n` the provider was given."""

    def sample(number: int) -> Sampled:
        return _moved_on(llm, number).invoke(messages)

    with _without_ambient_callbacks():
        return RunnableLambda(sample).batch(list(numbers), UNHEARD, return_exceptions=True)


async def adraw(llm: Chat, messages: list[BaseMessage], numbers: Sequence[int]) -> list[Sampled]:
    async def sample(number: int) -> Sampled:
        return await _moved_on(llm, number).ainvoke(messages)

    with _without_ambient_callbacks():
        sampled: list[Sampled] = await RunnableLambda(sample).abatch(
            list(numbers), UNHEARD, return_exceptions=True
        )
    return sampled


def is_greedy(llm: Any) -> bool:
    if isinstance(llm, RunnableBinding):
        return bool(llm.kwargs["temperature"] == 0) if "temperature" in llm.kwargs else is_greedy(llm.bound)
    return bool(getattr(llm, "temperature", None) == 0)


def _moved_on(llm: Chat, drawn: int) -> Chat:
    """Shift the model's seed and turn off its cache, either of which would make every sample the same."""
    if isinstance(llm, RunnableBinding):
        later = llm.model_copy(update={"bound": _moved_on(llm.bound, drawn)})
        return later.bind(seed=seed + drawn) if isinstance(seed := llm.kwargs.get("seed"), int) else later
    if not isinstance(llm, BaseChatModel):
        return llm
    changes: dict[str, Any] = {"cache": False} if llm.cache or get_llm_cache() else {}
    if isinstance(seed := getattr(llm, "seed", None), int):
        changes["seed"] = seed + drawn
    return llm.model_copy(update=changes) if changes else llm


@contextmanager
def _without_ambient_callbacks() -> Iterator[None]:
    """Mute callbacks like `get_usage_metadata_callback`, which would count the samples and then their sum."""
    ambient = [
        variable for variable, value in copy_context().items() if isinstance(value, BaseCallbackHandler)
    ]
    tokens = [variable.set(None) for variable in ambient]
    try:
        yield
    finally:
        for token in tokens:
            token.var.reset(token)
