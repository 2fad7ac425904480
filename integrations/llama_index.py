"""LlamaIndex: a query engine that gates another's answers."""

import asyncio
from typing import Any

from grm_rerank.integrations._shared import FALLBACK, Gate

from grm_rerank import Reranker
from grm_rerank.errors import needs_extra
from grm_rerank.gating import Unsupported, passed_text

with needs_extra("llama-index"):
    from llama_index.core.base.base_query_engine import BaseQueryEngine
    from llama_index.core.base.response.schema import (
        RESPONSE_TYPE,
        AsyncStreamingResponse,
        PydanticResponse,
        Response,
        StreamingResponse,
    )
    from llama_index.core.schema import MetadataMode, QueryBundle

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
        unsupported: Unsupported = "refuse",
        include_rejected: bool = False,
    ) -> None:
        super().__init__(engine.callback_manager)
        self._engine = engine
        self._judge = Gate(reranker, threshold, unsupported, include_rejected)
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
        passages = [
            node.get_content(MetadataMode.LLM) for node in response.source_nodes
        ]  # as the LLM saw them
        pick = self._judge.check(
            query.query_str, text, passages, divisible=not isinstance(response, PydanticResponse)
        )
        metadata = self._judge.metadata(pick)
        if (passed := passed_text(pick)) is None:
            return Response(self._fallback, response.source_nodes, metadata)
        response.metadata = (response.metadata or {}) | metadata
        if passed != text:
            return Response(passed, response.source_nodes, response.metadata)
        return response
