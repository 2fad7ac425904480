"""Other architectures, and other ways to run the engine, with tiny random weights."""

import os
import subprocess
import sys

import pytest
import torch
from engines import ENGINE, IN_PIECES, assert_reads_alike, beside_queued_requests, random_requests, vllm_serve
from safetensors.torch import save_file
from support import ROOT, tiny_model

from grm_rerank import ModelError
from grm_rerank.backends.protocol import Request, Span
from grm_rerank.backends.vllm.worker import Pooling
from grm_rerank.read.reader import open_backend

pytestmark = pytest.mark.vllm

SHAPE = {
    "hidden_size": 128,  # vLLM's attention takes no head narrower than 32.
    "head_dim": 32,
    "num_hidden_layers": 3,
    "max_position_embeddings": 512,
    "initializer_range": 0.05,
}


@pytest.fixture
def saved(tmp_path, tokenizer):
    def save(architecture="llama", **settings):
        tiny_model(architecture, **SHAPE | settings).save_pretrained(tmp_path)
        tokenizer.save_pretrained(tmp_path)
        return str(tmp_path)

    return save


def started(folder, **options):
    import vllm

    return open_backend(vllm.LLM(folder, **ENGINE | IN_PIECES | {"kv_cache_memory_bytes": 2**25} | options))


def assert_like_transformers(backend, folder):
    local = open_backend(folder, dtype="float32")
    for _ in range(2):
        assert_reads_alike(backend, local, random_requests(0), [1, 2, 3])


@pytest.mark.parametrize("architecture", ["qwen2", "gemma3_text", "cohere", "gpt2"])
def test_architectures_that_keep_the_residual_stream_differently(architecture, saved):
    folder = saved(architecture)
    assert_like_transformers(started(folder, enforce_eager=True), folder)


def test_vllms_transformers_back_end(saved):
    """From 0.35 on, it runs Llama and Qwen2. It changes transformers' classes, so it gets a process of its own."""
    folder = saved()
    with vllm_serve(folder, "--enforce-eager", model_impl="transformers", **IN_PIECES) as url:
        assert_like_transformers(open_backend(url), folder)


def test_layers_whose_state_is_in_doubt_are_refused(saved):
    """EXAONE 4's return two parts, as Llama's do, but their sum is not the state."""
    with pytest.raises(ModelError, match="load it with transformers"):
        started(saved("exaone4"), enforce_eager=True)


def test_another_request_s_adapter_does_not_reach_our_texts(saved, tmp_path):
    import vllm
    from vllm.lora.request import LoRARequest

    folder, adapter = saved(), tmp_path / "adapter"
    adapter.mkdir()
    (adapter / "adapter_config.json").write_text('{"r": 8, "lora_alpha": 8, "target_modules": ["lm_head"]}')
    shapes = {"lora_A": (8, 128), "lora_B": (50304, 8)}
    weights = {
        f"base_model.model.lm_head.{name}.weight": torch.randn(shape) for name, shape in shapes.items()
    }
    save_file(weights, adapter / "adapter_model.safetensors")
    backend = started(folder, enforce_eager=True, enable_lora=True)
    llm, endless = backend.engine.llm, vllm.SamplingParams(temperature=0, max_tokens=200, ignore_eos=True)
    llm.enqueue("Once", endless, lora_request=LoRARequest("head", 1, str(adapter)), use_tqdm=False)
    with beside_queued_requests():
        assert_like_transformers(backend, folder)
    assert llm.llm_engine.has_unfinished_requests()


def test_compiled_mode_scores_and_then_goes_on_compiled(saved):
    import vllm

    folder = saved()
    backend = started(folder)
    llm, greedy = backend.engine.llm, vllm.SamplingParams(temperature=0, max_tokens=8)
    [before] = llm.generate("Once upon", greedy, use_tqdm=False)
    assert_like_transformers(backend, folder)
    [after] = llm.generate("Once upon", greedy, use_tqdm=False)
    assert after.outputs[0].token_ids == before.outputs[0].token_ids
    assert llm.apply_model(lambda model: model.model.do_not_compile) == [False]


def test_a_text_that_is_preempted_counts_once(saved, monkeypatch):
    folder, starts, begin = saved(), [], Pooling.begin_step
    backend = started(folder, enforce_eager=True)
    scheduler = backend.engine.llm.llm_engine.engine_core.engine_core.scheduler
    step = backend.engine.llm.llm_engine.step

    def noted(self, pieces, tokens):
        starts.extend(piece.start for piece in pieces)
        begin(self, pieces, tokens)

    def preempting():
        if len(starts) == 2:
            scheduler.reset_prefix_cache(reset_running_requests=True)
        return step()

    monkeypatch.setattr(Pooling, "begin_step", noted)
    monkeypatch.setattr(backend.engine.llm.llm_engine, "step", preempting)
    request = Request(tuple(range(10, 150)), (Span(20, 140),), (Span(30, 140),))
    assert_reads_alike(backend, open_backend(folder, dtype="float32"), [request], [2])
    assert starts == [0, 48, 0, 48, 96]


def test_the_model_runner_of_gpus(saved):
    if "GRM_RERANK_TRITON" not in os.environ:
        pytest.skip("needs a folder with Triton; see .ci/full")
    script = ROOT / "tests" / "engine" / "on_runner_v2.py"
    subprocess.run(
        [sys.executable, script, saved()], env=os.environ | {"PYTHONPATH": str(ROOT / "tests")}, check=True
    )


def test_tensor_parallelism(saved):
    folder = saved()
    with vllm_serve(folder, "--enforce-eager", tensor_parallel_size=2, **IN_PIECES) as url:
        assert_like_transformers(open_backend(url), folder)
