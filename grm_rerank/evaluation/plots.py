"""Plots for the report and the studies. Importing this needs the `plots` extra."""

import io
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.metrics import roc_curve

from grm_rerank.errors import needs_extra
from grm_rerank.fit.stats import auroc
from grm_rerank.records.base import Array

with needs_extra("plots"):
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_CREATOR = "grm-rerank, with Matplotlib"
GUIDE: dict[str, Any] = {"color": "grey", "linestyle": ":"}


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
    """Say why a plot may not overwrite this file, or give None if it may."""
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
    axes.plot([0, 1], [0, 1], **GUIDE, label="chance")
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
