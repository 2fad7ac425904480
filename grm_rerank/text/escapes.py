"""JSON text as a model reads it best: with its letters, and not their escapes."""

import json
import re
from contextlib import suppress

_ESCAPES = re.compile(r"\\\\|(?:\\u[0-9a-fA-F]{4})+")
_MUST_STAY_ESCAPED = re.compile(r'[\x00-\x1f"\\\ud800-\udfff]')


def unescaped(text: str) -> str:
    """The same JSON value. Text that is no JSON object or array stays as it is."""
    with suppress(ValueError, RecursionError):
        if "\\u" in text and isinstance(json.loads(text), dict | list):
            return _ESCAPES.sub(_letters, text)
    return text


def _letters(escapes: re.Match[str]) -> str:
    letters: str = json.loads(f'"{escapes[0]}"')
    return _MUST_STAY_ESCAPED.sub(lambda letter: json.dumps(letter[0])[1:-1], letters)
