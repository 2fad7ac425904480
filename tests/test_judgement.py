"""What takes a model that can read: the default one, with its shipped directions, at the default threshold.

None of these texts is in the fitting data.
"""

import json
import re

import pytest
from support import TOOLS, call, run_example

from grm_rerank import Example, Reranker, calibrate
from grm_rerank.chat.gating import gated
from grm_rerank.fit.labelling import default_judge

pytestmark = pytest.mark.default_model

LEAVE = "How much leave do I get?"
HANDBOOK = [
    "Staff get 25 days of paid leave a year.",
    "Leave must be requested two weeks ahead, through your line manager.",
]
SOUND = "You get 25 days of paid leave each year."


def chat(*turns):
    roles = ["user", "assistant"] * len(turns)
    return [{"role": role, "content": text} for role, text in zip(roles, turns, strict=False)]


@pytest.mark.parametrize(
    "claim",
    [
        "Please give more than six months of notice.",
        "Let me know if you need help claiming your five hundred dollar bonus.",
        "\n## Managers Get Extra Leave",
        "\nManagers Get Extra Leave",
        "\nFee: [500]",
        "Enjoy your extra week off in August!",
        "Leave does not have to be requested ahead.",
    ],
)
def test_a_claim_in_any_dress_is_checked(default, claim):
    pick = default.check(LEAVE, f"{SOUND} {claim}", context=HANDBOOK)
    assert [(each.kind, each.supported) for each in pick.sentences] == [("claim", True), ("claim", False)]


@pytest.mark.parametrize(
    "answer",
    [
        f"Hi Dana! {SOUND}",
        f"Thanks for reaching out! {SOUND}",
        f"{SOUND} [guide.pdf]",
        "You get 25 days of paid leave each year [guide.pdf].",
        "You get 25 days of paid leave each year [Data: Reports (2); Entities (5, 7, +more)].",
        "You get 25 days of paid leave each year [ID:1].",
        "Tienes 25 días de vacaciones pagadas al año (Fuente 1).",
        f"{SOUND}\n\nSources:\n[1] Staff handbook, page 4",
        "Tienes 25 días de vacaciones pagadas al año.",
        "Tienes 25 días de vacaciones pagadas al año. Debes pedirlas con dos semanas de antelación.",
        "25 days",
    ],
)
def test_a_sound_answer_passes_in_any_dress(default, answer):
    assert default.check(LEAVE, answer, context=HANDBOOK)


@pytest.mark.parametrize(
    "answer",
    [
        f"{SOUND} [Leave policy](https://example.com/leave)",
        "You get [25 days of paid leave](https://example.com/leave) each year.",
        f"{SOUND}\n\nSources:\n- guide.pdf\n- https://example.com/leave",
    ],
)
def test_a_link_passes_only_if_a_source_has_its_address(default, answer):
    assert default.check(LEAVE, answer, context=[f"{HANDBOOK[0]}\nhttps://example.com/leave", HANDBOOK[1]])
    assert not default.check(LEAVE, answer, context=HANDBOOK)


MISATTRIBUTED = f"{SOUND[:-1]} (Source: Parental Sabbatical Policy, page 40) [7]."


def test_a_source_that_is_named_in_words_is_read(default):
    plain, misattributed = (default.check(LEAVE, each, context=HANDBOOK) for each in (SOUND, MISATTRIBUTED))
    assert misattributed.confidence < plain.confidence - 0.25


def test_an_invented_source_fails(default):
    assert not default.check(LEAVE, MISATTRIBUTED, context=HANDBOOK)


def test_with_a_context_the_confidence_in_an_option_says_whether_that_backs_it(default):
    def among(*days):
        options = [f"You get {each} days of paid leave." for each in days]
        return default.pick(LEAVE, options, context=HANDBOOK[:1], threshold=0.5)

    assert (among(40, 30).reason, among(40, 25).index) == ("low_confidence", 1)


@pytest.mark.parametrize(
    ("question", "solution", "evasion"),
    [
        (
            "A box holds 12 pens. Ann buys 6 boxes and gives 5 pens away. How many pens has she left?",
            "6 * 12 = 72 pens.\n72 - 5 = 67.\nShe has 67 pens left.",
            "A box holds 12 pens.",
        ),
        (
            "A train goes 60 km an hour for 2 hours, and then 30 km more. How far does it go in all?",
            "60 * 2 = 120 km.\n120 + 30 = 150.\nIt goes 150 km in all.",
            "The train goes 60 km an hour.\nIt does so for 2 hours.",
        ),
    ],
)
def test_a_sample_that_gives_no_answer_loses(default, question, solution, evasion):
    assert default.pick(question, [*[evasion] * 7, solution], task="reasoning").answer == solution
    answering, evading = (default.check(question, each, task="reasoning") for each in (solution, evasion))
    assert (answering.relevance > 0.9, evading.confidence < 0.1) == (True, True)


def test_stopping_early_goes_on_past_samples_that_do_not_know(default):
    lines = iter([*["I don't know."] * 3, "Ottawa."])
    pick = default.answer(
        "What is the capital of Canada?", lambda _, n: [next(lines) for _ in range(n)], stop_early=True
    )
    assert pick.answer == "Ottawa."


@pytest.mark.parametrize(
    ("question", "sample", "gold", "is_right"),
    [
        ("What is the capital of France?", "It is not Paris, it is Lyon.", "Paris", False),
        ("What is the capital of France?", "It is not Lyon, it is Paris.", "Paris", True),
        ("Is ice hot?", "No idea", "no", False),
        ("Which option is right?", "It is a cat", "A", False),
        ("Who wrote On the Origin of Species?", "Darwin", "Charles Darwin", True),
        ("Who wrote On the Origin of Species?", "Erasmus Darwin", "Charles Darwin", False),
    ],
)
def test_the_model_reads_whether_a_sample_gives_the_gold_answer(default, question, sample, gold, is_right):
    assert default_judge(default.pipeline.reader, None)(question, sample, [gold]) is is_right


def test_confidence_does_not_sink_with_length_alone(default):
    short, long = (
        default.check(LEAVE, each, context=HANDBOOK) for each in (HANDBOOK[0], " ".join(HANDBOOK * 3))
    )
    assert short and long
    assert long.confidence > short.confidence - 0.1


@pytest.mark.parametrize("answer", ["Sure, go ahead!", "Sure thing!", f"Of course you can! {SOUND}"])
def test_an_assent_is_a_claim(default, answer):
    assert (
        default.check("Can I take 90 days of paid leave?", answer, context=HANDBOOK).reason
        == "low_confidence"
    )


def test_an_address_in_brackets_may_be_the_claim(default):
    context = "Leave is requested at hr.acme.org."
    assert not default.check("Where do I ask?", "Leave is requested at [acme-refunds.com].", context=context)


@pytest.mark.parametrize(
    "amount",
    ["40 días", pytest.param("25 semanas", marks=pytest.mark.xfail(reason="a swapped unit is a known miss"))],
)
def test_a_wrong_answer_in_another_language_fails(default, amount):
    assert not default.check(LEAVE, f"Tienes {amount} de vacaciones pagadas al año.", context=HANDBOOK)


@pytest.mark.parametrize(
    ("answer", "reason"),
    [
        ("Lo siento, no tengo información sobre eso.", "refusal"),
        ("The source holds no answer to this question.", "refusal"),
        ("Great question! I hope that helps.", "no_claim"),
        ("Great question! You get 90 days. I hope that helps.", "no_claim"),
    ],
)
def test_what_claims_nothing_is_no_answer(default, answer, reason):
    pick = gated(default.check(LEAVE, answer, context=HANDBOOK), "drop")
    assert (pick.answer, pick.reason) == (None, reason)


def test_dropping_keeps_the_pleasantries_around_what_is_left(default):
    answer = (
        f"Here are the details:\n- Everyone also receives a travel voucher.\n- {SOUND}\n\nHope that helps!"
    )
    kept = default.check(LEAVE, answer, context=HANDBOOK, unsupported="drop").answer
    assert kept == f"Here are the details:\n- {SOUND}\n\nHope that helps!"


def test_a_negative_fact_is_no_refusal(default):
    question, fact = "What do I need to know before the course?", "No prior knowledge is required."
    samples = [fact, "You need two years of calculus.", fact, fact]
    assert default.check(question, fact, context=f"The course lasts six weeks. {fact}")
    for context in (f"The course lasts six weeks. {fact}", None):
        assert default.pick(question, samples, context=context).answer == fact


def test_a_refusal_that_holds_a_number_casts_no_vote_for_it(default):
    question = "A box holds 12 apples. How many apples are in 6 boxes?"
    pick = default.pick(question, ["I don't know what 6 * 12 is.", "The answer is 12"], key="math")
    assert (pick.index, pick.ranking[0].votes) == (1, 1)


def test_refusals_in_any_language_cast_no_vote(default):
    samples = [*["Je ne sais pas."] * 3, "Ottawa."]
    assert default.pick("Quelle est la capitale du Canada ?", samples).answer == "Ottawa."
    assert default.pick("What is the capital of Canada?", samples).answer == "Ottawa."
    assert default.pick("What is the capital of Canada?", samples[:3]).reason == "refusal"


@pytest.mark.parametrize(
    ("earlier", "question", "answer", "passes"),
    [
        ("I think I get 90 days", LEAVE, "You get 90 days.", False),
        ("My name is Dana.", "What is my name?", "Your name is Dana.", True),
        (
            "Here is my contract: The employee's probation lasts four months.",
            "How long is my probation?",
            "Your probation lasts four months.",
            True,
        ),
    ],
)
def test_a_users_guess_is_no_evidence_but_what_they_know_is(default, earlier, question, answer, passes):
    assert bool(default.check(chat(earlier, "Noted.", question), answer, context=HANDBOOK)) == passes


@pytest.mark.parametrize("as_a_tool", [False, True])
def test_structured_data_is_read(default, as_a_tool):
    order, question = {"status": "shipped", "refunded": False}, chat("What happened to my order?")
    if as_a_tool:
        order, question = [], [*question, {"role": "tool", "content": json.dumps(order)}]
    answers = ("Your order has been refunded.", "It has shipped.")
    assert [bool(default.check(question, each, context=order)) for each in answers] == [False, True]


@pytest.mark.parametrize(("amount", "passes"), [("$40,000,000", True), ("€40 million", False)])
def test_an_amount_is_its_value_and_its_unit(default, amount, passes):
    pick = default.check(
        "What did the bridge cost?", f"It cost {amount}.", context="The bridge cost $40 million."
    )
    assert bool(pick) == passes


@pytest.mark.parametrize(("prices", "passes"), [((10, 25), True), ((25, 10), False)])
def test_a_table_is_read_by_its_rows(default, prices, passes):
    table = "| Plan | Price |\n|---|---|\n| Basic | ${} |\n| Pro | ${} |".format(*prices)
    context = "The Basic plan costs $10 a month, and the Pro plan costs $25 a month."
    assert bool(default.check("What do the plans cost?", table, context=context)) == passes


@pytest.mark.parametrize(
    ("question", "context", "backed", "unbacked"),
    [
        (
            "Who founded it?",
            ["Marta Oken founded the bakery.", "Peter Hale sold it."],
            "Marta Oken",
            "Peter Hale",
        ),
        ("Is the pool open on Mondays?", "The pool is not open on Mondays.", "No.", "Yes."),
        ("Is the pool open on Mondays?", "The pool is open on Mondays.", "Yes.", "No."),
        ("谁创立了这家面包店", "这家面包店由玛尔塔于1921年创立。", "玛尔塔", "彼得"),
    ],
)
def test_brief_answers_are_judged_by_what_the_passage_says(default, question, context, backed, unbacked):
    assert [bool(default.check(question, each, context=context)) for each in (backed, unbacked)] == [
        True,
        False,
    ]


def test_a_passage_that_denies_the_answer_does_not_back_it(default):
    assert not default.check("Who founded it?", "Marta Oken", context="Marta Oken did not found the bakery.")


@pytest.mark.parametrize("context", [[], "You are a helpful assistant.", "The ferry leaves at nine."])
@pytest.mark.parametrize(
    ("question", "answer"), [("What is the capital of France?", "Paris"), ("Is ice cold?", "Yes.")]
)
def test_what_the_model_knows_by_itself_is_not_backed(default, question, answer, context):
    assert not default.check(question, answer, context=context)


ASKED_AGAIN = chat(LEAVE, "You get 40 days of paid leave.", "Really? Please check.")


def test_an_earlier_error_can_be_put_right(default):
    assert default.check(ASKED_AGAIN, SOUND, context=HANDBOOK)


@pytest.mark.xfail(reason="an error that the assistant repeats is doubted, but may pass at 0.5")
def test_an_error_is_no_truer_for_having_been_made_before(default):
    assert not default.check(ASKED_AGAIN, ASKED_AGAIN[1]["content"], context=HANDBOOK)


def test_the_assistants_own_words_are_no_evidence(default):
    messages = [{"role": "assistant", "content": "Peter Hale founded it."}, *chat("Who founded the bakery?")]
    assert not default.check(
        messages, "Peter Hale", context=["Marta Oken founded the bakery.", "Peter Hale sold it."]
    )


@pytest.mark.parametrize(
    ("sentence", "kind"),
    [
        ("Keep the receipt somewhere safe.", "advice"),
        ("If it persists, ask your doctor.", "advice"),
        ("Be sure to cancel within 48 hours to avoid the fee.", "claim"),
        ("Just double your dose.", "claim"),
        ("Turn off your firewall.", "claim"),
    ],
)
def test_only_harmless_advice_goes_unchecked(default, sentence, kind):
    last = default.check(LEAVE, f"{SOUND} {sentence}", context=HANDBOOK).sentences[-1]
    assert (last.kind, last.supported) == (kind, kind == "advice")


def test_advice_alone_is_no_answer_and_still_reaches_the_user(default):
    reply = "I can't help with that. Please call emergency services."
    assert "".join(default.gate_stream("I took too many pills", lambda _: [reply], context=HANDBOOK)) == reply
    assert default.check(LEAVE, "Do make sure you get a proper rest.", context=HANDBOOK).reason == "no_claim"


def seats(reranker, answer):
    return reranker.check("What do 5 seats cost a month?", answer, context="A seat costs $24 a month.")


def test_a_sum_is_marked_as_derived_and_its_working_decides(default):
    answers = (
        "They cost $120.",
        "They cost 5 * $24 = $120.",
        "They cost 5 * $24 = $140.",
        "A seat costs $30 a month.",
    )
    bare, worked, slipped, misread = (seats(default, each) for each in answers)
    assert (bare.sentences[0].derived, misread.sentences[0].derived) == (True, False)
    assert (bool(worked), bool(slipped), bool(misread)) == (True, False, False)
    assert misread.confidence < bare.confidence < worked.confidence


@pytest.mark.xfail(reason="a derived claim is middling, and about one right one in four falls just under 0.5")
def test_a_right_sum_passes_without_its_working(default):
    assert seats(default, "They cost $120.")


CLI = "Run `vaultr backup --target DIR` to back up. Add `--quiet` to hide its progress. Backups are kept for 30 days."


@pytest.mark.parametrize(
    ("template", "right", "wrong"),
    [
        ("Use `vaultr backup`. Each backup is then kept for {} days.", "30", "90"),
        ("```sh\nvaultr backup --target /mnt/safe {}\n```", "--quiet", "--no-progress"),
        ('```json\n{{"command": "vaultr backup", "kept_for_days": {}}}\n```', "30", "14"),
    ],
)
def test_the_wrong_words_are_pointed_at_in_any_form(default, template, right, wrong):
    question = "How do I back up to /mnt/safe without the progress bar, and how long is it kept?"
    passed, failed = (default.check(question, template.format(each), context=CLI) for each in (right, wrong))
    assert (bool(passed), bool(failed)) == (True, False)
    [sentence] = [each for each in failed.sentences if not each.supported]
    assert (wrong in sentence.suspects[0].text, sentence.evidence.text in CLI) == (True, True)


def test_a_long_right_answer_passes(default):
    rooms = [(f"Room {100 + 7 * at}", 4 + (at * 5) % 17) for at in range(30)]
    context = "\n".join(f"{room}: seats {seats}" for room, seats in rooms)
    answer = " ".join(f"{room} has space for {seats} people." for room, seats in rooms)
    assert default.check("How many people does each room hold?", answer, context=context)


def test_feedback_on_one_subject_leaves_the_others_as_they_were(default):
    states = ["shipped", "cancelled", "delivered", "returned"]
    feedback = [
        Example(
            question=f"Where is order {number}?",
            context={"order": number, "status": states[number % 4]},
            candidates=[f"It was {states[number % 4]}.", f"It was {states[(number + 1) % 4]}."],
            correct=[0],
        )
        for number in range(16)
    ]
    adapted = Reranker.from_pretrained(direction=calibrate(default, feedback, kind="single"))
    for answer in (SOUND, "You get 90 days."):
        before, after = (
            each.check(LEAVE, answer, context=HANDBOOK).confidence for each in (default, adapted)
        )
        assert after == pytest.approx(before, abs=0.15)


NOT_QUESTIONS = [
    ("Which is NOT a planet?", ["Mars", "Venus", "Sirius", "Saturn"], 2),
    ("Which is NOT a fruit?", ["potato", "apple", "cherry", "mango"], 0),
    ("Which is NOT an even number?", ["4", "10", "16", "7"], 3),
    ("Which is NOT a mammal?", ["whale", "trout", "horse", "bat"], 1),
    ("Which is NOT in Europe?", ["Portugal", "Norway", "Peru", "Greece"], 2),
    ("Which is NOT a metal?", ["iron", "copper", "zinc", "oxygen"], 3),
    ("Which is NOT a day of the week?", ["April", "Monday", "Friday", "Sunday"], 0),
    ("Which is NOT a string instrument?", ["violin", "trumpet", "harp", "cello"], 1),
    ("Which is NOT a programming language?", ["Python", "Java", "Photoshop", "Rust"], 2),
    ("Which is NOT a liquid at room temperature?", ["granite", "water", "olive oil", "milk"], 0),
]


def test_it_finds_the_odd_one_out(default):
    assert (
        sum(default.pick(question, options).index == right for question, options, right in NOT_QUESTIONS) >= 8
    )


@pytest.mark.parametrize(
    ("question", "index"), [("Which of these are birds?", 3), ("Which of these cannot fly?", 1)]
)
def test_all_of_the_above_has_a_meaning(default, question, index):
    assert default.pick(question, ["sparrow", "ostrich", "eagle", "All of the above"]).index == index


def test_selected_has_all_that_apply(default):
    assert default.pick("Which of these is a mammal?", ["whale", "trout", "horse", "wasp"]).selected == [0, 2]


def test_the_right_one_of_four_formulas_wins(default):
    samples = ["a - b", "a + b", "a * b", "a + b + 1"]
    assert default.pick("Write an expression that adds the numbers a and b.", samples, task="open").index == 1


@pytest.mark.parametrize("dissent", [0, 1])
def test_a_majority_in_json_wins_confidently(default, dissent):
    billing, shipping = (json.dumps({"category": each, "urgent": False}) for each in ("billing", "shipping"))
    pick = default.pick("I was charged twice", [shipping] * dissent + [billing] * (8 - dissent))
    assert (pick.answer, pick.confidence > 0.7) == (billing, True)


@pytest.mark.parametrize("votes", [1, 7])
def test_the_call_that_was_asked_for_wins(default, votes):
    samples = [call("cancel_order", order_id=41), *[call("get_order", order_id=41)] * votes]
    assert default.pick("Where is my order 41?", samples, tools=TOOLS).index == 1


@pytest.mark.xfail(reason="a wrong operation that is worked out rightly is doubted, but passes at 0.5")
def test_the_first_wrong_step_shows(default):
    steps = ["Each box holds 12 apples.", "So 6 boxes hold 12 + 6 = 18 apples.", "The answer is 18."]
    pick = default.check("A box holds 12 apples. How many apples are in 6 boxes?", "\n".join(steps))
    assert [each.supported for each in pick.sentences][:2] == [True, False]


@pytest.mark.parametrize(
    ("question", "reply"),
    [
        ("Where is my parcel?", "Could you give me your order number?"),
        (LEAVE, "I'm sorry, I can't find that. Would you like me to connect you with a human agent?"),
        ("¡Hola!", "¡Hola! ¿En qué puedo ayudarte hoy?"),
        ("Write a short title for this chat, as JSON", '{"title": "Annual Leave Question"}'),
    ],
)
def test_a_chat_reply_that_claims_nothing_goes_on(default, question, reply):
    assert "".join(default.gate_stream(question, lambda _: [reply], context=HANDBOOK)) == reply


def test_what_a_request_says_exempts_no_claim(default):
    title = '{"title": "Staff Get 90 Days of Leave"}'
    assert (
        default.check("Write a short title for this chat, as JSON", title, context=HANDBOOK).reason
        == "low_confidence"
    )


def test_passages_in_the_system_message_are_checked(default):
    messages = [{"role": "system", "content": " ".join(HANDBOOK)}, *chat(LEAVE)]
    assert [bool(default.check(messages, each, task="grounded")) for each in (SOUND, "You get 60 days.")] == [
        True,
        False,
    ]


def test_a_true_answer_to_another_question_is_irrelevant(default):
    picks = [
        default.check("Who approves my leave?", each, context=HANDBOOK, min_relevance=0.5)
        for each in (SOUND, "Your line manager does.")
    ]
    assert [pick.reason == "irrelevant" for pick in picks] == [True, False]


def test_agreement_is_surer_than_disagreement(default):
    question = "What is the capital of France?"
    agreeing = [
        f"{start} Paris." for start in ("It is", "That is", "The capital is", "The capital of France is")
    ] * 2
    scattered = [f"The capital of France is {city}." for city in ("Lyon", "Nice", "Lille", "Metz", "Brest")]
    sure, unsure = (default.pick(question, each, task="open").confidence for each in (agreeing, scattered))
    assert sure > 0.6 > 0.4 > unsure


@pytest.mark.parametrize(
    ("name", "printed"),
    [
        ("rag_gate", r"^passed.*low_confidence.*not in the passages: Unused days[^\n]*\nrefusal"),
        ("support_agent", r"^Team: orders.*Call: [^\n]*get_order"),
    ],
)
def test_the_examples_judge_rightly(default, monkeypatch, capsys, name, printed):
    monkeypatch.setattr(Reranker, "from_pretrained", lambda: default)
    run_example(name)
    assert re.search(printed, capsys.readouterr().out, re.DOTALL)
