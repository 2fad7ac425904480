"""The studies of Armstrong et al., "Correctness Is a Direction", for any model. Accuracies are in percent."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import combinations_with_replacement
from pathlib import Path

import numpy as np
from sklearn.linear_model import LogisticRegression

from grm_rerank.errors import GrmError, first_line
from grm_rerank.evaluation.lab import (
    FRACTIONS,
    METHODS,
    PAPER_FRACTION,
    Lab,
    Studied,
    Subject,
    accuracy,
    logprob_accuracy,
    logprobs,
)
from grm_rerank.evaluation.tables import Table
from grm_rerank.files.storage import write_atomically
from grm_rerank.fit.stats.metrics import auroc
from grm_rerank.fit.vector import differences, unit
from grm_rerank.records.base import Array

_STYLES = {"AUROC": ".3f", "cosine": ".2f", "questions": ".0f"}
_SIZES = (10, 25, 50, 100, 200, 300)


@dataclass(frozen=True)
class Study:
    title: str
    subject: str  # what the rows are
    rows: dict[str, dict[str, float]]
    plotted: Sequence[str] = ()  # columns
    measure: str = "accuracy, %"  # what they hold
    lines: bool = False
    note: str = ""
    curves: dict[str, tuple[Array, Array]] = field(default_factory=dict)  # labels and scores, for an ROC

    def table(self) -> Table:
        columns = list(next(iter(self.rows.values())))
        styles = [_STYLES.get(column, ".1f") for column in columns]
        rows = [[name, *map(format, row.values(), styles)] for name, row in self.rows.items()]
        return Table(self.title, [self.subject, *columns], rows, self.note)

    def plot(self, path: Path) -> None:
        from grm_rerank.evaluation import plots

        figure, axes = plots.new_figure(columns=2 if self.curves else 1)
        if self.curves:
            plots.draw_distributions(axes[0], *next(iter(self.curves.values())))
            plots.draw_roc(axes[1], self.curves)
        else:
            series = {column: [row[column] for row in self.rows.values()] for column in self.plotted}
            plots.draw_series(axes[0], list(self.rows), series, bars=not self.lines)
            axes[0].set(xlabel=self.subject, ylabel=self.measure)
        figure.suptitle(self.title, parse_math=False)
        try:
            write_atomically(path, plots.as_bytes(figure, path.suffix.lstrip(".") or "png"))
        except (OSError, ValueError) as error:
            raise GrmError(f"cannot save the plot to {path}: {first_line(error)}") from error


def _direction(
    lab: Lab, task: Subject, name: str, fraction: float, size: int | None = None
) -> dict[str, float]:
    """The SNR and the accuracies of the standard or the contrastive direction, over the draws."""
    test = lab.states(task.test, "last", fraction)
    figures = []
    for drawn in lab.draws(task, size):
        states, right = lab.states(drawn, "last", fraction), [each.right for each in drawn]
        steps = differences(states, right)
        if name == "standard":
            bare = lab.states(drawn, "prompt", fraction)
            steps = np.array(
                [(own - base)[is_right][0] for own, base, is_right in zip(states, bare, right, strict=True)]
            )
        vector = unit(mean := steps.mean(axis=0))
        snr = np.linalg.norm(mean) / steps.std(axis=0).mean()
        floor = np.sqrt(len(mean) / len(steps))
        figures.append((snr, floor, accuracy(task.test, test, vector), accuracy(task.test, test, -vector)))
    return dict(
        zip(("SNR", "SNR of noise", "argmax", "argmin"), np.mean(figures, axis=0).tolist(), strict=True)
    )


def contrast(lab: Lab, task: Subject) -> Study:
    baseline = {"log-probability": logprob_accuracy(task.test)}
    return Study(
        f"Standard against contrastive direction: {task.name}",
        "direction",
        {
            name: _direction(lab, task, name, PAPER_FRACTION) | baseline
            for name in ("standard", "contrastive")
        },
        plotted=["argmax", "log-probability"],
        note="The standard direction is read as the mean of (right state - state of the bare question).",
    )


def layers(lab: Lab, task: Subject) -> Study:
    baseline = {"log-probability": logprob_accuracy(task.test)}
    rows = {
        f"{fraction:.2f} ({lab.layer(fraction)})": {
            f"{name} {figure}": value
            for name in ("standard", "contrastive")
            for figure, value in _direction(lab, task, name, fraction).items()
            if figure != "SNR of noise"
        }
        | baseline
        for fraction in FRACTIONS
    }
    plotted = ["contrastive argmax", "contrastive argmin", "standard argmax", "log-probability"]
    return Study(f"Layer sweep: {task.name}", "depth (layer)", rows, plotted, lines=True)


def size(lab: Lab, task: Subject) -> Study:
    rows = {}
    for count in [count for count in _SIZES if count < len(task.pool)] + [len(task.pool)]:
        figures = _direction(lab, task, "contrastive", PAPER_FRACTION, count)
        rows[str(count)] = {name: figures[name] for name in ("SNR", "SNR of noise")}
        rows[str(count)] |= {method: lab.mean_accuracy(task, task.test, method, count) for method in METHODS}
    return Study(f"Calibration size: {task.name}", "questions", rows, METHODS, lines=True)


def cosines(lab: Lab, tasks: Sequence[Subject]) -> Study:
    """Two halves of one task show how far noise alone turns a direction."""
    halves = [
        [
            (lab.vector(drawn[::2], "paper"), lab.vector(drawn[1::2], "paper"))
            for drawn in lab.draws(task, 2 * lab.size)
        ]
        for task in tasks
    ]
    rows = {}
    for one, other in combinations_with_replacement(range(len(tasks)), 2):
        name = f"{tasks[one].name}, " + ("two halves" if one == other else tasks[other].name)
        pairs = [(first[0], second[1]) for first in halves[one] for second in halves[other]]
        if one == other:
            pairs = halves[one]
        rows[name] = {"cosine": float(np.mean([first @ second for first, second in pairs]))}
    return Study(f"Cosines between directions of {lab.size} questions", "tasks", rows, ["cosine"], "cosine")


def transfer(lab: Lab, source: Subject, targets: Sequence[Subject]) -> Study:
    rows = {
        target.name: {"questions": len(target.test), "log-probability": logprob_accuracy(target.test)}
        | {method: lab.mean_accuracy(source, target.test, method) for method in METHODS}
        for target in targets
    }
    return Study(f"Transfer from {source.name}", "to", rows, ["log-probability", *METHODS])


def probe(lab: Lab, *tasks: Subject) -> Study:
    def probe_accuracy(task: Subject, drawn: list[Studied]) -> float:
        states = np.concatenate(lab.states(drawn))
        # On unit states the default penalty would all but return the mean difference, so standardise.
        spread = states.std(axis=0) + 1e-9
        model = LogisticRegression(max_iter=1000)
        model.fit((states - states.mean(axis=0)) / spread, np.concatenate([each.right for each in drawn]))
        return accuracy(task.test, lab.states(task.test), model.coef_[0] / spread)

    rows = {}
    for task in tasks:
        row = {"log-probability": logprob_accuracy(task.test)}
        row |= {method: lab.mean_accuracy(task, task.test, method) for method in METHODS}
        row["probe"] = float(np.mean([probe_accuracy(task, drawn) for drawn in lab.draws(task)]))
        rows[task.name] = row | {"paper - probe": row["paper"] - row["probe"]}
    return Study(
        "Gap to a logistic probe on the same states", "task", rows, ["log-probability", *METHODS, "probe"]
    )


def detection(lab: Lab, task: Subject) -> Study:
    right = np.concatenate([each.right for each in task.test])
    detectors: dict[str, list[Array]] = {
        method: [
            np.concatenate(lab.features(task.test, method)) @ lab.vector(drawn, method)
            for drawn in lab.draws(task)
        ]
        for method in METHODS
    }
    variants = [np.concatenate(values) for values in logprobs(task.test).values()]
    detectors["log-probability"] = [max(variants, key=lambda scores: auroc(right, scores))]

    rows = {}
    for name, draws in detectors.items():
        rows[name] = {"AUROC": float(np.mean([auroc(right, scores) for scores in draws]))}
        for cost in (0.1, 0.3, 0.5):
            flagged = [np.mean(scores[~right] < np.quantile(scores[right], cost)) for scores in draws]
            rows[name][f"flagged at {cost:.0%}"] = 100 * float(np.mean(flagged))
    return Study(
        f"Detecting wrong answers, one at a time: {task.name}",
        "detector",
        rows,
        note="The percentage of wrong answers flagged, at thresholds that flag 10%, 30% and 50% of right ones.",
        curves={name: (right, draws[0]) for name, draws in detectors.items()},
    )
