import itertools
import tracemalloc

import pytest

from grm_rerank.errors import InputError
from grm_rerank.files.queries import load_queries, scan_queries
from grm_rerank.records.queries import Example, Query, Sample


def test_lettered_columns_become_a_mapping_and_ids_are_kept(tmp_path):
    (tmp_path / "quiz.csv").write_text("id,Frage,A,B,C\n007,Sky?,Red,Blue,Pink\n008,Sun?,Hot,Cold\n")
    assert list(load_queries(tmp_path / "quiz.csv", columns={"question": "Frage"})) == [
        Query(id="007", question="Sky?", candidates={"A": "Red", "B": "Blue", "C": "Pink"}),
        Query(id="008", question="Sun?", candidates={"A": "Hot", "B": "Cold"}),
    ]


def test_records_and_their_dumps_pass_through():
    chat = [{"role": "user", "content": "Sky?"}]
    queries = [
        Query(question=chat, candidates=["Blue", Sample("It is", "length")], context=["By day."], id=0),
        Query(question="Sun?", candidates={"yes": Sample("Hot"), "no": "Cold"}),
    ]
    assert [(query.question, query.labels, query.samples, query.id) for query in load_queries(queries)] == [
        (query.question, query.labels, query.samples, query.id) for query in queries
    ]
    example = Example(question="Sky?", candidates=["Blue", "It is"], correct=[0], cut_off=[1])
    assert list(load_queries([example])) == [example.query()]


@pytest.mark.parametrize(("column", "joining"), [("candidate", "if_named"), ("answer", "always")])
def test_neighbouring_rows_of_one_candidate_are_one_query(column, joining):
    rows = [(1, "True?", "a"), (1, "True?", "b"), (2, "True?", "c"), (3, "Sky?", "d"), (4, "Sky?", "e")]
    scanned = scan_queries(
        (dict(zip(("id", "question", column), row, strict=True)) for row in rows), joining=joining
    )
    assert [(row.number, row.id, row.query.candidates) for row in scanned] == [
        (1, 1, ["a", "b"]),
        (3, 2, ["c"]),
        (4, 3, ["d", "e"]),
    ]


def test_too_many_rows_for_one_question_are_one_error():
    [row] = scan_queries([{"question": "Sky?", "candidate": "Blue"}] * 1_500)
    assert "row 1: the question has over 1,000 rows" in str(row.query)


def test_a_scan_goes_on_past_bad_rows_and_a_load_stops_there(tmp_path):
    path = tmp_path / "quiz.jsonl"
    path.write_text(
        '{"id": "a", "question": "Sky?", "candidates": ["Blue"]}\n'
        "\n"
        '{"id": "b", "question": "Sun?", "candidates": []}\n'
        '{"id": "c", "question": \n'
        '{"id": "d", "question": "Moon?", "candidates": ["Grey"]}\n'
    )
    rows = list(scan_queries(path))
    assert [(row.number, row.id, type(row.query)) for row in rows] == [
        (1, "a", Query),
        (3, "b", InputError),
        (4, None, InputError),
        (5, "d", Query),
    ]
    queries = load_queries(path)
    assert next(queries).candidates == ["Blue"]
    with pytest.raises(InputError, match=r"quiz\.jsonl, row 3: .*no candidates"):
        next(queries)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("quiz.csv", 'question,A,B\n"Sky?,Red,Blue\n', "never closed"),
        ("quiz.csv", "Frage,A,B\nSky?,Red,Blue\n", "no header"),
        ("quiz.csv", "question,A,B,D\nSky?,Red,Blue,Pink\n", "none for C"),
        ("quiz.json", '[{"question": ', "not valid JSON"),
    ],
)
def test_a_fault_of_the_whole_file_stops_a_scan(tmp_path, name, text, message):
    (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=message):
        list(scan_queries(tmp_path / name))


def test_an_endless_source_is_read_lazily():
    rows = ({"Frage": f"{number}?", "candidates": ["Yes"]} for number in itertools.count())
    assert next(load_queries(rows, columns={"question": "Frage"})).question == "0?"
    assert next(rows)["Frage"] == "1?"


@pytest.mark.parametrize(
    ("name", "header", "line"),
    [
        ("large.jsonl", "", '{"question": "TEXT", "candidates": ["Red", "Blue"]}\n'),
        ("large.csv", "question,A,B\n", "TEXT,Red,Blue\n"),
        ("large.tsv", "question\tA\tB\n", "TEXT\tRed\tBlue\n"),
    ],
)
def test_memory_stays_far_below_the_size_of_the_file(tmp_path, name, header, line):
    path = tmp_path / name
    path.write_text(header + line.replace("TEXT", "x" * 10_000) * 400)
    tracemalloc.start()
    try:
        assert sum(1 for _ in load_queries(path)) == 400
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < path.stat().st_size / 4


@pytest.mark.parametrize("footer", ["Total,2", "TOTAL: 2", "```", "```\nThat is all."])
def test_a_footer_is_no_query(tmp_path, footer):
    (tmp_path / "log.csv").write_text(f"question,answer\nTotal,All of it\nTotal?,2\n{footer}\n")
    assert [query.question for query in load_queries(tmp_path / "log.csv")] == ["Total", "Total?"]


def test_a_total_amid_the_data_is_a_bad_row_that_keeps_its_number(tmp_path):
    (tmp_path / "log.csv").write_text("question,answer\nSky?,Blue\nSubtotal,1\nSun?,Hot\n")
    rows = scan_queries(tmp_path / "log.csv")
    assert [(row.number, type(row.query)) for row in rows] == [(2, Query), (3, InputError), (4, Query)]
