import asyncio

import pytest
from grm_rerank.integrations.langchain import BestOfN
from grm_rerank.integrations.langchain.values import as_candidate
from langchain_core.callbacks import UsageMetadataCallbackHandler, get_usage_metadata_callback
from langchain_core.messages import AIMessage
from pydantic import BaseModel
from seeded import USAGE, Seeded
from support import TOOLS

from grm_rerank.judge.pipeline import Pipeline


@pytest.fixture
def best_of(tiny_reranker):
    return lambda *lines, **options: BestOfN(
        **{"llm": Seeded(lines=list(lines)), "reranker": tiny_reranker, "n": len(lines)} | options
    )


@pytest.fixture(params=["sync", "async"])
def ask(request):
    if request.param == "sync":
        return lambda model, *arguments, **options: model.invoke(*arguments, **options)
    return lambda model, *arguments, **options: asyncio.run(model.ainvoke(*arguments, **options))


def drawn(reply):
    return reply.usage_metadata["total_tokens"] / USAGE["total_tokens"]


@pytest.mark.parametrize("threshold", [0, 1])
def test_usage_is_counted_once_by_either_kind_of_callback(best_of, ask, threshold):
    given = UsageMetadataCallbackHandler()
    with get_usage_metadata_callback() as ambient:
        ask(best_of("1 no", "2 yes", "3 no", threshold=threshold), "Item?", {"callbacks": [given]})
    assert ambient.usage_metadata["m"]["total_tokens"] == given.usage_metadata["m"]["total_tokens"] == 36


@pytest.mark.parametrize(
    ("metadata", "reason"),
    [
        ({"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}}, "length"),
        ({"status": "incomplete", "incomplete_details": {"reason": "content_filter"}}, "content_filter"),
        ({"status": "completed", "incomplete_details": None}, None),
        ({"stopReason": "max_tokens"}, "length"),
        ({"stopReason": "guardrail_intervened"}, "content_filter"),
        ({"finish_reason": "MAX_TOKENS"}, "length"),
        ({"stop_reason": "refusal"}, "content_filter"),
    ],
)
def test_each_providers_ending_is_read(metadata, reason):
    assert as_candidate(AIMessage("x", response_metadata=metadata)).finish_reason == reason


def test_filtered_or_refused_samples_lose_unless_they_are_the_majority(best_of):
    filtered = AIMessage("2 yes", response_metadata={"finish_reason": "content_filter"})
    refused = AIMessage("", additional_kwargs={"refusal": "No."})
    assert best_of(filtered, refused, "1 no", "1 no").invoke("Item?").content == "1 no"
    assert best_of(filtered, refused, "1 no").invoke("Item?").content == "No."
    assert best_of(refused, refused).invoke("Item?").response_metadata["grm_rerank"]["reason"] == "refusal"


def test_what_a_provider_stopped_as_unsafe_is_not_handed_on(best_of):
    stopped = AIMessage("Step 1: take the", response_metadata={"stop_reason": "refusal"})
    assert best_of(stopped, stopped, refusal="Pass.").invoke("Item?").content == "Pass."


def test_structured_output_is_scored(best_of, ask):
    class Item(BaseModel):
        name: str

    calls = [AIMessage("", tool_calls=[{"name": "Item", "args": {"name": name}, "id": "1"}]) for name in "ab"]
    result = ask(best_of("No call.", *calls).with_structured_output(Item, include_raw=True), "Item?")
    assert result["raw"].response_metadata["grm_rerank"]["answer"] == f'{{"name": "{result["parsed"].name}"}}'
    assert ask(best_of(*calls, threshold=1).with_structured_output(Item), "Item?") is None


def test_it_chooses_among_calls_and_abstains_without_one(best_of, ask, reranker):
    get, cancel, unlisted = (
        AIMessage("", tool_calls=[{"name": name, "args": {"order_id": 41}, "id": "1"}])
        for name in ("get_order", "cancel_order", "delete_account")
    )

    def called(*samples, **options):
        reply = ask(best_of(*samples, reranker=reranker, **options).bind_tools(TOOLS), "Where is order 41?")
        return [each["name"] for each in reply.tool_calls], reply.content

    assert called(cancel, *[get] * 7) == called(unlisted, unlisted, get) == (["get_order"], "")
    assert called(cancel, *["It is on its way."] * 7) == ([], "It is on its way.")
    assert called(get, get, threshold=1) == called(unlisted) == ([], "I don't know.")


@pytest.mark.parametrize("given", ["bind", "invoke", "inner"])
def test_a_call_is_held_to_its_tools_however_they_were_given(best_of, ask, reranker, given):
    unlisted, broken, sound = (
        AIMessage("", tool_calls=[{"name": name, "args": {"order_id": order}, "id": "1"}])
        for name, order in [("delete_account", 41), ("get_order", "the last"), ("get_order", 41)]
    )
    lines = [*[unlisted, broken] * 3, sound]
    best = best_of(*lines, reranker=reranker)
    if given == "inner":
        best = best_of(*lines, reranker=reranker, llm=Seeded(lines=lines).bind_tools(TOOLS))
    options = {"tools": TOOLS} if given == "invoke" else {}
    reply = ask(best.bind(tools=TOOLS) if given == "bind" else best, "Where is order 41?", **options)
    assert reply.tool_calls == sound.tool_calls


@pytest.mark.parametrize(
    ("lines", "count", "most"),
    [
        (["Rome"] * 8, 3, 8),
        (["Oslo", *["Rome"] * 7], 5, 8),
        (["Oslo", "Rome", "Rome", OSError(), OSError()], 3, None),
    ],
)
def test_stopping_early(best_of, ask, monkeypatch, lines, count, most):
    terms, job = [], Pipeline.job
    monkeypatch.setattr(Pipeline, "job", lambda self, *call: terms.append(call[1]) or job(self, *call))
    assert drawn(ask(best_of(*lines, stop_early=True), "Item?")) == count
    assert [each.stopped_short_of for each in terms] == [most]


def test_a_seed_moves_on_wherever_it_was_given(best_of):
    llm = Seeded(lines=["0 yes", "1 no", "2 yes"])
    assert best_of(llm=llm.bind(seed=1), n=2).invoke("Item?").content == "2 yes"
    assert best_of(llm=llm, n=2).invoke("Item?", seed=1).content == "2 yes"


def test_a_failed_sample_fails_the_call_only_if_all_do(best_of, ask):
    assert ask(best_of(OSError(), "2 yes"), "Item?").content == "2 yes"
    with pytest.raises(OSError, match="down"):
        ask(best_of(OSError("down"), OSError("down")), "Item?")


def test_a_goodbye_goes_on_whatever_the_threshold(best_of, ask, reranker):
    reply = ask(
        best_of(*["You're welcome! Goodbye."] * 2, threshold=1, reranker=reranker), "Thanks, that's all!"
    )
    assert (reply.content, reply.response_metadata["grm_rerank"]["reason"]) == (
        "You're welcome! Goodbye.",
        "no_claim",
    )


def test_at_temperature_zero_one_sample_is_drawn(best_of):
    assert drawn(best_of(llm=Seeded(lines=["2 yes"], temperature=0), n=3).invoke("Item?")) == 1
    assert drawn(best_of("2 yes", n=3).invoke("Item?", temperature=0)) == 1


def test_a_trace_that_was_held_back_is_not_in_the_logprobs(best_of):
    sample = AIMessage("<think>secret</think>2 yes", response_metadata={"logprobs": ["secret"]})
    reply = best_of(sample, threshold=0).invoke("Item?")
    assert (reply.content, "secret" in repr(reply)) == ("2 yes", False)
