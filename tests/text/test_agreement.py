import random
import time

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from grm_rerank.text.agreement import same_answers, support

CAPITAL = "What is the capital of France?"
STEPS = "She keeps 16 - 7 = 9 eggs.\nThey sell for 9 * 2 = $18.\n"

# A question, and its answers as they should be grouped.
CASES = [
    (
        CAPITAL,
        [
            [
                "Paris.",
                "It's Paris",
                "paris",
                "The capital of France is Paris, on the Seine",
                "Sure! I think it's **Paris** [1]. Lyon is smaller.",
                "Not Lyon but Paris.",
                "It is Paris, not Lyon.",
                "I'm not sure, but probably Paris.",
                "Some say Lyon. The answer is Paris.",
            ],
            ["The capital of France is Lyon", "Lyon, which is south of Paris", "Lyon, on the Seine"],
            ["It is not Paris.", "Paris isn't the capital of France."],
            ["Paris or Lyon", "Either Lyon or Paris.", "Paris, or maybe Lyon"],
            ["Paris, Nice or Lyon"],
        ],
    ),
    (
        "Who wrote On the Origin of Species?",
        [
            ["Charles Darwin", "Darwin", "It was written by the naturalist Charles Darwin in 1859."],
            ["Erasmus Darwin"],
            ["It was written by the naturalist Alfred Wallace in 1859."],
        ],
    ),
    ("Who starred in it?", [["Christopher Lee"], ["Christian Lee"]]),
    ("Which state is it?", [["Virginia"], ["West Virginia"]]),
    ("Which gulf is it?", [["The Gulf of Mexico"], ["The Gulf of Aden"]]),
    ("Which vitamin is retinol?", [["Vitamin A", "A", "Retinol is vitamin A."], ["Vitamin C"]]),
    (
        "What was Nikica?",
        [["A hippo.", "Nikica was a hippo from Africa."], ["Nikica was a lion from Africa."]],
    ),
    ("What colours are on the flag?", [["Red and white", "white and red"], ["Red and green"]]),
    ("Which planet has no moon and is hottest?", [["Venus", "Venus has no moon."], ["Mercury has no moon."]]),
    (
        "How many legs has a spider?",
        [
            ["8", "Eight.", "A typical spider has 8 legs."],
            ["Six", "A typical spider has 6 legs."],
            ["6 or 8"],
        ],
    ),
    ("How cold was it?", [["-7", "It was \u22127 degrees."], ["7", "It was 7 degrees."]]),
    ("How far is it?", [["5 km", "About five kilometres."], ["5 miles"], ["5 million km", "5,000,000 km"]]),
    ("When did he return?", [["March 19, 1995", "On 19 March 1995.", "In 1995."], ["March 18, 1995"]]),
    (
        "What is the side?",
        [
            ["0.5", "1/2", r"It is $\frac{1}{2}$.", "1 - 0.5 = 0.5"],
            [r"The side is 4\sqrt{2}.", r"\sqrt{32}"],
            ["4"],
            ["1"],
        ],
    ),
    (
        "Is Paris in France?",
        [
            [
                "Yes.",
                "Yes, it is not in Spain.",
                "Paris is in France.",
                "That's correct.",
                "The answer is yes",
            ],
            ["No", "No, it is in Texas.", "Paris is not in France.", "It isn't."],
            ["Yes and no."],
        ],
    ),
    ("Can you name the capital of France?", [["Yes, Paris.", "Paris"], ["Yes, Lyon."]]),
    (
        "Which is larger, Mars or Venus?",
        [
            [
                "Venus",
                "Venus is larger than Mars.",
                "Mars is smaller than Venus.",
                "Of Mars and Venus, the larger planet is Venus.",
                "Not Mars.",
            ],
            ["Mars.", "Mars is larger than Venus, at 6,779 km."],
            ["Mars or Venus"],
        ],
    ),
    (
        "Is the sun a star or a planet?",
        [["A star.", "The sun is a star, not a planet."], ["It is a planet."]],
    ),
    ("Which king or queen built it?", [["The king who built it was Henry."], ["The king was George."]]),
    (
        "Which is the capital?\nA) Paris\nB) Lyon",
        [["A", "Paris", "The answer is (A)."], ["B) Lyon", "It is Lyon."]],
    ),
    (
        "Was ist die Hauptstadt von Frankreich?",
        [
            ["Paris", "Die Hauptstadt von Frankreich ist Paris, an der Seine."],
            ["Die Hauptstadt von Frankreich ist Lyon."],
            ["Es ist nicht Paris."],
            ["Paris oder Lyon"],
        ],
    ),
    (
        "Liegt Paris in Frankreich?",
        [["Ja.", "Paris liegt in Frankreich."], ["Nein", "Paris liegt nicht dort."]],
    ),
    (
        "法国的首都是哪里\uff1f",
        [
            ["巴黎", "法国的首都是巴黎\uff0c位于塞纳河畔。", "答案是巴黎。", "我认为是巴黎"],
            ["法国的首都是里昂。"],
            ["不是巴黎。"],
            ["巴黎或里昂"],
        ],
    ),
    ("中国最长的河是什么\uff1f", [["长江", "中国最长的河是长江。"], ["珠江"]]),
    ("蜘蛛有几条腿\uff1f", [["八条", "蜘蛛有8条腿。"], ["蜘蛛有六条腿。"]]),
    ("巴黎在法国吗\uff1f", [["是的。", "巴黎在法国。"], ["不是", "巴黎不在法国。"]]),
    ("哪个更大\uff0c火星还是金星\uff1f", [["金星", "金星比火星更大。"], ["火星更大。"]]),
    (
        "Janet has 16 eggs, eats 7 and sells the rest at $2. How much does she make?",
        [
            [STEPS + "A: 18", STEPS + "\\[\n\\boxed{18.0}\n\\]", "$18", "From 9 eggs she makes $18."],
            [STEPS + "A: 9", STEPS + "\\[\n\\boxed{9}\n\\]"],
            [STEPS + "#### -18"],
        ],
    ),
    ("Who is fastest?", [[STEPS + r"\boxed{\text{Mary Ann}}", "Mary Ann"], [STEPS + r"\boxed{Carla}"]]),
    ("", [["👍"], ["👎"], ["The Who"], ["C++"], ["C#"]]),
]
POOL = [text for _, groups in CASES for group in groups for text in group]
QUESTIONS = st.sampled_from([question for question, _ in CASES]) | st.text(max_size=30)
TEXTS = st.lists(st.sampled_from(POOL) | st.text(max_size=20), max_size=8)


def grouped(question, texts):
    return sorted(sorted(texts[index] for index in group) for group in same_answers(question, texts))


@pytest.mark.parametrize(("question", "groups"), CASES, ids=range(len(CASES)))
def test_answers_are_grouped_by_what_they_say(question, groups):
    assert grouped(question, [text for group in groups for text in group]) == sorted(map(sorted, groups))


@pytest.mark.parametrize("bridge", ["Paris or Lyon", "Paris and Lyon", "Paris, Lyon", "Paris/Lyon"])
@pytest.mark.parametrize("copies", [1, 5])
def test_no_answer_chains_two_others(bridge, copies):
    groups = same_answers(CAPITAL, ["Paris", "Lyon", *[bridge] * copies])
    assert groups[0][0] == 0
    assert 1 not in groups[0]


def test_a_vague_answer_joins_the_larger_group():
    texts = ["Erasmus Darwin", "Darwin", "Charles Darwin", "Charles Darwin"]
    assert same_answers("Who wrote it?", texts) == [[0], [1, 2, 3]]


def test_support_is_for_what_an_answer_adds_to_the_question():
    texts = [
        "Paris",
        "The capital of France is Paris, on the Seine.",
        "The capital of France is Lyon.",
        "Not Paris",
    ]
    matrix = support(CAPITAL, texts)
    assert matrix[0].tolist() == [1, 1, 0, 0]
    assert 0.5 < matrix[1, 0] < 1
    assert matrix[1, 2] == matrix[2, 1] == 0


def test_a_hedge_does_not_win_by_covering_every_answer():
    assert support(CAPITAL, ["Paris or Lyon", "Paris", "Paris", "Lyon"]).mean(axis=0).argmax() == 1


def test_a_thousand_answers_are_quick():
    choose = random.Random(0).choices
    vocabulary = ["".join(choose("abcdefghijklmnop", k=6)) for _ in range(3000)] + [
        "the",
        "of",
        "is,",
        "It.",
    ] * 300
    texts = [" ".join(choose(vocabulary, k=50)) for _ in range(1000)]
    start = time.process_time()
    same_answers(CAPITAL, texts)
    support(CAPITAL, texts)
    assert time.process_time() - start < 6


@settings(derandomize=True, deadline=None)
@given(QUESTIONS, TEXTS, st.randoms())
def test_the_groups_are_a_partition_that_ignores_order(question, texts, randomness):
    groups = same_answers(question, texts)
    assert sorted(index for group in groups for index in group) == list(range(len(texts)))
    assert groups == sorted(map(sorted, groups))
    assert grouped(question, randomness.sample(texts, len(texts))) == grouped(question, texts)


@settings(derandomize=True, deadline=None)
@given(QUESTIONS, TEXTS)
def test_support_is_a_share_that_ignores_order(question, texts):
    matrix = support(question, texts)
    assert matrix.shape == (len(texts), len(texts))
    assert ((matrix >= 0) & (matrix <= 1)).all()
    np.testing.assert_allclose(support(question, texts[::-1])[::-1, ::-1], matrix)


@pytest.mark.parametrize(
    "opener",
    [
        "Great question! ",
        "That\u2019s an interesting one. ",
        "Hmm, let me think... ",
        "I'd be happy to help you with that! ",
        "After some thought, ",
        "If I remember correctly, ",
        "To the best of my knowledge, ",
        "Gute Frage! ",
        "好问题\uff01",
    ],
)
def test_answers_that_open_alike_do_not_agree_for_that(opener):
    texts = [f"{opener}It is Paris.", f"{opener}It is Lyon.", "Paris"]
    assert same_answers("What is the capital of France?", texts) == [[0, 2], [1]]
    assert same_answers("Is ice cold?", [f"{opener}Yes.", f"{opener}No.", "Yes"]) == [[0, 2], [1]]


def test_an_answer_that_looks_like_an_opener_is_kept():
    assert same_answers("Which song was her first hit?", ["Hello.", "Hello, by Adele", "Skyfall"]) == [
        [0, 1],
        [2],
    ]
