import pytest
from grm_rerank.integrations.haystack import AnswerGate
from haystack import Document, Pipeline
from haystack.dataclasses import ChatMessage, ReasoningContent, ToolCall
from support import BAD, HANDBOOK, INVENTED, LEAVE, PASSAGE, SMALL, SOUND, WHEN, marked

from grm_rerank import calibrate

pytestmark = pytest.mark.usefixtures("thin_starter")


@pytest.fixture
def scripted(reranker, monkeypatch):
    monkeypatch.setattr("grm_rerank.Reranker.from_pretrained", lambda *_, **__: reranker)


def test_a_saved_pipeline_picks_among_replies_or_falls_back(real_between):
    pipeline = Pipeline()
    pipeline.add_component(
        "gate", AnswerGate(SMALL, threshold=real_between, fallback="Pass.", dtype="float32")
    )
    loaded = Pipeline.loads(pipeline.dumps(), allowed_modules=["grm_rerank"])

    def gated(*texts):
        replies = [ChatMessage.from_assistant(text, meta={"model": "m"}) for text in texts]
        [reply] = loaded.run({"query": WHEN, "replies": replies, "documents": [Document(content=PASSAGE)]})[
            "gate"
        ]["replies"]
        return reply.text, reply.meta.get("model"), reply.meta["grm_rerank"]["reason"]

    assert gated("1925", "1889") == ("1889", "m", None)
    assert gated("<think>It was 1925.</think>1889") == ("1889", "m", None)
    assert gated("1925") == ("Pass.", None, "low_confidence")
    assert gated() == ("Pass.", None, "no_candidate")


@pytest.mark.usefixtures("scripted")
def test_tool_calls_pass_through():
    call = ChatMessage.from_assistant(tool_calls=[ToolCall("look_up", {})])
    assert AnswerGate(SMALL, threshold=1).run(WHEN, [call]) == {"replies": [call]}


@pytest.mark.usefixtures("scripted")
def test_a_call_loses_to_a_majority_that_will_not_answer():
    call = ChatMessage.from_assistant(tool_calls=[ToolCall("look_up", {})])
    refusal, claim = map(ChatMessage.from_assistant, ("I'm sorry, I can't help with that.", "1889"))
    gate = AnswerGate(SMALL)
    replies = [gate.run(WHEN, [call, each, each])["replies"][0] for each in (refusal, claim)]
    assert [(each.text, bool(each.tool_calls)) for each in replies] == [(refusal.text, False), (None, True)]


def test_it_takes_its_directions_certified_threshold(tiny, tmp_path):
    calibrate(tiny, marked(60), kind="samples", max_error=0.3).save(tmp_path / "certified")
    replies = [ChatMessage.from_assistant(text) for text in ("1 no", "2 yes", "3 no")]
    assert (
        AnswerGate(direction=tmp_path / "certified")
        .run("Item?", replies)["replies"][0]
        .meta["grm_rerank"]["certified"]
    )


@pytest.mark.usefixtures("scripted")
def test_it_drops_unsupported_sentences_and_logs_them_if_asked():
    gate = AnswerGate.from_dict(
        AnswerGate(SMALL, threshold=0.5, unsupported="drop", include_rejected=True).to_dict()
    )
    documents = [Document(content=passage) for passage in HANDBOOK]
    [reply] = gate.run(LEAVE, [ChatMessage.from_assistant(f"{SOUND} {INVENTED}")], documents)["replies"]
    assert (reply.text, reply.meta["grm_rerank"]["rejected"]) == (SOUND, f"{SOUND} {INVENTED}")


@pytest.mark.usefixtures("scripted")
def test_by_default_it_stops_a_false_answer_even_beside_a_call():
    gate, documents, call = AnswerGate(SMALL), [Document(content=HANDBOOK[1])], ToolCall("look_up", {})
    [alone] = gate.run(LEAVE, [ChatMessage.from_assistant(BAD)], documents)["replies"]
    [beside] = gate.run(LEAVE, [ChatMessage.from_assistant(BAD, tool_calls=[call])], documents)["replies"]
    assert (alone.text, alone.meta["grm_rerank"]["threshold"]) == ("I don't know.", 0.5)
    [unsourced] = AnswerGate(SMALL, task="auto").run(LEAVE, [ChatMessage.from_assistant(BAD)] * 3)["replies"]
    assert unsourced.text == "I don't know."
    assert (beside.tool_calls, "yacht" in repr(beside)) == ([call], False)


@pytest.mark.usefixtures("scripted")
def test_beside_a_call_the_reasoning_and_its_signatures_stay():
    call = ToolCall("look_up", {}, extra={"extra_content": {"google": {"thought_signature": "s"}}})
    reasoning, meta = ReasoningContent("So.", {"signature": "s"}), {"thought_signatures": ["s"]}
    given = ChatMessage.from_assistant(BAD, meta | {"logprobs": BAD}, tool_calls=[call], reasoning=reasoning)
    [reply] = AnswerGate(SMALL).run(LEAVE, [given], [Document(content=HANDBOOK[1])])["replies"]
    assert (reply.text, reply.tool_calls, reply.reasoning) == (None, [call], reasoning)
    assert reply.meta.keys() == {*meta, "grm_rerank"}


@pytest.mark.usefixtures("scripted")
def test_an_answer_may_link_to_an_address_in_a_documents_metadata():
    gate, address = AnswerGate(SMALL, threshold=0.01), "https://hr.acme.example/leave"
    replies = [ChatMessage.from_assistant(answer := f"{SOUND} [Handbook]({address})")]
    documents = ([Document(content=HANDBOOK[1], meta=meta)] for meta in ({"url": address}, {"page": 4}))
    assert [gate.run(LEAVE, replies, each)["replies"][0].text for each in documents] == [
        answer,
        "I don't know.",
    ]
