"""Directions that take no examples from the user: shipped ones, and those fitted on the starter set."""

import hashlib
import logging
import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from grm_rerank.direction.direction import Direction, digest_of
from grm_rerank.direction.file import VERSION
from grm_rerank.errors import DirectionError, GrmError, GrmWarning
from grm_rerank.files.storage import cache_folder, public_name, shipped_paths, starter_path
from grm_rerank.fit.finding import Progress, find_direction
from grm_rerank.fit.renewing import needs_renewing, renewed, starter_task
from grm_rerank.fit.settings import Settings
from grm_rerank.fit.shipped import mismatch, one_in_five, shipped_direction, starter_examples
from grm_rerank.fit.sorters import REPLIES
from grm_rerank.read.reader import Reader
from grm_rerank.records.queries import Kind

logger = logging.getLogger(__name__)

_KINDS: dict[str, Kind] = {
    "factual": "options",
    "open": "samples",
    "reasoning": "samples",
    "calls": "samples",
    "grounded": "single",
}
STARTER_TASKS = {
    task: Settings(
        kind=kind, description="the starter set, model-written and model-labelled", chooses_layers=True
    )
    for task, kind in _KINDS.items()
}


def task_direction(reader: Reader, task: str, progress: Progress) -> Direction:
    if shipped := shipped_direction(reader, task):
        return completed(reader, shipped, progress)
    if task in STARTER_TASKS:
        return cached(
            reader, task, repr(STARTER_TASKS[task]), lambda: _from_the_starter(reader, task, progress)
        )
    tasks = ", ".join(sorted({path.stem for path in shipped_paths()} | set(STARTER_TASKS)))
    name = public_name(reader.model.name)  # A server's clients see this.
    raise DirectionError(
        f"there is no {task!r} direction for {name} (the tasks are {tasks}). Make one from "
        f"your own examples with `grm-rerank calibrate examples.jsonl --model {name} --out my.safetensors` "
        "(for a `vllm serve`, with --scorer-url in place of --model)"
    )


def completed(reader: Reader, direction: Direction, progress: Progress) -> Direction:
    """One of an earlier format gets what it lacks from the starter set, once."""
    if not needs_renewing(direction):
        return direction
    make = partial(renewed, reader, direction, partial(progress, "reading"))
    return cached(reader, starter_task(direction), direction.model_dump_json() + digest_of(direction), make)


def earlier_direction(task: str, digest: str) -> Direction | None:
    """The direction that a model calibrated for itself when a batch was begun, though it now would another."""
    for path in (cache_folder() / "directions").glob(f"{task}-*.safetensors"):
        with suppress(DirectionError):
            if digest_of(found := Direction.load(path)) == digest and not found.is_stale:
                return found
    return None


def _from_the_starter(reader: Reader, task: str, progress: Progress) -> Direction:
    logger.warning(
        "No '%s' direction ships for %s: calibrating one from the starter set, once. "
        "Your own examples will do better.",
        task,
        reader.model.name,
    )
    weight_of = one_in_five if task == "grounded" else lambda example: 1.0
    return find_direction(
        reader, starter_examples(reader, task), STARTER_TASKS[task], progress=progress, weight_of=weight_of
    )


def cached(reader: Reader, task: str, made_of: str, make: Callable[[], Direction]) -> Direction:
    # Hashing the weights at every start would be slow. The fingerprint catches new ones under an old name.
    identity = repr((VERSION, reader.model.name, reader.model.revision, made_of)).encode()
    data = b"".join(starter_path(name).read_bytes() for name in (task, REPLIES))
    path = (
        cache_folder()
        / "directions"
        / f"{task}-{hashlib.sha256(identity + data).hexdigest()[:16]}.safetensors"
    )
    with suppress(DirectionError):
        if not mismatch(reader, found := Direction.load(path)):
            return found
    direction = make()
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        direction.save(path, force=True)
    except (OSError, GrmError) as error:
        warnings.warn(
            f"cannot cache the direction, so it will be made again: {error}", GrmWarning, stacklevel=2
        )
    return direction
