"""What reading a file tells the user."""

import json
import logging

import pytest

from grm_rerank.files.examples import load_examples
from grm_rerank.files.queries import load_queries, scan_queries


@pytest.fixture(autouse=True)
def _in_a_folder_and_listening(tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(tmp_path)
    caplog.set_level(logging.INFO, "grm_rerank")


@pytest.mark.parametrize(
    ("text", "line"),
    [
        (
            "question,answer,prediction,correct\nSky?,Blue,Red,0\nSun?,Hot,Hot,1\n",
            "candidates from 'prediction'; marks from 'correct'; ignored 'answer'",
        ),
        (
            "id,question,A,B,answer,response\n1,Sky?,Red,Blue,B,A\n",
            "id from 'id'; candidates from 'A', 'B'; which is right from 'answer'; ignored 'response'",
        ),
        ("question,answer\nSky?,Blue\n", "gold answers from 'answer'; ignored no column"),
        (
            "question,answer,distractor1\nSky?,Blue,Red\n",
            "right candidates from 'answer'; wrong candidates from 'distractor1'; ignored no column",
        ),
    ],
)
def test_examples_name_every_column(tmp_path, caplog, text, line):
    (tmp_path / "quiz.csv").write_text(text)
    load_examples("quiz.csv")
    assert caplog.messages == [f"quiz.csv: question from 'question'; {line}"]


@pytest.mark.parametrize("count", [1, 1_001])
def test_queries_name_them_once_though_rows_differ(tmp_path, caplog, count):
    rows = [{"input": "Sky?", "answer": "Red", "correct": 0}]
    rows += [{"input": f"{n}?", "answer": "Hot", "contexts": ["By day."]} for n in range(count)]
    (tmp_path / "log.jsonl").write_text("\n".join(map(json.dumps, rows)))
    assert len(list(load_queries("log.jsonl"))) == count + 1
    assert caplog.messages == [
        "log.jsonl: question from 'input'; candidates from 'answer'; context from 'contexts'; ignored 'correct'"
    ]


def test_a_scan_speaks_only_if_asked_and_rows_in_memory_never(tmp_path, caplog):
    (tmp_path / "log.csv").write_text("Log\nquestion,answer\nSky?,Blue\nTotal,1\n")
    load_examples([{"question": "Sky?", "answer": "Blue"}])
    assert [row.number for row in scan_queries("log.csv")] == [3]
    assert caplog.messages == []
    list(scan_queries("log.csv", announce=True))
    assert caplog.messages == [
        "log.csv: row 1 is above the header, and is read as a title",
        "log.csv: row 4 is below the data, and is read as a footer",
        "log.csv: question from 'question'; candidates from 'answer'; ignored no column",
    ]
