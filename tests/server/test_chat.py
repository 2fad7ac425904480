"""The chat routes, with a stand-in upstream for the faults. test_vllm.py runs them in front of the real thing."""

import threading
from contextlib import contextmanager

import httpx
import openai
import pytest
from support import completion, serving, stand_in

ASK = {"model": "m", "messages": [{"role": "user", "content": "Item?"}]}
TOOL_CALL = {
    "content": None,
    "tool_calls": [{"id": "1", "type": "function", "function": {"name": "f", "arguments": "{}"}}],
}


@pytest.fixture
def proxy(tiny_reranker):
    @contextmanager
    def start(respond, **settings):
        with (
            stand_in(respond) as (upstream, requests),
            serving(tiny_reranker, upstream=upstream, n=3, **settings) as url,
        ):
            yield openai.OpenAI(base_url=f"{url}/v1", api_key="the client's", max_retries=0), requests

    return start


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


def test_tool_calls_pass_through(proxy):
    with proxy(
        lambda body: (200, completion(TOOL_CALL, "1 no", "2 no", finish_reason="tool_calls")), threshold=1
    ) as (client, _):
        reply = client.chat.completions.create(**ASK)
        with client.chat.completions.stream(**ASK) as stream:
            streamed = stream.get_final_completion()
    assert (
        reply.choices[0].message.tool_calls[0].function.name
        == streamed.choices[0].message.tool_calls[0].function.name
        == "f"
    )
    assert reply.grm_rerank is None


@pytest.mark.parametrize(
    "reply",
    [(500, {}), (429, {}), (401, {"error": {"message": "sk-key"}}), (200, "<html>"), (200, completion())],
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


@pytest.mark.parametrize("change", [{"n": 33}, {"messages": []}, {"user": "\\ud83d"}])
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
