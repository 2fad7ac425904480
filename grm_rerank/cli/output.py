"""Printing for the commands. Results go to standard output, and everything else to standard error."""

import re
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

import typer

if TYPE_CHECKING:
    from grm_rerank.evaluation.report import Table

_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]")


def one_line(text: str) -> str:
    """Escape control characters, so that a user's text cannot move the cursor or colour the terminal."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def say(message: str) -> None:
    typer.echo(one_line(message), file=sys.stderr)


def show_rows(columns: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Table as Grid

    grid = Grid(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for column in columns:
        grid.add_column(column, overflow="fold")
    for row in rows:
        grid.add_row(*map(one_line, row))
    width = None if sys.stdout.isatty() else 200
    Console(markup=False, emoji=False, highlight=False, width=width).print(grid)


def show_table(table: "Table") -> None:
    typer.secho(f"\n{one_line(table.title)}", bold=True)
    show_rows(table.columns, table.rows)
    if table.note:
        typer.echo(table.note)


@contextmanager
def progress_bars() -> Iterator[Callable[[str, int, int | None], None]]:
    """Give a `progress(stage, done, total)` function that draws a bar for each stage."""
    from rich import progress
    from rich.console import Console

    bars = progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeRemainingColumn(),
        console=Console(stderr=True),
        redirect_stdout=False,
    )
    stages: dict[str, progress.TaskID] = {}

    def update(stage: str, done: int, total: int | None) -> None:
        if stage not in stages:
            bars.start()
            stages[stage] = bars.add_task(one_line(stage), total=total)
        bars.update(stages[stage], completed=done, total=total)

    try:
        yield update
    finally:
        if stages:
            bars.stop()
