"""A streamed message's deltas -> the message, however the upstream has cut it."""

import json
from dataclasses import dataclass, field
from typing import Any

from grm_rerank.errors import GeneratorError

# Every text is joined from its pieces. These may hold any text, so a piece that repeats the last is no echo.
_FREE_TEXT = {
    "content",
    "arguments",
    "input",
    "refusal",
    "reasoning",
    "reasoning_content",
    "text",
    "thinking",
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
        """Some servers give every call the index 0, and some give none."""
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
    """Where ids are missing or all alike, only a name and arguments after whole arguments show it."""
    function = delta.get("function") or {}
    if not function.get("name") or (
        function["name"] == _function(call).get("name") and not function.get("arguments")
    ):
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
        elif name in _FREE_TEXT or (
            isinstance(value, str) and name not in _SAID_ONCE and value != whole[name]
        ):
            whole[name] += value


def _extend_list(whole: list[Any], parts: list[Any]) -> None:
    """A part with the index and the type of the last one goes on with it."""
    for part in parts:
        last = whole[-1] if whole and isinstance(whole[-1], dict) else {}
        is_indexed = isinstance(part, dict) and last and "index" in part
        if is_indexed and last.get("index") == part["index"] and part.get("type") in (None, last.get("type")):
            _extend(last, part)
        else:
            whole.append(part)
