"""Wrong spans must cover the same characters, whatever carried them."""

import json

import pandas as pd
import pyarrow as pa
import pytest

from grm_rerank.errors import InputError
from grm_rerank.files.examples import load_examples
from grm_rerank.records.queries import Example

EXAMPLE = Example(
    question="Sky?",
    candidates=[" It is blue.", "  It is red.\nAnd wet. "],
    correct=[0],
    wrong_spans=[[], [(8, 11), (17, 20)]],
)
ONE_A_ROW = [
    {"question": "Sky?", "response": text, "correct": not spans, "wrong_spans": json.dumps(spans)}
    for text, spans in zip(EXAMPLE.candidates, EXAMPLE.wrong_spans, strict=True)
]
IN_COLUMNS = [
    {"question": "Sky?", "answer": "A", "wrong_spans": json.dumps(EXAMPLE.wrong_spans)}
    | dict(zip("AB", EXAMPLE.candidates, strict=True))
]
WRITERS = {
    "csv": lambda frame, path: frame.to_csv(path, index=False),
    "tsv": lambda frame, path: frame.to_csv(path, index=False, sep="\t"),
    "xlsx": lambda frame, path: frame.to_excel(path, index=False),
    "jsonl": lambda frame, path: frame.to_json(path, orient="records", lines=True),
    "parquet": lambda frame, path: frame.to_parquet(path),
}


def wrong_words(source):
    [example] = load_examples(source)
    pairs = zip(example.candidates, example.wrong_spans, strict=True)
    return [[text[start:end] for start, end in spans] for text, spans in pairs]


@pytest.mark.parametrize("rows", [[EXAMPLE.model_dump()], ONE_A_ROW, IN_COLUMNS])
@pytest.mark.parametrize("suffix", WRITERS)
def test_spans_cover_the_same_words_in_every_format(tmp_path, rows, suffix):
    WRITERS[suffix](pd.DataFrame(rows), tmp_path / f"spans.{suffix}")
    assert wrong_words(tmp_path / f"spans.{suffix}") == [[], ["red", "wet"]]


def test_spans_in_memory():
    arrays = pa.Table.from_pylist([EXAMPLE.model_dump()]).to_pandas()
    assert load_examples([EXAMPLE]) == load_examples(arrays) == load_examples(ONE_A_ROW) == [EXAMPLE]


@pytest.mark.parametrize(
    "text",
    [
        'question,response,correct,wrong_spans\nSky?, It is red.,no,"[[7, 10]]"\n',
        'question, response, correct, wrong_spans\nSky?, It is red., no, "[[6, 9]]"\n',
        'question,response,correct,wrong_spans\nSky?, red ,no,"[[0, 5]]"\n',
        'question,response,correct,wrong_spans\nSky?,It is red.,no,"[[6.0, 9.0]]"\n',
    ],
)
def test_a_space_counts_unless_it_belongs_to_the_separator(tmp_path, text):
    (tmp_path / "spans.csv").write_text(text)
    assert wrong_words(tmp_path / "spans.csv") == [["red"]]


def test_rows_without_spans_keep_their_place():
    rows = [
        {"question": "Sky?", "response": text, "correct": text == "Blue"} for text in ("Blue", "Red", "Wet")
    ]
    assert load_examples(rows)[0].wrong_spans is None
    rows[1]["wrong_spans"] = [[0, 3]]
    assert wrong_words(rows) == [[], ["Red"], []]


def test_windows_line_breaks_leave_spans_open(tmp_path):
    path = tmp_path / "spans.csv"
    path.write_bytes(b'question,response,correct,wrong_spans\r\nSky?,"So.\r\nRed.",no,"[[4, 7]]"\r\n')
    with pytest.raises(InputError, match=r"row 2: .*one character or two"):
        load_examples(path)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"candidates": ["Red"], "correct": [], "wrong_spans": [[0, 3]]}, "must look like"),
        ({"candidates": ["Red"], "correct": [], "wrong_spans": [[], []]}, "each of the 1 candidates"),
        ({"candidates": ["Red"], "correct": [], "wrong_spans": [[[0, 4]]]}, "3 characters"),
        ({"candidates": "Red | Wet", "correct": [], "wrong_spans": [[[0, 3]], []]}, "as a JSON list"),
        ({"response": "Red", "correct": "no", "wrong_spans": "0-3"}, "must look like"),
        ({"answer": "Blue", "wrong_spans": [[0, 3]]}, "needs candidates"),
    ],
)
def test_bad_spans_name_their_row(row, message):
    with pytest.raises(InputError, match=f"row 1: .*{message}"):
        load_examples([{"question": "Sky?"} | row])
