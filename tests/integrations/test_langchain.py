import asyncio
import itertools

import pytest
from grm_rerank.integrations.langchain import AnswerGate, AnswerGateMiddleware, AnswerPicker, BestOfN
from langchain.agents import create_agent
from langchain.agents.middleware import after_model
from langchain.agents.structured_output import ToolStrategy
from langchain_core.caches import InMemoryCache
from langchain_core.documents import Document
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage, AIMessageChunk, HumanMessage
from langchain_core.output_parsers import StrOutputParser
from langchain_core.outputs import ChatGenerationChunk
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.runnables import RunnableLambda, RunnablePassthrough
from langchain_core.tools import tool
from langchain_tests.unit_tests import ChatModelUnitTests
from langgraph.checkpoint.memory import InMemorySaver
from pydantic import BaseModel
from support import BAD, HANDBOOK, INVENTED, LEAVE, OPTIONS, PASSAGE, QUESTION, SOUND, WHEN

from grm_rerank import InputError

USAGE = {"input_tokens": 10, "output_tokens": 2, "total_tokens": 12}
YEARS = [("1889", "1889"), ("1925", "I don't know."), ("<think>'1925'</think> 1889", "1889")]
MIXED = f"{SOUND} {INVENTED}"
LOOK_UP = AIMessage("", tool_calls=[{"name": "look_up", "args": {}, "id": "1"}])


class Scripted(GenericFakeChatModel):
    """Says its lines in turn, and can stream the spoken ones."""

    def bind_tools(self, tools, **kwargs):
        return self.bind(tools=tools)

    def _stream(self, messages, *_, **kwargs):
        line = next(self.messages)
        if line.tool_calls:
            yield ChatGenerationChunk(message=AIMessageChunk("", tool_calls=line.tool_calls))
        else:
            yield from GenericFakeChatModel(messages=iter([line]))._stream(messages)


def saying(*lines):
    messages = [AIMessage(line, usage_metadata=USAGE) if isinstance(line, str) else line for line in lines]
    return Scripted(messages=map(AIMessage.model_copy, itertools.cycle(messages)))


@tool
def look_up() -> str:
    """Read about the tower."""
    return PASSAGE


def test_the_picker_batches_for_real(real, passes):
    picker, asked = AnswerPicker(real, task="factual"), {"question": QUESTION, "candidates": OPTIONS}
    with_objects = {
        "question": [HumanMessage(WHEN)],
        "candidates": [AIMessage("1925"), AIMessage("1889")],
        "context": [Document(PASSAGE)],
    }
    first, bad, last = picker.batch([asked, {"question": "Why?"}, with_objects], return_exceptions=True)
    assert len(passes) == 1
    assert (first.answer, type(bad)) == ("carbon dioxide", InputError)
    assert last.confidence == pytest.approx(
        real.pick(WHEN, ["1925", "1889"], context=PASSAGE, task="factual").confidence, abs=1e-4
    )
    assert asyncio.run((picker | (lambda pick: pick.index)).ainvoke(asked)) == 1
    assert [pick.index for pick in asyncio.run(picker.abatch([asked, asked]))] == [1, 1]
    with pytest.raises(InputError, match="candidates"):
        picker.invoke({"question": "Why?"})


class TestBestOfNStandard(ChatModelUnitTests):
    @pytest.fixture(autouse=True)
    def _with_reranker(self, open_reranker):
        self.reranker = open_reranker

    @property
    def chat_model_class(self):
        return BestOfN

    @property
    def chat_model_params(self):
        return {"llm": saying("Paris"), "reranker": self.reranker}


def test_best_of_n_returns_the_best_with_the_usage_summed(open_reranker):
    model = BestOfN(llm=saying("Lyon", "Paris", "Paris"), reranker=open_reranker, n=3)
    for reply in (
        model.invoke("What is the capital of France?"),
        asyncio.run(model.ainvoke("What is the capital of France?")),
    ):
        assert (reply.content, reply.usage_metadata["total_tokens"]) == ("Paris", 36)
        assert reply.response_metadata["grm_rerank"]["calibrated"]


def test_best_of_n_refuses_without_streaming_a_sample(open_reranker):
    model = BestOfN(
        llm=saying("Lyon").bind(temperature=1), reranker=open_reranker, n=2, threshold=1, refusal="Pass."
    )

    async def events():
        return [event async for event in (model | StrOutputParser()).astream_events("Capital of France?")]

    assert [chunk.content for chunk in model.stream("Capital of France?")] == ["Pass."]
    assert "Pass." in (heard := str(asyncio.run(events())))
    assert "Lyon" not in heard


def test_best_of_n_passes_tool_calls_through(open_reranker):
    model = BestOfN(llm=saying(LOOK_UP), reranker=open_reranker, n=2).bind_tools([look_up])
    assert model.invoke(WHEN).tool_calls == LOOK_UP.tool_calls


@pytest.mark.parametrize("answer", [BAD, f"{BAD} </think> {HANDBOOK[1]}"])
def test_by_default_a_false_answer_is_stopped(reranker, answer):
    assert (
        AnswerGate(reranker).invoke({"question": LEAVE, "answer": answer, "context": HANDBOOK}).count("yacht")
        == 0
    )
    agent = create_agent(
        saying(answer), system_prompt=HANDBOOK[1], middleware=[AnswerGateMiddleware(reranker)]
    )
    assert "yacht" not in str(agent.invoke({"messages": [LEAVE]}))


def test_the_text_beside_a_call_is_checked_and_the_call_goes_on(reranker):
    model = saying(LOOK_UP.model_copy(update={"content": BAD}), "It was finished in 1889.")
    state = create_agent(model, [look_up], middleware=[AnswerGateMiddleware(reranker)]).invoke(
        {"messages": [WHEN]}
    )
    assert ("yacht" in str(state), state["messages"][2].content) == (False, PASSAGE)


@pytest.mark.parametrize(("year", "expected"), YEARS)
def test_the_gate_in_a_rag_chain(grounded_reranker, between, year, expected):
    gate = AnswerGate(grounded_reranker, threshold=between)
    answerer = ChatPromptTemplate.from_template("{context} {question}") | saying(year)
    answerer = answerer.with_config(run_name="bound")
    asked = {"question": WHEN, "context": [Document(PASSAGE)]}
    assert list((RunnablePassthrough.assign(answer=answerer) | gate).stream(asked)) == [expected]

    async def events():
        return [event["data"] async for event in gate.around(answerer).astream_events(asked)]

    heard = asyncio.run(events())
    assert heard[-1]["output"] == gate.around(answerer).invoke(asked) == expected
    assert "'1925'" not in str(heard)


@pytest.mark.parametrize(("year", "expected"), YEARS)
def test_an_agents_rejected_answer_is_in_no_stream_and_no_history(grounded_reranker, between, year, expected):
    middleware = [AnswerGateMiddleware(grounded_reranker, threshold=between)]
    agent = create_agent(
        saying(LOOK_UP, year), [look_up], middleware=middleware, checkpointer=InMemorySaver()
    )
    asked, threads = (
        {"messages": [HumanMessage(WHEN)]},
        [{"configurable": {"thread_id": name}} for name in "ab"],
    )

    async def events():
        return [event["data"] async for event in agent.astream_events(asked, threads[1])]

    streamed = list(agent.stream(asked, threads[0], stream_mode=["messages", "updates", "values", "debug"]))
    heard = str(
        [streamed, asyncio.run(events()), [list(agent.get_state_history(thread)) for thread in threads]]
    )
    assert "'1925'" not in heard
    assert [data[0].content for mode, data in streamed if mode == "messages"][-1] == expected
    assert [agent.get_state(thread).values["messages"][-1].content for thread in threads] == [expected] * 2


class Year(BaseModel):
    year: int


IN_1925 = AIMessage("", tool_calls=[{"name": "Year", "args": {"year": 1925}, "id": "1"}])


@after_model
def onlooker(state, runtime):
    """Any such middleware changes where the agent goes after the model, and it may rewrite the messages."""
    return {"messages": [AIMessage("Seen.")]}


@pytest.mark.parametrize("threshold", [0, 1])
@pytest.mark.parametrize("place", [None, 0, 1])
def test_a_structured_answer_is_gated_too_and_asked_for_once(grounded_reranker, threshold, place):
    middleware = [AnswerGateMiddleware(grounded_reranker, threshold=threshold)]
    if place is not None:
        middleware.insert(place, onlooker)
    model = Scripted(messages=iter([IN_1925.model_copy(), IN_1925.model_copy()]))
    agent = create_agent(
        model,
        response_format=ToolStrategy(Year),
        middleware=middleware,
        checkpointer=InMemorySaver(),
    )
    for turn in (1, 2):
        state = agent.invoke({"messages": [WHEN]}, {"configurable": {"thread_id": "a"}})
        assert ("year=1925" in str(state), str(state).count("Seen.")) == (
            threshold == 0,
            turn * (place is not None),
        )
    assert next(model.messages, None) is None


def test_the_gate_drops_unsupported_sentences_and_tells_whoever_asks(reranker):
    verdicts = []
    gate = AnswerGate(reranker, threshold=0.5, unsupported="drop", on_verdict=verdicts.append)
    assert gate.invoke({"question": LEAVE, "answer": MIXED, "context": HANDBOOK}) == SOUND
    assert [each.text for each in verdicts[0].sentences if not each.supported] == [INVENTED]
    with pytest.raises(InputError, match="unsupported must be"):
        AnswerGate(reranker, threshold=0.5, unsupported="ignore")


def test_the_middleware_reads_passages_in_the_system_message(reranker):
    middleware = [AnswerGateMiddleware(reranker, threshold=0.5, unsupported="drop")]
    state = create_agent(
        saying(AIMessage(MIXED, response_metadata={"logprobs": MIXED.split()})),
        system_prompt="\n".join(HANDBOOK),
        middleware=middleware,
    ).invoke({"messages": [LEAVE]})
    assert state["messages"][-1].content == SOUND
    assert "voucher" not in str(state)


def test_no_reasoning_goes_on_but_what_a_provider_signed_beside_a_call(reranker):
    signed = {"type": "thinking", "thinking": "Look it up.", "signature": "s"}
    call = LOOK_UP.model_copy(update={"content": [signed, {"type": "text", "text": BAD}]})
    parts = [{"type": "thinking", "thinking": BAD}, {"type": "text", "text": "It was finished in 1889."}]
    model = saying(call, AIMessage(parts, additional_kwargs={"reasoning": BAD}))
    agent = create_agent(model, [look_up], middleware=[AnswerGateMiddleware(reranker)])
    messages = agent.invoke({"messages": [WHEN]})["messages"]
    assert (messages[1].content, "yacht" in str(messages)) == ([signed], False)


def test_a_cache_does_not_make_votes_of_one_sample(tiny_reranker):
    lines = iter(["1 no", "2 no", "3 yes"])
    model = BestOfN(llm=Scripted(messages=lines, cache=InMemoryCache()), reranker=tiny_reranker, n=3)
    assert model.invoke("Item?", {"max_concurrency": 1}).content == "3 yes"


NOTICE = HANDBOOK[0]
LIVE = [
    ("drop", [SOUND, f" {NOTICE}"]),
    ("stop", [SOUND, "\n\nI don't know."]),
    ("retry", [SOUND, f" {SOUND[:-1]}!"]),
]


def wrong_then_right():
    return saying(f"{MIXED} {NOTICE}", f"{SOUND[:-1]}!")


async def listed(stream):
    return [each async for each in stream]


@pytest.mark.parametrize(("unsupported", "shown"), LIVE)
def test_a_gate_around_a_chain_streams_what_it_has_cleared(reranker, unsupported, shown):
    def chain():
        gate = AnswerGate(reranker, unsupported=unsupported, thinking=False, on_verdict=verdicts.append)
        return gate.around(ChatPromptTemplate.from_template("{context} {question}") | wrong_then_right())

    asked, verdicts = {"question": LEAVE, "context": HANDBOOK}, []
    assert list(chain().stream(asked)) == asyncio.run(listed(chain().astream(asked))) == shown
    assert chain().invoke(asked) == "".join(shown)
    assert "voucher" not in repr(asyncio.run(listed(chain().astream_events(asked))))
    assert len(verdicts) == 4


def test_a_gate_after_a_chain_streams_too_but_cannot_retry(reranker):
    def chain(unsupported):
        answerer = ChatPromptTemplate.from_template("{question}") | wrong_then_right() | StrOutputParser()
        return RunnablePassthrough.assign(answer=answerer) | AnswerGate(
            reranker, unsupported=unsupported, thinking=False
        )

    asked = {"question": LEAVE, "context": HANDBOOK}
    assert (
        list(chain("drop").stream(asked)) == asyncio.run(listed(chain("drop").astream(asked))) == LIVE[0][1]
    )
    with pytest.raises(InputError, match="around"):
        chain("retry").invoke(asked)


@pytest.mark.parametrize(("unsupported", "shown"), LIVE)
def test_an_agent_streams_what_the_middleware_has_cleared(reranker, unsupported, shown):
    def agent():
        gate = AnswerGateMiddleware(reranker, unsupported=unsupported, thinking=False)
        model = saying(LOOK_UP, f"{MIXED} {NOTICE}", f"{SOUND[:-1]}!")
        return create_agent(model, tools=[look_up], system_prompt=" ".join(HANDBOOK), middleware=[gate])

    asked, modes = {"messages": [HumanMessage(LEAVE)]}, {"stream_mode": ["messages", "values"]}
    for events in (
        list(agent().stream(asked, **modes)),
        asyncio.run(listed(agent().astream(asked, **modes))),
    ):
        messages = [each[0] for mode, each in events if mode == "messages" and isinstance(each[0], AIMessage)]
        assert [each.text for each in messages if each.text] == shown
        assert [each.text for each in events[-1][1]["messages"]] == [LEAVE, "", PASSAGE, "".join(shown)]
        assert "voucher" not in repr(events)


@pytest.mark.parametrize("unsupported", ["refuse", "drop"])
def test_a_refusal_in_a_field_of_its_own_goes_on(reranker, unsupported):
    refusal = "I'm sorry, I can't help with that."
    answerer = RunnableLambda(lambda _: AIMessage("", additional_kwargs={"refusal": refusal}))
    gate = AnswerGate(reranker, unsupported=unsupported).around(answerer)
    assert gate.invoke({"question": LEAVE, "context": HANDBOOK}) == refusal
