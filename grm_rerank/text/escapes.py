"""JSON text as a model reads it best: with its letters, and not their escapes."""

import json
import re

_ESCAPES = re.compile(r"\\\\|(?:\\u[0-9a-fA-F]{4})+")
_MUST_STAY_ESCAPED = re.compile(r'[\x00-\x1f"\\\ud800-\udfff]')


def unescaped(text: str) -> str:
    """The same JSON value. Text that is no JSON object or array stays as it is."""
    return _ESCAPES.sub(_letters, text) if text.lstrip().startswith(("{", "[")) else text


def _letters(escapes: re.Match[str]) -> str:
    letters: str = json.loads(f'"{escapes[0]}"')
    return _MUST_STAY_ESCAPED.sub(lambda letter: json.dumps(letter[0])[1:-1], letters)
