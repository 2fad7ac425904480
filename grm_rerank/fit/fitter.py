"""Fit a direction's vectors on the labelled units, and its heads on their out-of-fold scores alone."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import compress

import numpy as np

from grm_rerank.direction.heads import Form, Heads, Linear, features_of, lone_signals
from grm_rerank.fit.adapting import Start
from grm_rerank.fit.judged import Judged
from grm_rerank.fit.labelled import Read, assign_folds, check_contrast, groups_of
from grm_rerank.fit.solvers import fit_linear, fit_vectors, out_of_fold
from grm_rerank.fit.sorters import Sorters
from grm_rerank.fit.stats import Outcomes
from grm_rerank.judge.ranking import decliners_prevail, lacks_rivals, none_is_right, rank, votes_by_kind
from grm_rerank.judge.verdicts import Verdicts, answer_features, weighed
from grm_rerank.read.reading import Recipe, View
from grm_rerank.records.base import Array
from grm_rerank.records.queries import Example, Kind

logger = logging.getLogger(__name__)

_ROUNDS = 3  # Each round finds every text's worst claim by the head so far, and refits the head on those.
_WORTH_A_LIST = 2.0  # Reading options after their list must save this much loss, which chance seldom does.
_RIDGE_FOR_TWINS = 4.0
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
    form: Form  # of the head that weighs an answer among its rivals
    recipe: Recipe
    ridge: float | None
    sorters: Sorters
    seed: int = 0
    start: Start | None = None
    weight_of: Callable[[Example], float] = lambda example: 1.0  # used when fitting the heads

    def fit(self, examples: Sequence[Read], anchors: Sequence[Read] = ()) -> Fit:
        """Fit the vectors and heads. `anchors` are questions of other sorts, whose probabilities should not move."""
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

        vectors = self.sorters.vectors | (self.start.kept if self.start else {})
        for view in dict.fromkeys(view for each in everything for view in each.views):
            name = "score" if view == "units" else view
            # With twins, the first round finds the pieces in which each fault shows.
            for _ in range(2 if self._is_of_twins(view) else 1):
                vectors[name], everything = self._vector(name, view, everything, folds, expected)
        if "brief" in self.recipe.signals and "brief" not in vectors:
            vectors["brief"], everything = self._vector("brief", "units", everything, folds, expected)
        lone = None
        if self.start:
            names = [*self.start.vectors, *self._lone_names]
            form = self.form if self.kind == "options" else "logistic"
            head, _ = self.head(everything, names, form, earlier=self.start.head(form))
            vectors["score"], head, everything = self.start.joined(vectors["score"], head, everything)
            lone = head if head.form == "logistic" else None
        questions = everything[: len(questions)]
        heads, loss = self._heads(questions, lone)
        if "listed_confidence" not in heads:
            vectors.pop("listed", None)
        return Fit(vectors, heads, self.outcomes(questions, heads), loss)

    def judged(self, example: Read, vectors: Mapping[str, Array]) -> Judged:
        labelled, reading = example
        verdicts = Verdicts.of(
            labelled.case,
            reading.projected(vectors),
            self._lone_names,
            self.sorters.heads,
            is_gate=self.recipe.layout == "sentences",
        )
        return Judged(labelled, verdicts, reading.parts[0], self.recipe.layout == "steps")

    def outcomes(self, questions: Sequence[Judged], heads: Heads) -> Outcomes:
        """Give the outcome of each question's pick. Questions in which every candidate declines are left out."""
        questions, rows = self._answering(questions), []
        for each in questions:
            ranking = rank(each.verdicts, heads, alone=lacks_rivals(each.verdicts.case, self.kind))
            abstains, is_right = (
                none_is_right(ranking, heads, self.kind),
                each.labelled.is_right(ranking[0].index),
            )
            is_outvoted = decliners_prevail(votes_by_kind(ranking, []), ranking[0].probability)
            has_none = not each.labelled.right.any()
            rows.append(
                (
                    is_right,
                    ranking[0].probability * (not (abstains or is_outvoted)),
                    has_none if abstains else is_right,
                )
            )
        right, confidence, succeeded = (
            map(np.array, zip(*rows, strict=True)) if rows else np.zeros((3, 0), bool)
        )
        return Outcomes(right, confidence, groups_of([each.labelled for each in questions]), succeeded)

    @property
    def _lone_names(self) -> list[str]:
        return features_of(lone_signals(self.recipe.signals))

    def _is_of_twins(self, view: View) -> bool:
        return view == "pieces" and self.recipe.layout == "sentences"

    def _answering(self, questions: Sequence[Judged]) -> list[Judged]:
        kept = [
            each for each in questions if not all(answer.declines for answer in each.verdicts.case.answers)
        ]
        if left_out := len(questions) - len(kept):
            logger.warning("Left out %d examples in which no candidate claims an answer", left_out)
        return kept

    def _vector(
        self, name: str, view: View, questions: list[Judged], folds: Array, expected: float
    ) -> tuple[Array, list[Judged]]:
        """Fit one vector. Give it and the questions, with its out-of-fold feature on those that have the view."""
        places = [place for place, each in enumerate(questions) if view in each.views]
        rows = [questions[place].rows(name, expected, is_whitened=self.ridge is not None) for place in places]
        vectors = fit_vectors(
            rows, _RIDGE_FOR_TWINS if self._is_of_twins(view) else self.ridge, folds[places]
        )
        products = out_of_fold([questions[place].views[view] for place in places], vectors, folds[places])
        questions = list(questions)
        for place, own in zip(places, products, strict=True):
            questions[place] = questions[place].with_products(name, view, own)
        return vectors[-1], questions

    def _heads(self, questions: Sequence[Judged], lone: Linear | None) -> tuple[Heads, float]:
        loss, names = 0.0, features_of(each for each in self.recipe.signals if each != "listed")
        if lone is None:
            lone, loss = self.head(questions, self._lone_names)
        earlier, earlier_listed, earlier_lone = (
            self.start.other_heads(questions, self.form) if self.start else [None] * 3
        )
        heads = {"confidence": lone, "lone_confidence": lone}
        if self.kind == "options" or names != self._lone_names:
            heads["confidence"], loss = self.head(questions, names, self.form, lone=lone, earlier=earlier)
        if with_lists := [each for each in questions if "listed" in each.verdicts.reading.features]:
            _, before = self.head(with_lists, names, self.form, lone=lone, earlier=earlier)
            head, after = self.head(
                with_lists, [*names, "listed"], self.form, lone=lone, earlier=earlier_listed
            )
            if earlier_listed or after < before - _WORTH_A_LIST:
                heads["listed_confidence"], loss = head, loss + after - before
                heads["listed_lone_confidence"], _ = self.head(
                    with_lists, [*self._lone_names, "listed"], lone=lone, earlier=earlier_lone
                )
        return heads | self.sorters.heads, loss / len(questions)

    def head(
        self,
        questions: Sequence[Judged],
        names: Sequence[str],
        form: Form = "logistic",
        *,
        lone: Linear | None = None,
        earlier: Linear | None = None,
    ) -> tuple[Linear, float]:
        """Fit a head and give its loss. The labels are of whole texts, whose probability is their worst claim's."""
        has_several = any(len(claims) > 1 for each in questions for claims in each.verdicts.claims)
        head = earlier or _BY_SCORE
        for _ in range(_ROUNDS if has_several and not lone else 1):
            tables, sizes = [], []
            right: list[float] = []
            for each in questions:
                case, own = each.verdicts.case, each.verdicts.of_texts(lone or head)
                speakers, features = answer_features(case, own, names, lone or head)
                answers = [not answer.declines for answer in case.answers]
                tables.append(np.column_stack([weighed(features, name) for name in names])[answers])
                right += map(each.label, compress(speakers, answers))
                sizes.append(sum(answers))
            head, loss = fit_linear(
                dict(zip(names, np.concatenate(tables).T, strict=True)),
                np.array(right),
                form=form,
                sizes=sizes,
                weights=np.repeat([self.weight_of(each.labelled.example) for each in questions], sizes),
                earlier=earlier,
                # A question's samples are right or wrong together, and so prove less than their number suggests.
                is_firm=self.kind == "samples",
            )
        return head, loss
