"""The file `<out>.run`, which records a batch's settings, and advice for a resumed run whose settings differ."""

import json
import shlex
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal, NamedTuple

from pydantic import Field

from grm_rerank.batch.journal import has_content, not_ours
from grm_rerank.direction.direction import Direction
from grm_rerank.errors import InputError
from grm_rerank.files.queries import Joining
from grm_rerank.files.storage import write_atomically
from grm_rerank.judge.route import AUTO_TASKS
from grm_rerank.records.base import Record
from grm_rerank.records.defaults import AUTO, DEFAULT_MODEL, OutputFormat, Unsupported

VERSION = 4
ACCEPT = "give --accept-new-scores"
_EARLIER_DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-1.7B-Instruct"  # the default before records named a model
_OF_SCORES = ("model", "dtype", "device", "task", "direction")


class Difference(NamedTuple):
    what: str
    remedy: str

    @property
    def is_of_scores(self) -> bool:
        """Whether `--accept-new-scores` lets the batch go on in spite of it."""
        return ACCEPT in self.remedy


class RunRecord(Record):
    """A batch's settings. `input`, `model`, `direction`, `directions`, `labels` and `table` hold digests."""

    version: Literal[4] = 4
    begun_by: int = VERSION  # the record's version when the batch was begun
    input: str
    model: str
    model_name: str | None
    dtype: str
    device: str
    task: str | None
    direction: str | None
    threshold: float | None
    key: str | None
    columns: dict[str, str]
    sheet: str | None
    labels: str | None = None
    joining: Joining
    unsupported: Unsupported
    format: OutputFormat
    directions: dict[str, str] = Field(default_factory=dict)  # one for each task that has judged a row
    table: str | None = None  # set once the journal has been made into a table

    def save(self, path: Path) -> None:
        write_atomically(path, self.model_dump_json().encode())


def load_record(path: Path, today: RunRecord) -> RunRecord | None:
    """Load a record of this version or an earlier one. Give None if the file is absent or empty."""
    if not has_content(path):
        return None
    try:
        fields = dict(json.loads(path.read_bytes()))
        if "version" not in fields:
            fields = _from_version_2(fields if "directions" in fields else _from_version_1(fields, today))
        if fields["version"] <= VERSION:
            return RunRecord(**fields | {"version": VERSION})  # Version 3 has the same fields.
    except (ValueError, TypeError, KeyError):
        raise not_ours(path) from None
    raise InputError(f"{path} belongs to a batch that a newer grm-rerank began; upgrade to finish it")


def check_default_model(path: Path) -> None:
    """Fail before downloading a default model that cannot finish the batch. `load_record` reports other faults."""
    with suppress(OSError, json.JSONDecodeError, UnicodeError, TypeError, KeyError):
        fields = json.loads(path.read_bytes())
        if fields["model"] and fields.get("model_name") != DEFAULT_MODEL:
            remedy = _model_remedy(fields.get("model_name"))
            if fields.get("begun_by", 0) < 3:
                remedy += f", which by default was --model {_EARLIER_DEFAULT_MODEL}"
            raise InputError(
                f"this batch was begun with another model than today's default. To finish it, {remedy} "
                f"(if you cannot, {ACCEPT}). To start afresh, name another output"
            )


def begun_number_type(path: Path, device: str) -> str:
    """Give the number type that the batch was begun with, if the device is of the same kind. Otherwise give "auto"."""
    with suppress(OSError, ValueError, TypeError, KeyError):
        fields = json.loads(path.read_bytes())
        if device.partition(":")[0] in (AUTO, fields["device"]):
            return str(fields["dtype"])
    return AUTO


def _from_version_1(fields: dict[str, Any], today: RunRecord) -> dict[str, Any]:
    """Upgrade a version 1 record, which has one direction and does not say whether that belongs to a task."""
    task = _first_releases_task(today.task)
    directions = {"direction": None, "directions": {task: fields["direction"]}} if task else {}
    return fields | directions | {"begun_by": 1, "task": task, "joining": "always", "unsupported": "refuse"}


def _from_version_2(fields: dict[str, Any]) -> dict[str, Any]:
    options = dict(zip(("threshold", "key", "columns", "sheet"), fields.pop("options"), strict=True))
    if fields["joining"] == "unless_a_log":
        fields["joining"] = "unless_with_a_context"
    return {"version": 3, "begun_by": 2, "model_name": None, "format": "jsonl"} | fields | options


def _first_releases_task(task: str | None) -> str | None:
    return AUTO_TASKS[0] if task == AUTO else task


def in_its_terms(today: RunRecord, begun: RunRecord, own: Direction | None) -> RunRecord:
    """Give today's command as the release that began the batch would have recorded it."""
    then: dict[str, Any] = {}
    if begun.begun_by < 3 and today.threshold is None and own:
        then["threshold"] = own.threshold
    if begun.begun_by < 3 and today.threshold == 0 and begun.threshold is None:
        then["threshold"] = None
    if begun.begun_by == 3 and begun.threshold is None and own and today.threshold == own.threshold:
        then["threshold"] = None  # That release applied a certified threshold that may now have to be given.
    if today.joining == "if_named" and begun.joining.startswith("unless"):
        then["joining"] = begun.joining
    if begun.begun_by == 1:
        then |= {"task": _first_releases_task(today.task), "joining": "always"}
        if today.key is None and own and begun.key == own.key:
            then["key"] = own.key
    return today.model_copy(update=then)


def differences(begun: RunRecord, today: RunRecord) -> Iterator[Difference]:
    first_direction = "the --direction that it was begun with"
    judge = _flag("task", begun.task) if begun.task else f"give {first_direction}"
    columns = " ".join(
        f"--column {shlex.quote(f'{ours}={theirs}')}" for ours, theirs in begun.columns.items()
    )
    remedies = {
        "input": "put the input back as it was",
        "model": _model_remedy(begun.model_name),
        "dtype": _flag("dtype", begun.dtype),
        "device": _flag("device", begun.device),
        "task": judge,
        "direction": judge,
        "threshold": _flag("threshold", begun.threshold),
        "key": _flag("key", begun.key),
        "columns": f"give {columns}" if columns else "leave out --column",
        "sheet": _flag("sheet", begun.sheet),
        "labels": "give the --labels that it was begun with" if begun.labels else "leave out --labels",
        "unsupported": _flag("unsupported", begun.unsupported),
        "format": _flag("format", begun.format),
    }
    for name, remedy in remedies.items():
        if getattr(begun, name) != getattr(today, name):
            yield Difference(name, f"{remedy} (if you cannot, {ACCEPT})" if name in _OF_SCORES else remedy)
    if begun.joining != today.joining and (begun.task, begun.direction) == (today.task, today.direction):
        flags = {"never": "--each-row", "always": "--join-rows"}
        remedy = (
            f"leave out {flags[today.joining]}" if today.joining in flags else f"give {flags[begun.joining]}"
        )
        yield Difference("joining of rows", remedy)


def _model_remedy(name: str | None) -> str:
    return _flag("model", name) if name else "give the --model that it was begun with"


def _flag(name: str, value: object) -> str:
    return f"leave out --{name}" if value is None else f"give --{name} {shlex.quote(str(value))}"
