"""What every generator shares: the messages that it gets, and the promise of exactly `n` samples."""

import copy
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import takewhile
from typing import Any, Self, TypeAlias

from pydantic import Field, PositiveInt

from grm_rerank.errors import GeneratorError, GrmError, GrmWarning, InputError, first_line
from grm_rerank.files.storage import short_digest
from grm_rerank.records.base import Record
from grm_rerank.records.defaults import MAX_CANDIDATES
from grm_rerank.records.messages import Message, message_has_more_than_text, message_text
from grm_rerank.records.queries import Prompt, Sample, Tools, candidate_text
from grm_rerank.records.tools import in_openai_form

Conversation: TypeAlias = list[dict[str, Any]]
Generator: TypeAlias = Callable[[Conversation, int], Sequence[str | Sample]]
Identity: TypeAlias = dict[str, Any]


def conversation(prompt: Prompt) -> Conversation:
    """All the messages, with the context put before the last question."""
    messages = [dict(message) for message in prompt.messages]
    if prompt.passages:
        opening = "Context: {}\n\nQuestion: ".format("\n\n".join(prompt.passages))
        asking = messages[prompt.last_user_turn or 0]
        content = asking["content"]
        is_text = isinstance(content, str)
        asking["content"] = opening + content if is_text else [{"type": "text", "text": opening}, *content]
    return messages


def is_instruction(message: Message) -> bool:
    return message["role"] in ("system", "developer")


def with_one_system(messages: Conversation) -> Conversation:
    """Merge the opening instructions into one system message, since some chat templates silently drop others."""
    opening = list(takewhile(is_instruction, messages))
    if [each["role"] for each in opening] in ([], ["system"]) or any(
        map(message_has_more_than_text, opening)
    ):
        return messages
    return [{"role": "system", "content": "\n\n".join(map(message_text, opening))}, *messages[len(opening) :]]


def options_digest(*options: Mapping[str, Any] | None) -> str | None:
    """Give a digest to save in place of the options, since they may hold an API key."""
    return short_digest([dict(each or {}) for each in options]) if any(options) else None


def check_count(n: int) -> None:
    if isinstance(n, bool) or not isinstance(n, int) or not 1 <= n <= MAX_CANDIDATES:
        raise InputError(f"n must be a whole number from 1 to {MAX_CANDIDATES:,}, not {n!r}")


@contextmanager
def generating() -> Iterator[None]:
    try:
        yield
    except GrmError:
        raise
    except Exception as error:
        raise GeneratorError(f"the generator failed: {type(error).__name__}: {first_line(error)}") from error


def as_samples(given: Any) -> list[Sample]:
    if isinstance(given, str):
        raise GeneratorError("the generator returned one string, not a list of them")
    samples = list(given)
    if not samples:
        raise GeneratorError("the generator returned no samples")
    try:
        return [each if isinstance(each, Sample) else Sample(candidate_text(each)) for each in samples]
    except InputError as error:
        raise GeneratorError(f"the generator returned an unusable sample: {error}") from None


def top_up(
    more: Callable[[int], Sequence[str | Sample]], n: int, have: Sequence[Sample] = ()
) -> list[Sample]:
    """Ask for the missing samples until there are `n`: many servers give one, whatever they are asked."""
    samples = list(have)
    while len(samples) < n:
        samples += as_samples(more(n - len(samples)))
    return samples[:n]


def draw(
    generator: Generator, conversations: Sequence[Conversation], n: int, tools: Tools = None
) -> list[list[Sample]]:
    """Draw exactly `n` samples for each conversation. The generator is passed `tools` only if there are any."""
    check_count(n)
    if not callable(generator):
        raise InputError(f"generator must be callable as generator(messages, n), not {generator!r:.60}")
    offered: dict[str, Any] = {"tools": list(map(in_openai_form, tools))} if tools else {}
    with generating():
        firsts: list[list[Sample]] = [[] for _ in conversations]
        if len(conversations) > 1 and hasattr(generator, "many"):
            firsts = [as_samples(samples) for samples in generator.many(conversations, n, **offered)]
        return [
            top_up(partial(generator, messages, **offered), n, first)
            for messages, first in zip(conversations, firsts, strict=True)
        ]


class ApiSampling(Record):
    """Sampling settings for a server. None leaves a setting to the server."""

    temperature: float | None = Field(ge=0, allow_inf_nan=False)
    top_p: float | None = Field(gt=0, le=1)
    max_tokens: PositiveInt | None
    seed: int | None
    system: str | None


class Sampling(ApiSampling):
    temperature: float = Field(ge=0, allow_inf_nan=False)
    top_p: float = Field(gt=0, le=1)
    max_tokens: PositiveInt


class EngineGenerator(ABC):
    """The base class of the generators that come with the package."""

    is_known_by_name = True  # If false, its weights may have changed under the same name.

    def __init__(self, name: str, sampling: ApiSampling) -> None:
        self._name = name
        self._sampling = sampling

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._sampling})"

    @property
    def older_name(self) -> str:
        """The text from which the first two releases named a samples file. It may hold an API key."""
        return f"{type(self).__name__}({self._name}, {self._sampling})"

    def identity(self) -> Identity:
        """Give the settings that decide its samples. They are saved beside them, so they hold no path or API key."""
        return {
            name: value
            for name, value in (self._origin() | self._sampling.model_dump()).items()
            if value is not None
        }

    @property
    def is_greedy(self) -> bool:
        return self._sampling.temperature == 0

    def moved_on(self, drawn: int) -> Self:
        """Give a copy with its seed advanced, for the samples that follow the first `drawn`."""
        later, seed = copy.copy(self), self._sampling.seed
        later._sampling = self._sampling.model_copy(update={"seed": None if seed is None else seed + drawn})
        return later

    def __call__(self, messages: Conversation, n: int, tools: Tools = None) -> list[Sample]:
        return self.many([messages], n, tools)[0]

    def many(self, conversations: Sequence[Conversation], n: int, tools: Tools = None) -> list[list[Sample]]:
        """Exactly `n` samples for each conversation, in one call where the engine can."""
        check_count(n)
        tools = tools and list(map(in_openai_form, Prompt(question="?", tools=tools).tools or ()))
        instructed = [self._instructed(Prompt(question=messages).messages) for messages in conversations]
        with generating():
            if not self.is_greedy or n == 1:
                return self._sample(instructed, n, tools)
            # Engines refuse several greedy samples, which would all be the same.
            greedy = self._sample(instructed, 1, tools)
        warnings.warn("at temperature 0 all samples agree, so their votes mean nothing", GrmWarning, 2)
        return [samples * n for samples in greedy]

    def _instructed(self, messages: Conversation) -> Conversation:
        if not self._sampling.system or any(map(is_instruction, messages)):
            return with_one_system(messages)
        return [{"role": "system", "content": self._sampling.system}, *messages]

    @abstractmethod
    def _origin(self) -> Identity: ...

    @abstractmethod
    def _sample(self, conversations: Sequence[Conversation], n: int, tools: Tools) -> list[list[Sample]]: ...
