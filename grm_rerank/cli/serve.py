"""`serve` and `review`: the commands that listen on a port."""

import os
import secrets
import sys
import threading
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer
from typer import Option

from grm_rerank.cli import options
from grm_rerank.cli.output import progress_bars, say
from grm_rerank.errors import DirectionError, InputError, ModelError
from grm_rerank.records.defaults import CONTEXT_CACHE_GB, MAX_RETRIES, ServerSettings, Unsupported

if TYPE_CHECKING:
    from grm_rerank.fit.finding import Progress
    from grm_rerank.reranker import Reranker

_USUAL = ServerSettings()


def serve(
    *,
    host: Annotated[str, Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, help="The port to listen on. 0 takes a free one.")] = 8080,
    allow_host: Annotated[
        list[str] | None,
        Option(help="Also accept this host name on loopback, when the server has no API key."),
    ] = None,
    threshold: options.Threshold = None,
    forbid_lower_threshold: Annotated[
        bool, Option("--forbid-lower-threshold", help="Let a request raise the threshold, but not lower it.")
    ] = False,
    key: options.KeyName = None,
    upstream: Annotated[
        str | None, Option(help="An OpenAI-compatible base URL to sample chat answers from.")
    ] = None,
    n: options.Count = _USUAL.n,
    stop_early: options.StopEarly = False,
    max_n: Annotated[
        int, Option(min=1, max=1000, help="The most samples that a request may ask for.")
    ] = _USUAL.max_n,
    upstream_timeout: Annotated[
        float, Option(min=0, help="Seconds to wait for all of a request's samples.")
    ] = _USUAL.upstream_timeout,
    refusal: Annotated[
        str, Option(help="The text that a chat client gets in place of a failed answer.")
    ] = _USUAL.refusal,
    unsupported: Annotated[
        Unsupported,
        Option(
            help="What to do with an answer that fails: refuse it whole, drop its unsupported sentences, stop at the "
            "first one, retry from there, or change nothing and only flag it afterwards."
        ),
    ] = _USUAL.unsupported,
    retries: Annotated[
        int, Option(min=0, max=MAX_RETRIES, help="The most retries for an answer or a call.")
    ] = _USUAL.retries,
    thinking: Annotated[
        bool | None,
        Option(
            "--thinking/--no-thinking",
            help="Say whether the upstream's text begins with reasoning. If you do not, answers are held whole.",
        ),
    ] = None,
    include_rejected: Annotated[
        bool, Option("--include-rejected", help="Show chat clients the text that was held back.")
    ] = False,
    second_opinion: Annotated[
        bool,
        Option(
            "--second-opinion",
            help="Ask the upstream about claims that are worked out, or near the threshold.",
        ),
    ] = False,
    check_calls: Annotated[
        bool, Option("--check-calls", help="Check each tool call before the client gets it.")
    ] = False,
    on_fail: Annotated[
        Literal["retry", "flag"],
        Option(help="If a call fails its check, have the upstream try again, or only flag the call."),
    ] = _USUAL.on_fail,
    guarded_tool: Annotated[
        list[str] | None, Option(help="Check the calls of only this tool. Repeat it for more.")
    ] = None,
    skip_read_only: Annotated[
        bool, Option("--skip-read-only", help="Do not check the calls of a tool that has MCP's readOnlyHint.")
    ] = False,
    log: Annotated[
        Path | None,
        Option(help="Append each conversation and its verdict to this .jsonl file, for `review`."),
    ] = None,
    log_megabytes: Annotated[
        float, Option(min=0.001, help="The size at which the log is rotated.")
    ] = _USUAL.log_megabytes,
    max_requests: Annotated[
        int, Option(min=1, help="The most requests to hold at once. More get 429.")
    ] = _USUAL.max_requests,
    max_held_bytes: Annotated[
        int, Option(min=1, help="The most bytes of requests to hold at once. More get 429.")
    ] = _USUAL.max_held_bytes,
    max_body_bytes: Annotated[
        int, Option(min=1, help="The largest request to take. A larger one gets 413.")
    ] = _USUAL.max_body_bytes,
    grace: Annotated[
        int, Option(min=0, help="Seconds to finish accepted requests after SIGTERM.")
    ] = _USUAL.grace,
    context_cache_gb: options.ContextCache = CONTEXT_CACHE_GB,
    scoring: options.Scoring,
) -> None:
    """Pick and check over HTTP, or gate a chat model as its proxy.

    With GRM_RERANK_API_KEY set, clients must send it as a bearer token. GRM_RERANK_UPSTREAM_API_KEY is sent upstream.
    """
    if n > max_n:
        raise InputError(f"--n is {n}, which is more than --max-n, {max_n}")
    if second_opinion and not upstream:
        raise InputError("--second-opinion needs --upstream, the model that gives the opinion")
    if check_calls and not upstream:
        raise InputError(
            "--check-calls needs --upstream, the model that makes the calls; /v1/check needs neither flag"
        )
    if not check_calls and (on_fail != _USUAL.on_fail or guarded_tool or skip_read_only):
        raise InputError("--on-fail, --guarded-tool and --skip-read-only need --check-calls")
    if forbid_lower_threshold and threshold is None and scoring.direction is None:
        raise InputError("--forbid-lower-threshold needs --threshold, or a direction that has one")

    from grm_rerank.backends.clients import checked_url
    from grm_rerank.chat.watching import Log
    from grm_rerank.records.base import checked_threshold
    from grm_rerank.server import bind, create_app, run

    settings = ServerSettings(
        threshold=checked_threshold(threshold),
        forbid_lower_threshold=forbid_lower_threshold,
        key=options.named_key(key),
        upstream=upstream and checked_url(upstream),
        n=n,
        stop_early=stop_early,
        max_n=max_n,
        upstream_timeout=upstream_timeout,
        refusal=refusal,
        unsupported=unsupported,
        retries=retries,
        thinking=thinking,
        include_rejected=include_rejected,
        second_opinion=second_opinion,
        check_calls=check_calls,
        on_fail=on_fail,
        guarded_tools=tuple(guarded_tool or ()),
        skip_read_only=skip_read_only,
        log=log,
        log_megabytes=log_megabytes,
        grace=grace,
        max_requests=max_requests,
        max_held_bytes=max_held_bytes,
        max_body_bytes=max_body_bytes,
        allowed_hosts=tuple(allow_host or ()),
        api_key=os.environ.get("GRM_RERANK_API_KEY"),
        upstream_api_key=os.environ.get("GRM_RERANK_UPSTREAM_API_KEY"),
    )
    # Report a log that cannot be written, or a port in use, before the model loads.
    if log:
        Log(log)
    with bind(host, port) as listener:
        with progress_bars() as progress:
            reranker = _scoring_upstream(settings, scoring, progress) or scoring.reranker(
                progress, context_cache_gb
            )
            reranker.pipeline.warm_up()
        app, (host, port) = create_app(reranker, settings), listener.getsockname()[:2]
        say(f"Serving on http://{f'[{host}]' if ':' in host else host}:{port}")
        run(app, listener, grace)


def _scoring_upstream(
    settings: ServerSettings, scoring: options.Scoring, progress: "Progress"
) -> "Reranker | None":
    """Score inside the upstream, if no model was named and it is a vLLM with our plugin that fits the direction."""
    from grm_rerank.backends.vllm.backend import RemoteEngine
    from grm_rerank.reranker import Reranker

    if not settings.upstream or (scoring.scorer(), scoring.device, scoring.dtype) != (None, "auto", "auto"):
        return None
    engine = RemoteEngine(
        settings.upstream, settings.upstream_api_key or "none"
    )  # The upstream must get no key but its own.
    try:
        engine.greet()
    except ModelError as error:
        say(f"The upstream cannot score answers, so a local model will. ({error})")
        return None
    try:
        reranker = Reranker.from_pretrained(
            engine, task=scoring.task, direction=scoring.direction, progress=progress
        )
    except DirectionError as error:
        say(f"Not scoring upstream: {error}")
        return None
    say(f"Scoring inside {engine.name}, with {reranker.pipeline.reader.model.name}")
    return reranker


def review(
    logs: Annotated[
        list[Path],
        typer.Argument(
            metavar="LOG...", help="Answers to look at: what `batch` reads or writes, or a `serve --log`."
        ),
    ],
    *,
    threshold: options.Threshold = None,
    marks: Annotated[
        Path | None, typer.Option(help="Where the marks are kept.  [default: LOG.marks]")
    ] = None,
    port: Annotated[
        int, typer.Option(min=0, max=65535, help="The port to listen on. 0 takes a free one.")
    ] = 0,
    browser: Annotated[bool, typer.Option(help="Open the page, when run in a terminal.")] = True,
    reading: options.ReadingQueries,
    scoring: options.Scoring,
) -> None:
    """Look at a gate's verdicts on your own answers, mark them, choose a threshold and save the gate."""
    from grm_rerank.files.logs import older_logs
    from grm_rerank.files.queries import scan_queries
    from grm_rerank.files.sources import files_of
    from grm_rerank.files.storage import check_writable, locked
    from grm_rerank.records.base import checked_threshold
    from grm_rerank.review.app import review_app
    from grm_rerank.review.marks import Marks
    from grm_rerank.review.session import Review
    from grm_rerank.server import bind, run
    from grm_rerank.server.scorer import THREAD_NAME

    def source() -> list[Path]:
        """List the logs, with their older, rotated files first."""
        files = files_of(logs)
        older = [each for log in files for each in older_logs(log) if each.exists() and each not in files]
        return older + files

    first = logs[0].expanduser().resolve()
    kept = (marks or first.with_name(f"{first.name}.marks")).expanduser().resolve()
    if kept.suffix != ".marks":
        raise InputError("the name for --marks must end in .marks")
    scan = partial(scan_queries, **reading.arguments(), joining=reading.joining or "if_named", announce=True)
    token = secrets.token_urlsafe(24)
    scoring.scorer()  # A wrong choice of scorer fails now, and not on the page.
    check_writable(kept)
    with locked(kept, "another review has it open"), bind("127.0.0.1", port) as listener:
        session = Review(source, scan, Marks(kept), checked_threshold(threshold))
        threading.Thread(target=session.work, args=[scoring.reranker], name=THREAD_NAME, daemon=True).start()
        address = f"http://127.0.0.1:{listener.getsockname()[1]}/{token}/"
        say(f"Marks are kept in {kept}. Press Ctrl+C when you are done.")
        typer.echo(address)
        if browser and sys.stderr.isatty():
            typer.launch(address)
        flags = {
            name: each for name, each in vars(scoring).items() if each and each != "auto" and name != "device"
        }
        run(review_app(session, token, flags), listener, grace=1, on_exit=session.close)
