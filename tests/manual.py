"""Run a manual's code as its reader would, with a few rows in each file that it names."""

import csv
import json
import re
import shlex
from contextlib import contextmanager
from pathlib import Path

from support import ROOT, completion, python_blocks, serving, stand_in, starter

from grm_rerank import Example

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
# The code blocks of the last release's pages. Replace them at each release.
RELEASED_PAGES = sorted((ROOT / "tests" / "fixtures" / "release-3" / "manual").iterdir())


def is_runnable(page, code):
    """The code for vLLM, Ray and the metrics runs beside their own tests."""
    return page.name not in ("vllm.md", "metrics.md") and not re.search(r"VLLMGenerator\(|import ray", code)


def runnable_blocks(page):
    return [code for code in python_blocks(page) if is_runnable(page, code)]


def examples_with_output(page):
    """Each block of Python, with the block of text that follows it."""
    pattern = r"^```python\n((?:(?!```).*\n)*)```\n(?:\n```text\n((?:(?!```).*\n)*)```)?"
    found = re.findall(pattern, page.read_text(encoding="utf-8"), re.MULTILINE)
    return [(code, output) for code, output in found if is_runnable(page, code)]


def shell_commands(page):
    """The words of each `grm-rerank` and `curl` command."""
    blocks = re.findall(r"^```sh\n(.*?)^```", page.read_text(encoding="utf-8"), re.MULTILINE | re.DOTALL)
    script = "".join(blocks).replace("\\\n", "").replace(".venv/bin/", "")
    return list(
        map(shlex.split, re.findall(r"^(?:grm-rerank|curl) (?:'[^']*'|[^\n'])*", script, re.MULTILINE))
    )


def write_files(*, for_a_gate=False):
    options = starter("factual", 16)
    towns = ["Aldby", "Brill", "Corfe", "Dent", "Eyam", "Frome", "Goole", "Hythe"]
    log = [
        {
            "question": f"When did the mill at {town} open, {year}?",
            "context": f"The mill at {town} opened in {1800 + n}.",
            "answer": f"The old mill at {town} first opened its doors in {year + n}.",
            "correct": year == 1800,
        }
        for n, town in enumerate(towns)
        for year in (1800, 1950)
    ]
    examples = log if for_a_gate else [each.model_dump(exclude_unset=True) for each in options]
    gold = [Example(question=f"Capital of France, {n}?", answers=["Paris"]) for n in range(6)]
    files = {
        "labelled.jsonl": examples[:12],
        "held-out.jsonl": examples[12:],
        "gold.jsonl": [each.model_dump(exclude_unset=True) for each in gold],
        "trusted.jsonl": [
            {name: row[name] for name in ("question", "context", "answer")} for row in log[::2]
        ],
    }
    for name, rows in files.items():
        Path(name).write_text("\n".join(map(json.dumps, rows)))
    questions = [
        {"question": each.question} | dict(zip("ABCD", each.candidates, strict=True)) for each in options
    ]
    teams = ["billing", "shipping"]
    routed = [{"message": f"About {teams[n % 2]}, ticket {n}", "label": teams[n % 2]} for n in range(8)]
    Path("labels.txt").write_text("\n".join(teams))
    tables = {"questions.csv": questions[:2], "log.csv": log[:2], "marked.csv": log[:4], "routed.csv": routed}
    for name, rows in (tables | {"inbox.csv": [{"message": "Where is my parcel?"}]}).items():
        with Path(name).open("w", newline="") as file:
            writer = csv.DictWriter(file, rows[0])
            writer.writeheader()
            writer.writerows(rows)


@contextmanager
def servers(reranker):
    """Yields a function that points the manual's addresses at a stand-in model, and at our server before it."""
    with (
        stand_in(lambda body: (200, completion("Paris", "Lyon", "Paris"))) as (upstream, _),
        serving(reranker, upstream=upstream) as url,
    ):
        yield lambda text: re.sub(r"(http://)?127.0.0.1:8080", url, text).replace(
            "http://127.0.0.1:8000/v1", upstream
        )


def run_python(page, reranker):
    """It gives the names that the page's code defined."""
    write_files()
    names = {}
    with servers(reranker) as addressed:
        for code in runnable_blocks(page):
            exec(addressed(code), names)
    return names.keys() - {"__builtins__"}
