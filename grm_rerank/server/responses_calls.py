"""Tool calls as the Responses API's items, and back, with all that their provider must get again.

Nothing is stored here. So that goes to the client in a reasoning item, which stateless clients send back unread.
"""

import base64
import json
from collections.abc import Iterator
from contextlib import suppress
from typing import Any
from uuid import uuid4

from grm_rerank.records.calls import is_for_the_provider

_SEAL = "grm-rerank:"


def items_of(message: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """For a chat message's calls."""
    older = [{"function": message["function_call"]}] if message["function_call"] else []
    items = list(map(_item, message["tool_calls"] or older))
    carried = {
        "message": _for_the_provider(message) if items else {},
        "calls": {item["call_id"]: own for item in items if (own := _for_the_provider(item))},
    }
    if any(carried.values()):
        sealed = _SEAL + base64.b64encode(json.dumps(carried).encode()).decode()
        yield {"type": "reasoning", "id": f"rs_{uuid4().hex}", "summary": [], "encrypted_content": sealed}
    yield from items


def call_of(item: dict[str, Any], carried: dict[str, Any]) -> dict[str, Any]:
    kind, text = ("custom", "input") if item["type"] == "custom_tool_call" else ("function", "arguments")
    call = {"id": item["call_id"], "type": kind, kind: {"name": item["name"], text: item.get(text, "")}}
    return call | dict(carried.get("calls", {}).get(str(item["call_id"]), {})) | _for_the_provider(item)


def unsealed(content: object) -> dict[str, Any]:
    """Nothing, if it is another server's: only the model that wrote that could read it."""
    with suppress(ValueError, TypeError, LookupError, AttributeError, RecursionError):
        if isinstance(content, str) and content.startswith(_SEAL):
            carried = json.loads(base64.b64decode(content.removeprefix(_SEAL)))
            calls = {name: _for_the_provider(own) for name, own in carried["calls"].items()}
            return {"message": _for_the_provider(carried["message"]), "calls": calls}
    return {}


def _item(call: dict[str, Any]) -> dict[str, Any]:
    item = {
        "id": f"fc_{uuid4().hex}",
        "call_id": call.get("id") or f"call_{uuid4().hex}",
        **_for_the_provider(call),
    }
    if custom := call.get("custom"):
        return item | {
            "type": "custom_tool_call",
            "name": custom.get("name"),
            "input": custom.get("input") or "",
        }
    function = call.get("function") or {}
    return item | {
        "type": "function_call",
        "name": function.get("name"),
        "arguments": function.get("arguments") or "{}",
    }


def _for_the_provider(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value and is_for_the_provider(name)}
