"""The verdicts on an answer and on each of its sentences."""

import json
from unittest.mock import ANY

import httpx
import openai
import pytest
from scripted import scripted_reranker
from support import HANDBOOK, INVENTED, LEAVE, SMALL, SOUND, completion, serving, stand_in

from grm_rerank import Example, InputError, Reranker, evaluate
from grm_rerank.chat.gating import gated, in_a_chat, passed_text, summary

WHO = "Who founded the Lindqvist bakery?"
FOUNDED = "The Lindqvist bakery was founded by Marta Oken."
MIXED = f"{SOUND} {INVENTED} Hope that helps!"


@pytest.fixture
def check(reranker):
    return lambda answer, context=FOUNDED, question=WHO: reranker.check(
        question, answer, context=context, threshold=0.5
    )


def test_each_sentence_gets_a_verdict_and_the_worst_decides(real_gate, passes):
    answer = f"<think>Hm.</think>\n{MIXED}"
    pick = real_gate.check(LEAVE, answer, context=["", *HANDBOOK])
    assert len(passes) == 1
    assert [(each.supported, each.passage) for each in pick.sentences] == [
        (True, 2),
        (False, ANY),
        (True, None),
    ]
    assert [answer[each.start : each.end] for each in pick.sentences] == [SOUND, INVENTED, "Hope that helps!"]
    assert (pick.reason, pick.calibrated, pick.task) == ("low_confidence", False, "grounded")
    assert pick.confidence == pytest.approx(pick.sentences[1].probability)


@pytest.mark.parametrize("mark", [" [1]", "[2][3]", " (Source 1)", "【1】"])
@pytest.mark.parametrize("answer", ["Marta Oken", FOUNDED])
def test_citation_marks_change_nothing(check, answer, mark):
    assert check(answer + mark).confidence == pytest.approx(check(answer).confidence, abs=1e-4)


def test_the_assistants_own_words_are_no_evidence(check):
    chat = [
        {"role": "assistant", "content": "See https://hale.example/us."},
        {"role": "user", "content": WHO},
    ]
    [sentence] = check("See https://hale.example/us.", question=chat).sentences
    assert (sentence.probability < 1e-9, "hale" in str(sentence.evidence)) == (True, False)


@pytest.mark.parametrize("answer", ["Nobody", f"## Founder: Peter Hale\n{FOUNDED}"])
def test_no_form_of_answer_slips_past_unread(real_gate, answer):
    assert [bool(real_gate.check(WHO, each, context=FOUNDED)) for each in (answer, FOUNDED)] == [False, True]


def test_a_key_that_rejects_every_candidate_is_an_abstention(reranker):
    assert (
        reranker.answer(WHO, lambda *_: [FOUNDED], n=1, context=FOUNDED, key="json").reason == "no_candidate"
    )


def test_too_many_sentences_are_refused(reranker):
    with pytest.raises(InputError, match="limit is 10,000"):
        reranker.pick(
            LEAVE, [f"{n}.\n" + "So.\n" * 1_000 for n in range(11)], context=HANDBOOK, task="grounded"
        )


def test_a_refusal_is_no_claim_and_a_pleasantry_alone_is_not_waved_through(check, reranker):
    pick = check("The documents do not say.")
    assert (bool(pick), pick.reason, [each.kind for each in pick.sentences]) == (
        False,
        "refusal",
        ["refusal"],
    )
    assert (bool(check("Hello!")), check("Hello!").reason) == (False, "no_claim")
    examples = [
        Example(question=WHO, context=FOUNDED, candidates=[answer], correct=[0])
        for answer in (FOUNDED, "The documents do not say.")
    ]
    assert evaluate(reranker, examples, baselines=[]).refusals == 1


def test_a_late_passage_of_an_overlong_context_still_supports(small_model, monkeypatch):
    monkeypatch.setattr(small_model.config, "max_position_embeddings", 160)
    filler = [
        f"Ferry number {number} leaves the harbour at dawn and is back by noon." for number in range(20)
    ]
    pick = Reranker.from_pretrained(small_model).check(LEAVE, SOUND, context=filler + HANDBOOK, threshold=0.5)
    assert (bool(pick), pick.truncated, pick.sentences[0].passage) == (True, False, 21)


def test_pick_and_answer_use_the_gate_when_there_is_a_context(real):
    answers = [MIXED, SOUND, "Sorry. I don't know."]
    for pick in (
        real.pick(LEAVE, answers, context=HANDBOOK),
        real.answer(LEAVE, lambda *_: answers, n=3, context=HANDBOOK),
    ):
        assert (pick.index, pick.task, pick.calibrated, len(pick.sentences)) == (1, "grounded", False, 1)


def test_dropping_keeps_the_layout_and_never_passes_pleasantries_alone(check):
    listed = check(f"Here are the details:\n- {INVENTED}\n- {SOUND}\n\n{HANDBOOK[0]}", HANDBOOK, LEAVE)
    assert gated(listed, "drop").answer == f"Here are the details:\n- {SOUND}\n\n{HANDBOOK[0]}"
    assert gated(listed, "refuse") == listed
    assert gated(check(f"Peter stole it.</think>{SOUND}", HANDBOOK, LEAVE), "refuse").answer == SOUND
    assert not gated(check(f"{INVENTED} Hope that helps!", HANDBOOK, LEAVE), "drop")


@pytest.mark.parametrize("unsupported", ["refuse", "drop"])
def test_rejected_text_rides_along_only_when_asked_for(check, unsupported):
    pick = gated(check(MIXED, HANDBOOK, LEAVE), unsupported)
    assert "voucher" not in str(summary(pick))
    assert summary(pick, include_rejected=True)["rejected"] == MIXED


def test_a_verdict_depends_only_on_what_comes_before_it(small_model, monkeypatch):
    monkeypatch.setattr(small_model.config, "max_position_embeddings", 160)
    context = [*(f"Ferry number {number} leaves the harbour at dawn." for number in range(20)), *HANDBOOK]
    gate, said = Reranker.from_pretrained(small_model), [SOUND, INVENTED, *HANDBOOK] * 2
    whole = gate.check(LEAVE, " ".join(said), context=context)
    assert not whole.truncated
    for count in (1, 5):
        begun = gate.check(LEAVE, " ".join(said[:count]), context=context).sentences
        expected = [each.probability for each in whole.sentences[:count]]
        assert [each.probability for each in begun] == pytest.approx(expected, abs=1e-3)


def test_a_lapsed_threshold_passes_no_claim_but_a_chat_keeps_its_greeting(real, small_model):
    lapsed = {"threshold": 0.5, "max_error": 0.1, "lapsed": "it has changed"}
    gate = Reranker.from_pretrained(
        small_model, direction=real.pipeline.direction("grounded").model_copy(update=lapsed)
    )
    greeting = "Hello! How can I help you today?"
    picks = [in_a_chat(gate.check("Hi", each, context=HANDBOOK)) for each in (f"Hello! {SOUND}", greeting)]
    assert [(pick.answer, pick.reason) for pick in picks] == [(None, "uncertified"), (greeting, "no_claim")]


def test_a_chat_passes_on_a_reply_that_never_had_a_claim(real):
    replies = iter(["Hello! How can I help you today?", f"{INVENTED} Hope that helps!"])
    asked = {
        "model": "m",
        "messages": [{"role": "user", "content": "Hi"}],
        "grm_rerank": {"context": HANDBOOK},
    }
    with (
        stand_in(lambda body: (200, completion(next(replies)))) as (upstream, _),
        serving(real, upstream=upstream, n=1, unsupported="drop") as url,
    ):
        found = [httpx.post(f"{url}/v1/chat/completions", json=asked).json() for _ in range(2)]
    assert [(each["choices"][0]["message"]["content"], each["grm_rerank"]["reason"]) for each in found] == [
        ("Hello! How can I help you today?", "no_claim"),
        ("I don't know.", "no_claim"),
    ]


@pytest.mark.chat_model
def test_the_command_marks_the_unsupported_sentences(command, tmp_path):
    (tmp_path / "handbook.txt").write_text(HANDBOOK[1], encoding="utf-8-sig")
    asked = [
        "check",
        LEAVE,
        MIXED,
        "--context",
        HANDBOOK[0],
        "--context-file",
        tmp_path / "handbook.txt",
        "--model",
        SMALL,
    ]
    status, out, _ = command(*asked)
    assert (status, [line.split()[0] for line in out.splitlines() if line]) == (
        3,
        ["ok", "UNSUPPORTED", "in", "passage", "no", "Failed:"],
    )
    assert "(passage 2)" in out
    status, out, _ = command(*asked, "--unsupported", "drop", "--json")
    assert (status, json.loads(out)["answer"]) == (0, f"{SOUND} Hope that helps!")


@pytest.mark.chat_model
def test_a_batch_drops_too(command, tmp_path):
    (tmp_path / "log.jsonl").write_text(json.dumps({"question": LEAVE, "context": HANDBOOK, "answer": MIXED}))
    command(
        "batch",
        tmp_path / "log.jsonl",
        tmp_path / "out",
        "--model",
        SMALL,
        "--threshold",
        0.5,
        "--unsupported",
        "drop",
    )
    line = json.loads((tmp_path / "out").read_text())
    assert (line["answer"], len(line["sentences"])) == (f"{SOUND} Hope that helps!", 3)


def test_the_server_and_the_proxy_drop_too(reranker):
    with (
        stand_in(lambda body: (200, completion(MIXED))) as (upstream, _),
        serving(reranker, upstream=upstream, n=1, threshold=0.5, unsupported="drop") as url,
    ):
        asked = {"question": LEAVE, "answer": MIXED, "context": HANDBOOK}
        dropped, refused = (
            httpx.post(f"{url}/v1/check", json=asked | each).json()
            for each in ({}, {"unsupported": "refuse"})
        )
        reply = openai.OpenAI(base_url=f"{url}/v1", api_key="none").chat.completions.create(
            model="m",
            messages=[{"role": "user", "content": LEAVE}],
            extra_body={"grm_rerank": {"context": HANDBOOK}},
        )
    assert dropped["answer"] == reply.choices[0].message.content == f"{SOUND} Hope that helps!"
    assert (refused["answer"], len(refused["sentences"])) == (None, 3)
    assert [each["supported"] for each in reply.grm_rerank["sentences"]] == [True, False, True]
    assert "voucher" not in reply.model_dump_json()


def test_however_sure_the_head_is_a_derived_claim_fails_at_a_high_threshold(tokenizer, grounded_reranker):
    gate = grounded_reranker.direction
    eager = {
        name: gate.heads[name].model_copy(update={"bias": 9.0}) for name in ("confidence", "lone_confidence")
    }
    reranker = scripted_reranker(tokenizer, gate.model_copy(update={"heads": gate.heads | eager}))
    stated, derived = (
        reranker.check(LEAVE, each, context=HANDBOOK, threshold=0.75)
        for each in (SOUND, f"{SOUND[:-1]} in total.")
    )
    assert (bool(stated), bool(derived), derived.sentences[0].derived) == (True, False, True)


@pytest.mark.parametrize(("answer", "rejected"), [(SOUND, None), (INVENTED, INVENTED), (" ", None)])
def test_a_summary_has_the_rejected_text_if_there_is_one(check, answer, rejected):
    assert summary(check(answer, HANDBOOK, LEAVE), include_rejected=True)["rejected"] == rejected


def test_a_refusal_is_a_refusal_whatever_relevance_is_asked_for(reranker):
    assert reranker.check(LEAVE, "I don't know.", context=HANDBOOK, min_relevance=0.5).reason == "refusal"


def test_only_a_reasoning_trace_is_taken_from_the_text_that_goes_on(open_reranker):
    samples = ["<think>Lyon?</think> Paris", "  Paris\n"]
    picks = [open_reranker.pick("What is the capital of France?", [each] * 2) for each in samples]
    assert list(map(passed_text, picks)) == ["Paris", "  Paris\n"]
