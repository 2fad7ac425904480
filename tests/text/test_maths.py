from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from grm_rerank.text.keys import grouped
from grm_rerank.text.maths import conclusion_of, is_worked_solution

STEPS = "She keeps 16 - 7 = 9 eggs.\nThey sell for 9 * 2 = $18.\n"


def final_value(text, question=""):
    """A tuple, if it concludes with several."""
    conclusion = conclusion_of(text, question)
    return conclusion and (conclusion.values[0] if len(conclusion.values) == 1 else conclusion.values)


def votes(texts, key):
    return grouped("How many are in 6 boxes of 4?", texts, "samples", key)


# The values in a row are equal, and differ from those in every other row.
EQUAL_VALUES = [
    ["1200", "1,200", "1200.0", "$1,200", r"\$1{,}200", r"1,\!200", "1 200", r"1.2 \times 10^3", "1.2e3"],
    ["1/2", "0.5", ".5", "½", r"\frac{1}{2}", r"\dfrac12", r"\frac{2}{4}", "2^{-1}"],
    ["-7", "\u22127", "-$7", "x = -7", "-7.00"],
    ["7", "+7", "7 apples", r"7 \text{ cm}^2", r"7^\circ", r"7\%", "3 + 4 = 7", "7个", r"\sqrt{49}"],
    [r"\frac{1}{3}", "1/3"],
    ["0.333"],
    ["3"],
    ["4"],
    ["5"],
    ["0", "0.0", "-0"],
    [r"4\sqrt{2}", r"\sqrt{32}", "4√2", "4*sqrt(2)", r"\frac{8}{\sqrt2}"],
    [r"4\pi", "4π", r"4\pi \text{ cm}"],
    ["1.5", "1 1/2", r"1\frac{1}{2}"],
    ["2.5 million", "2,500,000", "250万"],
    ["p - q", "-q + p"],
    ["q - p"],
    ["(x+1)^2", "x^2 + 2x + 1", "y = x² + 2x + 1"],
    ["x + y = 5", "x+y=5"],
    [r"\left( 3, \frac{\pi}{2} \right)", r"(3.0,\pi/2)"],
    [r"(\pi/2, 3)"],
    [r"[3, \pi/2)"],
    ["1, 2", "2, 1", "x = 1 or x = 2", r"\{2, 1\}"],
    ["x = 1, y = 2", "y = 2, x = 1"],
    ["x = 2, y = 1"],
    [r"y \le 2", "y ≤ 2", r"2 \geq y", "y <= 2"],
    ["y < 2", "2 > y"],
    ["y > 2"],
    ["02134"],
    ["2134"],
    ["B", r"\textbf{(B)}"],
    ["3:30"],
    ["1/0"],
    ["12345678901234567890"],
    ["12345678901234567891"],
    ["9^9^9^9"],
]


@pytest.mark.parametrize(
    "form", [r"So $\boxed{%s}$.", "#### %s", "A: %s", "The answer is %s.", "La respuesta es %s."]
)
def test_equal_values_merge_and_no_others(form):
    rows = [{final_value(STEPS + form % written) for written in row} for row in EQUAL_VALUES]
    assert [row for row, values in zip(EQUAL_VALUES, rows, strict=True) if len(values) > 1] == []
    assert len(set().union(*rows) - {None}) == len(rows)


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("\\[\n\\boxed{72}\n\\]", 72),
        ("\\boxed{1}\nNo, that is wrong. It is \\boxed{\\frac{2^{3}}{2}}. It goes in \\boxed{}.", 4),
        (r"$\boxed 9$", 9),
        ("$$\n8 \\cdot 9 = 72\n$$", 72),
        ("\\begin{align*}\nx &= 72\n\\end{align*}", 72),
        ("So 6 boxes hold 6 * 12 = 72 apples. #### 72", 72),
        ("It is 4 * 6 = 24 #### 24\nWhat is 5 * 7? 35", 24),
        (r"\boxed{5 \text{ million}}", 5_000_000),
        ("6 * 4 = 24.\nThe answer is **24**.\n\n(Note: this assumes all 6 boxes are full.)", 24),
        (
            "6 * 4 = 24. The answer is 24.Human: Lin has 9 pears and eats 2. How many are left?\n9 - 2 = 7.",
            24,
        ),
        ("#### Step 1\nAdd 2.\n#### 2. Finish\nThat makes 5.", 5),
        ("**Final Answer:**\n\n18 dollars", 18),
        ("### Final Answer\nShe makes **$18** in 1 day.", 18),
        ("The answer is 5. No, the answer is 6, because 2 * 3 = 6. I hope it is correct.", 6),
        (r"Therefore, the area is $\frac{1}{3}$ square units.", Fraction(1, 3)),
        (r"Therefore, the area is \frac{1}{3} square units.", Fraction(1, 3)),
        ("So the temperature is \u22127 degrees.", -7),
        (STEPS + "She makes $18 from her eggs.\n\nLet me know if you need more!", 18),
        ("In all 2+1=<<2+1=3>>3 bolts for a robe", 3),
        ("So 120 - 80 = 40 girls are not scouts.", 40),
        ("所以答案是18元。", 18),
        ("所以她一共赚了18元。", 18),
        ("Die Antwort lautet 18.", 18),
        ("Die Antwort lautet 2,5 Meter.", Fraction(5, 2)),
        ("The answer is (B) 42.", "b"),
        ("A: 1\nB: 2\nThe correct option is B", "b"),
        ("B) Paris", "b"),
        ("Answer: B. Paris", "b"),
        (r"So \boxed{\text{Evelyn}}.", "evelyn"),
        ("", None),
        ("$$\n\\]", None),
        (r"So \boxed{\frac{1}{", None),
    ],
)
def test_where_the_final_value_is_found(text, value):
    assert final_value(text) == value


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("The answer is 6, not 5.", 5),
        ("The answer is 5 or 6.", 5),
        ("The answer is 5 or 6 apples.", 6),
        ("The answer is E. coli.", "e"),
        ("The answer is C. S. Lewis.", "c"),
        ("The answer is A Clockwork Orange.", "a"),
        (r"So the side is 4\sqrt{2} long.", 4),
        (r"So the side is 4\sqrt{2} long.", 2),
    ],
)
def test_values_that_a_text_does_not_give(text, value):
    assert final_value(text) != value


@pytest.mark.parametrize(
    ("text", "worked"),
    [
        (STEPS, True),
        ("Half of 4 is 2, and 1 more is 3.\nA: 3", True),
        ("She sells 9 * 2 = 18. So she makes $18.", True),
        ("Both roots are real.\nThe final answer is $\\boxed{2}$", True),
        ("Subtract: 2x + 3 - 3 = 8.\nSo x = 4.", True),
        ("18", False),
        (r"\boxed{18}", False),
        ("The answer is 18.", False),
        ("The war of 1914-1918 ended on 11/11.\nAbout 20 million died.", False),
        ("Einstein wrote E = mc^2 in 1905. It is famous.", False),
        ("Step 1: Boil 2 eggs.\nStep 2: Wait 5 minutes.", False),
        ("def f(x):\n    y = x + 1\n    z = y * 2\n    n = 0\n    return z", False),
    ],
)
def test_worked_solutions_are_recognised(text, worked):
    assert is_worked_solution(text) is worked


def test_it_works_outside_the_main_thread():
    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(final_value, ["9^9^9^9", "2^10"])) == ["9^9^9^9", 1024]


@settings(derandomize=True, deadline=None)
@given(st.integers(-(10**15), 10**15), st.integers(1, 10**6))
def test_numbers_are_read_exactly(top, bottom):
    assert final_value(f"That leaves {top:,} in all.") == final_value(f"#### {top}.00") == top
    assert final_value(rf"\boxed{{\frac{{{top}}}{{{bottom}}}}}") == Fraction(top, bottom)


@settings(derandomize=True, deadline=None, max_examples=300)
@given(
    st.lists(st.sampled_from([*"019.,-^/=(){}[]$ x\n。²٣", r"\frac", r"\sqrt", r"\boxed", "A:", "e999"])).map(
        "".join
    )
    | st.text()
)
def test_any_text_can_be_read(text):
    hash(final_value(text))
    is_worked_solution(text)


@pytest.mark.parametrize(
    ("text", "question", "value"),
    [
        ("So the total is $18 for the 2 tickets.", "What do 2 tickets cost?", 18),
        ("So the total is $18 for the 2 tickets.", "", (18, 2)),
        ("She needs 18 apples for the 2 pies.", "How many apples do 2 pies take?", 18),
        ("4 * 6 = 24\n#### 24\n\nQuestion: What is 5 * 7?\n5 * 7 = \\boxed{35}\n#### 35", "", 24),
        (r"\boxed{\text{The answer is 24}}", "", 24),
        ("So it is 24.\n¡Espero que te sirva!", "", 24),
    ],
)
def test_the_result_is_told_from_the_numbers_around_it(text, question, value):
    assert final_value(text, question) == value


@pytest.mark.parametrize("key", ["auto", "math"])
@pytest.mark.parametrize(
    "endings",
    [
        ("She has 18 apples in 2 bags.", "She has 16 apples in 2 bags."),
        ("So she buys 4 shirts for $18.", "So she buys 3 shirts for $18."),
        ("So the dose is 500 mg.", "So the dose is 500 g."),
        (r"\boxed{500 \text{ mg}}", r"\boxed{500\text{ g}}"),
        (r"$\boxed{500}$ mg.", r"$\boxed{500}$ g."),
        ("#### 5 Mb", "#### 5 mb"),
        (r"\boxed{\text{Mg}}", r"\boxed{\text{mg}}"),
        ("It costs $30.", "It costs €30."),
        ("He made a profit of $30.", "He made a loss of $30."),
        ("Er macht 30 Euro Gewinn.", "Er macht 30 Euro Verlust."),
        ("Profit: $30", "Loss: $30"),
        ("So x > 3", "So x < 3", r"\boxed{3}"),
        ("Yes, $60 is within budget", "No, $60 is over budget"),
        ("Yes, she can. It is $60.", "No, she cannot. It is $60."),
        ("The answer is 5.", "The answer is not 5."),
        ("So she buys 4 shirts.\nThey cost $20.", "So she buys 3 shirts.\nThey cost $20."),
        ("She buys 4 shirts, as 4 * 5 = 20.", "She buys 3 shirts, as 4 * 5 = 20."),
        ("The answer is 24.\nCheck: 24 / 4 = 6.", "The answer is 30.\nCheck: 30 / 5 = 6."),
        ("It takes 20 minutes from A to B.", "It takes 35 minutes from A to B."),
        ("So the dose is 500 mg.", "He should take 500 g daily."),
        ("500 mg", "500 mg/kg"),
        ("3 shirts.", "At least 3 shirts."),
        ("So the area (A) is 78.5 cm².", "So the area (A) is 31.4 cm²."),
        ("**Final Answer:**\n- x = 6\n- y = 4", "**Final Answer:**\n- x = 14\n- y = 4"),
        ("$$x = 2$$\n$$x = 3$$", "$$x = -2$$\n$$x = 3$$"),
        ("x = 9\n\nCheck: 2(9) + 6 = 24 ✓", "x = 15\n\nCheck: 2(15) - 6 = 24 ✓"),
        tuple(
            f"- Number of hens: $\\boxed{{{hens}}}$\n- Number of rabbits: $\\boxed{{12}}$"
            for hens in (23, 20)
        ),
        (r"He makes a profit of $\boxed{30}$ dollars.", r"So he makes a loss of $\boxed{30}$ dollars."),
        (r"He makes a profit of $\boxed{30}$.", r"He makes a loss of $\boxed{30}$."),
        (r"So x > \boxed{3}", r"x < \boxed{3}"),
        (r"\boxed{2} million", r"\boxed{2} billion"),
        (r"\boxed{20 \text{ cm}^2}", r"\boxed{20 \text{ cm}^3}"),
        (r"\boxed{1}, \boxed{2}, \boxed{3}", r"\boxed{7}, \boxed{2}, \boxed{3}"),
    ],
)
def test_when_in_doubt_conclusions_stay_apart(endings, key):
    assert len(votes([STEPS + each for each in endings], key)) == len(endings)


@pytest.mark.parametrize("key", ["auto", "math"])
@pytest.mark.parametrize(
    "endings",
    [
        (r"\boxed{y \le 2}", r"\boxed{y ≤ 2}", r"\boxed{2 \geq y}"),
        (r"\boxed{\text{The total is 90}}", r"\boxed{90}"),
        (
            r"So she makes \boxed{18} dollars a day.",
            r"Her income is \boxed{18} dollars.",
            r"It is \boxed{18}.",
        ),
        (
            "#### 18",
            r"So the answer is $\boxed{18}$.",
            "A: 18.0",
            "She makes $18.",
            "So she makes $18.",
        ),
    ],
)
def test_one_that_only_says_less_is_the_same(endings, key):
    assert len(votes([STEPS + each for each in endings], key)) == 1


@pytest.mark.parametrize("key", ["auto", "math"])
def test_a_verdict_that_comes_first_counts(key):
    openings = ("**Yes**, she can afford it.", "**No**, she cannot afford it.")
    assert len(votes([f"{each}\n\n{STEPS}The total is $18." for each in openings], key)) == 2


def test_a_bare_value_joins_the_commonest_wording_and_decides_no_tie():
    profit, loss, bare = (STEPS + each for each in ("A profit of $30.", "A loss of $30.", "#### 30"))
    assert votes([profit, loss, bare], "auto") == [[0], [1], [2]]
    assert votes([profit, loss, loss, bare], "auto") == [[0], [1, 2, 3]]


def test_only_the_math_key_merges_other_words_for_one_value():
    texts = [
        STEPS + each for each in ("So she makes $18 a day.", "The answer is 18.", "Sie verdient 18 Dollar.")
    ]
    assert [len(votes(texts, key)) for key in ("auto", "math")] == [3, 1]


@pytest.mark.parametrize(
    "more",
    [
        "Question: Lin has 9 pears and eats 2. …\nThe answer is 7.",
        "Frage: Lin hat 9 Birnen und isst 2. Wie viele bleiben?\n9 - 2 = 7. Die Antwort ist 7.",
        "问题\uff1a小林有9个梨。吃了2个。还剩几个\uff1f\n答案是7。",
        "Lin has 9 pears and eats 2. How many are left?\n\\boxed{7}",
        "### Problem 2\nLin has 9 pears and eats 4. How many are left?\n9 - 4 = 5",
        "Q: What is the capital of Peru?\nA: Lima",
        "Q: Lin has 9 pears and",
        "Question: If x + 2 = 9, what is x?\nThe answer is 7.",
        "Question:\nLin has 9 pears.\nShe eats 2.\nHow many are left?\nThe answer is 7.",
    ],
)
def test_a_sample_that_runs_on_into_a_question_of_its_own_has_answered(more):
    assert final_value(f"6 * 4 = 24. The answer is 24.\n\n{more}", "How many are in 6 boxes of 4?") == 24


@pytest.mark.parametrize(
    "step",
    [
        "How many are left when 5 go?",
        "Question: how many are left?",
        "Note: 1 dozen is 12 pens.",
        "Step 2: What remains after 5 go?",
    ],
)
def test_a_step_that_asks_or_has_a_label_is_no_new_question(step):
    assert final_value(f"Step 1: 6 * 4 = 24.\n\n{step}\n24 - 5 = 19", "6 boxes of 4, less 5?") == 19


@given(
    st.lists(st.sampled_from(["#### 30", "A profit of $30.", "A loss of $30.", "So 31."]), min_size=1),
    st.randoms(),
)
def test_the_order_of_the_samples_changes_no_vote(endings, rng):
    def answers(key):
        groups = votes([STEPS + each for each in endings], key)
        return {frozenset(endings[index] for index in group) for group in groups}

    before = answers("auto"), answers("math")
    rng.shuffle(endings)
    assert (answers("auto"), answers("math")) == before


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("Answer: 24\n\nQuestion: Lin has 9 pears and eats 2. How many are left?\nAnswer: 7", 24),
        ("6 * 4 = 24. The answer is 24. Question: Lin has 9 pears. How many? The answer is 9.", 24),
        ("He works 8 hours.\nNote: a year has 52 weeks of 5 days.\n52 * 40 = 2080\n\\boxed{2080}", 2080),
        ("6 * 12 = 70.\nWait, is that right? 6 times 12 is 72.\n72 - 5 = 67\n\\boxed{67}", 67),
        ("6 * 12 = 70.\nCorrection: 6 times 12 makes 72.\n72 - 5 = 67\n\\boxed{67}", 67),
    ],
)
def test_only_what_follows_an_answer_is_a_new_problem(text, value):
    assert final_value(text, "6 boxes of 12, less 5?") == value
