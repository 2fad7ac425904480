"""However the upstream cuts a message into deltas, the client gets the same one."""

import json
from itertools import pairwise

import openai
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import HANDBOOK, LEAVE, serving, stand_in, streamed

from grm_rerank import GeneratorError
from grm_rerank.server.transcript import Assembly

SIGNATURE = {"extra_content": {"google": {"thought_signature": "c2lnbmVk"}}}
CALLS = [
    {"id": "a", "type": "custom", "custom": {"name": "ssql", "input": "DELETE FROM orders WHERE id = 41"}},
    {"id": "b", "type": "function", "function": {"name": "look_up", "arguments": '{"id": 11}'}} | SIGNATURE,
    {"id": "c", "type": "function", "function": {"name": "look_up", "arguments": '{"id": 11}'}},
]
TOOLS = [
    {"type": "custom", "custom": {"name": "ssql"}},
    {"type": "function", "function": {"name": "look_up", "parameters": {"type": "object"}}},
    {"type": "web_search"},
]
REASONING = "So so so, I should look it up."
INDEXINGS = [lambda number: {"index": number}, lambda _: {"index": 0}, lambda _: {}]


@st.composite
def cuttings(draw):
    """Deltas that make a message of `CALLS` and `REASONING`, in any of the ways that servers send them."""

    def cut(text):
        places = sorted(draw(st.lists(st.integers(0, len(text)), max_size=6)))
        return [text[start:end] for start, end in pairwise([0, *places, len(text)])]

    indexed, repeats = draw(st.sampled_from(INDEXINGS)), draw(st.booleans())
    deltas = [{"reasoning_content": piece} for piece in cut(REASONING)]
    deltas += [
        {"reasoning_details": [{"index": 0, "type": "reasoning.text", "text": piece}]}
        for piece in cut(REASONING)
    ]
    for number, call in enumerate(CALLS):
        kind, (name, text) = call["type"], call[call["type"]]
        head = call | {kind: {name: call[kind][name]}}
        later = [
            head | {kind: head[kind] | {text: each}} if repeats else {kind: {text: each}}
            for each in cut(call[kind][text])
        ]
        first = (
            [head]
            if repeats
            else [head | {kind: {name: ""}}, *({kind: {name: each}} for each in cut(call[kind][name]))]
        )
        deltas += [{"tool_calls": [each | indexed(number)]} for each in first + later]
    return deltas


@settings(max_examples=300)
@given(cuttings())
def test_the_deltas_make_the_same_message(deltas):
    assembly = Assembly()
    for delta in deltas:
        assembly.add(delta)
    details = [{"index": 0, "type": "reasoning.text", "text": REASONING}]
    assert assembly.message == {
        "reasoning_content": REASONING,
        "reasoning_details": details,
        "tool_calls": CALLS,
    }


def test_the_client_assembles_the_same_message(reranker):
    script = []
    options = {"model": "m", "messages": [{"role": "user", "content": LEAVE}], "tools": TOOLS, "stream": True}
    with (
        stand_in(lambda _: (200, streamed("", *script, finish_reason="tool_calls"))) as (upstream, requests),
        serving(reranker, upstream=upstream, n=1, unsupported="drop") as url,
    ):
        client = openai.OpenAI(base_url=f"{url}/v1", api_key="none", max_retries=0)

        @settings(max_examples=8)
        @given(cuttings())
        def check(deltas):
            script[:] = deltas
            first, last = client.chat.completions.create(
                **options, extra_body={"grm_rerank": {"context": HANDBOOK}}
            )
            delta = first.choices[0].delta.to_dict(warnings=False)
            assert delta["tool_calls"] == [call | {"index": index} for index, call in enumerate(CALLS)]
            assert delta["reasoning_content"] == REASONING
            assert (last.grm_rerank["abstained"], last.grm_rerank["task"]) == (False, "calls")

        check()
    assert requests[0]["tools"] == TOOLS


def test_interleaved_calls_and_calls_without_ids_are_told_apart():
    def calls(*deltas):
        assembly = Assembly()
        assembly.add({"tool_calls": list(deltas)})
        return [json.loads(call["function"]["arguments"]) for call in assembly.message["tool_calls"]]

    def piece(arguments, name=None, **others):
        return {"function": {"name": name, "arguments": arguments}, **others}

    both = [{"a": 1}, {"a": 2}]
    opened = [piece('{"a":', "f", index=index, id=f"id{index}") for index in (0, 1)]
    assert calls(*opened, piece("1}", index=0), piece("2}", index=1)) == both
    assert calls(*(piece(json.dumps(each), "f", index=0, id="call_0") for each in both)) == both
    assert calls(*(piece(each, "f", index=0, id="id0") for each in ('{"a":1}', "\n"))) == both[:1]
    assert calls(opened[0], piece("1}", index=0, id="fresh")) == both[:1]
    assert calls(piece('{"a":', "f"), piece("1}"), piece('{"a":2}', "f")) == both


def test_signed_blocks_of_reasoning_stay_apart():
    blocks = [{"type": "reasoning.encrypted", "index": 0, "id": name, "data": name * 3} for name in "AB"]
    assembly = Assembly()
    for block in blocks:
        assembly.add({"reasoning_details": [dict(block)]})
    assert assembly.message["reasoning_details"] == blocks


@pytest.mark.parametrize("call", [{"function": "f"}, {"index": [0]}, {"function": {"arguments": 1}}])
def test_a_delta_that_does_not_fit_is_an_error(call):
    assembly = Assembly()
    assembly.add({"tool_calls": [{"function": {"name": "f", "arguments": "{"}}]})
    with pytest.raises(GeneratorError, match="does not fit"):
        assembly.add({"tool_calls": [call]})
