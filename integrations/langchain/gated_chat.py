"""For one call of an agent's: a chat model that streams the cleared sentences of another."""

from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import aclosing, closing
from dataclasses import dataclass, field
from typing import Any

from grm_rerank.integrations._shared import Gate
from grm_rerank.integrations.langchain.unheard import astreamed, streamed
from grm_rerank.integrations.langchain.values import as_chunk, as_question, saying
from langchain_core.language_models import BaseChatModel
from langchain_core.language_models.chat_models import agenerate_from_stream, generate_from_stream
from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage, message_chunk_to_message
from langchain_core.messages.ai import add_usage
from langchain_core.outputs import ChatGenerationChunk, ChatResult
from langchain_core.runnables import Runnable, RunnableConfig
from pydantic import Field, SkipValidation

from grm_rerank import Chunk, Correction, Pick
from grm_rerank.adapting import unvouched


@dataclass
class Turn:
    """What the model wrote in each try, and in the end the `reply` that may go into the agent's state."""

    tries: list[Any] = field(default_factory=list)
    sent: str = ""
    reply: AIMessage | None = None

    def begin(self, messages: list[BaseMessage], correction: Correction | None) -> list[Any]:
        self.tries.append(None)
        self.sent *= correction is not None  # Other middleware may start a call that failed again.
        return [*messages, *(correction.messages if correction else ())]

    def heard(self, piece: AIMessage) -> Chunk:
        self.tries[-1] = piece if self.tries[-1] is None else self.tries[-1] + piece
        chunk: Chunk = as_chunk(piece)
        return chunk

    def end(self, metadata: dict[str, Any]) -> ChatGenerationChunk:
        usage = None
        for each in filter(None, self.tries):  # One may have failed before its first piece.
            usage = add_usage(usage, each.usage_metadata) if each.usage_metadata else usage
        written: Any = message_chunk_to_message(self.tries[-1])
        reply = saying(written, self.sent)
        update = {"usage_metadata": usage, "response_metadata": reply.response_metadata | metadata}
        self.reply = reply.model_copy(update=update)
        return ChatGenerationChunk(
            message=AIMessageChunk(content="", tool_calls=reply.tool_calls, response_metadata=metadata)
        )


class GatedChat(BaseChatModel):
    """It alone is `heard` by the run's callbacks: other middleware may put another model in its place."""

    llm: SkipValidation[Runnable[Any, Any]]
    gate: SkipValidation[Gate] = Field(exclude=True, repr=False)
    heard: Any = Field(exclude=True, repr=False)
    turn: SkipValidation[Turn] = Field(exclude=True, repr=False)

    @property
    def _llm_type(self) -> str:
        return "grm-rerank-gate"

    def bind_tools(self, tools: Sequence[Any], **kwargs: Any) -> "GatedChat":
        llm: Any = self.llm
        return self.model_copy(update={"llm": llm.bind_tools(tools, **kwargs)})

    # Other middleware asks an agent's model for these, on its own account.
    def with_structured_output(self, *schema: Any, **kwargs: Any) -> Any:
        llm: Any = self.llm
        return llm.with_structured_output(*schema, **kwargs)

    def get_num_tokens_from_messages(self, *messages: Any, **kwargs: Any) -> Any:
        llm: Any = self.llm
        return llm.get_num_tokens_from_messages(*messages, **kwargs)

    def _get_ls_params(self, *stop: Any, **kwargs: Any) -> Any:
        return getattr(self.llm, "_get_ls_params", super()._get_ls_params)(*stop, **kwargs)

    def bind(self, **kwargs: Any) -> Any:
        return self.model_copy(update={"llm": self.llm.bind(**kwargs)})

    def invoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> AIMessage:
        return super().invoke(input, self.heard, **kwargs)

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> AIMessage:
        return await super().ainvoke(input, self.heard, **kwargs)

    def _generate(self, messages: list[BaseMessage], *_: Any, **__: Any) -> ChatResult:
        return generate_from_stream(self._stream(messages))

    async def _agenerate(self, messages: list[BaseMessage], *_: Any, **__: Any) -> ChatResult:
        return await agenerate_from_stream(self._astream(messages))

    def _stream(self, messages: list[BaseMessage], *_: Any, **__: Any) -> Iterator[ChatGenerationChunk]:
        def write(correction: Correction | None) -> Iterator[Chunk]:
            yield from map(self.turn.heard, streamed(self.llm, self.turn.begin(messages, correction)))

        with closing(self.gate.cleared(as_question(messages), write, [])) as stream:
            yield from map(self._chunk, stream)

    async def _astream(
        self, messages: list[BaseMessage], *_: Any, **__: Any
    ) -> AsyncIterator[ChatGenerationChunk]:
        def write(correction: Correction | None) -> AsyncIterator[Chunk]:
            return (
                self.turn.heard(each)
                async for each in astreamed(self.llm, self.turn.begin(messages, correction))
            )

        async with aclosing(self.gate.acleared(as_question(messages), write, [])) as stream:
            async for each in stream:
                yield self._chunk(each)

    def _chunk(self, part: str | Pick) -> ChatGenerationChunk:
        if isinstance(part, str):
            self.turn.sent += part
            return ChatGenerationChunk(message=AIMessageChunk(content=part))
        last = self.turn.tries[-1]
        pick = part if not last.tool_calls else unvouched(part) if last.text.strip() else None
        return self.turn.end(self.gate.metadata(pick))
