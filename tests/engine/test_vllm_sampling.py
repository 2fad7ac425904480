"""Sampling from real vLLM, offline and served."""

import openai
import pytest
from engines import ENGINE, reuse
from support import PASSAGE, ROOT, SMALL, python_blocks, serving

from grm_rerank import Example, GeneratorError, GrmWarning, calibrate
from grm_rerank.generators import OpenAIGenerator, VLLMGenerator

pytestmark = [pytest.mark.vllm, pytest.mark.chat_model]

CAPITALS = {
    "France": "Paris",
    "Italy": "Rome",
    "Japan": "Tokyo",
    "Peru": "Lima",
    "Kenya": "Nairobi",
    "Laos": "Vientiane",
}


def ask(country):
    return [{"role": "user", "content": f"What is the capital of {country}?"}]


@pytest.fixture(scope="module")
def llm():
    """One that reads prompts whole, since these tests use seeds."""
    return VLLMGenerator(SMALL, engine_options=ENGINE | {"enforce_eager": True})._llm


@pytest.fixture(scope="module")
def served(plain_server):
    return f"{plain_server}/v1"


@pytest.fixture(params=["offline", "served"])
def make(request):
    if request.param == "offline":
        return lambda **options: VLLMGenerator(request.getfixturevalue("llm"), **options)
    return lambda **options: OpenAIGenerator(SMALL, base_url=request.getfixturevalue("served"), **options)


def test_best_of_n_with_a_context(make, real_open):
    generator = make(max_tokens=16, seed=0)
    pick = real_open.answer("In which year was the Eiffel Tower finished?", generator, n=4, context=PASSAGE)
    assert "1889" in pick.answer
    assert sum(each.votes for each in pick.ranking) == 4


def test_many_questions_keep_their_order_and_samples_differ(make):
    france, japan = make(max_tokens=9, seed=0, temperature=1).many([ask("France"), ask("Japan")], 6)
    assert len(france) == len(japan) == 6
    assert any("Paris" in each.text for each in france)
    assert any("Tokyo" in each.text for each in japan)
    assert len({each.text for each in france + japan}) > 2


def test_greedy_samples_and_the_length_limit(make):
    with pytest.warns(GrmWarning, match="temperature 0"):
        samples = make(temperature=0, max_tokens=2)(ask("France"), 3)
    assert [each.finish_reason for each in samples] == ["length"] * 3


def test_a_prompt_that_is_too_long(make):
    with pytest.raises(GeneratorError):
        make()(ask("very " * 600), 2)


def test_calibrating_from_gold_answers(make, small_model):
    gold = [
        Example(question=ask(country)[0]["content"], answers=[city]) for country, city in CAPITALS.items()
    ]
    direction = calibrate(small_model, gold, generator=make(max_tokens=9, seed=0, temperature=1), n=4)
    assert (direction.kind, direction.n, direction.signals) == ("samples", 4, ["consensus"])


def test_the_manual(llm, monkeypatch, capsys):
    reuse(llm, monkeypatch)
    [code] = [code for code in python_blocks(ROOT / "docs/reference/samples.md") if "VLLMGenerator(" in code]
    exec(code, {})
    assert capsys.readouterr().out.count("(confidence 0.") == 1


def test_the_answer_command(served, command):
    status, out, _ = command(
        "answer", "What is the capital of France?", "-n", 3, "--max-tokens", 10, "--seed", 0,
        "--model", SMALL, "--generator", SMALL, "--base-url", served,
    )  # fmt: skip
    assert status == 0
    assert "Paris" in out


def test_our_server_in_front_of_it(served, real_open):
    with serving(real_open, upstream=served, n=4) as url:
        client = openai.OpenAI(base_url=f"{url}/v1", api_key="none", max_retries=0)
        request = {"model": SMALL, "messages": ask("France"), "max_tokens": 10, "seed": 0, "temperature": 0.7}
        reply = client.chat.completions.create(**request)
        with client.chat.completions.stream(**request | {"max_tokens": 30, "stop": "."}) as stream:
            streamed = stream.get_final_completion()
        assert [model.id for model in client.models.list()] == [SMALL]
        with pytest.raises(openai.NotFoundError):
            client.chat.completions.create(**request | {"model": "another"})
    assert len(reply.choices) == 1
    assert "Paris" in reply.choices[0].message.content
    assert "Paris" in streamed.choices[0].message.content
    assert 0 < reply.grm_rerank["confidence"] < 1
    assert reply.usage.completion_tokens > 10
