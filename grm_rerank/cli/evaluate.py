"""`evaluate`."""

from importlib import import_module
from pathlib import Path
from typing import Annotated, Any, cast

import typer

from grm_rerank.cli import options
from grm_rerank.cli.output import one_line, progress_bars, say, show_table
from grm_rerank.records.defaults import MAX_TOKENS, SHORT_ANSWERS, TEMPERATURE


def evaluate(
    files: options.Examples,
    model: options.Model = None,
    scorer_url: options.ScorerUrl = None,
    task: options.Task = None,
    direction: options.DirectionFile = None,
    baselines: Annotated[
        str | None,
        typer.Option(
            help="none, or a list such as chance,longest. The logprob ones and lettered need the whole model.  "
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
    n: options.Count = 8,
    stop_early: options.StopEarly = False,
    generator: options.GeneratorName = None,
    base_url: options.BaseUrl = None,
    vllm: options.Vllm = False,
    temperature: options.Temperature = TEMPERATURE,
    max_tokens: options.MaxTokens = MAX_TOKENS,
    system: options.System = SHORT_ANSWERS,
    samples: options.SamplesFile = None,
    key: options.KeyName = None,
    column: options.Columns = None,
    right: options.Right = None,
    labels: options.Labels = None,
    index_base: options.IndexBase = None,
    sheet: options.Sheet = None,
    device: options.Device = "auto",
    dtype: options.Dtype = "auto",
    as_json: options.Json = False,
) -> None:
    """Measure it on your questions, beside what you could do without it."""
    options.check_not_a_part(samples, files)
    column = [*(column or []), *([f"baseline={baseline}"] if baseline else [])]
    examples = options.read_examples(files, column, index_base, sheet, right, labels, kind)
    if report:
        from grm_rerank.evaluation.report import why_precious
        from grm_rerank.files.storage import check_replaceable

        report = report.expanduser()
        options.check_not_an_input(report, [model, generator], *files, labels, samples, direction)
        check_replaceable(report, why_precious, force=force)
        import_module("grm_rerank.evaluation.plots")  # A missing extra should not show only after the run.
    names = (
        None
        if baselines is None
        else [name for name in baselines.replace(",", " ").split() if name != "none"]
    )

    from grm_rerank import evaluation
    from grm_rerank.evaluation.tables import heading, report_tables

    with progress_bars() as progress:
        reranker = options.open_reranker(
            options.scorer(model, scorer_url), task, direction, device, dtype, progress
        )
        found = evaluation.evaluate(
            reranker,
            examples,
            baselines=names,
            kind=cast(Any, kind),
            limit=limit,
            seed=seed,
            key=options.named_key(key),
            generator=options.open_generator(
                generator,
                base_url,
                vllm,
                device,
                dtype,
                temperature=temperature,
                max_tokens=max_tokens,
                system=system,
                seed=seed,
            ),
            n=n,
            stop_early=stop_early,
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
