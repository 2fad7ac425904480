"""Check that a direction is for this model, and load the shipped directions and starter examples."""

from collections.abc import Sequence
from typing import TypeVar

import numpy as np

from grm_rerank.direction.direction import Direction
from grm_rerank.errors import DirectionError
from grm_rerank.files.examples import load_examples
from grm_rerank.files.storage import shipped_paths, starter_path
from grm_rerank.read.reader import MIN_SIMILARITY, Reader, similarity
from grm_rerank.records.queries import Example

_Row = TypeVar("_Row")


def mismatch(reader: Reader, direction: Direction) -> str | None:
    """Say why the direction is not for this model, or give None. This loads the model, to compare states."""
    made_for = (direction.depth, direction.vector.shape[-1])
    if made_for != (reader.model.depth, reader.model.width):
        return "{} layers of width {}, not {} of {}".format(*made_for, reader.model.depth, reader.model.width)
    reader.backend.load(direction.layers, head=direction.recipe.needs_head)
    alike = similarity(direction.fingerprint, reader.fingerprint(max(direction.layers)))
    return None if alike >= MIN_SIMILARITY else f"their fingerprints have a cosine of {alike:.2f}"


def check_match(reader: Reader, direction: Direction) -> None:
    if reason := mismatch(reader, direction):
        raise DirectionError(
            f"the direction is from another model: it was made for {direction.model}, and this is "
            f"{reader.model.name} ({reason}); calibrate one for this model"
        )


def shipped_direction(reader: Reader, task: str) -> Direction | None:
    found = (Direction.load(path) for path in shipped_paths() if path.stem == task)
    return next((direction for direction in found if not mismatch(reader, direction)), None)


def spread(rows: Sequence[_Row]) -> list[_Row]:
    """Shuffle the rows so that the first few are of every sort, since a starter file keeps like rows together."""
    return [rows[at] for at in np.random.default_rng(0).permutation(len(rows))]


def one_in_five(example: Example) -> float:
    """Weigh a set in which half of the answers are wrong as if only one in five were."""
    return 1.6 if example.correct else 0.4


def starter_examples(reader: Reader, task: str) -> list[Example]:
    return [each for each in load_examples(starter_path(task)) if reader.can_read(each.query())]
