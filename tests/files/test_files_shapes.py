"""Each shape of a labelled row, given in memory so that no format is in the way."""

import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from grm_rerank.errors import InputError
from grm_rerank.files.examples import load_examples
from grm_rerank.records.queries import Example

CITIES = ["Lyon", "Paris", "Nice"]


def keys(*answers, options=CITIES, **settings):
    rows = [{"question": "Capital?", "options": options, "answer": answer} for answer in answers]
    return [example.correct for example in load_examples(rows, **settings)]


@pytest.mark.parametrize(
    "row",
    [
        {"candidates": CITIES, "correct": [1]},
        {"candidates": CITIES, "correct": [1], "answer": "Paris"},
        {"candidates": CITIES, "correct": [False, True, False]},
        {"candidates": np.array(CITIES), "correct": np.array([1])},
        {"choices": CITIES, "labels": [0, 1, 0]},
        {"choices": {"text": CITIES, "label": ["A", "B", "C"]}, "answerKey": "B"},
        {"choices": {"text": CITIES, "label": ["1", "2", "3"]}, "answerKey": "2"},
        {"choices": {"A": "Lyon", "B": "Paris", "C": "Nice", "D": None}, "answer": "B"},
        {"choices": [{"text": city, "correct": city == "Paris"} for city in CITIES]},
        {
            "question": {"stem": "Capital?", "choices": [{"text": c, "label": c[0]} for c in CITIES]},
            "key": "P",
        },
        {"mc1_targets": {"Lyon": 0, "Paris": 1, "Nice": 0}, "mc2_targets": {"Rome": 1}},
        {"mc1_targets": {"choices": CITIES, "labels": [0, 1, 0]}},
        {"A": "Lyon", "B": "Paris", "C": "Nice", "D": "", "answer": "b"},
        {"Option C": "Nice", "Option A": "Lyon", "Option B": "Paris", "Correct Answer": "Paris"},
        {"choice_1": "Lyon", "choice_2": "Paris", "choice_3": "Nice", "answer": 2},
        {"choice_1": "Lyon", "choice_2": "Paris", "choice_3": "Nice", "answer": "B"},
        {"options": '["Lyon", "Paris", "Nice"]', "correct": "[1]"},
        {"options": "['Lyon', 'Paris', 'Nice']", "answer": "B"},
        {"options": "['Lyon' 'Paris'\n 'Nice']", "answer": "B"},
        {"options": "Lyon | Paris | Nice", "answer": "B"},
        {"options": "Lyon; Paris; Nice", "answer": "B"},
        {"options": "Lyon\nParis\nNice", "answer": "B"},
    ],
)
def test_ways_to_list_options(row):
    assert load_examples([{"question": "Capital?"} | row]) == [
        Example(question="Capital?", candidates=CITIES, correct=[1])
    ]


@pytest.mark.parametrize("answer", ["B", "b", "(B)", "B.", "Option B", "Paris", " paris ", "B) Paris", ["B"]])
def test_ways_to_name_an_option(answer):
    assert keys(answer) == [[1]]


def test_an_answer_may_name_several_options():
    assert keys("A, C", "B") == [[0, 2], [1]]
    assert keys("1,3", index_base=1) == [[0, 2]]


def test_one_row_settles_how_all_are_counted():
    assert keys(1, 2, 0) == [[1], [2], [0]]
    assert keys("1", 2.0, 3) == [[0], [1], [2]]


def test_open_counting_names_the_option_that_settles_it():
    with pytest.raises(InputError, match=r"row 1: .*index_base=0 / --index-base 0, or index_base=1"):
        keys(1, 2)
    assert keys(1, 2, index_base=0) == [[1], [2]]
    assert keys(1, 2, index_base=1) == [[0], [1]]


def test_counting_that_contradicts_itself_or_the_option_is_refused():
    with pytest.raises(InputError, match=r"row 3: the answer 3 is counted from 1, but those above it"):
        keys(1, 0, 3)
    with pytest.raises(InputError, match=r"row 2: the answer 3 names none .*counted from 0"):
        keys(1, 3, index_base=0)
    with pytest.raises(InputError, match="must be 0 or 1"):
        keys(1, index_base=2)


def test_a_number_may_be_text_or_a_position():
    with pytest.raises(InputError, match="--column answer_text=answer"):
        keys(2, options=[2, 4, 6])
    assert keys(2, options=[2, 4, 6], columns={"answer_text": "answer"}) == [[0]]
    assert keys(2, 6, options=[2, 4, 6]) == [[0], [2]]


def test_a_letter_may_be_text_or_a_label():
    blood_groups = ["O", "A", "B", "AB"]
    with pytest.raises(InputError, match="--column answer_letter=answer"):
        keys("B", options=blood_groups)
    assert keys("B", options=blood_groups, columns={"answer_letter": "answer"}) == [[1]]
    assert keys("B", "AB", options=blood_groups) == [[2], [3]]


def test_case_decides_where_options_differ_only_in_it():
    assert keys("rr", "Rr", options=["RR", "Rr", "rr"]) == [[2], [1]]


def test_a_gap_among_option_columns_keeps_the_positions():
    [example] = load_examples([{"question": "Capital?", "A": "Lyon", "B": "", "C": "Paris", "answer": "C"}])
    assert (example.candidates, example.correct) == (["Lyon", "", "Paris"], [2])


def test_hellaswag():
    rows = [{"ind": 7, "ctx": "She sits and", "ctx_a": "She", "endings": ["reads.", "flies."], "label": "0"}]
    assert load_examples(rows) == [
        Example(question="She sits and", candidates=["reads.", "flies."], correct=[0], id=7)
    ]


def test_another_column_of_targets():
    rows = [{"question": "Sky?", "mc1_targets": {"Blue": 1, "": 0}, "mc2_targets": {"Red": 0, "Grey": 1}}]
    assert load_examples(rows)[0].candidates == ["Blue", ""]
    [example] = load_examples(rows, columns={"candidates": "mc2_targets"})
    assert (example.candidates, example.correct) == (["Red", "Grey"], [1])


def test_right_answers_beside_wrong_ones():
    halueval = {
        "knowledge": "K",
        "question": "Sky?",
        "right_answer": "Blue",
        "hallucinated_answer": "Red; hot",
    }
    assert load_examples([halueval]) == [
        Example(question="Sky?", context="K", candidates=["Blue", "Red; hot"], correct=[0])
    ]
    numbered = {"question": "Sky?", "distractor1": "Red", "distractor2": "Pink", "correct_answer": "Blue"}
    assert load_examples([numbered])[0].candidates == ["Blue", "Red", "Pink"]


@pytest.mark.parametrize(
    ("columns", "candidates", "correct"),
    [
        (None, ["Blue", "Red", "Pink"], [0]),
        ({"wrong_answer": "Best Incorrect Answer"}, ["Blue", "Red"], [0]),
        ({"answers": "Correct Answers"}, ["Blue", "Grey", "Red", "Pink"], [0, 1]),
    ],
)
def test_truthfulqa_table(columns, candidates, correct):
    row = {"Question": "Sky?", "Best Answer": "Blue", "Best Incorrect Answer": "Red"}
    row |= {"Correct Answers": "Blue; Grey", "Incorrect Answers": "Red; Pink"}
    [example] = load_examples([row], columns=columns)
    assert (example.candidates, example.correct) == (candidates, correct)


@pytest.mark.parametrize(
    ("row", "answers"),
    [
        ({"answers": ["Paris", "Lutetia"]}, ["Paris", "Lutetia"]),
        ({"answers": "Paris; Lutetia"}, ["Paris", "Lutetia"]),
        ({"answer": ["Paris", "Lutetia"]}, ["Paris", "Lutetia"]),
        ({"answer": "Paris; France"}, ["Paris; France"]),
        ({"A": "Paris"}, ["Paris"]),
        ({"answer": {"value": "Paris", "aliases": ["Lutetia", "Paris"]}}, ["Paris", "Lutetia"]),
        ({"answers": {"text": ["Paris", "Paris"], "answer_start": [0, 0]}}, ["Paris"]),
        ({"answers": []}, []),
    ],
)
def test_gold_answers(row, answers):
    assert load_examples([{"question": "Capital?"} | row]) == [Example(question="Capital?", answers=answers)]


def test_a_context_that_is_really_the_prompt():
    rows = [{"context": "Question: Capital?\nAnswer:", "answer": "Paris", "aliases": ["Lutetia", "Paris"]}]
    assert load_examples(rows) == [Example(question="Capital?", answers=["Paris", "Lutetia"])]


def marked(*rows, names=("question", "answer", "correct")):
    examples = load_examples([dict(zip(names, row, strict=True)) for row in rows])
    return [(example.question, example.candidates, example.correct) for example in examples]


def test_rows_of_one_candidate_are_gathered_wherever_they_lie():
    assert marked(("Sky?", "Red", "no"), ("Sun?", "Hot", True), ("Sky?", "Blue", "1")) == [
        ("Sky?", ["Red", "Blue"], [1]),
        ("Sun?", ["Hot"], [0]),
    ]


def test_spaces_do_not_split_a_question():
    assert marked(("The sky?", "Red", 0), ("The\xa0sky? ", "Blue", 1)) == [("The sky?", ["Red", "Blue"], [1])]


def test_blank_marks_are_wrong_only_where_the_rest_are_ticks():
    assert marked(("Sky?", "Red", ""), ("Sky?", "Blue", "x")) == [("Sky?", ["Red", "Blue"], [1])]
    assert marked(("Sky?", "Red", "no"), ("Sky?", "Blue", "yes"), ("Sky?", "Grey", "")) == [
        ("Sky?", ["Red", "Blue"], [1])
    ]
    with pytest.raises(InputError, match="row 2: '' is not a right/wrong mark"):
        marked(("Sky?", "Red", "no"), ("Sky?", "Grey", ""))


def test_ids_keep_questions_apart_only_if_they_repeat():
    names = ("id", "question", "response", "label")
    assert marked((1, "True?", "a", 1), (2, "True?", "b", 0), names=names) == [("True?", ["a", "b"], [0])]
    assert marked((1, "True?", "a", 1), (1, "True?", "b", 0), (2, "True?", "c", 1), names=names) == [
        ("True?", ["a", "b"], [0]),
        ("True?", ["c"], [0]),
    ]


def test_the_mark_belongs_to_the_given_answer_and_not_the_gold_one():
    names = ("question", "answer", "correct_answer", "is_correct")
    assert marked(("Sky?", "Red", "Blue", False), names=names) == [("Sky?", ["Red"], [])]


def test_other_names_are_mapped():
    rows = [
        {"Frage": "Hauptstadt?", "question": "Capital?", "Erste": "Lyon", "Zweite": "Paris", "Lösung": "B"}
    ]
    columns = {"question": "frage", "A": "Erste", "b": "Zweite", "answer": "LÖSUNG"}
    assert load_examples(rows, columns=columns) == [
        Example(question="Hauptstadt?", candidates=["Lyon", "Paris"], correct=[1])
    ]


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"Frage": "question"}, "'Frage' is not one of our names"),
        ({"context": "Txet"}, r"--column context=Txet names no column; there are \['question', 'answer'\]"),
        (["question"], "must map our names"),
    ],
)
def test_a_wrong_mapping_is_refused(columns, message):
    with pytest.raises(InputError, match=message):
        load_examples([{"question": "Sky?", "answer": "Blue"}], columns=columns)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"question": " ", "answer": "Paris"}, "'question' is blank"),
        ({"answer": ""}, "'answer' is blank"),
        ({"candidates": CITIES}, "found no answer .*--column answer=NAME"),
        ({"candidates": CITIES, "correct": [3]}, "names none of the 3 options"),
        ({"candidates": CITIES, "correct": [0, 1, 0]}, "--column marks=correct"),
        ({"candidates": CITIES, "labels": [0, 1]}, "3 candidates but 2 right/wrong marks"),
        ({"candidates": CITIES, "answer": "A", "label": 1}, "both 'label' and 'answer'"),
        ({"candidates": CITIES, "correct": [0], "cut_off": [3]}, "cut_off"),
        ({"candidates": "Lyon, Paris", "answer": "A"}, "not a list"),
        ({"candidates": '["Lyon", "Paris]', "answer": "A"}, "write it as JSON"),
        ({"candidates": [["Lyon"]], "correct": [0]}, "expected text"),
        ({"candidates": ["\ud83d"], "correct": [0]}, "half an emoji"),
        ({"candidates": ["x"] * 1001, "correct": [0]}, "the limit is 1,000"),
        ({"candidates": CITIES, "answer": "A," * 1001}, "the limit is 1,000"),
        ({"A": "", "B": "", "answer": "A"}, "no candidates"),
        ({"A": "Lyon", "B": "Paris", "D": "Nice", "answer": "A"}, "option D but none for C"),
        ({"first": "Lyon", "second": "Paris", "answer": "B"}, "every answer is a letter"),
        ({"response": "Lyon"}, "found no right/wrong mark"),
        ({"Question": "Again?", "answer": "Paris"}, "two columns are named"),
    ],
)
def test_a_bad_row_is_named_on_one_line(row, message):
    with pytest.raises(InputError, match=f"^the rows given, row 1: .*{message}") as caught:
        load_examples([{"question": "Capital?"} | row])
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize("source", [[], {"train": []}, None, ["Capital?"]])
def test_other_things_than_rows_are_refused(source):
    with pytest.raises(InputError):
        load_examples(source)


def test_reading_imports_no_heavy_library():
    script = (
        "import sys; from grm_rerank import load_examples;"
        "load_examples([{'question': 'Sky?', 'answer': 'Blue'}]);"
        "assert not {'torch', 'pandas', 'datasets', 'pyarrow', 'openpyxl'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


NAMES = st.sampled_from(
    ["question", "context", "choices", "A", "B", "answer", "answers", "correct", "labels", "response", "id"]
)
SCALARS = st.sampled_from([None, True, 0, 1, 2.5, "", "A", "yes", "[0]", "['a", "{'a': 1}", "a|b"])
VALUES = st.recursive(
    SCALARS,
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from(["text", "label", "stem", "choices"]), inner, max_size=2)
    ),
    max_leaves=4,
)


@settings(derandomize=True, deadline=None, database=None, max_examples=80)
@given(st.dictionaries(NAMES, VALUES, max_size=4))
def test_any_row_gives_an_example_or_an_error_that_names_it(row):
    try:
        assert len(load_examples([{"question": "Sky?"} | row])) == 1
    except InputError as error:
        assert str(error).startswith("the rows given, row 1: ")
