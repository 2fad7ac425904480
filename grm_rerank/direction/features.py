"""The numbers that a head weighs: of a unit by itself, and of an answer among its rivals."""

from collections.abc import Collection, Iterable, Mapping
from itertools import chain

import numpy as np
from scipy.special import expit

from grm_rerank.direction.heads import Linear
from grm_rerank.prompt.case import Answer, Case
from grm_rerank.prompt.plan import Reading
from grm_rerank.prompt.recipe import Signal
from grm_rerank.records import Array
from grm_rerank.text.agreement import support
from grm_rerank.text.overlap import Novelty, Sources, agreement, overlaps

_BRIEF = 30  # characters

_FEATURES: dict[Signal, tuple[str, ...]] = {
    "votes": ("votes", "agreement"),
    "consensus": (
        *("seconded", "weighted_votes", "covers_others", "confirmed_by_others", "agrees_both_ways"),
        *("closest_other", "mean_score", "log_length"),
    ),
    "overlap": ("answer_in_sentence", "question_in_sentence", "question_beside_answer"),
    "logprob": ("logprob", "logprob_per_token"),
    "lettered": ("lettered",),
    "wording": Novelty._fields,
    "tally": ("log_votes",),
}


def features_of(signals: Iterable[Signal]) -> list[str]:
    return ["score", *(feature for signal in signals for feature in _FEATURES[signal])]


def lone_signals(signals: Iterable[Signal]) -> tuple[Signal, ...]:
    """Those that mean something for an answer without rivals."""
    return tuple(signal for signal in signals if signal not in ("votes", "consensus", "tally", "lettered"))


def are_brief(case: Case) -> bool:
    """Whether most of the candidates are a few words, and not sentences."""
    lengths = [len(case.texts[row]) for row in case.rows_of(range(len(case.rows)))]
    return 2 * sum(length <= _BRIEF for length in lengths) > len(lengths)


def sources_of(case: Case) -> Sources:
    return Sources([text for _, text in case.background.evidence], case.question)


def unit_features(case: Case, reading: Reading, names: Collection[str]) -> dict[str, Array]:
    """Those that need no model, with a row for each unit."""
    said = [unit.read for unit in chain(*reading.units)]
    features: dict[str, Array] = {}
    if "answer_in_sentence" in names:
        features |= overlaps(case.question, said, case.background.text)
    if Novelty._fields[0] in names:
        table = np.array(list(map(sources_of(case).novelty, said))).reshape(len(said), len(Novelty._fields))
        features |= dict(zip(Novelty._fields, table.T, strict=True))
    return features


def answer_features(
    case: Case, own: Mapping[str, Array], names: Collection[str], lone: Linear
) -> tuple[list[list[int]], dict[str, Array]]:
    """For each distinct answer, the candidates that may speak for it; and their features, a row for each.

    `own` has each text's features by itself, and `lone` weighs each sample's vote.
    """
    scores, count = own["score"], len(case.rows)
    voters = case.rows_of(range(count))
    of_texts = dict(own)
    if "agreement" in names:
        of_texts["agreement"] = agreement(case.texts, np.bincount(voters) / count)
    if "seconded" in names:
        of_texts |= _consensus(case, scores)
    speakers = [_speakers(case, answer, of_texts) for answer in case.answers]

    rows = case.rows_of(chain(*speakers))
    answers = [answer for answer, some in zip(case.answers, speakers, strict=True) for _ in some]
    features = {name: values[rows] for name, values in of_texts.items()}
    features["votes"] = np.array([len(answer.indices) for answer in answers]) / count
    features["log_votes"] = np.log(features["votes"] * count)
    if "seconded" in names:
        chances = expit(lone.weights["score"] * scores + lone.bias)
        features["seconded"] = features["votes"] - 1 / count
        features["weighted_votes"] = (
            np.array([chances[case.rows_of(each.indices)].sum() for each in answers]) / count
        )
    return speakers, features


def _speakers(case: Case, answer: Answer, of_texts: Mapping[str, Array]) -> list[int]:
    """The best scoring. With `consensus`: each brief wording, or the sentence that best covers what others say."""
    first_with: dict[int, int] = {}
    for row, index in zip(case.rows_of(answer.contenders), answer.contenders, strict=True):
        first_with.setdefault(row, index)
    merits = [of_texts["score"]]
    if "covers_others" in of_texts:
        if are_brief(case):
            return list(first_with.values())
        merits.insert(0, of_texts["covers_others"].round(6))  # The order of a sum must not settle a tie.
    return [first_with[max(first_with, key=lambda row: [merit[row] for merit in merits])]]


def _consensus(case: Case, scores: Array) -> dict[str, Array]:
    """What the other samples say of each text. A share is of one more than there are, so that few prove little."""
    voters, count = case.rows_of(range(len(case.rows))), len(case.rows)
    declining = {row for answer in case.answers if answer.declines for row in case.rows_of(answer.indices)}
    claims = ~np.isin(voters, list(declining))
    said = support(case.question, [case.texts[row] for row in voters]) * np.outer(claims, claims)
    np.fill_diagonal(said, 0)
    places = np.unique(voters, return_index=True)[1]
    return {
        "covers_others": said.sum(axis=0)[places] / count,
        "confirmed_by_others": said.sum(axis=1)[places] / count,
        "agrees_both_ways": np.minimum(said, said.T).sum(axis=0)[places] / count,
        "closest_other": said.max(axis=0)[places],
        "mean_score": np.full(len(places), scores[voters].mean()),
        "log_length": np.log([len(text) for text in case.texts]),
    }
