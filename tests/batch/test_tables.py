import csv
import datetime
import json
from decimal import Decimal

import openpyxl
import pyarrow
import pyarrow.parquet
import pytest

pytestmark = pytest.mark.usefixtures("thin_starter")

FORMULAS = ["=1+1", "+A1", "-2+3", "@SUM(A1)", "\t=1", " =1"]
EXAM = [
    {"id": f"00{n}", "question": f"Item {n}?", "A": "1 no", "B": f"{n} yes", "note": "é"} for n in range(40)
]


@pytest.fixture
def batch(command, tiny_direction, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda *arguments: command("batch", *arguments, "--direction", tiny_direction)


def write_lines(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def read(path):
    if path.suffix == ".parquet":
        return pyarrow.parquet.read_table(path).to_pylist()
    if path.suffix == ".xlsx":
        names, *rows = openpyxl.load_workbook(path).active.values
        return [dict(zip(names, row, strict=True)) for row in rows]
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file, delimiter="\t" if path.suffix == ".tsv" else ","))


@pytest.mark.parametrize("suffix", ["csv", "tsv", "xlsx", "parquet"])
def test_the_inputs_columns_stand_beside_the_pick_and_a_cut_run_goes_on(batch, tmp_path, suffix):
    source, out, journal = (
        write_lines(tmp_path / "in.jsonl", EXAM),
        tmp_path / f"o.{suffix}",
        tmp_path / f"o.{suffix}.jsonl",
    )
    assert batch(source, out)[0] == 0
    whole = read(out)
    assert [{name: row[name] for name in EXAM[0]} for row in whole] == EXAM
    assert (whole[7]["pick_answer"], whole[7]["pick_label"]) == ("7 yes", "B")

    out.unlink()
    journal.write_bytes(journal.read_bytes()[:-900])
    assert (batch(source, out)[0], read(out)) == (0, whole)
    written = out.read_bytes()
    assert (batch(source, out)[0], out.read_bytes()) == (0, written)


def test_json_is_one_array(batch, tmp_path):
    batch(write_lines(tmp_path / "in.jsonl", EXAM), "out.json")
    assert [line["id"] for line in json.loads((tmp_path / "out.json").read_text())] == [
        row["id"] for row in EXAM
    ]


def test_a_users_text_is_never_a_formula(batch, tmp_path):
    rows = [
        {"question": "Item?", "candidates": [f"{text} yes"], "=head": text, "change": "-1.5"}
        for text in FORMULAS
    ]
    source = write_lines(tmp_path / "in.jsonl", rows)
    assert batch(source, "out.csv")[0] == batch(source, "out.xlsx")[0] == 0
    written = read(tmp_path / "out.csv")
    assert [(row["'=head"], row["change"]) for row in written] == [(f"'{text}", "-1.5") for text in FORMULAS]
    assert all(row["pick_answer"].startswith("'") for row in written)
    assert [row["=head"] for row in read(tmp_path / "out.xlsx")] == FORMULAS
    assert "f" not in {
        cell.data_type for row in openpyxl.load_workbook(tmp_path / "out.xlsx").active for cell in row
    }


def test_a_workbooks_numbers_and_dates_stay_what_they_are(batch, tmp_path):
    workbook, day = openpyxl.Workbook(), datetime.datetime(2024, 3, 1)
    for row in [
        ["question", "A", "B", "share", "day"],
        ["Item?", "no", "yes", 0.125, day],
        ["Next?", "no", "yes"],
    ]:
        workbook.active.append(row)
    workbook.active["D2"].number_format, workbook.active["E2"].number_format = "0%", "mm-dd-yy"
    workbook.save("in.xlsx")
    for name in ("out.xlsx", "out.parquet"):
        assert batch("in.xlsx", name)[0] == 0
        assert [(row["share"], row["day"]) for row in read(tmp_path / name)] == [(0.125, day), (None, None)]
    assert openpyxl.load_workbook("out.xlsx").active["D2"].number_format == "0%"


def test_parquet_keeps_its_types(batch, tmp_path):
    table = pyarrow.table(
        {
            "question": pyarrow.array(["Item?"], pyarrow.large_string()),
            "candidates": [["no", "yes"]],
            "price": [Decimal("1.50")],
            "rank": pyarrow.array([3], pyarrow.int8()),
            "team": pyarrow.array([""]).dictionary_encode(),
            "raw": [b"\xff"],
        }
    )
    pyarrow.parquet.write_table(table, "in.parquet")
    assert batch("in.parquet", "out.parquet")[0] == batch("in.parquet", "out.xlsx")[0] == 0
    assert pyarrow.parquet.read_table(
        "out.parquet", columns=table.column_names
    ) == pyarrow.parquet.read_table("in.parquet")


@pytest.mark.parametrize("suffix", ["csv", "xlsx", "parquet"])
def test_odd_values_and_bad_rows_lose_no_row(batch, tmp_path, suffix):
    odd = [10**30, "\ud83d\x00", {}, [1, "a"], 0.5, None]
    source = write_lines(
        tmp_path / "in.jsonl", [EXAM[0] | {"odd": value, "empty": {}} for value in odd] + [7]
    )
    assert batch(source, f"out.{suffix}")[0] == 2
    written = read(tmp_path / f"out.{suffix}")
    assert [bool(row["pick_error"]) for row in written] == [False] * 6 + [True]
    assert [str(written[at]["odd"]) for at in (0, 3, 4)] == [str(10**30), '[1, "a"]', "0.5"]


def test_joined_rows_each_get_the_pick_and_earlier_picks_are_kept(batch, tmp_path):
    (tmp_path / "in.csv").write_text("question,candidate,pick_answer\nItem?,1 no,old\nItem?,2 yes,old\n")
    batch("in.csv", "out.csv")
    assert [
        (row["pick_answer"], row["pick2_answer"], row["pick2_chosen"]) for row in read(tmp_path / "out.csv")
    ] == [
        ("old", "2 yes", "false"),
        ("old", "2 yes", "true"),
    ]


def test_a_table_that_was_edited_or_is_not_ours_is_left_alone_and_a_removed_one_starts_afresh(
    batch, tmp_path
):
    source, out = write_lines(tmp_path / "in.jsonl", EXAM), tmp_path / "out.csv"
    for _ in range(2):
        out.write_text("my marks")
        status, _, error = batch(source, out)
        assert (status, "did not write" in error, out.read_text()) == (2, True, "my marks")
        out.unlink()
        assert batch(source, out)[0] == 0
    assert "leave out --threshold" in batch(source, out, "--threshold", 1)[2]
    out.unlink()
    assert batch(source, out, "--threshold", 1)[0] == 0
    assert {row["pick_abstained"] for row in read(out)} == {"true"}


@pytest.mark.parametrize(
    ("name", "cause"), [("out.xls", "cannot write a .xls"), ("out.xlsx", "row 1: an Excel cell holds")]
)
def test_what_cannot_be_written_is_refused_before_the_work(batch, tmp_path, name, cause):
    source = write_lines(tmp_path / "in.jsonl", [EXAM[0] | {"note": "x" * 40_000}])
    status, _, error = batch(source, name)
    assert (status, cause in error, list(tmp_path.iterdir())) == (2, True, [source])


def test_cells_without_a_name_and_those_of_a_bad_row_are_kept(batch, tmp_path):
    (tmp_path / "in.csv").write_text(",question,A,B\nkey-17,Item?,no,yes\nkey-18,Next?,no,yes,stray\n")
    assert batch("in.csv", "out.csv")[0] == 2
    assert [
        (row["(column 1)"], row["question"], row["(column 5)"]) for row in read(tmp_path / "out.csv")
    ] == [
        ("key-17", "Item?", ""),
        ("key-18", "Next?", "stray"),
    ]


def test_a_mixed_column_is_text_in_parquet(batch, tmp_path):
    rows = [
        EXAM[0] | {"mixed": mixed, "nested": {"a": mixed}, "number": number}
        for mixed, number in [(1.5, 1), (True, 2.5)]
    ]
    batch(write_lines(tmp_path / "in.jsonl", rows), "out.parquet")
    assert [(row["mixed"], row["nested"], row["number"]) for row in read(tmp_path / "out.parquet")] == [
        ("1.5", '{"a": 1.5}', 1),
        ("true", '{"a": true}', 2.5),
    ]
