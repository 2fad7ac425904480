"""With `unsupported="flag"`, each adapter hands on what it was given while the scorer is still held up."""

import asyncio
import json
import threading

import pytest
from grm_rerank.integrations import haystack
from grm_rerank.integrations.langchain import AnswerGate, AnswerGateMiddleware
from grm_rerank.integrations.llama_index import GatedQueryEngine
from haystack import Document
from haystack.dataclasses import ChatMessage
from langchain.agents import create_agent
from langchain_core.language_models import GenericFakeChatModel
from llama_index.core.base.response.schema import AsyncStreamingResponse, Response, StreamingResponse
from llama_index.core.query_engine import CustomQueryEngine
from llama_index.core.schema import NodeWithScore, TextNode
from scripted import scripted_reranker
from support import BAD, HANDBOOK, LEAVE, SOUND, in_pieces

from grm_rerank import Reranker
from grm_rerank.adapting import Draft, Policy, Terms, reply, watcher
from grm_rerank.chat.watching import MOST_WAITING

GIVEN = {"question": LEAVE, "context": HANDBOOK}


@pytest.fixture
def go_on():
    yield (event := threading.Event())
    event.set()


@pytest.fixture
def held(tokenizer, go_on, monkeypatch):
    reranker = scripted_reranker(tokenizer, "grounded")
    reranker.pipeline.reader.backend.before_a_pass = go_on.wait
    monkeypatch.setattr(Reranker, "from_pretrained", lambda **_: reranker)
    return reranker


def model(text):
    return GenericFakeChatModel(messages=iter([text]))


def in_a_chain(reranker, text, **options):
    gate = AnswerGate(reranker, **options)
    return gate.invoke(GIVEN | {"answer": text}), gate


def in_a_streamed_chain(reranker, text, **options):
    gate = AnswerGate(reranker, **options)
    pieces = list(gate.around((lambda given: given["question"]) | model(text)).stream(GIVEN))
    assert len(pieces) > 1
    return "".join(pieces), gate


def in_an_agent(reranker, text, **options):
    gate = AnswerGateMiddleware(reranker, **options)
    agent = create_agent(model(text), system_prompt=" ".join(HANDBOOK), middleware=[gate])
    events = agent.stream({"messages": [("user", LEAVE)]}, stream_mode="messages")
    pieces = [message.text for message, _ in events]
    assert len(pieces) > 1
    return "".join(pieces), gate


def engine(make):
    class Engine(CustomQueryEngine):
        def custom_query(self, query_str):
            return make([NodeWithScore(node=TextNode(text=each)) for each in HANDBOOK])

    return Engine()


def in_llama_index(reranker, text, **options):
    gate = GatedQueryEngine(engine(lambda nodes: Response(text, nodes)), reranker, **options)
    return str(gate.query(LEAVE)), gate


def in_a_llama_index_stream(reranker, text, **options):
    gate = GatedQueryEngine(
        engine(lambda nodes: StreamingResponse(in_pieces(text), nodes)), reranker, **options
    )
    return "".join(gate.query(LEAVE).response_gen), gate


def in_an_async_llama_index_stream(reranker, text, **options):
    async def pieces():
        for piece in in_pieces(text):
            yield piece

    async def read():
        return "".join([each async for each in (await gate.aquery(LEAVE)).async_response_gen()])

    gate = GatedQueryEngine(
        engine(lambda nodes: AsyncStreamingResponse(pieces(), nodes)), reranker, **options
    )
    return asyncio.run(read()), gate


def in_haystack(_, text, **options):
    gate = haystack.AnswerGate.from_dict(haystack.AnswerGate(**options).to_dict())
    [reply] = gate.run(
        LEAVE, [ChatMessage.from_assistant(text)], [Document(content=each) for each in HANDBOOK]
    )["replies"]
    return reply.text, gate


ADAPTERS = [
    in_a_chain,
    in_a_streamed_chain,
    in_an_agent,
    in_llama_index,
    in_a_llama_index_stream,
    in_an_async_llama_index_stream,
    in_haystack,
]


@pytest.mark.parametrize("adapter", ADAPTERS)
@pytest.mark.parametrize(("text", "verdict"), [(BAD, "flagged"), (SOUND, "passed")])
def test_nothing_is_changed_or_delayed_and_the_verdict_is_logged(
    held, go_on, tmp_path, adapter, text, verdict
):
    shown, gate = adapter(held, text, unsupported="flag", threshold=0.6, log=tmp_path / "log.jsonl")
    assert (shown, gate.watcher.counts) == (text, {})
    go_on.set()
    gate.watcher.wait()
    line = json.loads((tmp_path / "log.jsonl").read_text())
    assert (gate.watcher.counts, line["response"], line["verdict"]["threshold"]) == ({verdict: 1}, text, 0.6)


@pytest.mark.parametrize("adapter", [in_a_chain, in_llama_index, in_haystack])
@pytest.mark.parametrize("unsupported", ["refuse", "drop"])
def test_a_gate_that_is_switched_on_logs_what_it_held_back(held, go_on, tmp_path, adapter, unsupported):
    go_on.set()
    shown, _ = adapter(held, BAD, unsupported=unsupported, log=tmp_path / "log.jsonl")
    assert (shown, json.loads((tmp_path / "log.jsonl").read_text())["response"]) == ("I don't know.", BAD)


def test_a_watcher_counts_what_it_drops_and_what_fails(held, go_on):
    own, policy = watcher(held), Policy(Terms("single"), unsupported="flag")
    for question in [LEAVE, " ", *[LEAVE] * MOST_WAITING]:
        own.watch(policy, question, Draft(BAD), context=HANDBOOK)
    go_on.set()
    own.wait()
    assert own.counts == {"flagged": MOST_WAITING - 1, "failed": 1, "dropped": 2}


def test_a_check_keeps_the_answer_and_gives_the_verdict(reranker):
    pick = reranker.check(LEAVE, BAD, context=HANDBOOK, unsupported="flag")
    assert (bool(pick), pick.reason, pick.answer) == (False, "low_confidence", BAD)


@pytest.mark.parametrize("has_a_log", [True, False])
def test_a_flagged_reply_is_warned_of_only_if_nothing_else_records_it(reranker, tmp_path, caplog, has_a_log):
    own = watcher(reranker, log=tmp_path / "log.jsonl" if has_a_log else None)
    own.watch(Policy(Terms("single"), unsupported="flag"), LEAVE, Draft(BAD), context=HANDBOOK)
    own.wait()
    assert ("Flagged a reply" in caplog.text) == (not has_a_log)


def test_a_log_has_all_the_samples_if_they_were_only_compared(reranker, tmp_path):
    samples = ["Paris", "Paris", "Lyon"]
    outcome = reply(
        reranker, Policy(Terms("samples"), n=3), "The capital of France?", lambda _: list(map(Draft, samples))
    )
    watcher(reranker, log=tmp_path / "log.jsonl").record(*outcome.judgements)
    assert len(json.loads((tmp_path / "log.jsonl").read_text())["candidates"]) == len(samples)
