"""Whether a direction is this model's, and what ships that it can use."""

from grm_rerank.direction.direction import Direction, recipe_of
from grm_rerank.errors import DirectionError
from grm_rerank.files.examples import load_examples
from grm_rerank.files.storage import shipped_paths, starter_path
from grm_rerank.read.fingerprint import MIN_SIMILARITY, similarity
from grm_rerank.read.reader import Reader
from grm_rerank.records.examples import Example


def mismatch(reader: Reader, direction: Direction) -> str | None:
    """Why the direction is not this model's, if it is not. To compare states, it loads the model."""
    made_for = (direction.depth, direction.vector.shape[-1])
    if made_for != (reader.model.depth, reader.model.width):
        return "{} layers of width {}, not {} of {}".format(*made_for, reader.model.depth, reader.model.width)
    reader.backend.load(direction.layers, head=recipe_of(direction).needs_head)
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


def starter_examples(reader: Reader, task: str) -> list[Example]:
    return [each for each in load_examples(starter_path(task)) if reader.can_read(each.query())]
