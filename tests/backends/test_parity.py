"""Our states and log-probabilities against plain transformers, one text at a time."""

import copy

import numpy as np
import pytest
import torch
from support import OPTIONS, PASSAGE, QUESTION, SMALL, local_reader, tiny_model

from grm_rerank import InputError, ModelError, Query, Reranker
from grm_rerank.backends.local import attention, kernels
from grm_rerank.backends.local.taps import TappedModel
from grm_rerank.read.case import prepare
from grm_rerank.read.reading import Recipe

READOUTS = ("last", "mean", "newline")
QUERIES = [
    Query(question="Sky?", candidates=["blue", "blue green", "red"]),
    Query(question=QUESTION, candidates=OPTIONS),
    Query(question="When?", candidates=["1889", "in 1989"], context=PASSAGE * 2),
]
WINDOW = {"sliding_window": 16}
LONG_ROPE = {
    "rope_type": "longrope",
    "rope_theta": 10000.0,
    "short_factor": [1.0] * 4,
    "long_factor": [4.0] * 4,
    "original_max_position_embeddings": 32,
}
ARCHITECTURES = {
    "llama": ("llama", {}),
    "llama, eager": ("llama", {"attention": "eager"}),
    "qwen2": ("qwen2", {}),
    "qwen2, window": ("qwen2", WINDOW | {"use_sliding_window": True, "max_window_layers": 1}),
    "qwen3": ("qwen3", {"head_dim": 8}),
    "gemma2": ("gemma2", WINDOW | {"head_dim": 8, "attention": "eager", "attn_logit_softcapping": 1.0}),
    "gemma3": ("gemma3_text", WINDOW | {"head_dim": 8}),
    "qwen3, experts": (
        "qwen3_moe",
        {"head_dim": 8, "num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 16},
    ),
    "mistral": ("mistral", WINDOW),
    "phi3": ("phi3", {}),
    "phi3, LongRoPE": ("phi3", {"rope_parameters": LONG_ROPE, "original_max_position_embeddings": 32}),
    "gpt2": ("gpt2", {}),
    "granite": ("granite", {"embedding_multiplier": 3.0, "residual_multiplier": 0.3, "logits_scaling": 4.0}),
    "bloom, ALiBi": ("bloom", {}),
    "lfm2, convolutions": ("lfm2", {"layer_types": ["conv", "full_attention"] * 3}),
}


def plain(model, tokenizer, query, layers):
    """Each candidate's states and log-probability, worked out without any of our code."""
    states, logprobs = [], []
    stem = (f"Context: {query.context}\n" if query.context else "") + f"Question: {query.question}\nAnswer:"
    start = len(tokenizer.encode(stem))
    for candidate in query.candidates:
        tokens = tokenizer.encode(f"{stem} {candidate}")
        with torch.no_grad():
            output = model(torch.tensor([tokens + tokenizer.encode("\n")]), output_hidden_states=True)
        hidden = torch.stack([output.hidden_states[layer][0] for layer in layers])
        first = start + (tokenizer.decode(tokens[start]) == " ")
        read = torch.stack([hidden[:, -2], hidden[:, first:-1].mean(1), hidden[:, -1]])
        states.append(torch.nn.functional.normalize(read, dim=-1).numpy())
        logprobs.append(
            output.logits[0].log_softmax(-1)[range(start - 1, len(tokens) - 1), tokens[start:]].sum()
        )
    return np.array(states), np.array(logprobs)


def read(reader, recipe, queries=QUERIES):
    return list(reader.read([prepare(query, "options") for query in queries], recipe))


def assert_matches(reader, model, tokenizer, recipe, tolerance=2e-4):
    for query, reading in zip(QUERIES, read(reader, recipe), strict=True):
        states, logprobs = plain(model, tokenizer, query, recipe.layers)
        assert np.linalg.norm(reading.states - states, axis=-1).max() < tolerance
        if "logprob" in recipe.signals:
            np.testing.assert_allclose(reading.features["logprob"], logprobs, atol=10 * tolerance)


@pytest.fixture(autouse=True)
def _nothing_cached(monkeypatch, cache):
    monkeypatch.setenv("GRM_RERANK_CACHE_GB", "0")


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_tiny_models_match_loaded_or_by_folder(name, tokenizer, tmp_path):
    architecture, settings = ARCHITECTURES[name]
    model = tiny_model(architecture, **copy.deepcopy(settings))
    model.save_pretrained(tmp_path)
    for source in (model, tmp_path):
        reader = local_reader(source, tokenizer=tokenizer, device="cpu", dtype="float32")
        assert_matches(reader, model, tokenizer, Recipe((3, 4), READOUTS))
        assert_matches(reader, model, tokenizer, Recipe((1, 6), READOUTS))  # The last is normed.
        assert_matches(reader, model, tokenizer, Recipe((2,), READOUTS, ("logprob",)))
        assert bool(reader.backend.longest_tree) == (architecture not in ("bloom", "lfm2"))


def test_the_real_model_matches_in_one_pass_of_only_the_layers_read(small_model, small_tokenizer, passes):
    reader, recipe = local_reader(SMALL, device="cpu", dtype="float32"), Recipe((16, 21), READOUTS)
    assert len(reader.backend.load(recipe.layers, head=False).module.layers) == 21
    passes.clear()
    assert_matches(reader, small_model, small_tokenizer, recipe)
    assert [rows for rows, _ in passes] == [1]
    assert_matches(reader, small_model, small_tokenizer, Recipe((30,), READOUTS, ("logprob",)))


def test_a_long_text_matches_though_its_mlp_runs_in_pieces(tokenizer, tmp_path, passes):
    (model := tiny_model(max_position_embeddings=1024)).save_pretrained(tmp_path)
    query = Query(
        question="When?",
        candidates=["1889", "Not before the spring of that year" * 6],
        context=PASSAGE * 27,
    )
    reader = local_reader(tmp_path, tokenizer=tokenizer, device="cpu", dtype="float32")
    [reading] = read(reader, Recipe((4,), READOUTS), [query])
    assert max(length for _, length in passes) > kernels._TOKENS_IN_A_PIECE_WITH_AVX2
    np.testing.assert_allclose(reading.states, plain(model, tokenizer, query, (4,))[0], atol=1e-4)


def test_without_the_packed_kernel_the_plain_one_runs(tiny, tokenizer, monkeypatch):
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: "DEFAULT")
    reader = local_reader(tiny, device="cpu", dtype="int8")
    assert reader.model.number_type == "float32"
    assert_matches(reader, tiny_model(), tokenizer, Recipe((4,), READOUTS))


@pytest.mark.skipif(not kernels.Int8Linear.is_available(), reason="there is no int8 kernel")
@pytest.mark.parametrize("capability", ["AVX512", "AVX2"])
def test_int8_is_close_and_no_neighbour_changes_a_token(capability, monkeypatch):
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: capability)
    torch.manual_seed(0)
    linear, inputs = torch.nn.Linear(192, 64), torch.randn(1, 5, 192)
    inputs[..., 3] *= 30
    with torch.no_grad():
        quantised, exact = kernels.Int8Linear(linear), linear(inputs)
        beside_a_giant = quantised(torch.cat([inputs, 1000 * inputs], dim=1))[:, :5]
        assert (quantised(inputs) - exact).norm() < 0.03 * exact.norm()
        assert (beside_a_giant - quantised(inputs)).norm() < 1e-3 * exact.norm()
        assert (quantised.weight - linear.weight).norm() < 0.01 * linear.weight.norm()


@pytest.mark.skipif(not kernels.Int8Linear.is_available(), reason="there is no int8 kernel")
def test_in_int8_the_real_model_is_close_and_no_neighbour_changes_a_state(small_model, small_tokenizer):
    reader, recipe = local_reader(SMALL, device="cpu", dtype="int8"), Recipe((21,), READOUTS)
    assert_matches(reader, small_model, small_tokenizer, recipe, tolerance=0.25)
    for query, together in zip(QUERIES, read(reader, recipe), strict=True):
        [alone] = read(reader, recipe, [query.model_copy(update={"candidates": query.candidates[-1:]})])
        np.testing.assert_allclose(alone.states[0], together.states[-1], atol=1e-5)


@pytest.mark.skipif(not kernels.Int8Linear.is_available(), reason="there is no int8 kernel")
@pytest.mark.parametrize("name", ARCHITECTURES)
def test_tiny_models_are_close_in_int8(name, tokenizer, tmp_path):
    architecture, settings = ARCHITECTURES[name]
    model = tiny_model(architecture, **copy.deepcopy(settings))
    model.save_pretrained(tmp_path)
    reader = local_reader(tmp_path, tokenizer=tokenizer, device="cpu", dtype="int8")
    assert_matches(reader, model, tokenizer, Recipe((1,), READOUTS), tolerance=0.25)


@pytest.mark.parametrize("dtype", ["int8", "float32"])
@pytest.mark.parametrize("name", ["llama", "gemma2"])
def test_half_precision_weights_are_widened_a_layer_at_a_time_to_the_same_states(
    name, dtype, tokenizer, tmp_path, monkeypatch
):
    architecture, settings = ARCHITECTURES[name]
    model = tiny_model(architecture, **settings | {"intermediate_size": 512}).bfloat16()
    model.save_pretrained(tmp_path / "half")
    model.float().save_pretrained(tmp_path / "full")
    loaded_as, convert = [], kernels.convert

    def watched(layers, kernel, **options):
        loaded_as.append({each.weight.dtype for each in layers.modules() if type(each) is torch.nn.Linear})
        convert(layers, kernel, **options)

    monkeypatch.setattr(kernels, "convert", watched)
    half, full = (
        read(
            local_reader(tmp_path / each, tokenizer=tokenizer, device="cpu", dtype=dtype),
            Recipe((4,), READOUTS),
        )
        for each in ("half", "full")
    )
    assert loaded_as == [{torch.bfloat16}, {torch.float32}]
    for one, other in zip(half, full, strict=True):
        np.testing.assert_array_equal(one.states, other.states)


def test_a_model_that_ignores_position_ids_is_found_out_on_loading(tokenizer):
    model = tiny_model()
    model.model.rotary_emb.register_forward_pre_hook(
        lambda _, args, kwargs: ((args[0],), {"position_ids": torch.arange(args[0].shape[1])[None]}),
        with_kwargs=True,
    )
    reader = local_reader(model, tokenizer=tokenizer)
    assert_matches(reader, model, tokenizer, Recipe((4,), READOUTS))
    assert reader.backend.longest_tree == 0


def test_layers_that_return_tuples_are_read(tokenizer):
    model = tiny_model("bloom")
    outputs = []
    model.transformer.h[0].register_forward_hook(lambda _, __, output: outputs.append(output))
    assert_matches(local_reader(model, tokenizer=tokenizer), model, tokenizer, Recipe((1,), READOUTS))
    assert isinstance(outputs[0], tuple)


def test_no_later_layer_runs(tokenizer):
    model, ran = tiny_model(), []
    for module in (model.model.layers[4], model.model.norm, model.lm_head):
        module.register_forward_hook(lambda module, *_: ran.append(module))
    read(local_reader(model, tokenizer=tokenizer), Recipe((4,), READOUTS))
    assert ran == []


def test_the_last_mlp_runs_only_at_the_tokens_read(tokenizer):
    model, tokens = tiny_model(), {}
    for layer in (2, 3):
        model.model.layers[layer].mlp.register_forward_hook(
            lambda _, inputs, __, layer=layer: tokens.update({layer: inputs[0].shape[-2]})
        )
    read(local_reader(model, tokenizer=tokenizer), Recipe((3, 4), ("last",)), QUERIES[2:])
    assert tokens[2] > 50
    assert tokens[3] == len(QUERIES[2].candidates)


def test_the_callers_model_is_left_as_it_was(tokenizer):
    model, prompt = tiny_model(), torch.tensor([[5, 6, 7]])

    def snapshot():
        modules = [(name, id(each), len(each._forward_hooks)) for name, each in model.named_modules()]
        return (
            modules,
            model.config.to_dict(),
            model.generate(prompt, max_new_tokens=8, do_sample=False).tolist(),
        )

    before = snapshot()
    read(local_reader(model, tokenizer=tokenizer), Recipe((2, 6), READOUTS, ("logprob", "lettered")))
    assert snapshot() == before


def test_a_model_in_training_mode_is_refused_also_later(tokenizer):
    model = tiny_model()
    reader = local_reader(model, tokenizer=tokenizer)
    model.train()
    with pytest.raises(InputError, match="training mode"):
        local_reader(model, tokenizer=tokenizer)
    with pytest.raises(InputError, match="training mode"):
        read(reader, Recipe((2,), READOUTS))


@pytest.mark.parametrize("conflict", [{"dtype": "bfloat16"}, {"dtype": "int8"}, {"device": "meta"}])
def test_options_that_conflict_with_a_loaded_model_are_refused(tokenizer, conflict):
    with pytest.raises(InputError, match="conflicts"):
        local_reader(tiny_model(), tokenizer=tokenizer, **conflict)


def test_an_overflow_is_an_error_and_never_a_score(tokenizer):
    model = tiny_model("gemma2", head_dim=8).half()
    model.model.embed_tokens.weight.data *= 1e5
    with pytest.raises(ModelError, match="not finite in float16"):
        read(local_reader(model, tokenizer=tokenizer), Recipe((2,), READOUTS))


def test_out_of_memory_halves_the_row(tokenizer, monkeypatch):
    model, run, room = tiny_model(), TappedModel.run, [70]

    def cramped(self, inputs, *others):
        if inputs["input_ids"].numel() > room[0]:
            raise torch.OutOfMemoryError
        return run(self, inputs, *others)

    monkeypatch.setattr(TappedModel, "run", cramped)
    reader = local_reader(model, tokenizer=tokenizer)
    assert_matches(reader, model, tokenizer, Recipe((4,), READOUTS))
    room[0] = 20
    with pytest.raises(ModelError, match="out of memory on a text"):
        read(reader, Recipe((4,), READOUTS))


def test_a_long_context_in_bfloat16_is_as_close_as_a_short_one(tokenizer, tmp_path, monkeypatch):
    model = tiny_model(max_position_embeddings=2048, initializer_range=0.05)
    model.save_pretrained(tmp_path)
    monkeypatch.setattr(kernels, "cpu_has_bfloat16", lambda: True)
    reader = local_reader(tmp_path, tokenizer=tokenizer, device="cpu", dtype="bfloat16")
    for repeats in (2, 80):
        query = Query(
            question="When?", candidates=[f"{n} is the year" for n in range(40)], context=PASSAGE * repeats
        )
        [reading] = read(reader, Recipe((4,), READOUTS), [query])
        first = plain(
            model, tokenizer, query.model_copy(update={"candidates": query.candidates[::13]}), (4,)
        )[0]
        assert np.linalg.norm(reading.states[::13] - first, axis=-1).max() < 0.03
    assert len(tokenizer.encode(query.context)) > attention._LONG_ROW


def test_an_illegal_memory_access_is_not_taken_for_a_lack_of_memory(tokenizer, monkeypatch):
    def faulty(*_):
        raise RuntimeError("CUDA error: an illegal memory access was encountered")

    reader = local_reader(tiny_model(), tokenizer=tokenizer)
    reader.backend.load([4], head=False)
    monkeypatch.setattr(TappedModel, "run", faulty)
    with pytest.raises(ModelError, match="failed: CUDA error: an illegal"):
        read(reader, Recipe((4,), READOUTS))


@pytest.mark.parametrize(
    ("name", "signals"),
    [
        *(pytest.param(name, (), marks=[pytest.mark.slow] * (name != "granite")) for name in ARCHITECTURES),
        ("llama", ("logprob",)),
        ("gpt2", ("logprob",)),
    ],
)
def test_a_kept_context_gives_the_plain_states(name, signals, tokenizer, passes):
    architecture, settings = ARCHITECTURES[name]
    model = tiny_model(architecture, **copy.deepcopy(settings))
    reader, recipe = local_reader(model, tokenizer=tokenizer), Recipe((3, 4), READOUTS, signals)
    reader.backend.pass_tokens = 40  # So that the context is read in pieces, and the answers in several rows.
    answers = [f"{number} is the year, or so they say" for number in range(9)]
    for question, context in (("When?", PASSAGE * 8), ("Where?", PASSAGE * 8), ("Why?", PASSAGE * 7 + "So.")):
        passes.clear()
        query = Query(question=question, candidates=answers, context=context)
        [reading] = read(reader, recipe, [query])
        states, logprobs = plain(model, tokenizer, query, recipe.layers)
        np.testing.assert_allclose(reading.states, states, atol=2e-4)
        if signals:
            np.testing.assert_allclose(reading.features["logprob"], logprobs, atol=2e-3)
    can_keep = name in (
        "llama",
        "llama, eager",
        "qwen2",
        "qwen3",
        "qwen3, experts",
        "phi3",
        "gpt2",
        "granite",
    )
    assert (sum(rows * width for rows, width in passes) < 160) == can_keep


@pytest.mark.cuda
@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-3), ("bfloat16", 0.15)])
def test_cuda_matches(tiny, tokenizer, dtype, tolerance):
    reader = local_reader(tiny, dtype=dtype)
    assert reader.model.device == "cuda"
    assert_matches(reader, tiny_model(), tokenizer, Recipe((3, 4), READOUTS, ("logprob",)), tolerance)


@pytest.mark.cuda
@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-3), ("bfloat16", 0.15)])
def test_the_real_model_matches_on_cuda(small_model, small_tokenizer, dtype, tolerance):
    reader = local_reader(SMALL, device="cuda", dtype=dtype)
    assert_matches(reader, small_model, small_tokenizer, Recipe((16, 21), READOUTS, ("logprob",)), tolerance)


@pytest.mark.cuda
@pytest.mark.parametrize("context", [None, PASSAGE * 8])
def test_cuda_scores_on_the_device_as_a_cpu_does(tiny, tiny_reranker, context):
    on_cuda = Reranker.from_pretrained(
        tiny, direction=tiny_reranker.direction, device="cuda", dtype="float32"
    )
    scores = [each.score(QUESTION, OPTIONS, context=context) for each in (on_cuda, tiny_reranker)]
    np.testing.assert_allclose(*scores, atol=1e-3)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def test_an_answer_too_long_for_one_pass_matches_in_pieces(tiny, tokenizer, passes, device):
    reader = local_reader(tiny, device=device, dtype="float32")
    reader.backend.pass_tokens = 32
    query = Query(question="When?", candidates=[PASSAGE * 8, "1889"])
    [reading] = read(reader, Recipe((3, 4), READOUTS, ("logprob",)), [query])
    states, logprobs = plain(tiny_model(), tokenizer, query, (3, 4))
    assert max(length for _, length in passes[-4:]) < 100
    np.testing.assert_allclose(reading.states, states, atol=1e-3)
    np.testing.assert_allclose(reading.features["logprob"], logprobs, atol=1e-2)
