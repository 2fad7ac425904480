"""The manual's code and the examples, on the 135M model. Those for vLLM and Ray run beside their own tests."""

import re

import pytest
from support import ROOT, SMALL, completion, python_blocks, run_example, serving, stand_in, starter

import grm_rerank

PAGES = [ROOT / "README.md", ROOT / "directions" / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.fixture(autouse=True)
def _small_by_default(monkeypatch, tmp_path):
    monkeypatch.setattr("grm_rerank.reranker.DEFAULT_MODEL", SMALL)
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if python_blocks(page) and page.name != "vllm.md"],
    ids=lambda page: page.name,
)
def test_the_code_of_each_page_runs(page, tmp_path, tiny_reranker):
    examples = starter("factual", 16)
    files = {"labelled.jsonl": examples[:12], "held-out.jsonl": examples[12:]}
    files["gold.jsonl"] = [
        grm_rerank.Example(question=f"Capital of France, {n}?", answers=["Paris"]) for n in range(6)
    ]
    for name, rows in files.items():
        (tmp_path / name).write_text("\n".join(row.model_dump_json(exclude_unset=True) for row in rows))

    names = {}
    with (
        stand_in(lambda body: (200, completion("Paris", "Lyon"))) as (upstream, _),
        serving(tiny_reranker, upstream=upstream) as url,
    ):
        for code in python_blocks(page):
            if not re.search(r"VLLMGenerator\(|import ray", code):
                exec(
                    code.replace("http://127.0.0.1:8000/v1", upstream).replace("http://127.0.0.1:8080", url),
                    names,
                )
    assert len(names) > 1


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_every_public_name_is_documented():
    reference = (ROOT / "docs" / "api.md").read_text(encoding="utf-8")
    assert [name for name in grm_rerank.__all__ if getattr(grm_rerank, name).__name__ not in reference] == []


@pytest.mark.parametrize(
    ("name", "printed"),
    [
        ("multiple_choice_agent", r"warm\?\n  A\) Metal conducts heat.*deck\?\n  Pass\."),
        ("rag_gate", r"^passed.*low_confidence.*not in the passages: Unused days[^\n]*\nrefusal"),
        ("haystack_pipeline", r"^1889 \(confidence 0\."),
        ("langchain_chains", r"^[^\n]*Paris.*finished\? [^\n]*1889.*Tower\? I don't know\."),
        ("llama_index_gate", r"finished\? [^\n]*1889.*Tower\? I don't know\."),
        ("worked_solutions", r"^3 vote.*Picked by the reasoning task: [^\n]*72"),
    ],
)
def test_the_examples_run(name, printed, capsys, monkeypatch):
    monkeypatch.setattr(
        "grm_rerank.backends.local.hardware.cpu_has_bfloat16", lambda: False
    )  # Alike on every CPU.
    run_example(name, SMALL)
    assert re.search(printed, capsys.readouterr().out, re.DOTALL)
