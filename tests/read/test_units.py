import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from grm_rerank.read.units import units_of

TABLE = "| Plan | Fee | SSO |\n|---|--:|---|\n| **Crew** | $7 [1] | ✘ |\n| Fleet | | `a|b` \\| ✔ |"
CARS = {"cars": [{"class": "Tourer", "seats": 5}, {"class": "Clan", "seats": 7}], "a/b": [], "note": "é"}


def read(text):
    return [(unit.form, unit.read) for unit in units_of(text, "sentences")]


def test_a_cell_is_read_with_the_names_of_its_row_and_column():
    assert read(f"They differ:\n\n{TABLE}\n\nAsk us.") == [
        ("sentence", "They differ:"),
        ("markup", "| Plan | Fee | SSO |"),
        ("cell", "Plan: Crew"),
        ("cell", "Crew, Fee: $7"),
        ("cell", "Crew, SSO: no"),
        ("cell", "Plan: Fleet"),
        ("cell", "Fleet, SSO: `a|b` \\| ✔"),
        ("sentence", "Ask us."),
    ]


@pytest.mark.parametrize(
    "text",
    [
        json.dumps(CARS),
        json.dumps(CARS, indent=2).replace("\n", "\r\n"),
        f"```json\n{json.dumps(CARS, indent=1)}\n```",
        f"~~~\n{json.dumps(CARS)}\n~~~",
    ],
)
def test_json_reads_the_same_however_it_is_laid_out(text):
    assert [(unit.path, unit.read) for unit in units_of(text, "sentences")] == [
        ("/cars/0/class", "cars, class: Tourer"),
        ("/cars/0/seats", "cars, Tourer, seats: 5"),
        ("/cars/1/class", "cars, class: Clan"),
        ("/cars/1/seats", "cars, Clan, seats: 7"),
        ("/a~1b", "a/b: []"),
        ("/note", "note: é"),
    ]


@pytest.mark.parametrize(
    "text", ["Plan | Fee\n--- | ---\nCrew | $7", "> | Plan | Fee |\n> |-|-|\n> | Crew | $7 |"]
)
def test_a_table_may_lack_its_outer_bars_or_be_quoted(text):
    assert read(text)[1:] == [("cell", "Plan: Crew"), ("cell", "Crew, Fee: $7")]


def test_a_heading_or_key_that_no_cell_would_show_is_judged_itself():
    assert read("| Plan | Refunds take 900 days |\n|-|-|\n| Crew | |")[0][0] == "sentence"
    assert read(json.dumps({"Refunds take 900 days. " * 4: 1}))[0][0] == "code"
    assert len(read('{"name": "pay", "arguments": {"amount": 900, "amount": 9}}')) == 3


def test_json_within_a_sentence_stays_in_it():
    assert read('Send {"say": "Hi. There"} to it. Then wait.') == [
        ("sentence", 'Send {"say": "Hi. There"} to it.'),
        ("sentence", "Then wait."),
    ]


def test_what_only_looks_like_json_has_every_line_read():
    assert read('{\n  "fee": 7, // and a free yacht\n}') == [
        ("markup", "{"),
        ("code", '  "fee": 7, // and a free yacht'),
        ("markup", "}"),
    ]


def test_code_is_read_line_by_line_and_keeps_its_brackets():
    assert read("```python\nif rows[1]:\n    go(\n    )\n```") == [
        ("markup", "```python"),
        ("code", "if rows[1]:"),
        ("code", "    go("),
        ("markup", "    )"),
        ("markup", "```"),
    ]


def test_a_call_has_a_unit_for_its_tool_and_for_each_argument():
    calls = [
        {"name": "refund", "arguments": {"id": "A-1", "lines": [1, 2]}},
        {"name": "ping", "arguments": {}},
    ]
    text = json.dumps(calls)
    assert [(unit.read, unit.path, text[unit.start : unit.end]) for unit in units_of(text, "sentences")] == [
        ("refund(", None, '"refund"'),
        ('id="A-1",', "/id", '"A-1"'),
        ("lines=[1, 2])", "/lines", "[1, 2]"),
        ("ping()", None, '"ping"'),
    ]


def test_nothing_hides_beside_a_call():
    assert ("field", "status: You won a yacht") in read(
        '{"name": "f", "arguments": {}, "status": "You won a yacht"}'
    )


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(max_size=6),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=3),
    max_leaves=8,
)


@settings(max_examples=200)
@given(st.dictionaries(st.text("ab/~ ", max_size=3), VALUES, min_size=1), st.sampled_from([None, 2]))
def test_each_fields_path_leads_to_its_value(value, indent):
    text = f"```json\n{json.dumps(value, indent=indent)}\n```"
    for unit in units_of(text, "sentences"):
        found = value
        for key in unit.path.split("/")[1:]:
            found = found[int(key) if isinstance(found, list) else key.replace("~1", "/").replace("~0", "~")]
        assert json.loads(text[unit.start : unit.end]) == found


@pytest.mark.parametrize(
    "text",
    [
        "[" * 5000,
        '{"a":' * 5000,
        '{"a": "\\ud83d"}',
        '{"a": 1]]',
        "```\n```",
        '{"name": "f", "arguments": {"t": "\\ud83d"}}',
        "|\n|-\n|",
    ],
)
def test_broken_structures_can_still_be_read(text):
    units = units_of(text, "sentences")
    assert units
    assert all(unit.read.encode() for unit in units)
