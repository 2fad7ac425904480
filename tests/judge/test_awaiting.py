import asyncio
import threading

import pytest

from grm_rerank.backends.local.taps import TappedModel

LONG = [f"{number} no " * 9 for number in range(300)]  # It takes many passes.


@pytest.fixture
def held(monkeypatch):
    """Holds every pass until `release` is set, and counts them."""

    class Held:
        begun, release, passes = threading.Event(), threading.Event(), 0

    run = TappedModel.run

    def slow(*arguments):
        Held.passes += 1
        Held.begun.set()
        Held.release.wait(60)
        return run(*arguments)

    monkeypatch.setattr(TappedModel, "run", slow)
    return Held


def test_a_time_out_loses_no_pick(tiny_reranker, held):
    async def ids():
        picks = tiny_reranker.apick_many(
            {"question": "Item?", "candidates": ["no", "yes"], "id": n} for n in range(3)
        )
        for _ in range(2):
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(anext(picks), 0.05)
        held.release.set()
        return [pick.id async for pick in picks]

    assert asyncio.run(ids()) == [0, 1, 2]


@pytest.mark.parametrize("many", [False, True])
def test_a_cancelled_call_begins_no_further_pass(tiny_reranker, held, many):
    async def cancelled():
        query = {"question": "Item?", "candidates": LONG}
        task = asyncio.ensure_future(
            tiny_reranker.apick_many([query]) if many else tiny_reranker.apick(**query)
        )
        await asyncio.to_thread(held.begun.wait)
        task.cancel()
        await asyncio.wait([task])
        held.release.set()

    asyncio.run(cancelled())  # It ends when its threads have.
    assert held.passes == 1
