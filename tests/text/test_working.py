import random

import pytest

from grm_rerank.text.working import sums_in

RIGHT = [
    "240 × 26p = £62.40",
    "That comes to 5 users × $24 = **$120** a month.",
    "$5 per user per month x 12 = $60",
    "(43 + 118)/2 = 80.5 thousand",
    "44.1-56.7 = -12.6 million",
    "The fall is 56.7 − 44.1 = −12.6.",
    "114/15,824 = 0.72%",
    "(4,781-4,707)/4,707 = 1.57%",
    "21.0% - 19.5% = 1.5%",
    "$80 × 15% = $12",
    "100 / 3 = 33.33",
    "100 / 3 = 34 coaches",
    "1,234 × 12 ≈ 15,000",
    "1.200,50 € + 99,50 € = 1.300 €",
    "1 200 + 300 = 1 500",
    "1,20,000 + 30,000 = 1,50,000",
    "2 × 500 mg = 1 g",
    "90 × 2 = 3 hours",
    "It is $130 (5 × $24 + $10 = $130).",
    "5 × 24 = 120 + 10 = 130",
    r"$5 \times 24 = 120$",
    "-5,637-(-3,990) = -1,647",
    "100 × (1 + 20%) = 120",
    "1. 5 × 24 = 120",
    "- 420 + 540 = 960.",
]
WRONG = {
    "240 × 26p = £64.40": "£64.40",
    "That comes to 5 users × $24 = **$140** a month.": "$140",
    "It is 2.07 (2,664/909 = 2.07).": "2.07",
    "* $90,831+$97,948 = 133,345 thousand": "133,345",
    "5 × $24 = $1,200": "$1,200",
    "5 × $24 = $100": "$100",
    "12 + 30 = 420": "420",
    "(43 + 118)/2 = 85.5 thousand": "85.5",
    "44.1-56.7 = -13.6 million": "-13.6",
    "114/15,824 = 0.79%": "0.79%",
    "12,340 + 1,005 = 13,355": "13,355",
    "3 days + 4 days = 8 days": "8",
    "Das macht 3 × 12,50 € = 39,50 €.": "39,50 €",
    "5 × 24 = 120 + 10 = 140": "140",
    "1,234 × 12 ≈ 19,000": "19,000",
    "- Total: $24 base + $5 fee = $31": "$31",
}
NO_VERDICT = [
    "1 inch = 2.54 cm",
    "1 h + 30 min = 90 min",
    "$50 + 20% VAT = $60",
    "100 + 20% = 120",
    "$1.2 million − $300,000 = $900,000",
    "100 × $5 = €460",
    "10 March + 30 days = 9 April",
    "9:00 + 90 = 10:30",
    "x + 2 + 3 = 10",
    "20% of 50 + 10 = 20",
    "2^3 + 1 = 9",
    r"\(\$1{,}200 \times 12 = \$14{,}400\)",
    r"12 \times 250 = 3\,000",
    "100(1 + 0.05) = 105",
    "sqrt(9 + 16) = 5",
    "min(30, 20 + 15) = 30",
    "3 nights @ $100 + $50 = $350",
    "2x $20 + $10 = $50",
    "12 : 4 × 2 = 6",
    "1’200 + 300 = 1’500",
    "1 + 2 + … + 99 + 100 = 5050",
    "$1,000–$4,999 = 5% discount",
    "Ages 5 - 12 = $10",
    "(Total of 2019 + 2018)/2 = 1,300",
    "FY 2022/23 = 14%",
    "Step 2 - 5 × 24 = 120",
    "$47 × 3 ≈ $150",
    "0.33 × 300 = 100",
    "2 × 1½ = 3",
    "2π × 5 × 2 = 62.8",
    "3 (4 + 5) = 27",
    "Total – 5 + 3 = 2",
    "√9 + 1 = 4",
    "Scores of 1-5 = 10 points",
    "1/2 cup = 120 ml",
    "(598) + 268 = (330)",
    "Run `x = 2 + 2 = 5`.",
    "5 / 0 = 1",
    "3 + 4 = 2 * x",
]


@pytest.mark.parametrize("text", RIGHT)
def test_a_sum_that_comes_out_is_right(text):
    assert {each.is_right for each in sums_in(text)} == {True}


@pytest.mark.parametrize(("text", "result"), WRONG.items())
def test_a_slip_is_found_at_its_result(text, result):
    assert [text[each.result : each.end] for each in sums_in(text) if not each.is_right] == [result]


@pytest.mark.parametrize("text", NO_VERDICT)
def test_what_may_be_read_otherwise_is_never_wrong(text):
    assert all(each.is_right for each in sums_in(text))


def test_random_sums_are_right_just_when_they_come_out():
    rng = random.Random(0)
    for _ in range(300):
        a, b, c = (rng.randint(2, 999) for _ in range(3))
        for total in (a * b + c, a * b + c + rng.choice([-1, 1]) * (1 + a * b // 50)):
            [found] = sums_in(f"In all, {a} × ${b} + ${c} = ${total:,}.")
            assert found.is_right == (total == a * b + c)


def test_any_mix_of_signs_can_be_read():
    rng = random.Random(0)
    pieces = [*"0123456789 ,.=≈+-*/()%$€x", " = ", "9" * 400, " kg", "{}", "**"]
    for _ in range(3000):
        text = "".join(rng.choices(pieces, k=rng.randint(1, 25)))
        assert all(0 <= each.start <= each.result < each.end <= len(text) for each in sums_in(text))
