"""A program that follows the last release's user docs keeps working."""

import json
import shutil
from pathlib import Path

import httpx
import pytest
import typer
from manual import RELEASED_PAGES, run_python, runnable_blocks, servers, shell_commands, write_files
from support import ROOT, SMALL

from grm_rerank.cli import app


@pytest.fixture(autouse=True)
def _small_by_default(monkeypatch, tmp_path):
    for module in ("reranker", "cli.calibrate"):
        monkeypatch.setattr(f"grm_rerank.{module}.DEFAULT_MODEL", SMALL)
    monkeypatch.chdir(tmp_path)


def pages(programs_in):
    quick = ("README.md",)
    return [
        pytest.param(page, id=page.name, marks=[pytest.mark.slow] * (page.name not in quick))
        for page in filter(programs_in, RELEASED_PAGES)
    ]


@pytest.mark.parametrize("page", pages(runnable_blocks))
def test_its_python_runs(page, real):
    assert run_python(page, real)


@pytest.mark.parametrize("page", pages(shell_commands))
def test_its_commands_run(page, real, command):
    write_files(for_a_gate=page.name == "gating.md")
    Path("shared").mkdir()
    shutil.copy(
        ROOT / "tests" / "fixtures" / "release-2" / "gate.safetensors", "shared/direction.safetensors"
    )
    with servers(real) as addressed:
        for program, *words in shell_commands(page):
            arguments = list(map(addressed, words))
            if program == "curl":
                assert httpx.post(arguments[0], json=json.loads(arguments[-1]), timeout=60).status_code == 200
            elif arguments[0] == "serve" or "--scorer-url" in arguments:  # It never ends, or needs vLLM.
                assert (
                    typer.main.get_command(app).commands[arguments[0]].make_context("", arguments[1:]).params
                )
            else:
                status, _, error = command(*arguments)
                assert status == 0, error
