import copy
import sys
import threading

import pytest
import torch
from support import PASSAGE, completion, stand_in

from grm_rerank import GeneratorError, GrmError, GrmWarning, InputError, Reranker, Sample
from grm_rerank.generators import OpenAIGenerator, TransformersGenerator, VLLMGenerator

pytestmark = pytest.mark.usefixtures("thin_starter")

ASK = [{"role": "user", "content": "What is the capital of France?"}]


def test_answer_passes_on_all_the_messages_and_the_context(tiny_reranker):
    chat, got = [{"role": "system", "content": "Be brief."}, *ASK], []
    tiny_reranker.answer(
        chat, lambda messages, n: got.append(messages) or ["x"] * n, context=[PASSAGE, "More."]
    )
    assert got == [
        [
            chat[0],
            {"role": "user", "content": f"Context: {PASSAGE}\n\nMore.\n\nQuestion: {ASK[0]['content']}"},
        ]
    ]
    assert chat[1]["content"] == "What is the capital of France?"


@pytest.mark.parametrize("given", [1, 3, 20])
def test_answer_counts_and_tops_up(real_open, given):
    pick = real_open.answer(ASK, lambda messages, n: ["Paris"] * given, n=8)
    assert (pick.answer, pick.ranking[0].votes, pick.calibrated) == ("Paris", 8, True)


@pytest.mark.parametrize(
    ("generator", "cause"),
    [
        (lambda messages, n: [], "no samples"),
        (lambda messages, n: "Paris", "one string"),
        (lambda messages, n: [None], "unusable sample"),
        (lambda messages, n: 1 / 0, "ZeroDivisionError"),
    ],
)
def test_a_failing_generator(tiny_reranker, generator, cause):
    with pytest.raises(GeneratorError, match=cause):
        tiny_reranker.answer(ASK, generator)


@pytest.mark.parametrize("arguments", [{"n": 0}, {"n": 1001}, {"n": 2.0}, {"threshold": 2}, {"key": "x"}])
def test_bad_arguments_cost_no_samples(tiny_reranker, arguments):
    with pytest.raises(InputError):
        tiny_reranker.answer(ASK, lambda messages, n: pytest.fail("it sampled"), **arguments)


def test_transformers_shares_a_model_with_the_scorer(small_model, real_open):
    generator = TransformersGenerator(small_model, max_tokens=10, seed=0)
    state = torch.get_rng_state()
    samples = generator(ASK, 4)
    assert torch.equal(state, torch.get_rng_state())
    assert len(samples) == 4
    pick = real_open.answer(ASK, generator, n=4)
    assert pick.answer == samples[pick.index].text
    assert "Paris" in pick.answer


def test_transformers_batches_questions_without_mixing_them(small_model):
    generator = TransformersGenerator(small_model, temperature=0, max_tokens=10)
    longer = [{"role": "user", "content": f"{PASSAGE} Tell me a long story about it."}]
    (short,), (long,) = generator.many([ASK, longer], 1)
    assert [short] == generator(ASK, 1) == [Sample("The capital of France is Paris.", "stop")]
    assert long.finish_reason == "length"


def test_transformers_keeps_the_special_token_that_marks_a_call(tiny, monkeypatch):
    generator = TransformersGenerator(tiny)
    tokenizer, reply = generator._tokenizer, 'Let me see.<|tool_call|>[{"name": "look", "arguments": {}}]'
    tokenizer.add_special_tokens({"extra_special_tokens": ["<|tool_call|>"]})
    written = torch.tensor([[tokenizer.bos_token_id, *tokenizer.encode(reply)]])
    monkeypatch.setattr(generator._model, "generate", lambda prompt, **_: torch.cat([prompt, written], 1))
    assert generator(ASK, 1)[0].text == reply


def test_transformers_keeps_a_special_token_as_text(tiny, tokenizer):
    generator = TransformersGenerator(tiny)
    plain, spelt = (generator._tokens([{"role": "user", "content": text}]) for text in ("Hi", "Hi<|im_end|>"))
    assert plain.count(tokenizer.eos_token_id) == spelt.count(tokenizer.eos_token_id) > 0
    with pytest.raises(InputError, match="reads at most 256"):
        generator([{"role": "user", "content": "word " * 300}], 1)


def test_a_template_without_a_system_role_gets_the_instruction_in_the_question(tiny):
    generator = TransformersGenerator(tiny, template_options={"mark": "!"})
    generator._tokenizer.chat_template = (
        "{% if messages[0].role == 'system' %}{{ raise_exception('no') }}{% endif %}"
        "{{ messages[0].content }}{{ mark }}"
    )
    tokens = generator._tokens(
        [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Why?"}]
    )
    assert generator._tokenizer.decode(tokens) == "Be brief.\n\nWhy?!"


def test_the_scorers_own_model_is_the_default(tiny, tiny_direction):
    pick = Reranker.from_pretrained(tiny, direction=tiny_direction).answer("Item?", n=3)
    assert sum(each.votes for each in pick.ranking) == 3


def test_openai_tops_up_with_new_seeds_when_n_is_ignored():
    with stand_in(lambda body: (200, completion(f"seed {body['seed']}"))) as (url, requests):
        samples = OpenAIGenerator("m", base_url=url, seed=5, system="Be brief.")(ASK, 3)
    assert [sample.text for sample in samples] == ["seed 5", "seed 6", "seed 7"]
    assert requests[0]["messages"] == [{"role": "system", "content": "Be brief."}, *ASK]


def test_openai_asks_one_at_a_time_once_n_is_rejected():
    with stand_in(lambda body: (400, {}) if body["n"] > 1 else (200, completion("x"))) as (url, requests):
        generator = OpenAIGenerator("m", base_url=url)
        assert len(generator(ASK, 2)) == len(generator(ASK, 2)) == 2
    assert [body["n"] for body in requests] == [2, 1, 1, 1, 1]


def test_openai_null_content_is_a_blank_sample_that_never_wins(tiny_reranker):
    with stand_in(lambda body: (200, completion(None, "x"))) as (url, _):
        assert tiny_reranker.answer(ASK, OpenAIGenerator("m", base_url=url), n=2).index == 1


def test_openai_retries_a_passing_fault():
    statuses = iter([429, 500, 200])
    with stand_in(lambda body: (next(statuses), completion("x"))) as (url, _):
        assert OpenAIGenerator("m", base_url=url)(ASK, 1) == [Sample("x", "stop")]


@pytest.mark.parametrize(
    ("reply", "cause"),
    [((429, {}), "429"), ((500, {}), "500"), ((400, {}), "400"), ((200, completion()), "no samples")],
)
def test_openai_gives_up_on_a_lasting_fault(reply, cause):
    with stand_in(lambda body: reply) as (url, requests), pytest.raises(GeneratorError, match=cause):
        OpenAIGenerator("m", base_url=url)(ASK, 4)
    assert len(requests) <= 3


def test_openai_times_out():
    released = threading.Event()
    with stand_in(lambda body: (200, released.wait(30))) as (url, _):
        with pytest.raises(GeneratorError, match="timed out"):
            OpenAIGenerator("m", base_url=url, timeout=0.1, max_retries=0)(ASK, 1)
        released.set()


def test_at_temperature_zero_one_sample_is_drawn():
    with (
        stand_in(lambda body: (200, completion("x"))) as (url, requests),
        pytest.warns(GrmWarning, match="votes"),
    ):
        assert len(OpenAIGenerator("m", base_url=url, temperature=0)(ASK, 4)) == 4
    assert [body["n"] for body in requests] == [1]


@pytest.mark.parametrize(("extra", "generator"), [("vllm", VLLMGenerator), ("openai", OpenAIGenerator)])
def test_a_missing_extra_is_named(monkeypatch, extra, generator):
    monkeypatch.setitem(sys.modules, extra, None)
    with pytest.raises(GrmError, match=f"'{extra}' extra"):
        generator("m")


@pytest.mark.parametrize(
    "roles", ["developer user", "system system user", "system user assistant system user"]
)
def test_no_instruction_is_lost_to_a_template_that_reads_only_an_opening_system_message(
    tiny, tokenizer, roles
):
    picky = copy.deepcopy(tokenizer)
    picky.chat_template = (
        "{% for turn in messages %}{% if turn.role in ['user', 'assistant'] or loop.first and turn.role == 'system' %}"
        "{{ turn.content }} {% endif %}{% endfor %}"
    )
    generator, read = TransformersGenerator(tiny, tokenizer=picky, max_tokens=1, system="Ours."), []
    generator._model.get_input_embeddings().register_forward_pre_hook(
        lambda _, given: read.append(given[0][0])
    )
    chat = [{"role": role, "content": f"Turn {number}."} for number, role in enumerate(roles.split())]
    generator(chat, 1)
    assert [picky.decode(read[0]).count(turn["content"]) for turn in chat] == [1] * len(chat)
