"""Examples made ready for fitting or evaluating: their kind, their groups and their cases."""

import logging
from collections import Counter
from collections.abc import Callable, Container, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import compress, takewhile
from operator import eq
from typing import Any, TypeAlias

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from grm_rerank.direction.direction import question_hash
from grm_rerank.direction.heads import Form
from grm_rerank.errors import InputError
from grm_rerank.files.examples import load_examples
from grm_rerank.files.options import checked_labels, with_labels
from grm_rerank.judge.route import are_worked, has_votes
from grm_rerank.read.case import Background, Case, prepare
from grm_rerank.read.reading import Reading
from grm_rerank.read.units import Unit
from grm_rerank.records.base import Array
from grm_rerank.records.calls import calls_in
from grm_rerank.records.defaults import Key
from grm_rerank.records.queries import Example, Kind, Query

logger = logging.getLogger(__name__)

FOLDS = 5
_USUALLY = 0.75  # Half would not do: with two samples each, half of the questions may well have one right.


@dataclass(frozen=True)
class Labelled:
    example: Example
    case: Case
    group: int
    # For a single answer, where it first differs from each twin: an answer to its question with the other label.
    partings: tuple[int, ...] = ()

    @property
    def right(self) -> Array:
        """For each of the case's texts, whether it is right."""
        rows = self.case.rows_of(self.example.correct)
        return np.array([row in rows for row in range(len(self.case.texts))], dtype=bool)

    def is_right(self, index: int) -> bool:
        return bool(self.right[self.case.rows[index]])

    def faults(self, place: int, units: Sequence[Unit]) -> list[list[tuple[int, int]]]:
        """List the wrong spans that touch each of these units of the text at `place`, as offsets into the unit."""
        index = self.case.rows.index(place)
        spans = self.example.wrong_spans[index] if self.example.wrong_spans else []
        offset = self.case.offset_in(index) if spans else 0
        inner = [(start - offset, end - offset) for start, end in spans]
        return [
            [
                (start - unit.start, end - unit.start)
                for start, end in inner
                if start < unit.end and unit.start < end
            ]
            for unit in units
        ]


Read: TypeAlias = tuple[Labelled, Reading]


def as_examples(
    examples: Iterable[Example] | Any,
    labels: Sequence[str] | None = None,
    kind: Kind | None = None,
    *,
    are_gold: bool = False,
) -> list[Example]:
    """Make a list of examples from `Example` objects, or from anything that `load_examples` reads."""
    if not (isinstance(examples, list) and examples and all(isinstance(each, Example) for each in examples)):
        return load_examples(
            examples, labels=labels, join=kind in ("options", "samples"), answers_are_gold=are_gold
        )
    shared = None if labels is None else checked_labels(labels)
    return [with_labels(each, shared) for each in examples] if shared else examples


def sample_of(examples: list[Example], limit: int | None, seed: int) -> list[Example]:
    """At most `limit` examples, drawn at random and kept in their order."""
    if not isinstance(seed, int) or seed < 0:
        raise InputError(f"seed must be a whole number from 0, not {seed!r}")
    if limit is None:
        return examples
    if not isinstance(limit, int) or limit < 1:
        raise InputError(f"limit must be a whole number from 1, not {limit!r}")
    return [
        examples[index] for index in sorted(np.random.default_rng(seed).permutation(len(examples))[:limit])
    ]


def halves(
    examples: Sequence[Example], seed: int, learnt: Container[str] = ()
) -> tuple[list[Example], list[Example]]:
    """Split the groups in two. The labels have no say, so that each half is a random sample.

    A group with a question whose hash is in `learnt` could not test anything, and so goes to the first half.
    """
    groups = _groups(examples)
    second = np.random.default_rng(seed).permutation(groups.max() + 1)[groups] % 2 == 1
    second &= ~np.isin(groups, groups[[question_hash(each) in learnt for each in examples]])
    return list(compress(examples, ~second)), list(compress(examples, second))


def infer_kind(examples: Sequence[Example]) -> Kind:
    """Infer the kind from what most examples look like, so that an unusual one changes nothing."""
    if _mostly(len(each.candidates) == 1 for each in examples):
        return "single"
    if mostly_call(examples):
        return "samples"
    if _mostly(each.wrong_spans is not None for each in examples) and not are_solutions(examples):
        return "single"
    lists = Counter(frozenset(each.candidates) for each in examples if not has_votes(each.candidates))
    share_a_list = max(lists.values(), default=0) > max(1, len(examples) / 2)
    one_right = sum(len(each.correct) == 1 and not has_votes(each.candidates) for each in examples)
    return "options" if share_a_list or one_right > _USUALLY * len(examples) else "samples"


def _mostly(marks: Iterable[object]) -> bool:
    found = list(map(bool, marks))
    return 2 * sum(found) > len(found)


def form_of(examples: Sequence[Example], kind: Kind) -> Form:
    """Choose the head's form. Options compete unless many questions have several right, and "none" may win."""
    counts = [len({each.candidates[index] for index in each.correct}) for each in examples]
    if kind != "options" or sum(count > 1 for count in counts) > max(FOLDS, len(counts) / 10):
        return "logistic"
    return "softmax_or_none" if counts.count(0) >= FOLDS else "softmax"


def mostly_call(examples: Sequence[Example]) -> bool:
    return _mostly(each.tools or any(map(calls_in, each.candidates)) for each in examples)


def are_solutions(examples: Sequence[Example]) -> bool:
    """Whether they are mostly worked solutions, with no context that must back them."""
    return not mostly_have_context(examples) and _mostly(are_worked(each.candidates) for each in examples)


def mostly_have_context(examples: Sequence[Example]) -> bool:
    return _mostly(each.context or each.prompt.tool_results for each in examples)


def mostly_have_evidence(examples: Sequence[Example]) -> bool:
    """Whether most examples have a context, or a chat that may back an answer."""
    return _mostly(Background.of(each.prompt).evidence for each in examples)


def label(
    examples: Sequence[Example],
    kind: Kind,
    key: Key = None,
    prepare: Callable[[Query, Kind, Key], Case] = prepare,
) -> list[Labelled]:
    if not examples:
        return []
    partings: list[tuple[int, ...]] = [()] * len(examples)
    if kind == "single":
        partings = [_partings(each, index) for each in examples for index in range(len(each.candidates))]
        examples = [single for example in examples for single in _singles(example)]
    groups = _groups(examples)
    labelled = []
    for example, group, own in zip(examples, groups, partings, strict=True):
        try:
            labelled.append(Labelled(example, prepare(example.query(), kind, key), int(group), own))
        except InputError as error:
            raise InputError(f"{example.prompt.question_text!r:.60}: {error}") from None
    return _shuffled(labelled) if kind == "options" and _order_gives_it_away(examples) else labelled


def usable(labelled: Sequence[Labelled], form: Form) -> list[Labelled]:
    """Keep the examples that have something to learn from, and warn of the rest."""
    kept = [each for each in labelled if each.case.texts]
    if form == "softmax":
        kept = [each for each in kept if each.right.any() and not each.right.all()]
    if len(kept) < len(labelled):
        logger.warning(
            "Left out %d examples with nothing to tell apart: blank, all right or all wrong",
            len(labelled) - len(kept),
        )
    return kept


def check_contrast(labelled: Sequence[Labelled], kind: Kind, *, halved: bool = False) -> None:
    """Refuse examples so few or so alike that some fold's training part would lack right or wrong answers."""
    where = " in the half that max_error leaves for fitting" if halved else ""
    with_right = len({each.group for each in labelled if each.right.any()})
    with_wrong = len({each.group for each in labelled if not each.right.all()})
    if (groups := len({each.group for each in labelled})) < FOLDS:
        raise InputError(
            f"too few examples: calibration needs at least {FOLDS} separate questions"
            f"{', each with a right and a wrong option' * (kind == 'options')}, and about 50 to work well; "
            f"there are {groups}{where} (those that share a group, context or question count once)"
        )
    if min(with_right, with_wrong) < 2:
        raise InputError(
            "nothing to contrast: calibration needs right and wrong answers, each in at least 2 separate "
            f"questions, and {with_right} have a right one and {with_wrong} a wrong one{where}"
        )


def groups_of(labelled: Sequence[Labelled]) -> Array:
    return np.array([each.group for each in labelled], dtype=int)


def assign_folds(labelled: Sequence[Labelled], seed: int) -> Array:
    """Deal out whole groups, sorted by their share of right answers, so that no fold takes a whole class."""
    _, groups = np.unique(groups_of(labelled), return_inverse=True)
    shares = np.bincount(groups, [each.right.mean() for each in labelled]) / np.bincount(groups)
    mix = np.sign(shares) + (shares == 1)  # all wrong, mixed, all right
    order = np.lexsort((np.random.default_rng(seed).random(len(mix)), mix))
    assigned: Array = np.argsort(order)[groups] % FOLDS
    return assigned


def _singles(example: Example) -> list[Example]:
    return [
        example.model_copy(
            update={
                "candidates": [text],
                "correct": [0] * (index in example.correct),
                "cut_off": [],
                "wrong_spans": example.wrong_spans and [example.wrong_spans[index]],
                "baseline": example.baseline and [example.baseline[index]],
            }
        )
        for index, text in enumerate(example.candidates)
    ]


def _partings(example: Example, index: int) -> tuple[int, ...]:
    text, is_right = example.candidates[index], index in example.correct
    twins = [each for at, each in enumerate(example.candidates) if (at in example.correct) != is_right]
    return tuple({sum(takewhile(bool, map(eq, text, twin))) for twin in twins} if example.wrong_spans else ())


def _groups(examples: Sequence[Example]) -> Array:
    """A number for each example's group. Without a `group`, the same context or question links examples."""
    first_with: dict[tuple[str, str], int] = {}
    links = []
    for number, example in enumerate(examples):
        query = example.prompt
        ties = {"question": query.question_text, "context": " ".join(query.passages)}
        for name, text in (ties if example.group is None else {"group": f"{example.group!r}"}).items():
            if text:
                tie = (name, " ".join(text.casefold().split()))
                links.append((number, first_with.setdefault(tie, number)))
    graph = coo_array((np.ones(len(links)), tuple(np.array(links).T)), shape=(len(examples),) * 2)
    return connected_components(graph, directed=False)[1]


def _order_gives_it_away(examples: Sequence[Example]) -> bool:
    """Whether the right option nearly always has the same place. TruthfulQA, for one, always lists it first."""
    places = Counter(tuple(example.correct) for example in examples)
    return max(places.values()) > 0.8 * len(examples)


def _shuffled(labelled: list[Labelled]) -> list[Labelled]:
    """The same cases with their texts in another order, which only a lettered prompt can see."""
    rng = np.random.default_rng(0)
    shuffled = []
    for each in labelled:
        order = rng.permutation(len(each.case.texts)).tolist()
        texts = [each.case.texts[row] for row in order]
        rows = [None if row is None else order.index(row) for row in each.case.rows]
        shuffled.append(replace(each, case=replace(each.case, texts=texts, rows=rows)))
    return shuffled
