"""What the adapters of all the frameworks share."""

from dataclasses import dataclass
from typing import Any

from grm_rerank import Pick, Reranker
from grm_rerank.gating import Unsupported, checked_unsupported, gated, summary
from grm_rerank.records import checked_threshold

FALLBACK = "I don't know."


@dataclass(frozen=True)
class Gate:
    """A reranker with a gate's settings."""

    reranker: Reranker
    threshold: float | None
    unsupported: Unsupported
    include_rejected: bool = False

    def __post_init__(self) -> None:
        """Refuse now what would otherwise show only at the first question, or never."""
        checked_unsupported(self.unsupported)
        checked_threshold(self.threshold)

    def check(self, question: Any, answer: Any, context: Any, *, divisible: bool = True) -> Pick:
        """No context is an empty one, which backs nothing. A structured answer is not `divisible`."""
        pick = self.reranker.check(question, answer, context=context or [], threshold=self.threshold)
        return gated(pick, self.unsupported if divisible else "refuse")

    def metadata(self, pick: Pick) -> dict[str, Any]:
        return {"grm_rerank": summary(pick, include_rejected=self.include_rejected)}
