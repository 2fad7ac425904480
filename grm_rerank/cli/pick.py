"""`pick`, `answer`, `check` and `batch`: the commands that judge a question, or a file of them."""

import json
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from grm_rerank.cli import options
from grm_rerank.cli.output import one_line, progress_bars, say, show_rows
from grm_rerank.errors import DirectionError, InputError
from grm_rerank.records.defaults import CONTEXT_CACHE_GB, GATE_THRESHOLD, MAX_TEXT_CHARACTERS, OutputFormat

if TYPE_CHECKING:
    from grm_rerank.records.picks import Pick

ABSTAINED = 3

_UNCHECKED = {"none": "no claim", "advice": "advice", "refusal": "refusal"}


def pick(
    question: str,
    candidates: Annotated[list[str] | None, typer.Argument(metavar="CANDIDATE...")] = None,
    *,
    context: options.Context = None,
    threshold: options.Threshold = None,
    key: options.KeyName = None,
    scoring: options.Scoring,
    as_json: options.Json = False,
) -> None:
    """Pick the right answer among candidates."""
    from grm_rerank.records.queries import Query

    query = Query(question=question, candidates=candidates or [], context=context)
    terms = _terms(scoring, context, threshold, key)
    with progress_bars() as progress:
        outcome = scoring.reranker(progress).pick(question, query.candidates, **terms)
    _finish(outcome, as_json, _show_ranking)


def answer(
    question: str,
    *,
    context: options.Context = None,
    threshold: options.Threshold = None,
    key: options.KeyName = None,
    sampling: options.Sampling,
    seed: Annotated[int | None, typer.Option(help="The seed for sampling.")] = None,
    scoring: options.Scoring,
    as_json: options.Json = False,
) -> None:
    """Sample answers to a question, and pick the best."""
    from grm_rerank.generators.embedded import resolved
    from grm_rerank.records.queries import Prompt

    Prompt(question=question, context=context)
    terms, writer = _terms(scoring, context, threshold, key), sampling.writer(scoring, seed)
    with progress_bars() as progress:
        reranker = scoring.reranker(progress)
        writer = resolved(writer, reranker.pipeline.reader.backend)
        outcome = reranker.answer(question, writer, n=sampling.n, stop_early=sampling.stop_early, **terms)
    _finish(outcome, as_json, _show_ranking)


def _terms(
    scoring: options.Scoring, context: Any, threshold: float | None, key: str | None
) -> dict[str, Any]:
    """Check and gather the options now, so that bad input fails before a model is loaded."""
    from grm_rerank.records.base import checked_threshold

    checked = {"threshold": checked_threshold(threshold), "key": options.named_key(key)}
    return checked | {"context": context, "task": scoring.task}


def _finish(outcome: "Pick", as_json: bool, show: Callable[["Pick"], None]) -> None:
    if as_json:
        typer.echo(outcome.model_dump_json())
    else:
        show(outcome)
    if outcome.abstained:
        raise typer.Exit(ABSTAINED)


def _show_ranking(outcome: "Pick") -> None:
    if outcome.answer is not None:
        typer.secho(one_line(outcome.answer.strip()), bold=True)
    elif outcome.reason == "low_confidence":
        typer.echo(f"Abstained: confidence {outcome.confidence:.3f} is below {outcome.threshold:g}.")
    elif outcome.reason == "uncertified":
        typer.echo(f"Abstained: {outcome.notice}.")
    elif outcome.reason in ("refusal", "no_claim"):
        typer.echo("Abstained: most of the candidates decline to answer, or claim nothing.")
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


def check(
    texts: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[QUESTION] [ANSWER]",
            help="Leave out the question if you give --messages, and the answer if you give --call.",
            show_default=False,
        ),
    ] = None,
    *,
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
        typer.Option(
            help=f"Fail below this confidence, from 0 to 1.  [default: the direction's own, or {GATE_THRESHOLD}]"
        ),
    ] = None,
    unsupported: options.Unsupported = "refuse",
    min_relevance: Annotated[
        float | None,
        typer.Option(min=0, max=1, help="Fail an answer whose relevance to the question is below this."),
    ] = None,
    strict_citations: Annotated[
        bool, typer.Option("--strict-citations", help="Fail a sentence that cites the wrong passage.")
    ] = False,
    scoring: options.Scoring,
    as_json: options.Json = False,
) -> None:
    """Check an answer against its passages, or a call against its conversation, and mark what is not backed."""
    from grm_rerank.judge.route import answer_query, call_query
    from grm_rerank.records.base import checked_threshold
    from grm_rerank.records.queries import Prompt

    given = list(texts or ())
    if len(given) != (messages is None) + (call is None):
        raise InputError("give a QUESTION or --messages, and then an ANSWER or --call")
    if call is not None and (min_relevance is not None or strict_citations or unsupported != "refuse"):
        raise InputError(
            "--min-relevance, --strict-citations and --unsupported are for an ANSWER, not for --call"
        )
    question = _json_in(messages, "messages") if messages else given[0]
    offered = _json_in(tools, "tools") if tools else None
    passages = [*(context or []), *map(_read, context_file or [])] or None
    prompt = Prompt(question=question, context=passages, tools=offered)
    # Bad input fails now, and not after the model has loaded.
    answer_query(prompt, given[-1]) if call is None else call_query(prompt, call)
    threshold = checked_threshold(threshold)
    with progress_bars() as progress:
        reranker = scoring.reranker(progress)
        terms: dict[str, Any] = {"context": passages, "tools": offered, "threshold": threshold}
        if call is not None:
            verdict = reranker.check_call(question, call, **terms)
        else:
            terms |= {"min_relevance": min_relevance, "strict_citations": strict_citations}
            verdict = reranker.check(question, given[-1], unsupported=unsupported, **terms)
    _finish(verdict, as_json, _show_sentences)


def _read(path: Path) -> str:
    from grm_rerank.files.text_files import open_text

    try:
        with open_text(path.expanduser()) as file:
            return file.read(MAX_TEXT_CHARACTERS + 1)  # The extra character lets a query report the limit.
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}") from None


def _json_in(path: Path, name: str) -> Any:
    """Read a list from a JSON file. It may be the field `name` of a request or of an MCP server's reply."""
    if len(text := _read(path)) > MAX_TEXT_CHARACTERS:
        raise InputError(f"{path}: is over the limit of {MAX_TEXT_CHARACTERS:,} characters")
    try:
        value = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: is not JSON: {error}") from None
    if not isinstance(found := value.get(name) if isinstance(value, dict) else value, list):
        raise InputError(f"{path}: holds no list of {name}")
    return found


def _show_sentences(verdict: "Pick") -> None:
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


def batch(
    inputs: Annotated[
        list[Path],
        typer.Argument(metavar="IN...", help="Questions with their candidates: files, or a folder."),
    ],
    out: Annotated[
        Path, typer.Argument(metavar="OUT", help="A .jsonl, .json, .csv, .tsv, .xlsx or .parquet file.")
    ],
    *,
    threshold: options.Threshold = None,
    key: options.KeyName = None,
    unsupported: options.Unsupported = "refuse",
    out_format: Annotated[
        OutputFormat | None, typer.Option("--format", help="OUT's format.  [default: from its suffix]")
    ] = None,
    accept_new_scores: Annotated[
        bool,
        typer.Option(
            "--accept-new-scores",
            help="Resume a batch, even if the remaining rows would be scored on another scale.",
        ),
    ] = False,
    context_cache_gb: options.ContextCache = CONTEXT_CACHE_GB,
    reading: options.ReadingQueries,
    scoring: options.Scoring,
    as_json: options.Json = False,
) -> None:
    """Pick for every row of a file. If it is stopped, run the same command to resume."""
    from grm_rerank.batch.journal import Output, has_content
    from grm_rerank.batch.tables import Table, check_fits
    from grm_rerank.files.queries import scan_queries
    from grm_rerank.files.sources import files_of
    from grm_rerank.records.base import checked_threshold

    output = Output.named(out.expanduser(), out_format)
    for path in output.files:
        options.check_not_an_input(path, [scoring.model], *inputs, reading.labels, scoring.direction)
    source, how = files_of(inputs), reading.arguments()
    threshold, chosen_key = checked_threshold(threshold), options.named_key(key)
    # Counting gives the progress bar its length, and finds any fault in the whole file before work begins.
    total = sum(1 for _ in scan_queries(source, **how, joining="never", announce=True))
    check_fits(Table(source, how["columns"], how["sheet"]), output)

    from grm_rerank.batch.record import begun_number_type, check_default_model
    from grm_rerank.batch.run import Batch
    from grm_rerank.judge.route import Terms

    with output.held(), progress_bars() as bar:
        if has_content(output.journal) and not (scoring.scorer_url or accept_new_scores):
            if not (scoring.model or scoring.direction):
                check_default_model(output.record)
            if scoring.dtype == "auto":
                scoring = replace(scoring, dtype=begun_number_type(output.record, scoring.device))
        try:
            pipeline = scoring.reranker(bar, context_cache_gb).pipeline
        except DirectionError as error:
            if not has_content(output.journal):
                raise
            advice = (
                f"To finish {out} with another direction, name it with --task or --direction, "
                "and give --accept-new-scores"
            )
            raise DirectionError(f"{error}. {advice}") from None
        terms = Terms(threshold=threshold, key=chosen_key)
        work = Batch(pipeline, terms, source, output, reading.joining, unsupported, accept_new_scores, **how)
        tally = work.run(lambda done: bar("picking", done, total))
    if as_json:
        typer.echo(json.dumps(tally._asdict()))
    if tally.errors:
        raise InputError(f"{tally.errors} of {tally.rows} rows were bad; {out} has each one's error")
    say(f"{out} has all {tally.rows} rows")
