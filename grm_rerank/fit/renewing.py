"""What a direction of an earlier format lacks, fitted on a little of the starter set. It keeps its vectors."""

from collections.abc import Callable
from dataclasses import replace
from typing import TypeAlias

import numpy as np

from grm_rerank.direction.direction import Direction
from grm_rerank.direction.signals import features_of
from grm_rerank.fit.adapting import summed
from grm_rerank.fit.fitter import Fitter
from grm_rerank.fit.judged import Judged
from grm_rerank.fit.labelled import label, usable
from grm_rerank.fit.shipped import one_in_five, shipped_direction, spread, starter_examples
from grm_rerank.fit.sorters import Sorters, borrowed, sorters_for, unwilling_sorter
from grm_rerank.read.reader import Reader
from grm_rerank.read.recipe import view_of
from grm_rerank.text.keys import key_named

_Progress: TypeAlias = Callable[[int, int], None]

_TOKENS_FOR_A_SORTER = 4_000
_TOKENS_FOR_A_HEAD = 5_500
_MOST_QUESTIONS = 200  # More than fit in those.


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
    """It stays as near the old one as the examples let it: that was fitted on the user's own."""
    old = direction.heads["confidence"]
    fitter = Fitter("samples", old.form, direction.recipe, None, Sorters(heads=direction.sorters))
    questions = _questions(reader, direction, fitter, progress)
    head, _ = fitter.head(questions, list(old.weights), lone=direction.heads["lone_confidence"], earlier=old)
    return direction.model_copy(update={"heads": direction.heads | {"confidence": head}})


def _with_a_gates_head(reader: Reader, direction: Direction, progress: _Progress) -> Direction:
    """The same, unless it has several vectors for a unit. Those become one, which needs a head of its own."""
    recipe = replace(direction.recipe, signals=tuple(direction.signals) or ("wording",))
    fitter = Fitter(
        "single", "logistic", recipe, None, Sorters(heads=direction.sorters), weight_of=one_in_five
    )
    questions, vectors = _questions(reader, direction, fitter, progress), dict(direction.vectors)
    parts = [name for name in vectors if view_of(name) == "units" and name not in direction.sorters]
    if len(parts) > 1:
        # So few examples could not tell how to weigh them, and each gets an equal say.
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
