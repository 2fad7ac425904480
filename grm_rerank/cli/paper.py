"""The paper's studies, as subcommands of `directions`. docs/paper.md lists them, and `--help` does not."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import typer

from grm_rerank.cli import options
from grm_rerank.cli.output import progress_bars, say, show_table
from grm_rerank.errors import InputError
from grm_rerank.records.defaults import DEFAULT_MODEL

_STUDIES = {
    "contrast": "Compare the standard and contrastive directions, with SNR. FILES: CALIBRATION [TEST].",
    "layers": "Accuracy at each depth, by argmax and argmin. FILES: CALIBRATION [TEST].",
    "size": "Accuracy by the number of calibration questions. FILES: CALIBRATION [TEST].",
    "cosines": "Cosines between tasks' directions, and between halves of a task. FILES: one for each task.",
    "transfer": "Test one task's direction on other tasks. FILES: CALIBRATION TARGET...",
    "probe": "Compare the direction with a logistic probe. FILES: CALIBRATION [TEST].",
    "detection": "Compare with log-probability at detecting wrong answers. FILES: CALIBRATION [TEST].",
}


def add_to(app: typer.Typer) -> None:
    for name, summary in _STUDIES.items():
        app.command(name, help=summary, hidden=True)(options.with_groups(_command(name)))


def _command(name: str) -> Callable[..., None]:
    def study(
        files: Annotated[
            list[Path], typer.Argument(help="Questions with one right option. A lone file is split in two.")
        ],
        *,
        size: Annotated[int, typer.Option(min=2, help="Calibration questions in each draw.")] = 50,
        draws: Annotated[int, typer.Option(min=1, help="How many draws to average over.")] = 5,
        limit: Annotated[int, typer.Option(min=4, help="The most questions to use from each file.")] = 300,
        plot: Annotated[Path | None, typer.Option(help="Also draw it, to a .png, .svg or .pdf file.")] = None,
        force: options.Force = False,
        seed: options.Seed = 0,
        reading: options.ReadingExamples,
        model: options.Model,
        as_json: options.Json = False,
    ) -> None:
        if name == "transfer" and len(files) < 2:
            raise InputError("transfer takes a calibration file and at least one target")
        if name not in ("transfer", "cosines") and len(files) > 2:
            raise InputError(f"{name} takes a calibration file and at most one test file")
        sets = [reading.examples([file]) for file in files]
        if plot:
            from grm_rerank.evaluation.plots import why_precious
            from grm_rerank.files.storage import check_replaceable

            plot = plot.expanduser()
            options.check_not_an_input(plot, [model.model], *files, reading.labels)
            check_replaceable(plot, why_precious, force=force)

        from grm_rerank.evaluation import paper
        from grm_rerank.fit.labelled import halves, sample_of
        from grm_rerank.read.reader import Reader, open_backend

        titles = [file.stem for file in files]
        titles = titles if len(set(titles)) == len(files) else list(map(str, files))
        named = [(title, sample_of(each, limit, seed)) for title, each in zip(titles, sets, strict=True)]
        (title, first), *others = named
        with progress_bars() as progress:
            reader = Reader(
                open_backend(model.scorer() or DEFAULT_MODEL, device=model.device, dtype=model.dtype)
            )
            lab = paper.Lab(reader, size=size, draws=draws, seed=seed, progress=progress)
            if name == "cosines":
                found = paper.cosines(lab, [lab.task(*each) for each in named])
            elif name == "transfer":
                targets = [lab.task(target, first, test) for target, test in others]
                found = paper.transfer(lab, lab.task(title, first), targets)
            else:
                pool, test = (first, others[0][1]) if others else halves(first, seed)
                found = getattr(paper, name)(lab, lab.task(title, pool, test))
        if as_json:
            typer.echo(json.dumps({"title": found.title, "rows": found.rows}))
        else:
            show_table(found.table())
        if plot:
            found.plot(plot)
            say(f"Saved {plot}")

    return study
