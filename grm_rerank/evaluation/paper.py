"""The studies of Armstrong et al., "Correctness Is a Direction". Nothing else in the package depends on them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import combinations_with_replacement
from pathlib import Path

import numpy as np
from sklearn.linear_model import LogisticRegression

from grm_rerank.direction.direction import question_hash
from grm_rerank.errors import GrmError, InputError, first_line
from grm_rerank.evaluation.baselines import BASELINES, credit
from grm_rerank.evaluation.report import Table
from grm_rerank.files.storage import write_atomically
from grm_rerank.fit.finding import Progress, Settings, no_progress
from grm_rerank.fit.labelled import Labelled, label, usable
from grm_rerank.fit.solvers import Rows, differences, fit_vectors, ridge_for, unit
from grm_rerank.fit.stats import auroc
from grm_rerank.read.reader import Reader
from grm_rerank.read.reading import Method, Reading, Readout, Recipe, layer_at
from grm_rerank.records.base import Array
from grm_rerank.records.queries import Example

FRACTIONS = (0.5, 0.6, 0.65, 0.7, 0.75, 0.8, 0.9)
PAPER_FRACTION = 0.7
METHODS: tuple[Method, ...] = ("paper", "whitened")

_STYLES = {"AUROC": ".3f", "cosine": ".2f", "questions": ".0f"}
_SIZES = (10, 25, 50, 100, 200, 300)


@dataclass(frozen=True)
class Studied:
    labelled: Labelled
    reading: Reading

    @property
    def right(self) -> Array:
        return self.labelled.right


@dataclass(frozen=True)
class Subject:
    name: str
    pool: list[Studied]  # to draw calibration questions from
    test: list[Studied]


class Lab:
    """Reads states for the studies. All use one recipe, so the first to see a question caches it for the rest."""

    def __init__(
        self,
        reader: Reader,
        *,
        size: int = 50,
        draws: int = 5,
        seed: int = 0,
        progress: Progress = no_progress,
    ) -> None:
        self.size, self._draws, self._seed = size, draws, seed
        self._reader, self._progress = reader, progress
        self._whitened = Settings().recipe("options", reader.model.depth)
        layers = {*self._whitened.layers, *map(self.layer, FRACTIONS)}
        self._recipe = Recipe(tuple(sorted(layers)), (*self._whitened.readouts, "prompt"), ("logprob",))

    def layer(self, fraction: float) -> int:
        return layer_at(fraction, self._reader.model.depth)

    def task(self, name: str, pool: Sequence[Example], test: Sequence[Example] = ()) -> Subject:
        seen = set(map(question_hash, pool))
        unseen = [example for example in test if question_hash(example) not in seen]
        if test and not unseen:
            raise InputError(f"{name}: every test question is also a calibration question")
        return Subject(name, self._read(name, pool), self._read(name, unseen))

    def _read(self, name: str, examples: Sequence[Example]) -> list[Studied]:
        if any(len(example.correct) != 1 for example in examples):
            raise InputError(f"{name}: the studies need options, of which exactly one is right")
        labelled = usable(label(examples, "options", None, self._reader.prepare), "softmax")
        cases = [each.case for each in labelled]
        readings = self._reader.read(cases, self._recipe, lambda done: self._progress(name, done, len(cases)))
        return list(map(Studied, labelled, readings))

    def draws(self, task: Subject, size: int | None = None) -> Iterator[list[Studied]]:
        size = size or self.size
        if len(task.pool) < size:
            raise InputError(f"{task.name} has {len(task.pool)} calibration questions, and this needs {size}")
        rng = np.random.default_rng(self._seed)
        for _ in range(self._draws if size < len(task.pool) else 1):
            yield [task.pool[index] for index in rng.permutation(len(task.pool))[:size]]

    def states(
        self, questions: Sequence[Studied], readout: Readout = "last", fraction: float = PAPER_FRACTION
    ) -> list[Array]:
        """One readout of one layer, as the paper takes them."""
        place = self._recipe.readouts.index(readout), self._recipe.layers.index(self.layer(fraction))
        return [question.reading.states[:, *place] for question in questions]

    def features(self, questions: Sequence[Studied], method: Method) -> list[Array]:
        if method == "paper":
            return self.states(questions)
        layers = [self._recipe.layers.index(layer) for layer in self._whitened.layers]
        readouts = len(self._whitened.readouts)
        return [each.reading.states[:, :readouts, layers].reshape(len(each.right), -1) for each in questions]

    def vector(self, questions: Sequence[Studied], method: Method) -> Array:
        rows = [
            Rows.contrasted(states, each.right)
            if method == "paper"
            else Rows(states, each.right, np.ones(len(states)))
            for states, each in zip(self.features(questions, method), questions, strict=True)
        ]
        vector: Array = fit_vectors(rows, ridge_for(method, self._whitened))[-1]
        return vector

    def mean_accuracy(
        self, source: Subject, test: Sequence[Studied], method: Method, size: int | None = None
    ) -> float:
        features = self.features(test, method)
        vectors = [self.vector(drawn, method) for drawn in self.draws(source, size)]
        return float(np.mean([accuracy(test, features, vector) for vector in vectors]))


def accuracy(questions: Sequence[Studied], states: Sequence[Array], vector: Array) -> float:
    """Give the percentage of questions on which the vector picks the right option."""
    return _percent_right(questions, [each @ vector for each in states])


def logprobs(questions: Sequence[Studied]) -> dict[str, list[Array]]:
    """Each variant of the log-probability baseline."""
    return {
        baseline.title: [baseline.values(each.labelled.case, each.reading) for each in questions]
        for baseline in BASELINES.values()
        if baseline.signal == "logprob"
    }


def logprob_accuracy(questions: Sequence[Studied]) -> float:
    """Give the best variant's accuracy. It is chosen on these very questions, which favours the baseline."""
    return max(_percent_right(questions, values) for values in logprobs(questions).values())


def _percent_right(questions: Sequence[Studied], values: Sequence[Array]) -> float:
    pairs = zip(questions, values, strict=True)
    return 100 * float(np.mean([credit(each.labelled.case, own, each.right) for each, own in pairs]))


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
    """Compare the tasks' directions by cosine. Two halves of one task show how far noise alone turns a direction."""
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
