"""An answer's pieces -> its sentences' verdicts, each as soon as it can be given."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterable, Awaitable, Callable, Generator, Iterable
from contextlib import aclosing, closing
from typing import Any, Generic, Self, TypeAlias, TypeVar

from grm_rerank.backends.protocol import Steps, finish
from grm_rerank.errors import InputError
from grm_rerank.judge.awaiting import Meanwhile
from grm_rerank.judge.listener import Chunk, Listener
from grm_rerank.records.picks import Pick, Sentence

_Item = TypeVar("_Item")

Chunks: TypeAlias = Iterable[str | Chunk]
AsyncChunks: TypeAlias = AsyncIterable[str | Chunk]
Run: TypeAlias = Callable[[Steps[Any]], Awaitable[Any]]  # It does a model's work away from the event loop.


class Stream(Generic[_Item]):
    """Iterate over it. When it has ended, `pick` is the whole answer's. Closing it closes its source."""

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
    """The context is read in another thread, while the first sentence is awaited."""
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
            context.exception()  # Or asyncio would log one that a failed source has overtaken.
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
