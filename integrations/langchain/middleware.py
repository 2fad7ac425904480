"""An agent's middleware that lets an answer through only if its sources bear it out."""

import json
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from contextlib import aclosing, closing, nullcontext
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, NotRequired, TypeAlias

from grm_rerank.integrations import Gate, LogPath, OnVerdict
from grm_rerank.integrations.langchain.values import (
    ainvoked,
    as_chunk,
    as_draft,
    as_generator,
    as_question,
    astreamed,
    invoked,
    saying,
    streamed,
)
from langchain.agents.middleware import (
    AgentMiddleware,
    AgentState,
    ExtendedModelResponse,
    ModelRequest,
    ModelResponse,
    hook_config,
)
from langchain.agents.middleware.types import PrivateStateAttr
from langchain_core.language_models import BaseChatModel
from langchain_core.language_models.chat_models import agenerate_from_stream, generate_from_stream
from langchain_core.messages import (
    AIMessage,
    AIMessageChunk,
    BaseMessage,
    ToolMessage,
    message_chunk_to_message,
)
from langchain_core.messages.ai import add_usage
from langchain_core.outputs import ChatGenerationChunk, ChatResult
from langchain_core.runnables import Runnable, RunnableConfig, ensure_config, run_in_executor
from langgraph.channels import UntrackedValue
from langgraph.types import Command
from pydantic import Field, SkipValidation

from grm_rerank import Chunk, Correction, Pick, Reranker
from grm_rerank.adapting import FALLBACK, RETRIES, Draft, Unsupported, unvouched

_Gated: TypeAlias = ModelResponse | ExtendedModelResponse


@dataclass
class Turn:
    """What the model wrote in each try, and in the end the `reply` that may go into the agent's state."""

    tries: list[Any] = field(default_factory=list)
    sent: str = ""
    reply: AIMessage | None = None

    def begin(self, messages: list[BaseMessage], correction: Correction | None) -> list[Any]:
        self.tries.append(None)
        self.sent *= correction is not None  # Other middleware may restart a failed call.
        return [*messages, *(correction.messages if correction else ())]

    def heard(self, piece: AIMessage) -> Chunk:
        self.tries[-1] = piece if self.tries[-1] is None else self.tries[-1] + piece
        chunk: Chunk = as_chunk(piece)
        return chunk

    def end(self, metadata: dict[str, Any]) -> ChatGenerationChunk:
        usage = None
        for each in filter(None, self.tries):  # A try may have failed before its first piece.
            usage = add_usage(usage, each.usage_metadata) if each.usage_metadata else usage
        written: Any = message_chunk_to_message(self.tries[-1])
        reply = saying(written, self.sent)
        update = {"usage_metadata": usage, "response_metadata": reply.response_metadata | metadata}
        self.reply = reply.model_copy(update=update)
        return ChatGenerationChunk(
            message=AIMessageChunk(content="", tool_calls=reply.tool_calls, response_metadata=metadata)
        )


class GatedChat(BaseChatModel):
    """A gated model. Only it reports to the run's callbacks (`heard`), since other middleware may swap the model."""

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

    # Other middleware calls these on an agent's model for its own purposes, so they bypass the gate.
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


class _State(AgentState[Any]):
    # This lasts for one run. It is kept in the state because other middleware may rewrite any message.
    grm_rerank_has_refused: NotRequired[Annotated[bool, UntrackedValue(bool, guard=False), PrivateStateAttr]]
    # The feedback on each call that waits for a person, by its id.
    grm_rerank_doubts: NotRequired[Annotated[dict[str, str], PrivateStateAttr]]


class Refusing(AgentMiddleware):
    """A middleware that may end a run with a fallback."""

    state_schema = _State

    @hook_config(can_jump_to=["end"])
    def before_model(self, state: Any, runtime: Any) -> dict[str, Any] | None:
        """End the run after a fallback. An agent that expects a structured answer would otherwise ask for ever."""
        return {"jump_to": "end"} if state.get("grm_rerank_has_refused") else None

    def _refusing(self, request: ModelRequest, fallback: AIMessage) -> ExtendedModelResponse:
        update = {"grm_rerank_has_refused": request.response_format is not None}
        return ExtendedModelResponse(ModelResponse([fallback]), Command(update=update))


class AnswerGateMiddleware(Refusing):
    """Gates an agent's final answer against its system message, the user's turns and what its tools returned.

    It wraps the model call, because by `after_model` the answer has already been streamed. Unless
    `unsupported` is "refuse", the agent's stream gets each sentence as it is cleared, once `thinking` is known.
    With "flag", nothing is held back, and `watcher` judges each reply afterwards, for `log` and `on_verdict`.
    """

    def __init__(
        self,
        reranker: Reranker,
        *,
        threshold: float | None = None,
        fallback: str = FALLBACK,
        unsupported: Unsupported = "refuse",
        include_rejected: bool = False,
        retries: int = RETRIES,
        thinking: bool | None = None,
        second_opinion: Any = None,
        on_verdict: OnVerdict = None,
        log: LogPath = None,
    ) -> None:
        super().__init__()
        self._judge = Gate(
            reranker,
            threshold,
            as_generator(second_opinion),
            log=log,
            on_verdict=on_verdict,
            unsupported=unsupported,
            include_rejected=include_rejected,
            fallback=fallback,
            retries=retries,
            thinking=thinking,
        )
        self.watcher = self._judge.watcher

    def wrap_model_call(
        self, request: ModelRequest, handler: Callable[[ModelRequest], ModelResponse]
    ) -> _Gated:
        if self._judge.only_flags:
            return self._watched(request, handler(request))
        turn = Turn()
        with self._reading_ahead(request) as context:
            return self._gate(request, invoked(handler, self._streaming(request, turn)), turn, context)

    async def awrap_model_call(
        self, request: ModelRequest, handler: Callable[[ModelRequest], Awaitable[ModelResponse]]
    ) -> _Gated:
        if self._judge.only_flags:
            return self._watched(request, await handler(request))
        turn = Turn()
        with self._reading_ahead(request) as context:
            response = await ainvoked(handler, self._streaming(request, turn))
            return await run_in_executor(None, self._gate, request, response, turn, context)

    def _is_held_whole(self, request: ModelRequest) -> bool:
        return self._judge.policy.unsupported == "refuse" or request.response_format is not None

    def _reading_ahead(self, request: ModelRequest) -> Any:
        """Read the context ahead if the answer is held whole. A stream reads its context itself."""
        return (
            self._judge.reading_ahead(chat_of(request), []) if self._is_held_whole(request) else nullcontext()
        )

    def _watched(self, request: ModelRequest, response: ModelResponse) -> ModelResponse:
        self._judge.watch(chat_of(request), _draft(response), [])
        return response

    def _streaming(self, request: ModelRequest, turn: Turn) -> ModelRequest:
        if self._is_held_whole(request):
            return request
        heard = ensure_config()
        return request.override(
            model=GatedChat(
                llm=request.model,
                gate=self._judge,
                heard=heard,
                turn=turn,
                cache=False,
                profile=getattr(request.model, "profile", None),
            )
        )

    def _gate(self, request: ModelRequest, response: ModelResponse, turn: Turn, context: Any) -> _Gated:
        reply = reply_in(response)
        if turn.reply and turn.reply.text == reply.text:  # It was judged as it was written.
            kept = turn.reply.model_copy(
                update={"id": reply.id, "name": reply.name, "tool_calls": reply.tool_calls}
            )
            return replace(response, result=[kept if each is reply else each for each in response.result])
        is_structured = response.structured_response is not None
        if (draft := _draft(response)).text.strip() and context:
            context.wait()
        outcome = self._judge.outcome(chat_of(request), draft, [], is_structured=is_structured)
        metadata = self._judge.metadata(outcome.pick)
        if not (outcome.pick or outcome.keeps_calls):
            refusal = AIMessage(outcome.text, response_metadata=metadata, usage_metadata=reply.usage_metadata)
            return self._refusing(request, refusal)
        judged = saying(reply, "" if is_structured and reply.tool_calls else outcome.text)
        judged.response_metadata.update(metadata)
        return replace(response, result=[judged if each is reply else each for each in response.result])


def chat_of(request: ModelRequest) -> Any:
    return as_question([*filter(None, [request.system_message]), *request.messages])


def reply_in(response: ModelResponse) -> AIMessage:
    return next(each for each in response.result if isinstance(each, AIMessage))


def _draft(response: ModelResponse) -> Draft:
    """Give the reply's draft. A structured answer may be the arguments of the call that the agent has replied to."""
    reply = reply_in(response)
    if response.structured_response is None or not reply.tool_calls:
        return as_draft(reply)
    replied = {each.tool_call_id for each in response.result if isinstance(each, ToolMessage)}
    call = next((each for each in reply.tool_calls if each["id"] in replied), reply.tool_calls[0])
    return Draft(json.dumps(call["args"]))
