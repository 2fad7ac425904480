"""What the adapters of all the frameworks share."""

from grm_rerank import Reranker
from grm_rerank.gating import require_threshold
from grm_rerank.records import checked_threshold

FALLBACK = "I don't know."


def check_gate(reranker: Reranker, threshold: float | None) -> None:
    """Refuse now what would otherwise show only at the first question, or never."""
    if checked_threshold(threshold) is None:
        require_threshold(reranker.direction)
