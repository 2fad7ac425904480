import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from grm_rerank.fit.matching import default_judge

STEPS = "She keeps 16 - 7 = 9 eggs.\nThey sell for 9 * 2 = $18.\n"


def gives_answer(question, candidate, gold):
    return default_judge(None)(question, candidate, [gold])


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
def test_a_candidate_that_gives_the_gold_answer(candidate, gold):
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
        ("June 25, 1997", "26 June 1997"),
    ],
)
def test_a_candidate_that_does_not(candidate, gold):
    assert gives_answer("Why?", candidate, gold) is False


def test_calls_are_judged_whatever_their_order():
    one, other = '{"name": "a", "arguments": {"x": 1, "y": 2}}', '{"name": "b", "arguments": {}}'
    assert gives_answer("Why?", f"[{other}, {one}]", f"[{one}, {other}]")
    assert not gives_answer("Why?", f"[{one}, {other}]", one)


@settings(derandomize=True, deadline=None)
@given(st.integers(-(10**9), 10**9), st.integers(-3, 3))
def test_a_number_gives_only_itself(number, error):
    for candidate in (f"It is {number + error:,}.", f"{STEPS}#### {number + error}.0"):
        assert gives_answer("Why?", candidate, str(number)) is (error == 0)


@settings(derandomize=True, deadline=None)
@given(st.text(max_size=30), st.text(max_size=30), st.text(max_size=30))
def test_any_text_can_be_judged_and_gives_itself(question, candidate, gold):
    assert isinstance(gives_answer(question, candidate, gold), bool)
    assert gives_answer(question, gold, gold) is bool(gold.strip())
