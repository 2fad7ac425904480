"""What logs hold: messages and replies as tracing tools write them, and the verdicts that we wrote ourselves."""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from grm_rerank.errors import InputError
from grm_rerank.files.columns import USUAL_NAMES, plain_name
from grm_rerank.files.rows import Row, as_data, column_option, plain, quoted, unpacked, with_numbers
from grm_rerank.records.calls import as_json, calls_of
from grm_rerank.records.messages import as_messages, message_text
from grm_rerank.records.picks import Pick

# The fields of a line that `batch` writes. A user's column with one of these names gets `INPUT_PREFIX`.
BATCH_FIELDS = frozenset({"row", "ids", "error", "gate", *Pick.model_fields})
INPUT_PREFIX = "input_"
_OF_EVERY_PICK = {"row", "id", "abstained", "confidence", "ranking"}
LOG_START = b'{"grm_rerank_log": '  # Each line that `serve --log` writes begins with this.
_OLDER_LOGS = 4
_MESSAGES = re.compile(r'\[?\s*\{\s*"role":\s*"(assistant|user|system)",')


def messages_in(cell: Any) -> list[dict[str, Any]]:
    """Give the chat messages in a cell that holds a message, a list of them, a request or a completion; else none."""
    value = None
    with suppress(InputError):  # Plain text may happen to begin like JSON.
        value = unpacked(plain(cell))
    if isinstance(cell, str) and _MESSAGES.match(cell) and not isinstance(value, list | Mapping):
        raise InputError(f"the messages in {quoted(cell)} are cut short, or are not JSON")
    messages: list[Any] = as_messages(_items(as_data(value)))
    if not all(isinstance(each, dict) and isinstance(each.get("role"), str) for each in messages):
        return []
    return messages if any("content" in each or calls_of(each) for each in messages) else []


def _items(value: Any) -> list[Any]:
    match value:
        case {"body": dict(body), "status_code": _}:  # a result of OpenAI's Batch API
            return _items(body)
        case {"messages": list(items)} | {"object": "response", "output": list(items)}:
            return items
        case {"candidates": [{"content": {"parts": _}}, *_] as candidates}:  # Gemini's response
            return [{"role": "assistant"} | each.get("content", {}) for each in candidates]
        case {"choices": [{"message": _} | {"text": _, "index": _}, *_] as choices} | (
            [{"message": _}, *_] as choices
        ):
            return [
                each.get("message") or {"role": "assistant", "content": each.get("text")}
                for each in choices
                if isinstance(each, dict)
            ]
        case [{"type": "text" | "output_text" | "thinking", **fields}, *_] if fields.keys() & {
            "text",
            "thinking",
        }:
            return [{"role": "assistant", "content": value}]
        case {"message": dict(item)} | (dict() as item):
            return [item]
    return value if isinstance(value, list) else []


def reply_in(cell: Any, *, prefers_calls: bool) -> Any:
    """Give the text or the calls of the assistant's message that ends a cell, or else the cell itself."""
    messages = messages_in(cell)
    if len(messages) > 1 and all(each["role"] == "assistant" and not calls_of(each) for each in messages):
        raise InputError(
            f"a cell holds {len(messages)} replies; name its column with {column_option('candidates')}"
        )
    match messages, cell:
        case [*_, {"role": "assistant"} as message], _:
            text, calls = message_text(message) or message.get("refusal") or "", calls_of(message)
            if calls and (prefers_calls or not text):
                return as_json(calls) if all(each.name for each in calls) else text or cell
            return text
        case [], {"output": output}:  # promptfoo's response
            return reply_in(output, prefers_calls=prefers_calls)
    return cell


def with_verdict_apart(row: Row) -> Row:
    """Turn a line that `batch` or `serve --log` wrote back into its input row, and move its pick to `verdict`."""
    if not isinstance(line := row.cells, Mapping):
        return row
    if "grm_rerank_log" in line and isinstance(verdict := line.get("verdict"), Mapping):
        cells = {name: each for name, each in line.items() if name not in ("grm_rerank_log", "verdict")}
    elif line.keys() >= _OF_EVERY_PICK or _is_of_a_bad_row(line):
        cells = {_own_name(name): each for name, each in line.items() if name not in BATCH_FIELDS - {"id"}}
        if "ids" in line:  # The line joins several rows of one question, so their candidates are now a list.
            names = (plain_name(each) for each in f"{USUAL_NAMES['candidate']} answer".split())
            own = next((name for usual in names for name in cells if plain_name(name) == usual), None)
            cells["candidates"] = (
                each if isinstance(each := cells.pop(own, None), list) else [each] * len(line["ids"])
            )
        verdict = {name: line[name] for name in line.keys() & BATCH_FIELDS - {"row", "ids"}}
    else:
        return row
    return replace(row, cells=cells, verdict=with_numbers(verdict))


def older_logs(log: Path) -> list[Path]:
    """The names that a log takes as it is rotated, the oldest first."""
    return [log.with_stem(f"{log.stem}.older-{number}") for number in range(_OLDER_LOGS, 0, -1)]


def _is_of_a_bad_row(line: Mapping[Any, Any]) -> bool:
    return line.keys() & BATCH_FIELDS - {"ids"} == {"row", "id", "error"} and isinstance(line["error"], str)


def _own_name(name: str) -> str:
    return bare if (bare := name.removeprefix(INPUT_PREFIX)) in BATCH_FIELDS else name
