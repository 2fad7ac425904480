"""What "auto" chooses, our int8 attention beside the plain one, and what is said before a download."""

import logging
import threading
from types import SimpleNamespace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import PLAIN, local_reader, marked, tiny_model

from grm_rerank import Direction, ModelError, Reranker, calibrate
from grm_rerank.backends.local import attention, hardware, hub, kernels
from grm_rerank.backends.local.tree import tree_layout
from grm_rerank.generators import TransformersGenerator

needs_int8 = pytest.mark.skipif(not kernels.Int8Linear.is_available(), reason="there is no int8 kernel")


@pytest.fixture
def without_bfloat16(monkeypatch):
    monkeypatch.setattr(hardware, "cpu_has_bfloat16", lambda: False)
    monkeypatch.setattr(hardware, "cpu_has_amx", lambda: False)


@needs_int8
@pytest.mark.parametrize(
    ("has_amx", "has_bfloat16", "by_name", "as_a_writer"),
    [
        (True, True, "bfloat16", "bfloat16"),
        (False, True, "int8", "bfloat16"),
        (False, False, "int8", "float32"),
    ],
)
def test_auto_follows_the_cpus_flags(tiny, monkeypatch, has_amx, has_bfloat16, by_name, as_a_writer):
    monkeypatch.setattr(hardware, "cpu_has_amx", lambda: has_amx)
    monkeypatch.setattr(hardware, "cpu_has_bfloat16", lambda: has_bfloat16)
    assert local_reader(tiny, device="cpu").model.number_type == by_name
    assert hardware.choose_number_type("auto", torch.device("cpu")) == as_a_writer


@needs_int8
@pytest.mark.parametrize(
    ("architecture", "settings", "number_type"),
    [
        ("llama", {}, "int8"),
        ("gemma2", {"head_dim": 8, "attn_logit_softcapping": 1.0}, "float32"),
        ("mixtral", {"num_local_experts": 2}, "float32"),
    ],
)
def test_auto_quantises_only_what_that_suits(
    without_bfloat16, tokenizer, tmp_path, architecture, settings, number_type
):
    (model := tiny_model(architecture, **settings)).save_pretrained(tmp_path)
    by_name, passed_in = (local_reader(each, tokenizer=tokenizer, device="cpu") for each in (tmp_path, model))
    assert (by_name.model.number_type, passed_in.model.number_type) == (number_type, "float32")


@needs_int8
def test_auto_keeps_to_a_certificate_and_never_quantises_a_writer(without_bfloat16, tiny, tiny_direction):
    def chosen(direction):
        return Reranker.from_pretrained(
            tiny, direction=direction, device="cpu"
        ).pipeline.reader.model.number_type

    certified = calibrate(tiny, marked(120), dtype="bfloat16", max_error=0.3)
    assert [
        chosen(each) for each in (certified, certified.with_threshold(0.5), Direction.load(tiny_direction))
    ] == ["bfloat16", "int8", "float32"]
    sample = TransformersGenerator(tiny, device="cpu", max_tokens=3, temperature=0)
    exact = TransformersGenerator(tiny, device="cpu", dtype="float32", max_tokens=3, temperature=0)
    assert sample([{"role": "user", "content": "Why?"}], 1) == exact([{"role": "user", "content": "Why?"}], 1)


def test_without_our_kernels_half_precision_weights_stay_as_they_are_stored(tokenizer, tmp_path, monkeypatch):
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: "DEFAULT")
    (model := tiny_model().bfloat16()).save_pretrained(tmp_path)
    ours = local_reader(tmp_path, tokenizer=tokenizer, device="cpu", dtype="float32")
    layers = ours.backend.load([4], head=False).module.layers
    assert type(layers[0].self_attn.q_proj) is kernels.WideningLinear
    plain = local_reader(model.float(), tokenizer=tokenizer)
    assert ours.fingerprint(4) == pytest.approx(plain.fingerprint(4), abs=2e-2)


TEXTS = st.lists(
    st.lists(st.integers(0, 1), min_size=1, max_size=45).map(tuple), min_size=1, max_size=4, unique=True
)


@given(TEXTS, st.sampled_from([0, 1, 31, 70]))
def test_attention_in_fixed_blocks_is_the_plain_ones_and_no_neighbour_changes_a_bit(texts, offset):
    torch.manual_seed(0)
    by_place = torch.randn(3, 2, offset + 45, 4, 16)  # for each part and token: position, head, width
    module = SimpleNamespace(num_key_value_groups=2, is_causal=True)

    def attended(texts, attend):
        layout = tree_layout(texts, torch.float32, torch.device("cpu"), offset)
        tokens, positions = layout.inputs["input_ids"][0], layout.inputs["position_ids"][0]
        query, key, value = torch.cat([by_place[:, 0, :offset], by_place[:, tokens, positions]], 1).transpose(
            1, 2
        )
        output = attend(
            module, query[None, :, offset:], key[None, :2], value[None, :2], layout.inputs["attention_mask"]
        )
        return [output[0].reshape(-1, 4, 16)[own] for own in layout.places]

    together = attended(sorted(texts), attention.in_fixed_blocks)
    for text, ours, plain in zip(
        sorted(texts), together, attended(sorted(texts), attention.in_float64), strict=True
    ):
        torch.testing.assert_close(ours, plain, atol=1e-5, rtol=0)
        assert torch.equal(ours, attended([text], attention.in_fixed_blocks)[0])


def test_cudnn_attention_is_put_back_when_threads_overlap():
    before, other = torch.backends.cuda.cudnn_sdp_enabled(), hardware.without_cudnn_attention
    with hardware.without_cudnn_attention:
        (thread := threading.Thread(target=other.__enter__)).start()
        thread.join()
    assert not torch.backends.cuda.cudnn_sdp_enabled()
    other.__exit__()
    assert torch.backends.cuda.cudnn_sdp_enabled() == before


@pytest.mark.parametrize(
    ("disk", "memory", "cause"), [(1e6, 1e12, r"takes 0\.4 GB.*HF_HUB_CACHE"), (1e12, 5e8, "GB of memory")]
)
def test_a_download_that_will_not_do_is_not_begun(tmp_path, monkeypatch, disk, memory, cause):
    monkeypatch.setattr(hub.constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr("shutil.disk_usage", lambda _: SimpleNamespace(free=disk))
    for kind in ("virtual", "swap"):
        monkeypatch.setattr(f"psutil.{kind}_memory", lambda: SimpleNamespace(total=memory / 2))
    with pytest.raises(ModelError, match=cause):
        Reranker.from_pretrained(PLAIN, device="cpu")
    assert not list(tmp_path.rglob("*.safetensors"))


def test_only_the_first_download_is_announced(plain_model, tmp_path, monkeypatch, caplog):
    caplog.set_level(logging.WARNING, "grm_rerank")
    local_reader(PLAIN)
    assert not caplog.messages
    monkeypatch.setattr(hub.constants, "HF_HUB_CACHE", str(tmp_path))
    local_reader(PLAIN)
    assert caplog.messages == [f"Downloading {PLAIN}, 0.4 GB, to {tmp_path}. This happens once."]
