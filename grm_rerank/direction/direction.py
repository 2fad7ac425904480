"""The direction."""

import hashlib
import os
from functools import partial
from pathlib import Path
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import ConfigDict, Field, NonNegativeInt, PositiveInt, model_validator

from grm_rerank.direction import file
from grm_rerank.direction.heads import Heads
from grm_rerank.direction.signals import features_of, lone_signals
from grm_rerank.errors import DirectionError, InputError
from grm_rerank.files.folders import is_folder, public_name, remember_folder, remembered_folder
from grm_rerank.files.storage import check_replaceable
from grm_rerank.read.recipe import (
    CONTEXT_TEMPLATE,
    TEMPLATE,
    Layout,
    Method,
    Readout,
    Recipe,
    Signal,
    view_of,
)
from grm_rerank.records.base import Array, Record
from grm_rerank.records.examples import Example
from grm_rerank.records.queries import Kind, message_text

Share = Annotated[float, Field(ge=0, le=1)]


def question_hash(example: Example) -> str:
    """Names a question with its context, whatever its case and spacing, without giving it away."""
    prompt = example.prompt
    words = " ".join([*prompt.passages, *map(message_text, prompt.messages)]).casefold().split()
    return hashlib.sha256(" ".join(words).encode()).hexdigest()[:16]


class HeldOut(Record):
    """How the direction did on questions that it was not fitted to."""

    questions: PositiveInt
    accuracy: Share
    auroc: Share | None  # of "the pick is right"; None if all picks were right, or none
    answered: Share | None = None  # the share that the certified threshold lets through


class Direction(Heads):
    """What calibration found: vectors, how to read the states that they score, and how far to trust it.

    docs/direction-file.md describes each field.
    """

    model_config = ConfigDict(arbitrary_types_allowed=True)

    format_version: Literal[4] = 4
    model: str
    model_is_local: bool = False
    revision: str | None
    depth: PositiveInt
    kind: Kind
    template: str = TEMPLATE
    context_template: str = CONTEXT_TEMPLATE
    layout: Layout = "whole"
    layers: list[PositiveInt] = Field(min_length=1)
    readouts: list[Readout] = Field(min_length=1)
    method: Method
    signals: list[Signal]
    n: PositiveInt | None
    key: str | None
    threshold: Share | None = None
    max_error: Share | None = None
    option_counts: list[PositiveInt] | None = None  # the numbers of options that the certificate saw
    lapsed: str | None = None  # why its confidences are no longer those that it was stored with
    is_stale: bool = False  # Its key has changed, and its confidence has yet to be fitted again.
    held_out: HeldOut
    data: str
    question_hashes: list[str] = Field(repr=False)
    # What the examples were like. None is unknown or, for `context`, both.
    context: bool | None = None
    answer_lengths: tuple[NonNegativeInt, NonNegativeInt] | None = None
    number_type: str | None = None
    made_labels: bool = False
    stop_early: bool = False
    started_from: str | None = None  # the data of the direction that it was adapted from
    vectors: dict[str, Array] = Field(exclude=True, repr=False)
    fingerprint: Array = Field(exclude=True, repr=False)

    @property
    def vector(self) -> Array:
        """The one that gives the score."""
        return self.vectors["score"]

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        recipe = recipe_of(self)
        if not self.vectors.keys() >= {"score", *self.sorters, *recipe.views[1:]}:
            raise ValueError("a vector is missing")
        if any(set(head.weights) != {name} for name, head in self.sorters.items()):
            raise ValueError("a sorter does not match its vector")
        for name, vector in self.vectors.items():
            if vector.shape != (recipe.readouts_in(view_of(name)), len(self.layers), *self.vector.shape[-1:]):
                raise ValueError("a vector's shape does not match the readouts and layers")
        are_units = all(abs(np.linalg.norm(vector) - 1) < 1e-3 for vector in self.vectors.values())
        if not (are_units and np.isfinite(self.fingerprint).all()):
            raise ValueError("a vector or the fingerprint is damaged")
        if self.layout == "sentences" and not set(self.signals) <= {"wording", "pieces"}:
            raise ValueError("its signals are not of sentences")
        if self.made_labels and self.threshold is not None:
            raise ValueError("labels that were made cannot certify a threshold")
        if max(self.layers) > self.depth:
            raise ValueError("a layer lies past the model's depth")
        if (self.template, self.context_template) != (TEMPLATE, CONTEXT_TEMPLATE):
            raise ValueError("its template is not one that this version fills")
        if (self.threshold is None) != (self.max_error is None):
            raise ValueError("threshold and max_error go together")
        names, fullest = set(features_of(self.signals)), self.listed_confidence or self.confidence
        if set(fullest.weights) != names or set(self.confidence.weights) != names - {"listed"}:
            raise ValueError("the confidence model does not match the signals")
        alone, listed = set(features_of(lone_signals(self.signals))), self.listed_lone_confidence
        if set(self.lone_confidence.weights) != alone or (
            listed and set(listed.weights) != alone | {"listed"}
        ):
            raise ValueError("the lone confidence model does not match the signals")
        return self

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Direction)
            and self.model_dump() == other.model_dump()
            and self.vectors.keys() == other.vectors.keys()
            and all(np.array_equal(vector, other.vectors[name]) for name, vector in self.vectors.items())
            and np.array_equal(self.fingerprint, other.fingerprint)
        )

    def save(self, path: str | os.PathLike[str], *, force: bool = False) -> None:
        """Write one `.safetensors` file. If that fails, a file already there stays whole.

        Without `force`, it replaces only a direction that has no certificate.
        """
        path, shared = Path(path).expanduser(), without_path(self)
        check_replaceable(path, partial(why_precious, replacement=shared), force=force)
        file.write(path, shared.model_dump(), self.vectors, self.fingerprint)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Read a file, or download one from the Hugging Face Hub: `hf://owner/repo[@revision][/file]`."""
        fields = file.read(path)
        try:
            return cls(**fields)
        except InputError as error:
            raise file.damaged(path, error) from error


def why_precious(path: Path, replacement: Direction | None = None) -> str | None:
    """Why a new direction may not take the place of this file, if it may not."""
    try:
        there = Direction.load(path)
    except DirectionError:
        return "is not a direction that this release reads"
    return None if there.threshold is None or there == replacement else "is a certified direction"


def why_lapsed(direction: Direction) -> str | None:
    """Why its certificate covers no call at all, if it has one."""
    if direction.kind == "options" and direction.option_counts is None:
        return "it does not record how many options its questions had"
    return direction.lapsed


def without_path(direction: Direction) -> Direction:
    """The same, but a local model has only its name. This machine remembers where it is."""
    if direction.model_is_local or not is_folder(direction.model):
        return direction
    remember_folder(direction.fingerprint, direction.model)
    return direction.model_copy(update={"model": public_name(direction.model), "model_is_local": True})


def model_of(direction: Direction) -> str:
    """What to load for it, if the caller names no model."""
    if not direction.model_is_local:
        return direction.model
    if folder := remembered_folder(direction.fingerprint, direction.model):
        return folder
    raise DirectionError(
        f"the direction is for a local model, {direction.model!r}; give its folder as the model (--model)"
    )


def digest_of(direction: Direction) -> str:
    return file.digest(direction.model_dump(), direction.vectors)


def recipe_of(direction: Direction) -> Recipe:
    return Recipe(
        tuple(direction.layers), tuple(direction.readouts), tuple(direction.signals), direction.layout
    )
