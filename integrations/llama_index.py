"""LlamaIndex: a query engine that gates another's answers."""

import asyncio
from typing import Any

from grm_rerank.integrations._shared import FALLBACK, check_gate

from grm_rerank import Reranker
from grm_rerank.errors import needs_extra
from grm_rerank.gating import passed_text, summary

with needs_extra("llama-index"):
    from llama_index.core.base.base_query_engine import BaseQueryEngine
    from llama_index.core.base.response.schema import (
        RESPONSE_TYPE,
        AsyncStreamingResponse,
        Response,
        StreamingResponse,
    )
    from llama_index.core.schema import QueryBundle

__all__ = ["GatedQueryEngine"]


class GatedQueryEngine(BaseQueryEngine):
    """Gives `engine`'s response if its source nodes bear it out, and else `fallback`.

    `metadata["grm_rerank"]` holds the pick, less the ranking. A stream is read to its end before it is judged.
    """

    def __init__(
        self,
        engine: BaseQueryEngine,
        reranker: Reranker,
        *,
        threshold: float | None = None,
        fallback: str = FALLBACK,
    ) -> None:
        check_gate(reranker, threshold)
        super().__init__(engine.callback_manager)
        self._engine = engine
        self._reranker = reranker
        self._threshold = threshold
        self._fallback = fallback

    def _get_prompt_modules(self) -> dict[str, Any]:
        return {"engine": self._engine}

    def _query(self, query_bundle: QueryBundle) -> RESPONSE_TYPE:
        return self._gate(query_bundle, self._engine.query(query_bundle))

    async def _aquery(self, query_bundle: QueryBundle) -> RESPONSE_TYPE:
        response = await self._engine.aquery(query_bundle)
        if isinstance(response, AsyncStreamingResponse):
            response = await response.get_response()
        return await asyncio.to_thread(self._gate, query_bundle, response)

    def _gate(self, query: QueryBundle, response: RESPONSE_TYPE) -> RESPONSE_TYPE:
        if isinstance(response, StreamingResponse):
            response = response.get_response()
        text = str(response) if getattr(response, "response", None) else ""  # An empty one prints as "None".
        passages = [node.get_content() for node in response.source_nodes]
        pick = self._reranker.check(query.query_str, text, context=passages, threshold=self._threshold)
        metadata = {"grm_rerank": summary(pick)}
        if (passed := passed_text(pick)) is None:
            return Response(self._fallback, response.source_nodes, metadata)
        response.metadata = (response.metadata or {}) | metadata
        if passed != text:
            return Response(passed, response.source_nodes, response.metadata)
        return response
