"""The review through its routes."""

import shutil
import subprocess
import sys

import httpx
import pytest
from scripted import scripted_reranker
from support import HANDBOOK, LEAVE, ROOT, SOUND, TOOLS, WHERE, as_message, call, serving, wait_until

from grm_rerank import Direction, InputError, ModelError, evaluate, load_examples
from grm_rerank.review.marks import Marks

pytestmark = pytest.mark.usefixtures("thin_starter")


def truth(row):
    return "wrong" if row["number"] % 4 == 1 else "right"


def mark_in_turn(page, count):
    row = None
    for _ in range(count):
        row = page.ask("POST", "next", **({"after": row["key"]} if row and not row["drawn"] else {}))
        yield page.mark(row, truth(row))


def test_the_doubtful_come_first_and_filters_and_search_narrow_the_list(log, reviewing):
    with reviewing(log([*range(8), {"question": " "}])) as page:
        rows = page.rows()
        assert [row["verdict"] for row in rows] == ["flagged"] * 2 + ["passed"] * 6
        assert [row["number"] for row in page.rows(order="logged")] == list(range(1, 9))
        page.mark(rows[0], "right"), page.mark(rows[1], "wrong"), page.mark(rows[2], "wrong")
        counts = {
            "all": 8,
            "flagged": 2,
            "passed": 6,
            "unmarked": 5,
            "marked": 3,
            "disagreeing": 2,
            "unread": 1,
        }
        assert {kind: len(page.rows(kind=kind)) for kind in counts} == page.status()["counts"] == counts
        assert [row["number"] for row in page.rows(search="Q5 LEAVE")] == [6]
        assert "'question' is blank" in page.ask("GET", "rows/row-9")["error"]


def test_an_answer_comes_with_its_suspects_and_its_evidence(log, reviewing):
    with reviewing(log([4])) as page:
        row = page.ask("GET", f"rows/{page.rows()[0]['key']}")
    claim, farewell = row["sentences"]
    assert (claim["probability"] > 0.5, farewell["kind"], "904" in claim["suspects"][0]["text"]) == (
        False,
        "none",
        True,
    )
    assert (
        claim["evidence"]["text"]
        == row["passages"][claim["evidence"]["passage"]]
        == "Grade 4 staff get 24 days of leave."
    )


def test_an_agents_steps_are_checked_as_calls_beside_their_conversation(log, reviewing):
    steps = [
        {
            "messages": [{"role": "user", "content": WHERE}, {"role": "assistant"} | as_message(made)],
            "tools": TOOLS,
        }
        for made in (call("get_order", order_id=41), call("get_order", order_id=987), call("wipe"))
    ]
    with reviewing(log(steps)) as page:
        rows = [page.ask("GET", f"rows/{each['key']}") for each in page.rows(order="logged")]
    assert [(row["verdict"], row["is_a_call"]) for row in rows] == [
        ("passed", True),
        ("flagged", True),
        ("invalid", True),
    ]
    assert [each["path"] for each in rows[1]["sentences"] if each["probability"] < 0.5] == ["/order_id"]


def test_marks_outlast_a_restart_a_torn_line_and_a_log_that_has_grown(log, reviewing):
    path = log([0, 1, 1])
    with reviewing(path) as page:
        wrong, twin, _ = page.rows(order="logged")
        page.mark(wrong, "right"), page.mark(wrong, "wrong", (9, 12)), page.mark(twin, "right")
        page.ask("PUT", "threshold", {"threshold": 0.3})
        before = log([2]).read_bytes()
        assert page.status()["has_changed"]
        page.ask("POST", "reload")
        wait_until(lambda: page.status()["counts"]["all"] == 4)
        assert (path.read_bytes(), page.status()["counts"]["marked"]) == (before, 2)
    marks = path.with_name("log.jsonl.marks")
    marks.write_bytes(marks.read_bytes() + b'{"grm_rerank_marks": 1, "lab')
    path.write_bytes(b"".join(reversed(before.splitlines(keepends=True))))
    for label in (None, "unsure"):
        with reviewing(path) as page:
            rows = page.rows(order="logged")
            assert [row["label"] for row in rows] == [label, "right", None, "wrong"]
            assert page.ask("GET", f"rows/{wrong['key']}")["wrong_spans"] == [[9, 12]]
            assert page.status()["threshold"] == 0.3
            page.mark(rows[0], "unsure")
    assert {each.stat().st_mode & 0o077 for each in path.parent.glob("log.jsonl.*")} == {0}


def test_a_mark_that_cannot_be_written_is_not_taken(log, reviewing):
    with reviewing(path := log([0])) as page:
        path.with_name("log.jsonl.marks").mkdir()
        with pytest.raises(httpx.HTTPStatusError) as failed:
            page.mark(page.rows()[0], "wrong")
        assert ("not saved" in failed.value.response.text, page.rows()[0]["label"]) == (True, None)


@pytest.mark.parametrize(
    ("content", "cause"), [("my notes", "is no mark"), ('{"grm_rerank_marks": 2}', "newer")]
)
def test_another_file_is_not_taken_for_marks(tmp_path, content, cause):
    (tmp_path / "log.marks").write_text(content)
    with pytest.raises(InputError, match=cause):
        Marks(tmp_path / "log.marks")


def test_only_verdicts_of_the_same_gate_spare_the_scoring(log, reviewing, tokenizer, reranker, tmp_path):
    def passes(path, reranker):
        reads = reranker.pipeline.reader.backend.reads
        reads.clear()
        with reviewing(path, lambda _: reranker) as page:
            assert [row["verdict"] for row in page.rows()] == ["flagged", "passed"]
        return len(reads)

    with serving(reranker, log=tmp_path / "served.jsonl", unsupported="drop") as url:
        for answer in (SOUND, f"{SOUND} It is 90."):
            httpx.post(f"{url}/v1/check", json={"question": LEAVE, "answer": answer, "context": HANDBOOK})
    same, gate = scripted_reranker(tokenizer), reranker.pipeline.direction("grounded")
    heads = gate.heads | {
        name: gate.heads[name].model_copy(update={"bias": 0.1}) for name in ("confidence", "lone_confidence")
    }
    other = scripted_reranker(tokenizer, gate.model_copy(update={"heads": heads}))
    assert (passes(tmp_path / "served.jsonl", same), passes(tmp_path / "served.jsonl", other)) == (0, 1)
    assert [passes(log([0, 1] * (not again)), same) for again in (False, True)] == [1, 0]


@pytest.mark.parametrize("name", ["out.jsonl", "out.json", "out.csv"])
def test_batchs_output_is_reviewed_with_its_verdicts(
    log, reviewing, reranker, command, monkeypatch, tmp_path, name
):
    monkeypatch.setattr("grm_rerank.Reranker.from_pretrained", lambda *_, **__: reranker)
    rows = [
        {"question": LEAVE, "context": HANDBOOK, "answer": each} for each in (SOUND, f"{SOUND} It is 90.")
    ]
    assert command("batch", log(rows), tmp_path / name, "--unsupported", "drop")[0] == 0
    reranker.pipeline.reader.backend.reads.clear()
    with reviewing(tmp_path / name) as page:
        assert [(row["verdict"], row["answer"]) for row in page.rows()] == [
            ("flagged", rows[1]["answer"]),
            ("passed", SOUND),
        ]
    assert not reranker.pipeline.reader.backend.reads


def test_every_other_row_is_drawn_and_only_those_count_for_a_certificate(log, reviewing):
    with reviewing(log(range(200))) as page:
        assert page.ask("GET", "curves")["wrong_passed"] is None
        assert page.ask("POST", "draw") == page.ask("POST", "draw")
        marked = list(mark_in_turn(page, 40))
        curves = page.ask("GET", "curves")
    assert 15 <= sum(row["drawn"] for row in marked) <= curves["marks"]["drawn"] <= 22
    assert (curves["blocked"][50], curves["right_blocked"]["value"][50]) == (0.25, 0)
    assert curves["wanted"]["drawn"] == 30 - curves["marks"]["drawn"]
    # Without a mistake, 29 that pass certify 10%. They are three quarters of the half that is tested on.
    assert curves["certificates"][1] == {"max_error": 0.1, "more": 78 - curves["marks"]["drawn"]}


def test_a_gate_saved_from_a_served_model_is_loaded_from_that_server(log, reviewing):
    with reviewing(log(range(4)), flags={"scorer_url": "http://localhost:8001"}) as page:
        saved = page.ask("POST", "save", {"is_adapted": False})
    assert saved["serve"].endswith("--scorer-url http://localhost:8001")
    assert saved["python"].endswith(f'from_server(direction="{saved["path"]}", url="http://localhost:8001")')


def test_a_saved_gate_applies_its_threshold_and_is_never_certified(log, reviewing, tokenizer):
    with reviewing(log(range(4))) as page:
        page.ask("PUT", "threshold", {"threshold": 0.99})
        first, second = (page.ask("POST", "save", {"is_adapted": False}) for _ in range(2))
    assert (first["path"].endswith("log-gate.safetensors"), second["path"].endswith("-2.safetensors")) == (
        True,
        True,
    )
    assert first["serve"] == f"grm-rerank serve --direction {first['path']}"
    gate = Direction.load(first["path"])
    reranker = scripted_reranker(tokenizer, gate)
    own, lower = (reranker.check(LEAVE, SOUND, context=HANDBOOK, threshold=each) for each in (None, 0.5))
    assert (gate.threshold, own.threshold, bool(own), bool(lower), own.certified) == (
        None,
        0.99,
        False,
        True,
        False,
    )
    with serving(reranker, forbid_lower_threshold=True) as url:
        asked = {"question": LEAVE, "answer": SOUND, "context": HANDBOOK, "threshold": 0.5}
        assert "none below 0.99" in httpx.post(f"{url}/v1/check", json=asked).text


def test_exported_marks_are_examples(log, reviewing, reranker):
    with reviewing(log(range(30))) as page:
        assert page.post("export").status_code == 422
        marked = list(mark_in_turn(page, 12))
        page.mark(marked[0], "wrong", (9, 12))
        every, drawn = page.ask("POST", "export")["files"]
    examples = load_examples(every["path"])
    assert [(each.candidates, bool(each.correct)) for each in examples] == [
        ([row["answer"]], truth(row) == "right") for row in marked
    ]
    assert (examples[0].wrong_spans, examples[0].context) == ([[(9, 12)]], marked[0]["passages"])
    assert len(load_examples(drawn["path"])) == drawn["count"] < 12
    assert evaluate(reranker, examples, baselines=[]).kind == "single"


@pytest.mark.parametrize("has_a_blind_spot", [True, False])
def test_an_adapted_gate_is_recommended_only_if_it_is_better(log, reviewing, tokenizer, has_a_blind_spot):
    def row(number):
        """The blind spot is a word of the passage's that makes an answer wrong."""
        passage = f"Parcel {number} was either delivered or stolen."
        wrong = f"Parcel {number} was stolen." if has_a_blind_spot else "Parcel 999 was delivered."
        return {
            "question": f"Parcel {number}?",
            "context": passage,
            "response": f"Parcel {number} was delivered." if number % 2 else wrong,
        }

    with reviewing(path := log(map(row, range(40)))) as page:
        page.ask("POST", "adapt")
        assert "Mark at least" in page.settle().status()["adaptation"]
        for each in page.rows():
            page.mark(each, "wrong" if each["number"] % 2 else "right")
        page.ask("POST", "adapt")
        found = page.settle().status()["adaptation"]
        saved = Direction.load(page.ask("POST", "save", {"is_adapted": True})["path"])
    assert (found["is_better"], found["after"]["auroc"]["value"] > 0.9) == (has_a_blind_spot, True)
    assert saved.chosen_threshold == found["after"]["threshold"]
    with reviewing(path, lambda _: scripted_reranker(tokenizer, saved)) as page:
        assert page.ask("GET", "curves")["learnt"] == 40


def test_a_model_that_fails_is_reported_on_the_page(log, reviewing):
    def load(_):
        raise ModelError("there is no such model")

    with reviewing(log([0]), load) as page:
        assert (page.status()["failure"], page.post("adapt").status_code) == ("there is no such model", 422)


def test_nothing_is_served_without_the_token_or_to_another_site(log, reviewing):
    with reviewing(log([0])) as page:
        home = httpx.get(page.address)
        assert (home.status_code, home.headers["referrer-policy"]) == (200, "no-referrer")
        for path in ("/", "/other/api/status", "/tokens/api/status", "/docs"):
            assert httpx.get(page.address.removesuffix("/token/") + path).status_code == 403
        for headers in (
            {"host": "example.com"},
            {"origin": "http://example.com"},
            {"origin": "http://127.0.0.1:1"},
        ):
            assert page.post("export", headers=headers).status_code == 403
        for host in ("localhost:9000", "[::1]:9000", "[::1]"):
            assert page.get("status", headers={"host": host, "origin": f"http://{host}"}).status_code == 200


@pytest.mark.slow
def test_the_command_keeps_a_mark_through_kill_9_and_keeps_a_second_review_out(log, tiny_direction, command):
    path = log([{"question": "Item?", "candidates": ["1 no", "2 yes"]}])
    arguments = ["review", path, "--direction", tiny_direction]
    with subprocess.Popen(
        [sys.executable, "-m", "grm_rerank", *arguments], stdout=subprocess.PIPE, text=True
    ) as run:
        try:
            api = f"{run.stdout.readline().strip()}api"
            wait_until(lambda: httpx.get(f"{api}/rows", timeout=60).json()["rows"])
            [row] = httpx.get(f"{api}/rows").json()["rows"]
            httpx.put(f"{api}/rows/{row['key']}/mark", json={"label": "right", "wrong_spans": []})
            assert "another review has it open" in command(*arguments)[2]
        finally:
            run.kill()
    [mark] = Marks(path.with_name("log.jsonl.marks")).by_key.values()
    assert (mark.label, mark.answer) == ("right", "2 yes")


def test_the_fourth_releases_log_and_marks_open_whole(reviewing, tmp_path):
    for name in ("log.jsonl", "log.jsonl.marks"):
        shutil.copy(ROOT / "tests" / "fixtures" / "release-4" / name, tmp_path)
    with reviewing(tmp_path / "log.jsonl") as page:
        rows = [page.ask("GET", f"rows/{each['key']}") for each in page.rows(order="logged")]
    assert [(row["label"], row["wrong_spans"], row["is_a_call"]) for row in rows] == [
        ("right", [], False),
        ("wrong", [[8, 10]], False),
        ("wrong", [], True),
    ]


def test_the_draws_are_a_fair_sample_whatever_was_chosen_and_however_the_log_grows(log, reviewing):
    def drawn():
        return page.ask("GET", "curves")["marks"]["drawn"]

    with reviewing(path := log(range(40))) as page:
        offered = page.ask("POST", "draw")
        for row in page.rows(kind="flagged"):
            row["key"] == offered["key"] or page.mark(row, "wrong")
        assert drawn() == 0
        for _ in range(20):
            page.mark(row := page.ask("POST", "draw"), truth(row))
        assert drawn() >= 20
        path.rename(away := path.with_name("away"))
        page.ask("POST", "reload")
        wait_until(lambda: page.status()["failure"])
        away.rename(path), log(range(40, 200))
        page.ask("POST", "reload")
        wait_until(lambda: page.status()["counts"]["all"] == 200)
        assert (drawn() < 5, page.status()["counts"]["marked"] >= 20, page.status()["failure"]) == (
            True,
            True,
            None,
        )
