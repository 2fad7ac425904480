"""CSV, TSV, JSON Lines and JSON, as people save them."""

import csv
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from grm_rerank.errors import InputError
from grm_rerank.files import text_files
from grm_rerank.files.examples import load_examples
from grm_rerank.records.queries import Example

TABLE = "question,A,B,answer\nAgent?,007,None,A\nPrice?,NA,1.50,B\n"
EXAMPLES = [
    Example(question="Agent?", candidates=["007", "None"], correct=[0]),
    Example(question="Price?", candidates=["NA", "1.50"], correct=[1]),
]
ROWS = [example.model_dump(exclude_unset=True) for example in EXAMPLES]
LINES = "".join(f"{json.dumps(row)}\n" for row in ROWS)


@pytest.fixture
def load(tmp_path):
    def load(name, text, encoding="utf-8", **settings):
        (tmp_path / name).write_bytes(text.encode(encoding))
        return load_examples(tmp_path / name, **settings)

    return load


@pytest.mark.parametrize(
    "text",
    [
        TABLE,
        "\ufeff" + TABLE.replace("\n", "\r\n"),
        TABLE.replace("\n", "\r"),
        TABLE.replace(",", ";"),
        TABLE.replace(",", "\t"),
        TABLE.replace(",", " , "),
        TABLE.replace("\n", ",,\n"),
        TABLE.replace("\n", "\n\n,,,\n"),
        TABLE.replace("question,A,B,answer", " QUESTION ,Option a,option_B,Answer Key"),
        "sep=;\n" + TABLE.replace(",", ";"),
        "Question\nSpring quiz, round one, final, v2, copy\n\n" + TABLE.replace(",", ";"),
        TABLE.replace("Price?", "question,A,B,answer\nPrice?"),
        TABLE + "Total,2\n",
        TABLE + ",Grand total:,,50%\nSource: the spring quiz\n",
        f"Here it is:\n```csv\n{TABLE}```\nAsk if you need more.\n",
        ",question,A,B,answer\n0,Agent?,007,None,A\n1,Price?,NA,1.50,B\n",
    ],
)
def test_a_table_as_people_save_it(load, text):
    assert load("quiz.CSV", text) == EXAMPLES


@pytest.mark.parametrize(("title", "end"), [("", "\n"), ("Biology\n", "\n"), ("Exported,today\n", ",\n")])
def test_mmlu_has_no_header(load, title, end):
    first, second = load("mmlu.csv", f'{title}"Read this.\nWhy?",a,b,c,d,C{end}Question,w,x,y,z,A{end}')
    assert first == Example(question="Read this.\nWhy?", candidates=list("abcd"), correct=[2])
    assert (second.question, second.correct) == ("Question", [0])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (TABLE + '"Why?,a,b,A\nHow?,a,b,B\n', "row 4: a quote is never closed"),
        (TABLE + '"Why?,a,b,A\n"How?",a,b,B\n', "row 4: a quote is never closed"),
        (TABLE.replace(",B,", ",A,"), "row 1: two columns are named 'A'"),
        (TABLE + "Who, me?,a,b,A\n", "row 4: has 5 cells, but the header names 4"),
        ("question,answer\n1,Sky?,Blue\n2,Sun?,Hot\n", "row 2: has 3 cells"),
        ("question,answer,notes\nWho, me?,Yes,\n", "row 2: has 4 cells"),
        (TABLE + '"Two\nlines?",a,b,A\n\nWhy?,a,b,E\n', r"row 6 \(line 7\): the answer 'E' names none"),
        (TABLE + "Why?,2\n", "row 4: 'answer' is blank"),
        (TABLE + "Total,2\nWhy?,a,b,A\n", "row 4: is a total or a code fence amid the data"),
        ("Sky?,Red,Blue,Pink,Grey,E\n" + "Sun?,Hot,Cold,Wet,Dry,A\n" * 2, "row 1: found no header"),
        ("Sky?,Blue\nQ,A letter\n", "row 1: found no header"),
        ("Frage,A,B,C,D,Antwort\n" + "Sun?,Hot,Cold,Wet,Dry,A\n" * 2, "row 1: found no header"),
        ("Frage;Antwort\nWas?;Das\n", "row 1: .*'Frage', 'Antwort'.*--column question=NAME"),
    ],
)
def test_a_broken_table_names_the_row(load, text, message):
    with pytest.raises(InputError, match=f"quiz.csv, {message}"):
        load("quiz.csv", text)


def test_a_header_in_another_language(load):
    columns = {"question": "Frage", "answer": "Antwort"}
    assert load("quiz.csv", "Frage;Antwort\nWas, bitte?;Das\n", columns=columns) == [
        Example(question="Was, bitte?", answers=["Das"])
    ]


@pytest.mark.parametrize(
    ("cells", "questions"),
    [
        (['"Hamlet" is by?', "Next?"], ['"Hamlet" is by?', "Next?"]),
        (['"Unclosed?', 'Size 5"'], ['"Unclosed?', 'Size 5"']),
        (['"""Hamlet"" is\nby?"', "Next?"], ['"Hamlet" is\nby?', "Next?"]),
    ],
)
def test_a_tsv_cell_may_begin_with_a_quote(load, cells, questions):
    examples = load("quiz.tsv", "question\tanswer\n" + "".join(f"{cell}\tYes\n" for cell in cells))
    assert [example.question for example in examples] == questions


def test_a_cell_longer_than_the_csv_modules_default(load):
    [example] = load("quiz.csv", f"question,gold_answer,context\nSky?,Blue,{'x' * 200_000}\n")
    assert len(example.context) == 200_000


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
@pytest.mark.parametrize("name", ["quiz.csv", "quiz.tsv", "quiz.jsonl", "quiz.json"])
def test_another_encoding_is_refused(load, name, encoding):
    with pytest.raises(InputError, match=f"{name}: is not UTF-8"):
        load(name, "question,answer\nWhere?,Café\n", encoding)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("quiz.jsonl", LINES),
        ("quiz.jsonl", "\ufeff" + LINES.replace("\n", "\r\n\r\n\ufeff")),
        ("quiz.jsonl", LINES.replace('"1.50"', "1.50")),
        ("quiz.jsonl", json.dumps(ROWS)),
        ("quiz.jsonl", json.dumps(ROWS, indent=2)),
        ("quiz.json", LINES),
        ("quiz.json", "\ufeff" + json.dumps(ROWS, indent=2)),
        ("quiz.json", json.dumps({"version": 1, "examples": ROWS})),
    ],
)
def test_json_as_people_save_it(load, name, text):
    assert load(name, text) == EXAMPLES


def test_a_line_separator_inside_a_string_ends_no_line(load):
    assert load("quiz.jsonl", '{"question": "A\u2028B", "answer": "Yes"}')[0].question == "A\u2028B"


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('{"question": "Sky?",', "not valid JSON"),
        ('{"question": "Sky?", "question": "Sun?"}', "the key 'question' is repeated"),
        ('{"question": "\\ud83d", "answer": "Blue"}', "question: has half an emoji"),
        ('{"question": NaN, "answer": "Blue"}', "'question' is blank"),
        pytest.param("[" * 100_000, "the JSON is nested too deeply", id="deep"),
        ("[1, 2]", "expected named fields"),
    ],
)
def test_a_broken_line_is_named(load, line, message):
    with pytest.raises(InputError, match=f"quiz.jsonl, row 4: {message}"):
        load("quiz.jsonl", f"{LINES}\n{line}\n")


@pytest.mark.parametrize("name", ["quiz.jsonl", "quiz.json"])
@pytest.mark.parametrize("text", [LINES, json.dumps(ROWS), json.dumps(ROWS, indent=2)])
@pytest.mark.parametrize(
    "fenced", ["```json\n{}\n```", "\ufeff\r\n```jsonl \r\n{}\r\n```\r\n", "````\n{}\n````\n"]
)
def test_json_in_a_code_fence(load, name, text, fenced):
    assert load(name, fenced.format(text)) == EXAMPLES


def test_a_fence_keeps_its_line_and_those_in_a_row_stay(load):
    with pytest.raises(InputError, match="row 4: not valid JSON"):
        load("quiz.jsonl", f"```jsonl\n{LINES}{{\n```\n")
    with pytest.raises(InputError, match=r"not valid JSON: .* line 3"):
        load("quiz.json", '```json\n[\n{"question": }]\n```')
    row = json.dumps({"question": "Why?\n```json\n1\n```", "answer": "Yes"})
    assert load("quiz.jsonl", f"```\n{row}\n```")[0].question == "Why?\n```json\n1\n```"


def test_broken_json_names_the_line(load):
    with pytest.raises(InputError, match=r"quiz\.json: not valid JSON: .* line 2"):
        load("quiz.json", '[\n{"question": }]')
    with pytest.raises(InputError, match=r"several lists of rows, \['train', 'test'\]"):
        load("quiz.json", json.dumps({"train": ROWS, "test": ROWS}))


def test_squad(load):
    questions = [
        {"id": "a", "question": "Where?", "answers": [{"text": "France", "answer_start": 3}] * 2},
        {"id": "b", "question": "When?", "answers": [], "plausible_answers": [{"text": "France"}]},
    ]
    squad = {"data": [{"title": "Normans", "paragraphs": [{"context": "In France.", "qas": questions}]}]}
    assert load("dev.json", json.dumps(squad)) == [
        Example(id="a", question="Where?", context="In France.", answers=["France"], group="Normans"),
        Example(id="b", question="When?", context="In France.", answers=[], group="Normans"),
    ]


def test_size_limits(load, monkeypatch):
    monkeypatch.setattr(text_files, "MAX_JSON_BYTES", 100)
    with pytest.raises(InputError, match="JSON is read whole"):
        load("quiz.json", json.dumps(ROWS))
    assert load("quiz.json", LINES) == EXAMPLES
    monkeypatch.setattr(text_files, "MAX_LINE_CHARACTERS", 50)
    with pytest.raises(InputError, match="line 1 is over the limit"):
        load("quiz.jsonl", LINES)


def test_faults_of_the_whole_file(load, tmp_path):
    for name in ("quiz.csv", "quiz.jsonl"):
        with pytest.raises(InputError, match="there are no examples"):
            load(name, "")
    with pytest.raises(InputError, match="unknown format"):
        load("quiz.xls", TABLE)
    with pytest.raises(InputError, match="only to Excel"):
        load("quiz.csv", TABLE, sheet="First")
    with pytest.raises(InputError, match=r"absent\.csv: cannot be read"):
        load_examples(tmp_path / "absent.csv")
    (tmp_path / "empty").mkdir()
    with pytest.raises(InputError, match="is a folder with no file"):
        load_examples(tmp_path / "empty")


CELLS = st.text("aé0 ,;|\"'\n\u2028[", min_size=1, max_size=8).map(str.strip).filter(bool)


@settings(derandomize=True, deadline=None, database=None, max_examples=40)
@given(st.lists(st.tuples(CELLS, CELLS, CELLS), min_size=1, max_size=4), st.sampled_from(",;\t"))
def test_whatever_csv_writes_is_read_back(tmp_path_factory, rows, separator):
    path = tmp_path_factory.getbasetemp() / "written.csv"
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file, delimiter=separator)
        writer.writerows([("question", "A", "B", "answer"), *((*row, "B") for row in rows)])
    assert [(example.question, *example.candidates) for example in load_examples(path)] == rows
