"""`ToolGuardMiddleware`, and the example of a graph's node, in real agents."""

import asyncio
import runpy

import pytest
from grm_rerank.integrations.langchain import AnswerGateMiddleware, ToolGuardMiddleware
from langchain.agents import create_agent
from langchain.agents.middleware import (
    LLMToolSelectorMiddleware,
    ModelRetryMiddleware,
    ToolCallLimitMiddleware,
    ToolRetryMiddleware,
)
from langchain.agents.structured_output import ToolStrategy
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.runnables import RunnableLambda
from langchain_core.tools import StructuredTool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command
from pydantic import BaseModel
from support import HANDBOOK, ROOT, SOUND, TOOLS, WHERE

from grm_rerank import InputError

ASKED, THREAD = {"messages": [("user", WHERE)]}, {"configurable": {"thread_id": "a"}}
THANKS = "Is there anything else?"


class Scripted(BaseChatModel):
    """Each line is a text, or the orders to look up at once."""

    lines: list
    heard: list = []  # noqa: RUF012

    @property
    def _llm_type(self):
        return "scripted"

    def bind_tools(self, tools, **kwargs):
        return self

    def with_structured_output(self, schema, **kwargs):
        return RunnableLambda(lambda _: {"tools": ["get_order"]})

    def _generate(self, messages, *_, **kwargs):
        self.heard.append(messages)
        line, turn = self.lines[len(self.heard) - 1], len(self.heard)
        usage = {"input_tokens": 1, "output_tokens": 1, "total_tokens": 2}
        if isinstance(line, list):
            calls = [
                {"name": "get_order", "args": {"order_id": each}, "id": f"{turn}.{each}"} for each in line
            ]
            line = AIMessage("", tool_calls=calls, usage_metadata=usage)
        return ChatResult(
            generations=[ChatGeneration(message=AIMessage(line) if isinstance(line, str) else line)]
        )


@pytest.fixture
def ran():
    return []


@pytest.fixture
def tools(ran):
    def made(name, description, parameters):
        run = lambda order_id: ran.append(order_id) or "shipped"  # noqa: E731
        hints = {"readOnlyHint": name == "get_order"}
        return StructuredTool(
            name=name, description=description, args_schema=parameters, func=run, metadata=hints
        )

    return [made(**each["function"]) for each in TOOLS]


@pytest.fixture
def guard(reranker, between_calls):
    return lambda **options: ToolGuardMiddleware(reranker, threshold=between_calls, **options)


def is_valid(messages):
    calls = [
        call["id"]
        for each in messages
        for call in (*getattr(each, "tool_calls", ()), *getattr(each, "invalid_tool_calls", ()))
    ]
    return sorted(calls) == sorted(each.tool_call_id for each in messages if isinstance(each, ToolMessage))


@pytest.mark.parametrize(
    "run", [lambda agent: agent.invoke(ASKED), lambda agent: asyncio.run(agent.ainvoke(ASKED))]
)
def test_no_call_of_a_step_runs_until_all_of_them_pass(guard, tools, ran, run):
    model = Scripted(lines=[[41, 987], [41], THANKS])
    messages = run(create_agent(model, tools, middleware=[guard()]))["messages"]
    assert (ran, len(messages), messages[1].usage_metadata["total_tokens"]) == ([41], 4, 4)
    assert all(map(is_valid, [*model.heard, messages]))
    assert '"order_id"' in model.heard[1][-1].text


class Status(BaseModel):
    status: str


@pytest.mark.parametrize("response_format", [None, ToolStrategy(Status)])
def test_after_two_retries_the_run_ends_and_nothing_has_run(guard, tools, ran, response_format):
    unreadable = AIMessage(
        "", invalid_tool_calls=[{"name": "get_order", "args": "{4", "id": "x", "error": None}]
    )
    model, verdicts = Scripted(lines=[[987], unreadable, ["41"]]), []
    middleware = [guard(fallback="Stopped.", on_verdict=verdicts.append)]
    state = create_agent(model, tools, middleware=middleware, response_format=response_format).invoke(ASKED)
    assert (ran, [each.text for each in state["messages"]], verdicts[0].reason) == (
        [],
        [WHERE, "Stopped."],
        "invalid_call",
    )
    assert all(map(is_valid, model.heard))


def test_a_structured_answer_is_no_call(guard, tools):
    answer = AIMessage("", tool_calls=[{"name": "Status", "args": {"status": "lost"}, "id": "1"}])
    agent = create_agent(
        Scripted(lines=[answer]), tools, middleware=[guard()], response_format=ToolStrategy(Status)
    )
    assert agent.invoke(ASKED)["structured_response"] == Status(status="lost")


@pytest.mark.parametrize(("decision", "expected"), [("approve", [987]), ("reject", [])])
def test_a_person_decides_the_very_call_that_failed(guard, tools, ran, decision, expected):
    model = Scripted(lines=[[987], THANKS])
    agent = create_agent(model, tools, middleware=[guard(on_fail="interrupt")], checkpointer=InMemorySaver())
    [asked] = agent.invoke(ASKED, THREAD)["__interrupt__"]
    assert (ran, asked.value["action_requests"][0]["args"]) == ([], {"order_id": 987})
    state = agent.invoke(Command(resume={"decisions": [{"type": decision}]}), THREAD)
    assert (ran, is_valid(state["messages"]), state["messages"][-1].text) == (expected, True, THANKS)


def test_nobody_is_asked_about_a_call_that_passes(guard, tools, ran):
    create_agent(Scripted(lines=[[41], THANKS]), tools, middleware=[guard(on_fail="interrupt")]).invoke(ASKED)
    assert ran == [41]


def test_a_flagged_call_runs_and_keeps_its_verdict(guard, tools, ran):
    state = create_agent(Scripted(lines=[[987], THANKS]), tools, middleware=[guard(on_fail="flag")]).invoke(
        ASKED
    )
    assert (ran, state["messages"][1].response_metadata["grm_rerank_calls"]["reason"]) == (
        [987],
        "low_confidence",
    )


@pytest.mark.parametrize(
    ("limit", "expected"),
    [({"only": ["cancel_order"]}, [987]), ({"skip_read_only": True}, [987]), ({"only": ["get_order"]}, [])],
)
def test_it_can_be_limited_to_some_tools(guard, tools, ran, limit, expected):
    create_agent(Scripted(lines=[[987], THANKS]), tools, middleware=[guard(**limit)]).invoke(ASKED)
    assert ran == expected


@pytest.mark.parametrize("options", [{"only": "get_order"}, {"on_fail": "drop"}, {"retries": -1}])
def test_a_wrong_option_fails_at_once(guard, options):
    with pytest.raises(InputError, match=next(iter(options))):
        guard(**options)


@pytest.mark.parametrize("order", [list, reversed])
def test_it_works_in_any_order_with_the_gate_and_langchains_own_middleware(
    reranker, guard, tools, ran, order
):
    gate = AnswerGateMiddleware(reranker, unsupported="drop", thinking=False)
    others = [
        LLMToolSelectorMiddleware(),
        ModelRetryMiddleware(),
        ToolRetryMiddleware(),
        ToolCallLimitMiddleware(run_limit=1),
    ]
    middleware = list(order([guard(), gate, *others]))
    state = create_agent(Scripted(lines=[[987], [41], THANKS]), tools, middleware=middleware).invoke(ASKED)
    assert (ran, is_valid(state["messages"]), state["messages"][-1].text) == ([41], True, THANKS)


@pytest.mark.parametrize("unsupported", ["refuse", "drop"])
def test_a_gates_verdict_does_not_vouch_for_a_call(reranker, tools, ran, unsupported):
    beside = AIMessage(SOUND, tool_calls=[{"name": "cancel_order", "args": {"order_id": 987}, "id": "1"}])
    gate = AnswerGateMiddleware(reranker, unsupported=unsupported, thinking=False)
    agent = create_agent(
        Scripted(lines=[beside, THANKS]), tools, system_prompt=HANDBOOK[1], middleware=[gate]
    )
    message = agent.invoke(ASKED)["messages"][1]
    verdict = message.response_metadata["grm_rerank"]
    assert (ran, message.text, verdict["confidence"], "not checked" in verdict["notice"]) == (
        [987],
        SOUND,
        0,
        True,
    )


def test_the_example_of_a_graphs_node(reranker, tools, ran):
    guarded_graph = runpy.run_path(str(ROOT / "examples" / "guarded_graph.py"))["guarded_graph"]
    messages = guarded_graph(Scripted(lines=[[41], ["x", 41], THANKS]), tools, reranker).invoke(ASKED)[
        "messages"
    ]
    assert (ran, is_valid(messages), "breaks its schema" in messages[-2].text) == ([41], True, True)
