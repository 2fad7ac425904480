"""The `Direction` record with its provenance and certificate, and the helpers that save and identify one."""

import hashlib
import os
from functools import partial
from pathlib import Path
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import ConfigDict, Field, NonNegativeInt, PositiveInt, model_validator

from grm_rerank.direction import file
from grm_rerank.direction.heads import SORTERS, Linear, features_of, lone_signals, sorters_among
from grm_rerank.errors import DirectionError, InputError
from grm_rerank.files.storage import (
    check_replaceable,
    is_folder,
    public_name,
    remember_folder,
    remembered_folder,
)
from grm_rerank.read.reading import (
    CONTEXT_TEMPLATE,
    GATE_SIGNALS,
    TEMPLATE,
    Method,
    Readout,
    Recipe,
    Signal,
    view_of,
)
from grm_rerank.read.units import Layout
from grm_rerank.records.base import Array, Record, checked_threshold
from grm_rerank.records.defaults import UNQUANTISED
from grm_rerank.records.messages import message_text
from grm_rerank.records.queries import Example, Kind

Share = Annotated[float, Field(ge=0, le=1)]


def question_hash(example: Example) -> str:
    """Hash a question and its context, ignoring case and spacing, to identify it without revealing its text."""
    prompt = example.prompt
    words = " ".join([*prompt.passages, *map(message_text, prompt.messages)]).casefold().split()
    return hashlib.sha256(" ".join(words).encode()).hexdigest()[:16]


class HeldOut(Record):
    """How the direction did on questions that it was not fitted to."""

    questions: PositiveInt
    accuracy: Share
    auroc: Share | None  # of "the pick is right"; None if all picks were right, or none
    answered: Share | None = None  # the share that the certified threshold lets through


class Certificate(Record):
    """The threshold that a direction vouches for, if any, and the calls that this covers."""

    n: PositiveInt | None
    key: str | None
    threshold: Share | None = None
    max_error: Share | None = None
    option_counts: list[PositiveInt] | None = None  # how many options its questions had
    stop_early: bool = False
    covers_chats: bool = True  # False if a chat's earlier turns were read differently when it was made.
    lapsed: str | None = None  # why the confidences are no longer those that it was made with


class Provenance(Record):
    """The model and the examples that a direction was fitted on."""

    model: str
    model_is_local: bool = False
    revision: str | None
    depth: PositiveInt
    number_type: str | None = None
    data: str
    started_from: str | None = None  # the data of the direction that it was adapted from
    question_hashes: list[str] = Field(repr=False)
    context: bool | None = None  # whether the examples had a context; None if unknown or mixed
    answer_lengths: tuple[NonNegativeInt, NonNegativeInt] | None = None
    made_labels: bool = False
    held_out: HeldOut


class Direction(Certificate, Provenance):
    """What calibration found: vectors, the recipe for the states that they score, and heads that make probabilities.

    docs/reference/direction-file.md describes each field.
    """

    model_config = ConfigDict(arbitrary_types_allowed=True)

    format_version: Literal[4] = 4
    kind: Kind
    template: str = TEMPLATE
    context_template: str = CONTEXT_TEMPLATE
    layout: Layout = "whole"
    layers: list[PositiveInt] = Field(min_length=1)
    readouts: list[Readout] = Field(min_length=1)
    method: Method
    signals: list[Signal]
    heads: dict[str, Linear] = Field(repr=False)
    chosen_threshold: Share | None = None  # The user chose it, so it carries no guarantee.
    # Texts are now read or counted differently, so the confidence must be fitted again.
    is_stale: bool = False
    vectors: dict[str, Array] = Field(exclude=True, repr=False)
    fingerprint: Array = Field(exclude=True, repr=False)

    @property
    def recipe(self) -> Recipe:
        return Recipe(tuple(self.layers), tuple(self.readouts), tuple(self.signals), self.layout)

    @property
    def sorters(self) -> dict[str, Linear]:
        return sorters_among(self.heads)

    @property
    def own_threshold(self) -> float | None:
        """The direction's certified threshold, or else the one that its user chose."""
        return self.chosen_threshold if self.threshold is None else self.threshold

    @property
    def number_type_to_keep(self) -> str | None:
        """The number type that the model should run in, if that matters.

        A certificate holds only in its own type, and a full-precision fit is not quantised unless the caller asks.
        """
        if self.threshold is not None and self.number_type:
            return self.number_type
        return UNQUANTISED if self.number_type in (None, "float32") else None

    def with_threshold(self, threshold: float) -> Self:
        """A copy that applies this threshold wherever a call gives none. It has no certificate."""
        uncertified = dict.fromkeys(("threshold", "max_error", "option_counts"))
        held_out = self.held_out.model_copy(update={"answered": None})
        return self.model_copy(
            update=uncertified | {"chosen_threshold": checked_threshold(threshold), "held_out": held_out}
        )

    @property
    def why_lapsed(self) -> str | None:
        """Why the certificate no longer covers any call, or None if it has not lapsed."""
        if self.kind == "options" and self.option_counts is None:
            return "it does not record how many options its questions had"
        return self.lapsed

    @property
    def vector(self) -> Array:
        """The vector that gives the score."""
        return self.vectors["score"]

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        recipe = self.recipe
        if not self.vectors.keys() >= {
            "score",
            *self.sorters,
            *recipe.views[1:],
            *{"brief"} & set(self.signals),
        }:
            raise ValueError("a vector is missing")
        if any(set(head.weights) != {name} for name, head in self.sorters.items()):
            raise ValueError("a sorter does not match its vector")
        for name, vector in self.vectors.items():
            if vector.shape != (recipe.readouts_in(view_of(name)), len(self.layers), *self.vector.shape[-1:]):
                raise ValueError("a vector's shape does not match the readouts and layers")
        are_units = all(abs(np.linalg.norm(vector) - 1) < 1e-3 for vector in self.vectors.values())
        if not (are_units and np.isfinite(self.fingerprint).all()):
            raise ValueError("a vector or the fingerprint is damaged")
        if self.layout == "sentences" and not set(self.signals) <= set(GATE_SIGNALS):
            raise ValueError("it judges sentences, but has a signal that is not for sentences")
        if self.made_labels and self.threshold is not None:
            raise ValueError("automatically made labels cannot certify a threshold")
        if max(self.layers) > self.depth:
            raise ValueError("a layer lies past the model's depth")
        if (self.template, self.context_template) != (TEMPLATE, CONTEXT_TEMPLATE):
            raise ValueError("its template is not one that this version fills")
        if (self.threshold is None) != (self.max_error is None):
            raise ValueError("threshold and max_error must both be set, or neither")
        if None not in (self.threshold, self.chosen_threshold):
            raise ValueError("it cannot have both a certified threshold and a chosen one")
        among, alone = (set(features_of(each)) for each in (self.signals, lone_signals(self.signals)))
        wanted = {"confidence": among - {"listed"}, "lone_confidence": alone}
        if "listed" in among:
            wanted["listed_confidence"] = among
        if "listed_lone_confidence" in self.heads:
            wanted["listed_lone_confidence"] = alone | {"listed"}
        if wanted != {name: set(head.weights) for name, head in self.heads.items() if name not in SORTERS}:
            raise ValueError("the confidence models do not match the signals")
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


def without_path(direction: Direction) -> Direction:
    """Replace a local model's path with its name, so that the direction can be shared. This machine keeps the path."""
    if direction.model_is_local or not is_folder(direction.model):
        return direction
    remember_folder(direction.fingerprint, direction.model)
    return direction.model_copy(update={"model": public_name(direction.model), "model_is_local": True})


def model_of(direction: Direction) -> str:
    """Give the model to load for a direction when the caller names none."""
    if not direction.model_is_local:
        return direction.model
    if folder := remembered_folder(direction.fingerprint, direction.model):
        return folder
    raise DirectionError(
        f"the direction is for a local model, {direction.model!r}; give its folder as the model (--model)"
    )


def digest_of(direction: Direction) -> str:
    return file.digest(direction.model_dump(), direction.vectors)
