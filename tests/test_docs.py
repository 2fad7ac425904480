"""The manual's code and the examples, on the 135M model. Those for vLLM and Ray run beside their own tests."""

import re

import pytest
from manual import PAGES, RELEASED_PAGES, run_python, runnable_blocks
from support import INVENTED, ROOT, SMALL, SOUND, run_example, stand_in, streamed

import grm_rerank

# The code of the others is the last release's, which tests/releases/ runs.
CHANGED = [page for page in PAGES if runnable_blocks(page) not in [[], *map(runnable_blocks, RELEASED_PAGES)]]


@pytest.fixture(autouse=True)
def _small_by_default(monkeypatch, tmp_path):
    monkeypatch.setattr("grm_rerank.reranker.DEFAULT_MODEL", SMALL)
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("page", CHANGED, ids=lambda page: page.name)
def test_the_code_of_each_page_runs(page, real):
    assert run_python(page, real)


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    def anchors(file):
        headings = re.findall(r"^#+ (.*)", file.read_text(encoding="utf-8"), re.MULTILINE)
        return {re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings}

    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / name if name else page
        assert target.exists()
        assert not anchor or anchor in anchors(target), target


def test_every_public_name_is_documented():
    reference = (ROOT / "docs" / "api.md").read_text(encoding="utf-8")
    assert [name for name in grm_rerank.__all__ if getattr(grm_rerank, name).__name__ not in reference] == []


@pytest.mark.slow
@pytest.mark.chat_model
@pytest.mark.parametrize(
    ("name", "printed"),
    [
        ("multiple_choice_agent", r"warm\?\n  A\) Metal conducts heat.*deck\?\n  Pass\."),
        ("rag_gate", r"^passed.*low_confidence.*not in the passages: Unused days"),
        ("haystack_pipeline", r"^1889 \(confidence 0\."),
        ("langchain_chains", r"^[^\n]*Paris.*finished\? [^\n]*1889.*Tower\? I don't know\."),
        ("llama_index_gate", r"finished\? [^\n]*1889.*Tower\? I don't know\."),
        ("support_agent", r"^Team: [^\n]*\nCall: [^\n]*(get_order|reset_password)"),
        ("worked_solutions", r"^3 vote.*Picked by the reasoning task: [^\n]*72"),
    ],
)
def test_the_examples_run(name, printed, capsys, monkeypatch):
    monkeypatch.setattr(
        "grm_rerank.backends.local.hardware.cpu_has_bfloat16", lambda: False
    )  # Alike on every CPU.
    run_example(name, SMALL)
    assert re.search(printed, capsys.readouterr().out, re.DOTALL)


@pytest.mark.chat_model
def test_the_live_chat_example_runs(capsys):
    with stand_in(lambda body: (200, streamed(SOUND if body["messages"][2:] else INVENTED))) as (url, _):
        run_example("live_chat", url, "m", SMALL)
    assert capsys.readouterr().out.startswith(f"{SOUND}\n(confidence")
