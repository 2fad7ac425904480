"""OpenAIGenerator against stand-ins that answer as the hosted APIs are documented to."""

import sys
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
from support import completion, stand_in

from grm_rerank import GeneratorError, Sample
from grm_rerank.cli.options import Model, Sampling
from grm_rerank.generators import OpenAIGenerator

ASK = [{"role": "user", "content": "What is the capital of France?"}]
PARIS = Sample("Paris", "stop")


def rejected(message):
    return 400, {"error": {"message": message, "type": "invalid_request_error"}}


def thinking(body, limit="max_tokens"):
    """It needs 500 tokens before its answer begins."""
    if body.get(limit, 999) < 500:
        return 200, completion(*[{"content": None, "reasoning": "Hm"}] * body["n"], finish_reason="length")
    return 200, completion(*["Paris"] * body["n"])


def gpt_5(body):
    if "chat_template_kwargs" in body:
        return rejected("Unknown parameter: 'chat_template_kwargs'.")
    if "max_tokens" in body:
        return rejected(
            "Unsupported parameter: 'max_tokens' is not supported with this model. "
            "Use 'max_completion_tokens' instead."
        )
    if "temperature" in body:
        return rejected("Unsupported value: 'temperature' does not support 0.7 with this model.")
    if "top_p" in body:
        return rejected("Unsupported parameter: 'top_p' is not supported with this model.")
    return thinking(body, "max_completion_tokens")


def claude(body):
    if body["n"] != 1:
        return rejected("n: Input should be 1")
    if "temperature" in body and "top_p" in body:
        return rejected("`temperature` and `top_p` cannot both be specified for this model.")
    return 200, completion("Paris")


def settings(body):
    return {name: body[name] for name in body.keys() - {"model", "messages", "n", "authorization"}}


@pytest.mark.parametrize(
    ("api", "options", "sent"),
    [
        (gpt_5, {}, {"max_completion_tokens": 64 + 4096}),
        (gpt_5, {"template_options": {"enable_thinking": False}}, {"max_completion_tokens": 64 + 4096}),
        (claude, {}, {"temperature": 0.7, "max_tokens": 64}),
        (claude, {"top_p": 0.9}, {"top_p": 0.9, "max_tokens": 64}),
        (thinking, {}, {"temperature": 0.7, "top_p": 1, "max_tokens": 64 + 4096}),
        (thinking, {"temperature": None, "top_p": None, "max_tokens": None}, {}),
    ],
)
def test_it_learns_once_what_a_model_takes(api, options, sent):
    with stand_in(api) as (url, requests):
        generator = OpenAIGenerator("m", base_url=url, **options)
        assert generator(ASK, 2) == [PARIS] * 2
        requests.clear()
        assert generator(ASK, 1) == [PARIS]
    assert list(map(settings, requests)) == [sent]


def test_no_thinking_tokens_keeps_the_limit_hard():
    with stand_in(thinking) as (url, requests):
        assert OpenAIGenerator("m", base_url=url, thinking_tokens=0)(ASK, 1) == [Sample("", "length")]
    assert len(requests) == 1


@pytest.mark.parametrize(("window", "expected"), [(2048, [64, 4160, None]), (32, [64])])
def test_a_small_window_limits_the_thinking_and_a_limit_that_is_too_large_is_an_error(window, expected):
    def respond(body):
        if body.get("max_tokens", 0) > window:
            return rejected(
                f"'max_tokens' is too large. This model's maximum context length is {window} tokens."
            )
        return thinking(body)

    with stand_in(respond) as (url, requests):
        generator = OpenAIGenerator("m", base_url=url)
        if window > 64:
            assert generator(ASK, 1) == [PARIS]
        else:
            with pytest.raises(GeneratorError, match="too large"):
                generator(ASK, 1)
    assert [body.get("max_tokens") for body in requests] == expected


def test_every_form_of_reply_becomes_a_sample():
    parts = [{"type": "thinking", "thinking": []}, {"type": "text", "text": "Paris"}]
    reply = completion({"content": parts}, {"content": None, "refusal": "No."}, "Par", "Par")
    reply["choices"][2]["finish_reason"], reply["choices"][3]["finish_reason"] = (
        "content_filter",
        "max_tokens",
    )
    with stand_in(lambda body: (200, reply)) as (url, _):
        samples = OpenAIGenerator("m", base_url=url)(ASK, 4)
    assert samples == [
        PARIS,
        Sample("No.", "refusal"),
        Sample("Par", "content_filter"),
        Sample("Par", "length"),
    ]


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        ({"error": {"message": "overloaded"}}, "overloaded"),
        (completion("") | {"error": "overloaded"}, "overloaded"),
        (completion("", finish_reason="error"), "a sample failed"),
        (b"[" * 100_000, "failed"),
    ],
    ids=["alone", "beside a choice", "in a choice", "too deep"],
)
def test_a_200_that_is_an_error(reply, cause):
    with stand_in(lambda body: (200, reply)) as (url, _), pytest.raises(GeneratorError, match=cause):
        OpenAIGenerator("m", base_url=url)(ASK, 2)


def test_a_failed_sample_is_drawn_again_with_a_new_seed():
    def respond(body):
        return (500, {}) if body["seed"] == 2 else (200, completion(str(body["seed"])))

    with stand_in(respond) as (url, _):
        samples = OpenAIGenerator("m", base_url=url, seed=0, max_retries=0)(ASK, 4)
    assert [sample.text for sample in samples] == ["0", "1", "3", "4"]


def test_the_commands_turn_thinking_off_on_a_server():
    with stand_in(lambda body: (200, completion("Paris"))) as (url, requests):
        Sampling(generator="m", base_url=url).writer(Model(), None)(ASK, 1)
    assert requests[0]["chat_template_kwargs"] == {"enable_thinking": False}


def test_the_commands_turn_thinking_off_in_vllm(monkeypatch):
    llm = Mock(model_config=SimpleNamespace(model="m"))
    llm.chat.return_value = [SimpleNamespace(outputs=[SimpleNamespace(text="Paris", finish_reason="stop")])]
    monkeypatch.setitem(sys.modules, "vllm", SimpleNamespace(LLM=lambda name: llm, SamplingParams=dict))
    assert Sampling(generator="m", vllm=True).writer(Model(), None)(ASK, 1) == [PARIS]
    assert llm.chat.call_args.kwargs["chat_template_kwargs"] == {"enable_thinking": False}
