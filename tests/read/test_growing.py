import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from grm_rerank.read.units import units_of, whole_units

PIECES = [
    *(
        "You get 25 days.",
        "Ask Dr. Okafor first.",
        "It is in the U.S.",
        "The fee is $3.50!",
        "Why?",
        "and so on",
    ),
    *("[1]", "[2, 3]", "(Source 2)", "[guide.pdf]", "[the guide](https://example.com/a.b)", "(Or not. Ask.)"),
    *(
        'He said "Stop. Go home."',
        "`a. B`",
        "\n",
        "\n\n",
        "\n- ",
        "\n1. ",
        "\n## Title. Two\n",
        "\n| a. B | c |\n",
    ),
    *(
        "\n```\nx = 1. Y\n\nz\n```\n",
        "am 3. Mai",
        "这是一。",
        "「好。对」",
        "a line that is long enough to have been wrapped by",
    ),
    *(
        "\n| a | b |\n|---|:-:|\n| c. D | |\n",
        "\n|-|\n",
        '{"a": "B. C"}',
        '\n{"a": [1,\n {"b": null}]}\n',
        "[1,\n2]",
        "\nPlan | Fee\n--- | ---\nA | b. C\n",
        '\r\n{\r\n "a": 1\r\n}\r\n',
    ),
    *("\n<table>\n<tr><td>A. B</td></tr>\n</table>", "\n<ul class='a'><li>C. D\n", "\n</ul>\n", "\n<pre>\n"),
]


@settings(max_examples=120)
@given(st.lists(st.sampled_from(PIECES), max_size=7))
def test_a_whole_sentence_stays_as_it_is_whatever_follows(pieces):
    text = " ".join(pieces)
    final = units_of(text, "sentences")
    for length in range(len(text) + 1):
        found = whole_units(text[:length])
        assert found == final[: len(found)], text[:length]


@pytest.mark.parametrize(
    ("text", "whole"),
    [
        ("You get 25 days.", []),
        ("You get 25 days. ", []),
        ("You get 25 days.\n", ["You get 25 days."]),
        ("You get 25 days. Ask ", ["You get 25 days."]),
        ("You get 25 days. (Source ", []),
        ("You get 25 days. [1] Ask ", ["You get 25 days. [1]"]),
        ('He said "Stop. Go ', []),
        ("| Plan | Fee |\n|---|---|\n", []),
        ("| Plan | Fee |\n|---|---|\n| Crew | $7 |\n", ["| Plan | Fee |\n|---|---|", "Crew", "$7"]),
        ('Here.\n{"fee": 7,\n', ["Here."]),
        ('{"fee": 7}\n', ["7"]),
        ("这是一。这", ["这是一。"]),
    ],
)
def test_it_waits_no_longer_than_it_must(text, whole):
    assert [text[unit.start : unit.end] for unit in whole_units(text)] == whole
