"""LangChain's values as ours."""

from collections.abc import Mapping
from typing import Any

from langchain_core.documents import Document
from langchain_core.messages import BaseMessage, convert_to_openai_messages
from langchain_core.runnables import RunnableConfig

from grm_rerank import InputError, Sample

# For a model call whose answer may yet be rejected: without callbacks, no stream hears of it. Give it to a
# RunnableLambda around the call, since a bound model takes its callbacks from the run that encloses it.
UNHEARD: RunnableConfig = {"callbacks": [], "tags": ["nostream"]}


def field(given: Any, name: str) -> Any:
    if not isinstance(given, Mapping) or name not in given:
        raise InputError(f"the input must be a dict with {name!r}")
    return given[name]


def as_question(question: Any) -> Any:
    return convert_to_openai_messages(question) if isinstance(question, list | tuple) else question


def as_candidate(candidate: Any) -> Any:
    if not isinstance(candidate, BaseMessage):
        return candidate
    metadata = candidate.response_metadata  # Each provider has its own name for being cut off.
    reasons = {str(metadata.get(name)).lower() for name in ("finish_reason", "stop_reason", "done_reason")}
    if reasons & {"content_filter", "content_filtered", "guardrail_intervened", "safety"}:
        return Sample(str(candidate.text), "content_filter")
    return Sample(str(candidate.text), "length" if reasons & {"length", "max_tokens"} else None)


def as_context(context: Any) -> Any:
    if isinstance(context, Document):
        return context.page_content
    return [as_context(passage) for passage in context] if isinstance(context, list | tuple) else context
