"""Which option an answer names.

"2" may be a label, an option's text, or a position from 0 or from 1. Each row offers every reading that fits
it, and the file is read in the way that fits all its rows.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum
from typing import Any

from grm_rerank.errors import InputError
from grm_rerank.files.options import Options
from grm_rerank.files.rows import Place, column_option, quoted
from grm_rerank.files.values import as_text, unpacked
from grm_rerank.records.limits import MAX_CANDIDATES

_POSITION = re.compile(r"(\d{1,9})(?:\.0+)?")
_LABEL = re.compile(r"(?:(?:option|choice)\s*)?\(?(\w+?)(?:[.):]|\.0+)?", re.IGNORECASE)
_LEADING_LETTER = re.compile(r"^\(?[A-Z][.):]\s+")


class Notation(Enum):
    LABEL = "a label"
    TEXT = "an option's text"
    FROM_0 = "counted from 0"
    FROM_1 = "counted from 1"


POSITIONS = {0: Notation.FROM_0, 1: Notation.FROM_1}


@dataclass(frozen=True, slots=True)
class AnswerKey:
    """One row's answer, and the options that it names under each reading that fits."""

    place: Place
    column: str
    value: Any
    readings: dict[Notation, list[int]]


def allowed_readings(field: str, value: Any, index_base: int | None) -> list[Notation]:
    """The readings that the user's options leave open."""
    if field in ("answer_letter", "answer_text"):
        return [Notation.LABEL if field == "answer_letter" else Notation.TEXT]
    if index_base is not None and all(map(is_position, _parts(value))):
        return [POSITIONS[index_base]]
    return list(Notation)


def possible_readings(
    value: Any, column: str, options: Options, allowed: Sequence[Notation]
) -> dict[Notation, list[int]]:
    """Every allowed way to read an answer, which may name several options, as in "A, C"."""
    if not isinstance(value, list) and (readings := _readings([as_text(value)], options, allowed)):
        return readings
    parts = _parts(value)
    if len(set(parts)) < len(parts) and all(map(is_position, parts)):
        hint = column_option("marks", column)
        raise InputError(f"{quoted(value)} repeats a position; if it marks each candidate, pass {hint}")
    if readings := _readings(parts, options, allowed):
        return readings
    how = allowed[0].value if len(allowed) == 1 else "by letter, position or text"
    raise InputError(f"the answer {quoted(value)} names none of the {len(options.texts)} options ({how})")


def is_position(value: Any) -> bool:
    return bool(_POSITION.fullmatch(as_text(value).strip()))


def settle(keys: Sequence[AnswerKey]) -> Notation:
    """The one reading that fits every row, or an error that says what would settle it."""
    fitting = list(Notation)
    for key in keys:
        if not key.readings.keys() & fitting:
            raise key.place.error(
                f"the answer {quoted(key.value)} is {_either(list(key.readings))}, but those above it are "
                f"{_either(fitting)}; write them all one way"
            )
        fitting = [reading for reading in fitting if reading in key.readings]
    if Notation.LABEL in fitting:  # Options labelled 1 to 4 say how they are counted.
        fitting = [reading for reading in fitting if reading not in POSITIONS.values()]
    for key in keys:
        if any(key.readings[reading] != key.readings[fitting[0]] for reading in fitting):
            raise key.place.error(
                f"the answer {quoted(key.value)} could be {_either(fitting)}, and no row settles it; pass "
                + ", or ".join(_option_for(reading, key.column) for reading in fitting)
            )
    return fitting[0]


def _parts(value: Any) -> list[str]:
    listed = unpacked(value)
    parts = listed if isinstance(listed, list) else re.split(r"[,;|]", as_text(value))
    if len(parts) > MAX_CANDIDATES:
        raise InputError(f"the answer names {len(parts):,} options; the limit is {MAX_CANDIDATES:,}")
    return [as_text(part).strip() for part in parts]


def _readings(parts: list[str], options: Options, allowed: Sequence[Notation]) -> dict[Notation, list[int]]:
    readings = {}
    for reading in allowed:
        named = [_named(part.strip(), options, reading) for part in parts]
        if all(named):
            readings[reading] = list(dict.fromkeys(index for indices in named for index in indices))
    return readings


def _named(answer: str, options: Options, reading: Notation) -> list[int]:
    if reading is Notation.TEXT:
        return _with_text(answer, options.texts) if answer else []
    if reading is Notation.LABEL:
        index = _with_label(answer, options.labels or [])
    else:
        position = _POSITION.fullmatch(answer)
        index = int(position[1]) - (reading is Notation.FROM_1) if position else -1
    return [index] if 0 <= index < len(options.texts) else []


def _with_label(answer: str, labels: list[str]) -> int:
    if answer in labels:
        return labels.index(answer)
    bare = match[1].upper() if (match := _LABEL.fullmatch(answer)) else ""
    upper = [label.upper() for label in labels]
    if bare and bare in upper:
        return upper.index(bare)
    by_position = all(map(str.isdigit, labels)) and len(bare) == 1 and "A" <= bare <= "Z"
    return ord(bare) - ord("A") if by_position else -1


def _with_text(answer: str, texts: list[str]) -> list[int]:
    # The strictest match goes first, since "Rr" and "rr" may both be options.
    for tidy in (str, str.casefold, lambda text: _LEADING_LETTER.sub("", text).casefold()):
        if found := [index for index, text in enumerate(texts) if tidy(text.strip()) == tidy(answer)]:
            return found if len({texts[index].strip() for index in found}) == 1 else []
    return []


def _either(readings: list[Notation]) -> str:
    return " or ".join(reading.value for reading in readings)


def _option_for(reading: Notation, column: str) -> str:
    if reading in POSITIONS.values():
        base = int(reading is Notation.FROM_1)
        return f"index_base={base} / --index-base {base}"
    return column_option("answer_text" if reading is Notation.TEXT else "answer_letter", column)
