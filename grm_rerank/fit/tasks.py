"""Give each task its direction, shipped or fitted on the starter set, and renew directions of older formats."""

import hashlib
import logging
import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import TypeAlias

import numpy as np

from grm_rerank.direction.direction import Direction, digest_of
from grm_rerank.direction.file import VERSION
from grm_rerank.direction.heads import features_of
from grm_rerank.errors import DirectionError, GrmError, GrmWarning
from grm_rerank.files.storage import cache_folder, public_name, shipped_paths, starter_path
from grm_rerank.fit.adapting import summed
from grm_rerank.fit.finding import Progress, Settings, find_direction
from grm_rerank.fit.fitter import Fitter
from grm_rerank.fit.judged import Judged
from grm_rerank.fit.labelled import label, usable
from grm_rerank.fit.shipped import (
    check_match,
    mismatch,
    one_in_five,
    shipped_direction,
    spread,
    starter_examples,
)
from grm_rerank.fit.sorters import REPLIES, Sorters, borrowed, sorters_for, unwilling_sorter
from grm_rerank.judge.pipeline import Pipeline
from grm_rerank.read.reader import Reader
from grm_rerank.read.reading import view_of
from grm_rerank.records.defaults import AUTO
from grm_rerank.records.queries import Kind
from grm_rerank.text.keys import key_named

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

_Progress: TypeAlias = Callable[[int, int], None]

_TOKENS_FOR_A_SORTER = 4_000
_TOKENS_FOR_A_HEAD = 5_500
_MOST_QUESTIONS = 200  # This is more questions than fit in those tokens.


def pipeline_of(reader: Reader, default: str | Direction, progress: Progress) -> Pipeline:
    """Build a pipeline for this model. `default` is a task or the user's own direction."""
    if isinstance(default, Direction):
        check_match(reader, default)
        default = completed(reader, default, progress)
    pipeline = Pipeline(reader, default, partial(task_direction, reader, progress=progress))
    # The directions can wait, but a model that will not run should say so now.
    if default != AUTO:
        pipeline.direction()
    elif not shipped_direction(reader, "factual"):
        reader.fingerprint(max(Settings().recipe("options", reader.model.depth).layers))
    return pipeline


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
    """Give a direction of an earlier format what it lacks, from the starter set. The result is cached."""
    if not needs_renewing(direction):
        return direction
    make = partial(renewed, reader, direction, partial(progress, "reading"))
    return cached(reader, starter_task(direction), direction.model_dump_json() + digest_of(direction), make)


def earlier_direction(task: str, digest: str) -> Direction | None:
    """Find a cached direction by its digest, so that a batch can go on with the one that it began with."""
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


def needs_renewing(direction: Direction) -> bool:
    return direction.is_stale or _lacks_sorters(direction)


def renewed(reader: Reader, direction: Direction, progress: _Progress) -> Direction:
    if _lacks_sorters(direction):
        direction = with_sorters(direction, _new_sorters(reader, direction, progress))
    if not direction.is_stale:
        return direction
    refit = _with_a_gates_head if direction.layout == "sentences" else _with_a_head_for_votes
    return refit(reader, direction, progress).model_copy(update={"is_stale": False})


def starter_task(direction: Direction) -> str:
    """Name the starter task whose examples are most like the direction's own."""
    if direction.layout == "sentences":
        return "grounded"
    return "reasoning" if direction.layout == "steps" or direction.key == "math" else "open"


def with_sorters(direction: Direction, new: Sorters) -> Direction:
    """Add the missing sorters. Relevance may lower a confidence, so only a direction due for a refit gains it."""
    names = [name for name in new.heads if name not in direction.sorters]
    names = [name for name in names if name != "relevance" or direction.is_stale]
    return direction.model_copy(
        update={
            "heads": direction.heads | {name: new.heads[name] for name in names},
            "vectors": direction.vectors | {name: new.vectors[name] for name in names},
        }
    )


def _lacks_sorters(direction: Direction) -> bool:
    return direction.recipe.sorts_units and "unwilling" not in direction.sorters


def _new_sorters(reader: Reader, direction: Direction, progress: _Progress) -> Sorters:
    recipe, lenders = direction.recipe, [shipped_direction(reader, starter_task(direction))]
    if not direction.sorters:
        return sorters_for(reader, recipe, [], lenders, progress, most_tokens=_TOKENS_FOR_A_SORTER)(
            slice(None)
        )
    return borrowed(recipe, lenders) or unwilling_sorter(reader, recipe, progress, _TOKENS_FOR_A_SORTER)


def _with_a_head_for_votes(reader: Reader, direction: Direction, progress: _Progress) -> Direction:
    """Refit the head that weighs votes. It stays near the old one, which was fitted on the user's own examples."""
    old = direction.heads["confidence"]
    fitter = Fitter("samples", old.form, direction.recipe, None, Sorters(heads=direction.sorters))
    questions = _questions(reader, direction, fitter, progress)
    head, _ = fitter.head(questions, list(old.weights), lone=direction.heads["lone_confidence"], earlier=old)
    return direction.model_copy(update={"heads": direction.heads | {"confidence": head}})


def _with_a_gates_head(reader: Reader, direction: Direction, progress: _Progress) -> Direction:
    """Refit a gate's head near the old one. Several vectors for a unit are merged, and get a head from scratch."""
    recipe = replace(direction.recipe, signals=tuple(direction.signals) or ("wording",))
    fitter = Fitter(
        "single", "logistic", recipe, None, Sorters(heads=direction.sorters), weight_of=one_in_five
    )
    questions, vectors = _questions(reader, direction, fitter, progress), dict(direction.vectors)
    parts = [name for name in vectors if view_of(name) == "units" and name not in direction.sorters]
    if len(parts) > 1:
        # So few examples could not tell how to weigh the vectors, so each gets an equal say.
        features = [each.verdicts.reading.features for each in questions]
        weights = {
            name: 1 / (np.concatenate([each[name] for each in features]).std() + 1e-9) for name in parts
        }
        vectors["score"], _, questions = summed(
            {name: vectors.pop(name) for name in parts}, weights, questions
        )
    old = direction.heads["lone_confidence"] if len(parts) == 1 else None
    head, _ = fitter.head(questions, features_of(recipe.signals), earlier=old)
    heads = direction.heads | dict.fromkeys(("confidence", "lone_confidence"), head)
    return direction.model_copy(update={"signals": list(recipe.signals), "heads": heads, "vectors": vectors})


def _questions(reader: Reader, direction: Direction, fitter: Fitter, progress: _Progress) -> list[Judged]:
    examples = spread(starter_examples(reader, starter_task(direction)))[:_MOST_QUESTIONS]
    labelled = usable(label(examples, fitter.kind, key_named(direction.key), reader.prepare), fitter.form)
    cases = [each.case for each in labelled]
    cases = cases[: reader.count_within(cases, fitter.recipe, _TOKENS_FOR_A_HEAD)]
    readings = reader.read(cases, fitter.recipe, lambda done: progress(done, len(cases)))
    judged = (fitter.judged(each, direction.vectors) for each in zip(labelled, readings, strict=False))
    return [each for each in judged if not all(answer.declines for answer in each.verdicts.case.answers)]
