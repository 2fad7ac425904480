"""Several samples from a chat model, of which no stream or callback hears."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import copy_context
from typing import Any, TypeAlias

from grm_rerank.integrations.langchain.unheard import UNHEARD
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.globals import get_llm_cache
from langchain_core.language_models import BaseChatModel, LanguageModelInput
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.runnables import Runnable, RunnableBinding, RunnableLambda

Chat: TypeAlias = Runnable[LanguageModelInput, AIMessage]
Sampled: TypeAlias = AIMessage | Exception


def draw(llm: Chat, messages: list[BaseMessage], numbers: Sequence[int]) -> list[Sampled]:
    """One call for each sample: `invoke` keeps a single generation, whatever `n` the provider was given."""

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
    """With a fixed seed or a cache, every sample would be the same."""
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
    """`get_usage_metadata_callback` and its kin hear every call, and would count the samples and then their sum."""
    ambient = [
        variable for variable, value in copy_context().items() if isinstance(value, BaseCallbackHandler)
    ]
    tokens = [variable.set(None) for variable in ambient]
    try:
        yield
    finally:
        for token in tokens:
            token.var.reset(token)
