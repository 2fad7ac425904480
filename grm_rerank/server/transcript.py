"""What the upstream has streamed for one answer, put together from its deltas over all its tries."""

import json
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from dataclasses import dataclass, field
from typing import Any

from pydantic import ValidationError

from grm_rerank.errors import GeneratorError
from grm_rerank.generators.replies import Choice, Completion, Reply, merged
from grm_rerank.judge.listener import Chunk
from grm_rerank.records.calls import before_any_call
from grm_rerank.records.messages import message_text
from grm_rerank.records.queries import Tools

# Every string is joined from its pieces. These fields hold free text, so even a repeated piece is appended.
_FREE_TEXT = {
    "content",
    "arguments",
    "input",
    "refusal",
    "reasoning",
    "reasoning_content",
    "text",
    "thinking",
    "data",
    "summary",
}
_SAID_ONCE = {"role", "type", "id", "format"}


@dataclass
class Assembly:
    _message: dict[str, Any] = field(default_factory=dict)
    _calls: list[dict[str, Any]] = field(default_factory=list)
    _latest: dict[Any, dict[str, Any]] = field(default_factory=dict)  # the call at each index

    @property
    def message(self) -> dict[str, Any]:
        return self._message | {"tool_calls": self._calls or None}

    def add(self, delta: dict[str, Any]) -> None:
        try:
            _extend(self._message, delta | {"tool_calls": None})
            for call in delta.get("tool_calls") or ():
                _extend(self._call_for(call), call | {"index": None})
        except (TypeError, AttributeError, RecursionError):
            raise GeneratorError("the upstream sent a delta that does not fit its message") from None

    def _call_for(self, delta: dict[str, Any]) -> dict[str, Any]:
        """Find or begin a delta's call. Some servers give every call the index 0, and some give no index."""
        index, name = delta.get("index"), delta.get("id")
        call = self._latest.get(index)
        only_goes_on = _function(delta).get("arguments") and not _function(delta).get("name")
        if name and not (call and call.get("id") in (None, "", name)):
            same = (each for each in self._calls if each.get("id") == name)
            call = next(same, call if only_goes_on else None) if call or index is None else None
        if call is None or _begins_another(delta, call):
            self._calls.append(call := {})
        self._latest[index] = self._latest[None] = call
        return call


def _begins_another(delta: dict[str, Any], call: dict[str, Any]) -> bool:
    """Whether a delta begins a new call. Without distinct ids, the only sign is a name after complete arguments."""
    function = delta.get("function") or {}
    has_its_name = function.get("name") == _function(call).get("name")
    if not function.get("name") or (has_its_name and not (function.get("arguments") or "").strip()):
        return False
    try:
        return isinstance(json.loads(_function(call).get("arguments") or ""), dict)
    except ValueError:
        return False


def _function(call: dict[str, Any]) -> dict[str, Any]:
    return call.get("function") or {}


def _extend(whole: dict[str, Any], delta: dict[str, Any]) -> None:
    for name, value in delta.items():
        if value is None:
            continue
        if name in ("function", "custom") and not isinstance(value, dict):
            raise TypeError(name)
        if isinstance(value, dict):
            _extend(whole.setdefault(name, {}), value)
        elif isinstance(value, list):
            _extend_list(whole.setdefault(name, []), value)
        elif not whole.get(name):
            whole[name] = value
        elif name in _FREE_TEXT or (isinstance(value, str) and not _is_an_echo(whole, delta, name)):
            whole[name] += value


def _is_an_echo(whole: dict[str, Any], delta: dict[str, Any], name: str) -> bool:
    """Whether a delta only repeats a field. A server that repeats a tool's name does so beside the arguments."""
    is_still_naming = whole.keys() == delta.keys() == {"name"}
    return name in _SAID_ONCE or (delta[name] == whole[name] and not is_still_naming)


def _extend_list(whole: list[Any], parts: list[Any]) -> None:
    """Append parts to a list. One with the last part's index extends that part, unless its type or id differs."""
    for part in parts:
        last = whole[-1] if whole and isinstance(whole[-1], dict) else {}
        is_indexed = isinstance(part, dict) and last and "index" in part
        if is_indexed and last.get("index") == part["index"] and not _differ(last, part):
            _extend(last, part)
        else:
            whole.append(part)


def _differ(one: dict[str, Any], other: dict[str, Any]) -> bool:
    return any(one.get(name) and other.get(name) not in (None, "", one[name]) for name in ("type", "id"))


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
        """Give the head and the usage. A stream sends its usage last, so that of a stopped try is estimated."""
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
        """Give a completion with the last try's message, and the usage of all tries."""
        return merged([each.completion(count_tokens) for each in self._tries]).model_copy(
            update={"choices": [self._tries[-1].choice.with_real_calls(self.tools)]}
        )

    async def chunks(
        self, request: dict[str, Any], parts: AsyncGenerator[Completion]
    ) -> AsyncGenerator[Chunk]:
        """Yield one try's chunks. Each part's message is a delta. Text that may be a call is held to the end."""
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
