"""Options: after their list, with one list of labels for all, and with no right one or several."""

import csv
import json
from itertools import permutations

import pytest
from support import HANDBOOK, LEAVE, OPTIONS, PASSAGE, QUESTION, marked

from grm_rerank import Example, InputError, Query, Reranker, calibrate, evaluate, load_examples, load_queries
from grm_rerank.fit.labelled import infer_kind
from grm_rerank.judge.route import Terms

pytestmark = pytest.mark.usefixtures("thin_starter")

LABELS = [f"topic {number}" for number in range(80)]


@pytest.fixture(scope="module")
def listing(tiny):
    """A direction that reads the list, whether or not that helps."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("grm_rerank.fit.fitter._WORTH_A_LIST", -1e9)
        direction = calibrate(tiny, marked(60, noise=3))
    head = direction.heads["listed_confidence"]
    heavier = head.model_copy(update={"weights": head.weights | {"listed": 5.0}})
    return Reranker.from_pretrained(
        tiny,
        direction=direction.model_copy(update={"heads": direction.heads | {"listed_confidence": heavier}}),
    )


def test_the_order_of_the_options_changes_nothing(listing):
    found = [
        {each.text: each.probability for each in listing.pick(QUESTION, order).ranking}
        for order in permutations(OPTIONS[:3])
    ]
    assert all(each == pytest.approx(found[0], abs=1e-5) for each in found)


def test_options_that_speak_of_letters_keep_their_order(listing):
    def listed(options):
        job = listing.pipeline.job(Query(question=QUESTION, candidates=options), Terms())
        return listing.pipeline.reader.backend.tokenizer.decode(job.plan.requests[-1].tokens)

    assert "A. neon\nB. argon\nC. Both A and B\n" in listed(["neon", "argon", "Both A and B"])
    assert "A. argon\nB. neon\nC. Both A and B\n" in listed(["argon", "neon", "Both A and B"])


@pytest.mark.parametrize("options", [LABELS[:27], [f"{letter} " + "word " * 90 for letter in "xyz"]])
def test_options_that_no_list_can_hold_are_read_alone(listing, options):
    pick = listing.pick(QUESTION, options)
    assert sum(each.probability for each in pick.ranking) == pytest.approx(1)
    assert [each.index for each in pick.ranking] == list((-listing.score(QUESTION, options)).argsort())


def test_a_list_that_does_not_help_is_not_read(tiny_reranker):
    assert (tiny_reranker.direction.signals, list(tiny_reranker.direction.vectors)) == ([], ["score"])


@pytest.mark.parametrize("context", [None, PASSAGE])
@pytest.mark.parametrize(
    "others", [["Sydney", "Perth"], ["Perth", "Perth", "Perth"], ["2 + 2 = 4, so 4 * 2 = 8."] * 2]
)
def test_neighbours_never_change_a_score(reranker, context, others):
    alone, beside = (
        reranker.score("Which city?", ["Canberra", *each], context=context)[0] for each in ([], others)
    )
    assert alone == pytest.approx(beside, abs=1e-4)


def test_an_option_that_is_printed_twice_gains_nothing(reranker):
    clean, misprinted = (reranker.pick(QUESTION, each) for each in (OPTIONS, [*OPTIONS, "argon"]))
    assert (misprinted.task, misprinted.confidence) == ("factual", pytest.approx(clean.confidence, abs=1e-4))


@pytest.mark.parametrize("odd", [{"correct": []}, {"correct": [0, 1]}, {"candidates": ["a"] * 3}])
def test_one_unusual_row_changes_nothing_for_the_rest(tiny, odd):
    examples = [marked(1)[0].model_copy(update=odd), *marked(30)[1:]]
    assert infer_kind(examples) == "options"
    assert calibrate(tiny, examples).heads["confidence"].form == "softmax"


def with_right(counts):
    return [
        Example(
            question=f"Item {number}?",
            candidates=[f"{number * 7 + place} {'yes' if place < count else 'no'}" for place in range(3)],
            correct=list(range(count)),
        )
        for number, count in enumerate(counts)
    ]


def test_where_no_option_is_right_it_abstains(tiny):
    examples = with_right([1, 1, 0] * 40)
    reranker = Reranker.from_pretrained(tiny, direction=calibrate(tiny, examples[:90], kind="options"))
    pick = reranker.pick("Item?", ["5 no", "6 no", "7 no"])
    assert (pick.answer, pick.reason, len(pick.ranking)) == (None, "no_candidate", 3)
    assert reranker.pick("Item?", ["5 no", "6 yes", "7 no"]).index == 1
    assert (
        evaluate(reranker, examples, kind="options", baselines=[]).accuracy
        > 0.9
        < reranker.direction.held_out.accuracy
    )


def test_selected_has_every_option_that_passes_alone(tiny):
    reranker = Reranker.from_pretrained(
        tiny, direction=calibrate(tiny, with_right([1, 2, 0] * 30), kind="options")
    )
    assert reranker.pick("Item?", ["5 yes", "6 no", "7 yes"]).selected == [0, 2]
    assert reranker.pick("Item?", ["5 no", "6 no"]).selected == []


@pytest.fixture
def routed(tmp_path):
    rows = [(f"Message {number}", LABELS[number % 80] * bool(number % 8)) for number in range(48)]
    with (tmp_path / "routed.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("question", "label"), *rows])
    (tmp_path / "labels.txt").write_bytes(("\ufeff" + "\r\n".join(LABELS) + "\r\n\r\n").encode())
    return tmp_path / "routed.csv", tmp_path / "labels.txt"


@pytest.mark.slow
def test_the_commands_take_one_list_of_labels(command, tiny, routed, tmp_path):
    data, shared, out = routed[0], ("--labels", routed[1]), tmp_path / "router.safetensors"
    status, shown, _ = command("calibrate", data, *shared, "--model", tiny, "--out", out, "--json")
    assert (status, json.loads(shown)["heads"]["confidence"]["form"]) == (0, "softmax_or_none")
    data.write_text("question,label\nOne,topic 3\nTwo,\n")
    assert (
        json.loads(
            command("evaluate", data, *shared, "--direction", out, "--baselines", "chance", "--json")[1]
        )["questions"]
        == 2
    )
    assert command("batch", data, tmp_path / "picks.jsonl", *shared, "--direction", out)[0] == 0
    assert [
        len(json.loads(line)["ranking"]) for line in (tmp_path / "picks.jsonl").read_text().splitlines()
    ] == [80, 80]
    assert "--labels" in command("batch", data, tmp_path / "picks.jsonl", "--direction", out)[2]


def test_a_row_names_its_labels_or_says_what_is_wrong():
    rows = [{"question": "a", "label": "Topic 1|topic 2"}, {"question": "b", "label": None}]
    assert [each.correct for each in load_examples(rows, labels=LABELS)] == [[1, 2], []]
    with pytest.raises(InputError, match="row 1: 'other' is not among the labels"):
        load_examples([{"question": "a", "label": "other"}], labels=LABELS)
    with pytest.raises(InputError, match="twice"):
        load_examples(rows, labels=["a", "a"])


def test_with_a_context_a_gate_gives_the_winners_confidence_unless_a_task_is_named(reranker):
    options = {
        "x": "A) You get 90 days of leave and a yacht.",
        "y": "B) Everyone gets a voucher worth 900 euros.",
    }
    asked = {"question": LEAVE, "candidates": options, "context": HANDBOOK}
    named, pick = reranker.pick(**asked, task="factual"), reranker.pick(**asked)
    check = reranker.check(LEAVE, named.answer[3:], context=HANDBOOK)
    assert (named.task, pick.task, pick.label, pick.threshold) == ("factual", "grounded", named.label, None)
    assert pick.confidence == pytest.approx(check.confidence, abs=1e-4)
    assert [pick.answer[each.start : each.end] for each in pick.sentences] == [named.answer[3:]]
    [many] = reranker.pick_many([asked], threshold=0.5)
    assert (named.confidence >= 0.5, many.answer, many.reason) == (True, None, "low_confidence")


def test_with_labels_a_file_needs_only_its_messages(tmp_path):
    (path := tmp_path / "inbox.csv").write_text('message\n"Hi, where is it?"\nLate; again, too\n')
    queries = load_queries(path, columns={"question": "message"}, labels=LABELS)
    assert [each.question for each in queries] == ["Hi, where is it?", "Late; again, too"]
