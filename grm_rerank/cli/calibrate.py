"""`calibrate` and `evaluate`: the commands that take labelled examples."""

from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import Annotated, Any, cast

import typer

from grm_rerank.cli import options
from grm_rerank.cli.directions import show_direction
from grm_rerank.cli.output import one_line, progress_bars, say, show_table
from grm_rerank.records.defaults import AUTO, DEFAULT_MODEL


def calibrate(
    files: options.Examples,
    out: Annotated[Path, typer.Option("--out", "-o", help="The direction file to write.")] = Path(
        "direction.safetensors"
    ),
    *,
    force: options.Force = False,
    method: Annotated[str, typer.Option(help="How the direction is fitted: whitened or paper.")] = "whitened",
    layer: Annotated[
        list[int] | None,
        typer.Option(help="A layer to read, as an index of hidden_states. Repeat it for more."),
    ] = None,
    kind: options.KindName = None,
    signal: Annotated[
        list[str] | None,
        typer.Option(
            help="What else informs the confidence: auto, consensus, votes, overlap, listed, logprob or lettered."
        ),
    ] = None,
    max_error: Annotated[
        float | None,
        typer.Option(help="Certify a threshold at which at most this share of answers is wrong."),
    ] = None,
    make_errors: Annotated[
        bool,
        typer.Option("--make-errors", help="The file has only trusted answers: make wrong ones from them."),
    ] = False,
    start_from: Annotated[
        str,
        typer.Option(
            help="A task or a direction to adapt, or 'nothing'. With 'auto', a gate starts from the shipped one."
        ),
    ] = AUTO,
    sampling: options.Sampling,
    samples: options.SamplesFile = None,
    key: options.KeyName = None,
    limit: options.Limit = None,
    seed: options.Seed = 0,
    reading: options.ReadingExamples,
    model: options.Model,
    as_json: options.Json = False,
) -> None:
    """Find a direction from about 50 or more labelled questions."""
    from grm_rerank.direction.direction import why_precious
    from grm_rerank.files.storage import check_replaceable

    out = out.expanduser()
    options.check_not_an_input(out, [model.model, sampling.generator], *files, reading.labels, samples)
    check_replaceable(out, why_precious, force=force)
    options.check_not_a_part(samples, files)
    examples = reading.examples(files, kind, are_gold=make_errors)

    from grm_rerank.fit import api
    from grm_rerank.fit.labelled import sample_of

    examples = sample_of(examples, limit, seed)
    with progress_bars() as progress:
        direction = api.calibrate(
            model.scorer() or DEFAULT_MODEL,
            examples,
            method=cast(Any, method),
            layers=layer or None,
            kind=cast(Any, kind),
            signals=cast(Any, signal or "auto"),
            max_error=max_error,
            generator=sampling.writer(model, seed),
            n=sampling.n,
            stop_early=sampling.stop_early,
            key=options.named_key(key),
            samples=samples,
            seed=seed,
            device=model.device,
            dtype=model.dtype,
            description=f"{len(examples)} examples from {', '.join(file.absolute().name for file in files):.200}",
            progress=progress,
            make_errors=make_errors,
            start_from=None if start_from == "nothing" else start_from,
        )
    direction.save(out, force=force)
    show_direction(direction, as_json)
    say(f"Saved {out}")


def evaluate(
    files: options.Examples,
    *,
    baselines: Annotated[
        str | None,
        typer.Option(
            help="The baselines to run: none, or a list such as chance,longest. "
            "The logprob and lettered baselines need the whole model.  "
            "[default: all that apply]"
        ),
    ] = None,
    baseline: Annotated[
        str | None,
        typer.Option(metavar="COLUMN", help="A column of your own predictions or scores, to compare with."),
    ] = None,
    report: Annotated[Path | None, typer.Option(help="Also write a self-contained HTML page here.")] = None,
    force: options.Force = False,
    kind: options.KindName = None,
    limit: options.Limit = None,
    seed: options.Seed = 0,
    sampling: options.Sampling,
    samples: options.SamplesFile = None,
    key: options.KeyName = None,
    reading: options.ReadingExamples,
    scoring: options.Scoring,
    as_json: options.Json = False,
) -> None:
    """Measure how well grm-rerank does on your labelled questions, against simpler baselines."""
    options.check_not_a_part(samples, files)
    if baseline:
        reading = replace(reading, column=[*(reading.column or []), f"baseline={baseline}"])
    examples = reading.examples(files, kind)
    if report:
        from grm_rerank.evaluation.report import why_precious
        from grm_rerank.files.storage import check_replaceable

        report = report.expanduser()
        inputs = (*files, reading.labels, samples, scoring.direction)
        options.check_not_an_input(report, [scoring.model, sampling.generator], *inputs)
        check_replaceable(report, why_precious, force=force)
        import_module("grm_rerank.evaluation.plots")  # Report a missing extra before the run.
    names = (
        None
        if baselines is None
        else [name for name in baselines.replace(",", " ").split() if name != "none"]
    )

    from grm_rerank import evaluation
    from grm_rerank.evaluation.report import heading, report_tables

    with progress_bars() as progress:
        found = evaluation.evaluate(
            scoring.reranker(progress),
            examples,
            baselines=names,
            kind=cast(Any, kind),
            limit=limit,
            seed=seed,
            key=options.named_key(key),
            generator=sampling.writer(scoring, seed),
            n=sampling.n,
            stop_early=sampling.stop_early,
            samples=samples,
            progress=progress,
        )
    if as_json:
        typer.echo(found.model_dump_json())
    else:
        typer.echo(one_line(heading(found)))
        for table in report_tables(found):
            show_table(table)
        typer.secho(f"\n{found.verdict}", bold=True)
    if report:
        found.save_html(report, force=force)
        say(f"Saved {report}")
