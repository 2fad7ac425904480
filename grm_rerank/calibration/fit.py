"""The one fitter: a vector from the labelled units, and heads from its out-of-fold scores alone."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain, compress, cycle

import numpy as np

from grm_rerank.calibration.adapting import Start
from grm_rerank.calibration.judged import Judged
from grm_rerank.calibration.labelled import Read, assign_folds, check_contrast, groups_of
from grm_rerank.calibration.linear import fit_linear
from grm_rerank.calibration.sorters import Sorters
from grm_rerank.calibration.vector import fit_vectors, out_of_fold
from grm_rerank.direction.features import answer_features, are_brief, features_of, lone_signals
from grm_rerank.direction.heads import Heads, Linear
from grm_rerank.direction.ranking import lacks_rivals, rank
from grm_rerank.direction.verdicts import Verdicts
from grm_rerank.prompt.recipe import Signal
from grm_rerank.records import Array, Example, Kind
from grm_rerank.stats.bound import Outcomes

logger = logging.getLogger(__name__)

_ENOUGH_FOR_A_HEAD = 50  # questions
_ROUNDS = 3  # of finding each text's worst claim by the head so far, and fitting the head on those
_BY_SCORE = Linear(form="logistic", weights={"score": 1.0}, bias=0.0)


@dataclass(frozen=True)
class Fit:
    vectors: dict[str, Array]
    heads: Heads
    outcomes: Outcomes  # out of fold
    loss: float


@dataclass(frozen=True)
class Fitter:
    kind: Kind
    signals: Sequence[Signal]
    ridge: float | None
    sorters: Sorters
    seed: int = 0
    start: Start | None = None
    weight_of: Callable[[Example], float] = lambda example: 1.0  # in the probabilities

    def fit(self, examples: Sequence[Read], anchors: Sequence[Read] = ()) -> Fit:
        """`anchors` are questions of other sorts, on which the start is to stay as it is."""
        known = self.sorters.vectors | (self.start.vectors if self.start else {})
        questions = self._answering([self.judged(each, known) for each in examples])
        check_contrast([each.labelled for each in questions], self.kind)
        held, expected = [], 0.0
        if self.start and anchors:
            judged = (self.judged(each, known) for each in anchors)
            held = [
                replace(each, held_at=self.start.chances(each))
                for each in judged
                if any(each.verdicts.claims)
            ]
            expected = float(np.concatenate(list(map(self.start.chances, questions))).mean())
        everything, parts = questions + held, filter(None, [questions, held])
        folds = np.concatenate([assign_folds([each.labelled for each in part], self.seed) for part in parts])

        vectors = fit_vectors([each.rows(expected) for each in everything], self.ridge, folds)
        scores = out_of_fold([each.states for each in everything], vectors, folds)
        everything, vector, lone = list(map(Judged.with_scores, everything, scores)), vectors[-1], None
        if self.start:
            names = [*self.start.vectors, *self._lone_names]
            head, _ = self._head(
                everything, names, is_softmax=self.kind == "options", earlier=self.start.head
            )
            vector, head, everything = self.start.joined(vector, head, everything)
            lone = head if head.form == "logistic" else None
        questions = everything[: len(questions)]
        heads, loss = self._heads(questions, lone)
        return Fit({"score": vector} | self.sorters.vectors, heads, self.outcomes(questions, heads), loss)

    def judged(self, example: Read, vectors: Mapping[str, Array]) -> Judged:
        labelled, reading = example
        projected = reading.projected(vectors) if vectors else reading
        verdicts = Verdicts.of(labelled.case, projected, self._lone_names, self.sorters.heads)
        return Judged(labelled, verdicts, reading.states)

    def outcomes(self, questions: Sequence[Judged], heads: Heads) -> Outcomes:
        """Of the picks. A question that no candidate answers has none."""
        questions = self._answering(questions)
        tops = [
            rank(each.verdicts, heads, alone=lacks_rivals(each.verdicts.case, self.kind))[0]
            for each in questions
        ]
        right = [each.labelled.is_right(top.index) for each, top in zip(questions, tops, strict=True)]
        return Outcomes(
            np.array(right, dtype=bool),
            np.array([top.probability for top in tops]),
            groups_of([each.labelled for each in questions]),
        )

    @property
    def _lone_names(self) -> list[str]:
        return features_of(lone_signals(self.signals))

    def _answering(self, questions: Sequence[Judged]) -> list[Judged]:
        kept = [
            each for each in questions if not all(answer.declines for answer in each.verdicts.case.answers)
        ]
        if left_out := len(questions) - len(kept):
            logger.warning("Left out %d examples in which no candidate claims an answer", left_out)
        return kept

    def _heads(self, questions: Sequence[Judged], lone: Linear | None) -> tuple[Heads, float]:
        loss, names = 0.0, features_of(self.signals)
        if lone is None:
            lone, loss = self._head(questions, self._lone_names)
        fits = [(lone, loss)]
        if self.kind == "options" or names != self._lone_names:
            fits = [
                self._head(part, names, is_softmax=self.kind == "options", lone=lone, earlier=earlier)
                if part or not earlier
                else (earlier, 0.0)
                for part, earlier in self._by_length(questions)
            ]
        heads = Heads(
            confidence=fits[0][0],
            lone_confidence=lone,
            brief_confidence=fits[1][0] if len(fits) > 1 else None,
            sorters=self.sorters.heads,
        )
        return heads, sum(loss for _, loss in fits) / len(questions)

    def _by_length(self, questions: Sequence[Judged]) -> list[tuple[Sequence[Judged], Linear | None]]:
        """The questions for each head, and the start's head for such.

        Agreement means one thing among sentences and another among a few words. With enough, each gets a head.
        """
        earlier = self.start.heads_among_rivals(questions, self.signals) if self.start else []
        brief = np.array([are_brief(each.verdicts.case) for each in questions])
        has_enough = "consensus" in self.signals and min(brief.sum(), (~brief).sum()) >= _ENOUGH_FOR_A_HEAD
        parts = [~brief, brief] if has_enough or len(earlier) > 1 else [brief | True]
        return [
            (list(compress(questions, part)), head) for part, head in zip(parts, cycle(earlier or [None]))
        ]

    def _head(
        self,
        questions: Sequence[Judged],
        names: Sequence[str],
        *,
        is_softmax: bool = False,
        lone: Linear | None = None,
        earlier: Linear | None = None,
    ) -> tuple[Linear, float]:
        """On the texts' labels, since a text's probability is that of its worst claim."""
        has_several = any(len(claims) > 1 for each in questions for claims in each.verdicts.claims)
        head = earlier or _BY_SCORE
        for _ in range(_ROUNDS if has_several else 1):
            tables, sizes = [], []
            right: list[float] = []
            for each in questions:
                case = each.verdicts.case
                speakers, features = answer_features(
                    case, each.verdicts.of_texts(lone or head), names, lone or head
                )
                answers = np.repeat(
                    [not answer.declines for answer in case.answers], list(map(len, speakers))
                )
                tables.append(np.column_stack([features[name] for name in names])[answers])
                right += map(each.label, compress(chain(*speakers), answers))
                sizes.append(int(answers.sum()))
            head, loss = fit_linear(
                dict(zip(names, np.concatenate(tables).T, strict=True)),
                np.array(right),
                sizes=sizes if is_softmax else None,
                weights=np.repeat([self.weight_of(each.labelled.example) for each in questions], sizes),
                earlier=earlier,
            )
        return head, loss
