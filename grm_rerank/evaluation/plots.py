"""Plots for the report and the studies. Importing this needs the `plots` extra."""

import io
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.metrics import roc_curve

from grm_rerank.errors import needs_extra
from grm_rerank.evaluation.figures import Figures
from grm_rerank.fit.stats.metrics import auroc, reliability
from grm_rerank.records.base import Array

with needs_extra("plots"):
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_CREATOR = "grm-rerank, with Matplotlib"
_GUIDE: dict[str, Any] = {"color": "grey", "linestyle": ":"}


def new_figure(rows: int = 1, columns: int = 1) -> tuple[Figure, list[Axes]]:
    figure = Figure(figsize=(5.5 * columns, 3.9 * rows), layout="constrained")
    return figure, list(figure.subplots(rows, columns, squeeze=False).flat)


def as_bytes(figure: Figure, file_format: str) -> bytes:
    buffer = io.BytesIO()
    signed: dict[str, Any] = (
        {"metadata": {"Creator": _CREATOR}} if file_format in ("png", "svg", "pdf") else {}
    )
    figure.savefig(buffer, format=file_format, dpi=150, **signed)
    return buffer.getvalue()


def why_precious(path: Path) -> str | None:
    """Why a plot may not take the place of this file, if it may not."""
    return None if _CREATOR.encode() in path.read_bytes() else "is not a plot of a study"


def draw_distributions(axes: Axes, right: Array, scores: Array) -> None:
    edges = np.histogram_bin_edges(scores, bins=30).tolist()
    for name, members in (("right", right), ("wrong", ~right)):
        if members.any():
            axes.hist(scores[members], edges, density=True, alpha=0.55, label=f"{name} answers")
    axes.set(title="Scores", xlabel="score", ylabel="density")
    if len(scores):
        axes.legend()


def draw_roc(axes: Axes, curves: Mapping[str, tuple[Array, Array]]) -> None:
    axes.plot([0, 1], [0, 1], **_GUIDE, label="chance")
    for name, (right, scores) in curves.items():
        if not np.isnan(area := auroc(right, scores)):
            axes.plot(*roc_curve(right, scores)[:2], label=f"{name} ({area:.2f})")
    axes.set(title="ROC", xlabel="wrong ones passed", ylabel="right ones passed")
    axes.legend(loc="lower right")


def draw_series(
    axes: Axes, places: Sequence[str], series: Mapping[str, Sequence[float]], *, bars: bool
) -> None:
    steps, width = np.arange(len(places)), 0.8 / len(series)
    for number, (name, values) in enumerate(series.items()):
        if bars:
            axes.bar(steps + (number - (len(series) - 1) / 2) * width, values, width, label=name)
        else:
            axes.plot(steps, values, marker="o", label=name)
    axes.set_xticks(
        steps, places, rotation=20 if bars else 0, ha="right" if bars else "center", parse_math=False
    )
    if len(series) > 1:
        axes.legend(fontsize="small", ncols=2, loc="lower center", bbox_to_anchor=(0.5, 1), frameon=False)


def report_figure(report: Figures) -> Figure:
    figure, (distributions, roc, coverage, calibration) = new_figure(2, 2)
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

    draw_distributions(distributions, answer_right, scores)
    draw_roc(
        roc, {"the pick, by confidence": (right, confidence), "each answer, by score": (answer_right, scores)}
    )

    points = [(point.answered, point.error) for point in report.risk_coverage if point.error is not None]
    answered, errors = zip(*points, strict=True)
    coverage.plot(answered, errors)
    coverage.fill_between(answered, [each.low for each in errors], [each.high for each in errors], alpha=0.2)
    coverage.set(title="Risk and coverage", xlabel="share answered", ylabel="wrong among them", xlim=(0, 1))

    calibration.plot([0, 1], [0, 1], **_GUIDE)
    calibration.plot(*reliability(right, confidence), marker="o")
    calibration.set(title="Reliability", xlabel="confidence", ylabel="share right")
    return figure
