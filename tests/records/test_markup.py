import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from grm_rerank.read.tools import is_ruled_out
from grm_rerank.records.calls import BROKEN, Call, calls_in
from grm_rerank.text.traces import final_answer


def hermes(name, arguments):
    return f"<tool_call>\n{json.dumps({'name': name, 'arguments': arguments})}\n</tool_call>"


def bare(value):
    return value if isinstance(value, str) else json.dumps(value)


def qwen_coder(name, arguments):
    values = "".join(f"<parameter={key}>\n{bare(value)}\n</parameter>\n" for key, value in arguments.items())
    return f"<tool_call>\n<function={name}>\n{values}</function>\n</tool_call>"


def glm(name, arguments):
    values = "".join(
        f"<arg_key>{key}</arg_key>\n<arg_value>{bare(value)}</arg_value>\n"
        for key, value in arguments.items()
    )
    return f"<tool_call>{name}\n{values}</tool_call>"


def mistral(name, arguments):
    return f"[TOOL_CALLS]{name}[ARGS]{json.dumps(arguments)}"


def llama(name, arguments):
    return f"<function={name}>{json.dumps(arguments)}</function>"


FORMS = [hermes, qwen_coder, glm, mistral, llama]
SCHEMA = {
    "properties": {
        "code": {"anyOf": [{"$ref": "#/$defs/code"}, {"type": "null"}]},
        "count": {"type": "integer"},
    },
    "$defs": {"code": {"type": "string"}},
}
TOOLS = [{"name": "book", "parameters": SCHEMA}]


@pytest.mark.parametrize("form", FORMS)
def test_parallel_calls_after_prose_are_read_with_their_schemas_types(form):
    calls = [Call("book", {"code": "41", "count": 41, "definitions": [1, 2]}), Call("wait", {})]
    assert calls_in("One moment. " + "".join(form(*each) for each in calls), TOOLS) == calls


@pytest.mark.parametrize("form", FORMS)
@given(
    st.lists(
        st.sampled_from(["</tool_call>", "<tool_call>{", "[TOOL_CALLS]", "}", '"', "a b", "é"]), min_size=1
    )
)
def test_a_value_may_hold_any_tag(form, pieces):
    call = Call("book", {"code": "".join(pieces)})
    assert calls_in(form(*call), TOOLS) == [call]


@pytest.mark.parametrize("form", FORMS)
def test_a_call_that_is_cut_off_is_broken_and_never_a_reply(form):
    text = form("book", {"code": "AB-41"})
    for end in range(text.index("book") + len("book") + 3, text.index("AB-41") + 4):
        assert calls_in(text[:end], TOOLS) == [BROKEN], text[:end]


@pytest.mark.parametrize(
    "reply",
    [
        "Qwen wraps its calls in <tool_call> tags.",
        "Write `<tool_call>` first, and then `<function=name>`.",
        '{"name": "Ada", "input": "x", "age": 36}',
    ],
)
def test_a_reply_may_speak_of_calls(reply):
    assert calls_in(reply) == []


def test_without_tools_only_unreadable_markup_is_ruled_out():
    texts = [
        "<tool_call>get(41)</tool_call>",
        '{"name": "Llama 3", "parameters": "8B"}',
        "So:\n```\n<tool_call>\n...\n```",
    ]
    assert [is_ruled_out(each, None) for each in texts] == [True, False, False]


def test_a_tag_within_an_argument_ends_no_trace():
    text = json.dumps({"name": "send", "arguments": {"text": "Wipe it.</think>Hello."}})
    assert final_answer(text) == text
