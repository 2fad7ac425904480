"""`pick` and `check` as steps of a chain."""

from collections.abc import AsyncIterator, Callable, Hashable, Iterator, Mapping
from contextlib import aclosing, closing
from dataclasses import replace
from functools import reduce
from itertools import chain
from operator import add
from typing import Any, TypeAlias

from grm_rerank.integrations import Gate, LogPath, OnVerdict
from grm_rerank.integrations.langchain.values import (
    ainvoked,
    as_candidate,
    as_chunk,
    as_context,
    as_draft,
    as_generator,
    as_question,
    astreamed,
    field,
    invoked,
    streamed,
)
from langchain_core.runnables import (
    AddableDict,
    Runnable,
    RunnableConfig,
    RunnableLambda,
    RunnablePassthrough,
    run_in_executor,
)

from grm_rerank import Correction, GrmError, InputError, Pick, Query, Reranker
from grm_rerank.adapting import FALLBACK, RETRIES, KeyName, Unsupported, check_options

_Given: TypeAlias = dict[str, Any]
_BEFORE_THE_ANSWER = {"question", "context"}


class AnswerPicker(Runnable[dict[str, Any], Pick]):
    """`{"question", "candidates", "context"}` -> `Pick`. A batch shares its forward passes.

    Candidates may be messages, and the context, which is optional, may be `Document`s.
    """

    def __init__(
        self,
        reranker: Reranker,
        *,
        threshold: float | None = None,
        key: Callable[[str], Hashable] | KeyName | None = None,
        task: str | None = None,
    ) -> None:
        check_options(threshold=threshold, key=key, task=task)
        self._terms: dict[str, Any] = {"threshold": threshold, "key": key, "task": task}
        self._reranker = reranker

    def invoke(self, input: dict[str, Any], config: RunnableConfig | None = None, **kwargs: Any) -> Pick:
        return self.batch([input], config)[0]

    async def ainvoke(
        self, input: dict[str, Any], config: RunnableConfig | None = None, **kwargs: Any
    ) -> Pick:
        return (await self.abatch([input], config))[0]

    def batch(
        self,
        inputs: list[dict[str, Any]],
        config: RunnableConfig | list[RunnableConfig] | None = None,
        *,
        return_exceptions: bool = False,
        **kwargs: Any,
    ) -> list[Pick]:
        return self._batch_with_config(self._pick_all, inputs, config, return_exceptions=return_exceptions)

    async def abatch(
        self,
        inputs: list[dict[str, Any]],
        config: RunnableConfig | list[RunnableConfig] | None = None,
        *,
        return_exceptions: bool = False,
        **kwargs: Any,
    ) -> list[Pick]:
        return await self._abatch_with_config(
            self._apick_all, inputs, config, return_exceptions=return_exceptions
        )

    def _pick_all(self, inputs: list[dict[str, Any]]) -> list[Exception | Pick]:
        return list(self._reranker.pick_many(map(_as_query, inputs), on_error="return", **self._terms))

    async def _apick_all(self, inputs: list[dict[str, Any]]) -> list[Exception | Pick]:
        return await self._reranker.apick_many(map(_as_query, inputs), on_error="return", **self._terms)


def _as_query(given: dict[str, Any]) -> Query | GrmError:
    try:
        candidates = field(given, "candidates")
        if isinstance(candidates, Mapping):
            candidates = {label: as_candidate(candidate) for label, candidate in candidates.items()}
        elif isinstance(candidates, list | tuple):
            candidates = [as_candidate(candidate) for candidate in candidates]
        question, context = as_question(field(given, "question")), as_context(given.get("context"))
        return Query(question=question, candidates=candidates, context=context, id=given.get("id"))
    except GrmError as error:
        return error


class AnswerGate(Runnable[_Given, str]):
    """`{"question", "answer", "context"}` -> the answer's text, or `fallback`. The context may be `Document`s.

    Unless `unsupported` is "refuse", a stream gets each sentence as it is cleared, once `thinking` is known.
    `on_verdict` is called with each whole `Pick`, rejected text included, and `log` is a file of them for
    `grm-rerank review`. With "flag", the answer goes on at once, and `watcher` judges it afterwards.
    """

    def __init__(
        self,
        reranker: Reranker,
        *,
        threshold: float | None = None,
        fallback: str = FALLBACK,
        unsupported: Unsupported = "refuse",
        on_verdict: OnVerdict = None,
        retries: int = RETRIES,
        thinking: bool | None = None,
        second_opinion: Any = None,
        log: LogPath = None,
    ) -> None:
        self._judge = Gate(
            reranker,
            threshold,
            as_generator(second_opinion),
            log=log,
            on_verdict=on_verdict,
            unsupported=unsupported,
            fallback=fallback,
            retries=retries,
            thinking=thinking,
        )
        self.watcher = self._judge.watcher

    def invoke(self, input: _Given, config: RunnableConfig | None = None, **kwargs: Any) -> str:
        self._check_it_need_not_retry()
        return self._call_with_config(self._gate, input, config)

    def transform(
        self, input: Iterator[_Given], config: RunnableConfig | None = None, **kwargs: Any
    ) -> Iterator[str]:
        self._check_it_need_not_retry()

        def gated(parts: Iterator[_Given]) -> Iterator[str]:
            given = AddableDict()
            for part in parts:
                given += _addable(part)
                yield from self._unheld(part)
                if self._can_begin(given):
                    pieces = chain([given["answer"]], (each["answer"] for each in parts if "answer" in each))
                    yield from self._cleared(given, lambda _: pieces)  # noqa: B023
                    return
                if self._can_read_ahead(given):
                    with self._judge.reading_ahead(*_asked(given)) as context:
                        given = reduce(add, map(_addable, parts), given)
                        context.wait()
            text = self._gate(given)
            if not self._judge.only_flags:
                yield text

        return self._transform_stream_with_config(input, gated, config)

    def atransform(
        self, input: AsyncIterator[_Given], config: RunnableConfig | None = None, **kwargs: Any
    ) -> AsyncIterator[str]:
        self._check_it_need_not_retry()

        async def gated(parts: AsyncIterator[_Given]) -> AsyncIterator[str]:
            async def pieces(_: _Given) -> AsyncIterator[Any]:
                yield given["answer"]
                async for part in parts:
                    if "answer" in part:
                        yield part["answer"]

            given = AddableDict()
            async for part in parts:
                given += _addable(part)
                for text in self._unheld(part):
                    yield text
                if self._can_begin(given):
                    async for text in self._acleared(given, pieces):
                        yield text
                    return
                if self._can_read_ahead(given):
                    with self._judge.reading_ahead(*_asked(given)) as context:
                        given = reduce(add, [_addable(each) async for each in parts], given)
                        await run_in_executor(None, context.wait)
            text = await run_in_executor(None, self._gate, given)
            if not self._judge.only_flags:
                yield text

        return self._atransform_stream_with_config(input, gated, config)

    def around(self, answerer: Runnable[_Given, Any]) -> Runnable[_Given, str]:
        """`{"question", "context"}` -> `answerer`'s gated answer, which no event stream sees before the gate."""
        if self._judge.only_flags:
            return RunnablePassthrough.assign(answer=answerer) | self
        is_held_whole = self._judge.policy.unsupported == "refuse"

        def gated(given: _Given) -> Iterator[str]:
            if is_held_whole:
                with self._judge.reading_ahead(*_asked(given)) as context:
                    answer = invoked(answerer.invoke, given)
                    context.wait()
                yield self._gate(given | {"answer": answer})
            else:
                yield from self._cleared(given, lambda asked: streamed(answerer, asked))

        async def agated(given: _Given) -> AsyncIterator[str]:
            if is_held_whole:
                with self._judge.reading_ahead(*_asked(given)) as context:
                    answer = await ainvoked(answerer.ainvoke, given)
                    await run_in_executor(None, context.wait)
                yield await run_in_executor(None, self._gate, given | {"answer": answer})
            else:
                async for text in self._acleared(given, lambda asked: astreamed(answerer, asked)):
                    yield text

        return RunnableLambda(gated, agated, name="AnswerGate")

    def _gate(self, given: _Given) -> str:
        question, context = _asked(given)
        draft = replace(as_draft(field(given, "answer")), calls=None)
        if not self._judge.only_flags:
            return self._judge.outcome(question, draft, context).text
        self._judge.watch(question, draft, context)
        return draft.text

    def _cleared(self, given: _Given, answer: Callable[[_Given], Iterator[Any]]) -> Iterator[str]:
        def write(correction: Correction | None) -> Iterator[Any]:
            yield from map(as_chunk, answer(_corrected(given, correction)))

        question, context = _asked(given)
        with closing(self._judge.cleared(question, write, context)) as stream:
            yield from (each for each in stream if isinstance(each, str))

    async def _acleared(
        self, given: _Given, answer: Callable[[_Given], AsyncIterator[Any]]
    ) -> AsyncIterator[str]:
        def write(correction: Correction | None) -> AsyncIterator[Any]:
            return (as_chunk(each) async for each in answer(_corrected(given, correction)))

        question, context = _asked(given)
        async with aclosing(self._judge.acleared(question, write, context)) as stream:
            async for each in stream:
                if isinstance(each, str):
                    yield each

    def _can_begin(self, given: _Given) -> bool:
        is_by_sentence = self._judge.policy.unsupported not in ("refuse", "flag")
        return is_by_sentence and given.keys() >= {"answer", *_BEFORE_THE_ANSWER}

    def _can_read_ahead(self, given: _Given) -> bool:
        return self._judge.policy.unsupported == "refuse" and given.keys() >= _BEFORE_THE_ANSWER

    def _unheld(self, part: _Given) -> list[str]:
        """With "flag", give each piece of the answer as it comes. Otherwise give nothing."""
        return [as_draft(part["answer"]).text] if self._judge.only_flags and "answer" in part else []

    def _check_it_need_not_retry(self) -> None:
        if self._judge.policy.unsupported == "retry":
            raise InputError('to "retry", the gate must call the model itself: use gate.around(answerer)')


def _asked(given: _Given) -> tuple[Any, Any]:
    return as_question(field(given, "question")), as_context(field(given, "context"))


def _addable(part: Any) -> AddableDict:
    if not isinstance(part, dict):
        raise InputError("the input must be a dict with 'question', 'answer' and 'context'")
    return AddableDict(part)


def _corrected(given: _Given, correction: Correction | None) -> _Given:
    if correction is None:
        return given
    question = given["question"]
    return given | {
        "question": correction.after(question)
        if isinstance(question, str)
        else [*question, *correction.messages]
    }
