"""Run work that is written in steps: blocking, awaited or in the background. Cancelled work begins no new pass."""

import asyncio
import threading
from collections import deque
from collections.abc import AsyncIterator, Callable, Coroutine, Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import update_wrapper
from inspect import signature, unwrap
from itertools import takewhile
from typing import Any, Generic, ParamSpec, Self, TypeVar, get_args

from grm_rerank.backends.protocol import Steps, finish

Value = TypeVar("Value")
_Arguments = ParamSpec("_Arguments")


def blocking(method: Callable[_Arguments, Steps[Value]]) -> Callable[_Arguments, Value]:
    """Make a method that is written in steps run them all, and return their result."""

    def finished(*arguments: _Arguments.args, **options: _Arguments.kwargs) -> Value:
        return finish(method(*arguments, **options))

    own = signature(method)
    result = get_args(own.return_annotation)[-1]
    # `help` must show what the caller gets, and not the steps.
    vars(update_wrapper(finished, method))["__signature__"] = own.replace(return_annotation=result)
    finished.__annotations__ = method.__annotations__ | {"return": result}
    return finished


def awaitable(method: Callable[_Arguments, Value]) -> Callable[_Arguments, Coroutine[Any, Any, Value]]:
    """Make the `async` twin of a `blocking` method. It runs in a thread, and no pass begins once it is cancelled."""

    def steps(*arguments: Any, **options: Any) -> Steps[Value]:
        value: Value = yield from unwrap(method)(*arguments, **options)
        return value

    async def awaited(*arguments: _Arguments.args, **options: _Arguments.kwargs) -> Value:
        return await in_a_thread(steps(*arguments, **options))

    update_wrapper(awaited, method)
    awaited.__name__ = awaited.__qualname__ = f"a{method.__name__}"
    return awaited


class Awaited(Generic[Value]):
    """Use `async for` to take the values as they come, or `await` for the list of them.

    A wait that is cancelled or times out loses nothing: the next goes on from there.
    """

    def __init__(self, values_and_pauses: Iterator[Value | None]) -> None:
        self._source = values_and_pauses
        self._ready: deque[Value | _Raised] = deque()
        self._gathered: list[Value] = []
        self._advancing = threading.Lock()  # A cancelled wait's thread may still be in its last pass.

    def __aiter__(self) -> AsyncIterator[Value]:
        return self

    async def __anext__(self) -> Value:
        while not self._ready:
            abandoned = threading.Event()
            try:
                await asyncio.to_thread(self._advance, abandoned)
            finally:
                abandoned.set()
        if isinstance(value := self._ready.popleft(), _Raised):
            raise value.error
        return value

    def __await__(self) -> Generator[Any, None, list[Value]]:
        return self._gather().__await__()

    async def _gather(self) -> list[Value]:
        async for value in self:
            self._gathered.append(value)
        gathered, self._gathered = self._gathered, []
        return gathered

    def _advance(self, abandoned: threading.Event) -> None:
        with self._advancing:
            while not (self._ready or abandoned.is_set()):
                try:
                    if (value := next(self._source)) is not None:
                        self._ready.append(value)
                except StopIteration:
                    self._ready.append(_Raised(StopAsyncIteration()))
                except Exception as error:  # noqa: BLE001 - it is raised in its turn
                    self._ready.append(_Raised(error))


@dataclass(frozen=True)
class _Raised:
    error: Exception


class Meanwhile:
    """Work that another thread does while the `with` block waits for something else. Leaving the block gives it up."""

    def __init__(self, steps: Steps[None]) -> None:
        self._abandoned, pool = threading.Event(), ThreadPoolExecutor(1)
        self._work = pool.submit(list, takewhile(lambda _: not self._abandoned.is_set(), steps))
        pool.shutdown(wait=False)

    def wait(self) -> None:
        """Wait for the work, and ignore its errors. It only saves time, and the real work will meet them again."""
        self._work.exception()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._abandoned.set()


async def in_a_thread(steps: Steps[Value]) -> Value:
    def then_the_value() -> Iterator[tuple[Value] | None]:
        yield ((yield from steps),)

    return (await anext(Awaited(then_the_value())))[0]
