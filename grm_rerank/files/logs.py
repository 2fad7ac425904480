"""What logs hold: messages and replies as tracing tools write them, and the verdicts that we wrote ourselves."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from grm_rerank.errors import InputError
from grm_rerank.files.rows import Row, as_data, plain, unpacked, with_numbers
from grm_rerank.records.calls import as_json, calls_of
from grm_rerank.records.messages import as_messages, message_text
from grm_rerank.records.picks import Pick

# The fields of a line of `batch`'s. A user's column of such a name is written with the prefix.
BATCH_FIELDS = frozenset({"row", "ids", "error", "gate", *Pick.model_fields})
INPUT_PREFIX = "input_"
_OF_EVERY_PICK = {"row", "id", "abstained", "confidence", "ranking"}
LOG_START = b'{"grm_rerank_log": '  # of each line that `serve --log` writes
_OLDER_LOGS = 4


def messages_in(cell: Any) -> list[dict[str, Any]]:
    """Those of a message, a list of them, a request or a completion. There are none in any other cell."""
    value = None
    with suppress(InputError):  # A text may just begin as JSON does.
        value = unpacked(plain(cell))
    match as_data(value):
        case (
            {"messages": list(items)}
            | {"object": "response", "output": list(items)}
            | {"choices": [{"message": dict()}] as items}
            | (list() as items)
        ):
            items = [each.get("message", each) if isinstance(each, dict) else each for each in items]
        case {"message": dict(item)} | (dict() as item):
            items = [item]
        case _:
            return []
    messages: list[Any] = as_messages(items)
    if not all(isinstance(each, dict) and isinstance(each.get("role"), str) for each in messages):
        return []
    return messages if any("content" in each or calls_of(each) for each in messages) else []


def reply_in(cell: Any, *, prefers_calls: bool) -> Any:
    """The text or the calls of the assistant's message that the cell ends with. Without one, the cell."""
    match messages_in(cell), cell:
        case [*_, {"role": "assistant"} as message], _:
            text = message_text(message) or message.get("refusal")
            calls = [each for each in calls_of(message) if each.name]
            if calls and (prefers_calls or not text):
                return as_json(calls)
            return text or ("" if message.get("content") == "" else cell)
        case [], {"output": output}:  # promptfoo's response
            return reply_in(output, prefers_calls=prefers_calls)
    return cell


def with_verdict_apart(row: Row) -> Row:
    """A line of `batch` or of `serve --log` as the row that it was made from. Its pick is none of the columns."""
    if not isinstance(line := row.cells, Mapping):
        return row
    if "grm_rerank_log" in line and isinstance(verdict := line.get("verdict"), Mapping):
        cells = {name: each for name, each in line.items() if name not in ("grm_rerank_log", "verdict")}
    elif line.keys() >= _OF_EVERY_PICK or (list(line)[:2] == ["row", "id"] and list(line)[-1] == "error"):
        cells = {_own_name(name): each for name, each in line.items() if name not in BATCH_FIELDS - {"id"}}
        verdict = {name: line[name] for name in line.keys() & BATCH_FIELDS - {"row", "ids"}}
    else:
        return row
    return replace(row, cells=cells, verdict=with_numbers(verdict))


def older_logs(log: Path) -> list[Path]:
    """The names that a log takes as it is rotated, the oldest first."""
    return [log.with_stem(f"{log.stem}.older-{number}") for number in range(_OLDER_LOGS, 0, -1)]


def _own_name(name: str) -> str:
    return bare if (bare := name.removeprefix(INPUT_PREFIX)) in BATCH_FIELDS else name
