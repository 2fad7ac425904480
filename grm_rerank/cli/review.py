"""`review`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from grm_rerank.cli import options
from grm_rerank.cli.output import say
from grm_rerank.errors import InputError


def review(
    logs: Annotated[
        list[Path],
        typer.Argument(
            metavar="LOG...", help="Answers to look at: what `batch` reads or writes, or a `serve --log`."
        ),
    ],
    model: options.Model = None,
    scorer_url: options.ScorerUrl = None,
    task: options.Task = None,
    direction: options.DirectionFile = None,
    threshold: options.Threshold = None,
    marks: Annotated[
        Path | None, typer.Option(help="Where the marks are kept.  [default: LOG.marks]")
    ] = None,
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes a free one.")] = 0,
    browser: Annotated[bool, typer.Option(help="Open the page, when run in a terminal.")] = True,
    join_rows: options.JoinRows = None,
    column: options.Columns = None,
    labels: options.Labels = None,
    sheet: options.Sheet = None,
    device: options.Device = "auto",
    dtype: options.Dtype = "auto",
) -> None:
    """Look at a gate's verdicts on your own answers, mark them, choose a threshold and save the gate."""
    import secrets
    import threading
    from functools import partial

    from grm_rerank.files.logs import older_logs
    from grm_rerank.files.queries import scan_queries
    from grm_rerank.files.sources import files_of
    from grm_rerank.files.storage import check_writable, locked
    from grm_rerank.records.base import checked_threshold
    from grm_rerank.review.app import review_app
    from grm_rerank.review.marks import Marks
    from grm_rerank.review.session import Review
    from grm_rerank.server import bind, run
    from grm_rerank.server.worker import THREAD_NAME

    def source() -> list[Path]:
        """With the files into which a log has been rotated."""
        files = files_of(logs)
        older = [each for log in files for each in older_logs(log) if each.exists() and each not in files]
        return older + files

    first = logs[0].expanduser().resolve()
    kept = (marks or first.with_name(f"{first.name}.marks")).expanduser().resolve()
    if kept.suffix != ".marks":
        raise InputError("the name for --marks must end in .marks")
    scan = partial(
        scan_queries,
        columns=options.column_names(column),
        sheet=sheet,
        labels=options.labels_in(labels),
        joining=options.joining(join_rows) or "if_named",
        announce=True,
    )
    scorer, token = options.scorer(model, scorer_url), secrets.token_urlsafe(24)
    check_writable(kept)
    with locked(kept, "another review has it open"), bind("127.0.0.1", port) as listener:
        session = Review(source, scan, Marks(kept), checked_threshold(threshold))
        load = partial(options.open_reranker, scorer, task, direction, device, dtype)
        threading.Thread(target=session.work, args=[load], name=THREAD_NAME, daemon=True).start()
        address = f"http://127.0.0.1:{listener.getsockname()[1]}/{token}/"
        say(f"Marks are kept in {kept}. Press Ctrl+C when you are done.")
        typer.echo(address)
        if browser and sys.stderr.isatty():
            typer.launch(address)
        given = {
            "model": model,
            "scorer_url": scorer_url,
            "task": task,
            "direction": direction,
            "dtype": dtype,
        }
        flags = {name: each for name, each in given.items() if each and each != "auto"}
        run(review_app(session, token, flags), listener, grace=1, on_exit=session.close)
