"""A row's candidates, from columns of their own or from one cell."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from grm_rerank.errors import InputError
from grm_rerank.files.fields import Fields
from grm_rerank.files.messages import as_reply
from grm_rerank.files.rows import column_option, quoted
from grm_rerank.files.values import as_list, as_mark, as_text, plain, unpacked, with_numbers
from grm_rerank.records.calls import as_json, calls_of
from grm_rerank.records.limits import MAX_CANDIDATES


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


def lists_options(fields: Fields) -> bool:
    """Whether the row has a place for several candidates, filled or not."""
    return "candidates" in fields or bool(fields.layout.options)


def read_options(fields: Fields) -> Options:
    value = unpacked(fields.take("candidates"))
    if value is None:
        fields.taken |= dict.fromkeys(fields.layout.options.values(), "candidates")
        options = _from_columns({label: as_text(cell) for label, cell in fields.option_cells.items()})
    elif isinstance(value, Mapping):
        options = _from_mapping(value)
    else:
        options = _from_list(as_list(value))
        if not isinstance(value, list) and len(options.texts) == 1:
            name = fields.name("candidates")
            raise InputError(
                f"{quoted(name)} holds {quoted(value)}, not a list; write a JSON list or divide it with |, "
                f"or for one candidate a row pass {column_option('candidate', name)}"
            )
    for index in sorted(set(map(as_text, as_list(fields.take("cut_off"))))):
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
    if isinstance(given.get("choices"), list):  # TruthfulQA on Hugging Face.
        return Options(_texts(given["choices"]), marks=as_list(given.get("labels")) or None)
    is_lettered = list(given) == [chr(ord("A") + index) for index in range(len(given))]
    if all(isinstance(value, int) and value in (0, 1) for value in given.values()) and not is_lettered:
        return Options(list(given), marks=list(given.values()))  # TruthfulQA, as its authors publish it.
    options = _from_list(list(given.values()))
    options.labels = list(given)
    return options


def _from_list(items: list[Any]) -> Options:
    if items and all(isinstance(item, tuple) and len(item) == 2 for item in items):  # A Parquet map.
        return _from_mapping(dict(items))
    entries = [_entry(item) for item in items]
    labels = [entry.get("label") for entry in entries]
    marks = [entry.get("correct", entry.get("is_correct")) for entry in entries]
    return Options(
        _texts([entry["text"] for entry in entries]),
        labels=_texts(labels) if any(label is not None for label in labels) else None,
        marks=marks if any(mark is not None for mark in marks) else None,
        finish_reasons={
            index: entry["finish_reason"] for index, entry in enumerate(entries) if entry.get("finish_reason")
        },
    )


def _entry(item: Any) -> Mapping[str, Any]:
    if isinstance(item, Mapping | list) and (calls := calls_of(with_numbers(item))):
        return {**(item if isinstance(item, Mapping) else {}), "text": as_json(calls)}
    if not isinstance(item, Mapping):
        return {"text": item}
    return item if "text" in item else {**item, "text": as_reply(item)}


def _texts(values: list[Any]) -> list[str]:
    return [as_text(value) for value in values]
