import json

from support import TOOLS

from grm_rerank.read.case import Background
from grm_rerank.records.queries import Prompt


def turn(role, content, **others):
    return {"role": role, "content": content, **others}


def calling(*cities):
    calls = [
        {
            "id": city,
            "type": "function",
            "function": {"name": "weather", "arguments": json.dumps({"city": city})},
        }
        for city in cities
    ]
    return turn("assistant", None, tool_calls=calls)


def text_of(messages, **others):
    prompt = Prompt(question=messages, **others)
    background = Background.of(prompt)
    return "\n".join(filter(None, [f"{background.before}Question: {prompt.question_text}", background.later]))


CHAT = [
    turn("system", "Be brief."),
    turn("user", "Is Rome warmer than Oslo?"),
    calling("Rome", "Oslo"),
    turn("tool", "6 C", tool_call_id="Oslo"),
    turn("tool", "24 C", tool_call_id="Rome"),
    turn("assistant", "<think>Easy.</think>Yes."),
    turn("user", "And Bern?"),
    calling("Bern"),
    turn("tool", "11 C"),
]


def test_turns_are_read_in_order_with_each_call_beside_its_result():
    assert text_of(CHAT, context="Bern is cold.").splitlines() == [
        "Context: system: Be brief.",
        "Question: Is Rome warmer than Oslo?",
        'Answer: weather(city="Rome")',
        "Result: 24 C",
        'Answer: weather(city="Oslo")',
        "Result: 6 C",
        "Answer: Yes.",
        "Context: Bern is cold.",
        "Question: And Bern?",
        'Answer: weather(city="Bern")',
        "Result: 11 C",
    ]


def test_what_the_assistant_wrote_backs_nothing():
    sources = Background.of(Prompt(question=CHAT, tools=TOOLS)).sources
    assert sources == ["Be brief.", "Is Rome warmer than Oslo?", "24 C", "6 C", "11 C"]


def test_the_text_of_a_conversation_only_grows():
    texts = [text_of(CHAT[:count], tools=TOOLS) for count in (2, 5, 7, 9)]
    assert all(texts[-1].startswith(each) for each in texts)
    assert len(set(texts)) == len(texts)


def test_an_answer_that_is_already_in_the_chat_is_not_read_twice():
    assert text_of([*CHAT, turn("assistant", "It is 40 C.")]) == text_of(CHAT)


def test_a_result_finds_its_call_in_an_earlier_message():
    results = [turn("tool", "24 C", tool_call_id="Rome"), turn("tool", "6 C", tool_call_id="Oslo")]
    assert text_of([turn("user", "Hot?"), calling("Oslo"), calling("Rome"), *results]).splitlines()[1:] == [
        'Answer: weather(city="Oslo")',
        "Result: 6 C",
        'Answer: weather(city="Rome")',
        "Result: 24 C",
    ]
