"""What an evaluation measures. Every `Estimate` is a float with a 95% interval, `low` to `high`."""

from typing import Literal

from pydantic import Field

from grm_rerank.fit.stats.estimate import Estimate
from grm_rerank.records.base import Record
from grm_rerank.records.picks import Pick
from grm_rerank.records.queries import Kind


class Comparison(Record):
    """Our figure minus the best baseline's, question by question."""

    measure: Literal["accuracy", "auroc"]
    baseline: str
    difference: Estimate
    p_value: float


class OperatingPoint(Record):
    """What one threshold does to the picks. A share of none is None."""

    threshold: float
    answered: Estimate
    error: Estimate | None  # among the answered
    wrong_flagged: Estimate | None
    right_flagged: Estimate | None


class QuestionResult(Record):
    question: str
    candidates: list[str]
    correct: list[int]
    right: bool  # whether the top answer is, even if the pick abstains
    pick: Pick
    baselines: dict[str, float]  # 1 if right and 0 if wrong; between them for a tie
    wrong_spans: list[list[tuple[int, int]]] | None = None


class SentenceFigures(Record):
    """How well the probabilities tell backed sentences from those that a wrong span touches."""

    count: int  # of those that claim something
    auroc: Estimate
    auroc_baselines: dict[str, Estimate]


class Figures(Record):
    model: str
    task: str | None = None  # that judged them, if the caller's own direction did not
    kind: Kind
    questions: int
    left_out: int  # because the direction was calibrated on them
    verdict: str
    accuracy: Estimate
    baselines: dict[str, Estimate]
    question_removed: Estimate | None
    comparison: Comparison | None
    auroc: Estimate | None  # of "the pick is right"
    auroc_baselines: dict[str, Estimate]
    pair_auroc: Estimate | None  # of the score, over single (question, answer) pairs
    pair_auroc_baselines: dict[str, Estimate]
    calibration_error: Estimate | None
    thresholds: list[OperatingPoint] = Field(repr=False)
    risk_coverage: list[OperatingPoint] = Field(repr=False)
    results: list[QuestionResult] = Field(repr=False)
    sentences: SentenceFigures | None = None
    refusals: int = 0  # single answers that were left out because they decline to answer
