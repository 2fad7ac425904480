"""Our metrics in the real deepeval and ragas, with their telemetry off."""

import asyncio
import math

import pytest
from support import PASSAGE, ROOT, SMALL, WHEN, python_blocks

from grm_rerank import Example, InputError, Reranker, calibrate

pytestmark = [pytest.mark.metrics, pytest.mark.chat_model]

BACKED, INVENTED = "It was finished in 1889.", "It is made of green glass from Peru."
ANSWERS = {BACKED: 1.0, f"{BACKED} {INVENTED}": 0.5, INVENTED: 0.0}


@pytest.fixture(autouse=True)
def offline(monkeypatch, tmp_path):
    monkeypatch.setenv("DEEPEVAL_TELEMETRY_OPT_OUT", "1")
    monkeypatch.setenv("RAGAS_DO_NOT_TRACK", "true")
    monkeypatch.setenv("LITELLM_LOCAL_MODEL_COST_MAP", "True")  # Or DSPy fetches it.
    monkeypatch.chdir(tmp_path)  # deepeval writes a folder where it runs.


def case(answer, **fields):
    from deepeval.test_case import LLMTestCase

    return LLMTestCase(input=WHEN, actual_output=answer, **{"retrieval_context": [PASSAGE]} | fields)


@pytest.mark.parametrize("run_async", [True, False])
def test_deepeval_evaluates_with_it(run_async, real):
    from deepeval import evaluate
    from deepeval.evaluate import AsyncConfig
    from grm_rerank.integrations.deepeval import SupportedShare

    shares = ANSWERS | {"I don't know.": 1.0}
    report = evaluate(
        list(map(case, shares)), [SupportedShare(real)], async_config=AsyncConfig(run_async=run_async)
    )
    found = {each.actual_output: each.metrics_data[0] for each in report.test_results}
    assert {answer: each.score for answer, each in found.items()} == shares
    assert [found[answer].success for answer in shares] == [True, False, False, True]
    assert found[f"{BACKED} {INVENTED}"].reason.splitlines()[1:] == [INVENTED]


def test_deepeval_passes_nothing_unchecked(real, small_model):
    from grm_rerank.integrations.deepeval import SupportedShare

    assert SupportedShare(real).measure(case(BACKED, retrieval_context=[])) == 0
    assert SupportedShare(real, claim_threshold=1).measure(case(BACKED)) == 0
    with pytest.raises(InputError, match="retrieval_context"):
        SupportedShare(real).measure(case(BACKED, retrieval_context=None))
    assert SupportedShare(Reranker.from_pretrained(small_model, task="factual")).measure(case(INVENTED)) == 0


def test_deepeval_can_skip_a_case_without_passages(real):
    from deepeval import evaluate
    from deepeval.evaluate import ErrorConfig
    from grm_rerank.integrations.deepeval import SupportedShare

    cases = [case(BACKED), case(INVENTED, retrieval_context=None)]
    report = evaluate(cases, [SupportedShare(real)], error_config=ErrorConfig(skip_on_missing_params=True))
    assert [each.actual_output for each in report.test_results if each.metrics_data] == [BACKED]


def test_a_gate_without_sentences_is_refused_and_cached_apart(real):
    from grm_rerank.integrations.deepeval import SupportedShare

    examples = [
        Example(
            question=f"When, {n}?",
            context=f"In {n}.",
            candidates=[f"In {n + n % 2}."],
            correct=[0] * (n % 2 == 0),
        )
        for n in range(12)
    ]
    whole = Reranker.from_pretrained(
        SMALL, direction=calibrate(real, examples, kind="single", method="paper")
    )
    with pytest.raises(InputError, match="whole answers"):
        SupportedShare(whole).measure(case(INVENTED))
    metrics = [SupportedShare(whole), SupportedShare(real), SupportedShare(real, None, 0.7)]
    assert len({each.evaluation_model for each in metrics}) == 3


def test_ragas_evaluates_with_it(real):
    from grm_rerank.integrations.ragas import SupportedShare
    from ragas import EvaluationDataset, evaluate

    rows = [{"user_input": WHEN, "response": each, "retrieved_contexts": [PASSAGE]} for each in ANSWERS]
    metric = SupportedShare(real)
    report = evaluate(EvaluationDataset.from_list(rows), [metric], raise_exceptions=True)
    assert report["supported_share"] == list(ANSWERS.values())
    assert [each.value for each in metric.batch_score(rows)] == list(ANSWERS.values())
    assert math.isnan(asyncio.run(metric.ascore(WHEN, "I don't know.", [PASSAGE])).value)


def test_the_manual(real, monkeypatch):
    import dspy

    monkeypatch.setattr(Reranker, "from_pretrained", lambda: real)
    names = {}
    for code in python_blocks(ROOT / "docs/reference/metrics.md"):
        exec(code, names)
    names["test_the_answer_is_backed"]()
    example = dspy.Example(question=WHEN, context=[PASSAGE])
    assert [names["faithfulness"](example, dspy.Prediction(answer=each)) for each in ANSWERS] == [1, 0.5, 0]

    class Writer(dspy.Module):
        def __init__(self):
            self.write = dspy.Predict("question, context -> answer")

        def forward(self, **inputs):
            return self.write(**inputs)

    reflections = dspy.utils.DummyLM([{"instruction": "Keep to the passages."}] * 9)
    with dspy.context(lm=dspy.utils.DummyLM([{"answer": INVENTED}] * 30)):
        optimiser = dspy.GEPA(
            names["faithfulness"], max_metric_calls=4, reflection_lm=reflections, num_threads=1
        )
        optimiser.compile(Writer(), trainset=[example.with_inputs("question", "context")])
    assert "is not backed by the passages" in str(reflections.history)
