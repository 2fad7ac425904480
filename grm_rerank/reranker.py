"""The one class that users hold."""

import os
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Literal, Self, overload

from grm_rerank.backends.opening import is_url, open_backend
from grm_rerank.backends.protocol import Steps, finish
from grm_rerank.backends.vllm.remote import RemoteEngine
from grm_rerank.chat.answering import answering
from grm_rerank.chat.checking import AsyncChunks, AsyncStream, Chunks, Stream, achecked, checked
from grm_rerank.chat.gating import checked_unsupported, gated
from grm_rerank.chat.plans import carried_out, judged
from grm_rerank.chat.policy import Policy
from grm_rerank.chat.relay import AsyncWrite, Write, arelayed, relayed
from grm_rerank.direction.direction import Direction, model_of
from grm_rerank.errors import DirectionError, GrmError, InputError
from grm_rerank.fit.finding import Progress, no_progress
from grm_rerank.fit.settings import Settings
from grm_rerank.fit.shipped import check_match, shipped_direction
from grm_rerank.fit.tasks import completed, task_direction
from grm_rerank.generators.base import Generator
from grm_rerank.generators.embedded import resolved
from grm_rerank.judge.awaiting import Awaited, in_a_thread
from grm_rerank.judge.calls import answer_query, call_query
from grm_rerank.judge.listener import Listener
from grm_rerank.judge.many import pick_each, raising, without_pauses
from grm_rerank.judge.opinions import SecondOpinion
from grm_rerank.judge.pipeline import Pipeline
from grm_rerank.judge.route import Terms
from grm_rerank.read.reader import Reader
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


class Reranker:
    """Picks the right answer among candidates, or abstains. Make one with `from_pretrained` or `from_server`.

    It is safe to call from many threads. In every method:

    - `question` is a string or a list of chat messages, and `context` a string, a dict, or several, best first.
    - `threshold` is the least confidence at which to answer. None means the direction's own, or a gate's 0.5.
    - `key` says which candidates give the same answer: "auto", "math", "final_line", "json" or a function.
    - `task` judges this call with another task's direction, on the weights that are already loaded.
    - `tools` are those on offer. Messages, tools and calls may be OpenAI's, Anthropic's, LangChain's or MCP's.
    - `second_opinion` is a generator that decides a gate's derived claims, and those near the threshold.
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
        """Load `model` (a hub name, a folder, a loaded model or a `vllm.LLM`) with a `direction`, or a `task`'s.

        By default each call goes to the task that fits it, and the model is Granite 3.3 2B or the one
        that `direction` names. `progress(stage, done, total)` is called if a task has to be calibrated from the
        starter set. Contexts that have been read are kept, in at most `context_cache_gb` gigabytes.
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
        reader = Reader(
            open_backend(
                model,
                device=device,
                dtype=dtype,
                revision=revision,
                tokenizer=tokenizer,
                context_cache_gb=context_cache_gb,
                recorded=direction.number_type_to_keep if direction else None,
            )
        )
        if direction is not None:
            check_match(reader, direction)
            direction = completed(reader, direction, progress)
        pipeline = Pipeline(
            reader, direction or task or AUTO, partial(task_direction, reader, progress=progress)
        )
        # The directions can wait, but a model that will not run should say so now.
        if pipeline.default != AUTO:
            pipeline.direction()
        elif not shipped_direction(reader, "factual"):
            reader.fingerprint(max(Settings().recipe("options", reader.model.depth).layers))
        return cls(pipeline)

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

    @property
    def direction(self) -> Direction:
        """The one that it was loaded with. With `task="auto"`, the one for options."""
        return self.pipeline.direction()

    @property
    def task(self) -> str | None:
        """The one that it was loaded with, or None for the user's own direction."""
        return None if isinstance(self.pipeline.default, Direction) else self.pipeline.default

    def __repr__(self) -> str:
        default = self.pipeline.default
        return f"<Reranker of {getattr(default, 'kind', default)} on {self.pipeline.reader.model.name}>"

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
    ) -> Pick:
        """The best of `candidates`: strings, `Sample`s, or a mapping from labels to either."""
        return finish(self._picking(question, candidates, context, Terms(None, threshold, key, task), tools))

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
    ) -> Pick:
        """Gate one answer: the pick is true if its confidence reaches the threshold.

        With `unsupported` as "drop" or "stop", a failed one answers with the sentences that are left. It fails if
        its relevance is under `min_relevance`, and with `strict_citations` so does a sentence that cites wrongly.
        With `tools`, or calls among the messages, it is an agent's report, which its conversation must back.
        """
        terms = Terms(
            "single",
            threshold,
            task=task,
            min_relevance=min_relevance,
            strict_citations=strict_citations,
            second_opinion=second_opinion,
        )
        return finish(
            self._checking(
                Prompt(question=question, context=context, tools=tools), answer, terms, unsupported
            )
        )

    def check_call(
        self,
        messages: Question,
        call: Any,
        *,
        tools: Tools = None,
        context: Context = None,
        threshold: float | None = None,
    ) -> Pick:
        """Gate an agent's next call, or its parallel calls, before they run.

        The pick has a `Sentence` for each tool and each argument and, if it fails, `feedback` for the model.
        """
        return finish(self._checking_calls(messages, call, tools, context, threshold))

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
        """`check` for an answer in pieces: each sentence's verdict as soon as it is whole, and then `.pick`.

        `thinking` says that the text begins within a reasoning trace, which a chat template has opened.
        """
        prompt = Prompt(question=question, context=context)
        terms = Terms(
            "single", threshold, task=task, strict_citations=strict_citations, second_opinion=second_opinion
        )
        return Stream(checked(self._sentence_listener(prompt, terms, thinking), chunks))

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
        """The text that may be shown of what `write(None)` yields, sentence by sentence, and then `.pick`.

        To "retry", it calls `write(correction)`. While `thinking` is None, it holds the answer whole.
        `in_a_chat` passes on a reply that claims nothing, where otherwise the `fallback` takes its place.
        """
        prompt = Prompt(question=question, context=context)
        terms = Terms(
            "single", threshold, task=task, strict_citations=strict_citations, second_opinion=second_opinion
        )
        policy = Policy(terms, 1, False, unsupported, retries, fallback, thinking, in_a_chat)
        return Stream(relayed(policy.relay(self.pipeline, prompt), write))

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
    ) -> Pick:
        """Draw `n` samples from `generator(messages, n)`, by default the scorer's own model, and pick one.

        With `stop_early` it draws in rounds, and stops short of `n` once one answer is well ahead. With a
        context, `unsupported="retry"` has the generator go on from before an unsupported sentence, `retries` times.
        """
        terms = Terms(
            "samples", threshold, key, task, min_relevance=min_relevance, second_opinion=second_opinion
        )
        policy = Policy(terms, n, stop_early, unsupported, retries, is_a_chat=False)
        prompt = Prompt(question=question, context=context, tools=tools)
        return finish(self._answering(prompt, generator, policy))

    def score(
        self,
        question: Question,
        candidates: Candidates,
        *,
        context: Context = None,
        task: str | None = None,
        tools: Tools = None,
    ) -> Array:
        """Each candidate's state times the direction, in order. A blank one gets minus infinity."""
        return self.pipeline.score(
            Query(question=question, candidates=candidates, context=context, tools=tools), Terms(task=task)
        )

    @overload
    def pick_many(
        self,
        queries: Iterable[Query | Mapping[str, Any] | GrmError],
        *,
        threshold: float | None = None,
        key: Key = None,
        on_error: Literal["raise"] = "raise",
        task: str | None = None,
    ) -> Iterator[Pick]: ...

    @overload
    def pick_many(
        self,
        queries: Iterable[Query | Mapping[str, Any] | GrmError],
        *,
        threshold: float | None = None,
        key: Key = None,
        on_error: Literal["raise", "return"],
        task: str | None = None,
    ) -> Iterator[Pick | GrmError]: ...

    def pick_many(
        self,
        queries: Iterable[Query | Mapping[str, Any] | GrmError],
        *,
        threshold: float | None = None,
        key: Key = None,
        on_error: Literal["raise", "return"] = "raise",
        task: str | None = None,
    ) -> Iterator[Pick | GrmError]:
        """`pick` for each query, lazily, in order and several to a pass. "return" yields a bad query's error.

        An error among the queries, standing for one that could not be made, counts as a bad query.
        """
        return without_pauses(self._picking_many(queries, Terms(None, threshold, key, task), on_error))

    async def apick(
        self,
        question: Question,
        candidates: Candidates,
        *,
        context: Context = None,
        threshold: float | None = None,
        key: Key = None,
        task: str | None = None,
        tools: Tools = None,
    ) -> Pick:
        """`pick`, in a worker thread."""
        return await in_a_thread(
            self._picking(question, candidates, context, Terms(None, threshold, key, task), tools)
        )

    async def acheck(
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
    ) -> Pick:
        """`check`, in a worker thread."""
        terms = Terms(
            "single",
            threshold,
            task=task,
            min_relevance=min_relevance,
            strict_citations=strict_citations,
            second_opinion=second_opinion,
        )
        return await in_a_thread(
            self._checking(
                Prompt(question=question, context=context, tools=tools), answer, terms, unsupported
            )
        )

    async def acheck_call(
        self,
        messages: Question,
        call: Any,
        *,
        tools: Tools = None,
        context: Context = None,
        threshold: float | None = None,
    ) -> Pick:
        """`check_call`, in a worker thread."""
        return await in_a_thread(self._checking_calls(messages, call, tools, context, threshold))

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
        terms = Terms(
            "single", threshold, task=task, strict_citations=strict_citations, second_opinion=second_opinion
        )
        return AsyncStream(
            achecked(partial(self._sentence_listener, prompt, terms, thinking), chunks, in_a_thread)
        )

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
        prompt = Prompt(question=question, context=context)
        terms = Terms(
            "single", threshold, task=task, strict_citations=strict_citations, second_opinion=second_opinion
        )
        policy = Policy(terms, 1, False, unsupported, retries, fallback, thinking, in_a_chat)
        return AsyncStream(arelayed(partial(policy.relay, self.pipeline, prompt), write, in_a_thread))

    async def aanswer(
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
    ) -> Pick:
        """`answer`, in a worker thread."""
        terms = Terms(
            "samples", threshold, key, task, min_relevance=min_relevance, second_opinion=second_opinion
        )
        policy = Policy(terms, n, stop_early, unsupported, retries, is_a_chat=False)
        prompt = Prompt(question=question, context=context, tools=tools)
        return await in_a_thread(self._answering(prompt, generator, policy))

    def apick_many(
        self,
        queries: Iterable[Query | Mapping[str, Any] | GrmError],
        *,
        threshold: float | None = None,
        key: Key = None,
        on_error: Literal["raise", "return"] = "raise",
        task: str | None = None,
    ) -> Awaited[Any]:
        """`pick_many`, in a worker thread: use `async for`, or `await` for a list."""
        return Awaited(self._picking_many(queries, Terms(None, threshold, key, task), on_error))

    def _picking(
        self, question: Question, candidates: Candidates, context: Context, terms: Terms, tools: Tools = None
    ) -> Steps[Pick]:
        query = Query(question=question, candidates=candidates, context=context, tools=tools)
        return (yield from self.pipeline.picking(query, terms))

    def _checking(self, prompt: Prompt, answer: Any, terms: Terms, unsupported: Unsupported) -> Steps[Pick]:
        checked_unsupported(unsupported, can_retry=False)
        query = answer_query(prompt, answer)
        plan = judged(query, terms, SecondOpinion(terms, query))
        return gated((yield from carried_out(plan, self.pipeline, lambda _: [])), unsupported)

    def _checking_calls(
        self, messages: Question, call: Any, tools: Tools, context: Context, threshold: float | None
    ) -> Steps[Pick]:
        query = call_query(Prompt(question=messages, context=context, tools=tools), call)
        return (yield from self.pipeline.picking(query, Terms("single", threshold, checks_calls=True)))

    def _answering(self, prompt: Prompt, generator: Generator | None, policy: Policy) -> Steps[Pick]:
        if policy.terms.task not in (None, AUTO):  # A wrong one fails now, and not after the sampling.
            self.pipeline.direction(policy.terms.task)
        generator = self._own_generator if generator is None else generator
        return (yield from answering(self.pipeline, prompt, generator, policy))

    def _sentence_listener(self, prompt: Prompt, terms: Terms, thinking: bool) -> Listener:
        if not (listener := Listener(self.pipeline, prompt, terms, thinking)).judges_sentences:
            raise InputError(
                "a stream is judged by its sentences, which takes a context and a gate such as 'grounded'"
            )
        return listener

    def _picking_many(self, queries: Any, terms: Terms, on_error: str) -> Iterator[Pick | GrmError | None]:
        if on_error not in ("raise", "return"):
            raise InputError(f"on_error must be 'raise' or 'return', not {on_error!r}")
        if isinstance(queries, str | Query | Mapping) or not isinstance(queries, Iterable):
            raise InputError(f"queries must be an iterable of Query, not one {type(queries).__name__}")
        outcomes = pick_each(self.pipeline, queries, terms)
        return raising(outcomes) if on_error == "raise" else outcomes

    @cached_property
    def _own_generator(self) -> Generator:
        return resolved(None, self.pipeline.reader.backend)
