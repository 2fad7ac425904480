"""A report as tables of text, which the terminal and the page both show."""

from dataclasses import dataclass

from grm_rerank.evaluation.baselines import CONTROL, TITLES
from grm_rerank.evaluation.figures import Figures
from grm_rerank.fit.stats.estimate import Estimate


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
        "Our first column is the confidence, and our second the raw score. "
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
