"""A case -> the requests that a back end reads, and its results -> a reading."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, chain, pairwise
from typing import NamedTuple

import numpy as np

from grm_rerank.backends.protocol import Request, Result, tree_size
from grm_rerank.errors import InputError
from grm_rerank.limits import MAX_READINGS, MAX_SENTENCES
from grm_rerank.prompt.case import Case
from grm_rerank.prompt.encoder import Encoded, Encoder, lettered
from grm_rerank.prompt.recipe import EMPTY_CONTEXT, Readout, Recipe
from grm_rerank.prompt.units import Unit, units_of
from grm_rerank.records import Array
from grm_rerank.text.overlap import Sources

# A longer question is shared as a context is. A shorter one is not, so that the next can use the same context.
_SHORT_QUESTION = 128


@dataclass(frozen=True)
class Reading:
    """What the model gave for one question. Every array has a row for each unit of each of its texts."""

    units: list[list[Unit]]
    features: dict[str, Array]
    truncated: bool
    # For each part of the context: units, readouts, layers, width. Once projected: units, vectors.
    parts: list[Array]

    @property
    def states(self) -> Array:
        """After the part of the context that is most like the answers."""
        return self.parts[0]

    @property
    def rows(self) -> list[range]:
        """Those of each text."""
        return [range(*bounds) for bounds in pairwise(accumulate(map(len, self.units), initial=0))]

    def at_layers(self, kept: slice) -> "Reading":
        return replace(self, parts=[each[:, :, kept] for each in self.parts])

    def projected(self, vectors: Mapping[str, Array]) -> "Reading":
        stacked = np.stack(list(vectors.values()))
        parts = [np.tensordot(each, stacked, axes=([1, 2, 3], [1, 2, 3])) for each in self.parts]
        return replace(self, parts=parts).named(list(vectors))

    def named(self, names: Sequence[str]) -> "Reading":
        """With each vector's products as a feature. Any part may back a unit, so its best scoring one counts."""
        products = np.array(self.parts)
        best = products[..., names.index("score")].argmax(axis=0) if "score" in names else 0
        chosen = products[best, np.arange(products.shape[1])]
        return self.with_features(dict(zip(names, chosen.T, strict=True)))

    def with_features(self, features: Mapping[str, Array]) -> "Reading":
        return replace(self, features=self.features | dict(features))


class _Wanted(NamedTuple):
    request: Request
    places: list[int]  # of each unit's readouts among its spans, which are asked for once each


@dataclass(frozen=True)
class Plan:
    """A case's tokens. Making one can fail for the case's own faults; reading it cannot."""

    recipe: Recipe
    units: list[list[Unit]]
    parts: list[list[_Wanted]]  # for each part of the context, the texts that hold all the units in order
    letters: list[Request]
    truncated: bool

    @classmethod
    def of(cls, case: Case, recipe: Recipe, encoder: Encoder) -> "Plan":
        units = [units_of(text, recipe.layout) for text in case.texts]
        if recipe.layout == "whole":
            parts = [encoder.encode(case.question, case.texts, case.background)]
        else:
            parts = _by_sentence(case, [[unit.read for unit in own] for own in units], encoder)
        letters = []
        if "lettered" in recipe.signals:
            letters = encoder.encode(*lettered(case.question, case.texts), case.background)
        return cls(
            recipe,
            units,
            [
                [_wanted(text, recipe.readouts, "logprob" in recipe.signals) for text in part]
                for part in parts
            ],
            [_wanted(text, (), predicted=True).request for text in letters],
            truncated=any(text.opening.truncated for text in chain(*parts, letters)),
        )

    @property
    def requests(self) -> list[Request]:
        return [*(each.request for each in chain(*self.parts)), *self.letters]

    @property
    def size(self) -> int:
        """About how many tokens it adds to a pass."""
        shared = sum(map(len, {request.tokens[: request.shared] for request in self.requests}))
        return shared + tree_size(sorted(request.tokens[request.shared :] for request in self.requests))

    def reading(self, results: Sequence[Result], width: int) -> Reading:
        """From whole states of this width."""
        return self._reading(results, (len(self.recipe.layers), width))

    def projected_reading(self, results: Sequence[Result], names: Sequence[str]) -> Reading:
        """From each span's product with every readout's part of every vector, of which its own readout's counts."""
        reading = self._reading(results, (len(names), len(self.recipe.readouts)))
        return replace(reading, parts=[np.einsum("urvr->uv", each) for each in reading.parts]).named(names)

    def _reading(self, results: Sequence[Result], of_a_span: tuple[int, int]) -> Reading:
        letters_start = len(results) - len(self.letters)
        answers, letters = results[:letters_start], results[letters_start:]
        features = {}
        if "logprob" in self.recipe.signals:
            features["logprob"] = np.array([result.logprobs[0].sum() for result in answers])
            features["logprob_per_token"] = np.array([result.logprobs[0].mean() for result in answers])
        if "lettered" in self.recipe.signals:
            features["lettered"] = np.array([result.logprobs[0].sum() for result in letters])
        shape = (len(self.parts), sum(map(len, self.units)), len(self.recipe.readouts), *of_a_span)
        pairs = zip(chain(*self.parts), answers, strict=True)
        spans = (result.states[wanted.places].ravel() for wanted, result in pairs)
        states = np.concatenate([np.zeros(0, np.float32), *spans])
        return Reading(self.units, features, self.truncated, list(states.reshape(shape)))


def _by_sentence(case: Case, answers: list[list[str]], encoder: Encoder) -> list[list[Encoded]]:
    if (count := sum(map(len, answers))) > MAX_SENTENCES:
        raise InputError(f"the answers have {count:,} sentences; the limit is {MAX_SENTENCES:,}")
    parts = encoder.parts(case.question, [text for _, text in case.background.evidence] or [EMPTY_CONTEXT])
    if len(parts) * len(answers) > MAX_READINGS:
        raise InputError(
            f"{len(answers):,} candidates would each be read with {len(parts):,} parts of the context; "
            f"the limit is {MAX_READINGS:,} readings"
        )
    # A fit learns from the first part alone.
    if len(parts) > 1:
        parts.insert(0, parts.pop(Sources(parts).likeliest(" ".join(case.texts)) or 0))
    return [list(chain(*encoder.encode_sentences(case.question, answers, part))) for part in parts]


def _wanted(text: Encoded, readouts: Sequence[Readout], predicted: bool) -> _Wanted:
    question, spans = text.opening.question, text.spans(readouts)
    pooled = {span: place for place, span in enumerate(dict.fromkeys(spans))}
    is_long = question.stop - question.start > _SHORT_QUESTION
    shared = min([question.stop if is_long else question.start, *(span.start for span in pooled)])
    request = Request(text.tokens, tuple(pooled), (text.continuation,) * predicted, shared)
    return _Wanted(request, [pooled[span] for span in spans])
