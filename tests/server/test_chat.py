"""The chat routes, with a stand-in upstream for the faults. test_vllm.py runs them in front of the real thing."""

import itertools
import json
import threading
from dataclasses import replace

import httpx
import openai
import pytest
from support import HANDBOOK, INVENTED, LEAVE, SOUND, completion, serving, stand_in

from grm_rerank import InputError
from grm_rerank.generators import OpenAIGenerator
from grm_rerank.judge.pipeline import Pipeline
from grm_rerank.records.defaults import ServerSettings
from grm_rerank.server import create_app

pytestmark = pytest.mark.usefixtures("thin_starter")

ASK = {"model": "m", "messages": [{"role": "user", "content": "Item?"}]}
TOOL_CALL = {
    "content": None,
    "tool_calls": [{"id": "1", "type": "function", "function": {"name": "f", "arguments": "{}"}}],
}


def three(body):
    return 200, completion("1 no", "2 yes", "3 no")


def test_an_app_gets_the_best_of_n_whole_or_streamed(proxy):
    with proxy(three, upstream_api_key="the operator's") as (client, requests):
        reply = client.chat.completions.create(**ASK, n=1, top_p=0.5)
        with client.chat.completions.stream(**ASK, stream_options={"include_usage": True}) as stream:
            streamed = stream.get_final_completion()
    for each in (reply, streamed):
        assert [(choice.index, choice.message.content, choice.finish_reason) for choice in each.choices] == [
            (0, "2 yes", "stop")
        ]
        assert each.usage.completion_tokens == 3
    assert 0 < reply.grm_rerank["confidence"] < 1
    assert requests[0] == ASK | {"n": 3, "top_p": 0.5, "authorization": "Bearer the operator's"}
    assert "stream" not in requests[1]


@pytest.mark.parametrize("stream", [False, True])
def test_a_refusal_shows_none_of_the_samples(proxy, stream):
    with proxy(three, threshold=1, refusal="Pass.") as (client, _):
        text = httpx.post(f"{client.base_url}chat/completions", json=ASK | {"stream": stream}).text
    assert '"Pass."' in text
    assert '"abstained": true' in text
    assert "yes" not in text


@pytest.mark.parametrize("rejects", [False, True])
def test_an_upstream_that_ignores_or_rejects_n_is_topped_up(proxy, rejects):
    def one(body):
        return (
            (400, {})
            if rejects and "n" in body
            else (200, completion(f"{body['seed']} {'yes' if body['seed'] == 7 else 'no'}"))
        )

    with proxy(one) as (client, _):
        reply = client.chat.completions.create(**ASK, seed=5)
    assert (reply.choices[0].message.content, reply.usage.total_tokens) == ("7 yes", 33)


def test_tool_calls_pass_through(proxy, reranker):
    with proxy(lambda body: (200, completion(*[TOOL_CALL] * 3, finish_reason="tool_calls")), reranker) as (
        client,
        _,
    ):
        reply = client.chat.completions.create(**ASK)
        with client.chat.completions.stream(**ASK) as stream:
            streamed = stream.get_final_completion()
    assert (
        reply.choices[0].message.tool_calls[0].function.name
        == streamed.choices[0].message.tool_calls[0].function.name
        == "f"
    )
    assert reply.grm_rerank["task"] == "calls"


@pytest.mark.parametrize(
    "reply",
    [
        (500, {}),
        (404, b"<html>"),
        (401, {"error": {"message": "sk-key"}}),
        (200, "<html>"),
        (200, b"<html>"),
        (200, completion()),
        (200, completion("", finish_reason="error")),
        (200, completion("") | {"error": {"message": "overloaded"}}),
        (200, b"[" * 100_000),
        (200, completion("x") | {"deep": json.loads("[" * 300 + "]" * 300)}),
    ],
)
def test_a_failing_upstream_is_a_502(proxy, reply):
    with proxy(lambda body: reply) as (client, _), pytest.raises(openai.APIStatusError) as caught:
        client.chat.completions.create(**ASK)
    assert caught.value.status_code == 502
    assert "sk-key" not in caught.value.message


def test_the_upstreams_time_is_capped(proxy):
    released = threading.Event()
    with proxy(lambda body: (200, released.wait(60)), upstream_timeout=0.2) as (client, _):
        with pytest.raises(openai.InternalServerError, match=r"502.*more than 0\.2 seconds"):
            client.chat.completions.create(**ASK)
        released.set()


@pytest.mark.parametrize(
    "change",
    [
        {"n": 33},
        {"messages": []},
        {"user": "\\ud83d"},
        {"grm_rerank": {"treshold": 1}},
        {"grm_rerank": {"threshold": 2}},
        {"grm_rerank": {"task": "unknown"}},
        {"messages": [{"role": "user", "content": "Item? " * 300}]},
        {"messages": [{"role": "user", "content": "Item? " * 300}], "stream": True},
    ],
)
def test_a_bad_request_never_reaches_the_upstream(proxy, change):
    with proxy(three) as (client, requests):
        body = httpx.Request("POST", "/", json=ASK | change).read().replace(b"\\\\", b"\\")
        response = httpx.post(
            f"{client.base_url}chat/completions", content=body, headers={"content-type": "application/json"}
        )
    assert (response.status_code, requests) == (422, [])


def test_without_an_upstream_there_is_no_chat_route(tiny_reranker):
    with serving(tiny_reranker) as url:
        assert httpx.post(f"{url}/v1/chat/completions", json=ASK | {"upstream": url}).status_code == 404


@pytest.fixture
def judged(monkeypatch):
    """The query and the terms of everything that is scored."""
    calls, job = [], Pipeline.job
    monkeypatch.setattr(Pipeline, "job", lambda self, *call: calls.append(call) or job(self, *call))
    return calls


def seeded(*texts):
    """As vLLM does, it gives sample i of a request the seed plus i."""
    return lambda body: (200, completion(*texts[body["seed"] :][: body.get("n", 1)]))


def test_content_may_be_a_list_of_parts(proxy):
    parts = [
        {"type": "thinking", "thinking": []},
        {"type": "text", "text": "2 "},
        {"type": "text", "text": "yes"},
    ]
    with proxy(lambda body: (200, completion("1 no", {"content": parts}, "3 no"))) as (client, _):
        assert client.chat.completions.create(**ASK).choices[0].message.content == "2 yes"


@pytest.mark.parametrize(
    ("status", "body"),
    [
        (400, {"error": {"message": "too long"}}),
        (400, {"object": "error", "message": "too long"}),
        (400, [{"error": {"message": "too long"}}]),
        (422, {"error": "too long"}),
        (422, {"detail": [{"loc": ["body", "messages"], "msg": "too long"}]}),
        (429, {"error": {"message": "too long"}}),
    ],
)
def test_what_the_client_can_mend_is_passed_on(proxy, status, body):
    with (
        proxy(lambda _: (status, body, ("Retry-After", "7"))) as (client, _),
        pytest.raises(openai.APIStatusError, match="too long") as caught,
    ):
        client.chat.completions.create(**ASK)
    assert (caught.value.status_code, caught.value.response.headers["retry-after"]) == (status, "7")


@pytest.mark.parametrize("status", [200, 400, 429])
def test_the_upstreams_key_is_in_no_error(proxy, status):
    key = "sk-proj-0123456789wxyz"
    error = {"message": f"No quota for '{key}', sk-proj-01*** or ****wxyz.", "code": "quota", "param": key}
    with (
        proxy(lambda body: (status, {"error": error}), upstream_api_key=key) as (client, _),
        pytest.raises(openai.APIStatusError, match="No quota") as caught,
    ):
        client.chat.completions.create(**ASK)
    assert [piece for piece in ("sk-proj", "0123", "wxyz") if piece in caught.value.response.text] == []
    assert status == 200 or caught.value.code == "quota"


@pytest.mark.parametrize(("failing", "votes"), [(0, 4), (2, 3)])
def test_one_failed_call_does_not_fail_the_request(proxy, judged, failing, votes):
    calls = itertools.count()
    with proxy(lambda body: (500, {}) if next(calls) == failing else (200, completion("2 yes")), n=4) as (
        client,
        _,
    ):
        assert client.chat.completions.create(**ASK).choices[0].message.content == "2 yes"
    assert len(judged[0][0].candidates) == votes


def test_a_late_or_unreadable_sample_is_left_out(proxy):
    released = threading.Event()

    def respond(body):
        if body["seed"] == 1:
            released.wait(60)
        return 200, completion("\ud83d" if body["seed"] == 2 else "2 yes")

    with proxy(respond, upstream_timeout=2) as (client, _):
        assert client.chat.completions.create(**ASK, seed=0).usage.completion_tokens == 1
        released.set()


def test_the_older_function_call_passes_through(proxy):
    call = {"content": None, "function_call": {"name": "f", "arguments": "{}"}}
    with proxy(lambda body: (200, completion(call, finish_reason="function_call"))) as (
        client,
        _,
    ):
        assert client.chat.completions.create(**ASK).choices[0].message.function_call.name == "f"


def test_one_call_does_not_cost_the_majority_its_refusal(proxy):
    refusal = {"content": None, "refusal": "No. Please call for help."}
    with proxy(lambda body: (200, completion(TOOL_CALL, refusal, refusal))) as (client, _):
        message = client.chat.completions.create(**ASK).choices[0].message
    assert (message.refusal, message.tool_calls) == (refusal["refusal"], None)


def test_a_retry_that_fails_leaves_what_was_backed(reranker):
    replies = iter([(200, completion(f"{SOUND} {INVENTED}"))])
    terms = {"context": HANDBOOK, "unsupported": "retry", "thinking": False}
    asked = {"model": "m", "messages": [{"role": "user", "content": LEAVE}], "grm_rerank": terms}
    with (
        stand_in(lambda body: next(replies, (503, {}))) as (upstream, _),
        serving(reranker, upstream=upstream, n=1) as url,
    ):
        reply = httpx.post(f"{url}/v1/chat/completions", json=asked, timeout=60).json()
    assert reply["choices"][0]["message"]["content"] == SOUND


def test_the_upstreams_refusal_wins_only_as_the_majority_and_is_not_hidden(proxy):
    refusal = {"content": None, "refusal": "2 yes"}
    replies = iter([completion(refusal, "1 no", "1 no"), completion(refusal, "1 no", refusal)])
    with proxy(lambda body: (200, next(replies))) as (client, _):
        answered, refused = (client.chat.completions.create(**ASK) for _ in range(2))
    assert answered.choices[0].message.content == "1 no"
    assert (refused.choices[0].message.refusal, refused.grm_rerank["reason"]) == ("2 yes", "refusal")


@pytest.mark.parametrize(
    ("text", "reason"), [("2 yes", "content_filter"), ("", "length"), ("<think>2", "length")]
)
def test_a_refusal_says_why_no_sample_finished(proxy, text, reason):
    with proxy(lambda body: (200, completion(text, finish_reason=reason))) as (client, _):
        [choice] = client.chat.completions.create(**ASK).choices
    assert (choice.message.content, choice.finish_reason) == ("I don't know.", reason)


@pytest.mark.parametrize(("kind", "field"), [("text", "content"), ("json_object", "refusal")])
def test_only_a_client_that_parses_the_content_gets_none(proxy, kind, field):
    with proxy(three, threshold=1) as (client, _):
        message = client.chat.completions.create(**ASK, response_format={"type": kind}).choices[0].message
    assert message.model_dump(exclude_none=True) == {"role": "assistant", field: "I don't know."}


@pytest.fixture
def certified(tiny_reranker, monkeypatch):
    """As if its direction had been certified on 8 samples, stopping early."""
    fields = {"kind": "samples", "threshold": 0.0, "n": 8, "stop_early": True}
    monkeypatch.setattr(tiny_reranker.pipeline, "default", tiny_reranker.direction.model_copy(update=fields))


@pytest.mark.usefixtures("certified")
def test_a_request_with_an_image_is_not_called_calibrated(proxy):
    parts = [{"type": "text", "text": "Item?"}, {"type": "image_url", "image_url": {"url": "data:,"}}]
    with proxy(three) as (client, _):
        replies = [
            client.chat.completions.create(model="m", messages=[{"role": "user", "content": content}])
            for content in (parts[:1], parts)
        ]
    assert [reply.grm_rerank["calibrated"] for reply in replies] == [True, False]


@pytest.mark.usefixtures("certified")
@pytest.mark.parametrize("stop_early", [False, True])
def test_a_certificate_holds_only_for_the_procedure_that_was_used(proxy, stop_early):
    with proxy(seeded(*["2 yes"] * 8), n=8, stop_early=stop_early) as (client, _):
        assert client.chat.completions.create(**ASK, seed=0).grm_rerank["certified"] == stop_early


def test_samples_that_all_decline_go_on_as_a_refusal(reranker):
    with (
        stand_in(lambda body: (200, completion("I don't know."))) as (upstream, _),
        serving(reranker, upstream=upstream, refusal="Pass.") as url,
    ):
        asked = ASK | {"messages": [{"role": "user", "content": "What is the capital of France?"}]}
        reply = httpx.post(f"{url}/v1/chat/completions", json=asked, timeout=60).json()
    assert (reply["choices"][0]["message"]["content"], reply["grm_rerank"]["reason"]) == (
        "I don't know.",
        "refusal",
    )


def test_a_request_sets_its_own_terms_and_they_stay_with_us(proxy, tiny_reranker, judged, monkeypatch):
    monkeypatch.setitem(
        tiny_reranker.pipeline.directions,
        "mine",
        tiny_reranker.direction.model_copy(update={"kind": "single", "context": True}),
    )
    terms = {"threshold": 1, "context": ["A hint."], "task": "mine", "unsupported": "drop"}
    with proxy(three, threshold=0) as (client, requests):
        verdict = client.chat.completions.create(**ASK, extra_body={"grm_rerank": terms}).grm_rerank
    assert (verdict["abstained"], verdict["threshold"], verdict["task"]) == (True, 1, "mine")
    assert judged[0][0].context == ["A hint."]
    assert requests == [ASK | {"n": 3, "authorization": "Bearer none"}]


def test_the_operator_can_forbid_a_lower_threshold_on_every_route(proxy):
    def statuses(threshold):
        own = {"grm_rerank": {"threshold": threshold}}
        bodies = {
            "chat/completions": ASK | own,
            "responses": {"model": "m", "input": "Item?"} | own,
            "pick": {"question": "Item?", "candidates": ["1 no", "2 yes"], "threshold": threshold},
            "check": {"question": "Item?", "answer": "2 yes", "threshold": threshold},
        }
        return {
            httpx.post(f"{client.base_url}{path}", json=body).status_code for path, body in bodies.items()
        }

    with proxy(three, threshold=0.5, forbid_lower_threshold=True) as (client, _):
        assert [statuses(threshold) for threshold in (0, 0.5, 0.9, None)] == [{422}, {200}, {200}, {200}]


@pytest.mark.parametrize("forbidden", [False, True])
def test_naming_a_task_does_not_shed_the_directions_threshold(proxy, tiny_reranker, monkeypatch, forbidden):
    with pytest.raises(InputError, match="needs --threshold"):
        create_app(tiny_reranker, ServerSettings(forbid_lower_threshold=True))
    direction = tiny_reranker.direction
    monkeypatch.setitem(tiny_reranker.pipeline.directions, "mine", direction)
    monkeypatch.setattr(tiny_reranker.pipeline, "default", direction.model_copy(update={"threshold": 0.75}))
    with (
        proxy(three, forbid_lower_threshold=forbidden) as (client, requests),
        pytest.raises(openai.UnprocessableEntityError, match="certified for its own direction"),
    ):
        client.chat.completions.create(**ASK, extra_body={"grm_rerank": {"task": "mine"}})
    assert requests == []


def test_one_model_is_found_in_the_upstreams_list(proxy):
    with proxy(lambda body: (200, {"object": "list", "data": [{"id": "org/m"}]})) as (client, _):
        assert (
            [model.id for model in client.models.list()] == [client.models.retrieve("org/m").id] == ["org/m"]
        )
        with pytest.raises(openai.NotFoundError):
            client.models.retrieve("another")


@pytest.mark.parametrize(
    ("texts", "rounds"),
    [(["Rome"] * 8, [(0, 3)]), (["Oslo", *["Rome"] * 7], [(0, 3), (3, 2)])],
)
def test_stopping_early_draws_what_answer_draws(proxy, tiny_reranker, judged, texts, rounds):
    with proxy(seeded(*texts), n=8, stop_early=True) as (client, requests):
        reply = client.chat.completions.create(**ASK, seed=0)
    with stand_in(seeded(*texts)) as (url, _):
        tiny_reranker.answer(ASK["messages"], OpenAIGenerator("m", base_url=url, seed=0), stop_early=True)
    assert [(body["seed"], body["n"]) for body in requests] == rounds
    assert (reply.usage.prompt_tokens, reply.usage.completion_tokens) == (
        10 * len(rounds),
        sum(n for _, n in rounds),
    )
    assert (judged[0][0], replace(judged[0][1], must_be_backed=False)) == judged[1]
    assert judged[0][1].stopped_short_of == 8


def test_a_failed_round_serves_but_does_not_claim_the_stopping_rule(proxy, judged):
    with proxy(
        lambda body: (429, {}) if body["seed"] else (200, completion("1 no", "2 yes", "3 no")),
        n=8,
        stop_early=True,
    ) as (client, _):
        assert client.chat.completions.create(**ASK, seed=0).choices[0].message.content == "2 yes"
    assert judged[0][1].stopped_short_of is None


def test_a_greeting_goes_on_whatever_the_threshold(reranker):
    with (
        stand_in(lambda body: (200, completion("Hi! How can I help?"))) as (upstream, _),
        serving(reranker, upstream=upstream, threshold=1, stop_early=True) as url,
    ):
        asked = ASK | {"messages": [{"role": "user", "content": "Hello"}]}
        reply = httpx.post(f"{url}/v1/chat/completions", json=asked, timeout=60).json()
    assert reply["choices"][0]["message"]["content"] == "Hi! How can I help?"
    assert reply["grm_rerank"]["reason"] == "no_claim"


@pytest.mark.parametrize("stop_early", [False, True])
def test_at_temperature_zero_the_proxy_and_answer_agree(proxy, tiny_reranker, stop_early):
    def greedy(body):
        return 200, completion(*["2 yes"] * body.get("n", 1))

    with proxy(greedy, stop_early=stop_early) as (client, _), stand_in(greedy) as (url, _):
        reply = client.chat.completions.create(**ASK, temperature=0)
        generator = OpenAIGenerator("m", base_url=url, temperature=0)
        pick = tiny_reranker.answer(ASK["messages"], generator, n=3, stop_early=stop_early)
    assert reply.grm_rerank["confidence"] == pytest.approx(pick.confidence)
    assert reply.usage.completion_tokens == pick.ranking[0].votes == 1


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("threshold", [0, 1])
@pytest.mark.parametrize(
    "message",
    [{"content": "<think>secret</think>2 yes"}, {"content": "2 yes", "reasoning_content": "secret"}],
)
def test_nothing_that_was_held_back_rides_along(proxy, message, threshold, stream):
    reply = completion(message) | {"__verbose": {"content": "secret"}}
    reply["choices"][0]["logprobs"] = {"content": [{"token": "secret"}]}
    with proxy(lambda body: (200, reply), threshold=threshold) as (client, _):
        text = httpx.post(f"{client.base_url}chat/completions", json=ASK | {"stream": stream}).text
    assert ("secret" in text, '"2 yes"' in text) == (False, threshold == 0)


def test_an_unchanged_answer_keeps_its_logprobs_and_the_operator_can_show_a_rejected_one(proxy):
    reply = completion("2 yes")
    reply["choices"][0]["logprobs"] = {"content": [{"token": "2"}]}
    with proxy(lambda body: (200, reply), threshold=0, include_rejected=True) as (client, _):
        assert client.chat.completions.create(**ASK).choices[0].logprobs.content[0].token == "2"
        refused = client.chat.completions.create(**ASK, extra_body={"grm_rerank": {"threshold": 1}})
    assert refused.grm_rerank["rejected"] == "2 yes"


@pytest.mark.usefixtures("certified")
@pytest.mark.filterwarnings("ignore::grm_rerank.GrmWarning")
@pytest.mark.parametrize(
    ("n", "failing", "reason"), [(2, None, "uncertified"), (32, None, "uncertified"), (8, 3, None)]
)
def test_another_n_voids_a_certificate_and_a_failed_sample_does_not(proxy, n, failing, reason):
    with proxy(lambda body: (500, {}) if body["seed"] == failing else (200, completion("2 yes"))) as (
        client,
        _,
    ):
        verdict = client.chat.completions.create(**ASK, n=n, seed=0).grm_rerank
    assert verdict["reason"] == reason
    assert (
        not reason or f"certified for 8 samples a question, and this call asks for {n}" in verdict["notice"]
    )
