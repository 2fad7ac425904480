import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from grm_rerank.fit.labelling import by_form, default_judge

STEPS = "She keeps 16 - 7 = 9 eggs.\nThey sell for 9 * 2 = $18.\n"


@pytest.fixture(scope="module")
def gives_answer(tiny_reranker):
    """With a model that cannot read, so that the words decide. test_judgement.py has one that can."""
    judge = default_judge(tiny_reranker.pipeline.reader, None)
    return lambda question, candidate, gold: judge(question, candidate, [gold])


@pytest.mark.parametrize(
    ("candidate", "gold"),
    [
        ("It was the Beatles!", "The Beatles"),
        ("CAFE", "café"),
        ("1,000", "1000"),
        ("A", "a"),
        ("The answer is A.", "A"),
        ("A well-known poet", "well known"),
        ("答案是巴黎", "巴黎"),
        ("It is 3.", "3"),
        ("29.00", "29"),
        ("It is \u22127.", "-7"),
        ("It is 0.5", r"\frac{1}{2}"),
        (r"It is $\sqrt{32}$.", r"4\sqrt{2}"),
        (r"\boxed{-q + p}", "p - q"),
        (STEPS + "A: 18", "18"),
        (STEPS + "A: 18", "18 dollars"),
        (STEPS + r"\boxed{\text{Evelyn}}", r"\text{Evelyn}"),
        ("18", STEPS + "#### 18"),
        ("She makes $18 a day.", STEPS + "#### 18"),
        ("It is not Lyon but Paris.", "Paris"),
        ("It is never let me go.", "Never Let Me Go"),
        ("The film is No Country for Old Men.", "no country for old men"),
        ("The band is The Who.", "The Who"),
        ("It was Oh! What a Lovely War.", "Oh! What a Lovely War"),
        ("It is 🌍", "🌍"),
    ],
)
def test_a_candidate_that_gives_the_gold_answer(gives_answer, candidate, gold):
    assert gives_answer("Why?", candidate, gold) is True


@pytest.mark.parametrize(
    ("candidate", "gold"),
    [
        ("Parisian", "Paris"),
        ("3.5", "3"),
        ("-3", "3"),
        ("3/4", "3"),
        ("\u22127", "7"),
        (".5", "5"),
        (r"\frac{1}{3}", "3"),
        (r"It is \frac{1}{3} of them.", "3"),
        (r"4\sqrt{2}", "4"),
        (r"It is 4 \sqrt{2} long.", "4"),
        ("4", r"4\sqrt{2}"),
        ("3 million", "3"),
        ("3 + 4 = 7", "3"),
        ("It ended 2-3.", "3-2"),
        ("Vitamin C", "Vitamin A"),
        ("Vitamin C is a vitamin.", "Vitamin A"),
        ("C#", "C++"),
        ("anything", ""),
        ("", "anything"),
        (STEPS + "A: 18", "9"),
        (STEPS, "9"),
        ("9", STEPS + "#### 18"),
        ("黎巴嫩", "巴黎"),
        ("5 or 6", "5"),
        ("Erasmus Darwin", "Charles Darwin"),
        ("York", "New York"),
        ("It is a cat", "A"),
        ("June 25, 1997", "26 June 1997"),
    ],
)
def test_a_candidate_that_does_not(gives_answer, candidate, gold):
    assert gives_answer("Why?", candidate, gold) is False


def test_calls_are_judged_whatever_their_order(gives_answer):
    one, other = '{"name": "a", "arguments": {"x": 1, "y": 2}}', '{"name": "b", "arguments": {}}'
    assert gives_answer("Why?", f"[{other}, {one}]", f"[{one}, {other}]")
    assert not gives_answer("Why?", f"[{one}, {other}]", one)


@settings(derandomize=True, deadline=None)
@given(st.integers(-(10**9), 10**9), st.integers(-3, 3))
def test_a_number_gives_only_itself(gives_answer, number, error):
    for candidate in (f"It is {number + error:,}.", f"{STEPS}#### {number + error}.0"):
        assert gives_answer("Why?", candidate, str(number)) is (error == 0)


@settings(derandomize=True, deadline=None)
@given(st.text(max_size=30), st.text(max_size=30), st.text(max_size=30))
def test_any_text_can_be_judged_and_gives_itself(gives_answer, question, candidate, gold):
    assert isinstance(gives_answer(question, candidate, gold), bool)
    assert gives_answer(question, gold, gold) is bool(gold.strip())


@pytest.mark.parametrize(
    ("candidate", "gold", "verdict"),
    [
        ("**paris**.", "Paris", True),
        (STEPS + "A: 18", "18", True),
        (STEPS + "A: 18", "9", False),
        ("It is not Paris, it is Lyon.", "Paris", None),
        ("It is not 18.", "18", None),
        ("Eighteen", "18", None),
        ("No idea", "no", None),
    ],
)
def test_form_settles_only_what_takes_no_reading(candidate, gold, verdict):
    assert by_form("Why?", candidate, gold) is verdict
