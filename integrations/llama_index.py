"""LlamaIndex: a query engine that gates another's answers."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Generator, Iterable
from contextlib import aclosing, closing
from dataclasses import replace
from typing import Any

from grm_rerank.integrations import Gate, LogPath, OnVerdict

from grm_rerank import Correction, Pick, Reranker
from grm_rerank.adapting import FALLBACK, RETRIES, Draft, Unsupported, needs_extra, with_addresses

with needs_extra("llama-index"):
    from llama_index.core.base.base_query_engine import BaseQueryEngine
    from llama_index.core.base.response.schema import (
        RESPONSE_TYPE,
        AsyncStreamingResponse,
        PydanticResponse,
        Response,
        StreamingResponse,
    )
    from llama_index.core.llms import LLM, ChatMessage
    from llama_index.core.schema import MetadataMode, QueryBundle

__all__ = ["GatedQueryEngine"]


class GatedQueryEngine(BaseQueryEngine):
    """Gives `engine`'s response if its source nodes bear it out, and otherwise `fallback`.

    `metadata["grm_rerank"]` holds the pick, less the ranking. A stream is read to its end before it is judged,
    unless `thinking` is given and `unsupported` is not "refuse": then each sentence goes on as it is cleared.
    With "flag", the response goes on as it is, and `watcher` judges it afterwards, for `log` and `on_verdict`.
    """

    def __init__(
        self,
        engine: BaseQueryEngine,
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
        super().__init__(engine.callback_manager)
        self._engine = engine
        self._judge = Gate(
            reranker,
            threshold,
            _as_generator(second_opinion),
            log=log,
            on_verdict=on_verdict,
            unsupported=unsupported,
            include_rejected=include_rejected,
            fallback=fallback,
            retries=retries,
            thinking=thinking,
        )
        self.watcher = self._judge.watcher

    def _get_prompt_modules(self) -> dict[str, Any]:
        return {"engine": self._engine}

    def _query(self, query_bundle: QueryBundle) -> RESPONSE_TYPE:
        response = self._engine.query(query_bundle)
        if self._judge.only_flags:
            return self._watched(query_bundle, response)
        if not self._is_relayed(response):
            return self._gate(query_bundle, response)
        metadata: dict[str, Any] = {}

        def write(correction: Correction | None) -> Iterable[str]:
            written = self._engine.query(_corrected(query_bundle, correction)) if correction else response
            return written.response_gen if isinstance(written, StreamingResponse) else [_text(written)]

        def cleared() -> Generator[str, None, None]:
            with closing(self._judge.cleared(query_bundle.query_str, write, _passages(response))) as stream:
                for each in stream:
                    if isinstance(each, str):
                        yield each
                    else:
                        metadata.update(self._ending(response, each))

        gated = StreamingResponse(cleared(), response.source_nodes, metadata)
        return gated if self._streams(response) else gated.get_response()

    async def _aquery(self, query_bundle: QueryBundle) -> RESPONSE_TYPE:
        response = await self._engine.aquery(query_bundle)
        if self._judge.only_flags:
            return self._watched(query_bundle, response)
        if not self._is_relayed(response):
            if isinstance(response, AsyncStreamingResponse):
                with self._judge.reading_ahead(query_bundle.query_str, _passages(response)) as context:
                    response = await response.get_response()
                    await asyncio.to_thread(context.wait)
            return await asyncio.to_thread(self._gate, query_bundle, response)
        metadata: dict[str, Any] = {}

        async def write(correction: Correction | None) -> AsyncIterator[str]:
            written = (
                await self._engine.aquery(_corrected(query_bundle, correction)) if correction else response
            )
            if isinstance(written, AsyncStreamingResponse):
                async for piece in written.async_response_gen():
                    yield piece
            else:
                yield await asyncio.to_thread(_text, written)

        async def cleared() -> AsyncGenerator[str]:
            async with aclosing(
                self._judge.acleared(query_bundle.query_str, write, _passages(response))
            ) as stream:
                async for each in stream:
                    if isinstance(each, str):
                        yield each
                    else:
                        metadata.update(self._ending(response, each))

        gated = AsyncStreamingResponse(cleared(), response.source_nodes, metadata)
        return gated if self._streams(response) else await gated.get_response()

    def _watched(self, query: QueryBundle, response: RESPONSE_TYPE) -> RESPONSE_TYPE:
        """Pass the response on unchanged. A stream is judged as far as it was read, once its reader is done."""

        def watch(text: str) -> None:
            self._judge.watch(query.query_str, Draft(text), _passages(response))

        def passed_on(pieces: Iterable[str], text: str = "") -> Generator[str, None, None]:
            try:
                for piece in pieces:
                    text += piece
                    yield piece
            finally:
                watch(text)

        async def apassed_on(pieces: AsyncIterator[str], text: str = "") -> AsyncGenerator[str]:
            try:
                async for piece in pieces:
                    text += piece
                    yield piece
            finally:
                watch(text)

        if isinstance(response, StreamingResponse) and response.response_txt is None:
            response.response_gen = passed_on(response.response_gen)
        elif isinstance(response, AsyncStreamingResponse):
            return replace(response, response_gen=apassed_on(response.async_response_gen()))
        else:
            watch(_text(response))
        return response

    def _streams(self, response: RESPONSE_TYPE) -> bool:
        is_a_stream = isinstance(response, StreamingResponse | AsyncStreamingResponse)
        return (
            is_a_stream
            and self._judge.policy.unsupported != "refuse"
            and self._judge.policy.thinking is not None
        )

    def _is_relayed(self, response: RESPONSE_TYPE) -> bool:
        is_retried = self._judge.policy.unsupported == "retry" and not isinstance(response, PydanticResponse)
        return is_retried or self._streams(response)

    def _ending(self, response: RESPONSE_TYPE, pick: Pick | None) -> dict[str, Any]:
        return ((pick and response.metadata) or {}) | self._judge.metadata(pick)

    def _gate(self, query: QueryBundle, response: RESPONSE_TYPE) -> RESPONSE_TYPE:
        if isinstance(response, StreamingResponse):
            with self._judge.reading_ahead(query.query_str, _passages(response)) as context:
                response = response.get_response()
                context.wait()
        text, is_structured = _text(response), isinstance(response, PydanticResponse)
        outcome = self._judge.outcome(
            query.query_str, Draft(text), _passages(response), is_structured=is_structured
        )
        response.metadata = self._ending(response, outcome.pick)
        is_whole = outcome.pick and outcome.text == text
        return response if is_whole else Response(outcome.text, response.source_nodes, response.metadata)


def _as_generator(llm: Any) -> Any:
    if not isinstance(llm, LLM):
        return llm
    return lambda messages, _: [llm.chat([ChatMessage(**each) for each in messages]).message.content or ""]


def _text(response: RESPONSE_TYPE) -> str:
    whole = response.get_response() if isinstance(response, StreamingResponse) else response
    return str(whole) if getattr(whole, "response", None) else ""  # An empty one prints as "None".


def _passages(response: RESPONSE_TYPE) -> list[str]:
    """Give the passages as the LLM saw them, with the addresses that they came from."""
    return [
        with_addresses(node.get_content(MetadataMode.LLM), node.metadata) for node in response.source_nodes
    ]


def _corrected(query: QueryBundle, correction: Correction) -> QueryBundle:
    """Add the correction to the query, but keep retrieving by the original question."""
    return replace(
        query, query_str=correction.after(query.query_str), custom_embedding_strs=query.embedding_strs
    )
