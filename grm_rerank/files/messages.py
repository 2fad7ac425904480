"""Chat messages in a cell, as tracing tools log a model's input and its output."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from grm_rerank.errors import InputError
from grm_rerank.files.values import plain, unpacked

# LangChain's messages have a `type` in place of a role.
_ROLES = {"human": "user", "ai": "assistant", "system": "system", "tool": "tool"}


def as_chat(cell: Any) -> Any:
    """The messages that the cell holds, or else the cell."""
    messages = _messages(cell)
    return (
        messages if any(message["role"] in ("user", "assistant", "system") for message in messages) else cell
    )


def as_reply(cell: Any) -> Any:
    """The text of the assistant's message that the cell ends with. Without such a text, the cell."""
    match _messages(cell):
        case [*_, {"role": "assistant", "content": str(text)} as message] if text or not message.get(
            "tool_calls"
        ):
            return text
        case [*_, {"role": "assistant", "content": list(parts)}]:
            return "\n".join(filter(None, map(_text_of, parts))) or cell
    return cell


def _text_of(part: Any) -> str | None:
    match part:
        case str(text) | {"type": "text" | "output_text", "text": str(text)}:
            return text
    return None


def _messages(cell: Any) -> list[dict[str, Any]]:
    value = None
    with suppress(InputError):  # A text may just begin as JSON does.
        value = unpacked(plain(cell))
    if isinstance(value, Mapping):
        value = plain(value["messages"]) if "messages" in value else [value]
    if not isinstance(value, list) or not all(isinstance(each, Mapping) for each in value):
        return []
    roles = [str(each.get("role") or _ROLES.get(str(each.get("type")), "")) for each in value]
    if not all(roles) or not any("content" in each for each in value):
        return []
    return [{**each, "role": _ROLES.get(role, role)} for each, role in zip(value, roles, strict=True)]
