"""A gate's model: from a claim's states and words to the odds that the context backs it."""

import math
from collections.abc import Mapping
from typing import Self

import numpy as np
from pydantic import FiniteFloat, model_validator

from grm_rerank.prompt.case import Case
from grm_rerank.prompt.claims import Claims
from grm_rerank.prompt.plan import GateReading
from grm_rerank.records import Array, Record
from grm_rerank.text.backing import Evidence, Gaps
from grm_rerank.text.sentences import sentence_spans

SENTENCE_FEATURES = ("sentence_score", "worst_word_score", *Gaps._fields)
ANSWER_FEATURES = ("claim", "log_claims")
BRIEF_FEATURES = (
    "score",
    "claim",
    "answer_at_source",
    "question_at_source",
    "question_anywhere",
    "denied_at_source",
)
YES_OR_NO_FEATURES = (
    "yes_or_no_score",
    "question_anywhere",
    "assent",
    "assent_to_known_words",
    "assent_to_a_denial",
)
# The worst of several sound claims looks worse by chance. The allowance for that stops, or padding would hide errors.
_MOST_CLAIMS_ALLOWED_FOR = 4
_UNBACKED = -3.0  # log-odds


class Linear(Record):
    weights: dict[str, FiniteFloat]
    bias: FiniteFloat

    def log_odds(self, features: Mapping[str, Array]) -> Array:
        total: Array = self.bias + np.sum(
            [weight * features[name] for name, weight in self.weights.items()], axis=0
        )
        return total


class Support(Record):
    """docs/method.md explains each. A form of answer that the examples lacked is judged as a sentence."""

    sentence: Linear
    answer: Linear
    brief: Linear | None
    yes_or_no: Linear | None

    @model_validator(mode="after")
    def _weighs_what_is_measured(self) -> Self:
        models = (self.sentence, self.answer, self.brief, self.yes_or_no)
        for model, names in zip(
            models, (SENTENCE_FEATURES, ANSWER_FEATURES, BRIEF_FEATURES, YES_OR_NO_FEATURES), strict=True
        ):
            if model and set(model.weights) != set(names):
                raise ValueError("the gate's weights are not of the features that this version measures")
        return self

    def log_odds(self, claims: Claims, features: Mapping[str, Array]) -> Array:
        """For each claim, on a scale on which the lowest is the whole answer's."""
        features = {**features, "claim": self.sentence.log_odds(features)}
        as_a_sentence = self.answer.log_odds(features)
        # The model may know a brief answer to be true, so the context must have a word on the matter too.
        if claims.form == "brief" and self.brief:
            own = self.brief.log_odds(features)
            if all(
                features[name] == 1 for name in ("answer_at_source", "question_at_source", "denied_at_source")
            ):
                return np.minimum(own, _UNBACKED)  # A sentence says just this, but with a "not".
            return own if features["answer_at_source"].any() else np.minimum(own, as_a_sentence)
        if claims.form == "yes_or_no" and self.yes_or_no:
            own = self.yes_or_no.log_odds(features)
            return own if features["question_anywhere"].any() else np.minimum(own, _UNBACKED)
        return as_a_sentence


def evidence_of(case: Case) -> Evidence:
    """Without any, a question of several sentences may hold the passages itself."""
    pasted = [case.question] if len(sentence_spans(case.question)) > 1 else []
    return Evidence([text for _, text in case.background.evidence] or pasted, case.question)


def word_features(claims: Claims, evidence: Evidence) -> dict[str, Array]:
    """Those that need no model, with a row for each claim."""
    gaps = np.array([evidence.gaps(claims.text[slice(*claim.span)]) for claim in claims.claims])
    features = dict(zip(Gaps._fields, gaps.T, strict=True))
    features["log_claims"] = np.full(len(gaps), math.log(min(len(gaps), _MOST_CLAIMS_ALLOWED_FOR)))
    if claims.form != "sentences":
        features |= {name: np.array([value]) for name, value in evidence.fit(claims.text)._asdict().items()}
    return features


def state_features(claims: Claims, products: Array) -> dict[str, Array]:
    """`products` has a row for each span read, and a column for each of the direction's vectors."""
    readouts, count = (products.shape[1] - 2) // 2, len(claims.claims)
    whole, sentences, words = np.split(products.astype(np.float64), [readouts, readouts + count])
    firsts = np.cumsum([0, *(len(claim.words) for claim in claims.claims[:-1])])
    return {
        "score": np.full(count, whole[:, :readouts].trace()),
        "sentence_score": sentences[:, readouts],
        "worst_word_score": np.minimum.reduceat(words[:, readouts + 1], firsts),
        "yes_or_no_score": np.full(count, whole[:, readouts + 2 :].trace()),
    }


def claim_log_odds(support: Support, reading: GateReading, evidence: Evidence) -> list[Array]:
    """For each text and each of its claims. Any part of the context may back a claim."""
    found = []
    for place, claims in enumerate(reading.claims):
        words = word_features(claims, evidence)
        by_part = [
            support.log_odds(claims, words | state_features(claims, part[place])) for part in reading.parts
        ]
        found.append(np.max(by_part, axis=0))
    return found
