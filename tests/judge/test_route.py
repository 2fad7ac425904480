"""Which task judges a call, and whether its confidence is then to be trusted."""

import warnings

import pytest
from support import OPTIONS, PASSAGE, QUESTION, WHEN, marked

from grm_rerank import DirectionError, GrmWarning, Query, Reranker, Sample, calibrate, evaluate
from grm_rerank.judge.route import Terms, fitting_task

pytestmark = pytest.mark.usefixtures("thin_starter")

TOOL_CHAT = [{"role": "user", "content": WHEN}, {"role": "tool", "content": PASSAGE}]


@pytest.mark.parametrize(
    ("kind", "fields", "task"),
    [
        (None, {"candidates": ["Rr", "rr"]}, "factual"),
        (None, {"candidates": ["1925", "1889"], "context": PASSAGE}, "factual"),
        (None, {"candidates": ["Paris", "Paris.", "Lyon"]}, "open"),
        (None, {"candidates": [Sample("Paris"), Sample("Lyon")]}, "open"),
        (None, {"candidates": ["1889"], "context": PASSAGE}, "grounded"),
        (None, {"candidates": ["1889"], "context": []}, "grounded"),
        (None, {"candidates": ["It did. Twice.", "No", "Yes"], "context": PASSAGE}, "factual"),
        ("single", {"question": [{"role": "system", "content": "Be kind."}, TOOL_CHAT[0]]}, "factual"),
        ("samples", {}, "open"),
        ("samples", {"context": PASSAGE}, "grounded"),
        ("single", {}, "factual"),
        ("single", {"context": []}, "grounded"),
        ("single", {"question": TOOL_CHAT}, "grounded"),
        (
            "single",
            {"question": [TOOL_CHAT[0], {"role": "function", "name": "look", "content": PASSAGE}]},
            "grounded",
        ),
    ],
)
def test_the_task_that_fits(kind, fields, task):
    assert fitting_task(Query(**{"question": WHEN, "candidates": ["1889"]} | fields), Terms(kind)) == task


@pytest.mark.filterwarnings("ignore:.*told right from wrong poorly")
@pytest.mark.filterwarnings("error::grm_rerank.GrmWarning")
def test_one_reranker_gives_what_each_named_task_does(small_model, real_open, real_gate):
    auto = Reranker.from_pretrained(small_model)
    assert auto.pipeline.directions == {}
    for named, task, call in [
        (
            Reranker.from_pretrained(small_model, task="factual"),
            "factual",
            lambda r: r.pick(QUESTION, OPTIONS),
        ),
        (real_open, "open", lambda r: r.answer(WHEN, lambda *_: ["1889", "1925"], n=2)),
        (real_gate, "grounded", lambda r: r.check(WHEN, "1889", context=PASSAGE, threshold=0.5)),
    ]:
        pick = call(auto)
        assert (pick, pick.task, pick.calibrated) == (call(named), task, task != "grounded")


def test_a_call_names_its_task(real, real_open, tiny_reranker):
    assert real_open.pick(QUESTION, OPTIONS, task="auto").task == "factual"
    assert real.pick(QUESTION, OPTIONS, task="knowledge").task == "knowledge"
    assert real.score(QUESTION, OPTIONS, task="open") == pytest.approx(
        real_open.score(QUESTION, OPTIONS), abs=1e-4
    )
    assert tiny_reranker.pick("Item?", ["1 no", "2 yes"]).task is None
    with pytest.raises(DirectionError, match="no 'nonsense' direction"):
        real.answer(QUESTION, lambda *_: pytest.fail("it sampled"), task="nonsense")


def test_tasks_mix_in_one_stream(reranker):
    queries = [
        Query(question=QUESTION, candidates=OPTIONS),
        Query(question=WHEN, candidates=["1889"], context=PASSAGE),
        Query(question=WHEN, candidates=["1889", "1889", "1925"]),
    ] * 2
    picks = list(reranker.pick_many(queries))
    assert [pick.task for pick in picks] == ["factual", "grounded", "open"] * 2
    alone = [
        reranker.pick(each.question, each.candidates, context=each.context).confidence for each in queries
    ]
    assert [pick.confidence for pick in picks] == pytest.approx(alone, abs=1e-4)


def test_evaluate_takes_the_task_that_fits_the_file(reranker):
    report = evaluate(reranker, marked(6), kind="samples", baselines=[])
    assert {result.pick.task for result in report.results} == {"open"}


@pytest.fixture(scope="module")
def certified(tiny):
    return calibrate(tiny, marked(80), max_error=0.2, dtype="float32")


@pytest.mark.parametrize(
    ("dtype", "change", "calibrated", "cause"),
    [
        ("float32", {"context": PASSAGE}, False, "without contexts"),
        (
            "float32",
            {"candidates": ["long " * 30 + "no", "long " * 30 + "yes", "3 no"]},
            False,
            "much longer",
        ),
        ("bfloat16", {}, True, "certified in float32"),
    ],
)
def test_an_unlike_call_is_not_vouched_for_and_warns_once(tiny, certified, dtype, change, calibrated, cause):
    reranker = Reranker.from_pretrained(tiny, direction=certified, dtype=dtype)
    with warnings.catch_warnings(record=True, action="always") as caught:
        picks = [
            reranker.pick(**{"question": "Item?", "candidates": ["1 no", "2 yes", "3 no"]} | change)
            for _ in range(2)
        ]
    assert [(pick.calibrated, pick.certified) for pick in picks] == [(calibrated, False)] * 2
    assert [cause in str(each.message) for each in caught] == [True]


def test_a_grounded_call_needs_a_context(small_model):
    with pytest.warns(GrmWarning, match="this call has none"):
        assert (
            not Reranker.from_pretrained(small_model, task="grounded")
            .check(WHEN, "1889", threshold=0)
            .calibrated
        )


def test_a_sample_too_long_for_the_window_loses(tiny_reranker):
    pick = tiny_reranker.pick("Item?", ["yes " * 300, "1 no", "2 yes"])
    assert (pick.index, pick.too_long, len(pick.ranking)) == (2, [0], 2)
