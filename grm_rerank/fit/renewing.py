"""What a direction of an earlier format lacks, fitted on a little of the starter set. It keeps its vectors."""

from collections.abc import Callable
from typing import TypeAlias

from grm_rerank.direction.direction import Direction, recipe_of
from grm_rerank.fit.fitter import Fitter
from grm_rerank.fit.labelled import label, usable
from grm_rerank.fit.shipped import shipped_direction, starter_examples
from grm_rerank.fit.sorters import Sorters, borrowed, sorters_for, unwilling_sorter
from grm_rerank.read.reader import Reader
from grm_rerank.text.keys import key_named

_Progress: TypeAlias = Callable[[int, int], None]

_TOKENS_FOR_A_SORTER = 4_000
_TOKENS_FOR_A_HEAD = 5_500


def needs_renewing(direction: Direction) -> bool:
    return direction.is_stale or _lacks_sorters(direction)


def renewed(reader: Reader, direction: Direction, progress: _Progress) -> Direction:
    if _lacks_sorters(direction):
        direction = with_sorters(direction, _new_sorters(reader, direction, progress))
    return _with_a_new_head(reader, direction, progress) if direction.is_stale else direction


def starter_task(direction: Direction) -> str:
    """The one whose examples are most like its own."""
    if direction.layout == "sentences":
        return "grounded"
    return "reasoning" if direction.layout == "steps" or direction.key == "math" else "open"


def with_sorters(direction: Direction, new: Sorters) -> Direction:
    """Those that it has stay. Relevance may lower a confidence, so only one that is fitted again gains that."""
    names = [name for name in new.heads if name not in direction.sorters]
    names = [name for name in names if name != "relevance" or direction.is_stale]
    return direction.model_copy(
        update={
            "sorters": direction.sorters | {name: new.heads[name] for name in names},
            "vectors": direction.vectors | {name: new.vectors[name] for name in names},
        }
    )


def _lacks_sorters(direction: Direction) -> bool:
    return recipe_of(direction).sorts_units and "unwilling" not in direction.sorters


def _new_sorters(reader: Reader, direction: Direction, progress: _Progress) -> Sorters:
    recipe, lenders = recipe_of(direction), [shipped_direction(reader, starter_task(direction))]
    if not direction.sorters:
        return sorters_for(reader, recipe, [], lenders, progress)(slice(None))
    return borrowed(recipe, lenders) or unwilling_sorter(reader, recipe, progress, _TOKENS_FOR_A_SORTER)


def _with_a_new_head(reader: Reader, direction: Direction, progress: _Progress) -> Direction:
    """It stays as near the old one as the examples let it: that was fitted on the user's own."""
    recipe, old = recipe_of(direction), direction.confidence
    examples = starter_examples(reader, starter_task(direction))
    # Every so many, since the file is sorted by the form of its answers.
    spread = [each for start in range(8) for each in examples[start::8]]
    labelled = usable(label(spread, "samples", key_named(direction.key), reader.prepare), old.form)
    cases = [each.case for each in labelled]
    cases = cases[: reader.count_within(cases, recipe, _TOKENS_FOR_A_HEAD)]
    readings = reader.read(cases, recipe, lambda done: progress(done, len(cases)))
    fitter = Fitter("samples", old.form, recipe, None, Sorters(heads=direction.sorters))
    questions = [fitter.judged(each, direction.vectors) for each in zip(labelled, readings, strict=False)]
    head, _ = fitter.head(questions, list(old.weights), lone=direction.lone_confidence, earlier=old)
    return direction.model_copy(update={"confidence": head, "is_stale": False})
