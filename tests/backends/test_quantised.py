"""Models and tokenizers that need compressed-tensors, bitsandbytes or mistral-common."""

import json
from importlib.resources import files

import pytest
import torch
from plain_model import assert_matches, assert_reads_as, backend_of, small
from support import PASSAGE
from transformers import AutoModelForCausalLM, AutoTokenizer, BitsAndBytesConfig, CompressedTensorsConfig

from grm_rerank import ModelError
from grm_rerank.backends.local.weights import load_tokenizer
from grm_rerank.generators.transformers import TransformersGenerator
from grm_rerank.read.encoder import Encoder

pytestmark = pytest.mark.quantised

WIDE = {"hidden_size": 128, "intermediate_size": 128, "initializer_range": 0.05}
SKIPPED = ["lm_head", "model.layers.1.mlp.down_proj"]


def loaded(folder, **options):
    return AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32, **options)


def save_compressed(folder, scheme):
    from compressed_tensors.compressors import ModelCompressor
    from compressed_tensors.quantization import QuantizationConfig, apply_quantization_config

    model = small(**WIDE)
    apply_quantization_config(model, QuantizationConfig(config_groups={scheme: ["Linear"]}, ignore=SKIPPED))
    for name, tensor in model.named_parameters():
        if name.endswith("_scale"):
            tensor.data.fill_(0.02)
        elif name.endswith("_zero_point"):
            tensor.data.zero_()
    compressor = ModelCompressor.from_pretrained_model(model)
    compressor.compress_model(model)
    model.save_pretrained(folder)
    compressor.update_config(folder)


@pytest.mark.parametrize("scheme", ["FP8", "FP8_DYNAMIC", "W4A16"])
def test_compressed_tensors_matches_and_leaves_the_callers_model_whole(scheme, tmp_path):
    save_compressed(tmp_path, scheme)
    plain, callers = loaded(tmp_path), loaded(tmp_path)
    digest = backend_of(callers).digest()
    assert_matches(tmp_path, plain)
    backend = assert_matches(callers, plain, context=140)
    assert backend.digest() == digest
    tokens = torch.tensor([[5, 6, 7]])
    assert torch.equal(callers(tokens).logits, plain(tokens).logits)


def test_offloaded_compressed_tensors_are_refused_with_a_cure_that_works(tmp_path):
    save_compressed(tmp_path, "W4A16")
    places = {"model": "cpu", "lm_head": "disk"}
    options = {"device_map": places, "offload_folder": tmp_path / "offload"}
    with pytest.raises(ModelError, match="dequantize=True"):
        backend_of(loaded(tmp_path, **options))
    cured = loaded(tmp_path, quantization_config=CompressedTensorsConfig(dequantize=True), **options)
    assert_matches(cured, loaded(tmp_path))


@pytest.mark.parametrize(
    "settings",
    [{"load_in_4bit": True, "bnb_4bit_quant_type": "nf4"}, {"load_in_8bit": True, "llm_int8_threshold": 0.0}],
)
def test_bitsandbytes_with_a_skip_list_matches(settings, tmp_path):
    small(**WIDE).save_pretrained(tmp_path / "whole")
    config = BitsAndBytesConfig(llm_int8_skip_modules=SKIPPED, **settings)
    loaded(tmp_path / "whole", quantization_config=config, device_map="cpu").save_pretrained(tmp_path / "bnb")
    plain, callers = (loaded(tmp_path / "bnb", device_map="cpu") for _ in range(2))
    digest = backend_of(callers).digest()
    # Its kernels round to 16 bits.
    assert_matches(tmp_path / "bnb", plain, tolerance=5e-3)
    assert assert_matches(callers, plain, context=140, tolerance=5e-3).digest() == digest
    tokens = torch.tensor([[5, 6, 7]])
    with torch.no_grad():
        assert torch.equal(callers(tokens).logits, plain(tokens).logits)


def test_an_adapter_on_a_bitsandbytes_base_matches(tmp_path):
    from peft import LoraConfig, get_peft_model

    small(**WIDE).save_pretrained(tmp_path / "whole")
    config = BitsAndBytesConfig(load_in_4bit=True, bnb_4bit_quant_type="nf4")
    loaded(tmp_path / "whole", quantization_config=config, device_map="cpu").save_pretrained(tmp_path / "bnb")
    lora = LoraConfig(task_type="CAUSAL_LM", target_modules=["v_proj"], init_lora_weights=False)
    model = get_peft_model(loaded(str(tmp_path / "bnb"), device_map="cpu"), lora).eval()
    model.save_pretrained(tmp_path / "adapter")
    assert_matches(tmp_path / "adapter", model, tolerance=5e-3)
    assert_reads_as(backend_of(model), model, (2,), tolerance=5e-3)


@pytest.mark.parametrize("given", ["tekken.json", "beside tokenizer.json", "loaded"])
def test_a_tekken_tokenizer_gives_mistrals_own_tokens(given, tmp_path):
    tekken = json.loads((files("mistral_common") / "data" / "tekken_240911.json").read_bytes())
    tekken["vocab"] = tekken["vocab"][:2000]
    tekken["config"] |= {"num_vocab_tokens": 2000, "default_vocab_size": 3000}
    (tmp_path / "tekken.json").write_text(json.dumps(tekken))
    small("mistral", vocab_size=3000).save_pretrained(tmp_path)
    own = AutoTokenizer.from_pretrained(tmp_path)
    assert type(own).__name__ == "MistralCommonBackend"
    if given == "beside tokenizer.json":
        load_tokenizer(tmp_path).save_pretrained(tmp_path)
    tokenizer = load_tokenizer(own if given == "loaded" else tmp_path)

    [encoded] = Encoder(tokenizer, 256).encode("When?", [PASSAGE])
    assert list(encoded.tokens[:-1]) == own.encode(f"Question: When?\nAnswer: {PASSAGE}")
    turns = [{"role": "user", "content": "When?"}]
    generator = TransformersGenerator(tmp_path, tokenizer=tokenizer, max_tokens=2)
    assert generator._tokens(turns) == own.apply_chat_template(turns)["input_ids"]
    assert len(generator._sample([turns], 2, None)[0]) == 2
