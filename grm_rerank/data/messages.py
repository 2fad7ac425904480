"""Chat messages in a cell, as tracing tools log a model's input and its output."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from grm_rerank.data.rows import Unreadable
from grm_rerank.data.values import plain, unpacked
from grm_rerank.errors import InputError
from grm_rerank.records import message_text

# LangChain's messages have a `type` in place of a role.
_ROLES = {"human": "user", "ai": "assistant", "system": "system", "tool": "tool"}


def as_chat(cell: Any) -> Any:
    """The messages that the cell holds, or else the cell."""
    messages = _messages(cell)
    return messages if any(message["role"] == "user" for message in messages) else cell


def as_reply(cell: Any) -> Any:
    """The text of the assistant's message that the cell ends with, or else the cell."""
    messages = _messages(cell)
    return message_text(messages[-1]) if messages and messages[-1]["role"] == "assistant" else cell


def _messages(cell: Any) -> list[dict[str, Any]]:
    value = None
    with suppress(InputError):  # A text may just begin as JSON does.
        value = None if isinstance(cell, Unreadable) else unpacked(plain(cell))
    if isinstance(value, Mapping):
        value = plain(value["messages"]) if "messages" in value else [value]
    if not isinstance(value, list) or not all(isinstance(each, Mapping) for each in value):
        return []
    messages = [{**each, "role": each.get("role") or _ROLES.get(str(each.get("type")))} for each in value]
    return (
        messages if all(each["role"] and each.keys() & {"content", "tool_calls"} for each in messages) else []
    )
