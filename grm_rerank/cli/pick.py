"""`pick` and `answer`."""

from typing import TYPE_CHECKING, Annotated

import typer

from grm_rerank.cli import options
from grm_rerank.cli.output import one_line, progress_bars, show_rows
from grm_rerank.records.defaults import MAX_TOKENS, SHORT_ANSWERS, TEMPERATURE

if TYPE_CHECKING:
    from grm_rerank.records.picks import Pick

ABSTAINED = 3


def pick(
    question: str,
    candidates: Annotated[list[str] | None, typer.Argument(metavar="CANDIDATE...")] = None,
    model: options.Model = None,
    scorer_url: options.ScorerUrl = None,
    task: options.Task = None,
    direction: options.DirectionFile = None,
    context: options.Context = None,
    threshold: options.Threshold = None,
    key: options.KeyName = None,
    device: options.Device = "auto",
    dtype: options.Dtype = "auto",
    as_json: options.Json = False,
) -> None:
    """Pick the right answer among candidates."""
    from grm_rerank.records.base import checked_threshold
    from grm_rerank.records.queries import Query

    # Bad input should not have to wait for a model to load.
    query = Query(question=question, candidates=candidates or [], context=context)
    threshold, chosen_key = checked_threshold(threshold), options.named_key(key)
    with progress_bars() as progress:
        reranker = options.open_reranker(
            options.scorer(model, scorer_url), task, direction, device, dtype, progress
        )
        outcome = reranker.pick(
            question, query.candidates, context=context, threshold=threshold, key=chosen_key, task=task
        )
    _finish(outcome, as_json)


def answer(
    question: str,
    n: options.Count = 8,
    stop_early: options.StopEarly = False,
    generator: options.GeneratorName = None,
    base_url: options.BaseUrl = None,
    vllm: options.Vllm = False,
    temperature: options.Temperature = TEMPERATURE,
    max_tokens: options.MaxTokens = MAX_TOKENS,
    system: options.System = SHORT_ANSWERS,
    seed: Annotated[int | None, typer.Option(help="For sampling.")] = None,
    model: options.Model = None,
    scorer_url: options.ScorerUrl = None,
    task: options.Task = None,
    direction: options.DirectionFile = None,
    context: options.Context = None,
    threshold: options.Threshold = None,
    key: options.KeyName = None,
    device: options.Device = "auto",
    dtype: options.Dtype = "auto",
    as_json: options.Json = False,
) -> None:
    """Sample answers to a question, and pick the best."""
    from grm_rerank.records.base import checked_threshold
    from grm_rerank.records.queries import Prompt

    Prompt(question=question, context=context)
    threshold, chosen_key = checked_threshold(threshold), options.named_key(key)
    sampler = options.open_generator(
        generator,
        base_url,
        vllm,
        device,
        dtype,
        temperature=temperature,
        max_tokens=max_tokens,
        system=system,
        seed=seed,
    )

    from grm_rerank.generators.embedded import resolved

    with progress_bars() as progress:
        reranker = options.open_reranker(
            options.scorer(model, scorer_url), task, direction, device, dtype, progress
        )
        sampler = resolved(sampler, reranker.pipeline.reader.backend)
        outcome = reranker.answer(
            question,
            sampler,
            n=n,
            context=context,
            threshold=threshold,
            key=chosen_key,
            task=task,
            stop_early=stop_early,
        )
    _finish(outcome, as_json)


def _finish(outcome: "Pick", as_json: bool) -> None:
    if as_json:
        typer.echo(outcome.model_dump_json())
    else:
        _show(outcome)
    if outcome.abstained:
        raise typer.Exit(ABSTAINED)


def _show(outcome: "Pick") -> None:
    if outcome.answer is not None:
        typer.secho(one_line(outcome.answer.strip()), bold=True)
    elif outcome.reason == "low_confidence":
        typer.echo(f"Abstained: confidence {outcome.confidence:.3f} is below {outcome.threshold:g}.")
    elif outcome.reason == "uncertified":
        typer.echo(f"Abstained: {outcome.notice}.")
    elif outcome.reason in ("refusal", "no_claim"):
        typer.echo("Abstained: every candidate declines to answer, or claims nothing.")
        return
    elif outcome.ranking:
        typer.echo("Abstained: most likely none of the options is right.")
    else:
        typer.echo("Abstained: every candidate was blank or unusable.")
        return
    typer.echo()
    show_rows(
        ["probability", "score", "votes", "candidate"],
        [
            [f"{each.probability:.2f}", f"{each.score:+.3f}", str(each.votes), each.text.strip()]
            for each in outcome.ranking
        ],
    )
    if outcome.too_long:
        typer.echo(f"{len(outcome.too_long)} of the candidates lost for being too long for the model.")
    if outcome.truncated:
        typer.echo("The context was trimmed to fit the model.")
