"""Plans and their drivers. A plan yields requests for drafts and verdicts, and a sync or async driver meets them."""

import asyncio
from collections.abc import Awaitable, Callable, Generator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias, TypeVar

from grm_rerank.backends.protocol import Steps
from grm_rerank.chat.streams import Correction, Run
from grm_rerank.judge.awaiting import Meanwhile
from grm_rerank.judge.opinions import Ask, SecondOpinion
from grm_rerank.judge.pipeline import Pipeline
from grm_rerank.judge.route import Terms
from grm_rerank.records.messages import Message
from grm_rerank.records.picks import Pick
from grm_rerank.records.queries import Query

_Value = TypeVar("_Value")


@dataclass(frozen=True)
class Draft:
    """One reply from a model, independent of any framework. If its API marks it as a refusal, `text` is the refusal."""

    text: str = ""
    finish_reason: str | None = None  # as a `Sample` has it
    calls: str | None = None  # the JSON of its tool calls
    reasons_apart: bool = False  # The model's reasoning came in a field of its own, and so not in the text.
    # The whole reply in OpenAI's form, which a guard sends back with its feedback.
    message: Message | None = None


class Rejection(NamedTuple):
    """The calls that a guard has held back, each with its feedback as its result."""

    messages: list[dict[str, Any]]


class Draw(NamedTuple):
    """A request for drafts. Drafts that fail may be left out, but the first request must get at least one."""

    wanted: int
    drawn: int = 0  # how many drafts were asked for before, so that a seed can be advanced
    correction: Correction | Rejection | None = None  # to add to the chat
    meanwhile: Steps[None] | None = None  # work for the driver to do while it waits for the drafts


class Judge(NamedTuple):
    query: Query
    terms: Terms


class Judgement(NamedTuple):
    query: Query
    pick: Pick


Need: TypeAlias = Draw | Judge | Ask | Steps[Any]
Plan: TypeAlias = Generator[Need, Any, _Value]


def judged(query: Query, terms: Terms, opinion: SecondOpinion) -> Plan[Pick]:
    pick: Pick = yield Judge(query, terms)
    if ask := opinion.ask_about(pick):
        yield ask
    return opinion.revised(pick)


def carried_out(
    plan: Plan[_Value], pipeline: Pipeline, draw: Callable[[Draw], Sequence[Draft]]
) -> Steps[_Value]:
    need, value = _advanced(plan, None)
    while need is not None:
        found: Any = None
        if isinstance(need, Draw):
            found = _drawn(draw, need)
            yield
        elif isinstance(need, Ask):
            need.run()
            yield
        else:
            found = yield from pipeline.picking(*need) if isinstance(need, Judge) else need
        need, value = _advanced(plan, found)
    result: _Value = value
    return result


async def acarried_out(
    plan: Plan[_Value],
    draw: Callable[[Draw], Awaitable[Sequence[Draft]]],
    judge: Callable[[Query, Terms], Awaitable[Pick]],
    run: Run,
) -> _Value:
    """Drive a plan from a coroutine. The plan parses long texts, so it too is kept off the event loop."""
    need, value = await asyncio.to_thread(_advanced, plan, None)
    while need is not None:
        if isinstance(need, Draw | Ask):
            found: Any = await (_adrawn(draw, need, run) if isinstance(need, Draw) else need.arun())
        else:
            found = await (judge(*need) if isinstance(need, Judge) else run(need))
        need, value = await asyncio.to_thread(_advanced, plan, found)
    result: _Value = value
    return result


def _drawn(draw: Callable[[Draw], Sequence[Draft]], asked: Draw) -> Sequence[Draft]:
    if asked.meanwhile is None:
        return draw(asked)
    with Meanwhile(asked.meanwhile) as work:
        drafts = draw(asked)
        work.wait()
        return drafts


async def _adrawn(
    draw: Callable[[Draw], Awaitable[Sequence[Draft]]], asked: Draw, run: Run
) -> Sequence[Draft]:
    if asked.meanwhile is None:
        return await draw(asked)
    work = asyncio.ensure_future(run(asked.meanwhile))
    work.add_done_callback(
        lambda _: work.cancelled() or work.exception()
    )  # The check will meet any error again.
    try:
        drafts = await draw(asked)
        await asyncio.wait([work])
        return drafts
    finally:
        work.cancel()


def _advanced(plan: Plan[Any], found: Any) -> tuple[Need | None, Any]:
    """Advance a plan. Give what it needs next or, if it has ended, its result."""
    try:
        return plan.send(found), None
    except StopIteration as end:
        return None, end.value
