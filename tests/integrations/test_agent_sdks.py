"""The objects of the SDKs that agents are written with, and the example of a guardrail."""

import asyncio
import runpy

import openai
import pytest
from support import ROOT, WHERE, as_message, call, completion, stand_in

pytestmark = pytest.mark.agent_sdks

SCHEMA = {"type": "object", "properties": {"order_id": {"type": "integer"}}, "required": ["order_id"]}
TOOL = {"name": "get_order", "description": "Look up an order."}


def of_anthropic(order_id):
    from anthropic.types import TextBlock, ToolUseBlock

    def blocks(value):
        return [
            TextBlock(type="text", text=""),
            ToolUseBlock(type="tool_use", id="1", name="get_order", input={"order_id": value}),
        ]

    result = {"type": "tool_result", "tool_use_id": "1", "content": '{"next": 42}'}
    messages = [
        {"role": "user", "content": WHERE},
        {"role": "assistant", "content": blocks(41)},
        {"role": "user", "content": [result]},
    ]
    return messages, blocks(order_id), [TOOL | {"input_schema": SCHEMA}]


def of_gemini(order_id):
    from google.genai import types

    def calling(value):
        return types.ModelContent([types.Part.from_function_call(name="get_order", args={"order_id": value})])

    result = types.Part.from_function_response(name="get_order", response={"next": 42})
    tool = types.Tool(function_declarations=[types.FunctionDeclaration(**TOOL, parameters=SCHEMA)])
    return [types.UserContent(WHERE), calling(41), types.UserContent([result])], calling(order_id), [tool]


def of_mcp(order_id):
    from mcp.types import CallToolRequestParams, Tool

    made = CallToolRequestParams(name="get_order", arguments={"order_id": order_id})
    return of_openai(order_id)[0], made, [Tool(**TOOL, inputSchema=SCHEMA)]


def of_openai(order_id):
    made, result = as_message(call("get_order", order_id=41)), {"role": "tool", "content": '{"next": 42}'}
    messages = [{"role": "user", "content": WHERE}, {"role": "assistant"} | made, result]
    return (
        messages,
        call("get_order", order_id=order_id),
        [{"type": "function", "function": TOOL | {"parameters": SCHEMA}}],
    )


@pytest.mark.parametrize("step", [of_anthropic, of_gemini, of_mcp])
def test_each_sdks_objects_get_the_same_verdict(reranker, step):
    def verdict(messages, made, tools):
        return reranker.check_call(messages, made, tools=tools)

    assert verdict(*step(42)).confidence == pytest.approx(verdict(*of_openai(42)).confidence, abs=1e-4)
    assert verdict(*step("42")).reason == "invalid_call"


def test_the_example_of_a_guardrail(reranker):
    import agents

    agents.set_tracing_disabled(True)  # Or it would post each run to OpenAI.
    example, ran = runpy.run_path(str(ROOT / "examples" / "openai_agents_guardrail.py")), []

    @agents.function_tool(tool_input_guardrails=[example["guardrail"](reranker)])
    def get_order(order_id: int) -> str:
        """Look up an order."""
        ran.append(order_id)
        return "shipped"

    made = [as_message(call("get_order", order_id=each)) for each in (41, 987)]
    made[1]["tool_calls"][0]["id"] = "c1"
    replies = iter([*made, "It has shipped."])
    with stand_in(lambda _: (200, completion(next(replies)))) as (url, requests):
        model = agents.OpenAIChatCompletionsModel("m", openai.AsyncOpenAI(base_url=url, api_key="none"))
        agent = agents.Agent(name="Support", model=model, tools=[get_order])
        result = asyncio.run(agents.Runner.run(agent, WHERE, context={}, hooks=example["Remember"]()))
    assert (ran, result.final_output) == ([41], "It has shipped.")
    assert "not run" in requests[-1]["messages"][-1]["content"]
