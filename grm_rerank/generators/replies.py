"""A chat completion, in the forms that OpenAI-compatible servers really give it."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any
from uuid import uuid4

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from grm_rerank.errors import GeneratorError
from grm_rerank.records.base import Text
from grm_rerank.records.calls import before_any_call, calls_in
from grm_rerank.records.messages import as_tool_call
from grm_rerank.records.queries import Sample, Tools, candidate_text
from grm_rerank.text.traces import final_answer

_DEEPEST = 64  # levels of JSON; much deeper, and whatever walks it next runs out of stack
_REASONING = ("reasoning", "reasoning_content", "reasoning_details", "thinking_blocks")
_FINISH_REASONS = {"max_tokens": "length", "model_length": "length", "refusal": "content_filter"}


class ReportedError(GeneratorError):
    """An error that the server sent in a reply with status 200."""

    def __init__(self, body: Any) -> None:
        super().__init__(f"the server reported an error: {complaint(body)}")
        self.body = body


class _Open(BaseModel):
    """Keeps the fields that we do not read, to pass them on."""

    model_config = ConfigDict(extra="allow")


class Reply(_Open):
    role: str = "assistant"
    content: Text | None = None
    refusal: Text | None = None
    tool_calls: list[dict[str, Any]] | None = None
    function_call: dict[str, Any] | None = None

    @model_validator(mode="before")
    @classmethod
    def _joined(cls, fields: Any) -> Any:
        """Join content that comes as a list of parts. Parts such as thinking are left out of the answer."""
        if not (isinstance(fields, dict) and isinstance(parts := fields.get("content"), list)):
            return fields
        refusal = fields.get("refusal") or _text_of(parts, "refusal")
        return fields | {"content": _text_of(parts, "text"), "refusal": refusal}

    @property
    def reasons_apart(self) -> bool:
        return any(map((self.model_extra or {}).get, _REASONING))

    @property
    def calls_tools(self) -> bool:
        return bool(self.tool_calls or self.function_call)


class Choice(_Open):
    message: Reply
    finish_reason: str | None = None

    @property
    def said(self) -> Sample:
        """The reply's text as a sample, without any tool calls."""
        if self.message.refusal:  # However it is worded, it must not win.
            return Sample(self.message.refusal, "refusal")
        return Sample(self.message.content or "", self._ending)

    @property
    def sample(self) -> Sample:
        return Sample(candidate_text(self.message), self._ending) if self.message.calls_tools else self.said

    def with_real_calls(self, tools: Tools) -> "Choice":
        """Turn calls written in the text into `tool_calls`. A server without a tool parser leaves them there."""
        if not tools or self.message.calls_tools:
            return self
        text = final_answer(self.message.content or "")
        if not (calls := calls_in(text, tools)):
            return self
        if (prose := before_any_call(text)).count("`") % 2:  # The text only quotes a call, as code.
            return self
        made = [as_tool_call(each, f"call_{uuid4().hex[:24]}") for each in calls]
        said = self.message.model_copy(update={"content": prose.strip() or None, "tool_calls": made})
        return Choice(
            message=said, finish_reason="tool_calls" if self.finish_reason == "stop" else self.finish_reason
        )

    @property
    def _ending(self) -> str | None:
        return _FINISH_REASONS.get(self.finish_reason or "", self.finish_reason)


class Completion(_Open):
    choices: list[Choice] = Field(default_factory=list)
    usage: dict[str, Any] | None = None


def checked_reply(reply: Any) -> dict[str, Any]:
    """Check the JSON of a reply with status 200, which may still hold an error."""
    if not isinstance(reply, dict):
        raise GeneratorError("the server's reply is not a JSON object")
    level: list[Any] = [reply]
    for _ in range(_DEEPEST):
        nests = [each.values() if isinstance(each, dict) else each for each in level]
        level = [each for nest in nests for each in nest if isinstance(each, dict | list)]
    if level:
        raise GeneratorError("the server's reply is nested too deeply")
    if reply.get("error"):
        raise ReportedError(reply["error"])
    return reply


def completion_of(reply: Any) -> Completion:
    """Parse a reply, skipping choices that failed or cannot be read. Raise if none is left."""
    reply = checked_reply(reply)
    given, choices = reply.get("choices"), []
    cause = "the server returned no samples"
    for choice in given if isinstance(given, list) else []:
        if isinstance(choice, dict) and (choice.get("error") or choice.get("finish_reason") == "error"):
            cause = f"the server reported an error: {complaint(choice.get('error')) or 'a sample failed'}"
            continue
        with suppress(ValidationError):
            choices.append(Choice.model_validate(choice))
    if not choices:
        raise GeneratorError(cause)
    return Completion.model_validate(reply | {"choices": choices})


def part_of(event: Any) -> Completion:
    """A streamed chunk, as a completion whose messages are its deltas."""
    choices = checked_reply(event).get("choices") or []
    if any(choice.get("error") or choice.get("finish_reason") == "error" for choice in choices):
        raise GeneratorError("a sample failed")
    deltas = [choice | {"message": (choice.get("delta") or {}) | {"role": "assistant"}} for choice in choices]
    return Completion.model_validate(event | {"choices": deltas})


def complaint(body: Any) -> str:
    """The words of an error, wherever this server puts them."""
    if isinstance(body, list):
        return "; ".join(filter(None, map(complaint, body)))
    if not isinstance(body, dict):
        return "" if body is None else str(body)
    said = complaint(body.get("error") or body.get("message") or body.get("detail") or body.get("msg"))
    place = body.get("loc")  # A server built on FastAPI names the field separately.
    return f"{'.'.join(map(str, place))}: {said}" if isinstance(place, list) else said


def merged(completions: Sequence[Completion]) -> Completion:
    """Merge completions into one that has all their choices and their total usage."""
    choices = [choice for each in completions for choice in each.choices]
    usage = _summed([each.usage for each in completions if each.usage])
    return completions[0].model_copy(update={"choices": choices, "usage": usage or None})


def _text_of(parts: list[Any], kind: str) -> str | None:
    texts = [part.get(kind) for part in parts if isinstance(part, dict) and part.get("type") == kind]
    return "".join(text for text in texts if isinstance(text, str)) or None


def _summed(usages: list[dict[str, Any]]) -> dict[str, Any]:
    total: dict[str, Any] = {}
    for name in {name: None for usage in usages for name in usage}:
        values = [usage[name] for usage in usages if usage.get(name) is not None]
        if all(isinstance(value, int | float) for value in values) and values:
            total[name] = sum(values)
        elif all(isinstance(value, dict) for value in values) and values:
            total[name] = _summed(values)
    return total
