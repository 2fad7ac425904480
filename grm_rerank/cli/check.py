"""`check`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from grm_rerank.cli import options
from grm_rerank.cli.output import one_line, progress_bars
from grm_rerank.cli.pick import ABSTAINED
from grm_rerank.errors import InputError
from grm_rerank.records.defaults import GATE_THRESHOLD
from grm_rerank.records.limits import MAX_TEXT_CHARACTERS

if TYPE_CHECKING:
    from grm_rerank.records.picks import Pick

_UNCHECKED = {"none": "no claim", "advice": "advice", "refusal": "refusal"}


def check(
    question: str,
    answer: str,
    context: options.Context = None,
    context_file: Annotated[
        list[Path] | None, typer.Option(help="A text file that holds a passage. Repeat it for more.")
    ] = None,
    threshold: Annotated[
        float | None,
        typer.Option(help=f"From 0 to 1.  [default: the direction's own, or {GATE_THRESHOLD}]"),
    ] = None,
    unsupported: options.Unsupported = "refuse",
    min_relevance: Annotated[
        float | None,
        typer.Option(min=0, max=1, help="Fail an answer that is less likely to address the question."),
    ] = None,
    strict_citations: Annotated[
        bool, typer.Option("--strict-citations", help="Fail a sentence that cites the wrong passage.")
    ] = False,
    model: options.Model = None,
    scorer_url: options.ScorerUrl = None,
    task: options.Task = None,
    direction: options.DirectionFile = None,
    device: options.Device = "auto",
    dtype: options.Dtype = "auto",
    as_json: options.Json = False,
) -> None:
    """Check an answer against its passages, and mark the sentences that they do not back."""
    from grm_rerank.records.base import checked_threshold
    from grm_rerank.records.queries import Query

    passages = [*(context or []), *map(_read, context_file or [])] or None
    Query(question=question, candidates=[answer], context=passages)
    threshold = checked_threshold(threshold)
    with progress_bars() as progress:
        reranker = options.open_reranker(
            options.scorer(model, scorer_url), task, direction, device, dtype, progress
        )
        verdict = reranker.check(
            question,
            answer,
            context=passages,
            threshold=threshold,
            unsupported=unsupported,
            min_relevance=min_relevance,
            strict_citations=strict_citations,
        )
    if as_json:
        typer.echo(verdict.model_dump_json())
    else:
        _show(verdict)
    if verdict.abstained:
        raise typer.Exit(ABSTAINED)


def _read(path: Path) -> str:
    from grm_rerank.files.text_files import open_text

    try:
        with open_text(path.expanduser()) as file:
            return file.read(MAX_TEXT_CHARACTERS + 1)  # One more than a query takes, so that it says so.
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}") from None


def _show(verdict: "Pick") -> None:
    for sentence in verdict.sentences:
        mark = "ok" if sentence.supported else "UNSUPPORTED"
        mark = f"{mark:<11}  {sentence.probability:.2f}"
        line = f"{_UNCHECKED.get(sentence.kind, mark):<17}  {one_line(sentence.label + sentence.text)}"
        if sentence.derived:
            line += "  (worked out)"
        if sentence.supported and sentence.passage is not None:
            line += f"  (passage {sentence.passage + 1})"
        if sentence.supported and sentence.citation_supported is False:
            line += "  (its citation is wrong)"
        typer.secho(line, fg=None if sentence.supported else "red")
        if words := [each.text for each in sentence.suspects if each.text != sentence.text]:
            typer.echo(f"{'  in doubt:':<17}  {one_line(' … '.join(words))}")
        if not sentence.supported and (evidence := sentence.evidence):
            source = "the chat" if evidence.passage is None else f"passage {evidence.passage + 1}"
            typer.echo(f"{f'  {source}:':<17}  {one_line(evidence.text)}")
    if verdict.sentences:
        typer.echo()
    if verdict.reason == "refusal":
        outcome = "Failed: it declines to answer."
    elif verdict.reason == "no_claim":
        outcome = "Failed: it has no backed claim."
    elif verdict.reason == "no_candidate":
        outcome = "Failed: the answer is blank."
    elif verdict.reason == "irrelevant":
        outcome = f"Failed: its relevance to the question is {verdict.relevance:.2f}."
    elif verdict.reason == "wrong_citation":
        outcome = "Failed: a citation is wrong."
    elif verdict.reason == "uncertified":
        outcome = f"Failed: {verdict.notice}."
    elif verdict and not all(sentence.supported for sentence in verdict.sentences):
        outcome = f"Passed in part: {one_line(verdict.answer or '')}"
    else:
        outcome = "Passed" if verdict else "Failed"
        outcome += f": confidence {verdict.confidence:.2f}, threshold {verdict.threshold:g}."
    typer.secho(outcome, bold=True)
