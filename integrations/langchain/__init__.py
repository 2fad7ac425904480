"""LangChain: pick among candidates, sample the best of n, gate answers in chains and agents, and guard tool calls."""

from grm_rerank.adapting import needs_extra

with needs_extra("langchain"):
    from grm_rerank.integrations.langchain.best_of_n import BestOfN
    from grm_rerank.integrations.langchain.guard import ToolGuardMiddleware
    from grm_rerank.integrations.langchain.middleware import AnswerGateMiddleware
    from grm_rerank.integrations.langchain.runnables import AnswerGate, AnswerPicker

__all__ = ["AnswerGate", "AnswerGateMiddleware", "AnswerPicker", "BestOfN", "ToolGuardMiddleware"]
