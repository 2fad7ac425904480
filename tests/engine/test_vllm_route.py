"""The route in a real `vllm serve`, and the commands that use it."""

import json
import re
import select
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import urlsplit

import httpx
import openai
import pytest
from engines import assert_reads_alike, random_requests
from support import PASSAGE, SMALL, WHEN, marked, wait_until

from grm_rerank import Direction, ModelError, Reranker

pytestmark = [pytest.mark.vllm, pytest.mark.chat_model]

GOOD = {"requests": [{"tokens": [5, 6, 7], "pooled": [[1, 3]]}], "layers": [2]}
LONG = {"requests": [{"tokens": [10 + at] * 500, "pooled": [[0, 500]]} for at in range(200)], "layers": [2]}


@pytest.fixture(scope="module")
def http(scoring_server):
    with httpx.Client(
        base_url=scoring_server, headers={"authorization": "Bearer secret"}, timeout=120
    ) as client:
        yield client


def ask(http, order):
    return http.post("/v1/grm_rerank/states", json=order)


def in_the_engine(http):
    counts = re.findall(
        r"^vllm:num_requests_(?:running|waiting)\{.*\} (\S+)", http.get("/metrics").text, re.M
    )
    return sum(map(float, counts))


def open_orders(http):
    reply = http.post("/collective_rpc", json={"method": "grm_rerank", "args": ["count"]})
    return int(reply.json()["results"][0]["value"])


def begun(url, body, length=None):
    """A connection that has sent this much of an order."""
    connection = socket.create_connection(("127.0.0.1", urlsplit(url).port))
    head = "POST /v1/grm_rerank/states HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer secret\r\n"
    connection.sendall(f"{head}Content-Length: {length or len(body)}\r\n\r\n".encode() + body)
    return connection


def test_it_lies_behind_the_api_key(scoring_server):
    assert httpx.get(f"{scoring_server}/v1/grm_rerank").status_code == 401
    assert httpx.post(f"{scoring_server}/v1/grm_rerank/states", json=GOOD).status_code == 401
    with pytest.raises(ModelError, match="GRM_RERANK_SCORER_API_KEY"):
        Reranker.from_server(scoring_server)


def test_a_server_without_the_plugin_is_told_how_to_start(plain_server):
    with pytest.raises(ModelError, match="VLLM_PLUGINS=grm_rerank vllm serve"):
        Reranker.from_server(plain_server)


def test_seeded_text_is_the_same_with_and_without_the_plugin(http, plain_server):
    request = {"model": SMALL, "prompt": "Once upon a time", "max_tokens": 24, "seed": 3, "temperature": 1}
    assert ask(http, GOOD).status_code == 200
    replies = [
        http.post("/v1/completions", json=request),
        httpx.post(f"{plain_server}/v1/completions", json=request, timeout=120),
    ]
    assert len({reply.json()["choices"][0]["text"] for reply in replies}) == 1


def test_bad_orders_are_refused_and_the_engine_lives(http):
    for change in [
        {"layers": [31]},
        {"requests": [{"tokens": [10**6], "pooled": [[0, 1]]}]},
        {"vectors": "?"},
    ]:
        assert ask(http, GOOD | change).status_code == 400
    for content, status in [(b"[" * 5000, 400), (b"\xff", 400), (b"", 400), (b" " * 16_000_001, 413)]:
        assert http.post("/v1/grm_rerank/states", content=content).status_code == status
    for mark in (1, "x", ["x", 0, 0, 1], ["x", -1, -5, 0], [1, 2, 3, 4]):
        request = {"model": SMALL, "prompt": "Hi", "max_tokens": 1, "vllm_xargs": {"grm_rerank": mark}}
        assert http.post("/v1/completions", json=request).status_code in (200, 400)
    assert ask(http, GOOD).status_code == 200
    assert open_orders(http) == 0


def test_a_client_that_leaves_mid_pass_leaves_nothing(http, scoring_server):
    with begun(scoring_server, json.dumps(LONG).encode()):
        wait_until(lambda: in_the_engine(http) > 8)
        assert open_orders(http) == 1
    wait_until(lambda: open_orders(http) == 0)
    assert ask(http, GOOD).status_code == 200  # It would wait for minutes behind the others.
    wait_until(lambda: in_the_engine(http) == 0)


def test_too_many_at_once_get_429(http, scoring_server):
    slow = [begun(scoring_server, b"{", length=9) for _ in range(33)]
    [refused], _, _ = select.select(slow, [], [], 20)
    assert b" 429 " in refused.recv(100)
    assert ask(http, GOOD).status_code == 429
    for connection in slow:
        connection.close()
    wait_until(lambda: ask(http, GOOD).status_code == 200)


def test_scoring_while_others_decode(http, scoring_server, real):
    inside = Reranker.from_server(f"{scoring_server}/v1/", api_key="secret")
    request = {"model": SMALL, "prompt": "Once", "max_tokens": 60, "ignore_eos": True, "n": 3}
    with ThreadPoolExecutor() as threads:
        decoding = threads.submit(http.post, "/v1/completions", json=request)
        wait_until(lambda: in_the_engine(http) == 3)
        backends = (each.pipeline.reader.backend for each in (inside, real))
        assert_reads_alike(*backends, random_requests(5, 3), [4, 30])
    assert decoding.result().json()["usage"]["completion_tokens"] == 180


def test_the_commands(scoring_server, command, tmp_path, monkeypatch):
    monkeypatch.setenv("GRM_RERANK_SCORER_API_KEY", "secret")
    examples, direction = tmp_path / "examples.jsonl", tmp_path / "direction.safetensors"
    examples.write_text("\n".join(each.model_dump_json(exclude_defaults=True) for each in marked(8)))
    for arguments, expected in [
        (["pick", "What is frozen water called?", "steam", "ice"], "ice"),
        (["answer", "What is the capital of France?", "--temperature", 0], "Paris"),
        (["check", WHEN, "1889", "--context", PASSAGE, "--threshold", 0], "0."),
        (["calibrate", examples, "--out", direction], "8 examples"),
        (["evaluate", examples, "--limit", 3], "%"),
        (["batch", examples, tmp_path / "out.jsonl", "--direction", direction, "--json"], '"rows": 8'),
    ]:
        status, out, err = command(*arguments, "--scorer-url", scoring_server)
        assert (status, expected in out) == (0, True), err
    assert Direction.load(direction).model == SMALL


def test_the_proxy_scores_upstream_without_torch(scoring_server, monkeypatch):
    monkeypatch.setenv("GRM_RERANK_UPSTREAM_API_KEY", "secret")
    program = "from grm_rerank.cli import main; main()"
    arguments = ["serve", "--port=0", "--n=4", f"--upstream={scoring_server}/v1"]
    with subprocess.Popen(
        [sys.executable, "-c", program, *arguments], stderr=subprocess.PIPE, text=True
    ) as proxy:
        try:
            assert "Scoring inside" in proxy.stderr.readline()
            url = next(found[0] for line in proxy.stderr if (found := re.search(r"http://[\d.:]+", line)))
            reply = openai.OpenAI(base_url=f"{url}/v1", api_key="none").chat.completions.create(
                model=SMALL,
                messages=[{"role": "user", "content": "What is the capital of France?"}],
                max_tokens=10,
                temperature=0.3,
            )
            assert "libtorch" not in Path(f"/proc/{proxy.pid}/maps").read_text()
        finally:
            proxy.terminate()
    assert "Paris" in reply.choices[0].message.content
    assert 0 < reply.grm_rerank["confidence"] < 1
