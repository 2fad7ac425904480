"""Evaluation files, as ragas, deepeval and people's own scripts write them."""

import json

import numpy as np
import pandas as pd
import pytest

from grm_rerank.errors import InputError
from grm_rerank.files.examples import load_examples
from grm_rerank.files.queries import load_queries
from grm_rerank.records.queries import Example, Query

PASSAGES = ["It's blue; by day.", 'At night,\nit is "black".']
GOLD = "Blue; at night, black."
RAGAS = {
    "user_input": "Sky?",
    "retrieved_contexts": PASSAGES,
    "reference_contexts": ["Ideal."],
    "response": "Red.",
    "reference": GOLD,
    "faithfulness": 0.5,
}
OLD_RAGAS = {"question": "Sky?", "contexts": np.array(PASSAGES), "answer": "Red.", "ground_truth": GOLD}
DEEPEVAL = {
    "input": "Sky?",
    "actual_output": "Red.",
    "expected_output": GOLD,
    "retrieval_context": PASSAGES,
    "context": ["Ideal."],
    "source_file": None,
}
JOINED = DEEPEVAL | {"retrieval_context": "|".join(PASSAGES), "context": None}
ONLY_CONTEXT = JOINED | {"retrieval_context": None, "context": "|".join(PASSAGES)}
SOURCED = [f"deepeval_source=sky, vol. 1.pdf,deepeval_context={passage}" for passage in PASSAGES]
WITH_SOURCES = [DEEPEVAL | {"retrieval_context": cell} for cell in (SOURCED, "|".join(SOURCED))]
EXPORTS = [RAGAS, OLD_RAGAS, DEEPEVAL, JOINED, ONLY_CONTEXT, *WITH_SOURCES]
QUERY = Query(question="Sky?", context=PASSAGES, candidates=["Red."])


@pytest.fixture(params=["json", "jsonl", "csv"])
def saved(request, tmp_path):
    def saved(row):
        path, frame = tmp_path / f"export.{request.param}", pd.DataFrame([row])
        if request.param == "csv":
            frame.to_csv(path, index=False)
        else:
            frame.to_json(path, orient="records", lines=request.param == "jsonl")
        return path

    return saved


@pytest.mark.parametrize("row", EXPORTS)
def test_an_export_gives_queries_and_with_marks_examples(saved, row):
    assert list(load_queries(saved(row))) == [QUERY]
    assert load_examples(saved(row | {"is_faithful": False})) == [
        Example(question="Sky?", context=PASSAGES, candidates=["Red."], correct=[])
    ]


@pytest.mark.parametrize(
    ("row", "given", "gold"),
    [
        (RAGAS, "response", "reference"),
        (OLD_RAGAS, "answer", "ground_truth"),
        (JOINED, "actual_output", "expected_output"),
    ],
)
def test_unmarked_answers_beside_gold_ones_need_an_option(saved, row, given, gold):
    with pytest.raises(InputError, match=f"'{given}'.*--column correct=NAME.*--column answer={gold}$"):
        load_examples(saved(row))
    assert load_examples(saved(row), columns={"answer": gold}) == [
        Example(question="Sky?", context=PASSAGES, answers=[GOLD])
    ]


@pytest.mark.parametrize(
    "row",
    [
        {"user_input": "Sky?", "reference_contexts": PASSAGES, "reference": GOLD},
        {"question": "Sky?", "contexts": PASSAGES, "ground_truths": [GOLD]},
        ONLY_CONTEXT | {"actual_output": None},
    ],
)
def test_a_test_set_gives_gold_answers(saved, row):
    assert load_examples(saved(row)) == [Example(question="Sky?", context=PASSAGES, answers=[GOLD])]


def test_a_reference_is_never_a_candidate():
    with pytest.raises(InputError, match="found no candidates"):
        list(load_queries([{"user_input": "Sky?", "reference": GOLD}]))


def test_a_test_run_of_deepeval(tmp_path):
    case = {"name": "test_case_0", "input": "Sky?", "actualOutput": "Red.", "retrievalContext": PASSAGES}
    run = {"testCases": [case | {"success": False}], "metricsScores": [{"metric": "Faithfulness"}]}
    (tmp_path / "run.json").write_text(json.dumps(run))
    assert list(load_queries(tmp_path / "run.json")) == [QUERY]


@pytest.mark.parametrize(
    ("cells", "context"),
    [
        ({"context": None, "contexts": ["a"]}, ["a"]),
        ({"context": "a", "contexts": ["b"]}, "a"),
        ({"retrieved_contexts": [], "reference_contexts": ["b"]}, []),
        ({"context": "a|b"}, "a|b"),
        ({"retrieval_context": "Note:|deepeval_source=a.pdf,deepeval_context=Next."}, ["Note:", "Next."]),
        ({"retrieval_context": "| a | b |\n|---|:-:|\nEnd.|Next."}, ["| a | b |\n|---|:-:|\nEnd.", "Next."]),
    ],
)
def test_which_context_is_read(cells, context):
    assert next(load_queries([{"question": "Sky?", "response": "Red."} | cells])).context == context


def test_a_chosen_context_has_no_stand_in():
    assert next(load_queries([JOINED], columns={"context": "context"})).context == []


@pytest.mark.parametrize(
    ("cells", "correct"),
    [
        ({"answer": "Blue", "prediction": "Red", "correct": 0}, []),
        ({"answer": "Red", "ground_truth": "Blue", "correct": 0}, []),
        ({"answer": "Red", "is_faithful": True}, [0]),
        ({"answer": "Red", "is_hallucinated": True}, []),
        ({"answer": "Red", "hallucination": "no"}, [0]),
        ({"answer": "Red", "is_faithful": True, "correct": False}, []),
    ],
)
def test_the_models_answer_is_the_candidate(cells, correct):
    rows = [{"question": "Sky?"} | cells]
    assert load_examples(rows) == [Example(question="Sky?", candidates=["Red"], correct=correct)]
    assert next(load_queries(rows)).candidates == ["Red"]


@pytest.mark.parametrize("rival", ["reference", "gold", "gold_answers", "faithfulness", "prediction"])
def test_an_answer_that_could_be_either_stops_until_it_is_named(rival):
    rows = [{"question": "Sky?", "answer": "Blue", rival: "1"}]
    with pytest.raises(InputError, match=f"'{rival}'.*'answer'.*--column answer="):
        load_examples(rows)
    assert load_examples(rows, columns={"answer": "answer"}) == [Example(question="Sky?", answers=["Blue"])]


def test_options_beside_the_same_names():
    quiz = {"question": "Sky?", "A": "Red", "B": "Blue"}
    notes = {"reference": "Page 4", "prediction": "A", "is_faithful": False}
    assert load_examples([quiz | notes | {"answer": "B"}])[0].correct == [1]
    assert load_examples([quiz | {"label": "B", "ground_truth": "It is blue."}])[0].correct == [1]
    assert load_examples([quiz | {"ground_truth": "B"}])[0].correct == [1]
    with pytest.raises(InputError, match="both 'ground_truth' and 'answer'"):
        load_examples([quiz | {"answer": "A", "ground_truth": "B"}])
