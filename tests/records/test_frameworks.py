"""One conversation, as each API and framework holds it, is read as the same text."""

from typing import Literal

import pytest
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage
from langchain_core.tools import Tool, tool
from openai.types.chat import ChatCompletionMessage
from openai.types.responses import ResponseFunctionToolCall, ResponseOutputMessage
from pydantic import BaseModel
from support import WHERE, as_message, call

from grm_rerank import InputError, Query
from grm_rerank.read.case import Background
from grm_rerank.read.tools import described, violation
from grm_rerank.records.calls import Call, calls_of
from grm_rerank.records.queries import Prompt
from grm_rerank.records.tools import in_openai_form, is_read_only

ARGUMENTS = {"order_id": 41}
SYSTEM, USER = {"role": "system", "content": "Be brief."}, {"role": "user", "content": WHERE}
CALLING = {"role": "assistant"} | as_message(call("get_order", **ARGUMENTS)) | {"content": "Looking."}
USE = {"type": "tool_use", "id": "c0", "name": "get_order", "input": ARGUMENTS, "cache_control": {}}
ITEM = ResponseFunctionToolCall(
    type="function_call", call_id="c0", name="get_order", arguments='{"order_id": 41}', new=1
)
SAID = ResponseOutputMessage(
    id="m",
    role="assistant",
    status="completed",
    type="message",
    content=[{"type": "output_text", "text": "Looking.", "annotations": []}],
)
LANGCHAIN = AIMessage(
    [{"type": "text", "text": "Looking."}, USE],
    tool_calls=[{"name": "get_order", "args": ARGUMENTS, "id": "c0"}],
)
BLOCKS = [
    {"type": "thinking", "thinking": "Hm.", "signature": "s"},
    {"type": "text", "text": "Looking."},
    USE,
]
SEARCH = {"type": "server_tool_use", "id": "s", "name": "web_search", "input": {"query": "41"}}
GEMINI = {
    "role": "model",
    "parts": [{"text": "Looking."}, {"functionCall": {"name": "get_order", "args": ARGUMENTS}}],
}
CHATS = {
    "OpenAI": [SYSTEM, USER, CALLING, {"role": "tool", "tool_call_id": "c0", "content": "shipped"}],
    "its objects": [SYSTEM, USER, ChatCompletionMessage(**CALLING), {"role": "tool", "content": "shipped"}],
    "Responses": [
        SYSTEM,
        {"role": "user", "content": [{"type": "input_text", "text": WHERE}]},
        {"type": "reasoning", "summary": []},
        SAID,
        ITEM,
        {"type": "function_call_output", "call_id": "c0", "output": "shipped"},
    ],
    "Anthropic": [
        SYSTEM,
        USER,
        {"role": "assistant", "content": BLOCKS},
        {
            "role": "user",
            "content": [
                {"type": "tool_result", "tool_use_id": "c0", "content": [{"type": "text", "text": "shipped"}]}
            ],
        },
    ],
    "LangChain": [
        SystemMessage("Be brief."),
        HumanMessage([WHERE]),
        LANGCHAIN,
        ToolMessage("shipped", tool_call_id="c0"),
    ],
    "Gemini": [
        ("system", "Be brief."),
        {"role": "user", "parts": [{"text": WHERE}]},
        GEMINI,
        {"role": "user", "parts": [{"functionResponse": {"name": "get_order", "response": "shipped"}}]},
    ],
}


@pytest.mark.parametrize("messages", CHATS.values(), ids=CHATS)
def test_a_conversation_is_read_the_same(messages):
    prompt = Prompt(question=messages)
    assert (prompt.question_text, Background.of(prompt).text) == (
        WHERE,
        "system: Be brief.\nAnswer: Looking.\nAnswer: get_order(order_id=41)\nResult: shipped",
    )
    assert Prompt(question=prompt.messages) == prompt


def test_langchains_simplest_tool_takes_the_argument_that_its_model_is_offered():
    tools = Prompt(question=WHERE, tools=[Tool(name="search", func=str, description="Search.")]).tools
    assert violation(Call("search", {"__arg1": "kettles"}), tools) is None


def test_the_callers_messages_are_left_as_they_were():
    said = {"role": "assistant", "content": "Looking."}
    assert len(Prompt(question=[USER, said, ITEM]).messages[1]["tool_calls"]) == 1
    assert said == {"role": "assistant", "content": "Looking."}


@pytest.mark.parametrize(
    "given",
    [CALLING, USE, BLOCKS, [SEARCH, USE], ITEM, [SAID, ITEM], LANGCHAIN, LANGCHAIN.tool_calls, GEMINI],
)
def test_a_call_is_found_among_what_comes_with_it(given):
    assert calls_of(given) == [Call("get_order", ARGUMENTS)]


@pytest.mark.parametrize(
    "given", [BLOCKS[:2], [SEARCH, BLOCKS[1]], [SAID], SAID, AIMessage("Looking."), AIMessage(BLOCKS[:2])]
)
def test_a_reply_without_a_call_is_its_text(given):
    assert Query(question=WHERE, candidates=[given]).candidates == ["Looking."]


class Address(BaseModel):
    country: Literal["NO", "IT"]
    next_of_kin: "Address | None" = None


def ship(to: Address):
    """Send a parcel."""


SCHEMA = tool(ship).tool_call_schema.model_json_schema()


@pytest.mark.parametrize(
    "given",
    [
        ship,
        tool(ship),
        {"name": "ship", "description": "Send a parcel.", "inputSchema": SCHEMA},
        {
            "functionDeclarations": [
                {"name": "ship", "description": "Send a parcel.", "parametersJsonSchema": SCHEMA}
            ]
        },
    ],
)
def test_a_tools_schema_is_read_and_enforced_behind_its_references(given):
    tools = Prompt(question=WHERE, tools=[given]).tools
    assert all(each in described(tools) for each in ("ship: Send a parcel.", '"enum": ["NO", "IT"]'))
    assert violation(Call("ship", {"to": {"country": "NO"}}), tools) is None
    assert '"to/country"' in violation(Call("ship", {"to": {"country": "XX"}}), tools).rule
    assert in_openai_form(tools[0])["function"].keys() == {"name", "description", "parameters"}


@pytest.mark.parametrize(
    "metadata", [{"readOnlyHint": True}, {"mcp": {"tool": {"annotations": {"read_only_hint": True}}}}]
)
def test_a_read_only_hint_is_found_where_langchain_keeps_it(metadata):
    tools = Prompt(
        question=WHERE, tools=[tool(ship).model_copy(update={"metadata": metadata}), tool(ship)]
    ).tools
    assert list(map(is_read_only, tools)) == [True, False]


@pytest.mark.parametrize(
    "fields", [{"tools": [41]}, {"question": [{"type": "note", "content": "?"}, USER]}, {"question": ["?"]}]
)
def test_what_is_neither_a_message_nor_a_tool_is_an_error(fields):
    with pytest.raises(InputError):
        Prompt(**{"question": WHERE} | fields)
