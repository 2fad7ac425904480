import json
import subprocess
import sys
from importlib.metadata import version

import pytest
from support import OPTIONS, QUESTION, SMALL, completion, marked, stand_in

from grm_rerank import Direction

pytestmark = pytest.mark.usefixtures("thin_starter")


@pytest.fixture
def spreadsheet(tmp_path):
    rows = [
        ";".join([each.question, *each.candidates, "ABC"[each.correct[0]]]) for each in marked(90, noise=30)
    ]
    (tmp_path / "quiz.csv").write_text("\r\n".join(["Frage;A;B;C;Answer", *rows]), encoding="utf-8-sig")
    return tmp_path / "quiz.csv", "--column", "question=Frage"


def test_it_says_its_version(command):
    assert command("--version")[:2] == (0, f"{version('grm-rerank')}\n")


def test_importing_and_help_load_nothing_heavy():
    script = """
import sys, grm_rerank, grm_rerank.cli
try:
    grm_rerank.cli.main(["--help"])
except SystemExit:
    print(sorted({"torch", "numpy", "pydantic"} & set(sys.modules)))
from grm_rerank import Direction, Query, load_examples
from grm_rerank.generators import OpenAIGenerator
print("torch" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).endswith("[]\nFalse\n")


@pytest.mark.chat_model
def test_pick_with_a_shipped_direction(command):
    status, out, error = command("pick", QUESTION, *OPTIONS, "--model", SMALL)
    assert (status, out.splitlines()[0], error) == (0, "carbon dioxide", "")


def test_abstaining_has_its_own_status(command, tiny_direction):
    status, out, _ = command(
        "pick", "Item?", "1 no", "2 no", "--direction", tiny_direction, "--threshold", 1, "--json"
    )
    assert (status, json.loads(out)["reason"]) == (3, "low_confidence")


def test_a_candidate_is_printed_as_text(command, tiny_direction):
    out = command("pick", "Item?", "[bold]x[/] :smile: \x1b[31m", "--direction", tiny_direction)[1]
    assert out.count(r"[bold]x[/] :smile: \x1b[31m") == 2


@pytest.mark.parametrize(
    ("arguments", "status", "cause"),
    [
        (["pick", "Why?"], 2, "no candidates"),
        (["pick", " ", "so"], 2, "blank"),
        (["pick", "Why?", "\udc80"], 2, "half an emoji"),
        (["pick", "Why?", "so", "--threshold", "nan"], 2, "threshold"),
        (["pick", "Why?", "so", "--direction", __file__], 2, "not a direction file"),
        (["pick", "Why?", "so", "--model", "./no/such/model"], 1, "neither a folder nor"),
        (["pick", "Why?", "so", "--key", "last"], 2, "--key"),
        (["answer", "Why?", "--vllm"], 2, "need --generator"),
        (["answer", "Why?", "--generator", "m", "--base-url", "http://127.0.0.1:PORT"], 2, "not a URL"),
        (["serve", "--max-n", "4"], 2, "--max-n"),
        (["calibrate", "absent.jsonl"], 2, "absent.jsonl"),
        (["calibrate", "absent.jsonl", "--out", "no/such/folder/x"], 2, "folder that exists"),
        (["evaluate", __file__, "--column", "Frage"], 2, "OURS=THEIRS"),
    ],
)
def test_bad_input_is_one_line(command, arguments, status, cause):
    ended, out, error = command(*arguments)
    assert (ended, out, error.count("\n")) == (status, "", 1)
    assert cause in error


def test_calibrate_show_and_evaluate(command, tiny, spreadsheet, tmp_path):
    path = tmp_path / "quiz.safetensors"
    status, out, error = command(
        "calibrate", *spreadsheet, "--model", tiny, "--out", path, "--limit", 60, "--max-error", 0.3
    )
    assert (status, "60/60" in error) == (0, True)
    assert f"answers {Direction.load(path).held_out.answered:.0%}; at most 30.0%" in out
    assert command("directions", "show", path)[1] == out

    status, out, _ = command(
        "evaluate", *spreadsheet, "--direction", path, "--report", tmp_path / "report.html"
    )
    assert (status, "Left out 60" in out, "lettered prompt" in out) == (0, True, True)
    assert "most confident mistakes" in (tmp_path / "report.html").read_text()
    report = json.loads(
        command("evaluate", *spreadsheet, "--direction", path, "--baselines", "chance,longest", "--json")[1]
    )
    assert (list(report["baselines"]), len(report["results"])) == (["chance", "longest"], 30)


def test_a_rate_that_cannot_be_certified_saves_nothing(command, tiny, spreadsheet, tmp_path):
    status, _, error = command(
        "calibrate", *spreadsheet, "--model", tiny, "--out", tmp_path / "x", "--max-error", 0.01
    )
    assert (status, "cannot certify" in error, (tmp_path / "x").exists()) == (1, True, False)


def test_answer_by_a_server_and_by_its_own_model(command, tiny_direction):
    with stand_in(lambda body: (200, completion("1 no", "2 yes"))) as (url, requests):
        status, out, _ = command(
            "answer",
            "Item?",
            "-n",
            2,
            "--direction",
            tiny_direction,
            "--generator",
            "m",
            "--base-url",
            url,
        )
    assert (status, out.splitlines()[0]) == (0, "2 yes")
    assert requests[0]["messages"][-1]["content"] == "Item?"
    pick = json.loads(
        command("answer", "Item?", "-n", 3, "--direction", tiny_direction, "--seed", 0, "--json")[1]
    )
    assert sum(each["votes"] for each in pick["ranking"]) == 3


@pytest.mark.parametrize(("system", "sent"), [("Show steps.", ["Show steps.", "Item?"]), ("", ["Item?"])])
def test_the_system_message_for_sampling(command, tiny_direction, system, sent):
    with stand_in(lambda _: (200, completion("2 yes"))) as (url, requests):
        sampling = ["-n", 1, "--generator", "m", "--base-url", url, "--system", system]
        assert command("answer", "Item?", "--direction", tiny_direction, *sampling)[0] == 0
    assert [message["content"] for message in requests[0]["messages"]] == sent


def test_directions_lists_the_shipped_ones(command):
    assert SMALL in command("directions")[1]
    assert {"model": SMALL, "task": "open"} in [
        {"model": each["model"], "task": each["task"]}
        for each in json.loads(command("directions", "--json")[1])
    ]
