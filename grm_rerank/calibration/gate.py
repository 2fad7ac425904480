"""Fit a gate: vectors for sentences, words and brief answers, and then, out of fold, the models that weigh them."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
from scipy.special import expit

from grm_rerank.calibration.claims import ReadAnswer
from grm_rerank.calibration.fit import Fit
from grm_rerank.calibration.labelled import FOLDS, assign_folds
from grm_rerank.calibration.linear import fit_linear
from grm_rerank.calibration.vector import fold_vectors
from grm_rerank.direction import support
from grm_rerank.direction.confidence import Confidence
from grm_rerank.direction.support import Linear, Support, state_features
from grm_rerank.prompt.claims import Form
from grm_rerank.records import Array

_RIDGE = 1.0
_RIDGE_WITH_QUESTION = 3.0
_FEWEST_OF_A_FORM = 10  # separate questions, both right and wrong, for the form to get a model of its own
_WORDS_AN_ANSWER = 12  # of each sort. More would only let long answers drown the short.
_ROUNDS_OF_BLAME = 3
_SCORES = ("score", "sentence_score", "worst_word_score", "yes_or_no_score")


def fit_gate(answers: Sequence[ReadAnswer], weights: Array, seed: int) -> Fit:
    """`weights` say how much each answer counts in the probabilities."""
    folds = assign_folds([each.labelled for each in answers], seed)
    forms = [form for form in ("brief", "yes_or_no") if _has_enough(answers, form)]
    own_form = np.array([each.claims.form if each.claims.form in forms else "sentences" for each in answers])
    vectors = _vectors(answers, folds, own_form, np.random.default_rng(seed))
    features = _out_of_fold(answers, folds, vectors)

    right = np.array([each.right for each in answers])
    as_sentences = np.flatnonzero(own_form == "sentences").tolist()
    sentence = _sentence_model(
        [answers[at] for at in as_sentences], [features[at] for at in as_sentences], weights[as_sentences]
    )
    worst = [_at_worst(each | {"claim": sentence.log_odds(each)}) for each in features]

    def fitted(form: Form, names: Sequence[str]) -> Linear:
        members = np.flatnonzero(own_form == form).tolist()
        return _linear([worst[at] for at in members], names, right[members], weights[members])

    model = Support(
        sentence=sentence,
        answer=fitted("sentences", support.ANSWER_FEATURES),
        brief=fitted("brief", support.BRIEF_FEATURES) if "brief" in forms else None,
        yes_or_no=fitted("yes_or_no", support.YES_OR_NO_FEATURES) if "yes_or_no" in forms else None,
    )
    log_odds = [
        model.log_odds(answer.claims, own).min() for answer, own in zip(answers, features, strict=True)
    ]
    readouts = len(answers[0].readout_states)
    as_it_is = Confidence(
        form="logistic", weights={"score": 1.0}, bias=0.0
    )  # A gate's score is its log-odds.
    loss = float(np.mean(np.logaddexp(0, np.where(right, -1, 1) * log_odds)))
    return Fit(
        vectors[-1, :readouts],
        as_it_is,
        as_it_is,
        right,
        expit(log_odds),
        loss,
        model,
        vectors[-1, readouts:],
    )


def _has_enough(answers: Sequence[ReadAnswer], form: str) -> bool:
    """Some of both sorts must also be left for the model of sentences."""

    def fewest(of_form: bool) -> int:
        members = [
            each
            for each in answers
            if (each.claims.form == form if of_form else each.claims.form == "sentences")
        ]
        return min(
            len({each.labelled.group for each in members if each.right == right}) for right in (True, False)
        )

    return fewest(True) >= _FEWEST_OF_A_FORM and fewest(False) >= FOLDS


def _vectors(answers: Sequence[ReadAnswer], folds: Array, own_form: Array, rng: np.random.Generator) -> Array:
    """For each fold's training part and then for all, the rows that `state_features` expects."""

    def along(members: Array, rows: Callable[[ReadAnswer], tuple[Array, Array]], ridge: float) -> Array:
        states, blame = zip(*(rows(answers[at]) for at in np.flatnonzero(members).tolist()), strict=True)
        blamed = np.concatenate(blame)
        weights = np.where(blamed > 0, blamed, 1.0)
        return fold_vectors(
            np.concatenate(states),
            blamed == 0,
            weights,
            np.repeat(folds[members], list(map(len, blame))),
            ridge,
        )

    def words(answer: ReadAnswer) -> tuple[Array, Array]:
        # The words beside a wrong one are neither right nor wrong.
        in_right_claim = np.repeat(
            answer.claim_blame == 0, [len(claim.words) for claim in answer.claims.claims]
        )
        kept = np.concatenate([
            rng.permutation(np.flatnonzero(sort))[:_WORDS_AN_ANSWER]
            for sort in (answer.word_blame > 0, in_right_claim)
        ])  # fmt: skip
        return answer.word_states[kept], answer.word_blame[kept]

    def whole(answer: ReadAnswer) -> tuple[Array, Array]:
        return answer.readout_states[None], np.array([float(not answer.right)])

    sentence = along(own_form == "sentences", lambda each: (each.claim_states, each.claim_blame), _RIDGE)[
        :, None
    ]
    word = along(own_form == "sentences", words, _RIDGE)[:, None]
    readouts = len(answers[0].readout_states)
    unused = np.repeat(sentence, readouts, axis=1) / np.sqrt(readouts)
    brief, yes_or_no = (
        along(own_form == form, whole, _RIDGE_WITH_QUESTION) if form in own_form else unused
        for form in ("brief", "yes_or_no")
    )
    return np.concatenate([brief, sentence, word, yes_or_no], axis=1).astype(np.float32)


def _out_of_fold(answers: Sequence[ReadAnswer], folds: Array, vectors: Array) -> list[dict[str, Array]]:
    """Each fit has its own zero. Moving them all to the final one's lets the folds compare."""
    flat = vectors.reshape(-1, vectors[0, 0].size).T
    by_fit = []
    for answer in answers:
        products = answer.states.reshape(len(answer.states), -1).astype(np.float32) @ flat
        by_fit.append(
            [state_features(answer.claims, own) for own in np.split(products, len(vectors), axis=1)]
        )
    centres = [
        {name: np.concatenate([each[fit][name] for each in by_fit]).mean() for name in _SCORES}
        for fit in range(len(vectors))
    ]
    return [
        answer.words | {name: own[fold][name] - centres[fold][name] + centres[-1][name] for name in _SCORES}
        for answer, own, fold in zip(answers, by_fit, folds, strict=True)
    ]


def _sentence_model(
    answers: Sequence[ReadAnswer], features: Sequence[Mapping[str, Array]], weights: Array
) -> Linear:
    """Of a wrong answer without spans, only the claim that looks worst is taken to be wrong."""
    model = Linear(weights={"sentence_score": 1.0}, bias=0.0)
    for _ in range(1 if all(each.is_located for each in answers) else _ROUNDS_OF_BLAME):
        known = [
            np.arange(len(answer.claim_blame)) if answer.is_located else [model.log_odds(own).argmin()]
            for answer, own in zip(answers, features, strict=True)
        ]
        rows = [
            {name: own[name][at] for name in support.SENTENCE_FEATURES}
            for own, at in zip(features, known, strict=True)
        ]
        right = np.concatenate(
            [answer.claim_blame[at] == 0 for answer, at in zip(answers, known, strict=True)]
        )
        counts = np.array(list(map(len, known)))
        model = _linear(rows, support.SENTENCE_FEATURES, right, np.repeat(weights / np.sqrt(counts), counts))
    return model


def _at_worst(features: Mapping[str, Array]) -> dict[str, Array]:
    return {name: values[[features["claim"].argmin()]] for name, values in features.items()}


def _linear(
    rows: Sequence[Mapping[str, Array]], names: Sequence[str], right: Array, weights: Array
) -> Linear:
    table = np.column_stack([np.concatenate([row[name] for row in rows]) for name in names])
    # Whatever a few noisy examples suggest, a higher score is better, and a gap in the context is worse.
    signs = [
        1 if name in (*_SCORES, "claim") else -1 if name in support.SENTENCE_FEATURES else 0 for name in names
    ]
    found, bias, _ = fit_linear(table, right, signs, weights=weights)
    return Linear(weights=dict(zip(names, found.tolist(), strict=True)), bias=bias)
