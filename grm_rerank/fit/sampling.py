"""Questions with gold answers -> sampled, labelled examples, saved as they arrive."""

import json
import logging
import os
from collections import abc
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from itertools import groupby
from operator import attrgetter
from pathlib import Path

from grm_rerank.errors import GrmError
from grm_rerank.files.storage import cache_folder, short_digest, write_atomically
from grm_rerank.fit.matching import Judge, default_judge
from grm_rerank.fit.samples_file import Saved, appending, default_path, holding, identity_of, read_saved
from grm_rerank.generators.base import Generator, conversation, draw
from grm_rerank.generators.openai import CONCURRENT_REQUESTS, OpenAIGenerator
from grm_rerank.read.reader import Reader
from grm_rerank.records.defaults import Key
from grm_rerank.records.examples import Example
from grm_rerank.records.queries import Sample
from grm_rerank.text.traces import final_answers

logger = logging.getLogger(__name__)

_QUESTIONS_PER_CALL = 32


def with_samples(
    examples: Sequence[Example],
    generator: Generator,
    reader: Reader,
    *,
    n: int,
    judge: Judge | None,
    key: Key,
    samples: str | os.PathLike[str] | None,
    progress: Callable[[str, int, int], None],
) -> list[Example]:
    """Give `n` labelled samples to each example that has no candidates, going on from those in the file."""
    asked = [example for example in examples if not example.candidates]
    identity, labeller = identity_of(generator), judge or default_judge(reader, key, progress)
    path = cache_folder() if samples is None else Path(samples).expanduser()
    try:
        if samples is None:
            path = default_path(asked, generator, n, identity)
        with holding(path):
            saved = read_saved(path, asked, n, identity)
            # In a file that the user did not name, the labels may be another judge's.
            done = [
                each.example if samples else _judged_again(each, labeller, is_the_callers=judge is not None)
                for each in saved
            ]
            logger.info("Saving samples in %s (%d of %d questions are there)", path, len(done), len(asked))
            if len(done) < len(asked):
                path.parent.mkdir(parents=True, exist_ok=True, mode=0o777 if samples else 0o700)
                run = short_digest([str(path.resolve()), identity, n])
                sampled = _sampled(asked, len(done), generator, n, labeller, run)
                with appending(path, private=samples is None) as file, closing(sampled):
                    for example in sampled:
                        file.write(Saved(example, identity, example.correct).line())
                        file.flush()
                        done.append(example)
                        progress("sampling", len(done), len(asked))
    except OSError as error:
        raise GrmError(f"cannot save the samples in {path}: {error.strerror}") from error
    return [example for example in examples if example.candidates] + done


def _sampled(
    asked: list[Example], done: int, generator: Generator, n: int, judge: Judge, run: str
) -> abc.Generator[Example, None, None]:
    """Those after the first `done`. What has been paid for waits in the cache until it is saved, whatever fails."""

    def waiting(place: int) -> Path:
        return cache_folder() / "unlabelled" / short_digest([run, place, asked[place].prompt.model_dump()])

    def drawn(places: range) -> dict[int, list[Sample]]:
        found = {place: _read_waiting(waiting(place)) for place in places}
        missing = [place for place in places if not found[place]]
        fresh = [
            samples
            for tools, prompts in groupby((asked[place].prompt for place in missing), attrgetter("tools"))
            for samples in draw(generator, list(map(conversation, prompts)), n, tools)
        ]
        for place, samples in zip(missing, fresh, strict=True):
            found[place] = samples
            _keep_waiting(waiting(place), samples)
        return found

    # A server answers each question apart, and a failed one must not take the others with it.
    is_a_server = isinstance(generator, OpenAIGenerator)
    step = _QUESTIONS_PER_CALL if hasattr(generator, "many") and not is_a_server else 1
    calls = [range(start, min(start + step, len(asked))) for start in range(done, len(asked), step)]
    pool = ThreadPoolExecutor(CONCURRENT_REQUESTS)
    try:
        for found in pool.map(drawn, calls) if is_a_server else map(drawn, calls):
            for place, samples in found.items():
                yield _labelled(asked[place], samples, judge)
                with suppress(OSError):
                    waiting(place).unlink()
    finally:
        pool.shutdown(cancel_futures=True)


def _read_waiting(path: Path) -> list[Sample]:
    with suppress(OSError, ValueError, TypeError):
        return [Sample(**fields) for fields in json.loads(path.read_bytes())]
    return []


def _keep_waiting(path: Path, samples: list[Sample]) -> None:
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        write_atomically(path, json.dumps([each.model_dump() for each in samples]).encode(), durable=False)


def _judged_again(saved: Saved, judge: Judge, *, is_the_callers: bool) -> Example:
    """Unless its labels were mended. An older file does not say, so only the caller's own judge overrules it."""
    example = saved.example
    is_mended = not is_the_callers if saved.judged is None else saved.judged != example.correct
    return example if is_mended else _labelled(example, example.query().samples, judge)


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
