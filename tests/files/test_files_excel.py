import re
import zipfile
from datetime import date

import openpyxl
import pytest

from grm_rerank.errors import InputError
from grm_rerank.files import tables
from grm_rerank.files.examples import load_examples


@pytest.fixture
def path(tmp_path):
    return tmp_path / "quiz.xlsx"


def workbook(*rows):
    book = openpyxl.Workbook()
    for row in (["question", "answer", "notes"], *rows):
        book.active.append(row)
    return book


def rewrite_sheet(path, pattern, replacement):
    with zipfile.ZipFile(path) as archive:
        parts = {name: archive.read(name).decode() for name in archive.namelist()}
    parts["xl/worksheets/sheet1.xml"], count = re.subn(
        pattern, replacement, parts["xl/worksheets/sheet1.xml"]
    )
    assert count == 1
    with zipfile.ZipFile(path, "w") as archive:
        for name, text in parts.items():
            archive.writestr(name, text)


def answers(path, **settings):
    return [answer for example in load_examples(path, **settings) for answer in example.answers]


@pytest.mark.parametrize(
    ("value", "number_format", "shown"),
    [
        (7, "000", "007"),
        (0.5, "0%", "50%"),
        (1.5, "0.00", "1.50"),
        (2.675, "0.00", "2.68"),
        (1.5, "0.0##", "1.5"),
        (0.1 + 0.2, "General", "0.3"),
        (1234.5, '"$"#,##0.00', "$1,234.50"),
        (-1234, "#,##0_);[Red](#,##0)", "(1,234)"),
        (-3, r"0\ [$€-407]", "-3 €"),
        (5, '0"%"', "5%"),
        (True, "General", "TRUE"),
        ("None", "0.00", "None"),
        (date(1969, 7, 20), "yyyy-mm-dd", "1969-07-20"),
        (date(1969, 7, 20), r"[$-409]mmmm\ d\,\ yyyy;@", "July 20, 1969"),
    ],
)
def test_a_cell_is_read_as_it_is_shown(path, value, number_format, shown):
    book = workbook(["What?", value])
    book.active["B2"].number_format = number_format
    book.save(path)
    assert answers(path) == [shown]


@pytest.mark.parametrize(
    ("value", "number_format", "message"),
    [
        ("=1+1", "General", "has a formula with no saved value"),
        ("#DIV/0!", "General", "shows the error #DIV/0!"),
        (0.5, "# ?/?", "has the format"),
        (date(1969, 7, 20), "mm-dd-yy", "has the format"),
    ],
)
def test_an_unreadable_cell_is_named_if_it_is_needed(path, value, number_format, message):
    book = workbook(["Sky?", "Blue", value], ["What?", value])
    book.active["C2"].number_format = book.active["B3"].number_format = number_format
    book.save(path)
    with pytest.raises(InputError, match=f"quiz.xlsx, row 3: cell B3 {message}"):
        load_examples(path)


def test_a_formula_gives_its_saved_value(path):
    workbook(["Sum?", "=1+1"]).save(path)
    rewrite_sheet(path, r"</f><v\s*(/>|></v>)", "</f><v>2</v>")
    assert answers(path) == ["2"]


def test_a_wrong_recorded_size_loses_no_rows(path):
    workbook(*(["Count?", number] for number in range(7))).save(path)
    rewrite_sheet(path, '<dimension ref="[^"]*"', '<dimension ref="A1:A3"')
    assert answers(path) == list("0123456")


def test_a_table_away_from_the_corner_under_a_title(path):
    book = workbook(["Sky?", "Blue"], [], ["Sun?", "Hot"])
    book.active.move_range("A1:C4", rows=3, cols=2)
    book.active["A1"] = "Spring quiz"
    book.save(path)
    assert answers(path) == ["Blue", "Hot"]


def test_several_sheets_with_data_need_a_choice(path):
    book = workbook(["Sky?", "Blue"])
    second = book.create_sheet("Round 2", 0)
    book.save(path)
    assert answers(path) == ["Blue"]
    second.append(["question", "answer"])
    second.append(["Sun?", "Hot"])
    book.save(path)
    with pytest.raises(InputError, match=r"\['Round 2', 'Sheet'\]; choose one with sheet= / --sheet"):
        load_examples(path)
    assert answers(path, sheet="round 2") == ["Hot"]
    with pytest.raises(InputError, match="'Round 3' is not among"):
        load_examples(path, sheet="Round 3")


def test_damaged_and_oversized_workbooks(path, monkeypatch):
    path.write_text("question,answer\n")
    with pytest.raises(InputError, match="is not a readable"):
        load_examples(path)
    workbook(["Sky?", "Blue"]).save(path)
    rewrite_sheet(path, "</sheetData>", "")
    with pytest.raises(InputError, match="is not a readable"):
        load_examples(path)
    monkeypatch.setattr(tables, "MAX_UNPACKED_BYTES", 1_000)
    with pytest.raises(InputError, match="unpacks to over"):
        load_examples(path)
