"""What `evaluate` returns: its figures, as tables of text, and as a page. Each `Estimate` has a 95% interval."""

import os
from base64 import b64encode
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Literal

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from pydantic import Field

from grm_rerank.errors import GrmError
from grm_rerank.evaluation.baselines import CONTROL, TITLES
from grm_rerank.files.storage import check_replaceable, write_atomically
from grm_rerank.fit.stats import Estimate, reliability
from grm_rerank.records.base import Record
from grm_rerank.records.picks import Pick, Sentence
from grm_rerank.records.queries import Kind

_MISTAKES_SHOWN = 20


class Comparison(Record):
    """Our figure minus the best baseline's, question by question."""

    measure: Literal["accuracy", "auroc"]
    baseline: str
    difference: Estimate
    p_value: float


class OperatingPoint(Record):
    """What one threshold does to the picks. A share is None if there are no picks to take it of."""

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

    count: int  # the sentences that claim something
    auroc: Estimate
    auroc_baselines: dict[str, Estimate]


class Figures(Record):
    model: str
    task: str | None = None  # the task that judged the questions, unless the caller's own direction did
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


class Report(Figures):
    def save_html(self, path: str | os.PathLike[str], *, force: bool = False) -> None:
        """Write one self-contained page of tables, plots and mistakes. It needs the `plots` extra.

        Without `force`, it replaces only another report.
        """
        path = Path(path).expanduser()
        check_replaceable(path, why_precious, force=force)
        try:
            write_atomically(path, render(self).encode())
        except OSError as error:
            raise GrmError(f"cannot save the report to {path}: {error.strerror}") from error


def why_precious(path: Path) -> str | None:
    """Say why a report may not overwrite this file, or give None if it may."""
    with path.open("rb") as file:
        return None if b"<title>grm-rerank evaluation</title>" in file.read(1_000) else "is not a report"


@dataclass(frozen=True)
class Table:
    title: str
    columns: list[str]
    rows: list[list[str]]
    note: str = ""


def _shown(figure: Estimate | None, style: str) -> str:
    return "" if figure is None else figure.shown(style)


def heading(report: Figures) -> str:
    left_out = f" Left out {report.left_out} that the direction was calibrated on." * bool(report.left_out)
    left_out += f" Left out {report.refusals} answers that decline to answer." * bool(report.refusals)
    judge = f"the task '{report.task}'" if report.task else "your direction"
    measured = f"{report.questions} questions ({report.kind}), judged by {judge} on {report.model}"
    return f"{measured}.{left_out} Intervals are 95%."


def report_tables(report: Figures) -> list[Table]:
    accuracies = report.baselines | (
        {} if report.question_removed is None else {CONTROL: report.question_removed}
    )
    accuracy = Table(
        "Accuracy",
        ["Method", "Right"],
        [
            [
                "the answers as given" if report.kind == "single" else "grm-rerank",
                report.accuracy.shown(".1%"),
            ],
            *([TITLES[name], figure.shown(".1%")] for name, figure in accuracies.items()),
        ],
        "What stays above chance with the question removed comes from the answers' style, not from knowledge."
        * (CONTROL in accuracies),
    )
    aurocs = [("grm-rerank", report.auroc, report.pair_auroc)] + [
        (TITLES[name], report.auroc_baselines.get(name), figure)
        for name, figure in report.pair_auroc_baselines.items()
    ]
    separation = Table(
        "Telling right from wrong (AUROC)",
        ["Method", "Its pick is right", "One answer is right"],
        [[title, _shown(of_picks, ".2f"), _shown(of_pairs, ".2f")] for title, of_picks, of_pairs in aurocs],
        "For grm-rerank, the first column rates the confidence, and the second rates the raw score. "
        f"Calibration error of the confidence: {_shown(report.calibration_error, '.3f')}.",
    )
    thresholds = Table(
        "Thresholds",
        ["At", "Answered", "Wrong among them", "Wrong picks flagged", "Right picks flagged"],
        [
            [
                f"{point.threshold:.2f}",
                *(
                    _shown(share, ".0%")
                    for share in (point.answered, point.error, point.wrong_flagged, point.right_flagged)
                ),
            ]
            for point in report.thresholds
        ],
    )
    return [accuracy, separation, *_sentence_tables(report), thresholds]


def _sentence_tables(report: Figures) -> list[Table]:
    if (figures := report.sentences) is None:
        return []
    aurocs = {"grm-rerank": figures.auroc} | {
        TITLES[name]: each for name, each in figures.auroc_baselines.items()
    }
    rows = [[title, figure.shown(".2f")] for title, figure in aurocs.items()]
    return [Table(f"Telling backed sentences from others, among {figures.count}", ["Method", "AUROC"], rows)]


def is_touched(sentence: Sentence, spans: Sequence[tuple[int, int]]) -> bool:
    return any(start < sentence.end and sentence.start < end for start, end in spans)


def _marked(result: QuestionResult) -> list[tuple[Sentence, bool]]:
    """Each sentence of the top answer, and whether the labels call it wrong."""
    spans = result.wrong_spans[result.pick.ranking[0].index] if result.wrong_spans else []
    return [(each, is_touched(each, spans)) for each in result.pick.sentences]


def _parts(sentence: Sentence) -> list[tuple[str, bool]]:
    """Split a sentence's text into pieces, and say of each whether it is one of the suspects."""
    cuts = sorted(place - sentence.start for each in sentence.suspects for place in (each.start, each.end))
    bounds = pairwise([0, *cuts, len(sentence.text)])
    return [(sentence.text[start:end], bool(at % 2)) for at, (start, end) in enumerate(bounds)]


def render(report: Figures) -> str:
    templates = Environment(
        loader=PackageLoader(__package__, "."), autoescape=True, undefined=StrictUndefined
    )
    mistakes = [result for result in report.results if result.pick.ranking and not result.right]
    false_alarms = [
        result
        for result in report.results
        if result.right and not all(each.supported for each in result.pick.sentences)
    ]
    return templates.get_template("page.html").render(
        heading=heading(report),
        verdict=report.verdict,
        tables=report_tables(report),
        plots=b64encode(_plots(report)).decode(),
        mistakes=sorted(mistakes, key=lambda result: -result.pick.confidence)[:_MISTAKES_SHOWN],
        false_alarms=sorted(false_alarms, key=lambda result: result.pick.confidence)[:_MISTAKES_SHOWN],
        marked=_marked,
        parts=_parts,
    )


def _plots(report: Figures) -> bytes:
    from grm_rerank.evaluation import plots

    figure, (distributions, roc, coverage, calibration) = plots.new_figure(2, 2)
    answers = [
        (each.index in result.correct, each.score)
        for result in report.results
        for each in result.pick.ranking
    ]
    answer_right, scores = (
        np.array([each[0] for each in answers], bool),
        np.array([each[1] for each in answers]),
    )
    right = np.array([result.right for result in report.results])
    confidence = np.array([result.pick.confidence for result in report.results])

    plots.draw_distributions(distributions, answer_right, scores)
    plots.draw_roc(
        roc, {"the pick, by confidence": (right, confidence), "each answer, by score": (answer_right, scores)}
    )

    points = [(point.answered, point.error) for point in report.risk_coverage if point.error is not None]
    answered, errors = zip(*points, strict=True)
    coverage.plot(answered, errors)
    coverage.fill_between(answered, [each.low for each in errors], [each.high for each in errors], alpha=0.2)
    coverage.set(title="Risk and coverage", xlabel="share answered", ylabel="wrong among them", xlim=(0, 1))

    calibration.plot([0, 1], [0, 1], **plots.GUIDE)
    calibration.plot(*reliability(right, confidence), marker="o")
    calibration.set(title="Reliability", xlabel="confidence", ylabel="share right")
    return plots.as_bytes(figure, "svg")
