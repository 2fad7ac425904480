"""Sum up the questions' outcomes as a report's figures, with a sentence on what they mean."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.stats import norm, t

from grm_rerank.evaluation.baselines import (
    BASELINES,
    CEILING,
    CONTROL,
    TITLES,
    YOURS,
    backed_by_words,
    credit,
)
from grm_rerank.evaluation.report import (
    Comparison,
    OperatingPoint,
    QuestionResult,
    Report,
    SentenceFigures,
    is_touched,
)
from grm_rerank.fit.labelled import Labelled, groups_of
from grm_rerank.fit.stats import Estimate, auroc, bootstrap, calibration_error, paired_p_value, share
from grm_rerank.records.base import Array
from grm_rerank.records.picks import Pick
from grm_rerank.records.queries import Kind

_CURVE_POINTS = 50
_FEWEST_GROUPS = 10  # Resampling fewer says nothing about the groups that were not seen.


@dataclass(frozen=True)
class Trial:
    labelled: Labelled
    pick: Pick
    scores: Array  # for each text
    values: dict[str, Array]  # each baseline's, for each text; empty if every candidate was blank

    @property
    def right(self) -> bool:
        """Whether the top answer is right. A tie with a wrong one is wrong, since only the order would settle it."""
        ranking = self.pick.ranking
        tied = [
            each
            for each in ranking
            if (each.probability, each.score) == (ranking[0].probability, ranking[0].score)
        ]
        return bool(tied) and all(self.labelled.is_right(each.index) for each in tied)

    @property
    def succeeded(self) -> bool:
        """Like `right`, except that a pick which finds no right option succeeds if there really is none."""
        if self.pick.reason == "no_candidate" and self.pick.ranking:
            return not self.labelled.right.any()
        return self.right

    def credit(self, name: str) -> float:
        if name == CEILING or not self.values:
            return float(self.labelled.right.any())
        return credit(self.labelled.case, self.values[name], self.labelled.right)


def summarise(
    trials: Sequence[Trial],
    names: Sequence[str],
    *,
    model: str,
    task: str | None,
    kind: Kind,
    left_out: int,
    refusals: int,
    seed: int,
) -> Report:
    caveats = []
    if (unlike := sum(not trial.pick.calibrated for trial in trials)) > len(trials) / 10:
        caveats.append(
            f"{unlike} of the questions are unlike the direction's own, so its confidence is only a guide."
        )
    groups = groups_of([trial.labelled for trial in trials])
    if (count := len(set(groups))) < min(_FEWEST_GROUPS, len(trials)):
        groups = np.arange(len(trials))
        caveats.append(
            f"The questions fall in only {count} group(s) or context(s): the intervals hold for those alone."
        )
    right = np.array([trial.right for trial in trials])
    succeeded = np.array([trial.succeeded for trial in trials])
    confidence = np.array([trial.pick.confidence for trial in trials])
    # With one answer to a question nobody has a choice, and only the AUROC tells methods apart.
    credits = {name: np.array([trial.credit(name) for trial in trials]) for name in names if kind != "single"}
    accuracies = {name: share(values, groups) for name, values in credits.items()}

    confident = [
        name
        for name in names
        if name in (CONTROL, YOURS) or (name in BASELINES and BASELINES[name].is_confidence)
    ]
    tops = {name: _top_picks(trials, name) for name in confident}
    pick_aurocs = {name: bootstrap(auroc, *tops[name], groups=groups, seed=seed) for name in confident}
    pair_aurocs = {name: _pair_auroc(trials, name, groups, seed) for name in [None, *confident]}

    comparison = None
    if rivals := {name: figure for name, figure in accuracies.items() if name not in (CEILING, CONTROL)}:
        best = max(rivals, key=rivals.__getitem__)
        comparison = _compare_accuracy(best, succeeded - credits[best], groups, seed)
    elif rivals := {
        name: figure for name, figure in pick_aurocs.items() if figure is not None and name != CONTROL
    }:
        best = max(rivals, key=rivals.__getitem__)
        comparison = _compare_auroc(best, right, confidence, tops[best][1], groups, seed)

    own = {trial.pick.threshold for trial in trials if trial.pick.threshold is not None}
    curve = np.quantile(confidence, np.linspace(0, 1, _CURVE_POINTS, endpoint=False), method="lower")
    return Report(
        model=model,
        task=task,
        kind=kind,
        questions=len(trials),
        left_out=left_out,
        refusals=refusals,
        sentences=sentence_figures([(trial.labelled, trial.pick) for trial in trials], groups, seed),
        verdict=" ".join([_verdict(comparison), *caveats]),
        accuracy=share(succeeded, groups),
        question_removed=accuracies.pop(CONTROL, None),
        baselines=accuracies,
        comparison=comparison,
        auroc=bootstrap(auroc, right, confidence, groups=groups, seed=seed),
        auroc_baselines={name: figure for name, figure in pick_aurocs.items() if figure is not None},
        pair_auroc=pair_aurocs[None],
        pair_auroc_baselines={
            name: figure for name, figure in pair_aurocs.items() if name and figure is not None
        },
        calibration_error=calibration_error(right, confidence, groups, seed),
        thresholds=[
            _operating_point(threshold, right, confidence, groups)
            for threshold in sorted(own | {tenth / 10 for tenth in range(1, 10)})
        ],
        risk_coverage=[_operating_point(each, right, confidence, groups) for each in np.unique(curve)[::-1]],
        results=[
            QuestionResult(
                question=trial.labelled.case.query.question_text,
                **trial.labelled.example.model_dump(include={"candidates", "correct", "wrong_spans"}),
                right=trial.right,
                pick=trial.pick,
                baselines={name: values[number] for name, values in credits.items()},
            )
            for number, trial in enumerate(trials)
        ],
    )


def _top_picks(trials: Sequence[Trial], name: str) -> tuple[Array, Array]:
    """Whether a baseline's own pick is right, and the number that it gave that pick."""
    right = [bool(trial.values) and trial.labelled.right[trial.values[name].argmax()] for trial in trials]
    return np.array(right), np.array(
        [trial.values[name].max() if trial.values else -np.inf for trial in trials]
    )


def _pair_auroc(trials: Sequence[Trial], name: str | None, groups: Array, seed: int) -> Estimate | None:
    pairs = [
        (right, value, group)
        for trial, group in zip(trials, groups, strict=True)
        if len(trial.scores)
        for right, value in zip(
            trial.labelled.right, trial.values[name] if name else trial.scores, strict=True
        )
    ]
    right, values, owners = np.array(pairs, dtype=float).reshape(-1, 3).T
    return bootstrap(auroc, right, values, groups=owners, seed=seed)


def _compare_accuracy(baseline: str, differences: Array, groups: Array, seed: int) -> Comparison:
    difference = bootstrap(np.mean, differences, groups=groups, seed=seed)
    assert difference is not None
    return Comparison(
        measure="accuracy",
        baseline=baseline,
        difference=difference,
        p_value=paired_p_value(differences, groups, seed),
    )


def _compare_auroc(
    baseline: str, right: Array, ours: Array, theirs: Array, groups: Array, seed: int
) -> Comparison:
    def lead(right: Array, ours: Array, theirs: Array) -> float:
        return auroc(right, ours) - auroc(right, theirs)

    difference = bootstrap(lead, right, ours, theirs, groups=groups, seed=seed)
    assert difference is not None  # The baseline's AUROC exists, so there are right and wrong answers.
    standard_error = (difference.high - difference.low) / (2 * norm.ppf(0.975))
    p_value = 2 * t.sf(abs(difference) / standard_error, len(set(groups)) - 1) if standard_error else 1.0
    return Comparison(measure="auroc", baseline=baseline, difference=difference, p_value=p_value)


def _operating_point(threshold: float, right: Array, confidence: Array, groups: Array) -> OperatingPoint:
    def among(values: Array, members: Array) -> Estimate | None:
        return share(values[members], groups[members]) if members.any() else None

    answered = confidence >= threshold
    return OperatingPoint(
        threshold=threshold,
        answered=share(answered, groups),
        error=among(~right, answered),
        wrong_flagged=among(~answered, ~right),
        right_flagged=among(~answered, right),
    )


def _verdict(comparison: Comparison | None) -> str:
    if comparison is None:
        return "No baseline was compared."
    is_tie = comparison.p_value >= 0.05
    outcome = "ties with" if is_tie else "beats" if comparison.difference > 0 else "loses to"
    measure, style = ("accuracy", "+.1%") if comparison.measure == "accuracy" else ("AUROC", "+.3f")
    verdict = (
        f"grm-rerank {outcome} the best baseline ({TITLES[comparison.baseline]}): {measure} "
        f"{comparison.difference.shown(style)}, paired p = {comparison.p_value:.2g}."
    )
    return f"{verdict} These questions cannot tell the two apart." if is_tie else verdict


def sentence_figures(
    picks: Sequence[tuple[Labelled, Pick]], groups: Array, seed: int
) -> SentenceFigures | None:
    """Measure the sentences' verdicts. Give None unless wrong spans mark some of the sentences and not others."""
    rows = [(*row, group) for pair, group in zip(picks, groups, strict=True) for row in _claims(*pair)]
    right, ours, overlap, shortness, owners = np.array(rows, dtype=float).reshape(-1, 5).T
    figures = {
        name: figure
        for name, values in {"ours": ours, "word_overlap": overlap, "shortest": shortness}.items()
        if (figure := bootstrap(auroc, right, values, groups=owners, seed=seed)) is not None
    }
    return (
        SentenceFigures(count=len(rows), auroc=figures.pop("ours"), auroc_baselines=figures)
        if figures
        else None
    )


def _claims(labelled: Labelled, pick: Pick) -> Iterator[tuple[bool, float, float, int]]:
    if not pick.sentences or labelled.example.wrong_spans is None:
        return
    index = pick.ranking[0].index
    spans = labelled.example.wrong_spans[index]
    if not spans and not labelled.is_right(index):
        return
    sources = labelled.case.sources
    for sentence in pick.sentences:
        if sentence.step and any(end <= sentence.start for _, end in spans):
            return  # Only a solution's first wrong step is marked.
        is_wrong = is_touched(sentence, spans)
        if sentence.kind == "claim" or is_wrong:  # A wrong one that went unchecked is a miss.
            yield (
                not is_wrong,
                sentence.probability,
                backed_by_words(sentence.text, sources),
                -len(sentence.text),
            )
