"""The samples file: labelled examples, a line each, that say who drew them. It is only ever added to."""

import hashlib
import inspect
import json
import os
from codecs import BOM_UTF8
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from filelock import FileLock, Timeout

from grm_rerank.errors import InputError, first_line
from grm_rerank.files.storage import cache_folder, is_torn, mend_last_line, short_digest
from grm_rerank.generators.base import EngineGenerator, Generator, Identity
from grm_rerank.records.examples import Example
from grm_rerank.text.keys import function_name

_LINE_START = b'{"question":'
# The fields by which the first two releases named a file, in their order.
_ONCE_NAMED_BY = ("question", "candidates", "correct", "context", "answers", "cut_off", "group", "id")


class Saved(NamedTuple):
    """Files of the first two releases have neither `drawn_by` nor `judged`."""

    example: Example
    drawn_by: Identity | None = None
    judged: list[int] | None = None  # the judge's labels, which differ from the example's if they were mended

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
    """The examples already sampled, less a last one that an interruption tore."""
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
            if set(differing) == {"seed"}:  # Another seed draws from the same answers.
                continue
            raise InputError(
                f"{path} holds the samples of {_described(drawn_by, differing)}, and this run has "
                f"{_described(identity, differing)}; name another file, or give this one as the examples"
            )
    return saved


@contextmanager
def appending(path: Path, *, private: bool) -> Iterator[BinaryIO]:
    """Only a torn last line goes. Call it once `read_saved` has shown that the file is ours."""
    mode = 0o600 if private else 0o666
    with open(path, "a+b", opener=lambda name, flags: os.open(name, flags, mode)) as file:
        mend_last_line(file, _LINE_START)
        yield file


@contextmanager
def holding(path: Path) -> Iterator[None]:
    """Two runs would shuffle their lines together."""
    lock = cache_folder() / "locks" / short_digest(str(path.resolve()))
    with ExitStack() as held:
        try:
            held.enter_context(FileLock(lock, blocking=False))
        except Timeout:
            raise InputError(f"another run is saving samples in {path}") from None
        except OSError:  # A cache that cannot be written must not stop a run whose file is elsewhere.
            pass
        yield


def default_path(asked: Sequence[Example], generator: Generator, n: int, identity: Identity) -> Path:
    """A name may not say what is behind it today. Then a finished file is left as it is, for a new one."""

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
    """Its source, and the settings that it has closed over."""
    if isinstance(function, partial):
        return _code_of(function.func)
    with suppress(OSError, TypeError, ValueError):
        held = inspect.getclosurevars(function).nonlocals if inspect.isfunction(function) else {}
        return inspect.getsource(
            function if inspect.isroutine(function) else type(function)
        ), _digest_of_plain(held)
    return None


def _digest_of_plain(values: Mapping[Any, Any]) -> str:
    """Of those, such as a model's name or a temperature, that are spelt alike in every run."""
    return short_digest(
        {str(name): value for name, value in values.items() if isinstance(value, str | float)}
    )


def _parsed(line: bytes) -> Saved:
    fields = dict(json.loads(line))
    example = Example(**{name: value for name, value in fields.items() if name in Example.model_fields})
    drawn = fields.get("drawn")
    return Saved(example, dict(drawn["by"]), drawn["judged"]) if drawn else Saved(example)


def _described(identity: Identity, differing: list[str]) -> str:
    """Another model or function is all that need be said."""
    origin = [name for name in ("function", "model") if name in identity]
    shown = origin if {"function"} & set(differing) else dict.fromkeys(origin + differing)
    return ", ".join(f"{name}={identity.get(name)!r:.80}" for name in shown)
