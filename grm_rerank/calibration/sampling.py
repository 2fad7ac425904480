"""Questions with gold answers -> sampled, labelled examples, saved as they arrive."""

import json
import logging
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from grm_rerank.calibration.matching import Judge
from grm_rerank.calibration.samples_file import (
    Saved,
    appending,
    default_path,
    holding,
    identity_of,
    read_saved,
    short_digest,
)
from grm_rerank.errors import GrmError
from grm_rerank.generators.base import Generator, conversation, draw
from grm_rerank.records import Example, Sample
from grm_rerank.storage import cache_folder, write_atomically
from grm_rerank.text.traces import final_answers

logger = logging.getLogger(__name__)

_QUESTIONS_PER_CALL = 32


def with_samples(
    examples: Sequence[Example],
    generator: Generator,
    *,
    n: int,
    judge: Judge,
    samples: str | os.PathLike[str] | None,
    progress: Callable[[str, int, int], None],
) -> list[Example]:
    """Give `n` labelled samples to each example that has no candidates, going on from those in the file."""
    asked = [example for example in examples if not example.candidates]
    identity = identity_of(generator)
    path = cache_folder() if samples is None else Path(samples).expanduser()
    try:
        if samples is None:
            path = default_path(asked, generator, n, identity)
        with holding(path):
            saved = read_saved(path, asked, n, identity)
            # In a file that the user did not name, the labels may be another judge's.
            done = [each.example if samples else _judged_again(each, judge) for each in saved]
            logger.info("Saving samples in %s (%d of %d questions are there)", path, len(done), len(asked))
            if left := asked[len(done) :]:
                path.parent.mkdir(parents=True, exist_ok=True, mode=0o777 if samples else 0o700)
                run = short_digest([str(path.resolve()), identity, n])
                with appending(path, private=samples is None) as file:
                    for example in _sampled(left, generator, n, judge, run):
                        file.write(Saved(example, identity, example.correct).line())
                        file.flush()
                        done.append(example)
                        progress("sampling", len(done), len(asked))
    except OSError as error:
        raise GrmError(f"cannot save the samples in {path}: {error.strerror}") from error
    return [example for example in examples if example.candidates] + done


def _sampled(left: list[Example], generator: Generator, n: int, judge: Judge, run: str) -> Iterator[Example]:
    """Samples that have been paid for wait in the cache until they are saved, since a judge may fail."""

    def waiting(example: Example) -> Path:
        return cache_folder() / "unlabelled" / short_digest([run, example.question, example.context])

    step = _QUESTIONS_PER_CALL if hasattr(generator, "many") else 1
    for chunk in (left[start : start + step] for start in range(0, len(left), step)):
        found = [_read_waiting(waiting(each)) for each in chunk]
        missing = [conversation(each.prompt) for each, kept in zip(chunk, found, strict=True) if not kept]
        fresh = iter(draw(generator, missing, n))
        drawn = [(each, kept or next(fresh)) for each, kept in zip(chunk, found, strict=True)]
        for example, samples in drawn:
            _keep_waiting(waiting(example), samples)
        for example, samples in drawn:
            yield _labelled(example, samples, judge)
            with suppress(OSError):
                waiting(example).unlink()


def _read_waiting(path: Path) -> list[Sample]:
    with suppress(OSError, ValueError, TypeError):
        return [Sample(**fields) for fields in json.loads(path.read_bytes())]
    return []


def _keep_waiting(path: Path, samples: list[Sample]) -> None:
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        write_atomically(path, json.dumps([each.model_dump() for each in samples]).encode(), durable=False)


def _judged_again(saved: Saved, judge: Judge) -> Example:
    """Unless its labels were mended, or it cannot tell."""
    example = saved.example
    return _labelled(example, example.query().samples, judge) if saved.judged == example.correct else example


def _labelled(example: Example, samples: list[Sample], judge: Judge) -> Example:
    samples = [Sample("") if sample.filtered else sample for sample in samples]
    answers = final_answers([sample.text for sample in samples], [sample.cut_off for sample in samples])
    try:
        right = {
            text
            for text in set(answers)
            if text and judge(example.prompt.question_text, text, example.answers or [])
        }
    except Exception as error:
        raise GrmError(f"labelling failed on {example.prompt.question_text!r:.60}: {error!r}") from error
    return example.model_copy(
        update={
            "candidates": [sample.text for sample in samples],
            "correct": [index for index, text in enumerate(answers) if text in right],
            "cut_off": [index for index, sample in enumerate(samples) if sample.cut_off],
        }
    )
