"""Check an answer while it is being written: give each sentence's verdict, and the text that may be shown so far."""

import asyncio
import json
from collections.abc import AsyncGenerator, AsyncIterable, Awaitable, Callable, Generator, Iterable, Iterator
from contextlib import aclosing, closing
from dataclasses import dataclass, field
from typing import Any, Generic, NamedTuple, Self, TypeAlias, TypeVar

from grm_rerank.backends.protocol import Steps, finish
from grm_rerank.chat.gating import gated, in_a_chat, reply_text
from grm_rerank.errors import InputError
from grm_rerank.judge.awaiting import Meanwhile
from grm_rerank.judge.listener import Chunk, Listener
from grm_rerank.judge.shown import complaint, indivisible, joined
from grm_rerank.records.defaults import Unsupported
from grm_rerank.records.picks import Pick, Sentence

_Item = TypeVar("_Item")

Chunks: TypeAlias = Iterable[str | Chunk]
AsyncChunks: TypeAlias = AsyncIterable[str | Chunk]
Run: TypeAlias = Callable[[Steps[Any]], Awaitable[Any]]  # It does a model's work away from the event loop.

# The request ends with a task, since a small model answers a bare complaint by repeating it to the user.
_GO_ON = (
    "{feedback}\nLeave that out, unless you can put it right. "
    "What else do the passages say that answers my question? Go on with your answer in the same language, "
    "without repeating yourself or mentioning this message."
)


class Stream(Generic[_Item]):
    """An iterator whose `pick` is the verdict on the whole answer, once it has ended. Closing it closes its source."""

    pick: Pick | None = None

    def __init__(self, items: Generator[_Item | Pick, None, None]) -> None:
        self._items = items

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> _Item:
        while isinstance(item := next(self._items), Pick):
            self.pick = item
        return item

    def close(self) -> None:
        self._items.close()


class AsyncStream(Generic[_Item]):
    """A `Stream` for `async for`."""

    pick: Pick | None = None

    def __init__(self, items: AsyncGenerator[_Item | Pick]) -> None:
        self._items = items

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> _Item:
        while isinstance(item := await anext(self._items), Pick):
            self.pick = item
        return item

    async def aclose(self) -> None:
        await self._items.aclose()


def verdicts(listener: Listener, chunks: Chunks) -> Generator[Sentence, None, None]:
    """Yield each sentence's verdict. Another thread reads the context while the first sentence is awaited."""
    if not isinstance(chunks, Iterable):
        raise InputError(f"the answer must be an iterable of strings, not {type(chunks).__name__}")
    try:
        with Meanwhile(listener.read_context()) as context:
            for chunk in chunks:
                if listener.hear(chunk):
                    context.wait()
                    yield from _judged(listener)
            listener.end()
            context.wait()
            yield from _judged(listener)
    finally:
        if hasattr(chunks, "close"):
            chunks.close()


async def averdicts(listener: Listener, chunks: AsyncChunks, run: Run) -> AsyncGenerator[Sentence]:
    if not isinstance(chunks, AsyncIterable):
        raise InputError(f"the answer must be an async iterable of strings, not {type(chunks).__name__}")
    context = asyncio.ensure_future(run(listener.read_context()))
    try:
        async for chunk in chunks:
            # A long text takes long to split, however short the piece that was added to it.
            if await asyncio.to_thread(listener.hear, chunk):
                await context
                for sentence in await _ajudged(listener, run):
                    yield sentence
        await asyncio.to_thread(listener.end)
        await context
        for sentence in await _ajudged(listener, run):
            yield sentence
    finally:
        if not context.cancel() and not context.cancelled():
            context.exception()  # Retrieve any error, or asyncio would log it when the source fails first.
        if hasattr(chunks, "aclose"):
            await chunks.aclose()


def _judged(listener: Listener) -> list[Sentence]:
    if ask := listener.ask(sentences := finish(listener.judge())):
        ask.run()
    return listener.opinion.applied(sentences)


async def _ajudged(listener: Listener, run: Run) -> list[Sentence]:
    if ask := listener.ask(sentences := await run(listener.judge())):
        await ask.arun()
    return listener.opinion.applied(sentences)


def checked(listener: Listener, chunks: Chunks) -> Generator[Sentence | Pick, None, None]:
    with closing(verdicts(listener, chunks)) as sentences:
        yield from sentences
    yield finish(listener.pick())


async def achecked(
    make: Callable[[], Listener], chunks: AsyncChunks, run: Run
) -> AsyncGenerator[Sentence | Pick]:
    listener = await asyncio.to_thread(make)  # It may have to find its direction.
    async with aclosing(averdicts(listener, chunks, run)) as sentences:
        async for sentence in sentences:
            yield sentence
    yield await run(listener.pick())


class Correction(NamedTuple):
    """What a model is told after a failed sentence. `written` is its answer so far, which ends with that `sentence`."""

    written: str
    sentence: str
    feedback: str = ""  # on the sentence, as `Pick.feedback` has it

    @property
    def messages(self) -> list[dict[str, Any]]:
        """The messages to add to a chat. They end with a user's turn, as not every API lets a model extend its own."""
        return [{"role": "assistant", "content": self.written}, {"role": "user", "content": self._request}]

    def after(self, question: str) -> str:
        """Append the correction to the question, for a chain that takes only a question."""
        return f"{question}\n\nYour answer so far: {json.dumps(self.written, ensure_ascii=False)}\n{self._request}"

    @property
    def _request(self) -> str:
        return _GO_ON.format(feedback=self.feedback or json.dumps(self.sentence, ensure_ascii=False))


# A function that starts the model. It is given None at first, and a correction for each retry.
Write: TypeAlias = Callable[[Correction | None], Chunks]
AsyncWrite: TypeAlias = Callable[[Correction | None], AsyncChunks]


@dataclass
class Relay:
    """Decides what may be sent of a streamed answer. `relayed` and `arelayed` drive it, and do the waiting.

    In a chat, a reply without a claim goes on as it was written.
    """

    listener: Listener
    unsupported: Unsupported
    retries: int
    fallback: str
    is_a_chat: bool
    sent: str = ""
    is_interrupted: bool = False
    correction: Correction | None = None
    _sentences: list[Sentence] = field(default_factory=list)

    def take(self, sentence: Sentence) -> None:
        """Take a sentence's verdict. A failure may interrupt the model, and leave a correction to restart it with.

        A model that calls tools is never interrupted, since its calls would be lost.
        """
        while self._sentences and self._sentences[-1].end > sentence.start:
            self._sentences.pop()
        self._sentences.append(sentence)
        if sentence.supported or self.listener.calls_tools:
            return
        # No model could go on from the middle of a table, so its row is dropped.
        is_in_a_table = sentence.block and sentence.block.table is not None
        if self.unsupported == "stop":
            self.listener.stop_at(sentence.end)
            self.is_interrupted = True
        elif self.unsupported == "retry" and self.retries and not is_in_a_table:
            first, whole = (each.block or each for each in (self._sentences[0], sentence))
            written = self.listener.text[first.start : whole.end]
            self.correction = Correction(written, written[whole.start - first.start :], complaint([sentence]))
            self._sentences = [each for each in self._sentences if each.end <= whole.start]
            self.is_interrupted, self.retries = True, self.retries - 1
            self.listener.stop_at(whole.start)

    def tries(self) -> Iterator[Correction | None]:
        """Yield what to start the model with: None at first, and then the correction for each retry."""
        yield None
        while correction := self.correction:
            self.correction, self.is_interrupted = None, False
            yield correction

    def cleared(self) -> str:
        """Give the new text to send. A greeting is held until a claim passes, since the fallback may yet replace it."""
        if self.unsupported == "refuse" or self.listener.has_ended or self.listener.calls_tools:
            return ""
        if (last := self._sentences[-1]).block and last.start != last.block.last:
            return ""
        sentences = indivisible(self._sentences)
        has_a_claim = any(each.supported and each.kind == "claim" for each in sentences)
        return self._unsent(joined(self.listener.text, sentences)) if has_a_claim else ""

    def ending(self, whole: Pick) -> tuple[Pick, str]:
        """Give the final pick, and any text that is left to send."""
        pick = gated(whole, self.unsupported)
        pick = in_a_chat(pick) if self.is_a_chat else pick
        fallback = "" if self.listener.calls_tools else self.fallback
        return pick, self._unsent(reply_text(pick, self.unsupported, fallback).strip())

    def _unsent(self, text: str) -> str:
        """Give the unsent part of `text`. Sent text cannot be taken back, even if it proves a trace or is filtered."""
        new = text.removeprefix(self.sent) if text.startswith(self.sent) else f"\n\n{text}" * bool(text)
        self.sent = text
        return new


def relayed(relay: Relay, write: Write) -> Generator[str | Pick, None, None]:
    for correction in relay.tries():
        with closing(verdicts(relay.listener, write(correction))) as sentences:
            for sentence in sentences:
                relay.take(sentence)
                if relay.is_interrupted:
                    break
                if text := relay.cleared():
                    yield text
    pick, text = relay.ending(finish(relay.listener.pick()))
    yield pick
    if text:
        yield text


async def arelayed(make: Callable[[], Relay], write: AsyncWrite, run: Run) -> AsyncGenerator[str | Pick]:
    relay = await asyncio.to_thread(make)  # It may have to find its direction.
    for correction in relay.tries():
        async with aclosing(averdicts(relay.listener, write(correction), run)) as sentences:
            async for sentence in sentences:
                await asyncio.to_thread(relay.take, sentence)
                if relay.is_interrupted:
                    break
                if text := await asyncio.to_thread(relay.cleared):
                    yield text
    pick, text = await asyncio.to_thread(relay.ending, await run(relay.listener.pick()))
    yield pick
    if text:
        yield text
