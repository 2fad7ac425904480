"""Our own format through everything that can carry it, and Parquet, pandas and Hugging Face."""

import json

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from grm_rerank.errors import InputError
from grm_rerank.files.examples import load_examples
from grm_rerank.files.queries import load_queries
from grm_rerank.records.queries import Example

EXAMPLES = [
    Example(
        question="Sky?",
        candidates=["Blue", "It is", ""],
        correct=[0],
        context=["By day.", "No clouds."],
        answers=["Blue"],
        cut_off=[1],
        group="nature",
        id="007",
    ),
    Example(question="Sun?", candidates=["Cold"], correct=[], id="None"),
    Example(question="Moon?", answers=["Grey", "White; pale"], id="3"),
    Example(question="Why?", answers=[], id="4"),
]
ROWS = [example.model_dump() for example in EXAMPLES]


def test_examples_and_their_dumps():
    assert (
        load_examples(EXAMPLES) == load_examples(iter(ROWS)) == load_examples(pd.DataFrame(ROWS)) == EXAMPLES
    )


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("own.jsonl", lambda path: path.write_text("\n".join(map(json.dumps, ROWS)))),
        ("own.json", lambda path: path.write_text(json.dumps(ROWS))),
        ("own.csv", pd.DataFrame(ROWS).to_csv),
        ("own.xlsx", pd.DataFrame(ROWS).to_excel),
        ("own.parquet", pd.DataFrame(ROWS).to_parquet),
    ],
)
def test_every_field_survives_every_format(tmp_path, name, write):
    write(tmp_path / name)
    assert load_examples(str(tmp_path / name)) == EXAMPLES


def test_a_frame_of_arrays():
    assert load_examples(pa.Table.from_pylist(ROWS).to_pandas()) == EXAMPLES


def test_a_frame_with_gaps_and_a_named_index():
    frame = pd.DataFrame({"id": [5, None], "question": ["Sky?", "Sun?"], "A": ["Red", "Hot"]})
    frame = frame.assign(B=["Blue", "Cold"], C=pd.array(["Pink", pd.NA], dtype="string"), answer=[1.0, 0.0])
    assert load_examples(frame.set_index("id")) == [
        Example(id=5, question="Sky?", candidates=["Red", "Blue", "Pink"], correct=[1]),
        Example(question="Sun?", candidates=["Hot", "Cold"], correct=[0]),
    ]


def test_a_frame_with_a_repeated_column():
    with pytest.raises(InputError, match="two columns are named 'A'"):
        load_examples(pd.DataFrame([["Sky?", "Red", "Blue"]], columns=["question", "A", "A"]))


def test_a_hugging_face_dataset():
    from datasets import Dataset

    choices = {"text": ["Red", "Blue"], "label": ["A", "B"]}
    arc = Dataset.from_list([{"id": "a", "question": "Sky?", "choices": choices, "answerKey": "B"}])
    expected = [Example(id="a", question="Sky?", candidates=["Red", "Blue"], correct=[1])]
    assert load_examples(arc) == load_examples(arc.with_format("numpy")) == expected


@pytest.mark.parametrize("kind", [None, pa.map_(pa.string(), pa.string())])
def test_parquet_mappings_of_different_lengths(tmp_path, kind):
    options = [{"A": "Red", "B": "Blue"}, {"A": "Hot", "B": "Cold", "C": "Wet"}]
    table = pa.table({"question": ["Sky?", "Sun?"], "options": pa.array(options, kind)})
    pq.write_table(table, tmp_path / "quiz.parquet")
    assert [query.candidates for query in load_queries(tmp_path / "quiz.parquet")] == options


def test_parquet_is_not_buffered_whole(tmp_path):
    questions = [f"{number} {'x' * 1_000}" for number in range(10_000)]
    table = pa.table({"question": questions, "response": ["Yes"] * len(questions)})
    pq.write_table(table, tmp_path / "large.parquet", compression="none", use_dictionary=False)
    before = pa.total_allocated_bytes()
    queries = load_queries(tmp_path / "large.parquet")
    assert next(queries).question == questions[0]
    assert pa.total_allocated_bytes() - before < table.nbytes / 2


def test_a_file_that_is_not_parquet(tmp_path):
    (tmp_path / "quiz.parquet").write_text("question,answer\n")
    with pytest.raises(InputError, match="is not a readable Parquet file"):
        load_examples(tmp_path / "quiz.parquet")


@pytest.mark.parametrize("spell", [list, json.dumps, repr])
def test_a_question_may_be_chat_messages(tmp_path, spell):
    chat = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Sky?"}]
    rows = [
        {"messages": spell(chat), "response": text, "correct": text == "Blue"} for text in ("Red", "Blue")
    ]
    pd.DataFrame(rows).to_csv(tmp_path / "chat.csv")
    expected = Example(question=chat, candidates=["Red", "Blue"], correct=[1])
    assert load_examples(rows) == load_examples(tmp_path / "chat.csv") == [expected]
    assert next(load_queries(tmp_path / "chat.csv")).question == chat


@pytest.mark.parametrize("question", ['["role", "part"]', '[{"role": "user"}] means what?', "[role] Sky?"])
def test_a_question_that_only_looks_like_messages_stays_text(question):
    assert load_examples([{"question": question, "answer": "Blue"}])[0].question == question


@pytest.mark.parametrize(("gold", "answers"), [(["18"], ["18"]), ('["18"]', ["18"]), ([1], None)])
def test_a_gold_list_beside_marked_candidates_is_kept(gold, answers):
    rows = [{"question": "Sum?", "candidates": ["It is 17.", "It is 18."], "correct": [1], "gold": gold}]
    assert [(example.correct, example.answers) for example in load_examples(rows)] == [([1], answers)]
