"""A context cell as one passage or several."""

import re
from contextlib import suppress
from typing import Any

from grm_rerank.data.values import as_text, unpacked
from grm_rerank.errors import InputError

# deepeval does not escape a passage's own bars. Those of a Markdown table have a space or a rule beside them.
_JOINING_BAR = re.compile(r"(?<=[^\s|:-])\|(?=[^\s|:-])|\|(?=deepeval_source=)")
# How deepeval saves a passage's source with its text.
_SOURCE_MARK = re.compile(r"^deepeval_source=.*?,deepeval_context=")


def as_context(value: Any, *, joined_by_bars: bool) -> str | list[str]:
    if isinstance(value, str) and value.startswith(('["', "['", "[]")):
        with suppress(InputError):  # A passage may just begin that way.
            value = unpacked(value)
    if not isinstance(value, list):
        if not joined_by_bars:
            return as_text(value)
        value = _JOINING_BAR.split(as_text(value))
    return [_SOURCE_MARK.sub("", as_text(passage)) for passage in value]
