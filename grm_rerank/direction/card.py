"""A direction's card for the Hugging Face Hub, which says only what its metadata says."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from huggingface_hub import ModelCard, ModelCardData

from grm_rerank.direction.direction import Direction
from grm_rerank.direction.hub import PROTOCOL, hub_uri
from grm_rerank.files.storage import public_name

_HUB_NAME = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*", re.ASCII)
_PURPOSES = {
    "options": "picks among options of which exactly one is right",
    "samples": "picks among sampled answers, of which any number may be right",
    "single": "judges whether one answer is right",
}


def card_of(direction: Direction, source: str) -> str:
    """The text of README.md, for the direction that was loaded from `source`."""
    on_hub = _model_is_on_hub(direction)
    front = ModelCardData(
        base_model=direction.model if on_hub else None,
        base_model_relation="adapter" if on_hub else None,  # The Hub would otherwise list it as a fine-tune.
        library_name="grm-rerank",
        tags=["grm-rerank", "direction", f"kind-{direction.kind}"],
    )
    sections = {
        "Data": _data(direction),
        "Held-out figures": _figures(direction),
        "Certificate": _certificate(direction),
        "Limits": _limits(direction),
    }
    blocks = [
        f"---\n{front.to_yaml()}\n---",
        f"# A direction for {_code(public_name(direction.model))}",
        f"With the grm-rerank library, this direction {_PURPOSES[direction.kind]}. It scores the model's "
        f"hidden states at layers {', '.join(map(str, direction.layers))} of {direction.depth}, and holds "
        "none of the model's weights.",
        *(f"## {title}\n\n" + "\n".join(f"- {line}" for line in lines) for title, lines in sections.items()),
        f"## Loading it\n\n{_loading(source, on_hub)}",
    ]
    return str(ModelCard("\n\n".join(blocks) + "\n"))


def _model_is_on_hub(direction: Direction) -> bool:
    """A folder has no commit, but neither may a model that the caller loaded by its Hub name."""
    owner, slash, _ = direction.model.partition("/")
    may_be_a_folder = direction.model_is_local or (
        not direction.revision and (not slash or os.path.lexists(owner))
    )
    return bool(_HUB_NAME.fullmatch(direction.model)) and not may_be_a_folder


def _code(text: str) -> str:
    """Users' text as a code span, in which Markdown, HTML and links mean nothing."""
    text = " ".join("".join(each if each.isprintable() else " " for each in text).split())
    ticks = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"`{text or ' '}`" if ticks == "`" else f"{ticks} {text} {ticks}"


def _data(direction: Direction) -> Iterator[str]:
    yield f"Examples: {_code(direction.data)}"
    if direction.started_from:
        yield f"It was adapted from a direction that was fitted on {_code(direction.started_from)}."
    if direction.context is not None:
        yield f"They came {'with' if direction.context else 'without'} a context."
    if direction.kind == "samples" and direction.n:
        yield f"They usually had {direction.n} samples."
    if direction.stop_early:
        yield "It was fitted for stopping early."
    if direction.answer_lengths:
        shortest, longest = direction.answer_lengths
        yield f"Their answers had {shortest:,} to {longest:,} characters (1st to 99th percentile)."
    if direction.key:
        yield f"Answers were compared by the key {_code(direction.key)}."
    if direction.number_type:
        yield f"They were read in {_code(direction.number_type)}."


def _figures(direction: Direction) -> Iterator[str]:
    held_out = direction.held_out
    how = "out of fold" if direction.threshold is None else "in the test half"
    yield f"Questions: {held_out.questions:,}, {how}"
    # With one answer there is nothing to pick, so this describes the examples and not the direction.
    what = "Answers that were right, before any were stopped" if direction.kind == "single" else "Right picks"
    yield f"{what}: {held_out.accuracy:.1%}"
    if held_out.auroc is not None:
        yield f"AUROC of the confidence: {held_out.auroc:.2f}"


def _certificate(direction: Direction) -> Iterator[str]:
    if direction.max_error is None:
        chosen = direction.chosen_threshold
        has = (
            "it has no threshold"
            if chosen is None
            else f"its threshold of {chosen:g} was chosen by its maker"
        )
        yield f"None: {has}, and promises no error rate."
        return
    if reason := direction.why_lapsed:
        yield f"It has lapsed, and its threshold passes nothing: {_code(reason)}."
        return
    if direction.option_counts:
        yield f"It covers questions with {' or '.join(map(str, direction.option_counts))} options."
    yield (
        f"At its threshold of {direction.threshold:.3f}, at most {direction.max_error * 100:g}% of the answered "
        "questions are wrong, with 95% confidence."
    )
    if direction.held_out.answered is not None:
        yield f"That threshold answered {direction.held_out.answered:.0%} of the held-out questions."
    yield (
        "The bound holds only for questions like the examples (the same source, generator and labelling), in "
        "calls made as the calibration's were. `pick.certified` checks the call, but cannot check the questions."
    )


def _limits(direction: Direction) -> Iterator[str]:
    revision = f", at revision {_code(direction.revision)}" if direction.revision else ""
    model = _code(public_name(direction.model))
    yield f"It was fitted for {model}{revision}. Calibrate again for any other, or a fine-tune."
    yield "The figures come from the examples above. Measure it on your own questions with `grm-rerank evaluate`."
    if direction.made_labels:
        yield (
            "The wrong answers were made from trusted ones. So the figures are not of real mistakes, and it "
            "cannot be certified."
        )


def _loading(source: str, model_is_on_hub: bool) -> str:
    uri = hub_uri(source)
    notes = [] if uri else ["Put this repository's name for `OWNER/REPO`."]
    arguments = f"direction={uri or f'{PROTOCOL}OWNER/REPO/{Path(source).name}'!r}"
    if not model_is_on_hub:
        notes.append("The file does not place its model on the Hub: put your copy for `MODEL`.")
        arguments = f"'MODEL', {arguments}"
    code = (
        f"```python\nfrom grm_rerank import Reranker\n\nreranker = Reranker.from_pretrained({arguments})\n```"
    )
    return "\n\n".join([code, *notes])
