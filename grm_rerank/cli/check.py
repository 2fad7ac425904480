"""`check`."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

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
    texts: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[QUESTION] [ANSWER]", help="--messages and --call take their places.", show_default=False
        ),
    ] = None,
    messages: Annotated[
        Path | None, typer.Option(help="A JSON file that holds the conversation so far.")
    ] = None,
    call: Annotated[
        str | None, typer.Option(help="An agent's next tool call, as JSON or in its model's markup.")
    ] = None,
    tools: Annotated[Path | None, typer.Option(help="A JSON file that holds the agent's tools.")] = None,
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
    """Check an answer against its passages, or a call against its conversation, and mark what is not backed."""
    from grm_rerank.judge.calls import answer_query, call_query
    from grm_rerank.records.base import checked_threshold
    from grm_rerank.records.queries import Prompt

    given = list(texts or ())
    if len(given) != (messages is None) + (call is None):
        raise InputError("give a QUESTION or --messages, and then an ANSWER or --call")
    question = _json_in(messages, "messages") if messages else given[0]
    offered = _json_in(tools, "tools") if tools else None
    passages = [*(context or []), *map(_read, context_file or [])] or None
    prompt = Prompt(question=question, context=passages, tools=offered)
    # Bad input fails now, and not after the model has loaded.
    answer_query(prompt, given[-1]) if call is None else call_query(prompt, call)
    threshold = checked_threshold(threshold)
    with progress_bars() as progress:
        reranker = options.open_reranker(
            options.scorer(model, scorer_url), task, direction, device, dtype, progress
        )
        terms: dict[str, Any] = {"context": passages, "tools": offered, "threshold": threshold}
        if call is not None:
            verdict = reranker.check_call(question, call, **terms)
        else:
            terms |= {"min_relevance": min_relevance, "strict_citations": strict_citations}
            verdict = reranker.check(question, given[-1], unsupported=unsupported, **terms)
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


def _json_in(path: Path, name: str) -> Any:
    """The list, which may be a field of a request or of an MCP server's reply."""
    if len(text := _read(path)) > MAX_TEXT_CHARACTERS:
        raise InputError(f"{path}: is over the limit of {MAX_TEXT_CHARACTERS:,} characters")
    try:
        value = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: is not JSON: {error}") from None
    if not isinstance(found := value.get(name) if isinstance(value, dict) else value, list):
        raise InputError(f"{path}: holds no list of {name}")
    return found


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
    elif verdict.reason == "invalid_call":
        outcome = f"Failed: {one_line(' '.join((verdict.feedback or '').splitlines()[:-1]))}"
    elif verdict.reason == "uncertified":
        outcome = f"Failed: {verdict.notice}."
    elif verdict and not all(sentence.supported for sentence in verdict.sentences):
        outcome = f"Passed in part: {one_line(verdict.answer or '')}"
    else:
        outcome = "Passed" if verdict else "Failed"
        outcome += f": confidence {verdict.confidence:.2f}, threshold {verdict.threshold:g}."
    typer.secho(outcome, bold=True)
