"""The `grm-rerank` command. Each subcommand imports the library only when it runs, so `--help` is quick."""

import io
import logging
import sys
import warnings
from collections.abc import Sequence
from typing import Annotated

import typer

from grm_rerank.cli import calibrate, directions, pick, serve
from grm_rerank.cli.options import with_groups
from grm_rerank.cli.output import say
from grm_rerank.errors import GrmError, InputError

app = typer.Typer(
    help="Pick the right answer among a language model's candidates, or abstain.",
    epilog="Exit status: 0 done, 1 failed, 2 wrong usage or input, 3 abstained.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (
    pick.pick,
    pick.check,
    pick.answer,
    pick.batch,
    serve.review,
    calibrate.calibrate,
    calibrate.evaluate,
    serve.serve,
):
    app.command()(with_groups(command))
app.add_typer(directions.app, name="directions")


def _show_version(is_asked: bool) -> None:
    if is_asked:
        from importlib.metadata import version

        typer.echo(version("grm-rerank"))
        raise typer.Exit


@app.callback()
def _before_any_command(
    _: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    pass


class _Notices(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        say(self.format(record))


def main(arguments: Sequence[str] | None = None) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # The locale may be unable to encode an answer.
        sys.stdout.reconfigure(errors="backslashreplace")
    logger = logging.getLogger("grm_rerank")
    logger.setLevel(logging.INFO)
    logger.handlers = [_Notices()]
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: say(f"warning: {message}")
        try:
            app(arguments, prog_name="grm-rerank")
        except GrmError as error:
            say(f"error: {error}")
            sys.exit(2 if isinstance(error, InputError) else 1)
