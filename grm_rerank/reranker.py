"""The one class that users hold."""

import asyncio
import os
import warnings
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from typing import Any, Literal, Self, overload

from grm_rerank.backends.local.hardware import Device, Dtype
from grm_rerank.backends.local.source import Model
from grm_rerank.calibration.finding import Progress, no_progress
from grm_rerank.calibration.tasks import mismatch, task_direction
from grm_rerank.defaults import DEFAULT_MODEL
from grm_rerank.direction.direction import Direction
from grm_rerank.errors import DirectionError, GrmError, GrmWarning, InputError
from grm_rerank.generators.base import Generator, conversation, draw
from grm_rerank.generators.embedded import resolved
from grm_rerank.pipeline.decide import Terms
from grm_rerank.pipeline.pipeline import Engine
from grm_rerank.pipeline.reader import Reader
from grm_rerank.pipeline.streams import AsyncPicks, pick_stream, raising
from grm_rerank.records import Array, Candidates, Context, Pick, Prompt, Query, Question, Sample
from grm_rerank.text.keys import Key


class Reranker:
    """Picks the right answer among candidates, or abstains. Make one with `from_pretrained`.

    It is safe to call from many threads. In every method:

    - `question` is a string or a list of chat messages, and `context` a string or passages, best first.
    - `threshold` is the least confidence at which to answer. None means the direction's own, if it has one.
    - `key` maps a candidate to the answer that it gives: a function, "final_line" or "json".
    """

    def __init__(self, engine: Engine) -> None:
        if not isinstance(engine, Engine):
            raise InputError("make a Reranker with Reranker.from_pretrained(model)")
        self._engine = engine
        self._warned_of_open_gate = False

    @classmethod
    def from_pretrained(
        cls,
        model: Model | None = None,
        *,
        task: str | None = None,
        direction: Direction | str | os.PathLike[str] | None = None,
        device: Device = "auto",
        dtype: Dtype = "auto",
        revision: str | None = None,
        tokenizer: Any = None,
        progress: Progress = no_progress,
    ) -> Self:
        """Load `model` (a hub name, a folder or a loaded model) with a `direction`, or with a `task`'s.

        The defaults are the "factual" task and SmolLM2-1.7B-Instruct, or the model that `direction` names.
        `progress(stage, done, total)` is called if the task has to be calibrated from the starter set.
        """
        if direction is not None and task is not None:
            raise InputError("give a task or a direction, not both")
        if direction is not None and not isinstance(direction, Direction):
            direction = Direction.load(direction)
        if model is None:
            model = direction.model if direction else DEFAULT_MODEL
            revision = revision or (direction.revision if direction else None)
        reader = Reader(model, device=device, dtype=dtype, revision=revision, tokenizer=tokenizer)
        if direction is None:
            direction = task_direction(reader, task or "factual", progress)
        elif reason := mismatch(reader, direction):
            raise DirectionError(
                f"the direction is from another model: it was made for {direction.model}, and this is "
                f"{reader.source.name} ({reason}); calibrate one for this model"
            )
        return cls(Engine(reader, direction))

    @property
    def direction(self) -> Direction:
        return self._engine.direction

    def __repr__(self) -> str:
        return f"<Reranker of {self.direction.kind} on {self._engine.reader.source.name}>"

    def pick(
        self,
        question: Question,
        candidates: Candidates,
        *,
        context: Context = None,
        threshold: float | None = None,
        key: Key = None,
    ) -> Pick:
        """The best of `candidates`: strings, `Sample`s, or a mapping from labels to either."""
        terms = Terms.of(self.direction, None, threshold, key)
        return self._pick(Query(question=question, candidates=candidates, context=context), terms)

    def check(
        self,
        question: Question,
        answer: str | Sample,
        *,
        context: Context = None,
        threshold: float | None = None,
    ) -> Pick:
        """Gate one answer: the pick is true if its confidence reaches the threshold."""
        terms = Terms.of(self.direction, "single", threshold, None)
        query = Query(question=question, candidates=[answer], context=context)
        if terms.threshold is None and not self._warned_of_open_gate:
            self._warned_of_open_gate = True
            message = "check has no threshold, so every answer passes; give threshold=, or calibrate with max_error="
            warnings.warn(message, GrmWarning, stacklevel=2)
        return self._pick(query, terms)

    def answer(
        self,
        question: Question,
        generator: Generator | None = None,
        *,
        n: int = 8,
        context: Context = None,
        threshold: float | None = None,
        key: Key = None,
    ) -> Pick:
        """Draw `n` samples from `generator(messages, n)`, by default the scorer's own model, and pick one."""
        terms = Terms.of(self.direction, "samples", threshold, key)
        prompt = Prompt(question=question, context=context)
        [samples] = draw(self._own_generator if generator is None else generator, [conversation(prompt)], n)
        return self._pick(Query(question=prompt.question, candidates=samples, context=prompt.context), terms)

    def score(self, question: Question, candidates: Candidates, *, context: Context = None) -> Array:
        """Each candidate's state times the direction, in order. A blank one gets minus infinity."""
        return self._engine.score(Query(question=question, candidates=candidates, context=context))

    @overload
    def pick_many(
        self,
        queries: Iterable[Query | Mapping[str, Any]],
        *,
        threshold: float | None = None,
        key: Key = None,
        on_error: Literal["raise"] = "raise",
    ) -> Iterator[Pick]: ...

    @overload
    def pick_many(
        self,
        queries: Iterable[Query | Mapping[str, Any]],
        *,
        threshold: float | None = None,
        key: Key = None,
        on_error: Literal["raise", "return"],
    ) -> Iterator[Pick | GrmError]: ...

    def pick_many(
        self,
        queries: Iterable[Query | Mapping[str, Any]],
        *,
        threshold: float | None = None,
        key: Key = None,
        on_error: Literal["raise", "return"] = "raise",
    ) -> Iterator[Pick | GrmError]:
        """`pick` for each query, lazily, in order and several to a pass. "return" yields a bad query's error."""
        if on_error not in ("raise", "return"):
            raise InputError(f"on_error must be 'raise' or 'return', not {on_error!r}")
        if isinstance(queries, str | Query | Mapping) or not isinstance(queries, Iterable):
            raise InputError(f"queries must be an iterable of Query, not one {type(queries).__name__}")
        outcomes = pick_stream(self._engine, queries, Terms.of(self.direction, None, threshold, key))
        return raising(outcomes) if on_error == "raise" else outcomes

    async def apick(
        self,
        question: Question,
        candidates: Candidates,
        *,
        context: Context = None,
        threshold: float | None = None,
        key: Key = None,
    ) -> Pick:
        """`pick`, in a worker thread."""
        return await asyncio.to_thread(
            self.pick, question, candidates, context=context, threshold=threshold, key=key
        )

    async def acheck(
        self,
        question: Question,
        answer: str | Sample,
        *,
        context: Context = None,
        threshold: float | None = None,
    ) -> Pick:
        """`check`, in a worker thread."""
        return await asyncio.to_thread(self.check, question, answer, context=context, threshold=threshold)

    async def aanswer(
        self,
        question: Question,
        generator: Generator | None = None,
        *,
        n: int = 8,
        context: Context = None,
        threshold: float | None = None,
        key: Key = None,
    ) -> Pick:
        """`answer`, in a worker thread."""
        return await asyncio.to_thread(
            self.answer, question, generator, n=n, context=context, threshold=threshold, key=key
        )

    def apick_many(
        self,
        queries: Iterable[Query | Mapping[str, Any]],
        *,
        threshold: float | None = None,
        key: Key = None,
        on_error: Literal["raise", "return"] = "raise",
    ) -> AsyncPicks[Any]:
        """`pick_many`, in a worker thread: use `async for`, or `await` for a list."""
        return AsyncPicks(self.pick_many(queries, threshold=threshold, key=key, on_error=on_error))

    @cached_property
    def _own_generator(self) -> Generator:
        return resolved(None, self._engine.reader)

    def _pick(self, query: Query, terms: Terms) -> Pick:
        return self._engine.pick([self._engine.job(query, terms)])[0]


def engine_of(reranker: Reranker) -> Engine:
    """For the package's own evaluation, server and commands, which work below the public methods."""
    return reranker._engine
