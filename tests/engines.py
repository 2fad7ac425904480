"""Real vLLM engines for the tests, and the comparison of one with the local back end."""

import os
import socket
import subprocess
import time
from contextlib import contextmanager, suppress
from unittest.mock import patch
from urllib.request import urlopen

import numpy as np

from grm_rerank.backends.protocol import Request, Span, finish

# Left to itself, vLLM reserves most of the memory for its cache.
ENGINE = {"dtype": "float32", "max_model_len": 512, "max_num_seqs": 16, "kv_cache_memory_bytes": 2**28}
# Most texts then take several steps, and span several blocks of the prefix cache.
IN_PIECES = {"max_num_batched_tokens": 48, "block_size": 32}


@contextmanager
def vllm_serve(model, *flags, plugins="grm_rerank", **options):
    """Yields its URL."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    settings = ENGINE | options | {"host": "127.0.0.1", "port": port}
    flags += tuple(f"--{name.replace('_', '-')}={value}" for name, value in settings.items())
    # As users run it, in several processes. Development mode lets a test ask the workers what they hold.
    variables = {"VLLM_PLUGINS": plugins, "VLLM_ENABLE_V1_MULTIPROCESSING": "1", "VLLM_SERVER_DEV_MODE": "1"}
    with subprocess.Popen(["vllm", "serve", model, *flags], env=os.environ | variables) as server:
        try:
            for _ in range(900):
                assert server.poll() is None
                with suppress(OSError), urlopen(f"http://127.0.0.1:{port}/health"):
                    break
                time.sleep(1)
            yield f"http://127.0.0.1:{port}"
        finally:
            server.terminate()


def random_requests(seed, count=6):
    """Texts that share a beginning, with spans anywhere after it."""
    rng = np.random.default_rng(seed)
    stem = tuple(rng.integers(10, 1000, rng.integers(1, 100)).tolist())

    def spans(length, count):
        ends = (sorted(rng.choice(range(len(stem), length + 1), 2, replace=False)) for _ in range(count))
        return tuple(Span(int(start), int(stop)) for start, stop in ends)

    texts = [stem + tuple(rng.integers(10, 1000, rng.integers(2, 90)).tolist()) for _ in range(count)]
    return [
        Request(
            text, spans(len(text), place % 3), spans(len(text), place % 2 == 0 or place % 3 == 0), len(stem)
        )
        for place, text in enumerate(texts)
    ]


def assert_reads_alike(backend, local, requests, layers):
    found, expected = (finish(each.read(requests, layers)) for each in (backend, local))
    for request, ours, theirs in zip(requests, found, expected, strict=True):
        assert len(ours.states) == len(request.pooled)
        np.testing.assert_allclose(ours.states.ravel(), theirs.states.ravel(), atol=1e-4)
        for own, other in zip(ours.logprobs, theirs.logprobs, strict=True):
            np.testing.assert_allclose(own, other, atol=1e-3)


def reuse(llm, monkeypatch):
    """Make `vllm.LLM(...)` give this one, in code whose own is sized for a GPU."""

    class Reused(type):
        def __call__(cls, *_, **__):
            return llm

        def __instancecheck__(cls, instance):
            return instance is llm

    monkeypatch.setattr("vllm.LLM", Reused("LLM", (), {}))


def beside_queued_requests():
    """Lets an `LLM` score among other requests, as a server does."""
    return patch("grm_rerank.backends.vllm.offline.OfflineEngine._check_idle")
