import json
import re
from html.parser import HTMLParser

import pytest
from support import ROOT, marked

from grm_rerank import Example, InputError, evaluate, load_examples
from grm_rerank.evaluation import Report

pytestmark = pytest.mark.usefixtures("thin_starter")

UNSEEN = marked(100)[60:]


@pytest.fixture(scope="module")
def report(tiny_reranker):
    return evaluate(tiny_reranker, marked(100))


def test_it_leaves_out_calibration_questions_and_agrees_with_pick(tiny_reranker, report):
    picks = list(tiny_reranker.pick_many(example.query() for example in UNSEEN))
    assert (report.questions, report.left_out) == (40, 60)
    assert [result.pick.confidence for result in report.results] == pytest.approx(
        [pick.confidence for pick in picks], abs=1e-4
    )
    assert (
        report.accuracy
        == sum(pick.index in each.correct for pick, each in zip(picks, UNSEEN, strict=True)) / 40
    )
    assert report.accuracy.low < report.accuracy <= report.accuracy.high
    with pytest.raises(InputError, match="calibrated on all 60"):
        evaluate(tiny_reranker, marked(60))


def test_the_baselines_for_options_and_the_control_that_exposes_style(report):
    assert set(report.baselines) == {
        "chance", "longest", "shortest", "logprob", "logprob_per_token", "logprob_per_character", "lettered",
    }  # fmt: skip
    assert report.baselines["chance"] == pytest.approx(1 / 3)
    assert report.question_removed > 0.7  # "yes" is right whatever the question.
    assert report.comparison.baseline == "longest"
    assert report.comparison.difference == pytest.approx(report.accuracy - report.baselines["longest"])
    assert "ties with the best baseline (longest answer)" in report.verdict


def test_winning_and_losing_are_said_plainly(tiny_reranker):
    assert "beats the best baseline (chance)" in evaluate(tiny_reranker, UNSEEN, baselines=["chance"]).verdict
    contrary = [each.model_copy(update={"correct": [(each.correct[0] + 1) % 3]}) for each in UNSEEN]
    assert "loses to" in evaluate(tiny_reranker, contrary, baselines=["chance"]).verdict


@pytest.mark.slow
def test_the_baselines_for_samples(tiny_reranker):
    examples = [
        Example(question="One?", candidates=["a", "B", "b.", "c"], correct=[1, 2]),
        Example(question="Two?", candidates=["a", "a", "b", "b"], correct=[0, 1]),
        Example(question="Three?", candidates=["a", "b", "b", "b"], correct=[]),
        Example(question="Four?", candidates=["", " "], correct=[]),
    ]
    report = evaluate(tiny_reranker, examples)
    expected = {"chance": 0.25, "first": 0.25, "majority": 0.375, "any_right": 0.5}
    assert {name: report.baselines[name] for name in expected} == expected
    assert report.comparison.baseline != "any_right"
    assert "only a guide" in report.verdict


@pytest.mark.slow
def test_single_answers_are_compared_by_auroc(real_gate):
    report = evaluate(
        real_gate,
        load_examples(ROOT / "benchmarks/data/planted_errors.jsonl")[:20],
        baselines=["longest", "logprob"],
    )
    assert "only 4 group" in report.verdict
    assert (report.kind, report.baselines, report.comparison.measure) == ("single", {}, "auroc")
    assert report.comparison.difference == pytest.approx(report.auroc - max(report.auroc_baselines.values()))
    for point in report.thresholds:
        wrong = [each.pick.confidence < point.threshold for each in report.results if not each.right]
        assert point.wrong_flagged == pytest.approx(sum(wrong) / len(wrong))


def test_gold_answers_are_sampled_first(tiny_reranker):
    gold = [Example(question=f"Which {number}?", answers=["yes"]) for number in range(6)]
    report = evaluate(
        tiny_reranker, gold, generator=lambda messages, n: ["1 no", "2 yes"], n=2, baselines=["first"]
    )
    assert (report.kind, report.accuracy, report.baselines) == ("samples", 1, {"first": 0})


def test_a_limit_draws_with_the_seed(tiny_reranker):
    def drawn(seed):
        return [
            each.question
            for each in evaluate(tiny_reranker, UNSEEN, baselines=[], limit=9, seed=seed).results
        ]

    assert drawn(1) == drawn(1) != drawn(2)
    assert len(drawn(1)) == 9


@pytest.mark.parametrize(
    "arguments", [{"baselines": ["majority"]}, {"baselines": ["x"]}, {"limit": 0}, {"seed": -1}]
)
def test_bad_arguments(tiny_reranker, arguments):
    with pytest.raises(InputError, match=next(iter(arguments))[:4]):
        evaluate(tiny_reranker, UNSEEN, **arguments)


def test_the_report_survives_json(report):
    text = report.model_dump_json()
    assert json.loads(text)["accuracy"].keys() == {"value", "low", "high"}
    assert Report.model_validate_json(text) == report


def test_the_page_is_self_contained_and_keeps_text_as_text(tiny_reranker, tmp_path):
    hostile = "</td><script>alert(1)</script> {{ 7*7 }} $x^$ &amp;"
    evaluate(tiny_reranker, [Example(question=hostile, candidates=[hostile], correct=[])]).save_html(
        tmp_path / "page.html"
    )
    page, tags, texts = (tmp_path / "page.html").read_text(), [], []
    parser = HTMLParser()
    parser.handle_starttag, parser.handle_data = lambda tag, _: tags.append(tag), texts.append
    parser.feed(page)
    assert texts.count(hostile) == 2
    assert "script" not in tags
    assert re.findall(r'(?:src|href)="(\w+):', page) == ["data"]


@pytest.mark.parametrize(
    "predicted",
    [
        lambda at, texts: texts[at],
        lambda at, _: "ABC"[at],
        lambda at, _: at + 1,
        lambda at, _: str([float(at == each) for each in range(3)]),
    ],
)
def test_your_own_predictions_are_set_beside_ours(command, tiny_direction, tmp_path, predicted):
    rows = [
        {
            "question": each.question,
            **dict(zip("ABC", each.candidates, strict=True)),
            "answer": "ABC"[each.correct[0]],
        }
        | {"today": predicted((each.correct[0] + (number % 4 == 0)) % 3, each.candidates)}
        for number, each in enumerate(marked(80)[60:])
    ]
    (tmp_path / "own.json").write_text(json.dumps(rows))
    options = ["--direction", tiny_direction, "--baselines", "none", "--baseline", "today", "--json"]
    report = json.loads(command("evaluate", tmp_path / "own.json", *options)[1])
    assert report["comparison"]["baseline"] == "yours"
    assert sum(each["baselines"]["yours"] for each in report["results"]) == 15


def test_your_own_scores_of_single_answers_are_compared_by_auroc(tiny_reranker):
    scores = [0.9, "factual", "0.8", 0.7, None, "hallucinated", 0.1, 0.75]
    rows = [
        {"question": f"Why {n}?", "response": f"{n} yes", "correct": n < 4, "judge": each}
        for n, each in enumerate(scores)
    ]
    report = evaluate(tiny_reranker, load_examples(rows, columns={"baseline": "judge"}), baselines=[])
    assert (report.comparison.baseline, report.auroc_baselines["yours"]) == ("yours", 15 / 16)
    with pytest.raises(InputError, match="names no column"):
        load_examples(rows, columns={"baseline": "absent"})
