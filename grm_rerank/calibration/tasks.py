"""The direction for a task: a shipped one if the model has one, else one from the starter set."""

import hashlib
import logging
import warnings
from contextlib import suppress
from pathlib import Path

from grm_rerank.calibration.finding import Progress, find_direction
from grm_rerank.calibration.settings import Settings
from grm_rerank.data import load_examples
from grm_rerank.direction.direction import Direction, digest_of, recipe_of
from grm_rerank.direction.fingerprint import MIN_SIMILARITY, similarity
from grm_rerank.errors import DirectionError, GrmError, GrmWarning
from grm_rerank.folders import public_name
from grm_rerank.pipeline.reader import Reader
from grm_rerank.storage import cache_folder, shipped_folder, shipped_paths

logger = logging.getLogger(__name__)

_STARTER = "the starter set, model-written and model-labelled"
STARTER_TASKS = {
    "factual": Settings(kind="options", description=_STARTER),
    "open": Settings(kind="samples", description=_STARTER),
    "reasoning": Settings(kind="samples", description=_STARTER),
    "grounded": Settings(kind="single", description=_STARTER),
}


def mismatch(reader: Reader, direction: Direction) -> str | None:
    """Why the direction is not this model's, if it is not. To compare states, it loads the model."""
    made_for = (direction.depth, direction.vector.shape[-1])
    if made_for != (reader.model.depth, reader.model.width):
        return "{} layers of width {}, not {} of {}".format(*made_for, reader.model.depth, reader.model.width)
    reader.backend.load(direction.layers, head=recipe_of(direction).needs_head)
    alike = similarity(direction.fingerprint, reader.fingerprint(max(direction.layers)))
    return None if alike >= MIN_SIMILARITY else f"their fingerprints have a cosine of {alike:.2f}"


def task_direction(reader: Reader, task: str, progress: Progress) -> Direction:
    for path in shipped_paths():
        if path.stem == task and not mismatch(reader, direction := Direction.load(path)):
            return direction
    if task in STARTER_TASKS:
        return _starter_direction(reader, task, progress)
    tasks = ", ".join(sorted({path.stem for path in shipped_paths()} | set(STARTER_TASKS)))
    name = public_name(reader.model.name)  # A server's clients see this.
    raise DirectionError(
        f"there is no {task!r} direction for {name} (the tasks are {tasks}). Make one from "
        f"your own examples with `grm-rerank calibrate examples.jsonl --model {name} --out my.safetensors` "
        "(for a `vllm serve`, with --scorer-url in place of --model)"
    )


def earlier_direction(task: str, digest: str) -> Direction | None:
    """The direction that a model calibrated for itself when a batch was begun, though it now would another."""
    for path in (cache_folder() / "directions").glob(f"{task}-*.safetensors"):
        with suppress(DirectionError):
            if digest_of(found := Direction.load(path)) == digest:
                return found
    return None


def starter_path(task: str) -> Path:
    return shipped_folder() / "starter" / f"{task}.jsonl"


def _starter_direction(reader: Reader, task: str, progress: Progress) -> Direction:
    # Hashing the weights at every start would be slow. The fingerprint catches new ones under an old name.
    identity = repr((reader.model.name, reader.model.revision, STARTER_TASKS[task])).encode()
    name = hashlib.sha256(identity + starter_path(task).read_bytes()).hexdigest()[:16]
    path = cache_folder() / "directions" / f"{task}-{name}.safetensors"
    with suppress(DirectionError):
        if not mismatch(reader, cached := Direction.load(path)):
            return cached
    logger.warning(
        "No '%s' direction ships for %s: calibrating one from the starter set, once. "
        "Your own examples will do better.",
        task,
        reader.model.name,
    )
    examples = [each for each in load_examples(starter_path(task)) if reader.can_read(each.query())]
    direction = find_direction(
        reader, examples, STARTER_TASKS[task], key="math" if task == "reasoning" else None, progress=progress
    )
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        direction.save(path, force=True)
    except (OSError, GrmError) as error:
        warnings.warn(
            f"cannot cache the direction, so it will be made again: {error}", GrmWarning, stacklevel=2
        )
    return direction
