"""Sample and label answers to questions with gold answers, and save them in an append-only file."""

import hashlib
import inspect
import json
import logging
import os
from codecs import BOM_UTF8
from collections import abc
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial
from itertools import count, groupby
from operator import attrgetter
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from filelock import FileLock, Timeout

from grm_rerank.errors import GrmError, InputError, first_line
from grm_rerank.files.storage import cache_folder, is_torn, mend_last_line, short_digest, write_atomically
from grm_rerank.fit.labelling import Judge, default_judge
from grm_rerank.generators.base import EngineGenerator, Generator, Identity, conversation, draw
from grm_rerank.generators.openai import CONCURRENT_REQUESTS, OpenAIGenerator
from grm_rerank.read.reader import Reader
from grm_rerank.records.defaults import Key
from grm_rerank.records.queries import Example, Sample
from grm_rerank.text.keys import function_name
from grm_rerank.text.traces import final_answers

logger = logging.getLogger(__name__)

_LINE_START = b'{"question":'
# The fields by which the first two releases named a file, in their order.
_ONCE_NAMED_BY = ("question", "candidates", "correct", "context", "answers", "cut_off", "group", "id")

_QUESTIONS_PER_CALL = 32


class Saved(NamedTuple):
    """One line of a samples file. Files of the first two releases have neither `drawn_by` nor `judged`."""

    example: Example
    drawn_by: Identity | None = None
    judged: list[int] | None = None  # the judge's labels; the example's differ if the user corrected them

    def line(self) -> bytes:
        fields = self.example.model_dump(mode="json", exclude_unset=True, exclude_none=True)
        drawn = {"drawn": {"by": self.drawn_by, "judged": self.judged}}
        return json.dumps(fields | drawn, ensure_ascii=False, separators=(",", ":")).encode() + b"\n"


def identity_of(generator: Generator) -> Identity:
    if isinstance(generator, EngineGenerator):
        return generator.identity()
    if isinstance(generator, partial):
        return identity_of(generator.func) | {
            "arguments": _digest_of_plain(dict(enumerate(generator.args)) | generator.keywords)
        }
    return {"function": function_name(generator)}


def read_saved(path: Path, asked: Sequence[Example], n: int, identity: Identity) -> list[Saved]:
    """Read the examples already sampled, skipping a last line that an interruption cut short."""
    if not path.exists():
        return []
    foreign = InputError(
        f"{path} holds something other than {n} samples of these questions; name another file"
    )
    saved: list[Saved] = []
    with path.open("rb") as file:
        for number, line in enumerate(file, 1):
            try:
                if line.removeprefix(BOM_UTF8).strip() and not is_torn(line, _LINE_START):
                    saved.append(_parsed(line))
            except (ValueError, TypeError, KeyError) as error:
                if b'"candidates"' not in line:
                    raise foreign from None
                raise InputError(f"{path}, line {number}: {first_line(error)}; mend that line") from None
    wanted = [(each.prompt, each.answers, n) for each in asked[: len(saved)]]
    found = [(each.prompt, each.answers, len(each.candidates)) for each, *_ in saved]
    if found != wanted:
        raise foreign
    for drawn_by in filter(None, (each.drawn_by for each in saved)):
        if differing := [name for name in drawn_by | identity if drawn_by.get(name) != identity.get(name)]:
            if set(differing) == {"seed"}:  # Another seed samples the same distribution.
                continue
            raise InputError(
                f"{path} holds the samples of {_described(drawn_by, differing)}, and this run has "
                f"{_described(identity, differing)}; name another file, or give this one as the examples"
            )
    return saved


@contextmanager
def appending(path: Path, *, private: bool) -> Iterator[BinaryIO]:
    """Open the file to append, dropping only a torn last line. Call it once `read_saved` has shown that it is ours."""
    mode = 0o600 if private else 0o666
    with open(path, "a+b", opener=lambda name, flags: os.open(name, flags, mode)) as file:
        mend_last_line(file, _LINE_START)
        yield file


@contextmanager
def holding(path: Path) -> Iterator[None]:
    """Lock the samples file, since two runs at once would mix up their lines."""
    lock = cache_folder() / "locks" / short_digest(str(path.resolve()))
    with ExitStack() as held:
        try:
            held.enter_context(FileLock(lock, blocking=False))
        except Timeout:
            raise InputError(
                f"another run is saving samples in {path}; wait for it, or name another file"
            ) from None
        except OSError:  # A cache that cannot be written must not stop a run whose file is elsewhere.
            pass
        yield


def default_path(asked: Sequence[Example], generator: Generator, n: int, identity: Identity) -> Path:
    """Choose a samples file in the cache. A finished one is not reused if the generator may have changed unseen."""

    def is_unfinished(path: Path) -> bool:
        return len(read_saved(path, asked, n, identity)) < len(asked)

    folder, ours = cache_folder() / "samples", generator if isinstance(generator, EngineGenerator) else None
    older = folder / f"{_older_name(asked, generator, n)}.jsonl"
    if older.exists() and ((ours and ours.is_known_by_name) or is_unfinished(older)):
        return older
    questions = [(each.question, each.context, each.answers, *(each.tools or ())) for each in asked]
    name = short_digest([identity, None if ours else _code_of(generator), n, questions])
    paths = (folder / f"{name}{f'-{number}' if number > 1 else ''}.jsonl" for number in count(1))
    return next(path for path in paths if ours or is_unfinished(path))


def _older_name(asked: Sequence[Example], generator: Generator, n: int) -> str:
    name = generator.older_name if isinstance(generator, EngineGenerator) else function_name(generator)
    spelt = (", ".join(f"{field}={getattr(each, field)!r}" for field in _ONCE_NAMED_BY) for each in asked)
    examples = ", ".join(f"Example({fields})" for fields in spelt)
    return hashlib.sha256(f"({name!r}, {n}, [{examples}])".encode()).hexdigest()[:16]


def _code_of(function: Generator) -> tuple[str, str] | None:
    """Give a function's source, and a digest of the settings that it has closed over."""
    if isinstance(function, partial):
        return _code_of(function.func)
    with suppress(OSError, TypeError, ValueError):
        held = inspect.getclosurevars(function).nonlocals if inspect.isfunction(function) else {}
        return inspect.getsource(
            function if inspect.isroutine(function) else type(function)
        ), _digest_of_plain(held)
    return None


def _digest_of_plain(values: Mapping[Any, Any]) -> str:
    """Digest the strings and floats, such as a model's name or a temperature, which are spelt alike in every run."""
    return short_digest(
        {str(name): value for name, value in values.items() if isinstance(value, str | float)}
    )


def _parsed(line: bytes) -> Saved:
    fields = dict(json.loads(line))
    example = Example(**{name: value for name, value in fields.items() if name in Example.model_fields})
    drawn = fields.get("drawn")
    return Saved(example, dict(drawn["by"]), drawn["judged"]) if drawn else Saved(example)


def _described(identity: Identity, differing: list[str]) -> str:
    """Describe a generator by its model or function and, unless the function differs, by the differing settings."""
    origin = [name for name in ("function", "model") if name in identity]
    shown = origin if {"function"} & set(differing) else dict.fromkeys(origin + differing)
    return ", ".join(f"{name}={identity.get(name)!r:.80}" for name in shown)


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
    """Sample and label all but the first `done`. Samples wait in the cache until saved, so a failure loses none."""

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
    """Relabel an example unless the user corrected it. Older files do not say, so only a caller's judge relabels."""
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
