"""What every back end takes and gives."""

from collections.abc import Generator, Sequence
from dataclasses import dataclass
from itertools import pairwise, takewhile
from operator import eq
from typing import Any, NamedTuple, Protocol, TypeAlias, TypeVar

from grm_rerank.records.base import Array

_Value = TypeVar("_Value")

Tokens: TypeAlias = tuple[int, ...]
# Work that pauses between forward passes, so that whoever drives it can do something else, or give it up.
Steps: TypeAlias = Generator[None, None, _Value]


def finish(steps: Steps[_Value]) -> _Value:
    while True:
        try:
            next(steps)
        except StopIteration as end:
            value: _Value = end.value
            return value


class Span(NamedTuple):
    start: int
    stop: int


@dataclass(frozen=True)
class Request:
    tokens: Tokens
    pooled: tuple[Span, ...] = ()  # spans whose mean state is wanted, at unit length
    predicted: tuple[Span, ...] = ()  # spans whose tokens' log-probabilities are wanted
    shared: int = 0  # how many leading tokens other requests are likely to begin with; no span needs them
    keep: int = 0  # how many leading tokens a later request will go on from, though spans lie among them

    @property
    def fed(self) -> Tokens:
        """The tokens that the model must see. The last one predicted is not among them."""
        stops = [span.stop for span in self.pooled] + [span.stop - 1 for span in self.predicted]
        return self.tokens[: max(stops)]


@dataclass(frozen=True)
class Result:
    states: Array  # spans, layers, width; or, projected: spans, vectors
    logprobs: list[Array]


@dataclass(frozen=True)
class ModelFacts:
    name: str
    revision: str | None
    depth: int
    width: int
    window: int  # the most tokens in a text
    number_type: str
    device: str


class Backend(Protocol):
    """A model that gives a state for each span asked for. It is safe to call from many threads."""

    model: ModelFacts
    tokenizer: Any
    pass_tokens: int  # about how many tokens make one efficient pass
    keeps_contexts: bool  # If so, a context can be read while its answer is being written.

    def digest(self) -> str:
        """Give a digest that changes whenever the weights do."""

    def load(self, layers: Sequence[int], *, head: bool) -> object:
        """Get ready now, and not at the first question. `head` asks for log-probabilities too."""

    def read(
        self, requests: Sequence[Request], layers: Sequence[int], vectors: Array | None = None
    ) -> Steps[list[Result]]:
        """Read the requests. With `vectors` (count, layers, width), give only each state's products with them."""

    def forget_contexts(self) -> None:
        """Read the next request from its first token, so that earlier ones cannot change its rounding."""


def shared_lengths(texts: Sequence[Tokens]) -> list[int]:
    """How many tokens each text shares with the one before."""
    return [0, *(sum(takewhile(bool, map(eq, before, text))) for before, text in pairwise(texts))]


def tree_size(texts: Sequence[Tokens]) -> int:
    """Count the nodes in the prefix tree of these sorted texts."""
    return sum(map(len, texts)) - sum(shared_lengths(texts))
