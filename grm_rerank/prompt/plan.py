"""A case -> the requests that a back end reads, and its results -> a reading."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from grm_rerank.backends.protocol import Request, Result, Span, tree_size
from grm_rerank.prompt.case import Case
from grm_rerank.prompt.encoder import Encoded, Encoder, lettered
from grm_rerank.prompt.recipe import Recipe
from grm_rerank.records import Array

# A longer question is shared as a context is. A shorter one is not, so that the next can use the same context.
_SHORT_QUESTION = 128


@dataclass(frozen=True)
class Reading:
    """What the model gave for one question. Every array has a row for each of the question's texts."""

    states: Array  # texts, readouts, layers, width; or one number a text, once projected
    measures: dict[str, Array]  # the numbers that the recipe's signals asked for, by name
    truncated: bool

    def projected(self, vector: Array) -> "Reading":
        return replace(self, states=np.tensordot(self.states, vector, axes=vector.ndim))


@dataclass(frozen=True)
class Plan:
    """A case's tokens. Making one can fail for the case's own faults; reading it cannot."""

    recipe: Recipe
    answers: list[Request]
    letters: list[Request]
    truncated: bool

    @classmethod
    def of(cls, case: Case, recipe: Recipe, encoder: Encoder) -> "Plan":
        answers = encoder.encode(case.question, case.texts, case.background)
        letters = []
        if "lettered" in recipe.signals:
            letters = encoder.encode(*lettered(case.question, case.texts), case.background)
        return cls(
            recipe,
            [
                _request(text, [*map(text.span, recipe.readouts)], "logprob" in recipe.signals)
                for text in answers
            ],
            [_request(text, [], predicted=True) for text in letters],
            truncated=any(text.opening.truncated for text in answers + letters),
        )

    @property
    def requests(self) -> list[Request]:
        return self.answers + self.letters

    @property
    def size(self) -> int:
        """About how many tokens it adds to a pass."""
        shared = max((request.shared for request in self.requests), default=0)
        return shared + tree_size(sorted(request.tokens[request.shared :] for request in self.requests))

    def reading(self, results: Sequence[Result], *, projected: bool) -> Reading:
        """`projected` results hold each span's product with each readout's part of the vector."""
        answers, letters = results[: len(self.answers)], results[len(self.answers) :]
        measures = {}
        if answers and answers[0].logprobs:
            measures["logprob"] = np.array([result.logprobs[0].sum() for result in answers])
            measures["logprob_per_token"] = np.array([result.logprobs[0].mean() for result in answers])
        if letters:
            measures["lettered"] = np.array([result.logprobs[0].sum() for result in letters])
        states = [result.states.trace() if projected else result.states for result in answers]
        return Reading(np.array(states), measures, self.truncated)


def _request(text: Encoded, pooled: list[Span], predicted: bool) -> Request:
    question = text.opening.question
    is_long = question.stop - question.start > _SHORT_QUESTION
    shared = min([question.stop if is_long else question.start, *(span.start for span in pooled)])
    return Request(text.tokens, tuple(pooled), (text.continuation,) * predicted, shared)
