"""Tables, code and JSON through a gate."""

import json
import random

import pytest
from support import HANDBOOK, LEAVE, in_pieces

from grm_rerank.chat.gating import gated, summary
from grm_rerank.judge.shown import joined
from grm_rerank.read.units import units_of

HEADING = "| Who | Days |\n|---|---|"
ROWS = ["| Staff | 25 |", "| Interns | 90 |"]
CODE = "```sh\nleave book \\\n  --days 25\n```"
OBJECT = json.dumps({"days": 25, "notice": {"weeks": 2}}, indent=1)
MIXED = "\n\n".join(["Staff get 25 days.", "\n".join([HEADING, *ROWS]), CODE, OBJECT, "Ask two weeks ahead."])


@pytest.fixture(scope="module")
def mixed(grounded_reranker):
    return grounded_reranker.check(LEAVE, MIXED, context=HANDBOOK, threshold=0)


def failing(pick, *texts):
    return [each.model_copy(update={"supported": each.text not in texts}) for each in pick.sentences]


def test_every_unit_lies_at_its_place_and_only_json_has_paths(mixed):
    assert all(MIXED[each.start : each.end] == each.text for each in mixed.sentences)
    assert [(each.path, each.text) for each in mixed.sentences if each.path] == [
        ("/days", "25"),
        ("/notice/weeks", "2"),
    ]
    assert {each.kind for each in mixed.sentences if each.text in (HEADING, "```sh", "```")} == {"none"}
    assert mixed.answer == joined(MIXED, mixed.sentences) == MIXED


@pytest.mark.parametrize(
    ("wrong", "gone"),
    [
        (["90"], f"\n{ROWS[1]}"),
        (["Staff"], f"\n{ROWS[0]}"),
        (["Staff", "90"], "\n".join([HEADING, *ROWS, "\n"])),
        ([HEADING], "\n".join([HEADING, *ROWS, "\n"])),
        (["--days 25"], f"{CODE}\n\n"),
        (["2"], f"{OBJECT}\n\n"),
    ],
)
def test_dropping_takes_a_whole_row_block_or_object(mixed, wrong, gone):
    assert joined(MIXED, failing(mixed, *wrong)) == MIXED.replace(gone, "")


def test_what_a_stream_has_shown_is_never_broken_and_never_taken_back(mixed):
    rng = random.Random(0)
    for _ in range(50):
        sentences = [each.model_copy(update={"supported": rng.random() < 0.85}) for each in mixed.sentences]
        final = joined(MIXED, sentences)
        for count in range(len(sentences)):
            shown = joined(MIXED, sentences[:count])
            assert final.startswith(shown)
            assert (shown.count("```") % 2, shown.count("{") - shown.count("}")) == (0, 0)
            assert (HEADING in shown) == any(f"{HEADING}\n{row}" in shown for row in ROWS)


def test_a_summary_shows_nothing_of_a_block_that_was_dropped(mixed):
    failed = {"sentences": failing(mixed, "2"), "reason": "low_confidence", "abstained": True}
    shown = summary(gated(mixed.model_copy(update=failed), "drop"))
    assert "weeks" not in json.dumps([[each["text"], each["path"]] for each in shown["sentences"][:-1]])
    assert shown["answer"] == MIXED.replace(f"{OBJECT}\n\n", "")


def test_a_stream_gives_the_verdicts_of_check(real_gate):
    whole = real_gate.check(LEAVE, MIXED, context=HANDBOOK)
    stream = real_gate.check_stream(LEAVE, in_pieces(MIXED, random.Random(1)), context=HANDBOOK)
    for found in (list(stream), stream.pick.sentences):
        for ours, theirs in zip(found, whole.sentences, strict=True):
            assert ours.probability == pytest.approx(theirs.probability, abs=1e-3)
            assert ours.model_copy(update={"probability": theirs.probability}) == theirs


@pytest.mark.parametrize(
    "html",
    [
        "<table>\n<tr><td>Staff</td>\n<td>{} days</td></tr>\n</table>",
        '<UL class="leave">\n<li>Staff\n<ul><li>days</li></ul>\n<li>Staff get {} days.</li></UL>',
        '<div><table>\n<tr><td>\n{{"days": 25}}\n</td></tr>\n\n<tr><td>Staff get {} days</td></tr></table ></div>',
        '<pre>\n{{"days": 25}} Staff\n\nStaff get {} days.\n</pre>',
        "<ul> Staff get {} days.",
    ],
)
def test_html_is_kept_or_dropped_whole_in_a_check_and_in_a_stream(grounded_reranker, html):
    before, after, terms = "Staff get 25 days.", "Ask two weeks ahead.", {"context": HANDBOOK}
    for days, is_kept in [(25, True), (90, False)]:
        text = "\n\n".join([before, html.format(days), after])
        wanted = text if is_kept else f"{before}\n\n{after}"
        assert grounded_reranker.check(LEAVE, text, unsupported="drop", **terms).answer == wanted
        pieces = in_pieces(text, random.Random(0))
        assert "".join(grounded_reranker.gate_stream(LEAVE, lambda _, own=pieces: own, **terms)) == wanted


@pytest.mark.parametrize(
    "text", ["<ul>\n<li>Staff get 25 days{}.</li>\n</ul>", f"{HEADING}\n| Staff | 25{{}} |"]
)
def test_a_citation_of_no_passage_is_removed_inside_a_block(grounded_reranker, text):
    for mark, kept in [(" [2]", " [2]"), (" [7]", "")]:
        verdict = grounded_reranker.check(LEAVE, text.format(mark), context=HANDBOOK, threshold=0)
        assert verdict.answer == text.format(kept)


def test_a_sentence_of_html_is_judged_as_prose_is(grounded_reranker):
    text = '<ul> ```leave```\n<li>Staff get 25 days of paid leave a year, <a href="https://x.io">leave</a>.</li>\n</ul>'
    assert grounded_reranker.check(LEAVE, text, context=HANDBOOK).sentences[1].probability < 0.01
    assert not units_of(text, "sentences")[1].is_structured
