import pytest
from grm_rerank.integrations.haystack import AnswerGate
from haystack import Document, Pipeline
from haystack.dataclasses import ChatMessage, ToolCall
from support import HANDBOOK, INVENTED, LEAVE, PASSAGE, SMALL, SOUND, WHEN, marked

from grm_rerank import InputError, calibrate


def test_a_saved_pipeline_picks_among_replies_or_falls_back(between):
    pipeline = Pipeline()
    pipeline.add_component("gate", AnswerGate(SMALL, threshold=between, fallback="Pass.", dtype="float32"))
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


def test_tool_calls_pass_through():
    call = ChatMessage.from_assistant(tool_calls=[ToolCall("look_up", {})])
    assert AnswerGate(SMALL, threshold=1).run(WHEN, [call]) == {"replies": [call]}


def test_it_needs_a_threshold_unless_its_direction_has_one(tiny, tiny_direction, tmp_path):
    for arguments in ({}, {"direction": tiny_direction}):
        with pytest.raises(InputError, match="needs threshold="):
            AnswerGate(**arguments)
    calibrate(tiny, marked(60), max_error=0.3).save(tmp_path / "options")
    with pytest.raises(InputError, match="certified for the kind 'options'"):
        AnswerGate(direction=tmp_path / "options")
    calibrate(tiny, marked(60), kind="samples", max_error=0.3).save(tmp_path / "certified")
    replies = [ChatMessage.from_assistant(text) for text in ("1 no", "2 yes", "3 no")]
    assert (
        AnswerGate(direction=tmp_path / "certified")
        .run("Item?", replies)["replies"][0]
        .meta["grm_rerank"]["certified"]
    )


def test_it_drops_unsupported_sentences_and_logs_them_if_asked():
    gate = AnswerGate.from_dict(
        AnswerGate(SMALL, threshold=0.5, unsupported="drop", include_rejected=True).to_dict()
    )
    documents = [Document(content=passage) for passage in HANDBOOK]
    [reply] = gate.run(LEAVE, [ChatMessage.from_assistant(f"{SOUND} {INVENTED}")], documents)["replies"]
    assert (reply.text, reply.meta["grm_rerank"]["rejected"]) == (SOUND, f"{SOUND} {INVENTED}")
