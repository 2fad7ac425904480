"""`calibrate`: check the arguments, sample what needs sampling, and find the direction."""

import os
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, Literal

from grm_rerank.direction.direction import Direction
from grm_rerank.errors import InputError
from grm_rerank.files.storage import shipped_paths
from grm_rerank.fit.finding import NamedSignal, Progress, Settings, find_direction, no_progress
from grm_rerank.fit.labelled import as_examples, infer_kind
from grm_rerank.fit.labelling import Judge, with_made_errors
from grm_rerank.fit.sampling import with_samples
from grm_rerank.fit.shipped import check_match, shipped_direction
from grm_rerank.fit.tasks import STARTER_TASKS, completed, task_direction
from grm_rerank.generators.base import Generator, check_count
from grm_rerank.generators.embedded import OwnModel, resolved
from grm_rerank.judge.pipeline import Pipeline
from grm_rerank.read.reader import Reader, open_backend
from grm_rerank.read.reading import Method
from grm_rerank.records.defaults import (
    AUTO,
    MAX_CALIBRATION_CANDIDATES,
    MAX_CALIBRATION_OPTIONS,
    MAX_LISTED,
    Key,
)
from grm_rerank.records.queries import Example, Kind
from grm_rerank.text.keys import check_key

if TYPE_CHECKING:
    from grm_rerank.backends.local.hardware import Device, Dtype


def calibrate(
    model: Any,
    examples: Iterable[Example],
    *,
    method: Method = "whitened",
    layers: Sequence[int] | None = None,
    kind: Kind | None = None,
    signals: Sequence[NamedSignal] | Literal["auto"] = "auto",
    max_error: float | None = None,
    generator: Generator | OwnModel | None = None,
    n: int = 8,
    key: Key = None,
    judge: Judge | None = None,
    samples: str | os.PathLike[str] | None = None,
    seed: int = 0,
    device: "Device" = "auto",
    dtype: "Dtype" = "auto",
    revision: str | None = None,
    tokenizer: Any = None,
    description: str | None = None,
    progress: Progress = no_progress,
    make_errors: bool = False,
    stop_early: bool = False,
    start_from: Direction | str | os.PathLike[str] | None = AUTO,
    labels: Sequence[str] | None = None,
) -> Direction:
    """Find the direction of right answers in `model`'s states, from about 50 labelled examples or more.

    `model` is a hub name, a folder, a loaded model, a `vllm.LLM`, the URL of a `vllm serve`, or a `Reranker`.
    Examples with only gold answers get `n` samples from `generator` (by default `model` itself), labelled by
    `judge(question, candidate, answers)` or by matching, and saved in the file `samples` as they arrive.
    With `max_error`, the direction has a threshold at which, with 95% confidence, at most that share of the
    answered questions is wrong; if the examples cannot show one, `CertificationError` is raised.
    With `make_errors`, the examples need only contexts and trusted answers, and wrong ones are made from those.
    `stop_early` fits and certifies for `answer(..., stop_early=True)`.
    `start_from` is a task or a direction to adapt, only as far as the examples justify. By default a gate starts
    from the model's shipped gate, and any other direction from nothing. With None, a gate starts from nothing too.
    `labels` are options that all questions share. A question's gold answers name its right labels, if it has any.
    `progress(stage, done, total)` is called as the work goes on.
    """
    settings = Settings(
        method=method,
        layers=layers,
        kind="single" if make_errors else kind,
        stop_early=stop_early,
        made_labels=make_errors,
        signals=[signals] if isinstance(signals, str) else signals,
        max_error=max_error,
        seed=seed,
        description=description,
    )
    check_count(n)
    check_key(key)
    examples = as_examples(examples, labels, kind, are_gold=make_errors)
    if make_errors:
        if max_error is not None:
            raise InputError("made errors are not your model's real ones, so they cannot certify max_error")
        examples = with_made_errors(examples, seed)
    are_options = (
        all(each.candidates for each in examples) and (settings.kind or infer_kind(examples)) == "options"
    )
    _check_size([len(example.candidates) or n for example in examples], are_options=are_options)
    if not isinstance(pipeline := getattr(model, "pipeline", None), Pipeline):
        reader = Reader(
            open_backend(model, device=device, dtype=dtype, revision=revision, tokenizer=tokenizer)
        )
    elif (device, dtype, revision, tokenizer) == ("auto", "auto", None, None):
        reader = pipeline.reader
    else:
        raise InputError("a Reranker has its own device, dtype, revision and tokenizer; leave those out")

    start = None if start_from in (None, AUTO) else _opened(reader, start_from, progress)
    if start and start.layout == "sentences" and not kind:
        settings = settings.model_copy(update={"kind": "single"})
    if not all(example.candidates for example in examples):
        settings = settings.model_copy(update={"kind": settings.kind or ("samples" if n > 1 else "single")})
        # Wrong settings fail now, and not after the sampling.
        settings.recipe(settings.kind or "samples", reader.model.depth)
        if start:
            settings.recipe_from(start, settings.kind or "samples")
        sampler = resolved(generator, reader.backend, seed)
        examples = with_samples(
            examples, sampler, reader, n=n, judge=judge, key=key, samples=samples, progress=progress
        )
    shipped = None
    if not (start or settings.layers) and method == "whitened":
        is_gate = settings.makes_a_gate(examples)
        task = "grounded" if is_gate else "factual" if are_options else "open"
        if shipped := shipped_direction(reader, task):
            # The shipped direction's layers were chosen for this model.
            settings = settings.model_copy(update={"layers": shipped.layers})
            start = completed(reader, shipped, progress) if is_gate and start_from == AUTO else None
    return find_direction(reader, examples, settings, key=key, progress=progress, start=start, lender=shipped)


def _check_size(counts: Sequence[int], *, are_options: bool) -> None:
    """Refuse too many candidates. A long list of options counts for less, as a vector learns from only some."""
    learnt = sum(min(count, MAX_LISTED) if are_options else count for count in counts)
    for count, most in ((learnt, MAX_CALIBRATION_CANDIDATES), (sum(counts), MAX_CALIBRATION_OPTIONS)):
        if count > most:
            raise InputError(
                f"the examples have {count:,} candidates, and the limit is {most:,}; a few hundred questions are enough"
            )


def _opened(reader: Reader, start: Any, progress: Progress) -> Direction:
    """Give the direction that `start` stands for: a direction, a task's name, or a file."""
    if not isinstance(start, Direction | str | os.PathLike):
        raise InputError(f"start_from must be a task, a direction or its file, not {start!r:.40}")
    if isinstance(start, str) and start in {*STARTER_TASKS, *(path.stem for path in shipped_paths())}:
        return task_direction(reader, start, progress)
    direction = start if isinstance(start, Direction) else Direction.load(start)
    check_match(reader, direction)
    return completed(reader, direction, progress)
