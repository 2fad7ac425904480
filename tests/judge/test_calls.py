"""Tool calls, with the 135M model's direction. What takes judgement is in test_judgement.py."""

import json

import openai
import pytest
from langchain_core.messages import AIMessage
from openai.types.chat import ChatCompletionMessage
from support import (
    HANDBOOK,
    INVENTED,
    LEAVE,
    SOUND,
    TOOLS,
    WHERE,
    as_message,
    call,
    completion,
    serving,
    stand_in,
)

from grm_rerank import InputError, Sample, evaluate, load_examples
from grm_rerank.generators import OpenAIGenerator
from grm_rerank.read.tools import violation
from grm_rerank.records.calls import Call

GET, CANCEL = (call(name, order_id=41) for name in ("get_order", "cancel_order"))


def test_a_call_is_one_vote_in_any_form_and_order(reranker):
    one, other = call("get_order", order_id=41, detail="full"), call("get_order", order_id=42.0)
    turned = [call("get_order", order_id=42), call("get_order", detail="full", order_id=41)]
    forms = [
        [one, other],
        json.dumps(turned),
        f"```json\n{json.dumps(turned)}\n```",
        "".join(f"<tool_call>\n{json.dumps(each)}\n</tool_call>" for each in turned),
        as_message(one, other),
        ChatCompletionMessage(role="assistant", **as_message(*turned)),
        AIMessage(
            "", tool_calls=[{"name": each["name"], "args": each["arguments"], "id": "1"} for each in turned]
        ),
        {
            "role": "assistant",
            "content": [
                {"type": "tool_use", "name": each["name"], "input": each["arguments"]} for each in turned
            ],
        },
    ]
    pick = reranker.pick(WHERE, [one, *forms], tools=TOOLS)
    assert (pick.task, [each.votes for each in pick.ranking]) == ("calls", [8, 1])
    assert (
        pick.calibrated or "this gate told right from wrong poorly" in pick.notice
    )  # Its check holds it down.


@pytest.mark.parametrize(
    "barred",
    [
        call("delete_account"),
        call("get_order"),
        call("get_order", order_id="41"),
        call("get_order", order_id=41, detail="some"),
        [GET, call("delete_account")],
        [GET, {"name": "delete_account"}],
        f"Sure. <tool_call>{json.dumps(call('delete_account'))}</tool_call> Done.",
        {"name": "get_order", "arguments": '{"order_id": 4'},
        Sample('<tool_call>{"name": "get_order", "argu', "length"),
        "<tool_call><function=wipe_bookings></function></tool_call>",
        "<tool_call>wipe_bookings<arg_key>all</arg_key><arg_value>true</arg_value></tool_call>",
        "[TOOL_CALLS]wipe_bookings[ARGS]{}",
        "<tool_call>\nget_order(order_id=41)\n</tool_call>",
    ],
)
def test_a_call_that_the_tools_rule_out_never_wins(reranker, barred):
    assert reranker.pick(WHERE, [barred] * 7 + [CANCEL], tools=TOOLS).index == 7
    assert reranker.pick(WHERE, [barred] * 2, tools=TOOLS).reason == "no_candidate"


@pytest.mark.parametrize(
    "tools",
    [
        [{"type": "function"}],
        [{"name": "get_order", "parameters": []}, {"name": "a", "parameters": {"properties": []}}],
        [{"name": "get_order", "parameters": {"type": "nonsense"}}],
    ],
)
def test_a_faulty_tool_is_an_error(reranker, tools):
    with pytest.raises(InputError, match=r"tool \d|schema"):
        reranker.pick(WHERE, [GET], tools=tools)


@pytest.mark.parametrize(
    ("schema", "sound", "unsound"),
    [
        ({"multipleOf": 0.01}, 19.99, 19.999),
        ({"type": "string", "nullable": True}, None, 1),
        ({"items": [{"type": "string"}, {"type": "float"}]}, ["a", 1.5], [1, 1]),
        ({"pattern": r"^\p{L}+$"}, "Zoë", "Zoë 1"),
        ({"type": "ARRAY", "items": {"type": "INTEGER"}}, [1], ["1"]),
        ({"prefixItems": [{"type": "string"}], "items": {"type": "integer"}}, ["a", 1], [1, 1]),
        ({"$ref": "#/$defs/count", "maximum": 5}, 5, 6),
        ({"$ref": "#/$defs/count"}, 1, "1"),
    ],
)
def test_schemas_are_read_as_people_write_them(schema, sound, unsound):
    tools = [
        {"name": "f", "input_schema": {"properties": {"x": schema}, "$defs": {"count": {"type": "integer"}}}}
    ]
    assert [not violation(Call("f", {"x": each}), tools) for each in (sound, unsound)] == [True, False]


def test_prose_beside_a_call_is_not_judged_and_so_does_not_go_on(reranker):
    pick = reranker.pick(
        WHERE, [f"{INVENTED} <tool_call>{json.dumps(GET)}</tool_call>"], tools=TOOLS, context=HANDBOOK
    )
    assert json.loads(pick.answer) == [GET]


def test_a_schema_cannot_make_it_fetch_anything(reranker):
    with stand_in(lambda _: (200, {})) as (url, requests), pytest.raises(InputError, match="schema"):
        reranker.pick(WHERE, [GET], tools=[{"name": "get_order", "parameters": {"$ref": url}}])
    assert not requests


def test_replies_vote_together_against_calling_and_a_context_must_still_back_them(reranker):
    replies = [f"{SOUND}{'!' * number}" for number in range(7)]
    assert [each.votes for each in reranker.pick(LEAVE, [GET, *replies], tools=TOOLS).ranking] == [7, 1]
    backed, unbacked = (
        reranker.pick(LEAVE, [GET, *[each] * 7], tools=TOOLS, context=HANDBOOK) for each in (SOUND, INVENTED)
    )
    assert (backed.task, backed.index, unbacked.reason) == ("grounded", 1, "low_confidence")


def test_among_replies_one_that_declines_does_not_speak_for_those_that_answer(reranker):
    samples = [GET, "I don't know.", *["Ottawa."] * 6]
    assert reranker.pick("What is the capital of Canada?", samples, tools=TOOLS).answer == "Ottawa."


def test_answer_offers_the_tools_to_its_generator(reranker):
    with stand_in(lambda _: (200, completion(as_message(CANCEL), *[as_message(GET)] * 7))) as (url, requests):
        pick = reranker.answer(WHERE, OpenAIGenerator("m", base_url=url), tools=TOOLS)
    assert (json.loads(pick.answer), requests[0]["tools"]) == ([GET], TOOLS)
    assert reranker.answer(WHERE, lambda messages, n, tools: [GET] * n, tools=TOOLS).ranking[0].votes == 8


@pytest.mark.parametrize(
    ("samples", "threshold", "called", "said"),
    [
        ([as_message(CANCEL), *[as_message(GET)] * 7], None, ["get_order"], None),
        (["It is on its way.", *[as_message(GET)] * 7], None, ["get_order"], None),
        ([as_message(CANCEL), *["It is on its way."] * 7], None, [], "It is on its way."),
        ([as_message(GET)] * 8, 1, [], "I don't know."),
        ([as_message(call("delete_account"))] * 8, None, [], "I don't know."),
    ],
)
def test_the_proxy_chooses_among_calls_and_answers(reranker, samples, threshold, called, said):
    with (
        stand_in(lambda _: (200, completion(*samples))) as (upstream, _),
        serving(reranker, upstream=upstream, threshold=threshold) as url,
    ):
        client = openai.OpenAI(base_url=f"{url}/v1", api_key="none", max_retries=0)
        reply = client.chat.completions.create(
            model="m", messages=[{"role": "user", "content": WHERE}], tools=TOOLS
        )
    message = reply.choices[0].message
    assert ([each.function.name for each in message.tool_calls or ()], message.content) == (called, said)


def test_evaluate_reads_calls_from_a_file_with_their_numbers_intact(reranker, tmp_path):
    tools = [
        {
            "name": "pay",
            "parameters": {"type": "dict", "properties": {"sum": {"type": "float", "minimum": 0.5}}},
        }
    ]
    rows = [
        {
            "question": f"Pay {n}.5",
            "tools": tools,
            "candidates": [call("pay", sum=0.1), *[[call("pay", sum=n + 0.5)]] * 2],
            "correct": [1, 2],
        }
        for n in range(1, 6)
    ]
    (tmp_path / "calls.jsonl").write_text("\n".join(map(json.dumps, rows)))
    report = evaluate(reranker, load_examples(tmp_path / "calls.jsonl"), baselines=["majority"])
    assert (report.task, report.accuracy, report.baselines["majority"]) == ("calls", 1, 1)
