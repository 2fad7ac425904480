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
    """A server that repeats a tool's name does so beside the arguments."""
    is_still_naming = whole.keys() == delta.keys() == {"name"}
    return name in _SAID_ONCE or (delta[name] == whole[name] and not is_still_naming)


def _extend_list(whole: list[Any], parts: list[Any]) -> None:
    """A part with the index of the last one goes on with it, unless it has another type or id."""
    for part in parts:
        last = whole[-1] if whole and isinstance(whole[-1], dict) else {}
        is_indexed = isinstance(part, dict) and last and "index" in part
        if is_indexed and last.get("index") == part["index"] and not _differ(last, part):
            _extend(last, part)
        else:
            whole.append(part)


def _differ(one: dict[str, Any], other: dict[str, Any]) -> bool:
    return any(one.get(name) and other.get(name) not in (None, "", one[name]) for name in ("type", "id"))
