from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import PASSAGE, tiny_model

from grm_rerank import InputError, Reranker

CONTEXTS = [f"{name}: {PASSAGE * 7}" for name in ("One", "Two", "Three")]


@pytest.fixture
def load(tiny, tiny_direction):
    return lambda model=tiny, **options: Reranker.from_pretrained(
        model, direction=tiny_direction, tokenizer=tiny, dtype="float32", **options
    )


@pytest.fixture
def reads(passes):
    """Whether scoring with this context read it, or found it kept."""

    def score(reranker, context):
        passes.clear()
        reranker.score("Item?", ["1 no", "2 yes"], context=context)
        return sum(width for _, width in passes) > 100

    return score


def test_the_least_recently_used_context_goes_first(load, reads):
    measured = load()
    reads(measured, CONTEXTS[0])
    room = 2.5 * measured.pipeline.reader.backend.prefixes.size
    reranker = load(context_cache_gb=room / 1e9)
    assert [reads(reranker, CONTEXTS[n]) for n in (0, 1, 0, 2, 0, 1)] == [
        True,
        True,
        False,
        True,
        False,
        True,
    ]
    assert 0 < reranker.pipeline.reader.backend.prefixes.size <= room


def test_without_a_cache_a_questions_rows_still_share_its_context(load, reads, passes):
    reranker = load(context_cache_gb=0)
    assert [reads(reranker, CONTEXTS[0]) for _ in range(2)] == [True, True]
    passes.clear()
    reranker.score("Item?", [f"{n} no" for n in range(500)], context=CONTEXTS[0])
    assert len(passes) > 2
    assert sum(width for _, width in passes) < 1600 + 200


def test_many_threads_get_the_uncached_scores(load):
    calls = [(f"Item {n}?", CONTEXTS[n % 3]) for n in range(36)]

    def scores(reranker, threads):
        with ThreadPoolExecutor(threads) as pool:
            return list(
                pool.map(lambda call: reranker.score(call[0], ["1 no", "2 yes"], context=call[1]), calls)
            )

    np.testing.assert_allclose(
        scores(load(context_cache_gb=0.0002), 8), scores(load(context_cache_gb=0), 1), atol=1e-5
    )


def test_a_change_to_the_callers_weights_empties_the_cache(load, reads):
    model = tiny_model()
    reranker = load(model)
    assert [reads(reranker, CONTEXTS[0]) for _ in range(2)] == [True, False]
    model.model.layers[0].mlp.up_proj.weight.data.mul_(1.01)
    assert reads(reranker, CONTEXTS[0])


@pytest.mark.parametrize("size", [-1, float("nan"), "1"])
def test_a_bad_size(load, size):
    with pytest.raises(InputError, match="context_cache_gb"):
        load(context_cache_gb=size)
