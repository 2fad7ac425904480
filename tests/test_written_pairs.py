"""The model-written pairs for fitting: a slip in a span would teach a direction the wrong words."""

import json
import re

import pytest
from support import ROOT

from grm_rerank import load_examples


@pytest.fixture(params=["answer_pairs", "step_pairs"])
def path(request):
    return ROOT / "benchmarks" / "data" / f"{request.param}.jsonl"


def test_a_twin_differs_only_in_its_wrong_spans(path):
    rows = map(json.loads, path.read_bytes().splitlines())
    for row, example in zip(rows, load_examples(path), strict=True):
        (right, twin), (_, spans) = example.candidates, example.wrong_spans
        assert (example.correct, right != twin, bool(spans)) == ([0], True, True)
        edges = [0, *(edge for span in spans for edge in span), len(twin)]
        shared = [
            re.escape(twin[start:end].strip()) for start, end in zip(edges[::2], edges[1::2], strict=True)
        ]
        assert row.get("bad") == "name" or re.fullmatch(".*".join(shared), right.strip(), re.DOTALL), twin


def test_only_sentences_of_the_right_answer_are_listed_as_no_claim(path):
    for row in map(json.loads, path.read_bytes().splitlines()):
        for sentence in (each for kind in ("advice", "none", "refusal") for each in row.get(kind, ())):
            assert sentence in row["candidates"][0]
