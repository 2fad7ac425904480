"""With default settings, no entry point passes an answer that its context does not back."""

import json

import httpx
import pytest
from support import BAD, HANDBOOK, LEAVE, ROOT, SMALL, SOUND, completion, marked, serving, stand_in

from grm_rerank import Direction, GrmWarning, Reranker, calibrate

pytestmark = pytest.mark.usefixtures("thin_starter")

CONTEXT = HANDBOOK[1:]
CHECK = {"question": LEAVE, "answer": BAD, "context": CONTEXT}
CALL = {"tool_calls": [{"id": "1", "type": "function", "function": {"name": "f", "arguments": "{}"}}]}


@pytest.fixture(scope="module")
def for_samples(small_model):
    """A reranker whose own direction is for samples, and is certified."""
    direction = Direction.load(ROOT / "directions" / "SmolLM2-135M-Instruct" / "open.safetensors")
    certified = direction.model_copy(update={"threshold": 0.001, "max_error": 0.3})
    return Reranker.from_pretrained(small_model, direction=certified)


def through_the_proxy(reranker, message, said=LEAVE, **terms):
    with (
        stand_in(lambda _: (200, completion(message, message))) as (upstream, _),
        serving(reranker, upstream=upstream, n=2) as url,
    ):
        request = {"model": "m", "messages": [{"role": "user", "content": said}]}
        own = {"grm_rerank": {"context": CONTEXT} | terms}
        return httpx.post(f"{url}/v1/chat/completions", json=request | own, timeout=60)


def test_every_method_has_a_threshold_of_a_half_and_zero_passes_everything(reranker):
    for threshold, passes in [(None, False), (0, True)]:
        terms = {"context": CONTEXT, "threshold": threshold}
        picks = [
            reranker.check(LEAVE, BAD, **terms),
            reranker.pick(LEAVE, [BAD], **terms),
            reranker.answer(LEAVE, lambda *_: [BAD], n=2, **terms),
            *reranker.pick_many(
                [{"question": LEAVE, "candidates": [BAD], "context": CONTEXT}], threshold=threshold
            ),
        ]
        assert {(bool(pick), pick.threshold) for pick in picks} == {(passes, 0 if passes else 0.5)}
    assert reranker.check(LEAVE, SOUND, context=CONTEXT)


@pytest.mark.chat_model
@pytest.mark.parametrize("task", ["auto", "grounded"])
def test_a_batch_stops_it_drops_it_and_takes_a_blank_context_for_no_backing(command, tmp_path, task):
    rows = [CHECK, CHECK | {"answer": f"{SOUND} {BAD}"}, *[CHECK | {"context": ""}] * 2]
    (tmp_path / "log.jsonl").write_text("\n".join(map(json.dumps, rows)))
    out = tmp_path / "out.jsonl"
    command("batch", tmp_path / "log.jsonl", out, "--model", SMALL, "--task", task, "--unsupported", "drop")
    lines = [json.loads(line) for line in out.read_text().splitlines()]
    assert [(line["answer"], line["task"]) for line in lines] == [
        (each, "grounded") for each in (None, SOUND, None, None)
    ]


@pytest.mark.filterwarnings("ignore:the certified threshold is for your own")
@pytest.mark.parametrize("terms", [{}, {"task": "grounded"}, {"threshold": 0.2}])
def test_a_context_goes_to_a_gate_and_a_certified_threshold_does_not_go_along(for_samples, terms):
    with serving(for_samples) as url:
        checked = httpx.post(f"{url}/v1/check", json=CHECK | terms, timeout=60).json()
    proxied = through_the_proxy(for_samples, BAD, **terms).json()["grm_rerank"]
    for verdict in (checked, proxied, for_samples.check(**CHECK, **terms).model_dump()):
        assert (verdict["abstained"], verdict["task"]) == (True, "grounded")
        assert verdict["threshold"] == terms.get("threshold", 0.5)
        assert "threshold" in terms or "certified threshold is for your own" in verdict["notice"]


def test_naming_another_task_does_not_get_an_answer_past_the_gate(reranker):
    assert reranker.check(**CHECK, task="open").task == "grounded"
    assert "yacht" not in through_the_proxy(reranker, BAD, task="open").text


@pytest.mark.parametrize("said", ["OK, thanks", "Hello?"])
def test_the_proxy_checks_whatever_the_user_said(reranker, said):
    reply = through_the_proxy(reranker, BAD, said)
    assert ("yacht" in reply.text, reply.json()["grm_rerank"]["abstained"]) == (False, True)


@pytest.mark.parametrize(("text", "passed"), [(BAD, None), (SOUND, SOUND)])
def test_the_proxy_checks_the_text_beside_a_call_and_the_call_goes_on(reranker, text, passed):
    [choice] = through_the_proxy(reranker, {"content": text} | CALL).json()["choices"]
    assert (choice["message"].get("content"), choice["message"]["tool_calls"]) == (passed, CALL["tool_calls"])


@pytest.mark.parametrize(
    ("mark", "ends_a_trace"),
    [(" </think> ", False), ("\n</think>\n", True), (" [/THINK] ", False), ("assistantfinal", True)],
)
def test_a_gate_hands_back_only_what_it_judged(reranker, mark, ends_a_trace):
    def answer(first, last):
        return reranker.check(LEAVE, f"{first}{mark}{last}", context=CONTEXT).answer

    assert (answer(BAD, SOUND), answer(SOUND, BAD)) == (SOUND if ends_a_trace else None, None)


@pytest.mark.parametrize("answer", [f"{BAD[:-1]} </think> and 25 days.", f"analysisResult: {BAD}"])
def test_what_is_no_trace_is_read_whole(reranker, answer):
    verdict = reranker.check(LEAVE, answer, context=CONTEXT)
    assert (verdict.reason, [each.text for each in verdict.sentences]) == ("low_confidence", [answer])


def test_a_certificate_covers_only_the_numbers_of_options_that_it_saw(tiny):
    direction = calibrate(tiny, marked(60), max_error=0.3, dtype="float32")
    reranker = Reranker.from_pretrained(tiny, direction=direction, dtype="float32")
    assert direction.option_counts == [3]
    assert reranker.pick("Item?", ["1 no", "2 yes", "3 no"]).certified
    with pytest.warns(GrmWarning, match=r"3 options, and this one has 2\. Certify it again.*threshold="):
        pick = reranker.pick("Item?", ["1 no", "2 yes"])
    assert (bool(pick), pick.reason, pick.certified) == (False, "uncertified", False)
    given = reranker.pick("Item?", ["1 no", "2 yes"], threshold=direction.threshold / 2)
    assert (given.answer, given.certified) == ("2 yes", False)


def test_a_blank_is_no_rival_that_would_make_options_of_an_answer(reranker):
    assert not reranker.pick(LEAVE, [BAD, " "], context=CONTEXT)


@pytest.mark.parametrize("field", ["thinking", "refusal", "provider_specific_fields"])
def test_no_other_field_carries_unjudged_text_but_a_call_keeps_its_signed_reasoning(reranker, field):
    signed = {"thinking_blocks": [{"thinking": "So.", "signature": "s"}]}
    reply = through_the_proxy(reranker, {"content": SOUND, field: BAD} | CALL | signed)
    assert "yacht" not in reply.text
    assert reply.json()["choices"][0]["message"].items() >= (CALL | signed).items()
