"""A context cell as one passage or several."""

import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from grm_rerank.errors import InputError
from grm_rerank.files.rows import Shown
from grm_rerank.files.values import as_text, plain, unpacked

# deepeval does not escape a passage's own bars. Those of a Markdown table have a space or a rule beside them.
_JOINING_BAR = re.compile(r"(?<=[^\s|:-])\|(?=[^\s|:-])|\|(?=deepeval_source=)")
# How deepeval saves a passage's source with its text.
_SOURCE_MARK = re.compile(r"^deepeval_source=.*?,deepeval_context=")


def as_context(value: Any, *, joined_by_bars: bool) -> Any:
    if isinstance(value, str) and value.startswith(('["', "['", "[]")):
        with suppress(InputError):  # A passage may just begin that way.
            value = unpacked(value)
    if isinstance(value, Mapping):
        return _with_numbers(value)
    if not isinstance(value, list):
        if not joined_by_bars:
            return as_text(value)
        value = _JOINING_BAR.split(as_text(value))
    return [
        _with_numbers(passage) if isinstance(passage, Mapping) else _SOURCE_MARK.sub("", as_text(passage))
        for passage in value
    ]


def _with_numbers(part: Any) -> Any:
    """The file's reader kept its decimals as text."""
    if isinstance(part := plain(part), Mapping):
        return {name: _with_numbers(each) for name, each in part.items()}
    if isinstance(part, list):
        return [_with_numbers(each) for each in part]
    return part.held.value if isinstance(part, Shown) else part
