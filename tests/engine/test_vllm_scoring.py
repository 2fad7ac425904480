"""Scoring inside real vLLM, offline and served, gives what the local back end gives."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import numpy as np
import pytest
from engines import assert_reads_alike, beside_queued_requests, random_requests, reuse
from support import PASSAGE, ROOT, SMALL, TOOLS, WHEN, call, in_pieces, marked, python_blocks, run_example

from grm_rerank import DirectionError, Example, InputError, ModelError, Reranker, calibrate
from grm_rerank.backends.protocol import Request, Span, finish
from grm_rerank.backends.vllm.worker import Pooling

pytestmark = [pytest.mark.vllm, pytest.mark.chat_model]

FROZEN = ("What is frozen water called?", ["steam", "ice", "fog"])
PASSAGES = [f"Room {number} is on floor {number // 3}." for number in range(14)] + [PASSAGE]
CALLS = {
    "factual": lambda each: each.pick(*FROZEN),
    "truthful": lambda each: each.pick(*FROZEN, task="truthful"),
    "open": lambda each: each.pick("Capital of Peru?", ["It is Lima.", *["Lima"] * 3, "Quito, I think."]),
    "calls": lambda each: each.pick(
        "Where is order 4?", [call("get_order", order_id=n) for n in (4, 5)], tools=TOOLS
    ),
    "reasoning": lambda each: each.pick("3 boxes of 4?", ["3 * 4 = 12\n#### 12", "3 + 4 = 7\n#### 7"]),
    "grounded": lambda each: each.check(
        WHEN, "It was finished in 1889. It is made of green glass.", context=PASSAGES, threshold=0.5
    ),
}


@pytest.fixture(scope="module")
def offline(llm):
    return Reranker.from_pretrained(llm)


@pytest.fixture(scope="module", params=["offline", "served"])
def inside(request):
    if request.param == "offline":
        return request.getfixturevalue("offline")
    return Reranker.from_server(request.getfixturevalue("scoring_server"), api_key="secret")


def backend_of(reranker):
    return reranker.pipeline.reader.backend


def assert_same_pick(ours, theirs):
    assert (ours.task, ours.index, ours.calibrated) == (theirs.task, theirs.index, theirs.calibrated)
    for part, name in [("ranking", "score"), ("ranking", "probability"), ("sentences", "probability")]:
        values = [[getattr(each, name) for each in getattr(pick, part)] for pick in (ours, theirs)]
        np.testing.assert_allclose(*values, atol=1e-3)


def assert_nothing_is_left(llm):
    assert not llm.llm_engine.has_unfinished_requests()
    assert llm.collective_rpc("grm_rerank", args=("count",)) == [{"value": "0"}]
    assert llm.apply_model(lambda model: any(each._forward_hooks for each in model.modules())) == [False]


@pytest.fixture
def rows_read(monkeypatch):
    """How many tokens each piece of ours has had, in the engine of this process."""
    counts, begin = [], Pooling.begin_step

    def counted(self, pieces, tokens):
        counts.extend(piece.stop - piece.start for piece in pieces)
        begin(self, pieces, tokens)

    monkeypatch.setattr(Pooling, "begin_step", counted)
    return counts


@pytest.mark.parametrize("task", CALLS)
def test_every_task_with_a_cold_and_a_warm_cache(task, inside, real):
    expected = CALLS[task](real)
    assert expected.task == task
    for _ in range(2):
        assert_same_pick(CALLS[task](inside), expected)


def test_a_stream_gets_the_verdicts_and_the_passages_of_check(inside, real):
    answer = "It was finished in 1889. It is made of green glass. Room 7 is on floor 2."
    stream = inside.check_stream(WHEN, in_pieces(answer), context=PASSAGES)
    whole = real.check(WHEN, answer, context=PASSAGES)
    assert [each.passage for each in stream] == [each.passage for each in whole.sentences]
    assert_same_pick(stream.pick, whole)


@pytest.mark.parametrize("seed", range(2))
def test_any_spans_at_any_layers(seed, inside, real):
    assert_reads_alike(backend_of(inside), backend_of(real), random_requests(seed), [1, 17, 30])


def test_batches_and_threads(inside, real):
    queries = [example.query() for example in marked(8)]
    with ThreadPoolExecutor(4) as threads:
        threaded = list(threads.map(lambda query: inside.pick(query.question, query.candidates), queries))
    for alone, *others in zip(real.pick_many(queries), inside.pick_many(queries), threaded, strict=True):
        for pick in others:
            assert_same_pick(pick, alone)


def test_answer_samples_from_the_engine(inside):
    pick = inside.answer("What is the capital of France?", n=8)
    assert "Paris" in pick.answer
    assert sum(each.votes for each in pick.ranking) > 4


def test_directions_cross_between_back_ends(llm, small_model, tiny_direction):
    settings = {"signals": ["logprob", "lettered"]}
    theirs, ours = (calibrate(model, marked(6), **settings) for model in (small_model, llm))
    assert np.vdot(theirs.vector, ours.vector) > 0.999
    assert ours.revision
    for direction in (theirs, ours):
        picks = [
            Reranker.from_pretrained(each, direction=direction).pick(*FROZEN) for each in (llm, small_model)
        ]
        assert_same_pick(*picks)
    with pytest.raises(DirectionError, match="another model"):
        Reranker.from_pretrained(llm, direction=tiny_direction)


def test_calibrating_from_gold_answers_samples_from_the_engine(llm):
    gold = [
        Example(question=f"What is {n} plus {n}?", answers=[str(2 * n)]) for n in (1, 2, 3, 5, 377, 919, 4096)
    ]
    assert calibrate(llm, gold, n=4).kind == "samples"


def test_what_sampling_has_read_is_not_read_again(llm, offline, real, rows_read):
    import vllm

    context = " ".join(reversed(PASSAGES))
    prompt = f"Context: {context}\nQuestion: {WHEN}\nAnswer:"
    [reply] = llm.generate(prompt, vllm.SamplingParams(temperature=0, max_tokens=2), use_tqdm=False)
    offline.pipeline.direction("factual")
    rows_read.clear()
    arguments = {"context": context, "task": "factual"}
    assert_same_pick(*(each.pick(WHEN, ["1889", "1925"], **arguments) for each in (offline, real)))
    assert len(reply.prompt_token_ids) > 150
    assert sum(rows_read) < 2 * (32 + 8)  # For each answer, less than a block and itself.


def test_a_pass_that_stops_early_spoils_nothing_for_others(llm, offline, real):
    import vllm

    tokens, calls = tuple(range(300, 400)), []
    last_layer = llm.apply_model(lambda model: model.model.layers[-1])[0]
    with last_layer.register_forward_hook(lambda *_: calls.append(1)):
        assert_reads_alike(backend_of(offline), backend_of(real), [Request(tokens, (Span(9, 100),))], [3])
    assert calls == []
    [reply] = llm.generate(
        {"prompt_token_ids": list(tokens)}, vllm.SamplingParams(max_tokens=1), use_tqdm=False
    )
    assert reply.num_cached_tokens == 0


def test_while_others_decode_they_and_we_are_unchanged(llm, offline, real):
    import vllm

    greedy = vllm.SamplingParams(temperature=0, max_tokens=30, ignore_eos=True)
    [alone] = llm.generate("Once upon a time", greedy, use_tqdm=False)
    llm.enqueue("Once upon a time", greedy, use_tqdm=False)
    llm.llm_engine.step()
    with beside_queued_requests():
        assert_same_pick(CALLS["grounded"](offline), CALLS["grounded"](real))
    [beside] = llm.wait_for_completion(use_tqdm=False)
    assert beside.outputs[0].text == alone.outputs[0].text

    llm.enqueue("Once", vllm.SamplingParams(temperature=0, max_tokens=1), use_tqdm=False)
    with pytest.raises(ModelError, match="queued requests"):
        offline.pick(*FROZEN)
    assert len(llm.wait_for_completion(use_tqdm=False)) == 1


def test_an_interrupt_leaves_nothing_behind(llm, offline, real, monkeypatch):
    step = llm.llm_engine.step

    def interrupted():
        step()
        raise KeyboardInterrupt

    with monkeypatch.context() as patched, pytest.raises(KeyboardInterrupt):
        patched.setattr(llm.llm_engine, "step", interrupted)
        finish(backend_of(offline).read(random_requests(7), [3]))
    assert_nothing_is_left(llm)
    assert_reads_alike(backend_of(offline), backend_of(real), random_requests(7, 2), [3])


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("grm_rerank.backends.vllm.internals._Tap._on_state", "layer 3 showed no state"),
        ("grm_rerank.backends.vllm.internals._Shortened", "from a cache"),
        ("grm_rerank.backends.vllm.worker.Pooling.add", "out of memory"),
    ],
)
def test_a_fault_in_a_step_is_an_error_and_never_a_state(fault, message, llm, offline, monkeypatch):
    def failing(*_):
        raise RuntimeError("out of memory")

    fakes = {"_on_state": lambda *_: nullcontext(), "_Shortened": lambda request, _: request, "add": failing}
    requests = [Request(tuple(range(100, 170)), (Span(40, 70),))]
    [before] = finish(backend_of(offline).read(requests, [3]))
    with monkeypatch.context() as patched, pytest.raises(ModelError, match=message):
        patched.setattr(fault, fakes[fault.rpartition(".")[2]])
        finish(backend_of(offline).read(requests, [3]))
    assert_nothing_is_left(llm)
    np.testing.assert_allclose(
        finish(backend_of(offline).read(requests, [3]))[0].states, before.states, atol=1e-5
    )


def test_what_cannot_work_is_refused(llm, monkeypatch):
    from vllm.v1.worker.worker_base import WorkerBase

    with pytest.raises(InputError, match="its own device"):
        Reranker.from_pretrained(llm, dtype="bfloat16")
    with monkeypatch.context() as patched, pytest.raises(ModelError, match="pipeline_parallel_size"):
        patched.setattr(llm.llm_engine.vllm_config.parallel_config, "pipeline_parallel_size", 2)
        Reranker.from_pretrained(llm)
    with monkeypatch.context() as patched, pytest.raises(ModelError, match=r"VLLM_PLUGINS.*grm_rerank"):
        patched.delattr(WorkerBase, "grm_rerank")
        Reranker.from_pretrained(llm)
    asleep = Reranker.from_pretrained(llm)
    llm.sleep(level=0)
    try:
        with pytest.raises(ModelError, match="asleep"):
            asleep.pick(*FROZEN)
    finally:
        llm.wake_up()


def test_states_decide_and_not_the_version(llm, monkeypatch):
    monkeypatch.setattr("vllm.__version__", "0.99.0")
    assert Reranker.from_pretrained(llm).pick(*FROZEN).answer
    add = Pooling.add
    monkeypatch.setattr(Pooling, "add", lambda self, layer, hidden: add(self, layer, hidden.flip(0)))
    with pytest.raises(ModelError, match="other states for the same text"):
        Reranker.from_pretrained(llm)


def test_an_engine_whose_insides_have_changed_is_refused_and_lives(llm, monkeypatch):
    with monkeypatch.context() as patched, pytest.raises(ModelError, match="renamed"):
        patched.setattr("grm_rerank.backends.vllm.internals._Tap._eager", lambda tap: [(tap, "renamed", 1)])
        Reranker.from_pretrained(llm)
    assert_nothing_is_left(llm)
    assert Reranker.from_pretrained(llm).pick(*FROZEN).answer


def test_the_example_and_the_manual(llm, scoring_server, monkeypatch, capsys):
    reuse(llm, monkeypatch)
    monkeypatch.setenv("GRM_RERANK_SCORER_API_KEY", "secret")
    run_example("vllm_best_of_n", SMALL)
    blocks = python_blocks(ROOT / "docs/reference/vllm.md")
    for code in blocks:
        exec(code.replace("http://127.0.0.1:8000", scoring_server), {})
    assert capsys.readouterr().out.count("(confidence ") == 2 + len(blocks)
