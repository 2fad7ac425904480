"""Questions with gold answers -> sampled, labelled examples, saved as they arrive."""

import hashlib
import logging
import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from grm_rerank.calibration.matching import Judge
from grm_rerank.errors import GrmError, InputError
from grm_rerank.generators.base import EngineGenerator, Generator, conversation, draw
from grm_rerank.records import Example, Sample
from grm_rerank.storage import cache_folder, write_atomically
from grm_rerank.text.keys import function_name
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
    path = _default_path(asked, generator, n) if samples is None else Path(samples).expanduser()
    try:
        done = _saved(path, asked, n)
        if samples is None:
            # A name does not say what is behind a generator or a judge today. So a finished run is not used
            # again, and an interrupted one is labelled afresh.
            done = (
                []
                if len(done) == len(asked)
                else [_labelled(each, each.query().samples, judge) for each in done]
            )
        logger.info("Saving samples in %s (%d of %d questions are there)", path, len(done), len(asked))
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, b"".join(map(_line, done)))

        step = _QUESTIONS_PER_CALL if hasattr(generator, "many") else 1
        with path.open("ab") as file:
            for start in range(len(done), len(asked), step):
                chunk = asked[start : start + step]
                chats = [conversation(each.prompt) for each in chunk]
                for example, drawn in zip(chunk, draw(generator, chats, n), strict=True):
                    done.append(_labelled(example, drawn, judge))
                    file.write(_line(done[-1]))
                    file.flush()
                progress("sampling", len(done), len(asked))
    except OSError as error:
        raise GrmError(f"cannot save the samples in {path}: {error.strerror}") from error
    return [example for example in examples if example.candidates] + done


def _line(example: Example) -> bytes:
    return example.model_dump_json(exclude_unset=True, exclude_none=True).encode() + b"\n"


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


def _default_path(examples: Sequence[Example], generator: Generator, n: int) -> Path:
    name = repr(generator) if isinstance(generator, EngineGenerator) else function_name(generator)
    # Spelt as the first release spelt it, so that a run which that began is found.
    asked = repr((name, n, examples)).replace(", wrong_spans=None)", ")")
    digest = hashlib.sha256(asked.encode()).hexdigest()
    return cache_folder() / "samples" / f"{digest[:16]}.jsonl"


def _saved(path: Path, examples: Sequence[Example], n: int) -> list[Example]:
    """The examples already sampled, less a last one that an interruption tore."""
    if not path.exists():
        return []
    foreign = InputError(
        f"{path} holds something other than {n} samples of these questions; name another file"
    )
    *lines, last = path.read_bytes().removeprefix(b"\xef\xbb\xbf").split(b"\n")
    try:
        saved = [Example.model_validate_json(line) for line in lines if line.strip()]
    except ValueError:
        raise foreign from None
    with suppress(ValueError):
        saved.append(Example.model_validate_json(last))
        last = b""
    asked = [(each.question, each.context, each.answers, n) for each in examples[: len(saved)]]
    found = [(each.question, each.context, each.answers, len(each.candidates)) for each in saved]
    if found != asked or not b'{"question":'.startswith(last.strip()[:12]):
        raise foreign
    return saved
