"""Convert LangChain's values to ours, and call its models so that no stream or callback sees the call."""

from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping, Sequence
from typing import Any

from langchain_core.documents import Document
from langchain_core.messages import AIMessage, BaseMessage, convert_to_openai_messages
from langchain_core.runnables import Runnable, RunnableConfig, RunnableLambda
from langchain_core.utils.function_calling import convert_to_openai_tool

from grm_rerank import Chunk, InputError, Sample
from grm_rerank.adapting import Draft, as_json, calls_of, is_for_the_provider, with_addresses

# Each provider has its own names for why a reply ended.
ENDING_FIELDS = ("finish_reason", "stop_reason", "stopReason", "done_reason")
_CUT_OFF = {"length", "max_tokens", "max_output_tokens", "model_length", "model_context_window_exceeded"}
_FILTERED = {"content_filter", "content_filtered", "guardrail_intervened", "refusal"} | (
    {"safety", "recitation", "blocklist", "prohibited_content", "spii"}  # Gemini's
)

_CALL_FIELDS = ("tool_calls", "function_call", "parsed")
_CALL_PARTS = ("tool_use", "tool_call", "function_call")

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
    return Sample(str(candidate.text), ending(candidate))


def as_draft(answer: Any) -> Draft:
    if not isinstance(answer, AIMessage):
        sample = as_candidate(answer)
        sample = sample if isinstance(sample, Sample) else Sample(sample)
        return Draft(sample.text, sample.finish_reason)
    if refuses(answer):  # Any text besides the refusal is what the provider stopped as unsafe.
        return Draft(_refusal(answer), "refusal")
    return Draft(str(answer.text), ending(answer), as_calls(answer), as_chunk(answer).reasons_apart)


def as_generator(model: Any) -> Any:
    """Make a runnable into a generator. Its calls are hidden from streams, as they quote text that may be rejected."""
    if not isinstance(model, Runnable):
        return model

    def generator(messages: list[dict[str, Any]], _: int) -> list[Sample]:
        draft = as_draft(invoked(model.invoke, messages))
        return [Sample(draft.text, draft.finish_reason)]

    return generator


def as_chunk(piece: Any) -> Any:
    if not isinstance(piece, AIMessage):
        return Chunk(piece.text, piece.finish_reason) if isinstance(piece, Sample) else piece
    if refusal := _refusal(piece):  # A streamed refusal is judged like any other text.
        return Chunk(refusal)
    has_reasoning = piece.additional_kwargs.get("reasoning_content") or any(
        block["type"] == "reasoning" for block in piece.content_blocks
    )
    calls = piece.tool_calls or getattr(piece, "tool_call_chunks", None)
    return Chunk(str(piece.text), ending(piece), reasons_apart=bool(has_reasoning), calls_tools=bool(calls))


def _refusal(message: AIMessage) -> str:
    parts = [part.get("refusal") for part in message.content if isinstance(part, dict)]
    return message.additional_kwargs.get("refusal") or "".join(filter(None, parts))


def as_calls(message: AIMessage) -> str | None:
    """Give a message's tool calls as JSON, or None if it makes none."""
    fields = message.model_dump(include={"tool_calls", "invalid_tool_calls"})
    calls = calls_of(fields | {"function_call": message.additional_kwargs.get("function_call")})
    return as_json(calls) if calls else None


def as_tools(tools: Sequence[Any]) -> list[dict[str, Any]]:
    return list(map(convert_to_openai_tool, tools))


def ending(message: BaseMessage) -> str | None:
    """Give a message's `finish_reason`. A refusal counts as filtered, so that it cannot win however it is worded."""
    metadata = message.response_metadata
    reasons = {str(metadata.get(name)).lower() for name in ENDING_FIELDS}
    if isinstance(details := metadata.get("incomplete_details"), Mapping):  # The Responses API
        reasons.add(str(details.get("reason")))
    if reasons & _FILTERED or refuses(message):
        return "content_filter"
    return "length" if reasons & _CUT_OFF or metadata.get("status") == "incomplete" else None


def refuses(message: BaseMessage) -> bool:
    """Whether the provider itself marks it as a refusal."""
    parts = (
        [part for part in message.content if isinstance(part, dict)]
        if isinstance(message.content, list)
        else []
    )
    return bool(
        message.additional_kwargs.get("refusal")
        or message.response_metadata.get("stop_reason") == "refusal"
        or any(part.get("type") == "refusal" for part in parts)
    )


def saying(message: AIMessage, passed: str) -> AIMessage:
    """Give the message with its tool calls, and only the text that passed.

    If anything is held back, it is a new message: log-probabilities and reasoning fields would give it away.
    """
    parts = [part for part in message.content if isinstance(part, dict) and part.get("type") != "text"]
    signed = [part for part in parts if message.tool_calls and _is_signed(part)]
    extras = {name: value for name, value in message.additional_kwargs.items() if value}
    kept = {
        name: value
        for name, value in extras.items()
        if name in _CALL_FIELDS or "signature" in name or (message.tool_calls and is_for_the_provider(name))
    }
    is_annotated = any(
        part.get("annotations") or part.get("citations") for part in message.content if isinstance(part, dict)
    )
    has_more = (
        kept != extras
        or is_annotated
        or any(part not in signed and part.get("type") not in _CALL_PARTS for part in parts)
    )
    if passed == message.text and not has_more:
        return message
    fields = {name: getattr(message, name) for name in ("usage_metadata", "tool_calls", "invalid_tool_calls")}
    content = [*signed, *[{"type": "text", "text": passed}] * bool(passed)] if signed else passed
    kept.pop("parsed", None)
    rebuilt = bare(
        passed,
        message,
        "grm_rerank_calls",
        *ENDING_FIELDS,
        *["model_provider", "output_version"] * bool(signed),
    )
    return rebuilt.model_copy(update=fields | {"content": content, "additional_kwargs": kept})


def _is_signed(part: Mapping[str, Any]) -> bool:
    """Whether this part is reasoning that a provider must get back unchanged with a call's result."""
    nested = [value for value in part.values() if isinstance(value, Mapping)]
    return part.get("type") == "redacted_thinking" or any(
        each.get("signature") or each.get("encrypted_content") for each in (part, *nested)
    )


def bare(text: str, sample: AIMessage, *kept: str) -> AIMessage:
    metadata = sample.response_metadata
    names = ("model_name", *kept)  # Usage is counted by the model's name.
    return AIMessage(text, response_metadata={name: metadata[name] for name in names if name in metadata})


def as_context(context: Any) -> Any:
    if isinstance(context, Document):
        return with_addresses(context.page_content, context.metadata)
    return [as_context(passage) for passage in context] if isinstance(context, list | tuple) else context


def invoked(call: Callable[[Any], Any], given: Any) -> Any:
    return RunnableLambda(lambda given: call(given)).invoke(given, UNHEARD)


async def ainvoked(call: Callable[[Any], Awaitable[Any]], given: Any) -> Any:
    async def enclosed(given: Any) -> Any:
        return await call(given)

    return await RunnableLambda(enclosed).ainvoke(given, UNHEARD)


def streamed(runnable: Runnable[Any, Any], given: Any) -> Iterator[Any]:
    def enclosed(given: Any) -> Iterator[Any]:
        yield from runnable.stream(given)

    return RunnableLambda(enclosed).stream(given, UNHEARD)


def astreamed(runnable: Runnable[Any, Any], given: Any) -> AsyncIterator[Any]:
    async def enclosed(given: Any) -> AsyncIterator[Any]:
        async for each in runnable.astream(given):
            yield each

    return RunnableLambda(enclosed).astream(given, UNHEARD)
