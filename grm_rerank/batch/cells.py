"""A cell that was read, as the value or the text to write."""

import json
from collections.abc import Mapping
from typing import Any

from grm_rerank.files.rows import Shown, Tidied, Unreadable


def as_value(cell: Any) -> Any:
    """What the input itself held: a number and not its digits, and text with its spaces."""
    if isinstance(cell, Shown | Unreadable):
        cell = cell.held.value
    if isinstance(cell, str):
        return encodable(cell.written if isinstance(cell, Tidied) else cell)
    if isinstance(cell, Mapping):
        return {as_value(name): as_value(each) for name, each in cell.items()}
    return [as_value(each) for each in cell] if isinstance(cell, list) else cell


def as_text(cell: Any) -> str:
    value = str(cell) if isinstance(cell, Shown) else as_value(cell)
    if isinstance(value, bool | list | dict):
        return json.dumps(value, ensure_ascii=False, default=str)
    return "" if value is None else str(value)


def encodable(text: str) -> str:
    """JSON can hold half an emoji, and UTF-8 cannot."""
    return text.encode(errors="backslashreplace").decode()
