"""Whether a reranker beats what its user does now, and the paper's studies."""

from grm_rerank.evaluation.api import evaluate
from grm_rerank.evaluation.report import Report

__all__ = ["Report", "evaluate"]
