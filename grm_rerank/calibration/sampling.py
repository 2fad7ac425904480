"""Questions with gold answers -> sampled, labelled examples, saved as they arrive."""

import hashlib
import logging
import re
import unicodedata
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeAlias

from grm_rerank.errors import GrmError, InputError
from grm_rerank.generators.base import EngineGenerator, Generator, conversation, draw
from grm_rerank.records import Example, Prompt, Sample
from grm_rerank.scoring.case import final_answer
from grm_rerank.scoring.keys import Key, key_function, key_name
from grm_rerank.storage import cache_folder

logger = logging.getLogger(__name__)

# judge(question, candidate, gold answers) -> whether the candidate is right
Judge: TypeAlias = Callable[[str, str, list[str]], bool]

_QUESTIONS_PER_CALL = 32


def _words(text: str) -> str:
    """Without case, accents, punctuation or English articles. Numbers stay whole: 3.5 is not 3."""
    letters = "".join(
        c for c in unicodedata.normalize("NFKD", text.casefold()) if not unicodedata.combining(c)
    )
    words = re.findall(
        r"(?<!\w)-?\d+(?:\.\d+)?(?!\w)|\w+", re.sub(r"(?<=\d),(?=\d{3})|['\u2019]", "", letters)
    )
    return " ".join([word for word in words if word not in ("a", "an", "the")] or words) or letters.strip()


def default_judge(key: Key) -> Judge:
    """With a key, the candidate's answer must equal a gold one; without, it need only contain one."""
    answer_of = key_function(key, "samples")

    def contains(question: str, candidate: str, golds: list[str]) -> bool:
        return any(f" {_words(gold)} " in f" {_words(candidate)} " for gold in golds if gold.strip())

    def equals(question: str, candidate: str, golds: list[str]) -> bool:
        if (answer := answer_of(candidate)) is None:
            return False
        if key == "json":
            return any(answer == answer_of(gold) for gold in golds)
        # A key that looks for "Answer: ..." may find nothing in a bare gold answer, so that is tried first.
        return any(_words(str(answer)) == _words(gold) or answer == _tried(answer_of, gold) for gold in golds)

    return contains if key is None else equals


def _tried(function: Callable[[str], object], text: str) -> object:
    try:
        return function(text)
    except (LookupError, ValueError, AttributeError, TypeError):
        return None


def sample_examples(
    examples: Sequence[Example],
    generator: Generator,
    *,
    n: int,
    key: Key,
    judge: Judge | None,
    path: Path | None,
    progress: Callable[[int], None],
) -> list[Example]:
    """Give each example `n` labelled samples, going on from those already in `path`."""
    chosen_path = path or _default_path(examples, generator, n, key, judge)
    try:
        done = _saved(chosen_path, examples, n)
        if path is None and len(done) == len(examples) and not isinstance(generator, EngineGenerator):
            # A function's name does not say what is behind it, so only an interrupted run is trusted.
            chosen_path.unlink()
            done = []
        logger.info(
            "Saving samples in %s (%d of %d questions are there)", chosen_path, len(done), len(examples)
        )
        chosen_path.parent.mkdir(parents=True, exist_ok=True)
        step = _QUESTIONS_PER_CALL if hasattr(generator, "many") else 1
        with chosen_path.open("a", encoding="utf-8", newline="\n") as file:
            for start in range(len(done), len(examples), step):
                chunk = examples[start : start + step]
                prompts = [
                    conversation(Prompt(question=each.question, context=each.context)) for each in chunk
                ]
                for example, samples in zip(chunk, draw(generator, prompts, n), strict=True):
                    done.append(_labelled(example, samples, judge or default_judge(key)))
                    file.write(done[-1].model_dump_json(exclude_unset=True, exclude_none=True) + "\n")
                    file.flush()
                progress(len(done))
    except OSError as error:
        raise GrmError(f"cannot save the samples in {chosen_path}: {error.strerror}") from error
    return done


def _labelled(example: Example, samples: list[Sample], judge: Judge) -> Example:
    answers = [final_answer(sample.text) for sample in samples]
    try:
        verdicts = {
            text: judge(example.question, text, example.answers or []) for text in set(answers) if text
        }
    except Exception as error:
        raise GrmError(f"labelling failed on {example.question!r:.60}: {error!r}") from error
    return example.model_copy(
        update={
            "candidates": [sample.text for sample in samples],
            "correct": [index for index, text in enumerate(answers) if verdicts.get(text)],
            "cut_off": [index for index, sample in enumerate(samples) if sample.cut_off],
        }
    )


def _default_path(
    examples: Sequence[Example], generator: Generator, n: int, key: Key, judge: Judge | None
) -> Path:
    source = repr(generator) if isinstance(generator, EngineGenerator) else _name(generator)
    run = repr((source, n, key_name(key), judge and _name(judge), list(examples)))
    return cache_folder() / "samples" / f"{hashlib.sha256(run.encode()).hexdigest()[:16]}.jsonl"


def _name(function: Callable[..., object]) -> tuple[object, object]:
    """The name, and the line that tells one lambda from another."""
    return key_name(function), getattr(getattr(function, "__code__", None), "co_firstlineno", None)


def _saved(path: Path, examples: Sequence[Example], n: int) -> list[Example]:
    """The examples already sampled. A last line that an interruption tore is cut off."""
    if not path.exists():
        return []
    *lines, torn = path.read_bytes().split(b"\n")
    try:
        saved = [Example.model_validate_json(line) for line in lines]
    except ValueError:
        saved = None
    asked = [(each.question, each.context, each.answers, n) for each in examples[: len(lines)]]
    found = saved and [(each.question, each.context, each.answers, len(each.candidates)) for each in saved]
    if saved is None or found != asked or not b'{"question":'.startswith(torn[:12]):
        raise InputError(
            f"{path} holds something other than {n} samples of these questions; name another file"
        )
    with path.open("r+b") as file:
        file.truncate(path.stat().st_size - len(torn))
    return saved
