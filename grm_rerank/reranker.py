"""The one class that users hold. Each method only names its terms, and hands the work to a lower layer."""

import os
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Literal, Self, TypeAlias, overload

from grm_rerank.backends.protocol import Steps
from grm_rerank.backends.vllm.backend import RemoteEngine
from grm_rerank.chat.policy import Policy, answering, checking
from grm_rerank.chat.streams import (
    AsyncChunks,
    AsyncStream,
    AsyncWrite,
    Chunks,
    Stream,
    Write,
    achecked,
    arelayed,
    checked,
    relayed,
)
from grm_rerank.direction.direction import Direction, model_of
from grm_rerank.errors import DirectionError, GrmError, InputError
from grm_rerank.fit.finding import Progress, no_progress
from grm_rerank.fit.tasks import pipeline_of
from grm_rerank.generators.base import Generator
from grm_rerank.generators.embedded import resolved
from grm_rerank.judge.awaiting import Awaited, awaitable, blocking, in_a_thread
from grm_rerank.judge.listener import sentence_listener
from grm_rerank.judge.pipeline import OnError, Pipeline, picking_many, without_pauses
from grm_rerank.judge.route import Terms, call_query
from grm_rerank.read.reader import Reader, is_url, open_backend
from grm_rerank.records.base import Array
from grm_rerank.records.defaults import (
    AUTO,
    CONTEXT_CACHE_GB,
    DEFAULT_MODEL,
    FALLBACK,
    RETRIES,
    Key,
    Unsupported,
)
from grm_rerank.records.picks import Pick, Sentence
from grm_rerank.records.queries import Candidates, Context, Prompt, Query, Question, Tools

if TYPE_CHECKING:
    from grm_rerank.backends.local.hardware import Device, Dtype

Queries: TypeAlias = Iterable[Query | Mapping[str, Any] | GrmError]


class Reranker:
    """Picks the right answer among candidates, or abstains. Make one with `from_pretrained` or `from_server`.

    It is safe to call from many threads. These arguments mean the same in every method:

    - `question` is a string, or a list of chat messages.
    - `context` is a passage, or a list of passages with the best first. A dict is read as JSON.
    - `threshold` is the least confidence at which to answer. By default it is the direction's own, or a gate's 0.5.
    - `key` says which candidates give the same answer: "auto", "math", "final_line", "json" or a function.
    - `task` names the direction that judges this one call. The model is not loaded again.
    - `tools` are those that the agent may call, in the form of OpenAI, Anthropic, Gemini, LangChain or MCP.
    - `second_opinion` is a generator that decides the claims that are derived, or are near the threshold.
    """

    def __init__(self, pipeline: Pipeline) -> None:
        if not isinstance(pipeline, Pipeline):
            raise InputError("make a Reranker with Reranker.from_pretrained(model)")
        self.pipeline = pipeline  # For the package's own evaluation, server and commands; it is not public.

    @classmethod
    def from_pretrained(
        cls,
        model: Any = None,
        *,
        task: str | None = AUTO,
        direction: Direction | str | os.PathLike[str] | None = None,
        device: "Device" = "auto",
        dtype: "Dtype" = "auto",
        revision: str | None = None,
        tokenizer: Any = None,
        progress: Progress = no_progress,
        context_cache_gb: float = CONTEXT_CACHE_GB,
    ) -> Self:
        """Load a model to score with: a hub name, a folder, a loaded model or a `vllm.LLM`.

        The default is the model that `direction` names, or else Granite 3.3 2B. Without a `direction` or a `task`,
        each call goes to the task that fits it. If the model has to calibrate a task for itself, that is reported
        to `progress(stage, done, total)`. Contexts that have been read are kept, in at most `context_cache_gb`.
        """
        if direction is not None and task not in (None, AUTO):
            raise InputError("give a task or a direction, not both")
        if direction is not None and not isinstance(direction, Direction):
            direction = Direction.load(direction)
        if model is None:
            model = model_of(direction) if direction else DEFAULT_MODEL
            if is_url(model):  # A file from elsewhere must not choose where the caller's texts are sent.
                raise DirectionError("the direction names a URL as its model; say which model to load")
            revision = revision or (direction.revision if direction else None)
        backend = open_backend(
            model,
            device=device,
            dtype=dtype,
            revision=revision,
            tokenizer=tokenizer,
            context_cache_gb=context_cache_gb,
            recorded=direction.number_type_to_keep if direction else None,
        )
        return cls(pipeline_of(Reader(backend), direction or task or AUTO, progress))

    @classmethod
    def from_server(
        cls,
        url: str,
        *,
        api_key: str | None = None,
        task: str | None = AUTO,
        direction: Direction | str | os.PathLike[str] | None = None,
        timeout: float = 600.0,
        progress: Progress = no_progress,
    ) -> Self:
        """Score with the model of a running `VLLM_PLUGINS=grm_rerank vllm serve`, and load no weights here.

        `api_key` is vLLM's, by default from GRM_RERANK_SCORER_API_KEY. `timeout` is in seconds, for each request.
        """
        engine = RemoteEngine(url, api_key, timeout)
        return cls.from_pretrained(engine, task=task, direction=direction, progress=progress)

    @blocking
    def pick(
        self,
        question: Question,
        candidates: Candidates,
        *,
        context: Context = None,
        threshold: float | None = None,
        key: Key = None,
        task: str | None = None,
        tools: Tools = None,
    ) -> Steps[Pick]:
        """Choose the best of `candidates`: strings, `Sample`s or tool calls, in a list or in a dict by label."""
        query = Query(question=question, candidates=candidates, context=context, tools=tools)
        return self.pipeline.picking(query, Terms(None, threshold, key, task))

    @blocking
    def answer(
        self,
        question: Question,
        generator: Generator | None = None,
        *,
        n: int = 8,
        context: Context = None,
        threshold: float | None = None,
        key: Key = None,
        task: str | None = None,
        stop_early: bool = False,
        tools: Tools = None,
        unsupported: Unsupported = "refuse",
        retries: int = RETRIES,
        min_relevance: float | None = None,
        second_opinion: Generator | None = None,
    ) -> Steps[Pick]:
        """Draw `n` samples from `generator(messages, n)`, by default the scoring model, and choose the best.

        With `stop_early`, it stops drawing once one answer is well ahead. With a context and `unsupported="retry"`,
        the generator is asked to rewrite from an unsupported sentence on, at most `retries` times.
        """
        terms = Terms(
            "samples", threshold, key, task, min_relevance=min_relevance, second_opinion=second_opinion
        )
        policy = Policy(terms, n, stop_early, unsupported, retries, is_a_chat=False)
        prompt = Prompt(question=question, context=context, tools=tools)
        if task not in (None, AUTO):  # A wrong one fails now, and not after the sampling.
            self.pipeline.direction(task)
        return answering(self.pipeline, prompt, self._own_model if generator is None else generator, policy)

    @blocking
    def check(
        self,
        question: Question,
        answer: Any,
        *,
        context: Context = None,
        threshold: float | None = None,
        task: str | None = None,
        unsupported: Unsupported = "refuse",
        min_relevance: float | None = None,
        strict_citations: bool = False,
        second_opinion: Generator | None = None,
        tools: Tools = None,
    ) -> Steps[Pick]:
        """Check one answer against its context. The pick is true if the answer passes.

        With `unsupported="drop"` or `"stop"`, the supported sentences of a failed answer pass without the others.
        An answer also fails if its relevance is under `min_relevance` or, with `strict_citations`, if it cites the
        wrong passage. In a chat with tools, the answer is an agent's report, and the chat is its context.
        """
        terms = Terms(
            "single",
            threshold,
            task=task,
            min_relevance=min_relevance,
            strict_citations=strict_citations,
            second_opinion=second_opinion,
        )
        prompt = Prompt(question=question, context=context, tools=tools)
        return checking(self.pipeline, prompt, answer, terms, unsupported)

    @blocking
    def check_call(
        self,
        messages: Question,
        call: Any,
        *,
        tools: Tools = None,
        context: Context = None,
        threshold: float | None = None,
    ) -> Steps[Pick]:
        """Check an agent's next call, or its parallel calls, before they run.

        The pick has a `Sentence` for each tool and each argument. If it fails, it has `feedback` for the model.
        """
        query = call_query(Prompt(question=messages, context=context, tools=tools), call)
        return self.pipeline.picking(query, Terms("single", threshold, checks_calls=True))

    def check_stream(
        self,
        question: Question,
        chunks: Chunks,
        *,
        context: Context = None,
        threshold: float | None = None,
        thinking: bool = False,
        task: str | None = None,
        strict_citations: bool = False,
        second_opinion: Generator | None = None,
    ) -> Stream[Sentence]:
        """Check an answer that comes in pieces, and yield each sentence's verdict as soon as it is whole.

        Afterwards, the stream's `pick` is the whole answer's verdict. Give `thinking=True` if your model's chat
        template opens a reasoning trace, so that the text begins within one.
        """
        prompt = Prompt(question=question, context=context)
        terms = _of_a_stream(threshold, task, strict_citations, second_opinion)
        return Stream(checked(sentence_listener(self.pipeline, prompt, terms, thinking), chunks))

    def gate_stream(
        self,
        question: Question,
        write: Write,
        *,
        context: Context = None,
        threshold: float | None = None,
        unsupported: Unsupported = "drop",
        retries: int = RETRIES,
        fallback: str = FALLBACK,
        thinking: bool | None = None,
        in_a_chat: bool = True,
        task: str | None = None,
        strict_citations: bool = False,
        second_opinion: Generator | None = None,
    ) -> Stream[str]:
        """Start your model with `write(None)`, and yield only the text that may be shown to the user.

        A retry calls `write(correction)`. Until you say whether the model is `thinking`, the answer is held whole.
        A reply that claims nothing, such as a greeting, passes unless `in_a_chat` is false.
        """
        terms = _of_a_stream(threshold, task, strict_citations, second_opinion)
        policy = Policy(terms, 1, False, unsupported, retries, fallback, thinking, in_a_chat)
        return Stream(relayed(policy.relay(self.pipeline, Prompt(question=question, context=context)), write))

    def score(
        self,
        question: Question,
        candidates: Candidates,
        *,
        context: Context = None,
        task: str | None = None,
        tools: Tools = None,
    ) -> Array:
        """Give each candidate's raw score, in their order. A blank candidate gets minus infinity."""
        query = Query(question=question, candidates=candidates, context=context, tools=tools)
        return self.pipeline.score(query, Terms(task=task))

    @overload
    def pick_many(
        self,
        queries: Queries,
        *,
        threshold: float | None = None,
        key: Key = None,
        on_error: Literal["raise"] = "raise",
        task: str | None = None,
    ) -> Iterator[Pick]: ...

    @overload
    def pick_many(
        self,
        queries: Queries,
        *,
        threshold: float | None = None,
        key: Key = None,
        on_error: OnError,
        task: str | None = None,
    ) -> Iterator[Pick | GrmError]: ...

    def pick_many(
        self,
        queries: Queries,
        *,
        threshold: float | None = None,
        key: Key = None,
        on_error: OnError = "raise",
        task: str | None = None,
    ) -> Iterator[Pick | GrmError]:
        """Yield a pick for each query, in order. The queries are read lazily, and share forward passes.

        With `on_error="return"`, a bad query yields its error. A `GrmError` among the queries counts as a bad one.
        """
        terms = Terms(None, threshold, key, task)
        return without_pauses(picking_many(self.pipeline, queries, terms, on_error))

    apick = awaitable(pick)
    aanswer = awaitable(answer)
    acheck = awaitable(check)
    acheck_call = awaitable(check_call)

    def acheck_stream(
        self,
        question: Question,
        chunks: AsyncChunks,
        *,
        context: Context = None,
        threshold: float | None = None,
        thinking: bool = False,
        task: str | None = None,
        strict_citations: bool = False,
        second_opinion: Generator | None = None,
    ) -> AsyncStream[Sentence]:
        """`check_stream`, for `async for`."""
        prompt = Prompt(question=question, context=context)
        terms = _of_a_stream(threshold, task, strict_citations, second_opinion)
        listener = partial(sentence_listener, self.pipeline, prompt, terms, thinking)
        return AsyncStream(achecked(listener, chunks, in_a_thread))

    def agate_stream(
        self,
        question: Question,
        write: AsyncWrite,
        *,
        context: Context = None,
        threshold: float | None = None,
        unsupported: Unsupported = "drop",
        retries: int = RETRIES,
        fallback: str = FALLBACK,
        thinking: bool | None = None,
        in_a_chat: bool = True,
        task: str | None = None,
        strict_citations: bool = False,
        second_opinion: Generator | None = None,
    ) -> AsyncStream[str]:
        """`gate_stream`, for `async for`."""
        terms = _of_a_stream(threshold, task, strict_citations, second_opinion)
        policy = Policy(terms, 1, False, unsupported, retries, fallback, thinking, in_a_chat)
        relay = partial(policy.relay, self.pipeline, Prompt(question=question, context=context))
        return AsyncStream(arelayed(relay, write, in_a_thread))

    def apick_many(
        self,
        queries: Queries,
        *,
        threshold: float | None = None,
        key: Key = None,
        on_error: OnError = "raise",
        task: str | None = None,
    ) -> Awaited[Any]:
        """`pick_many`, in a worker thread: use `async for`, or `await` for a list."""
        return Awaited(picking_many(self.pipeline, queries, Terms(None, threshold, key, task), on_error))

    @property
    def direction(self) -> Direction:
        """The direction that it was loaded with. With `task="auto"`, that is the one for options."""
        return self.pipeline.direction()

    @property
    def task(self) -> str | None:
        """The task that it was loaded with, or None if it has your own direction."""
        return None if isinstance(self.pipeline.default, Direction) else self.pipeline.default

    def __repr__(self) -> str:
        default = self.pipeline.default
        return f"<Reranker of {getattr(default, 'kind', default)} on {self.pipeline.reader.model.name}>"

    @cached_property
    def _own_model(self) -> Generator:
        return resolved(None, self.pipeline.reader.backend)


def _of_a_stream(threshold: float | None, task: str | None, strict: bool, opinion: Generator | None) -> Terms:
    return Terms("single", threshold, task=task, strict_citations=strict, second_opinion=opinion)
