"""The numbers that a head weighs: of a unit by itself, and of an answer among its rivals."""

from collections.abc import Collection, Mapping
from itertools import chain

import numpy as np
from scipy.special import log_expit, logsumexp

from grm_rerank.direction.heads import Linear
from grm_rerank.direction.signals import FEATURES
from grm_rerank.read.case import Case
from grm_rerank.read.reading import Reading
from grm_rerank.records.base import Array
from grm_rerank.text.keys import conclusions
from grm_rerank.text.overlap import Novelty, containment, likeness, overlaps
from grm_rerank.text.working import sums_in

CEILING = (
    "ceiling"  # the feature that no logit of being right may exceed, whatever a head makes of the others
)
# The states say far less about a derived claim, so its features count for only this much.
_DERIVED_SAY = 0.4
_BRIEF = 5  # pieces, which make nine tokens


def weighed(features: Mapping[str, Array], name: str) -> Array:
    """A feature as a head sees it. An opening of a few words has a vector of its own, in place of its pieces'."""
    is_brief = features.get("is_brief", 0)
    counts = {"brief": is_brief, "pieces": 1 - is_brief}.get(name, 1)
    values: Array = features[name] * counts * np.where(features.get("is_derived", 0) > 0, _DERIVED_SAY, 1.0)
    return values


def capped(head: Linear, features: Mapping[str, Array]) -> Array:
    logits = head.logits({name: weighed(features, name) for name in head.weights})
    least: Array = np.minimum(logits, features.get(CEILING, np.inf))
    return least


def unit_features(case: Case, reading: Reading, names: Collection[str]) -> dict[str, Array]:
    """Those that need no model, with a row for each unit."""
    units = list(chain(*reading.units))
    features = {"is_of_a_call": np.array([unit.call is not None for unit in units], dtype=float)}
    if "is_brief" in names:
        is_short = [
            len(own) <= _BRIEF and not unit.block for unit, own in zip(units, reading.pieces, strict=True)
        ]
        features["is_brief"] = (reading.features["place"] == 0) * np.array(is_short, dtype=float)
    said = [unit.said for unit in units]
    if "answer_in_sentence" in names:
        features |= overlaps(case.question, said, case.background.text)
    if Novelty._fields[0] in names:
        table = np.array(list(map(case.sources.novelty, said))).reshape(len(said), len(Novelty._fields))
        features |= dict(zip(Novelty._fields, table.T, strict=True))
    if "new_literal" in names:
        features["new_literal"] = np.array(
            [bool(case.sources.new_literals(each)) for each in said], dtype=float
        )
    if "is_in_a_block" in names:
        features["is_in_a_block"] = np.array([bool(unit.block) for unit in units], dtype=float)
    if "is_worked" in names:
        features["is_worked"] = np.array(
            [any(found.is_right for found in sums_in(each)) for each in said], dtype=float
        )
    return features


def answer_features(
    case: Case, own: Mapping[str, Array], names: Collection[str], lone: Linear
) -> tuple[list[int], dict[str, Array]]:
    """For each distinct answer, the best scoring candidate that gives it; and their features, a row for each.

    `own` has each text's features by itself, and `lone` weighs each sample's vote.
    """
    count, scores = len(case.rows), own["score"]
    sound, speakers = np.where(own.get(CEILING, 0) < 0, -np.inf, scores), []
    for answer in case.answers:
        # Among replies that claim nothing, the best is the one least likely to hide a claim.
        merits = -own["claim"] if answer.declines and "claim" in own else sound
        speakers.append(answer.contenders[merits[case.rows_of(answer.contenders)].argmax()])
    rows = case.rows_of(speakers)
    features = {name: values[rows] for name, values in own.items()}
    votes = np.array([len(answer.indices) for answer in case.answers])
    features |= {"votes": votes / count}
    if "agreement" in names:
        features["agreement"] = likeness(case.texts)[rows] @ np.bincount(case.rows_of(range(count))) / count
    if "seconded" in names:
        features |= _consensus(case, log_expit(capped(lone, own)))
    return speakers, features


def _consensus(case: Case, log_chances: Array) -> dict[str, Array]:
    """What the other samples say of each answer. None of these can fall when it gets another vote."""
    alike, found = _echoes(case), []
    claiming = case.rows_of(
        index for answer in case.answers if not answer.declines for index in answer.indices
    )
    for answer in case.answers:
        voters = np.array(case.rows_of(answer.indices))
        rivals = np.array(claiming, dtype=int)[~np.isin(claiming, voters)]
        echoes = alike[np.ix_(voters, rivals)].sum(axis=1).max()
        # A share leaves out the answer's own first sample, so that few samples prove little.
        seconded = (len(voters) - 1) / len(case.rows)
        found.append((seconded, logsumexp(log_chances[voters]), seconded + echoes / len(case.rows)))
    return dict(zip(FEATURES["consensus"], np.array(found).T, strict=True))


def _echoes(case: Case) -> Array:
    """How far each two texts bear each other out. Solutions do by their values, however they word them."""
    alike = containment(case.texts, case.question)
    found = conclusions(case.question, [case.texts[row] for row in case.rows if row is not None], case.key)
    numbers = {each.values: number for number, each in enumerate(found.values())}
    values = np.array([numbers[found[text].values] if text in found else -1 for text in case.texts])
    return np.where(np.outer(values >= 0, values >= 0), values[:, None] == values, alike)
