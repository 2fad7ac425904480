"""The parts of the vLLM back end that need no vLLM. tests/engine/ has the rest."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from engines import random_requests
from hypothesis import given
from hypothesis import strategies as st
from support import stand_in

from grm_rerank import Direction, DirectionError, InputError, ModelError, Reranker
from grm_rerank.backends.protocol import ModelFacts
from grm_rerank.backends.vllm.internals import limited
from grm_rerank.backends.vllm.wire import MAX_VECTORS, Greeting, Order, first_needed, pack
from grm_rerank.backends.vllm.worker import Piece, Pooling, digest_of
from grm_rerank.files.storage import shipped_folder

WIDTH = 4
ENGINE = Greeting(
    model=ModelFacts("m", None, depth=6, width=8192, window=9000, number_type="float32", device="cpu"),
    vocabulary=1000,
    digest="d",
    served_name="m",
)
TABLE = torch.randn(1000, WIDTH, generator=torch.Generator().manual_seed(0))


@given(seed=st.integers(0, 99), size=st.integers(1, 60), projected=st.booleans())
def test_pieces_of_any_size_add_up_to_the_whole(seed, size, projected):
    """Here a token's state is its row of a table."""
    requests, vectors = random_requests(seed, 4), np.arange(8.0).reshape(2, 1, WIDTH) if projected else None
    order = Order.model_validate_json(Order.of(requests, [2], vectors).model_dump_json())
    order.check(ENGINE.model_copy(update={"model": ModelFacts(**vars(ENGINE.model) | {"width": WIDTH})}))
    pooling = Pooling(order, WIDTH, keeps=True)
    for text, request in enumerate(requests):
        for start in range(first_needed(request) // 2, len(request.fed), size):
            tokens = torch.tensor((0, 0, *request.fed[start : start + size]))
            pooling.begin_step([Piece(text, start, start + len(tokens) - 2, row=2)], tokens)
            pooling.add(2, TABLE[tokens])
            pooling.end_step(TABLE[tokens], lambda hidden: hidden @ TABLE.T)

    for request, result in zip(requests, order.results(pack(pooling.numbers()), WIDTH), strict=True):
        states = TABLE[list(request.tokens)]
        for span, found in zip(request.pooled, result.states, strict=True):
            mean = torch.nn.functional.normalize(states[slice(*span)].mean(0), dim=0).numpy()
            np.testing.assert_allclose(found.ravel(), vectors[:, 0] @ mean if projected else mean, atol=1e-4)
        for (start, stop), found in zip(request.predicted, result.logprobs, strict=True):
            logprobs = (states[start - 1 : stop - 1] @ TABLE.T).log_softmax(-1)
            np.testing.assert_allclose(
                found, logprobs[range(stop - start), request.tokens[start:stop]], atol=1e-4
            )


def test_rows_that_hold_other_tokens_are_an_error():
    pooling = Pooling(Order(requests=[{"tokens": [5, 6], "pooled": [[0, 2]]}], layers=[1]), WIDTH, keeps=True)
    pooling.begin_step([Piece(0, 0, 2, row=0)], torch.tensor([7, 5, 6]))
    pooling.add(1, TABLE[:3])
    pooling.end_step(TABLE[:3], lambda hidden: None)
    with pytest.raises(ModelError, match="not laid out as expected"):
        pooling.numbers()


@pytest.mark.parametrize(
    ("text", "others", "message"),
    [
        ({"tokens": []}, {}, "1 to 9,000 tokens"),
        ({"tokens": [1] * 9001}, {}, "1 to 9,000 tokens"),
        ({"tokens": [1, -1]}, {}, "from 0 to 999"),
        ({"tokens": [1, 1000]}, {}, "from 0 to 999"),
        ({"pooled": []}, {}, "needs spans"),
        ({"pooled": [[1, 1]]}, {}, "needs spans"),
        ({"pooled": [[-1, 1]]}, {}, "needs spans"),
        ({"pooled": [[0, 3]]}, {}, "needs spans"),
        ({"predicted": [[0, 1]]}, {}, "first token"),
        ({"pooled": [[0, 2]] * 9}, {}, "8 times"),
        ({"tokens": [1] * 9000, "pooled": [[0, 1]] * 8193}, {}, "limit is 8,192"),
        ({}, {"layers": []}, "from 1 to 6"),
        ({}, {"layers": [2, 2]}, "must differ"),
        ({}, {"layers": [7]}, "from 1 to 6"),
        ({}, {"vectors": pack(np.ones(5))}, "base64"),
        ({}, {"vectors": ""}, "vectors"),
        ({}, {"vectors": pack(np.ones((65, 8192)))}, "1 to 64 vectors"),
        ({}, {"vectors": pack(np.full(8192, np.nan))}, "finite"),
    ],
)
def test_an_order_that_could_harm_the_engine_is_refused(text, others, message):
    order = Order(**{"requests": [{"tokens": [1, 2], "pooled": [[0, 2]]} | text], "layers": [1]} | others)
    with pytest.raises(InputError, match=message):
        order.check(ENGINE)


def test_every_shipped_direction_fits_in_an_order():
    shipped = [Direction.load(path) for path in shipped_folder().glob("*/*.safetensors")]
    assert 0 < max(sum(map(len, each.vectors.values())) for each in shipped) <= MAX_VECTORS


@pytest.mark.parametrize(
    ("reply", "message"),
    [
        ((404, {}), "VLLM_PLUGINS=grm_rerank"),
        ((200, b"<html>"), "gave no answer|VLLM_PLUGINS"),
        ((200, {"data": []}), "VLLM_PLUGINS=grm_rerank"),
        ((200, {"version": 99}), "another release"),
        ((401, {}), "API key"),
        ((400, {"error": {"message": "no pipelines"}}), "400: no pipelines"),
    ],
)
def test_a_server_that_cannot_score_says_why(reply, message, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "for OpenAI alone")
    with stand_in(lambda _: reply) as (url, requests), pytest.raises(ModelError, match=message):
        Reranker.from_server(url)
    assert requests[0]["authorization"] == "Bearer none"


def test_a_server_that_changed_its_weights_is_not_trusted(tokenizer):
    greeting = ENGINE.model_dump(mode="json") | {"tokenizer": tokenizer.backend_tokenizer.to_str()}

    def respond(body):
        return 200, {"numbers": "", "digest": "other"} if body else greeting | {"vocabulary": 50_000}

    with stand_in(respond) as (url, _), pytest.raises(ModelError, match="other weights"):
        Reranker.from_server(url)


def test_a_direction_cannot_choose_a_server(tiny_direction):
    with stand_in(lambda _: (404, {})) as (url, requests), pytest.raises(DirectionError, match="URL"):
        Reranker.from_pretrained(
            direction=Direction.load(tiny_direction).model_copy(
                update={"model": url, "model_is_local": False}
            )
        )
    assert requests == []


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--scorer-url", "localhost:8000"], "not a URL"),
        (["--scorer-url", "http://127.0.0.1:1", "--model", "m"], "not both"),
        (["--scorer-url", "http://127.0.0.1:1", "--dtype", "int8"], "its own device"),
    ],
)
def test_options_that_do_not_go_together(options, message, command):
    status, _, err = command("pick", "Why?", "a", "b", *options)
    assert (status, message in err) == (2, True)


@pytest.mark.parametrize(
    ("cacheable", "theirs", "expected"),
    [(None, (), None), (None, (7,), 7), (5, (), 5), (5, (None,), 5), (5, (3,), 3), (99, (), 9)],
)
def test_a_cache_that_takes_a_limit_gets_the_least(cacheable, theirs, expected):
    def look_up(manager, request, max_cache_hit_length=None):
        return max_cache_hit_length

    marks = None if cacheable is None else {"grm_rerank": ["ticket", 0, cacheable, 0]}
    request = SimpleNamespace(num_tokens=10, sampling_params=SimpleNamespace(extra_args=marks))
    assert limited(look_up)(None, request, *theirs) == expected


def test_the_digest_follows_the_tensors_and_reads_the_files_once(tmp_path):
    model, file = torch.nn.Linear(3, 2, dtype=torch.bfloat16), tmp_path / "model.safetensors"
    packed = torch.zeros(2, 2, dtype=torch.uint8).view(torch.float4_e2m1fn_x2)
    model.packed = torch.nn.Parameter(packed, requires_grad=False)
    model.scale = torch.nn.Parameter(torch.tensor(1.0))
    file.write_bytes(b"weights")
    first = digest_of(ENGINE.model, tmp_path, model)
    file.unlink()
    assert digest_of(ENGINE.model, tmp_path, model) == first
    model.bias.data += 1
    assert digest_of(ENGINE.model, tmp_path, model) != first
