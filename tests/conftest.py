import os

import pytest
import torch
from chat_model import why_unavailable
from hypothesis import settings
from scripted import scripted_reranker
from support import (
    CHAT_TEMPLATE,
    PASSAGE,
    PLAIN,
    SMALL,
    TOOLS,
    WHEN,
    WHERE,
    call,
    marked,
    starter_in,
    tiny_model,
)
from transformers import AutoModelForCausalLM, AutoTokenizer

from grm_rerank import Reranker, calibrate
from grm_rerank.cli import main
from grm_rerank.files.storage import starter_path

# Haystack reads this when it is imported, and would otherwise post telemetry.
os.environ["HAYSTACK_TELEMETRY_ENABLED"] = "False"
os.environ["LANGSMITH_TRACING"] = "false"

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)  # Before `-m` selects.
def pytest_collection_modifyitems(items):
    for item in items:
        if {"small_model", "small_tokenizer", "real"} & set(item.fixturenames):
            item.add_marker("chat_model")


def pytest_runtest_setup(item):
    if item.get_closest_marker("chat_model") and (reason := why_unavailable(SMALL)):
        pytest.skip(reason)
    if item.get_closest_marker("cuda") and not torch.cuda.is_available():
        pytest.skip("there is no GPU")


@pytest.fixture(scope="session", autouse=True)
def _shared_cache(tmp_path_factory):
    os.environ["GRM_RERANK_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture
def cache(tmp_path, monkeypatch):
    """An empty cache folder of the test's own."""
    monkeypatch.setenv("GRM_RERANK_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture(scope="module")
def thin_starter(tmp_path_factory):
    """An eighth of the starter set, for tests in which a random model calibrates itself. Its rows come in fours."""
    folder = tmp_path_factory.mktemp("starter")
    for path in starter_path("open").parent.glob("*.jsonl"):
        rows = path.read_bytes().splitlines(keepends=True)
        (folder / path.name).write_bytes(b"".join(row for at, row in enumerate(rows) if at // 4 % 8 == 0))
    with starter_in(folder):
        yield


@pytest.fixture(scope="session")
def tokenizer():
    """For the tiny models: GPT-2's, made to chat."""
    loaded = AutoTokenizer.from_pretrained(PLAIN, chat_template=CHAT_TEMPLATE, model_max_length=10**6)
    loaded.add_special_tokens({"bos_token": "<|im_start|>", "eos_token": "<|im_end|>"})
    return loaded


@pytest.fixture(scope="session")
def plain_model():
    return AutoModelForCausalLM.from_pretrained(PLAIN, dtype=torch.float32)


@pytest.fixture(scope="session")
def small_tokenizer():
    return AutoTokenizer.from_pretrained(SMALL)


@pytest.fixture(scope="session")
def small_model():
    return AutoModelForCausalLM.from_pretrained(SMALL, dtype=torch.float32)


@pytest.fixture(scope="session")
def reranker(tokenizer):
    """On a scripted back end, as the next two are: for a test that needs only what passes and what fails."""
    return scripted_reranker(tokenizer)


@pytest.fixture(scope="session")
def grounded_reranker(tokenizer):
    return scripted_reranker(tokenizer, "grounded")


@pytest.fixture(scope="session")
def open_reranker(tokenizer):
    return scripted_reranker(tokenizer, "open")


@pytest.fixture(scope="session")
def real():
    """On the small chat model, as the next two are."""
    loaded = Reranker.from_pretrained(SMALL, device="cpu", dtype="float32")
    loaded.pipeline.warm_up()  # Or the first test to count passes would count those of finding a direction.
    return loaded


@pytest.fixture(scope="session")
def real_gate(small_model):
    return Reranker.from_pretrained(small_model, task="grounded")


@pytest.fixture(scope="session")
def real_open(small_model):
    return Reranker.from_pretrained(small_model, task="open")


@pytest.fixture(scope="session")
def default():
    """For tests marked `default_model`."""
    return Reranker.from_pretrained()


@pytest.fixture(scope="session")
def between():
    """A threshold at which the scripted gate passes 1889 and stops 1925."""
    return 0.55


@pytest.fixture(scope="session")
def between_calls():
    """One at which it passes a look at order 41, and stops one at an order that nobody named."""
    return 0.55


@pytest.fixture(scope="session")
def real_between(real_gate):
    right, wrong = (real_gate.check(WHEN, year, context=PASSAGE).confidence for year in ("1889", "1925"))
    return (right + wrong) / 2


@pytest.fixture(scope="session")
def real_between_calls(real):
    right, wrong = (
        real.check_call(WHERE, call("get_order", order_id=each), tools=TOOLS).confidence for each in (41, 987)
    )
    assert right > wrong + 0.1
    return (right + wrong) / 2


@pytest.fixture(scope="session")
def tiny(tmp_path_factory, tokenizer):
    """The folder of a tiny random Llama."""
    folder = tmp_path_factory.mktemp("tiny")
    tiny_model().save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)


@pytest.fixture(scope="session")
def tiny_direction(tiny, tmp_path_factory):
    """The file of a direction for `tiny`, which prefers answers that end in "yes"."""
    path = tmp_path_factory.mktemp("direction") / "tiny.safetensors"
    calibrate(tiny, marked(60), dtype="float32").save(path)
    return str(path)


@pytest.fixture(scope="session")
def tiny_reranker(tiny, tiny_direction):
    return Reranker.from_pretrained(tiny, direction=tiny_direction, device="cpu", dtype="float32")


@pytest.fixture
def command(capsys):
    """Runs `grm-rerank`, and gives its exit status, standard output and standard error."""

    def run(*arguments):
        capsys.readouterr()
        with pytest.raises(SystemExit) as ended:
            main([str(argument) for argument in arguments])
        return (ended.value.code, *capsys.readouterr())

    return run


@pytest.fixture
def passes(monkeypatch):
    """The shape of the input of every forward pass from now on."""
    from grm_rerank.backends.local.taps import TappedModel

    shapes, run = [], TappedModel.run

    def counted(self, inputs, *others):
        shapes.append(tuple(inputs["input_ids"].shape))
        return run(self, inputs, *others)

    monkeypatch.setattr(TappedModel, "run", counted)
    return shapes


@pytest.fixture
def offline_ray(tmp_path, monkeypatch):
    """Without these settings, made before it is imported, Ray contacts public and cloud metadata addresses."""
    from huggingface_hub.constants import HF_HOME

    (tmp_path / "ray_bootstrap_config.yaml").write_text("{}")
    settings = {
        "HF_HOME": HF_HOME,
        "HOME": str(tmp_path),
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_USAGE_STATS_ENABLED": "0",
    }
    for name, value in settings.items():
        monkeypatch.setenv(name, value)
