"""A case -> the requests that a back end reads, and its results -> a reading."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from grm_rerank.backends.protocol import Request, Result, Span, tree_size
from grm_rerank.errors import InputError
from grm_rerank.limits import MAX_CLAIMS, MAX_READINGS
from grm_rerank.prompt.case import Background, Case
from grm_rerank.prompt.claims import Claims
from grm_rerank.prompt.encoder import Encoded, Encoder, lettered
from grm_rerank.prompt.recipe import Recipe
from grm_rerank.records import Array
from grm_rerank.text.sentences import sentence_spans
from grm_rerank.text.words import words

# A longer question is shared as a context is. A shorter one is not, so that the next can use the same context.
_SHORT_QUESTION = 128


@dataclass(frozen=True)
class Reading:
    """What the model gave for one question. Every array has a row for each of the question's texts."""

    states: Array  # texts, readouts, layers, width; or one number a text, once projected
    measures: dict[str, Array]  # the numbers that the recipe's signals asked for, by name
    truncated: bool
    gate: "GateReading | None" = None

    def projected(self, vectors: Array) -> "Reading":
        """`vectors` has a row for each readout and then, for a gate, its own."""
        if self.gate:
            return replace(self, gate=self.gate.projected(vectors))
        return replace(self, states=np.tensordot(self.states, vectors, axes=vectors.ndim))


@dataclass(frozen=True)
class GateReading:
    """For each part of the context and each text, the states of: the readouts, each claim, each claim's words."""

    claims: list[Claims]
    parts: list[list[Array]]

    def projected(self, vectors: Array) -> "GateReading":
        parts = [[np.tensordot(each, vectors, axes=([1, 2], [1, 2])) for each in part] for part in self.parts]
        return GateReading(self.claims, parts)


@dataclass(frozen=True)
class Plan:
    """A case's tokens. Making one can fail for the case's own faults; reading it cannot."""

    recipe: Recipe
    answers: list[Request]
    letters: list[Request]
    truncated: bool
    claims: list[Claims] = field(
        default_factory=list
    )  # With these, `answers` runs through each part in turn.

    @classmethod
    def of(cls, case: Case, recipe: Recipe, encoder: Encoder) -> "Plan":
        if "sentences" in recipe.signals and case.texts:
            return cls._for_a_gate(case, recipe, encoder)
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

    @classmethod
    def _for_a_gate(cls, case: Case, recipe: Recipe, encoder: Encoder) -> "Plan":
        if (count := sum(len(sentence_spans(text)) for text in case.texts)) > MAX_CLAIMS:
            raise InputError(f"the answers have {count:,} sentences; the limit is {MAX_CLAIMS:,}")
        claims = [Claims.of(text) for text in case.texts]
        texts = [each.text for each in claims]
        parts = encoder.parts(case.question, texts, [text for _, text in case.background.evidence])
        if len(parts) * len(texts) > MAX_READINGS:
            raise InputError(
                f"{len(texts):,} candidates would each be read with {len(parts):,} parts of the context; "
                f"the limit is {MAX_READINGS:,} readings"
            )
        # A fit learns from the first part alone, so that is the one most like the answers.
        if len(parts) > 1:
            said = set(words(" ".join(texts)))
            parts.sort(key=lambda part: -len(said.intersection(words(part))))
        encoded = [encoder.encode(case.question, texts, Background(passages=part)) for part in parts]
        requests = [
            _request(text, [*map(text.span, recipe.readouts), *_claim_spans(text, own)], predicted=False)
            for part in encoded
            for text, own in zip(part, claims, strict=True)
        ]
        return cls(
            recipe, requests, [], any(text.opening.truncated for part in encoded for text in part), claims
        )

    @property
    def requests(self) -> list[Request]:
        return self.answers + self.letters

    @property
    def size(self) -> int:
        """About how many tokens it adds to a pass."""
        shared = sum(map(len, {request.tokens[: request.shared] for request in self.requests}))
        return shared + tree_size(sorted(request.tokens[request.shared :] for request in self.requests))

    def reading(self, results: Sequence[Result], *, projected: bool) -> Reading:
        """`projected` results hold each span's product with each readout's part of the vector."""
        if count := len(self.claims):
            parts = [
                [each.states for each in results[at : at + count]] for at in range(0, len(results), count)
            ]
            return Reading(np.zeros(count), {}, self.truncated, GateReading(self.claims, parts))
        answers, letters = results[: len(self.answers)], results[len(self.answers) :]
        measures = {}
        if answers and answers[0].logprobs:
            measures["logprob"] = np.array([result.logprobs[0].sum() for result in answers])
            measures["logprob_per_token"] = np.array([result.logprobs[0].mean() for result in answers])
        if letters:
            measures["lettered"] = np.array([result.logprobs[0].sum() for result in letters])
        states = [result.states.trace() if projected else result.states for result in answers]
        return Reading(np.array(states), measures, self.truncated)


def _claim_spans(text: Encoded, claims: Claims) -> list[Span]:
    """A word is read with the token after it, where the model has had the time to find it odd."""
    word_spans = (text.within_answer(*word) for claim in claims.claims for word in claim.words)
    return [
        *(text.within_answer(*claim.span) for claim in claims.claims),
        *(Span(start, stop + 1) for start, stop in word_spans),
    ]


def _request(text: Encoded, pooled: list[Span], predicted: bool) -> Request:
    question = text.opening.question
    is_long = question.stop - question.start > _SHORT_QUESTION
    shared = min([question.stop if is_long else question.start, *(span.start for span in pooled)])
    return Request(text.tokens, tuple(pooled), (text.continuation,) * predicted, shared)
