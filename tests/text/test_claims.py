import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from grm_rerank.text.claims import asks_nothing, claims_something

IDLE = [
    *[
        "Hope that helps!",
        "Sure!",
        "Great question!",
        "Let me know if you need more.",
        "Sure, I'd be happy to help!",
    ],
    "If you have any other questions, feel free to ask.",
    *["Would you like more details?", "Which plan do you mean?", "Is there anything else I can help with?"],
    *["Here are the steps:", "Based on the passages:", "The answer is:", "Sure! Here's how to boil an egg:"],
    *["To adjust the blinds, follow these steps:", "The benefits of walking include:"],
    *["## Opening hours", "### 2. Costs", "**Cooking Time:**", "**Summary**", "Ingredients:", "Step 1:"],
    *["I don't know.", "The documents do not say."],
    *["Ich hoffe, das hilft!", "Hier sind die Schritte:", "希望对你有帮助\uff01", "步骤如下\uff1a"],
]
MARKUP = ["", "|---|:-:|", "---", "-", "1)", "[1]", "[1][2]", "(Passage 2)", "Sources: [1], [2]"]


@pytest.mark.parametrize("sentence", IDLE + MARKUP)
def test_claims_nothing(sentence: str) -> None:
    assert not claims_something(sentence)


@pytest.mark.parametrize(
    "sentence",
    [
        *["Yes.", "No.", "Yes:", "None", "Maybe.", "Absolutely.", "3.", "B.", "-7", "[1, 2]", "✅", "是。"],
        *["**Marta Oken**", "- Milk", "| Tea | $3 |", "```\nrm x\n```", "Is it Paris?", "Sure, Paris."],
        "Hope that helps, and remember the fee is $50",
        "The CEO, Peter Hale, announced these changes:",
        "Peter Hale wrote:",
        "Here are the 5 steps:",
        "Here are the steps: mix and bake.",
        "Here are the reasons for Peter Hale's dismissal:",
        "Here are the steps to get the fee waived:",
        "Here are the steps to pay, cash being best:",
        "The answer is no.",
        *["## Fees rose 5%", "## Refunds are free", "## Oken founded it", "## No refunds", "#1"],
        "Let me know if you want the $50 plan.",
        "Would you like to know more about the fee that was waived?",
        "Did you know that it is free?",
        "Please contact HR.",
        "Feel free to bring a dog.",
        "I'm not sure, but I think it's Paris.",
        "The warranty does not cover water damage.",
    ],
)
def test_claims(sentence: str) -> None:
    assert claims_something(sentence)


@settings(derandomize=True, deadline=None)
@given(
    st.sampled_from(IDLE),
    st.sampled_from([", ", " and ", " - ", ": ", " "]),
    st.sampled_from(["the fee is $50", "it opened in 1889"]),
    st.sampled_from(["", ".", ":", "?"]),
)
def test_a_fact_cannot_ride_along(idle: str, joint: str, fact: str, stop: str) -> None:
    assert claims_something(idle.rstrip(".!?:") + joint + fact + stop)


@settings(derandomize=True, deadline=None)
@given(st.text())
def test_any_text_gets_a_verdict(text: str) -> None:
    assert claims_something(f"It costs $50. {text}")
    assert not asks_nothing(f"{text} What does it cost?")


@pytest.mark.parametrize(
    "turn",
    [
        *[
            "Hello",
            "Hi there!",
            "Thanks, that's all!",
            "OK, thank you so much for your help. Bye 👋",
            "No thanks.",
        ],
        *[
            "Good morning, how are you?",
            "Danke schön, das war's!",
            "Tschüss",
            "你好",
            "好的\uff0c谢谢你\uff01",
        ],
    ],
)
def test_asks_nothing(turn: str) -> None:
    assert asks_nothing(turn)


@pytest.mark.parametrize(
    "turn",
    [
        *["", "?", "Yes", "OK", "Yes, thanks", "Hi, who founded it?", "Thanks! And the fee?", "Hello Kitty"],
        *["Thanks, and?", "Hello in French", "History", "Danke, und wann?", "你好\uff0c谁创立了它\uff1f"],
    ],
)
def test_asks_something(turn: str) -> None:
    assert not asks_nothing(turn)


@pytest.mark.parametrize("unit", ["-", " ", "a", "[1] ", "the ", "hi ", "to "])
@pytest.mark.parametrize("length", [290, 200_000])
def test_time_is_bounded(unit: str, length: int) -> None:
    text = unit * (length // len(unit)) + "x"
    started = time.process_time()
    claims_something(text)
    asks_nothing(text)
    assert time.process_time() - started < 1
