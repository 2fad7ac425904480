"""Whoever waits for a whole reply has the context read meanwhile."""

import asyncio

import httpx
import pytest
from grm_rerank.integrations.langchain import AnswerGate, AnswerGateMiddleware
from langchain.agents import create_agent
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.runnables import RunnableLambda, RunnablePassthrough
from support import BAD, HANDBOOK, LEAVE, SOUND, completion, serving, stand_in, wait_until

CONTEXT = [*HANDBOOK, "The office opens at nine and closes at five. " * 20]
GIVEN = {"question": LEAVE, "context": CONTEXT}


def by_answer(reranker, write):
    return reranker.answer(LEAVE, lambda *_: [write()], n=1, context=CONTEXT).answer


def by_the_proxy(reranker, write):
    with (
        stand_in(lambda _: (200, completion(write()))) as (upstream, _),
        serving(reranker, upstream=upstream, n=1) as url,
    ):
        asked = {
            "model": "m",
            "messages": [{"role": "user", "content": LEAVE}],
            "grm_rerank": {"context": CONTEXT},
        }
        return httpx.post(f"{url}/v1/chat/completions", json=asked).json()["choices"][0]["message"]["content"]


def around_a_chain(reranker, write):
    return AnswerGate(reranker).around(RunnableLambda(lambda _: write())).invoke(GIVEN)


def around_an_async_chain(reranker, write):
    return asyncio.run(AnswerGate(reranker).around(RunnableLambda(lambda _: write())).ainvoke(GIVEN))


def after_a_streamed_chain(reranker, write):
    return "".join(
        (RunnablePassthrough.assign(answer=lambda _: write()) | AnswerGate(reranker)).stream(GIVEN)
    )


def in_an_agent(reranker, write):
    model = GenericFakeChatModel(messages=iter(write, None))
    agent = create_agent(model, system_prompt=" ".join(CONTEXT), middleware=[AnswerGateMiddleware(reranker)])
    return agent.invoke({"messages": [("user", LEAVE)]})["messages"][-1].text


@pytest.mark.parametrize(
    "entry",
    [by_answer, by_the_proxy, around_a_chain, around_an_async_chain, after_a_streamed_chain, in_an_agent],
)
@pytest.mark.parametrize("text", [SOUND, BAD])
def test_the_context_is_read_before_the_reply_is_whole(reranker, entry, text):
    (reads := reranker.pipeline.reader.backend.reads).clear()

    def write():
        wait_until(lambda: reads)
        return text

    assert (entry(reranker, write) == text, len(reads)) == (text == SOUND, 2)


def test_only_the_question_and_the_answer_are_left_to_read_and_the_verdict_is_the_same(real, passes):
    pick = real.answer(LEAVE, lambda *_: [SOUND], n=1, context=CONTEXT)
    *_, (_, context), (_, rest) = passes
    real.pipeline.reader.forget_contexts()
    assert (context > 200, rest < 30) == (True, True)
    assert pick.confidence == pytest.approx(real.check(LEAVE, SOUND, context=CONTEXT).confidence, abs=1e-4)
