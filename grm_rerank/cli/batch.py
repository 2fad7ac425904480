"""`batch`."""

from pathlib import Path
from typing import Annotated

import typer

from grm_rerank.cli import options
from grm_rerank.cli.output import progress_bars, say
from grm_rerank.errors import DirectionError, InputError
from grm_rerank.records.defaults import CONTEXT_CACHE_GB, OutputFormat


def batch(
    inputs: Annotated[
        list[Path],
        typer.Argument(metavar="IN...", help="Questions with their candidates: files, or a folder."),
    ],
    out: Annotated[
        Path, typer.Argument(metavar="OUT", help="A .jsonl, .json, .csv, .tsv, .xlsx or .parquet file.")
    ],
    model: options.Model = None,
    scorer_url: options.ScorerUrl = None,
    task: options.Task = None,
    direction: options.DirectionFile = None,
    threshold: options.Threshold = None,
    key: options.KeyName = None,
    join_rows: options.JoinRows = None,
    unsupported: options.Unsupported = "refuse",
    out_format: Annotated[
        OutputFormat | None, typer.Option("--format", help="OUT's format.  [default: as its name says]")
    ] = None,
    accept_new_scores: Annotated[
        bool,
        typer.Option(
            "--accept-new-scores",
            help="Finish a begun batch, though its other rows will be scored otherwise.",
        ),
    ] = False,
    context_cache_gb: options.ContextCache = CONTEXT_CACHE_GB,
    column: options.Columns = None,
    labels: options.Labels = None,
    sheet: options.Sheet = None,
    device: options.Device = "auto",
    dtype: options.Dtype = "auto",
    as_json: options.Json = False,
) -> None:
    """Pick for every row of a file. If it is stopped, the same command goes on."""
    import json

    from grm_rerank.batch.output import Output, has_content
    from grm_rerank.batch.tables import Table
    from grm_rerank.batch.writers import check_fits
    from grm_rerank.files.queries import scan_queries
    from grm_rerank.files.sources import files_of
    from grm_rerank.records.base import checked_threshold

    output = Output.named(out.expanduser(), out_format)
    for path in output.files:
        options.check_not_an_input(path, [model], *inputs, labels, direction)
    source, shared = files_of(inputs), options.labels_in(labels)
    columns, threshold, chosen_key = (
        options.column_names(column),
        checked_threshold(threshold),
        options.named_key(key),
    )
    # Counting gives the bar its length, and finds a fault of the whole file before any work is done.
    total = sum(
        1
        for _ in scan_queries(
            source, columns=columns, sheet=sheet, labels=shared, joining="never", announce=True
        )
    )
    check_fits(Table(source, columns, sheet), output)

    from grm_rerank.batch.record import begun_number_type, check_default_model
    from grm_rerank.batch.run import Batch
    from grm_rerank.judge.route import Terms

    with output.held(), progress_bars() as bar:
        if has_content(output.journal) and not (model or scorer_url or direction or accept_new_scores):
            check_default_model(output.record)
        if has_content(output.journal) and dtype == "auto" and not (scorer_url or accept_new_scores):
            dtype = begun_number_type(output.record, device)
        try:
            pipeline = options.open_reranker(
                options.scorer(model, scorer_url), task, direction, device, dtype, bar, context_cache_gb
            ).pipeline
        except DirectionError as error:
            if not has_content(output.journal):
                raise
            advice = (
                f"To finish {out} with another, name its --task or --direction, and give --accept-new-scores"
            )
            raise DirectionError(f"{error}. {advice}") from None
        terms = Terms(threshold=threshold, key=chosen_key)
        joining = options.joining(join_rows)
        work = Batch(
            pipeline, terms, source, output, columns, sheet, joining, unsupported, accept_new_scores, shared
        )
        tally = work.run(lambda done: bar("picking", done, total))
    if as_json:
        typer.echo(json.dumps(tally._asdict()))
    if tally.errors:
        raise InputError(f"{tally.errors} of {tally.rows} rows were bad; {out} has each one's error")
    say(f"{out} has all {tally.rows} rows")
