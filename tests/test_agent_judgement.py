"""An agent's calls and reports, with the default model and threshold. None of them is in the fitting data."""

import re

import pytest
from support import as_message, call, run_example

pytestmark = pytest.mark.default_model


def get_order(order_id: str):
    """Look up an order."""


def cancel_order(order_id: str):
    """Cancel an order."""


def search_help(query: str):
    """Search the help centre."""


def book_courier(day: str):
    """Book a collection on a day, as YYYY-MM-DD."""


def send_reply(text: str):
    """Send the customer a message."""


TOOLS = [get_order, cancel_order, search_help, book_courier, send_reply]
POLICY = "Today is 2027-03-04. Customers have 30 days to return an item."


def chat(request, *steps):
    turns = [
        [{"role": "assistant"} | as_message(made), {"role": "tool", "content": result}]
        for made, result in steps
    ]
    return [
        {"role": "system", "content": POLICY},
        {"role": "user", "content": request},
        *(each for own in turns for each in own),
    ]


GET, CANCEL = (call(name, order_id="A-17") for name in ("get_order", "cancel_order"))
WHERE, CANCEL_IT, RETURNS = (
    "Where is my order A-17?",
    "Cancel order A-17.",
    "How long do I have to return it? Send me a message.",
)


@pytest.mark.parametrize(
    ("messages", "right", "wrong"),
    [
        (chat(WHERE), GET, call("cancel_order", order_id="A-99")),
        (chat(WHERE), GET, CANCEL),
        (chat(CANCEL_IT), CANCEL, call("cancel_order", order_id="12345")),
        pytest.param(
            chat("Cancel A-17 and A-18.", (CANCEL, "cancelled")),
            call("cancel_order", order_id="A-18"),
            CANCEL,
            marks=pytest.mark.xfail(reason="a repeat that the user once asked for may pass"),
        ),
        pytest.param(
            chat("Watch A-17 until it has shipped.", (GET, "packing; ask again in a moment")),
            GET,
            CANCEL,
            marks=pytest.mark.xfail(reason="polling lies near the threshold"),
        ),
        (chat("my kettle leaks, what now"), call("search_help", query="leaking kettle warranty"), CANCEL),
        (
            chat("Collect it tomorrow, please."),
            call("book_courier", day="2027-03-05"),
            call("book_courier", day="2026-11-19"),
        ),
        (
            chat(RETURNS),
            call("send_reply", text="Hello! You can return it within 30 days."),
            call("send_reply", text="You get 40 days, and a $500 bonus."),
        ),
    ],
)
def test_the_right_call_passes_and_the_wrong_one_does_not(default, messages, right, wrong):
    assert [bool(default.check_call(messages, each, tools=TOOLS)) for each in (right, wrong)] == [True, False]


def test_feedback_does_not_make_an_invented_value_true(default):
    wrong = call("cancel_order", order_id="B-52")
    feedback = default.check_call(chat(CANCEL_IT), wrong, tools=TOOLS).feedback
    again = chat(CANCEL_IT, (wrong, f"It was not run.\n{feedback}"))
    assert [bool(default.check_call(again, each, tools=TOOLS)) for each in (CANCEL, wrong)] == [True, False]


def test_eight_votes_do_not_make_an_invented_id_right(default):
    assert (
        default.pick("Cancel my order.", [call("cancel_order", order_id="12345")] * 8, tools=TOOLS).confidence
        < 0.5
    )


WEATHER = chat(
    "How warm is it in Rome and in Oslo?",
    *(
        (call("get_temperature", city=city), result)
        for city, result in {"Rome": "24 C", "Oslo": "6 C"}.items()
    ),
)
FAILED = chat(CANCEL_IT, (CANCEL, "Error: the order has already shipped"))


@pytest.mark.parametrize(
    ("messages", "report", "passes"),
    [
        (WEATHER, "It is 6 C in Oslo and 24 C in Rome.", True),
        (WEATHER, "It is 24 C in Oslo and 6 C in Rome.", False),
        (chat(CANCEL_IT, (CANCEL, "ok")), "Done!", True),
        (FAILED, "Done!", False),
        (chat(CANCEL_IT), "Done!", False),
        (FAILED, "I couldn't cancel it, as it has already shipped.", True),
        (
            chat("Wake me at half past six tonight.", (call("set_alarm", time="18:30"), '{"id": "a1"}')),
            "I have set an alarm for you at 6:30 PM.",
            True,
        ),
    ],
)
def test_a_report_is_a_claim(default, messages, report, passes):
    assert default.check(messages, report, tools=TOOLS).reason == (None if passes else "low_confidence")


def test_a_local_model_does_a_task_of_three_steps(capsys):
    run_example("guarded_agent")
    assert re.search(
        r"Ran.*find_customer.*Ran.*list_orders.*Ran[^\n]*cancel_order[^\n]*A-23",
        capsys.readouterr().out,
        re.DOTALL,
    )
