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
from grm_rerank.records.messages import message_text
from grm_rerank.server.deltas import Assembly


@dataclass
class _Try:
    request: dict[str, Any]
    assembly: Assembly = field(default_factory=Assembly)
    head: dict[str, Any] = field(default_factory=dict)
    usage: dict[str, Any] | None = None
    finish_reason: str | None = None
    has_ended: bool = False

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
    _tries: list[_Try] = field(default_factory=list)

    @property
    def head(self) -> dict[str, Any]:
        """The fields of the first try's chunks."""
        return self._tries[0].head

    @property
    def refuses(self) -> bool:
        return bool(self._tries[-1].assembly.message.get("refusal"))

    def completion(self, count_tokens: Callable[[str], int]) -> Completion:
        """With the last try's message, and the usage of all."""
        last = self._tries[-1]
        try:
            choice = Choice(message=Reply(**last.assembly.message), finish_reason=last.finish_reason)
        except ValidationError:
            raise GeneratorError("the upstream's deltas do not make a message") from None
        return merged([each.completion(count_tokens) for each in self._tries]).model_copy(
            update={"choices": [choice]}
        )

    async def chunks(
        self, request: dict[str, Any], parts: AsyncGenerator[Completion]
    ) -> AsyncGenerator[Chunk]:
        """Of one try. Each part's message is a delta."""
        self._tries.append(own := _Try(request))
        async with aclosing(parts):
            async for part in parts:
                # Azure's first chunk has a blank id and model.
                own.head |= {
                    name: each for name, each in (part.model_extra or {}).items() if not own.head.get(name)
                }
                own.usage = part.usage or own.usage
                for choice in part.choices[:1]:
                    own.assembly.add(choice.message.model_dump())
                    own.finish_reason = choice.finish_reason or own.finish_reason
                    yield Chunk(
                        choice.message.content or "",
                        "refusal" if self.refuses else choice.said.finish_reason,
                        reasons_apart=choice.message.reasons_apart,
                        calls_tools=choice.message.calls_tools,
                    )
        own.has_ended = True
