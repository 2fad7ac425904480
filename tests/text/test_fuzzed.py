"""What holds for every parser of users' text, on any mixture of the marks that they look for."""

import json
import re

from hypothesis import given, settings
from hypothesis import strategies as st
from support import ROOT

from grm_rerank.read.units import units_of
from grm_rerank.text.citations import citation_spans, without_citations
from grm_rerank.text.code import unescaped
from grm_rerank.text.maths import conclusion_of
from grm_rerank.text.sentences import sentence_spans
from grm_rerank.text.traces import final_answer
from grm_rerank.text.words import Sources, words

PIECES = [
    *" \n\r.,?。\"'()[]{}`|*$%/^=-+\\²é\u0301",
    *[
        "0",
        "7",
        "1,200",
        "3.5",
        "Dr",
        "The",
        "word",
        "好",
        "[1]",
        "(Source 2)",
        "[a.pdf]",
        "](https://a.b)",
        " million",
        "```",
        "# ",
        "#### ",
        "\\boxed{",
    ],
    *[
        "\\frac",
        "\\u00eb",
        "<think>",
        "</think>",
        "[/THINK]",
        "<|channel|>",
        "final",
        "<|message|>",
        "assistantfinal",
    ],
]
TEXTS = st.lists(st.sampled_from(PIECES) | st.characters(codec="utf-8"), max_size=30).map("".join)
STRINGS = st.text(st.sampled_from('\\u00eb"\n\x00é😀\ud83d'))
VALUES = st.recursive(
    STRINGS | st.integers(), lambda inner: st.lists(inner) | st.dictionaries(STRINGS, inner), max_leaves=5
)
many = settings(max_examples=300)


@many
@given(TEXTS)
def test_an_answer_is_one_unbroken_piece_of_its_text(text):
    assert (answer := final_answer(text)) in text
    assert answer == answer.strip()


@many
@given(TEXTS)
def test_cutting_citations_removes_just_their_spans_and_never_everything(text):
    cut = {place for start, end in citation_spans(text) for place in range(start, end)}
    left = without_citations(text)
    assert left == "".join(letter for place, letter in enumerate(text) if place not in cut)
    assert not cut or any(map(str.isalnum, left))


@many
@given(TEXTS)
def test_no_sentence_reaches_over_a_blank_line_except_in_code(text):
    for start, end in sentence_spans(text):
        assert "\n\n" not in text[start:end] or text[start:].startswith(("```", "~~~"))


@many
@given(TEXTS)
def test_space_round_a_text_changes_neither_its_words_nor_its_value(text):
    assert words(f" {text}\n") == words(text)
    assert conclusion_of(f"{text}\n") == conclusion_of(text)


@many
@given(TEXTS)
def test_every_sentence_leaves_something_to_read(text):
    units = units_of(text, "sentences")
    assert all(unit.read for unit in units)
    assert "".join(
        "".join(text[a:b] for a, b in dict.fromkeys(unit.whole for unit in units)).split()
    ) == "".join(text.split())


@many
@given(TEXTS)
def test_a_text_has_no_word_that_it_lacks_itself(text):
    assert Sources([f"So {text}"]).novelty(f"So {text}")[:4] == (0, 0, 0, 0)


@many
@given(st.lists(VALUES))
def test_unescaped_json_is_the_same_value_and_can_be_encoded(value):
    read = unescaped(json.dumps(value))
    assert json.loads(read.encode()) == json.loads(json.dumps(value))
    assert read.count("é") == json.dumps(value, ensure_ascii=False).count("é")


def test_no_pattern_repeats_a_group_possessively():
    """Before 3.11.5, as on Debian 12, Python matches those wrongly. An atomic group does the same, and rightly."""
    possessive = re.compile(r"(?<!\\)\)(?:[*+?]|\{+[\d,]+\}+)\+")
    assert [
        path.name
        for path in (ROOT / "grm_rerank").rglob("*.py")
        if possessive.search(path.read_text("utf-8"))
    ] == []
