"""`calibrate`."""

from pathlib import Path
from typing import Annotated, Any, cast

import typer

from grm_rerank.cli import options
from grm_rerank.cli.directions import show_direction
from grm_rerank.cli.output import progress_bars, say
from grm_rerank.records.defaults import AUTO, DEFAULT_MODEL, MAX_TOKENS, SHORT_ANSWERS, TEMPERATURE


def calibrate(
    files: options.Examples,
    out: Annotated[Path, typer.Option("--out", "-o", help="The direction file.")] = Path(
        "direction.safetensors"
    ),
    force: options.Force = False,
    model: options.Model = None,
    scorer_url: options.ScorerUrl = None,
    method: Annotated[str, typer.Option(help="whitened or paper.")] = "whitened",
    layer: Annotated[
        list[int] | None, typer.Option(help="A hidden_states index. Repeat it for more.")
    ] = None,
    kind: options.KindName = None,
    signal: Annotated[
        list[str] | None,
        typer.Option(
            help="auto (the default), consensus, votes, overlap, listed, logprob or lettered. Repeat it."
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
    limit: options.Limit = None,
    seed: options.Seed = 0,
    column: options.Columns = None,
    right: options.Right = None,
    labels: options.Labels = None,
    index_base: options.IndexBase = None,
    sheet: options.Sheet = None,
    device: options.Device = "auto",
    dtype: options.Dtype = "auto",
    as_json: options.Json = False,
) -> None:
    """Find a direction from about 50 labelled questions, or more."""
    from grm_rerank.direction.direction import why_precious
    from grm_rerank.files.storage import check_replaceable

    out = out.expanduser()
    options.check_not_an_input(out, [model, generator], *files, labels, samples)
    check_replaceable(out, why_precious, force=force)
    options.check_not_a_part(samples, files)
    examples = options.read_examples(
        files, column, index_base, sheet, right, labels, kind, are_gold=make_errors
    )

    from grm_rerank.fit import api
    from grm_rerank.fit.labelled import sample_of

    examples = sample_of(examples, limit, seed)
    with progress_bars() as progress:
        direction = api.calibrate(
            options.scorer(model, scorer_url) or DEFAULT_MODEL,
            examples,
            method=cast(Any, method),
            layers=layer or None,
            kind=cast(Any, kind),
            signals=cast(Any, signal or "auto"),
            max_error=max_error,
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
            key=options.named_key(key),
            samples=samples,
            seed=seed,
            device=device,
            dtype=dtype,
            description=f"{len(examples)} examples from {', '.join(file.absolute().name for file in files):.200}",
            progress=progress,
            make_errors=make_errors,
            start_from=None if start_from == "nothing" else start_from,
        )
    direction.save(out, force=force)
    show_direction(direction, as_json)
    say(f"Saved {out}")
