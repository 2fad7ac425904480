"""What the upstream has streamed for one answer, over all its tries."""

import json
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from dataclasses import dataclass, field
from typing import Any

from pydantic import ValidationError

from grm_rerank.errors import GeneratorError
from grm_rerank.generators.replies import Choice, Completion, Reply, merged
from grm_rerank.judge.listener import Chunk
from grm_rerank.records.markup import before_any_call
from grm_rerank.records.messages import message_text
from grm_rerank.records.queries import Tools
from grm_rerank.server.deltas import Assembly


@dataclass
class Streamed:
    """One choice, as far as it has come."""

    request: dict[str, Any] = field(default_factory=dict)
    assembly: Assembly = field(default_factory=Assembly)
    head: dict[str, Any] = field(default_factory=dict)
    usage: dict[str, Any] | None = None
    finish_reason: str | None = None
    has_ended: bool = False

    def add(self, part: Completion, choice: Choice | None) -> None:
        # Azure's first chunk has a blank id and model.
        self.head |= {
            name: each for name, each in (part.model_extra or {}).items() if not self.head.get(name)
        }
        self.usage = part.usage or self.usage
        if choice:
            self.assembly.add(choice.message.model_dump())
            self.finish_reason = choice.finish_reason or self.finish_reason

    @property
    def choice(self) -> Choice:
        try:
            return Choice(message=Reply(**self.assembly.message), finish_reason=self.finish_reason)
        except ValidationError:
            raise GeneratorError("the upstream's deltas do not make a message") from None

    def completion(self, count_tokens: Callable[[str], int]) -> Completion:
        """Usage comes last, so that of a try which was stopped is estimated."""
        usage = self.usage
        if not (usage or self.has_ended):
            tools = [json.dumps(self.request["tools"])] if self.request.get("tools") else []
            read = count_tokens("\n".join([*map(message_text, self.request["messages"]), *tools]))
            message = self.assembly.message
            texts = (message.get(name) for name in ("reasoning", "reasoning_content", "content"))
            written = count_tokens("".join(each for each in texts if isinstance(each, str)))
            usage = {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written}
            usage["estimated_tokens"] = read + written
        return Completion(**self.head, usage=usage)


@dataclass
class Transcript:
    tools: Tools = None
    _tries: list[Streamed] = field(default_factory=list)

    @property
    def head(self) -> dict[str, Any]:
        """The fields of the first try's chunks."""
        return self._tries[0].head

    @property
    def refuses(self) -> bool:
        return bool(self._tries[-1].assembly.message.get("refusal"))

    def completion(self, count_tokens: Callable[[str], int]) -> Completion:
        """With the last try's message, and the usage of all."""
        return merged([each.completion(count_tokens) for each in self._tries]).model_copy(
            update={"choices": [self._tries[-1].choice.with_real_calls(self.tools)]}
        )

    async def chunks(
        self, request: dict[str, Any], parts: AsyncGenerator[Completion]
    ) -> AsyncGenerator[Chunk]:
        """Of one try. Each part's message is a delta. What may be a call in the text is held to the end."""
        held, has_spoken = "", False
        self._tries.append(own := Streamed(request))
        async with aclosing(parts):
            async for part in parts:
                own.add(part, next(iter(part.choices), None))
                for choice in part.choices[:1]:
                    held += choice.message.content or ""
                    # Only at the very start does bare JSON make a call.
                    text = before_any_call("." * has_spoken + held)[has_spoken:] if self.tools else held
                    held, has_spoken = held[len(text) :], has_spoken or bool(text.strip())
                    yield Chunk(
                        text,
                        "refusal" if self.refuses else choice.said.finish_reason,
                        reasons_apart=choice.message.reasons_apart,
                        calls_tools=choice.message.calls_tools,
                    )
        own.has_ended = True
        if held:
            is_a_call = own.choice.with_real_calls(self.tools).message != own.choice.message
            yield Chunk(calls_tools=True) if is_a_call else Chunk(held)
