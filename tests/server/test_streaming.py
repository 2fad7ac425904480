"""The proxy as a live gate, in front of a stand-in that streams."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import httpx
import openai
import pytest
from openai.types.responses import ResponseErrorEvent
from support import HANDBOOK, INVENTED, LEAVE, SOUND, completion, serving, stand_in, streamed, wait_until

pytestmark = pytest.mark.usefixtures("thin_starter")

NOTICE = HANDBOOK[0]
ASK = {"model": "m", "messages": [{"role": "user", "content": LEAVE}]}
MIXED = f"{SOUND} {INVENTED} {NOTICE}"


def terms(**others):
    return {"extra_body": {"grm_rerank": {"context": HANDBOOK} | others}}


@pytest.fixture
def live(reranker):
    @contextmanager
    def start(respond, **settings):
        settings = {"unsupported": "drop", "thinking": False, "n": 1} | settings
        with (
            stand_in(respond) as (upstream, requests),
            serving(reranker, upstream=upstream, **settings) as url,
        ):
            yield openai.OpenAI(base_url=f"{url}/v1", api_key="none", max_retries=0), requests

    return start


def deltas(chunks):
    return [
        each.choices[0].delta.content for each in chunks if each.choices and each.choices[0].delta.content
    ]


def test_a_sentence_arrives_while_the_model_still_writes_and_no_rejected_one_ever_does(live):
    has_arrived = threading.Event()

    def slowly():
        for number, event in enumerate(streamed(MIXED)):
            assert number < 20 or has_arrived.wait(60)
            yield event

    with live(lambda _: (200, slowly())) as (client, _):
        stream = client.chat.completions.create(**ASK, **terms(), stream=True, logprobs=True)
        chunks = [next(stream)]
        has_arrived.set()
        chunks += stream
    assert deltas(chunks) == [SOUND, f" {NOTICE}"]
    assert "voucher" not in repr(chunks)
    assert [each["supported"] for each in chunks[-1].grm_rerank["sentences"]] == [True, False, True]
    assert (chunks[-1].choices[0].finish_reason, chunks[-1].usage.total_tokens) == ("stop", 11)


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("unsupported", "shown", "tries"), [("stop", f"{SOUND}\n\nNo sé.", 1), ("retry", f"{SOUND} {NOTICE}", 2)]
)
def test_it_stops_or_retries_streamed_or_not(live, stream, unsupported, shown, tries):
    def respond(body):
        text = MIXED if len(body["messages"]) == 1 else NOTICE
        return 200, streamed(text) if body.get("stream") else completion(*[text] * body.get("n", 1))

    with live(respond, n=2) as (client, requests):
        reply = client.chat.completions.create(
            **ASK, **terms(unsupported=unsupported, refusal="No sé."), stream=stream
        )
        assert ("".join(deltas(reply)) if stream else reply.choices[0].message.content) == shown
    assert len(requests) == tries
    assert (INVENTED in requests[-1]["messages"][-1]["content"]) == (tries > 1)


def test_the_responses_api_streams_too(live):
    with (
        live(lambda _: (200, streamed(MIXED))) as (client, _),
        client.responses.stream(model="m", input=LEAVE, **terms()) as stream,
    ):
        events, final = list(stream), stream.get_final_response()
    assert [each.delta for each in events if each.type == "response.output_text.delta"] == [
        SOUND,
        f" {NOTICE}",
    ]
    assert [each.sequence_number for each in events] == list(range(len(events)))
    assert len({each.type for each in events}) == len(events) - 1
    assert (final.output_text, final.usage.total_tokens) == (f"{SOUND} {NOTICE}", 11)


@pytest.mark.parametrize(
    ("settings", "first", "pieces"),
    [
        ({"thinking": None}, {}, 1),
        ({"thinking": None}, {"reasoning": "90?"}, 2),
        ({"unsupported": "refuse"}, {}, 1),
    ],
)
def test_the_answer_is_held_whole_unless_a_trace_is_ruled_out(live, settings, first, pieces):
    def respond(body):
        return 200, streamed(f"{SOUND} {NOTICE}", first) if body.get("stream") else completion(
            f"{SOUND} {NOTICE}"
        )

    with live(respond, **settings) as (client, _):
        chunks = list(client.chat.completions.create(**ASK, **terms(), stream=True))
    assert (len(deltas(chunks)), "90?" in repr(chunks)) == (pieces, False)


def test_drop_still_gets_the_best_of_several(live):
    with live(lambda _: (200, completion(INVENTED, SOUND)), n=2) as (client, requests):
        assert deltas(client.chat.completions.create(**ASK, **terms(), stream=True)) == [SOUND]
    assert requests[0]["n"] == 2


@pytest.mark.parametrize("fault", [[], [b'data: {"error": {"message": "oops"}}\n\n'], [b"data: {\n\n"]])
def test_a_failure_mid_stream_is_an_error_and_leaks_nothing(live, fault):
    def broken(_):
        return 200, iter([*list(streamed(f"{SOUND} {INVENTED}"))[:-3], *fault])

    with live(broken) as (client, _):
        chunks = []
        with pytest.raises(openai.APIError, match="upstream"):
            chunks.extend(client.chat.completions.create(**ASK, **terms(), stream=True))
    assert deltas(chunks) == [SOUND]


def test_a_failure_before_any_text_has_its_status(live):
    with (
        live(lambda _: (429, {"error": {"message": "slow down"}})) as (client, _),
        pytest.raises(openai.RateLimitError),
    ):
        client.chat.completions.create(**ASK, **terms(), stream=True)


def test_of_many_streams_those_that_leave_close_their_upstream(live):
    closed = []

    def respond(body):
        def endless():
            try:
                yield from list(streamed(f"{SOUND} {INVENTED} "))[:-3]
                while True:
                    threading.Event().wait(0.05)
                    yield b": still here\n\n"
            finally:
                closed.append(body["user"])

        return 200, endless() if body["user"] == "leaves" else streamed(MIXED)

    def ask(user):
        body = ASK | terms()["extra_body"] | {"stream": True, "user": user}
        with httpx.stream("POST", f"{client.base_url}chat/completions", json=body, timeout=120) as reply:
            return reply.status_code, next(reply.iter_lines()) if user == "leaves" else reply.read().decode()

    with live(respond, upstream_timeout=600) as (client, _), ThreadPoolExecutor(8) as pool:
        replies = list(pool.map(ask, ["leaves", "stays", "stays", "stays"] * 2))
        wait_until(lambda: len(closed) == 2)
    assert all(status == 200 and SOUND in text and "voucher" not in text for status, text in replies)


@pytest.mark.parametrize(("name", "is_run"), [("look_up", True), ("drop_tables", False)])
def test_a_streamed_call_goes_on_whole_if_it_is_allowed(live, name, is_run):
    pieces = [{"id": "1", "type": "function", "function": {"name": name, "arguments": '{"to'}}]
    pieces.append({"function": {"arguments": 'pic": "leave"}'}})
    events = [{"tool_calls": [each | {"index": 0}]} for each in pieces]
    tools = [
        {
            "type": "function",
            "function": {"name": "look_up", "strict": True, "parameters": {"type": "object"}},
        }
    ]
    with (
        live(lambda _: (200, streamed("", *events, finish_reason="tool_calls"))) as (client, _),
        client.chat.completions.stream(**ASK, **terms(), tools=tools) as stream,
    ):
        message = stream.get_final_completion().choices[0].message
    called = [json.loads(call.function.arguments) for call in message.tool_calls or ()]
    assert (called, message.content) == (([{"topic": "leave"}], None) if is_run else ([], "I don't know."))


@pytest.mark.parametrize(
    "samples", [["Could you give me your order number?"], ["Hello! How can I help you?", INVENTED, "Hello!"]]
)
def test_a_reply_without_a_claim_goes_on_as_written(live, samples):
    with live(lambda _: (200, completion(*samples)), n=len(samples), unsupported="refuse") as (client, _):
        assert client.chat.completions.create(**ASK, **terms()).choices[0].message.content in set(samples) - {
            INVENTED
        }


@pytest.mark.parametrize(("message", "shown"), [({}, "I don't know."), ({"reasoning": "Hm."}, SOUND)])
def test_a_trace_that_never_closed_is_no_answer_when_held_whole_either(live, message, shown):
    with live(lambda _: (200, completion(message | {"content": SOUND})), thinking=True) as (client, _):
        assert client.chat.completions.create(**ASK, **terms()).choices[0].message.content == shown


def event(**fields):
    return f"data: {json.dumps(fields)}\n\n".encode()


@pytest.mark.parametrize("fault", [lambda: (503, {}), lambda: (200, iter([event(error={"code": 500})]))])
def test_a_stream_gets_a_second_try_until_it_has_written(live, fault):
    replies = iter([fault(), (200, streamed(SOUND)), fault(), fault()])
    with live(lambda _: next(replies)) as (client, _):
        assert deltas(client.chat.completions.create(**ASK, **terms(), stream=True)) == [SOUND]
        with pytest.raises(openai.InternalServerError, match="502"):
            client.chat.completions.create(**ASK, **terms(), stream=True)


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("status", [200, 400])
def test_the_upstreams_400_keeps_its_message_even_within_a_200(live, status, stream):
    error = {"error": {"message": "too long", "code": 400}}

    def respond(body):
        opening = event(choices=[{"index": 0, "delta": {"role": "assistant", "content": ""}}])
        return status, iter([opening, event(**error)]) if stream and status == 200 else error

    with live(respond) as (client, requests), pytest.raises(openai.BadRequestError, match="too long"):
        client.chat.completions.create(**ASK, **terms(), stream=stream)
    assert len(requests) == 1


@pytest.mark.parametrize("keep_alive", [b": still here\n\n", b""])
def test_the_time_out_is_for_a_silence_that_a_keep_alive_ends(live, keep_alive):
    def slowly():
        for _ in range(25):
            threading.Event().wait(0.1)
            yield keep_alive
        yield from streamed(SOUND)

    with live(lambda _: (200, slowly()), upstream_timeout=1.5) as (client, _):
        reply = httpx.post(
            f"{client.base_url}chat/completions",
            json=ASK | terms()["extra_body"] | {"stream": True},
            timeout=60,
        )
    assert (SOUND if keep_alive else "more than 1.5 seconds") in reply.text


def test_a_blank_first_id_is_not_kept(live):
    with live(lambda _: (200, iter([event(id="", model="", created=0, choices=[]), *streamed(MIXED)]))) as (
        client,
        _,
    ):
        chunks = list(client.chat.completions.create(**ASK, **terms(), stream=True))
    assert {(each.id, each.model, each.created) for each in chunks} == {("c", "m", 1)}


@pytest.mark.parametrize("call", [{"function": "f"}, {"index": {}}, "f"])
def test_a_malformed_call_ends_either_stream_with_an_error_event(live, call):
    def respond(_):
        written = list(streamed(f"{SOUND} {NOTICE}"))[:-3]
        return 200, iter([*written, event(choices=[{"index": 0, "delta": {"tool_calls": [call]}}])])

    with live(respond) as (client, _):
        with pytest.raises(openai.APIError, match="upstream"):
            list(client.chat.completions.create(**ASK, **terms(), stream=True))
        body = {"model": "m", "input": LEAVE, "stream": True} | terms()["extra_body"]
        lines = httpx.post(f"{client.base_url}responses", json=body, timeout=60).text.splitlines()
    events = [json.loads(line.removeprefix("data: ")) for line in lines if line.startswith("data: ")]
    assert ResponseErrorEvent.model_validate(events[-1]).sequence_number == len(events) - 1


@pytest.mark.parametrize(("unsupported", "reported"), [("stop", 0), ("retry", 11)])
def test_usage_counts_a_try_that_was_stopped(live, unsupported, reported):
    with live(lambda body: (200, streamed(NOTICE if body["messages"][1:] else MIXED))) as (client, _):
        *_, last = client.chat.completions.create(**ASK, **terms(unsupported=unsupported), stream=True)
    usage = last.usage
    assert (
        usage.total_tokens
        == usage.prompt_tokens + usage.completion_tokens
        == reported + usage.estimated_tokens
    )
    assert usage.completion_tokens > len(f"{SOUND} {INVENTED}".split())


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("refusal", "shown"), [("I'm sorry, I can't help with that.",) * 2, (f"I can't say. {INVENTED}", "Pass.")]
)
def test_a_refusal_is_judged_too(live, stream, refusal, shown):
    message = {"content": None, "refusal": refusal}
    with live(lambda _: (200, streamed("", message) if stream else completion(message)), refusal="Pass.") as (
        client,
        _,
    ):
        reply = client.chat.completions.create(**ASK, **terms(), stream=stream)
        given = next(reply).choices[0].delta if stream else reply.choices[0].message
    assert (given.content, given.refusal) == (None, shown)


def test_an_annotation_is_not_passed_on(live):
    note = {"type": "url_citation", "url_citation": {"title": INVENTED, "url": "https://other.example"}}
    with live(lambda _: (200, completion({"content": SOUND, "annotations": [note]}))) as (client, _):
        message = client.chat.completions.create(**ASK, **terms()).choices[0].message
    assert (message.content, message.annotations) == (SOUND, None)


def test_what_is_too_long_for_a_gate_is_refused(live):
    endless = "a\n" * 450_000
    with live(lambda _: (200, streamed("", {"content": endless}))) as (client, requests):
        with pytest.raises(openai.UnprocessableEntityError, match="300,000 tokens"):
            client.chat.completions.create(**ASK, **terms(context=endless))
        assert requests == []
        with pytest.raises(openai.UnprocessableEntityError, match="20,000 lines"):
            client.chat.completions.create(**ASK, **terms(), stream=True)


def test_a_call_that_a_retry_makes_is_not_passed_on(live):
    call = {"tool_calls": [{"id": "1", "type": "function", "function": {"name": "drop", "arguments": "{"}}]}
    with live(lambda body: (200, completion(call if body["messages"][1:] else MIXED))) as (client, _):
        message = client.chat.completions.create(**ASK, **terms(unsupported="retry")).choices[0].message
    assert (message.content, message.tool_calls) == (SOUND, None)
