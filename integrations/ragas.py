"""A faithfulness metric for ragas."""

import math
from typing import Any

from grm_rerank.integrations import explained

from grm_rerank import Reranker
from grm_rerank.adapting import check_options, needs_extra

with needs_extra("ragas"):
    from ragas.dataset_schema import SingleTurnSample
    from ragas.metrics.base import MetricType, SingleTurnMetric
    from ragas.metrics.collections.base import BaseMetric
    from ragas.metrics.result import MetricResult


class SupportedShare(BaseMetric, SingleTurnMetric):  # type: ignore[misc]
    """The share of a response's claims that its contexts back. With no claim it is NaN, as in ragas's own.

    It is a `ragas.metrics.collections` metric, with `score`, `ascore` and their batches. It also works in `evaluate`.
    """

    def __init__(self, reranker: Reranker, *, claim_threshold: float | None = None) -> None:
        check_options(threshold=claim_threshold)
        columns = {MetricType.SINGLE_TURN: {"user_input", "response", "retrieved_contexts"}}
        SingleTurnMetric.__init__(self, _required_columns=columns)
        BaseMetric.__init__(self, name="supported_share")
        self.reranker, self.claim_threshold = reranker, claim_threshold

    def init(self, run_config: Any) -> None:
        """Do nothing, since the reranker is already loaded."""

    async def ascore(self, user_input: str, response: str, retrieved_contexts: list[str]) -> MetricResult:
        pick = await self.reranker.acheck(
            user_input, response, context=retrieved_contexts or [], threshold=self.claim_threshold
        )
        reason = explained(pick)
        return MetricResult(math.nan if pick.supported_share is None else pick.supported_share, reason)

    async def _single_turn_ascore(self, sample: SingleTurnSample, callbacks: Any) -> float:
        return float(await self.ascore(sample.user_input, sample.response, sample.retrieved_contexts))
