"""`batch`."""

from pathlib import Path
from typing import Annotated

import typer

from grm_rerank.cli import options
from grm_rerank.cli.output import progress_bars, say
from grm_rerank.errors import InputError


def batch(
    source: Annotated[Path, typer.Argument(metavar="IN", help="Questions with their candidates.")],
    out: Annotated[Path, typer.Argument(metavar="OUT", help="JSON Lines, a line for each question.")],
    model: options.Model = None,
    task: options.Task = None,
    direction: options.DirectionFile = None,
    threshold: options.Threshold = None,
    key: options.KeyName = None,
    column: options.Columns = None,
    sheet: options.Sheet = None,
    device: options.Device = "auto",
    dtype: options.Dtype = "auto",
    as_json: options.Json = False,
) -> None:
    """Pick for every row of a file. If it is stopped, the same command goes on."""
    import json

    from grm_rerank.data import scan_queries
    from grm_rerank.records import checked_threshold

    source, out = source.expanduser(), out.expanduser()
    options.check_output(out, source)
    columns, threshold, chosen_key = (
        options.column_names(column),
        checked_threshold(threshold),
        options.named_key(key),
    )
    # Counting gives the bar its length, and finds a fault of the whole file before any work is done.
    total = sum(1 for _ in scan_queries(source, columns=columns, sheet=sheet))

    from grm_rerank.pipeline.decide import Terms
    from grm_rerank.pipeline.files import holding, run_batch
    from grm_rerank.reranker import engine_of

    with holding(out):
        engine = engine_of(options.open_reranker(model, task, direction, device, dtype))
        terms = Terms.of(engine.direction, None, threshold, chosen_key)
        with progress_bars() as bar:
            tally = run_batch(
                engine,
                terms,
                source,
                out,
                columns=columns,
                sheet=sheet,
                progress=lambda done: bar("picking", done, total),
            )
    if as_json:
        typer.echo(json.dumps(tally._asdict()))
    if tally.errors:
        raise InputError(
            f'{tally.errors} of {tally.rows} rows were bad; their lines in {out} have an "error"'
        )
    say(f"{out} has all {tally.rows} rows")
