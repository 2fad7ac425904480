"""Models that peft, accelerate or torch.compile has wrapped."""

import copy
import shutil

import numpy as np
import pytest
import torch
from accelerate.hooks import ModelHook, add_hook_to_module
from peft import LoraConfig, PeftModel, PromptTuningConfig, get_peft_model
from plain_model import assert_matches, assert_reads_as, backend_of, small
from support import PASSAGE, local_reader, tiny_model
from transformers import AutoModelForCausalLM

from grm_rerank import InputError, ModelError, Query
from grm_rerank.generators.transformers import TransformersGenerator
from grm_rerank.read.case import prepare
from grm_rerank.read.reading import Recipe

KEPT = 140  # tokens of context


def lora(**settings):
    targets = ["q_proj", "v_proj", "down_proj"]
    return LoraConfig(task_type="CAUSAL_LM", target_modules=targets, init_lora_weights=False, **settings)


def with_two_adapters(model):
    model = get_peft_model(model, lora())
    model.add_adapter("other", lora())
    return model.eval()


def states(reader):
    case = prepare(Query(question="When?", candidates=["1889", "1925"], context=PASSAGE), "options")
    return next(reader.read([case], Recipe((2,), ("last",)))).states


@pytest.fixture
def adapter(tmp_path):
    small().save_pretrained(tmp_path / "base")
    base = AutoModelForCausalLM.from_pretrained(str(tmp_path / "base"))
    get_peft_model(base, lora()).save_pretrained(tmp_path / "adapter")
    return tmp_path / "adapter"


def test_a_switched_adapter_is_not_served_from_a_kept_context():
    model = with_two_adapters(small())
    backend = assert_matches(model, model, context=KEPT)
    assert backend.prefixes.size
    model.set_adapter("other")
    assert_reads_as(backend, model, (2,), context=KEPT)
    with model.disable_adapter():
        assert_reads_as(backend, model, (2,), context=KEPT)
    assert_reads_as(backend, model, (2,), context=KEPT)
    model.base_model.model.model.layers[0].mlp.down_proj.set_scale("other", 3)
    assert_reads_as(backend, model, (2,), context=KEPT)


def test_an_adapter_switched_through_transformers_is_not_served_from_a_kept_context():
    model = small()
    for name in ("one", "other"):
        model.add_adapter(lora(), name)
    backend = assert_matches(model.eval(), model, context=KEPT)
    digests = {backend.digest()}
    for switch in (lambda: model.set_adapter("one"), model.disable_adapters):
        switch()
        assert_reads_as(backend, model, (2,), context=KEPT)
        digests.add(backend.digest())
    assert len(digests) == 3


def test_a_switched_adapter_is_not_served_from_the_disk(tokenizer, cache, passes):
    model = with_two_adapters(tiny_model())
    reader = local_reader(model, tokenizer=tokenizer)
    first = states(reader)
    model.set_adapter("other")
    second = states(reader)
    with model.disable_adapter():
        assert not np.allclose(states(reader), second, atol=0.01)
    assert not np.allclose(first, second, atol=0.01)
    model.set_adapter("default")
    passes.clear()
    assert (states(reader) == first).all()
    assert not passes


def test_a_cache_of_no_size_is_neither_read_nor_written(tiny, cache, passes, monkeypatch):
    reader = local_reader(tiny)
    states(reader)
    monkeypatch.setenv("GRM_RERANK_CACHE_GB", "0")
    passes.clear()
    states(reader)
    assert passes
    shutil.rmtree(cache)
    states(reader)
    assert not (cache / "states").exists()


def test_dropout_left_on_inside_a_model_is_refused():
    model = get_peft_model(small(), lora(lora_dropout=0.5)).eval()
    model.base_model.model.model.layers[0].mlp.down_proj.lora_dropout.train()
    with pytest.raises(InputError, match=r"model\.eval"):
        backend_of(model)


@pytest.mark.parametrize(
    "config",
    [PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=2), lora(alora_invocation_tokens=[7])],
)
def test_an_adapter_that_works_on_tokens_is_refused(config, adapter):
    base = AutoModelForCausalLM.from_pretrained(str(adapter.parent / "base"))
    model = get_peft_model(base, copy.deepcopy(config)).eval()
    model.save_pretrained(adapter)
    for source in (model, adapter):
        with pytest.raises(ModelError, match="use a LoRA adapter"):
            backend_of(source).load([2], head=False)


def test_an_adapters_folder_brings_its_base(adapter):
    base = adapter.parent / "base"
    model = PeftModel.from_pretrained(AutoModelForCausalLM.from_pretrained(base), adapter)
    assert assert_matches(adapter, model).digest() != backend_of(base).digest()


def test_an_adapter_that_does_not_fit_its_base_is_refused(adapter):
    small(num_hidden_layers=3).save_pretrained(adapter.parent / "base")
    with pytest.raises(ModelError, match=r"does not fit .*layers\.3"):
        backend_of(adapter).load([2], head=False)


def test_an_adapter_beside_whole_weights_is_refused(adapter):
    small().save_pretrained(adapter)
    with pytest.raises(ModelError, match="a folder of its own"):
        backend_of(adapter)


def test_an_adapters_folder_without_peft_says_so(adapter, monkeypatch):
    monkeypatch.setattr("grm_rerank.backends.local.altered.is_peft_available", lambda: False)
    with pytest.raises(ModelError, match="pip install peft"):
        backend_of(adapter)


def offloaded(model, folder, *on_disk):
    model.save_pretrained(folder)
    parts = ["model.embed_tokens", "model.norm", "model.rotary_emb", "lm_head"]
    parts += [f"model.layers.{layer}" for layer in range(model.config.num_hidden_layers)]
    places = {part: "disk" if part.startswith(on_disk) else "cpu" for part in parts}
    return AutoModelForCausalLM.from_pretrained(folder, device_map=places, offload_folder=folder / "offload")


@pytest.mark.parametrize("on_disk", [("model.layers.2", "lm_head"), ("model.embed", "model.layers")])
def test_an_offloaded_model_matches_and_stays_offloaded(on_disk, tmp_path):
    whole = small()
    model = offloaded(whole, tmp_path / "one", *on_disk)
    before = [each.is_meta for each in model.parameters()]
    backend = assert_matches(model, whole, context=KEPT)
    assert any(before)
    assert [each.is_meta for each in model.parameters()] == before
    assert_reads_as(backend, model, (2,), head=True)
    whole.model.layers[2].mlp.up_proj.weight.data[3, 3] += 1
    assert backend_of(offloaded(whole, tmp_path / "other", *on_disk)).digest() != backend.digest()


@pytest.mark.filterwarnings("ignore:You are calling .generate")
def test_an_offloaded_model_samples(tokenizer, tmp_path):
    whole = tiny_model(num_hidden_layers=2)
    turns = [{"role": "user", "content": "Why?"}]
    first, second = (
        TransformersGenerator(each, tokenizer=tokenizer, temperature=0, max_tokens=2)._sample(
            [turns], 1, None
        )
        for each in (whole, offloaded(whole, tmp_path, "model.embed"))
    )
    assert first == second


def test_a_model_without_weights_is_refused():
    with pytest.raises(InputError, match="meta device"):
        backend_of(small().to("meta"))


def test_accelerates_hooks_run_wherever_they_are():
    """Between GPUs a hook moves what goes in and out. This one changes it, so that a lost hook shows."""

    class Shift(ModelHook):
        def pre_forward(self, module, *args, **kwargs):
            if "input_ids" in kwargs:
                kwargs["input_ids"] = kwargs["input_ids"] + 1
            return [each + 1 for each in args], kwargs

    model = small()
    for module in (model, model.model, model.model.rotary_emb, *model.model.layers):
        add_hook_to_module(module, Shift())
    assert_matches(model, model)


@pytest.mark.parametrize("how", ["wrapped", "in place", "its decoder", "its forward"])
def test_a_compiled_model_is_read_without_compiling(how):
    def never(*_):
        pytest.fail("it compiled")

    model = small()
    if how == "wrapped":
        model = torch.compile(model, backend=never)
    elif how == "in place":
        model.compile(backend=never)
    elif how == "its decoder":
        model.model = torch.compile(model.model, backend=never)
    else:
        model.forward = torch.compile(model.forward, backend=never)
    assert_matches(model, small(), context=KEPT)
