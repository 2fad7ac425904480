"""What the paper's studies share: one reading of each question, and the draws of calibration questions."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from grm_rerank.direction.direction import question_hash
from grm_rerank.errors import InputError
from grm_rerank.evaluation.baselines import BASELINES, credit
from grm_rerank.fit.finding import Progress, no_progress
from grm_rerank.fit.labelled import Labelled, label, usable
from grm_rerank.fit.settings import Settings
from grm_rerank.fit.vector import Rows, fit_vectors, ridge_for
from grm_rerank.read.reader import Reader
from grm_rerank.read.reading import Reading
from grm_rerank.read.recipe import Method, Readout, Recipe, layer_at
from grm_rerank.records.base import Array
from grm_rerank.records.examples import Example

FRACTIONS = (0.5, 0.6, 0.65, 0.7, 0.75, 0.8, 0.9)
PAPER_FRACTION = 0.7
METHODS: tuple[Method, ...] = ("paper", "whitened")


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
    """Every study reads with one recipe, so the first to see a question fills the cache for the rest."""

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
    """In percent."""
    return _percent_right(questions, [each @ vector for each in states])


def logprobs(questions: Sequence[Studied]) -> dict[str, list[Array]]:
    """Each variant of the log-probability baseline."""
    return {
        baseline.title: [baseline.values(each.labelled.case, each.reading) for each in questions]
        for baseline in BASELINES.values()
        if baseline.signal == "logprob"
    }


def logprob_accuracy(questions: Sequence[Studied]) -> float:
    """That of the best variant, chosen on these very questions, which favours the baseline."""
    return max(_percent_right(questions, values) for values in logprobs(questions).values())


def _percent_right(questions: Sequence[Studied], values: Sequence[Array]) -> float:
    pairs = zip(questions, values, strict=True)
    return 100 * float(np.mean([credit(each.labelled.case, own, each.right) for each, own in pairs]))
