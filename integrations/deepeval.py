"""A faithfulness metric for deepeval."""

from typing import Any

from grm_rerank.integrations import explained

from grm_rerank import InputError, Pick, Reranker
from grm_rerank.adapting import check_options, identity_of, needs_extra

with needs_extra("deepeval"):
    from deepeval.errors import MissingTestCaseParamsError
    from deepeval.metrics import BaseMetric
    from deepeval.test_case import LLMTestCase


class _MissingFieldsError(InputError, MissingTestCaseParamsError):  # type: ignore[misc]
    """deepeval's `skip_on_missing_params` skips a case only for its own error."""


class SupportedShare(BaseMetric):  # type: ignore[misc]
    """The share of `actual_output`'s claims that `retrieval_context` backs. With no claim it is 1.

    A test passes at a share of `threshold`, and a claim is backed at a probability of `claim_threshold`.
    """

    def __init__(
        self, reranker: Reranker, threshold: float | None = 1.0, claim_threshold: float | None = None
    ) -> None:
        check_options(threshold=threshold)
        check_options(threshold=claim_threshold)
        # deepeval copies a metric by reading the attributes that have the names of its arguments.
        self.reranker, self.threshold, self.claim_threshold = reranker, threshold, claim_threshold
        # deepeval caches results by this name.
        self.evaluation_model = f"grm-rerank {identity_of(reranker)}, claims at {claim_threshold}"

    @property
    def __name__(self) -> str:
        return "Supported Share"

    def measure(self, test_case: LLMTestCase, *_: Any, **__: Any) -> float:
        return self._noted(self.reranker.check(**self._arguments(test_case)))

    async def a_measure(self, test_case: LLMTestCase, *_: Any, **__: Any) -> float:
        return self._noted(await self.reranker.acheck(**self._arguments(test_case)))

    def _arguments(self, case: LLMTestCase) -> dict[str, Any]:
        if case.actual_output is None or case.retrieval_context is None:
            raise _MissingFieldsError("the test case needs an actual_output and a retrieval_context")
        return {
            "question": case.input,
            "answer": case.actual_output,
            "context": [each if isinstance(each, str) else each.context for each in case.retrieval_context],
            "threshold": self.claim_threshold,
        }

    def _noted(self, pick: Pick) -> float:
        self.reason = explained(pick)
        self.score = 1.0 if pick.supported_share is None else pick.supported_share
        self.is_successful()
        return self.score
