"""`check_call`, with the 135M model. What takes judgement is in test_agent_judgement.py."""

import asyncio
import json

import httpx
import pytest
from scripted import scripted_reranker
from support import SMALL, TOOLS, WHERE, as_message, call, local_reader, serving

from grm_rerank import Example, InputError, Reranker, evaluate
from grm_rerank.adapting import Draft, Guard, guarded, summary
from grm_rerank.judge.route import call_query
from grm_rerank.read.reading import Recipe
from grm_rerank.records.queries import Prompt

RIGHT, INVENTED = (call("get_order", order_id=number) for number in (41, 987))


def step(number, result):
    return [
        {"role": "assistant"} | as_message(call("get_order", order_id=number)),
        {"role": "tool", "content": result},
    ]


def test_it_passes_a_right_call_and_says_what_is_wrong_with_another(reranker, between_calls):
    right, wrong = (
        reranker.check_call(WHERE, each, tools=TOOLS, threshold=between_calls) for each in (RIGHT, INVENTED)
    )
    assert (json.loads(right.answer), right.feedback, wrong.reason) == ([RIGHT], None, "low_confidence")
    assert [(each.text, each.path, each.call) for each in wrong.sentences] == [
        ('"get_order"', None, 0),
        ("987", "/order_id", 0),
    ]
    assert all(each in wrong.feedback for each in ('"order_id"', WHERE))
    assert "987" not in wrong.feedback  # As the call's result, it would back the next try.
    awaited = asyncio.run(reranker.acheck_call(WHERE, INVENTED, tools=TOOLS, threshold=between_calls))
    assert awaited.feedback == wrong.feedback


def test_the_evidence_is_where_each_value_last_came_from(reranker):
    rows = '[{"id": 412, "item": "lamp"}, {"id": 12, "item": "kettle"}]'
    messages = [{"role": "user", "content": f"Hello. {WHERE}"}, *step(5, rows)]
    verdict = reranker.check_call(messages, [call("cancel_order", order_id=12), RIGHT], tools=TOOLS)
    found = [
        (each.call, each.evidence.message, each.evidence.text) for each in verdict.sentences if each.path
    ]
    assert found == [(0, 2, '{"id": 12, "item": "kettle"}'), (1, 0, WHERE)]


@pytest.mark.parametrize(
    ("broken", "path", "rule"),
    [
        (call("wipe"), None, 'no tool named "wipe". The tools are ["get_order", "cancel_order"]'),
        (call("get_order"), None, "'order_id' is a required property"),
        (call("get_order", order_id="41"), "/order_id", '"type": "integer"'),
        (call("get_order", order_id=41, detail="some"), "/detail", '"enum": ["brief", "full"]'),
        ({"name": "get_order", "arguments": '{"order_id": 4'}, None, "not a JSON object"),
        ({"order_id": 41}, None, "cannot be read"),
    ],
)
def test_an_invalid_call_says_which_rule_it_breaks_and_takes_no_pass(real, passes, broken, path, rule):
    verdict = real.check_call(WHERE, [RIGHT, broken], tools=TOOLS, threshold=0)
    assert (verdict.reason, [(each.call, each.path) for each in verdict.sentences], passes) == (
        "invalid_call",
        [(1, path)],
        [],
    )
    assert rule in verdict.feedback


@pytest.mark.parametrize("given", ["It has shipped.", [], None, {"role": "assistant", "content": "Done."}])
def test_a_reply_is_no_call(reranker, given):
    with pytest.raises(InputError, match="no tool call"):
        reranker.check_call(WHERE, given, tools=TOOLS)


@pytest.mark.parametrize("arguments", ['{"order_id": 4', json.dumps(json.dumps({"order_id": 41}))])
def test_a_call_that_cannot_be_read_is_invalid_without_tools_too(reranker, arguments):
    assert reranker.check_call(WHERE, {"name": "get_order", "arguments": arguments}).reason == "invalid_call"


def test_the_call_may_already_be_among_the_messages(reranker):
    asked, made = [{"role": "user", "content": WHERE}], {"role": "assistant"} | as_message(RIGHT)
    alone, among = (
        reranker.check_call(each, made, tools=TOOLS).confidence for each in (asked, [*asked, made])
    )
    assert alone == pytest.approx(among, abs=1e-5)


def test_a_call_that_was_held_back_does_not_back_its_next_try(reranker):
    first = reranker.check_call(WHERE, INVENTED, tools=TOOLS, threshold=1)
    again = reranker.check_call(
        [{"role": "user", "content": WHERE}, *step(987, first.feedback)], INVENTED, tools=TOOLS
    )
    assert again.confidence == pytest.approx(first.confidence, abs=1e-5)


def test_votes_do_not_raise_a_call_above_its_check(reranker, between_calls):
    check = reranker.check_call(WHERE, INVENTED, tools=TOOLS)
    pick = reranker.pick(WHERE, [INVENTED] * 8, tools=TOOLS, threshold=between_calls)
    assert (pick.confidence, pick.reason) == (pytest.approx(check.confidence, abs=1e-5), "low_confidence")
    assert pick.ranking[0].probability > pick.confidence
    assert reranker.pick(WHERE, [RIGHT] * 8, tools=TOOLS, threshold=between_calls)
    example = Example(question=WHERE, candidates=[INVENTED] * 8, correct=[], tools=TOOLS)
    [measured] = evaluate(reranker, [example], baselines=[]).results
    assert measured.pick.confidence == pytest.approx(check.confidence, abs=1e-4)


def test_only_a_gate_that_was_fitted_on_calls_judges_them(real, small_model):
    gate = real.pipeline.direction("grounded")
    head = gate.heads["confidence"]
    head = head.model_copy(update={"weights": {k: v for k, v in head.weights.items() if k != "is_of_a_call"}})
    signals = [each for each in gate.signals if each != "calls"]
    for_answers = gate.model_copy(
        update={"signals": signals, "heads": gate.heads | {"confidence": head, "lone_confidence": head}}
    )
    rerankers = [Reranker.from_pretrained(small_model, direction=each) for each in (gate, for_answers)]
    assert [each.check_call(WHERE, RIGHT, tools=TOOLS).task for each in rerankers] == [None, "grounded"]


def test_an_agents_report_is_gated_though_no_tool_has_run(reranker):
    never_ran = [{"role": "user", "content": "Cancel order 41."}, step(41, "")[0]]
    assert reranker.check(never_ran, "It is cancelled.").task == "grounded"
    assert reranker.check("Cancel order 41.", "It is cancelled.", tools=TOOLS).task == "grounded"


def long_chat(steps):
    opening = [{"role": "system", "content": "Never guess."}]
    turns = [
        [{"role": "user", "content": f"And order {n}?"}, *step(n, f"Order {n} left on day {n}.")]
        for n in range(steps)
    ]
    return [*opening, *(each for turn in turns for each in turn)]


def test_a_step_reads_only_its_new_tokens(real, passes):
    real.check_call(long_chat(8), RIGHT, tools=TOOLS)
    first, passes[:] = sum(width for _, width in passes), []
    real.check_call(long_chat(9), RIGHT, tools=TOOLS)
    assert sum(width for _, width in passes) < first / 3


@pytest.mark.parametrize("is_a_call", [True, False])
def test_a_long_conversation_keeps_its_tools_its_instructions_and_its_latest_turns(
    tiny, tokenizer, is_a_call
):
    reader, prompt = local_reader(tiny, dtype="float32"), Prompt(question=long_chat(30), tools=TOOLS)
    query = call_query(prompt, RIGHT) if is_a_call else prompt.answered_by(["It left."])
    plan = reader.plan(reader.prepare(query, "single"), Recipe((1,), ("last",), (), "sentences"))
    [text] = (tokenizer.decode(each.tokens) for each in plan.requests)
    assert [each in text for each in ("cancel_order", "Never guess.", "day 29.", "day 1.")] == [
        True,
        True,
        True,
        False,
    ]
    assert plan.truncated


def test_the_server_and_the_command_give_the_same_verdict(reranker, command, tmp_path, between_calls):
    messages = [{"role": "user", "content": WHERE}]
    expected = reranker.check_call(messages, INVENTED, tools=TOOLS, threshold=between_calls)
    request = {"messages": messages, "tools": TOOLS, "threshold": between_calls}
    with serving(reranker) as url:
        served, neither = (
            httpx.post(f"{url}/v1/check", json=request | more, timeout=60)
            for more in ({"call": INVENTED}, {})
        )
    assert (served.json()["feedback"], neither.status_code) == (expected.feedback, 422)

    (path := tmp_path / "request.json").write_text(json.dumps(request), encoding="utf-8-sig")
    options = [
        "--messages",
        path,
        "--tools",
        path,
        "--model",
        SMALL,
        "--dtype",
        "float32",
        "--threshold",
        between_calls,
    ]
    status, out, _ = command("check", "--call", json.dumps(INVENTED), *options)
    assert (status > 0, "UNSUPPORTED" in out, "order_id=987" in out) == (True, True, True)
    assert "QUESTION or --messages" in command("check", WHERE)[2]
    assert (
        "not for --call"
        in command("check", "--call", json.dumps(INVENTED), "--strict-citations", *options)[2]
    )


def test_the_text_among_a_messages_blocks_is_no_part_of_its_call(reranker, between_calls):
    use = {"type": "tool_use", "id": "t", "name": "get_order", "input": {"order_id": 41}}
    blocks = [{"type": "text", "text": "Let me look."}, use]
    assert json.loads(reranker.check_call(WHERE, blocks, tools=TOOLS, threshold=between_calls).answer) == [
        RIGHT
    ]


@pytest.mark.filterwarnings("ignore::grm_rerank.GrmWarning")
def test_a_guard_holds_a_call_that_fails_with_no_part_at_fault(tokenizer, grounded_reranker):
    lapsed = {"threshold": 0.5, "max_error": 0.1, "lapsed": "it has changed"}
    void = scripted_reranker(tokenizer, grounded_reranker.direction.model_copy(update=lapsed))
    draft = Draft(calls=json.dumps([RIGHT]))
    steps = [
        guarded(each, Guard(retries=0), WHERE, draft, list, tools=TOOLS) for each in (grounded_reranker, void)
    ]
    assert [(each.is_held, each.verdict.reason) for each in steps] == [(False, None), (True, "uncertified")]


def test_showing_calls_does_not_show_the_feedback_on_a_text_that_was_held_back(reranker, between_calls):
    on_a_call = reranker.check_call(WHERE, INVENTED, tools=TOOLS, threshold=between_calls)
    on_a_text = reranker.check(WHERE, "It costs 900 euros.", context="Order 41 has shipped.")
    assert "900" in on_a_text.feedback
    assert [summary(each, shows_calls=True)["feedback"] for each in (on_a_call, on_a_text)] == [
        on_a_call.feedback,
        None,
    ]
