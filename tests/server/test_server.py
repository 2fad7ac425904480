import json
import re
import signal
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import httpx
import pytest
from support import OPTIONS, PASSAGE, QUESTION, serving, wait_until

from grm_rerank import ModelError, Pick, Reranker
from grm_rerank.backends.local.taps import TappedModel
from grm_rerank.judge.pipeline import Pipeline

pytestmark = pytest.mark.usefixtures("thin_starter")

ASK = {"question": "Item?", "candidates": ["1 no", "2 yes"]}


@pytest.fixture(scope="module")
def url(tiny_reranker):
    with serving(tiny_reranker, max_body_bytes=300_000) as address:
        yield address


@pytest.fixture
def held(monkeypatch):
    """Holds every pass until `release` is set, and records the questions in each."""

    class Held:
        release, batches = threading.Event(), []

    pick = Pipeline.picks

    def slow(self, jobs):
        Held.batches.append([job.case.question for job in jobs])
        Held.release.wait(60)
        if "poison" in Held.batches[-1]:
            raise ModelError("not finite")
        if "foreign" in Held.batches[-1]:
            raise RuntimeError("foreign")
        if "die" in Held.batches[-1]:
            raise SystemExit
        return pick(self, jobs)

    monkeypatch.setattr(Pipeline, "picks", slow)
    yield Held
    Held.release.set()


def post(url, **fields):
    return httpx.post(f"{url}/v1/pick", json=ASK | fields, timeout=60)


def metric(url, name):
    return float(
        re.search(rf"^grm_rerank_{re.escape(name)} (\S+)", httpx.get(f"{url}/metrics").text, re.MULTILINE)[1]
    )


def raw(url, body=b"", length=None):
    """A connection on which a request has been sent, or only part of one."""
    connection = socket.create_connection(("127.0.0.1", httpx.URL(url).port), timeout=60)
    head = "POST /v1/pick HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
    connection.sendall(f"{head}Content-Length: {length or len(body)}\r\n\r\n".encode() + body)
    return connection


def test_pick_and_check_give_what_the_methods_give(reranker):
    with serving(reranker) as url:
        candidates = dict(zip("ABCD", OPTIONS, strict=True))
        assert Pick(**post(url, question=QUESTION, candidates=candidates).json()) == reranker.pick(
            QUESTION, candidates
        )
        arguments = {"question": "When?", "answer": "1889", "context": [PASSAGE], "threshold": 1}
        assert Pick(**httpx.post(f"{url}/v1/check", json=arguments).json()) == reranker.check(**arguments)
        assert httpx.post(f"{url}/v1/check", json=arguments | {"threshold": 2}).status_code == 422
        assert metric(url, 'outcomes_total{reason="answered",task="factual"}') == 1
        assert metric(url, 'outcomes_total{reason="low_confidence",task="grounded"}') == 1
        assert metric(url, 'request_seconds_count{route="/v1/check",status="422"}') == 1
        assert {"/v1/pick", "/v1/check"} < httpx.get(f"{url}/openapi.json").json()["paths"].keys()


@pytest.mark.parametrize(
    "body",
    [
        '{"question": "secret \\ud83d", "candidates": ["x"]}',
        '{"question": "secret", "candidates": {"\\ud83d": 1}}',
        '{"question": "secret", "candidates": ["x"], "\\ud83d": 1}',
        '{"question": "secret", "candidates": ["x"], "threshold": NaN}',
        '{"question": "secret", "candidates": "x"}',
        '{"question": [{"role": "user", "content": 7}], "candidates": ["secret"]}',
        json.dumps({"question": "secret " * 300, "candidates": ["x"]}),
        "[" * 100_000,
        "[]",
        "secret",
        "",
    ],
    ids=lambda body: body[:60],
)
def test_a_bad_body_is_refused_without_being_echoed(url, body):
    response = httpx.post(f"{url}/v1/pick", content=body, headers={"content-type": "application/json"})
    assert response.status_code in (400, 422)
    assert "secret" not in response.json()["error"]["message"]


def test_a_large_body_is_refused_before_it_is_read(url):
    with raw(url, length=300_001) as connection:
        assert b" 413 " in connection.recv(99)
    assert httpx.post(f"{url}/v1/pick", content=iter([b" " * 100_000] * 4)).status_code == 413


def test_a_slow_body_gives_its_room_back(tiny_reranker):
    with (
        serving(tiny_reranker, max_requests=1, body_timeout=0.2) as url,
        raw(url, b"{", length=99) as connection,
    ):
        assert b" 408 " in connection.recv(99)
        assert post(url).status_code == 200


def test_the_api_key(tiny_reranker):
    with serving(tiny_reranker, api_key="sesame") as url:
        attempts = [{}, {"authorization": "Bearer é".encode()}, {"authorization": "Bearer sesame"}]
        assert [httpx.post(f"{url}/v1/pick", json=ASK, headers=each).status_code for each in attempts] == [
            401,
            401,
            200,
        ]
        assert httpx.get(f"{url}/health").status_code == 200


def test_waiting_requests_share_a_pass_and_a_bad_one_fails_alone(tiny_reranker, held, caplog):
    with serving(tiny_reranker) as url, ThreadPoolExecutor(5) as pool:
        first = pool.submit(post, url)
        wait_until(lambda: held.batches)
        assert post(url, question="word " * 300).status_code == 422  # It need not wait for its turn.
        asked = [{"question": "One?"}, {"question": "poison"}, {"candidates": ["word " * 300]}]
        others = [pool.submit(post, url, **each) for each in (*asked, {"question": "Two?", "id": "Two"})]
        wait_until(lambda: metric(url, "queue_depth") == 4)
        held.release.set()
        assert [each.result().status_code for each in (first, *others)] == [200, 200, 500, 422, 200]
    assert others[3].result().json()["id"] == "Two"
    assert sorted(held.batches[1]) == ["One?", "Two?", "poison"]
    assert "poison" not in caplog.text


def test_another_librarys_error_is_not_retried_or_quoted(tiny_reranker, held, caplog):
    held.release.set()
    with serving(tiny_reranker) as url:
        response = post(url, question="foreign")
        assert (response.status_code, post(url).status_code) == (500, 200)
    assert "foreign" not in response.text + caplog.text


def test_uploads_that_never_finish_keep_nobody_out(tiny_reranker):
    with serving(tiny_reranker, max_requests=4) as url, ExitStack() as uploads:
        for _ in range(8):
            uploads.enter_context(raw(url, b"{", length=2_000_000))
        assert post(url).status_code == 200


@pytest.fixture
def turns(monkeypatch):
    """Lets one pass run for each `release()`, and records their sizes."""
    allowed, run = threading.Semaphore(0), TappedModel.run
    allowed.sizes = []

    def waiting(self, inputs, *others):
        allowed.sizes.append(inputs["input_ids"].numel())
        assert allowed.acquire(timeout=60)
        return run(self, inputs, *others)

    monkeypatch.setattr(TappedModel, "run", waiting)
    yield allowed
    allowed.release(999)


def test_a_short_request_runs_between_a_long_ones_passes_and_an_abandoned_one_stops(tiny_reranker, turns):
    long = ASK | {"candidates": [f"{number} no " * 9 for number in range(300)]}
    with serving(tiny_reranker) as url, ThreadPoolExecutor(1) as pool:
        with raw(url, json.dumps(long).encode()):
            wait_until(lambda: turns.sizes)
            short = pool.submit(post, url)
            wait_until(lambda: metric(url, "queue_depth") == 2)
            turns.release(2)
            assert short.result().status_code == 200
            wait_until(lambda: len(turns.sizes) == 3)
        time.sleep(0.5)  # For the server to see that the client has left.
        turns.release(99)
        wait_until(lambda: metric(url, "queue_depth") == 0)
    assert [size < 50 for size in turns.sizes][1:] == [True, False]


def test_a_request_chooses_its_task(reranker):
    with serving(reranker) as url:
        assert [post(url, task=task).json()["task"] for task in (None, "open")] == ["factual", "open"]
        assert [post(url, task=task).status_code for task in ("unknown", "../x")] == [422, 422]


@pytest.mark.parametrize("bound", [{"max_requests": 1}, {"max_held_bytes": 80}])
def test_a_full_queue_answers_429_and_health_still_answers(tiny_reranker, held, bound):
    with serving(tiny_reranker, **bound) as url, ThreadPoolExecutor(1) as pool:
        first = pool.submit(post, url)
        wait_until(lambda: held.batches)
        refused = post(url)
        assert (refused.status_code, refused.headers["retry-after"]) == (429, "1")
        assert httpx.get(f"{url}/health").status_code == 200
        held.release.set()
        assert first.result().status_code == post(url).status_code == 200


def test_work_whose_client_has_left_is_dropped(tiny_reranker, held):
    with serving(tiny_reranker) as url, ThreadPoolExecutor(1) as pool:
        pool.submit(post, url)
        wait_until(lambda: held.batches)
        with raw(url, json.dumps(ASK | {"question": "Gone?"}).encode()):
            wait_until(lambda: metric(url, "queue_depth") == 1)
        wait_until(lambda: metric(url, "queue_depth") == 0)
        held.release.set()
        post(url)
    assert held.batches == [["Item?"], ["Item?"]]


@pytest.mark.filterwarnings("ignore::pytest.PytestUnhandledThreadExceptionWarning")
def test_health_fails_once_the_worker_has_died(tiny_reranker, held):
    held.release.set()
    with serving(tiny_reranker) as url:
        assert post(url, question="die").status_code == 503
        assert httpx.get(f"{url}/health").status_code == post(url).status_code == 503


@pytest.mark.slow
def test_the_command_finishes_what_it_accepted_on_sigterm_and_logs_no_text(tiny_direction):
    arguments = [
        sys.executable,
        "-m",
        "grm_rerank",
        "serve",
        "--port=0",
        "--grace=3",
        "--direction",
        tiny_direction,
    ]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as server:
        try:
            url = next(
                match[0] for line in server.stdout if (match := re.search(r"http://127\.0\.0\.1:\d+", line))
            )
            body = json.dumps(ASK | {"question": "secret?"}).encode()
            with raw(url, body[:5], len(body)) as accepted, raw(url, b"{", 99):  # The second never ends.
                assert post(url).status_code == 200
                server.send_signal(signal.SIGTERM)
                wait_until(lambda: socket.socket().connect_ex(("127.0.0.1", httpx.URL(url).port)))
                accepted.sendall(body[5:])
                assert b" 200 " in accepted.recv(99)
                assert server.wait(60) == 0
            assert "secret" not in server.stdout.read()
        finally:
            server.kill()


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"host": "localhost:8080"}, 200),
        ({"host": "[::1]:8080", "origin": "http://localhost:3000"}, 200),
        ({"host": "scorer.internal"}, 200),
        ({"host": "pages.example"}, 403),
        ({"host": "localhost.pages.example"}, 403),
        ({"origin": "https://pages.example"}, 403),
        ({"origin": "null"}, 403),
    ],
)
def test_with_no_key_a_web_page_cannot_reach_it(tiny_reranker, headers, status):
    with serving(tiny_reranker, allowed_hosts=("scorer.internal",)) as url:
        assert httpx.post(f"{url}/v1/pick", json=ASK, headers=headers).status_code == status
        assert httpx.get(f"{url}/metrics", headers=headers).status_code == status


def test_with_a_key_any_name_may_reach_it(tiny_reranker):
    with serving(tiny_reranker, api_key="secret") as url:
        headers = {"host": "pages.example", "authorization": "Bearer secret"}
        assert httpx.post(f"{url}/v1/pick", json=ASK, headers=headers).status_code == 200


@pytest.mark.parametrize("key", ["", " \n"])
def test_an_empty_key_starts_no_server(command, monkeypatch, key):
    monkeypatch.setenv("GRM_RERANK_API_KEY", key)
    status, _, error = command("serve", "--port", 0)
    assert (status, "GRM_RERANK_API_KEY is empty" in error) == (2, True)


def test_a_task_that_is_being_calibrated_holds_up_no_other(tiny_reranker):
    own, release, sought = tiny_reranker.direction, threading.Event(), []

    def find(task):
        sought.append(task)
        assert task != "open" or release.wait(120)
        return own

    reranker = Reranker(Pipeline(tiny_reranker.pipeline.reader, own, find))
    with serving(reranker) as url, ThreadPoolExecutor(40) as clients:
        waiting = [
            clients.submit(post, url, task="open") for _ in range(40)
        ]  # More than asyncio has threads.
        try:
            wait_until(lambda: sought)
            assert [post(url, task=task).status_code for task in (None, "factual") * 3] == [200] * 6
            assert not any(each.done() for each in waiting)
        finally:
            release.set()
        assert {each.result().status_code for each in waiting} == {200}
    assert sought == ["open", "factual"]
