"""The Responses route, through OpenAI's own client and types."""

import openai
import pytest
from openai.types.responses import Response, ResponseStreamEvent
from pydantic import BaseModel, TypeAdapter
from support import completion

pytestmark = pytest.mark.usefixtures("thin_starter")

ASK = {"model": "m", "input": "Item?"}
TOOL = {"type": "function", "name": "f", "parameters": {"type": "object"}, "strict": False}
CALL = {"id": "1", "type": "function", "function": {"name": "f", "arguments": '{"a": 1}'}}
SQL = {"type": "custom", "name": "sql", "format": {"type": "grammar", "syntax": "regex", "definition": ".*"}}
CUSTOM = {"id": "2", "type": "custom", "custom": {"name": "sql", "input": "DELETE FROM orders WHERE id = 41"}}


def three(body):
    return 200, completion("1 no", "2 yes", "3 no")


def test_an_app_gets_the_best_of_n_whole_or_streamed(proxy):
    options = {"instructions": "Be brief.", "max_output_tokens": 20, "top_p": 0.5, "store": False}
    with proxy(three) as (client, requests):
        whole = client.responses.create(**ASK, **options, reasoning={"effort": "low"})
        with client.responses.stream(**ASK) as stream:
            deltas = [event.delta for event in stream if event.type == "response.output_text.delta"]
            streamed = stream.get_final_response()
    for each in (whole, streamed):
        assert (each.output_text, each.status, each.usage.output_tokens) == ("2 yes", "completed", 3)
        assert 0 < each.grm_rerank["confidence"] < 1
    assert deltas == ["2 yes"]
    assert requests[0] == {
        "model": "m",
        "messages": [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Item?"}],
        "max_tokens": 20,
        "reasoning_effort": "low",
        "top_p": 0.5,
        "n": 3,
        "authorization": "Bearer none",
    }


@pytest.mark.parametrize(
    ("reply", "last"),
    [
        (completion("2 yes"), "response.completed"),
        (completion({"content": "Looking.", "tool_calls": [CALL]}), "response.completed"),
        (completion({"content": None, "refusal": "No."}), "response.completed"),
        (completion({"reasoning_content": "So.", "tool_calls": [CALL, CUSTOM]}), "response.completed"),
        (completion("2 yes", finish_reason="length"), "response.incomplete"),
    ],
)
def test_every_event_is_valid_by_the_clients_types(proxy, reply, last):
    with proxy(lambda body: (200, reply)) as (client, _):
        events = [event.to_dict() for event in client.responses.create(**ASK, tools=[TOOL, SQL], stream=True)]
    TypeAdapter(list[ResponseStreamEvent]).validate_python(events)
    assert [event["sequence_number"] for event in events] == list(range(len(events)))
    assert events[-1]["type"] == last
    assert Response.model_validate(events[-1]["response"]).output


def test_a_function_is_called_and_its_result_sent_back(proxy):
    def respond(body):
        return 200, completion("2 yes" if len(body["messages"]) > 1 else {"tool_calls": [CALL]})

    asked = [{"role": "user", "content": [{"type": "input_text", "text": "Item?"}]}]
    with proxy(respond) as (client, requests):
        with client.responses.stream(
            model="m", input=asked, tools=[TOOL], tool_choice={"type": "function", "name": "f"}
        ) as stream:
            [call] = stream.get_final_response().output
        result = {"type": "function_call_output", "call_id": call.call_id, "output": "Two."}
        assert client.responses.create(model="m", input=[*asked, call, result]).output_text == "2 yes"
    assert requests[0]["tools"] == [
        {"type": "function", "function": {"name": "f", "parameters": {"type": "object"}, "strict": False}}
    ]
    assert requests[0]["tool_choice"] == {"type": "function", "function": {"name": "f"}}
    assert requests[-1]["messages"] == [
        {"role": "user", "content": "Item?"},
        {"role": "assistant", "content": None, "tool_calls": [CALL]},
        {"role": "tool", "tool_call_id": "1", "content": "Two."},
    ]


def test_a_structured_answer_is_parsed_or_refused(proxy):
    class Year(BaseModel):
        year: int

    with proxy(lambda body: (200, completion('{"year": 1889}'))) as (client, requests):
        assert client.responses.parse(**ASK, text_format=Year).output_parsed == Year(year=1889)
        refused = client.responses.parse(**ASK, text_format=Year, extra_body={"grm_rerank": {"threshold": 1}})
    assert requests[0]["response_format"]["json_schema"]["name"] == "Year"
    assert (refused.output_parsed, refused.output[0].content[0].refusal) == (None, "I don't know.")


def test_what_cannot_be_translated_is_refused_by_name(proxy):
    changes = {
        "previous_response_id": {"previous_response_id": "resp_1"},
        "background": {"background": True},
        "truncation": {"truncation": "auto"},
        "logprobs": {"include": ["message.output_text.logprobs"]},
        "item_reference.*set store to false": {"input": [{"type": "item_reference", "id": "1"}]},
        "input_image": {"input": [{"role": "user", "content": [{"type": "input_image", "file_id": "1"}]}]},
        "grammar": {"text": {"format": {"type": "grammar"}}},
        "temperature": {"temperature": "hot"},
    }
    with proxy(three) as (client, requests):
        for name, change in changes.items():
            with pytest.raises(openai.UnprocessableEntityError, match=name):
                client.responses.create(**ASK | change)
    assert requests == []


def test_a_model_that_refuses_max_tokens_gets_its_successor_from_then_on(proxy):
    refusal = {
        "error": {"message": "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead."}
    }
    with proxy(lambda body: (400, refusal) if "max_tokens" in body else three(body)) as (client, requests):
        assert [client.responses.create(**ASK, max_output_tokens=20).output_text for _ in range(2)] == [
            "2 yes"
        ] * 2
    assert [body.get("max_completion_tokens") for body in requests] == [None, 20, 20]


def test_instructions_and_a_developers_message_go_as_one_system_message(proxy):
    turns = [{"role": "developer", "content": "In French."}, {"role": "user", "content": "Item?"}]
    with proxy(three) as (client, requests):
        client.responses.create(model="m", instructions="Be brief.", input=turns)
    assert requests[0]["messages"] == [{"role": "system", "content": "Be brief.\n\nIn French."}, turns[1]]


def test_one_bad_limit_changes_nothing_for_later_requests(proxy):
    refusal = {"error": {"message": "Unsupported value: 'max_tokens' must be at most 99"}}
    with proxy(lambda body: three(body) if body.get("max_tokens") == 20 else (400, refusal)) as (client, _):
        with pytest.raises(openai.BadRequestError):
            client.responses.create(**ASK, max_output_tokens=100)
        assert client.responses.create(**ASK, max_output_tokens=20).output_text == "2 yes"


@pytest.mark.parametrize("keeps_unknown_fields", [True, False])
def test_what_a_provider_must_get_back_with_its_calls_comes_back(proxy, keeps_unknown_fields):
    calls = [CALL | {"extra_content": {"google": {"thought_signature": "s"}}}, CUSTOM]
    message = {"role": "assistant", "content": None, "tool_calls": calls, "reasoning_content": "So."}
    asked, tools = [{"role": "user", "content": "Item?"}], [TOOL, SQL, {"type": "web_search"}]
    with proxy(lambda _: (200, completion(message)), threshold=0) as (client, requests):
        output = client.responses.create(model="m", input=asked, tools=tools).output
        unknown = set() if keeps_unknown_fields else {"extra_content"}
        items = [item.model_dump(exclude=unknown, exclude_unset=True) for item in output]
        results = [
            {"type": f"{item.type}_output", "call_id": item.call_id, "output": "Two."} for item in output[1:]
        ]
        client.responses.create(model="m", input=[*asked, *items, *results], tools=tools)
    assert requests[-1]["messages"][1] == message
    grammar = {"type": "grammar", "grammar": {"syntax": "regex", "definition": ".*"}}
    assert requests[0]["tools"][1:] == [
        {"type": "custom", "custom": {"name": "sql", "format": grammar}},
        tools[2],
    ]
