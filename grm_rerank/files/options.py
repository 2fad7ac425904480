"""A row's candidates, which of them its answer or its baseline names, and lists of labels that all rows share.

The answer "2" may be a label, an option's text, or a position from 0 or from 1. Each row offers every reading
that fits it, and the file is read in the way that fits all its rows.
"""

import math
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from enum import Enum
from pathlib import Path
from typing import Any

from grm_rerank.errors import InputError
from grm_rerank.files.entry import Entry
from grm_rerank.files.logs import reply_in
from grm_rerank.files.rows import (
    Place,
    as_list,
    as_mark,
    as_text,
    column_option,
    is_blank,
    plain,
    quoted,
    unpacked,
    with_numbers,
)
from grm_rerank.files.text_files import open_text
from grm_rerank.records.calls import as_json, calls_of
from grm_rerank.records.defaults import MAX_CANDIDATES, MAX_TEXT_CHARACTERS
from grm_rerank.records.queries import Example

_GOLD_FIELDS = ("answer", "answer_text", "answers", "correct", "marks", "reference")


@dataclass
class Options:
    """Candidates, with whatever the file attaches to them."""

    texts: list[str]
    labels: list[str] | None = None
    marks: list[Any] | None = None
    finish_reasons: dict[int, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if len(self.texts) > MAX_CANDIDATES:
            raise InputError(f"there are {len(self.texts):,} candidates; the limit is {MAX_CANDIDATES:,}")
        if self.labels is not None and not len(self.texts) == len(self.labels) == len(set(self.labels)):
            raise InputError(f"the {len(self.texts)} options need a label each, not {quoted(self.labels)}")

    def marked_right(self, marks: list[Any]) -> list[int]:
        if len(marks) != len(self.texts):
            raise InputError(f"there are {len(self.texts)} candidates but {len(marks)} right/wrong marks")
        return [index for index, mark in enumerate(marks) if as_mark(mark)]


def read_options(entry: Entry) -> Options:
    value = unpacked(entry.take("candidates"))
    if value is None:
        entry.taken |= dict.fromkeys(entry.layout.options.values(), "candidates")
        options = _from_columns({label: as_text(cell) for label, cell in entry.option_cells.items()})
    elif isinstance(value, Mapping):
        options = _from_mapping(value)
    else:
        options = _from_list(as_list(value))
        if not isinstance(value, list) and len(options.texts) == 1:
            name = entry.name("candidates")
            raise InputError(
                f"{quoted(name)} holds {quoted(value)}, not a list; write a JSON list or divide it with |, "
                f"or for one candidate a row pass {column_option('candidate', name)}"
            )
    for index in sorted(set(map(as_text, as_list(entry.take("cut_off"))))):
        if index not in map(str, range(len(options.texts))):
            raise InputError(f"cut_off: {quoted(index)} is not the index of a candidate (from 0)")
        options.finish_reasons[int(index)] = "length"
    return options


def _from_columns(columns: dict[str, str]) -> Options:
    # A question may have fewer options than the table. A gap is kept, so that positions still count.
    while columns and not next(reversed(columns.values())).strip():
        columns.popitem()
    return Options(list(columns.values()), labels=list(columns))


def _from_mapping(mapping: Mapping[Any, Any]) -> Options:
    # Arrow pads each row's mapping with the other rows' keys.
    given = {as_text(key): plain(value) for key, value in mapping.items() if plain(value) is not None}
    if isinstance(given.get("text"), list):  # ARC on Hugging Face.
        labels = _texts(as_list(given["label"])) if "label" in given else None
        return Options(_texts(given["text"]), labels=labels)
    if isinstance(given.get("choices"), list):  # TruthfulQA on Hugging Face, or a whole completion.
        return replace(_from_list(given["choices"]), marks=as_list(given.get("labels")) or None)
    is_lettered = list(given) == [chr(ord("A") + index) for index in range(len(given))]
    if all(isinstance(value, int) and value in (0, 1) for value in given.values()) and not is_lettered:
        return Options(list(given), marks=list(given.values()))  # TruthfulQA, as its authors publish it.
    options = _from_list(list(given.values()))
    options.labels = list(given)
    return options


def _from_list(items: list[Any]) -> Options:
    if items and all(isinstance(item, tuple) and len(item) == 2 for item in items):  # A Parquet map.
        return _from_mapping(dict(items))
    described = list(map(_described, items))
    labels = [each.get("label") for each in described]
    marks = [each.get("correct", each.get("is_correct")) for each in described]
    return Options(
        _texts([each["text"] for each in described]),
        labels=_texts(labels) if any(label is not None for label in labels) else None,
        marks=marks if any(mark is not None for mark in marks) else None,
        finish_reasons={
            index: each["finish_reason"] for index, each in enumerate(described) if each.get("finish_reason")
        },
    )


def _described(item: Any) -> Mapping[str, Any]:
    """Give a candidate's fields, with a `text`. It may be text, one or more calls or messages, or an OpenAI choice."""
    fields = item if isinstance(item, Mapping) else {}
    if isinstance(item, Mapping | list) and (calls := calls_of(with_numbers(item))):
        return {**fields, "text": as_json(calls)}
    if isinstance(item, str) or "text" in fields:
        return fields or {"text": item}
    return {**fields, "text": reply_in(item, prefers_calls=True)}


def _texts(values: list[Any]) -> list[str]:
    return [as_text(value) for value in values]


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
    """List the ways in which an answer may be read, given its field and the user's `index_base`."""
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
    """Find the one reading that fits every row, or raise an error that says what would settle it."""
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


def read_baseline(entry: Entry, options: Options, index_base: int | None) -> list[float | None] | AnswerKey:
    """Read a baseline's scores, or the option that it predicts. Like an answer, that is settled over all the rows."""
    if "baseline" not in entry:
        raise entry.missing("baseline", "baseline")
    value, count = unpacked(entry.take("baseline", "your baseline")), len(options.texts)
    if value is None:
        return [None] * count
    if not isinstance(value, list) and count > 1:
        column, allowed = entry.name("baseline"), allowed_readings("baseline", value, index_base)
        return AnswerKey(entry.place, column, value, possible_readings(value, column, options, allowed))
    scores = value if isinstance(value, list) else [value]
    if len(scores) != count:
        raise InputError(f"the baseline has {len(scores)} scores for {count} candidates")
    return list(map(_score, scores))


def _score(value: Any) -> float | None:
    if is_blank(plain(value)):
        return None
    with suppress(ValueError):
        return None if math.isnan(number := float(as_text(value))) else number
    return float(as_mark(value))


def read_labels(path: Path) -> list[str]:
    """Read a file of labels, which has one on each line or holds a JSON list."""
    try:
        with open_text(path.expanduser()) as file:
            text = file.read(MAX_TEXT_CHARACTERS + 1).strip()
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}") from None
    if len(text) > MAX_TEXT_CHARACTERS:
        raise InputError(f"{path}: is over the limit of {MAX_TEXT_CHARACTERS:,} characters")
    listed = unpacked(text)
    return checked_labels(listed if isinstance(listed, list) else filter(str.strip, text.split("\n")))


def checked_labels(labels: Iterable[str]) -> list[str]:
    if isinstance(labels, str | Path):
        raise InputError("labels must be a list of the labels themselves")
    texts = [as_text(each).strip() for each in labels]
    if not (all(texts) and 2 <= len(texts) <= MAX_CANDIDATES):
        raise InputError(f"there must be 2 to {MAX_CANDIDATES:,} labels, and none may be blank")
    if repeated := [text for text, count in Counter(texts).items() if count > 1]:
        raise InputError(f"the label {quoted(repeated[0])} is listed twice")
    return texts


def right_labels(entry: Entry, labels: Sequence[str]) -> list[int]:
    """Give the indices of the labels that a row names as right. A blank cell means that none is right."""
    present = [name for name in entry.preferring_chosen(*_GOLD_FIELDS) if name in entry]
    if not present:
        raise entry.missing("right label", "answer")
    cell = entry.take(present[0], "the right label")
    is_one = isinstance(cell, str) and cell.strip() in labels  # A label may contain | or ;.
    return _indices([cell] if is_one else list(map(as_text, as_list(cell))), labels)


def with_labels(example: Example, labels: Sequence[str]) -> Example:
    """Give an example that has no candidates these labels as its options. Its gold answers name the right ones."""
    if example.candidates:
        return example
    correct = _indices(example.answers or [], labels)
    return example.model_copy(update={"candidates": list(labels), "correct": correct})


def _indices(golds: Sequence[str], labels: Sequence[str]) -> list[int]:
    places = {each.casefold(): place for place, each in enumerate(labels)}
    places |= {each: place for place, each in enumerate(labels)}
    found = [places.get(gold.strip(), places.get(gold.strip().casefold())) for gold in golds]
    if None in found:
        raise InputError(
            f"{quoted(golds[found.index(None)])} is not among the labels; where none is right, leave it blank"
        )
    return sorted({place for place in found if place is not None})
