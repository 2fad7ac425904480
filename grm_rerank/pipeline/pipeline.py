"""A model and a direction at work: queries become jobs, and jobs that share a pass become picks."""

import re
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from grm_rerank.direction.confidence import lone_signals
from grm_rerank.direction.direction import Direction, recipe_of
from grm_rerank.errors import GrmWarning
from grm_rerank.pipeline.decide import Terms, decide, is_calibrated
from grm_rerank.pipeline.reader import Plan, Reader
from grm_rerank.prompt.case import Case, prepare
from grm_rerank.records import Array, Pick, Query

_ABOUT_THE_OTHERS = re.compile(
    r"(all|none|both|neither|any) of (the (above|options)|these)\b.{0,25}|(both|neither) [a-e] (and|n?or) [a-e]\W*",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Job:
    case: Case
    plan: Plan
    terms: Terms


class Engine:
    def __init__(self, reader: Reader, direction: Direction) -> None:
        self.reader = reader
        self.direction = direction
        self.row_tokens = reader.runner.budget
        self._recipe = recipe_of(direction)
        self._vector = reader.on_device(direction.vector)
        reader.load(self._recipe)

    def job(self, query: Query, terms: Terms) -> Job:
        """Everything that can be wrong with a query shows here, before it has neighbours."""
        case, recipe = prepare(query, terms.kind, terms.key), self._recipe
        if not is_calibrated(case, self.direction, terms.kind):
            recipe = replace(recipe, signals=lone_signals(recipe.signals))
        blind = terms.kind == "options" and "lettered" not in recipe.signals
        if blind and any(map(_ABOUT_THE_OTHERS.fullmatch, case.texts)):
            warnings.warn(
                'an option such as "all of the above" has no meaning alone, which is how options are scored; '
                'calibrate with signals=["lettered"]',
                GrmWarning,
                stacklevel=2,
            )
        return Job(case, self.reader.plan(case, recipe), terms)

    def pick(self, jobs: Sequence[Job]) -> list[Pick]:
        readings = self.reader.score([job.plan for job in jobs], self._recipe.layers, self._vector)
        return [
            decide(job.case, reading, self.direction, job.terms)
            for job, reading in zip(jobs, readings, strict=True)
        ]

    def pick_each(self, jobs: Sequence[Job]) -> list[Pick | Exception]:
        """One text that overflows spoils its whole row, so a failed batch is tried again job by job."""
        try:
            return list(self.pick(jobs))
        except Exception as error:  # noqa: BLE001
            return [error] if len(jobs) == 1 else [self.pick_each([job])[0] for job in jobs]

    def score(self, query: Query) -> Array:
        case = prepare(query, self.direction.kind)
        plan = self.reader.plan(case, replace(self._recipe, signals=()))
        scores = self.reader.score([plan], self._recipe.layers, self._vector)[0].states
        return np.array([-np.inf if row is None else scores[row] for row in case.rows], dtype=np.float32)
