"""Our log-probability baselines against EleutherAI's harness, on 100 ARC questions."""

import json
import os
from pathlib import Path

import numpy as np
import pytest

from grm_rerank import evaluate, load_examples

pytestmark = pytest.mark.lm_eval


def test_the_baselines_make_the_harnesss_choices(small_model, small_tokenizer, real, tmp_path):
    from lm_eval import simple_evaluate
    from lm_eval.models.huggingface import HFLM
    from lm_eval.tasks import TaskManager

    examples = load_examples(Path(os.environ["GRM_RERANK_DATA"]) / "arc_challenge/ARC-Challenge-Dev.jsonl")[
        :100
    ]
    rows = [
        {"question": each.question, "choices": each.candidates, "gold": each.correct[0]} for each in examples
    ]
    (tmp_path / "arc.jsonl").write_text("\n".join(map(json.dumps, rows)))
    task = {
        "task": "local_arc",
        "dataset_path": "json",
        "dataset_kwargs": {"data_files": {"test": str(tmp_path / "arc.jsonl")}},
        "test_split": "test",
        "output_type": "multiple_choice",
        "doc_to_text": "Question: {{question}}\nAnswer:",
        "doc_to_choice": "choices",
        "doc_to_target": "gold",
        "metric_list": [{"metric": "acc"}, {"metric": "acc_norm"}],
    }
    (tmp_path / "arc.yaml").write_text(json.dumps(task))
    theirs = simple_evaluate(
        HFLM(small_model, tokenizer=small_tokenizer, batch_size=8),
        tasks=["local_arc"],
        task_manager=TaskManager(include_path=str(tmp_path), include_defaults=False),
        bootstrap_iters=0,
    )["samples"]["local_arc"]

    for baseline, metric in (("logprob", "acc"), ("logprob_per_character", "acc_norm")):
        # With the harness's choice marked as the right one, the baseline must always be right.
        chosen = []
        for sample in theirs:
            example = examples[sample["doc_id"]]
            values = np.array([float(response[0]) for response in sample["filtered_resps"]])
            values /= [len(text) if metric == "acc_norm" else 1 for text in example.candidates]
            assert sample[metric] == (values.argmax() in example.correct)
            if np.diff(np.sort(values))[-1] > 1e-4:
                chosen.append(example.model_copy(update={"correct": [int(values.argmax())]}))
        report = evaluate(real, chosen, baselines=[baseline])
        assert report.questions >= 95
        assert report.baselines[baseline] == 1
