"""`--unsupported flag` and `--log`."""

import json
import threading
from contextlib import contextmanager

import httpx
import openai
import pytest
from scripted import scripted_reranker
from support import (
    BAD,
    HANDBOOK,
    LEAVE,
    SOUND,
    TOOLS,
    WHERE,
    as_message,
    call,
    completion,
    serving,
    stand_in,
    streamed,
    wait_until,
)

from grm_rerank import InputError, load_queries
from grm_rerank.chat.watching import MOST_WAITING, Log
from grm_rerank.records.defaults import ServerSettings

ASK = {"model": "m", "messages": [{"role": "user", "content": LEAVE}]}
BACKED = {"grm_rerank": {"context": HANDBOOK}}


@pytest.fixture
def log(tmp_path):
    return tmp_path / "log.jsonl"


@pytest.fixture
def held(tokenizer):
    """A reranker whose passes wait until `go_on` is set."""
    reranker = scripted_reranker(tokenizer)
    reranker.go_on = threading.Event()
    reranker.pipeline.reader.backend.before_a_pass = reranker.go_on.wait
    yield reranker
    reranker.go_on.set()


@contextmanager
def proxying(reranker, respond, **settings):
    with (
        stand_in(respond) as (upstream, requests),
        serving(reranker, upstream=upstream, **settings) as url,
        httpx.Client(base_url=url, timeout=60) as client,
    ):
        yield client, requests


def lines(path, count):
    wait_until(lambda: path.exists() and path.read_bytes().count(b"\n") >= count)
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def test_a_reply_goes_as_it_is_before_it_is_judged_at_the_real_threshold(held, log):
    reply = completion(BAD, SOUND) | {"vendor": "x"}
    with proxying(held, lambda _: (200, reply), unsupported="flag", threshold=0.6, log=log) as (
        client,
        requests,
    ):
        asked = ASK | {"n": 2, "logprobs": True}
        assert client.post("/v1/chat/completions", json=asked | BACKED).json() == reply
        assert (requests, log.exists()) == ([asked | {"authorization": requests[0]["authorization"]}], False)
        held.go_on.set()
        found = [
            (each["response"], each["verdict"]["abstained"], each["verdict"]["threshold"])
            for each in lines(log, 2)
        ]
        assert 'outcomes_total{reason="low_confidence",task="grounded"} 1.0' in client.get("/metrics").text
    assert found == [(BAD, True, 0.6), (SOUND, False, 0.6)]


def test_a_stream_is_passed_on_event_by_event(held, log):
    first_is_read = threading.Event()

    def events():
        for number, event in enumerate(streamed(BAD)):
            assert number == 0 or first_is_read.wait(60)
            yield event

    with proxying(held, lambda _: (200, events()), unsupported="flag", log=log) as (client, _):
        with client.stream("POST", "/v1/chat/completions", json=ASK | BACKED | {"stream": True}) as response:
            got = [(first_is_read.set(), each)[1] for each in response.iter_bytes()]
        assert b"".join(got) == b"".join(streamed(BAD))
        responses = openai.OpenAI(base_url=f"{client.base_url}/v1", api_key="k").responses
        with responses.stream(model="m", input=LEAVE, extra_body=BACKED) as stream:
            assert stream.get_final_response().output_text == BAD
        held.go_on.set()
        assert [(each["response"], each["verdict"]["reason"]) for each in lines(log, 2)] == [
            (BAD, "low_confidence")
        ] * 2


def test_what_cannot_be_judged_is_counted_and_fails_no_request(held):
    with proxying(held, lambda _: (200, completion(BAD)), unsupported="flag") as (client, _):
        assert (
            client.post("/v1/chat/completions", json=ASK | {"messages": [{"role": "system"}]}).status_code
            == 200
        )
        wait_until(lambda: 'unjudged_total{cause="failed"} 1.0' in client.get("/metrics").text)
        statuses = {
            client.post("/v1/chat/completions", json=ASK | BACKED).status_code
            for _ in range(MOST_WAITING + 3)
        }
        assert (statuses, 'unjudged_total{cause="dropped"} 3.0' in client.get("/metrics").text) == (
            {200},
            True,
        )
        held.go_on.set()


def test_a_request_cannot_shed_a_gate_that_the_operator_insists_on(reranker):
    asked = ASK | {"grm_rerank": {"context": HANDBOOK, "unsupported": "flag"}}
    for settings, status in [
        ({}, 200),
        ({"check_calls": True}, 422),
        ({"forbid_lower_threshold": True, "threshold": 0.5}, 422),
    ]:
        with proxying(reranker, lambda _: (200, completion(BAD)), **settings) as (client, _):
            assert client.post("/v1/chat/completions", json=asked).status_code == status
    with pytest.raises(InputError, match="--on-fail flag"):
        ServerSettings(unsupported="flag", check_calls=True)


def test_the_log_has_each_rejected_call_is_private_and_holds_no_key(reranker, log):
    replies = iter(as_message(call("get_order", order_id=number)) for number in (987, 41))
    tools = [TOOLS[0] | {"headers": {"authorization": "Bearer mcp-secret"}}]
    chat = [
        {"role": "system", "content": "Keys: our-secret, their-secret."},
        {"role": "user", "content": WHERE},
    ]
    keys = {"api_key": "our-secret", "upstream_api_key": "their-secret"}
    log.touch(0o644)
    with proxying(
        reranker, lambda _: (200, completion(next(replies))), n=1, check_calls=True, log=log, **keys
    ) as (client, _):
        client.post(
            "/v1/chat/completions",
            json=ASK | {"messages": chat, "tools": tools},
            headers={"authorization": "Bearer our-secret"},
        )
    assert [("987" in each["response"], each["verdict"]["abstained"]) for each in lines(log, 2)] == [
        (True, True),
        (False, False),
    ]
    assert ("secret" in log.read_text(), log.stat().st_mode & 0o777) == (False, 0o600)
    assert [each.tools[0]["name"] for each in load_queries(log)] == ["get_order"] * 2


def test_the_log_is_rotated_and_a_full_disk_fails_no_request(reranker, log):
    resource = pytest.importorskip("resource")
    with serving(reranker, log=log, log_megabytes=0.003) as url, httpx.Client() as client:

        def check(number):
            asked = {"question": LEAVE, "answer": SOUND, "context": HANDBOOK, "id": number}
            return client.post(f"{url}/v1/check", json=asked).status_code

        usual = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, usual[1]))
        try:
            status = check(-1)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, usual)
        assert (status, log.read_bytes(), "unlogged_total 1.0" in client.get(f"{url}/metrics").text) == (
            200,
            b"",
            True,
        )
        assert set(map(check, range(20))) == {200}
    files = sorted(log.parent.iterdir(), reverse=True)
    assert (len(files), max(each.stat().st_size for each in files) <= 3000) == (5, True)
    ids = [each.id for each in load_queries(files)]
    assert ids == list(range(ids[0], 20))


def test_another_file_is_not_taken_for_the_log(log):
    log.write_text('{"question": "Mine?"}\n')
    with pytest.raises(InputError, match="something else"):
        Log(log)
