"""`serve --check-calls`."""

import openai
import pytest
from support import TOOLS, WHERE, as_message, call, completion, serving, stand_in, streamed

RIGHT, INVENTED = (call("get_order", order_id=number) for number in (41, 987))
ASKING = "Which order do you mean?"


@pytest.fixture(params=["whole", "held", "live"])
def through(request, reranker, between_calls):
    """Gives the calls and the text that a client gets, the verdict, and the upstream's requests."""

    def ask(*replies, tools=TOOLS, **settings):
        remaining = iter(replies)

        def respond(body):
            reply = next(remaining)
            if not body.get("stream"):
                return 200, completion(reply)
            if isinstance(reply, str):
                return 200, streamed(reply)
            deltas = [{"tool_calls": [each | {"index": at}]} for at, each in enumerate(reply["tool_calls"])]
            return 200, streamed("", *deltas, finish_reason="tool_calls")

        settings |= {
            "unsupported": "drop",
            "thinking": False,
            "check_calls": True,
            "n": 1,
            "threshold": between_calls,
        }
        terms = {"grm_rerank": {"task": "grounded"} if request.param == "live" else {}}
        with (
            stand_in(respond) as (upstream, requests),
            serving(reranker, upstream=upstream, **settings) as url,
        ):
            chats = openai.OpenAI(base_url=f"{url}/v1", api_key="none", max_retries=0).chat.completions
            asked = {
                "model": "m",
                "messages": [{"role": "user", "content": WHERE}],
                "tools": tools,
                "extra_body": terms,
            }
            parts = (
                [chats.create(**asked)]
                if request.param == "whole"
                else list(chats.create(**asked, stream=True))
            )
        said = [getattr(each.choices[0], "delta", None) or each.choices[0].message for each in parts]
        calls = [made.function.arguments for each in said for made in each.tool_calls or ()]
        return calls, "".join(each.content or "" for each in said), parts[-1].grm_rerank, requests

    return ask


def test_a_call_that_fails_is_made_again_with_feedback_for_each_call(through):
    first = as_message(RIGHT, INVENTED)
    first["tool_calls"][0]["extra_content"] = {"google": {"thought_signature": "s"}}
    calls, _, verdict, requests = through(first, as_message(RIGHT))
    assert (calls, verdict["abstained"]) == (['{"order_id": 41}'], False)
    _, made, *results = requests[1]["messages"]
    assert (made["tool_calls"], [each["tool_call_id"] for each in results]) == (
        first["tool_calls"],
        ["c0", "c1"],
    )
    assert '"order_id"' in results[1]["content"]


@pytest.mark.parametrize(
    ("wrong", "reason"), [(INVENTED, "low_confidence"), (call("wipe", order_id=987), "invalid_call")]
)
def test_after_two_retries_the_client_gets_the_fallback_and_no_call(through, wrong, reason):
    calls, text, verdict, requests = through(*[as_message(wrong)] * 3)
    assert (calls, text, verdict["reason"], len(requests)) == ([], "I don't know.", reason, 3)
    assert {each["text"] for each in verdict["sentences"]} == {None}


def test_the_model_may_ask_the_user_in_place_of_calling_again(through):
    assert through(as_message(INVENTED), ASKING)[:2] == ([], ASKING)


def test_a_call_in_the_text_is_a_call(through):
    written = (
        "<tool_call>\n<function={}>\n<parameter=order_id>\n41\n</parameter>\n</function>\n</tool_call>".format
    )
    assert through(written("wipe"), written("get_order"))[:2] == (['{"order_id": 41}'], "")


def test_stopping_early_does_not_bring_back_a_call_that_failed(reranker, between_calls):
    def respond(body):
        return 200, completion(ASKING) if body["messages"][1:] else completion(
            *[as_message(INVENTED)] * body.get("n", 1)
        )

    settings = {"check_calls": True, "stop_early": True, "threshold": between_calls}
    with stand_in(respond) as (upstream, _), serving(reranker, upstream=upstream, **settings) as url:
        chats = openai.OpenAI(base_url=f"{url}/v1", api_key="none", max_retries=0).chat.completions
        reply = (
            chats.create(model="m", messages=[{"role": "user", "content": WHERE}], tools=TOOLS)
            .choices[0]
            .message
        )
    assert (reply.tool_calls, reply.content) == (None, ASKING)


def test_a_flagged_call_goes_on_with_its_verdict(through):
    calls, _, verdict, _ = through(as_message(INVENTED), on_fail="flag")
    assert (calls, verdict["reason"], verdict["sentences"][1]["path"]) == (
        ['{"order_id": 987}'],
        "low_confidence",
        "/order_id",
    )


@pytest.mark.parametrize("limit", [{"guarded_tools": ("cancel_order",)}, {"skip_read_only": True}])
def test_a_call_of_a_tool_that_is_not_guarded_goes_on(through, limit):
    tools = [TOOLS[0] | {"annotations": {"readOnlyHint": True}}, TOOLS[1]]
    assert through(as_message(INVENTED), tools=tools, **limit)[0] == ['{"order_id": 987}']
    assert (
        through(as_message(call("cancel_order", order_id=41), call("wipe")), tools=tools, retries=0, **limit)[
            0
        ]
        == []
    )


def test_a_lone_call_is_read_once_since_there_is_no_choice_to_make(through, reranker):
    reads = reranker.pipeline.reader.backend.reads
    reads.clear()
    assert through(as_message(RIGHT))[0] == ['{"order_id": 41}']
    assert sum(any(len(each.pooled) > 1 for each in requests) for requests in reads) == 1
