"""The `directions` command: list the shipped directions, describe a direction file, or write its card."""

import json
import os
import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from grm_rerank.cli import options, paper
from grm_rerank.cli.output import say, show_rows
from grm_rerank.errors import GrmError, InputError

if TYPE_CHECKING:
    from grm_rerank.direction.direction import Direction

app = typer.Typer(
    help="List the shipped directions, describe a direction file, or write its card.", rich_markup_mode=None
)

# Not a Path, which would turn hf:// into hf:/.
_File = Annotated[str, typer.Argument(help="A direction file, or hf://owner/repo on the Hugging Face Hub.")]

_HUB_NAME = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*", re.ASCII)


@app.callback(invoke_without_command=True)
def _without_subcommand(context: typer.Context, as_json: options.Json = False) -> None:
    if context.invoked_subcommand is None:
        shipped(as_json)


@app.command("list")
def shipped(as_json: options.Json = False) -> None:
    """List the shipped directions."""
    from grm_rerank.direction.direction import Direction
    from grm_rerank.files.storage import shipped_paths

    found = [(path, Direction.load(path)) for path in shipped_paths()]
    if as_json:
        fields = {"model", "kind", "signals", "held_out", "data"}
        rows = [
            {"task": path.stem, "path": str(path)} | each.model_dump(include=fields) for path, each in found
        ]
        typer.echo(json.dumps(rows))
    else:
        show_rows(
            ["model", "task", "kind", "signals", "data"],
            [[each.model, path.stem, each.kind, " ".join(each.signals), each.data] for path, each in found],
        )


@app.command()
def show(file: _File, as_json: options.Json = False) -> None:
    """Describe a direction file."""
    from grm_rerank.direction.direction import Direction

    show_direction(Direction.load(file), as_json)


@app.command()
def card(
    file: _File,
    out: Annotated[Path, typer.Option("--out", "-o", help="The new file to write.")] = Path("README.md"),
) -> None:
    """Write a direction's card for the Hugging Face Hub."""
    from grm_rerank.direction.direction import Direction
    from grm_rerank.files.storage import write_atomically

    out = out.expanduser()
    text = card_of(Direction.load(file), file)
    try:
        if out.exists():
            raise InputError(f"{out} exists; remove it, or name another file with --out")
        write_atomically(out, text.encode())
    except OSError as error:
        raise GrmError(f"cannot write the card to {out}: {error.strerror}") from error
    say(f"wrote {out}")


def show_direction(direction: "Direction", as_json: bool) -> None:
    if as_json:
        typer.echo(direction.model_dump_json(exclude={"question_hashes"}))
        return
    held_out = direction.held_out
    auroc = "" if held_out.auroc is None else f", AUROC of the confidence {held_out.auroc:.2f}"
    judged = "given answers" if direction.kind == "single" else "picks"
    rows = [
        ["data", direction.data],
        ["kind", direction.kind],
        ["method", f"{direction.method}, layers {' '.join(map(str, direction.layers))} of {direction.depth}"],
        ["signals", " ".join(direction.signals) or "none"],
        ["held out", f"{held_out.accuracy:.1%} of {held_out.questions} {judged} were right{auroc}"],
    ]
    if direction.started_from:
        rows.insert(1, ["adapted from", direction.started_from])
    if direction.made_labels:
        rows.append(["labels", "the wrong answers were made from trusted ones, so it cannot be certified"])
    if direction.threshold is not None and (reason := direction.why_lapsed):
        rows.append(["threshold", f"{direction.threshold:.3f} has lapsed, and passes nothing: {reason}"])
    elif direction.threshold is not None:
        promise = f"at most {direction.max_error:.1%} of answers are wrong, with 95% confidence"
        if direction.option_counts:
            promise += f", among {' or '.join(map(str, direction.option_counts))} options"
        rows.append(["threshold", f"{direction.threshold:.3f} answers {held_out.answered:.0%}; {promise}"])
    elif direction.chosen_threshold is not None:
        rows.append(["threshold", f"{direction.chosen_threshold:g} was chosen, and is not certified"])
    show_rows(["model", direction.model], rows)


paper.add_to(app)


def card_of(direction: "Direction", source: str) -> str:
    """Give the text of README.md for the direction that was loaded from `source`."""

    from huggingface_hub import ModelCardData
    from jinja2 import Environment, PackageLoader, StrictUndefined

    from grm_rerank.direction.hub import PROTOCOL, hub_uri
    from grm_rerank.files.storage import public_name

    on_hub = _model_is_on_hub(direction)
    front = ModelCardData(
        base_model=direction.model if on_hub else None,
        base_model_relation="adapter" if on_hub else None,  # The Hub would otherwise list it as a fine-tune.
        library_name="grm-rerank",
        tags=["grm-rerank", "direction", f"kind-{direction.kind}"],
    )
    templates = Environment(
        loader=PackageLoader(__package__, "."), undefined=StrictUndefined, trim_blocks=True
    )
    templates.filters["code"], uri = _code, hub_uri(source)
    return templates.get_template("card.md").render(
        direction.model_dump(),
        front=front.to_yaml(),
        name=public_name(direction.model),
        why_lapsed=direction.why_lapsed,
        model_is_on_hub=on_hub,
        is_on_hub=bool(uri),
        reference=repr(uri or f"{PROTOCOL}OWNER/REPO/{Path(source).name}"),
    )


def _model_is_on_hub(direction: "Direction") -> bool:
    """Guess whether the model is on the Hub. A missing revision is no proof of a folder: a Hub model may lack one."""
    owner, slash, _ = direction.model.partition("/")
    may_be_a_folder = direction.model_is_local or (
        not direction.revision and (not slash or os.path.lexists(owner))
    )
    return bool(_HUB_NAME.fullmatch(direction.model)) and not may_be_a_folder


def _code(text: str) -> str:
    """Put a user's text in a code span, where Markdown, HTML and links have no effect."""
    text = " ".join("".join(each if each.isprintable() else " " for each in text).split())
    ticks = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"`{text or ' '}`" if ticks == "`" else f"{ticks} {text} {ticks}"
