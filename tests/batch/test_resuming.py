import json
import math
import subprocess
import sys

import pytest
from filelock import FileLock
from support import PASSAGE, SMALL, WHEN, marked, wait_until

from grm_rerank import calibrate, load_queries
from grm_rerank.files.storage import replacing
from grm_rerank.judge.pipeline import Pipeline

pytestmark = pytest.mark.usefixtures("thin_starter")


def write_rows(path, count):
    rows = [
        {"id": number % 7, "question": f"Item {number}?", "candidates": ["1 no", f"{number} yes"]}
        for number in range(count)
    ]
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


@pytest.fixture
def source(tmp_path):
    return write_rows(tmp_path / "in.jsonl", 80)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out.jsonl"


@pytest.fixture
def batch(command, source, out, tiny_direction):
    return lambda *options, source=source, out=out: command(
        "batch", source, out, "--direction", tiny_direction, *options
    )


def lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def test_rows_come_in_order_with_their_ids(batch, out):
    status, _, error = batch()
    assert (status, "80/80" in error) == (0, True)
    assert [(line["row"], line["id"]) for line in lines(out)] == [
        (number + 1, number % 7) for number in range(80)
    ]
    assert lines(out)[5]["answer"] == "5 yes"


def test_a_bad_row_gets_an_error_line_and_the_status_says_so_on_every_run(batch, source, out):
    bad = [
        '{"id": "a", "question": "\\ud83d", "candidates": ["x"]}',
        "{not json",
        json.dumps({"question": "word " * 300, "candidates": ["x"]}),
    ]
    good = source.read_text().splitlines()
    source.write_text("\n".join([good[0], *bad, good[1]]))
    for _ in range(2):
        status, printed, _ = batch("--json")
        assert (status, json.loads(printed)) == (2, {"rows": 5, "errors": 3})
    assert ["error" in line for line in lines(out)] == [False, True, True, True, False]
    assert lines(out)[1]["id"] == "a"


@pytest.mark.parametrize("kept", [0, 0.0001, 0.3, 0.6, 0.99999, 1])
def test_a_run_cut_anywhere_goes_on_to_the_same_bytes(batch, out, kept):
    batch()
    whole = out.read_bytes()
    out.write_bytes(whole[: int(kept * len(whole))])
    assert batch()[0] == 0
    assert out.read_bytes() == whole


@pytest.mark.slow
def test_after_kill_9_the_same_command_goes_on(batch, source, out, tiny_direction, tmp_path):
    write_rows(source, 1500)
    with subprocess.Popen(
        [sys.executable, "-m", "grm_rerank", "batch", source, out, "--direction", tiny_direction]
    ) as run:
        wait_until(lambda: out.exists() and out.stat().st_size > 5000)
        run.kill()
    assert out.read_bytes().count(b"\n") < 1500
    assert batch()[0] == batch(out=tmp_path / "unbroken.jsonl")[0] == 0
    assert out.read_bytes() == (tmp_path / "unbroken.jsonl").read_bytes()


def test_a_full_disk_stops_it_resumably(batch, out):
    resource = pytest.importorskip("resource")
    usual = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, usual[1]))
    try:
        status, _, error = batch()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, usual)
    assert (status, "same command goes on" in error, out.stat().st_size) == (1, True, 20_000)
    assert batch()[0] == 0
    assert [line["row"] for line in lines(out)] == list(range(1, 81))


@pytest.mark.parametrize(
    ("change", "flags", "remedy"),
    [
        ("input", [], "put the input back"),
        ("dtype", ["--dtype", "bfloat16"], "give --dtype float32"),
        ("direction", ["--direction", "other"], "give the --direction"),
        ("threshold", ["--threshold", 0.5], "leave out --threshold"),
        ("format", ["--format", "csv"], "give --format jsonl"),
        ("joining of rows", ["--each-row"], "leave out --each-row"),
    ],
)
def test_after_a_change_it_stops_untouched_and_says_how_to_go_on(
    batch, source, out, tiny, monkeypatch, change, flags, remedy
):
    monkeypatch.chdir(out.parent)
    batch("--dtype", "float32")
    out.write_bytes(before := out.read_bytes()[:-9])
    if change == "input":
        write_rows(source, 81)
    calibrate(tiny, marked(20)).save("other")
    status, _, error = batch("--dtype", "float32", *flags)
    assert (status, f"the {change} changed" in error, remedy in error) == (2, True, True)
    assert out.read_bytes() == before


@pytest.mark.parametrize("is_the_same", [False, True])
def test_an_input_that_is_rewritten_in_mid_run_is_never_mixed_in(
    batch, source, out, monkeypatch, is_the_same
):
    write_rows(source, 400)
    first, picks = source.read_text(), Pipeline.picks

    def rewriting(self, jobs):
        if any(job.case.question == "Item 40?" for job in jobs):
            monkeypatch.undo()
            source.write_text(first if is_the_same else first.replace("yes", "YES"))
        return picks(self, jobs)

    monkeypatch.setattr(Pipeline, "picks", rewriting)
    status, _, error = batch()
    assert (status, "the input changed" in error) == ((0, False) if is_the_same else (2, True))
    assert (len(lines(out)), "YES" in out.read_text()) == (400 if is_the_same else 32, False)


@pytest.mark.parametrize("ending", ["run", "lock"])
def test_a_users_file_beside_the_output_is_left_alone(batch, out, ending):
    (beside := out.with_name(f"{out.name}.{ending}")).write_text("my notes")
    status, _, error = batch()
    assert (status, "did not write" in error, beside.read_text()) == (2, True, "my notes")


@pytest.mark.parametrize("ran_before", [False, True])
@pytest.mark.parametrize("content", ["my notes", '{"row": 9, "id": 0}\n', "7\n"])
def test_it_refuses_a_file_that_it_did_not_write(batch, out, ran_before, content):
    if ran_before:
        batch()
    out.write_text(content)
    status, _, error = batch()
    assert (status, "did not write" in error, out.read_text()) == (2, True, content)


def test_it_refuses_its_input_and_a_file_that_another_run_holds(batch, source, out):
    assert "also an input" in batch(out=source)[2]
    with FileLock(f"{out}.lock"):
        assert "another run" in batch()[2]
    assert not out.exists()


@pytest.mark.chat_model
def test_a_log_gets_a_verdict_for_every_row_and_joined_rows_are_all_named(
    command, batch, source, out, tmp_path
):
    rows = [
        {"id": number, "question": WHEN, "answer": year}
        for number, year in enumerate(["1925", "1889", "1889"])
    ]
    source.write_text("\n".join(map(json.dumps, rows)))
    batch()
    assert [(line["id"], line["ids"]) for line in lines(out)] == [(0, [0, 1, 2])]
    batch("--each-row", out=tmp_path / "each")
    assert [line["id"] for line in lines(tmp_path / "each")] == [0, 1, 2]

    source.write_text("\n".join(json.dumps(row | {"context": PASSAGE}) for row in rows))
    for task in ("auto", "grounded"):
        assert command("batch", source, tmp_path / task, "--model", SMALL, "--task", task)[0] == 0
        assert [(line["id"], line["task"]) for line in lines(tmp_path / task)] == [
            (n, "grounded") for n in range(3)
        ]


def test_kept_contexts_do_not_change_a_resumed_runs_bytes(batch, source, out):
    rows = [
        {"question": f"Item {n}?", "context": PASSAGE * 8, "candidates": ["1 no", "2 yes"]} for n in range(70)
    ]
    source.write_text("\n".join(map(json.dumps, rows)))
    batch()
    whole = out.read_bytes()
    out.write_bytes(whole[: len(whole) // 2])
    assert (batch()[0], out.read_bytes()) == (0, whole)


def test_a_bad_row_among_a_questions_candidates_fails_that_question_once(batch, source, out):
    rows = [{"id": 1, "question": question, "candidate": "x"} for question in ("Item?", " ", "Item?")]
    source.write_text("\n".join(map(json.dumps, rows)))
    assert batch()[0] == 2
    assert ["error" in line for line in lines(out)] == [True]


def test_a_batch_whose_direction_is_gone_is_finished_with_another(batch, out, tiny, tmp_path):
    calibrate(tiny, marked(20)).save(mine := tmp_path / "mine")
    batch("--direction", mine)
    out.write_bytes(begun := b"".join(out.read_bytes().splitlines(keepends=True)[:5]))
    mine.unlink()
    for flags in (["--direction", mine], []):
        status, _, error = batch(*flags)
        assert (status, "--accept-new-scores" in error, out.read_bytes()) == (2, True, begun)
    assert (batch("--accept-new-scores")[0], len(lines(out)), out.read_bytes().startswith(begun)) == (
        0,
        80,
        True,
    )


def test_an_edited_last_line_without_its_newline_is_kept(batch, out):
    batch()
    out.write_text(edited := out.read_text().strip().replace('"79 yes"', '"mended"'))
    assert (batch()[0], out.read_text()) == (0, f"{edited}\n")


def test_json_lines_keep_the_users_columns_and_can_be_read_again(batch, source, out):
    row = {"id": 7, "question": "Item?", "answer": "2 yes", "label": "mine", "price": 1.5, "meta": {"a": [1]}}
    source.write_text(json.dumps(row))
    batch()
    [line] = lines(out)
    kept = {
        "id": 7,
        "question": "Item?",
        "input_answer": "2 yes",
        "input_label": "mine",
        "price": 1.5,
        "meta": {"a": [1]},
    }
    assert (line | kept, line["label"]) == (line, None)
    assert list(load_queries(out)) == list(load_queries(source))


def test_long_rows_are_saved_one_by_one_and_a_killed_runs_draft_is_removed(
    command, reranker, source, tmp_path, monkeypatch
):
    out, saved = tmp_path / "out.csv", []
    monkeypatch.setattr("grm_rerank.Reranker.from_pretrained", lambda *_, **__: reranker)
    journal = tmp_path / "out.csv.jsonl"
    monkeypatch.setattr(
        reranker.pipeline.reader.backend, "before_a_pass", lambda: saved.append(len(lines(journal)))
    )
    rows = [{"question": WHEN, "context": f"{n} {PASSAGE * 50}", "response": "1889"} for n in range(3)]
    source.write_text("\n".join(map(json.dumps, rows)))
    (left := replacing(out)).__enter__()
    assert list(tmp_path.glob(".*.draft"))
    assert (command("batch", source, out)[0], saved, list(tmp_path.glob(".*.draft"))) == (0, [0, 1, 2], [])
    left.gen.close()


def test_joined_rows_a_capital_id_and_nan_are_written_so_that_they_can_be_read_again(batch, source, out):
    rows = [
        {"ID": "a", "Question": "Item?", "candidate": each, "meta": {"x": math.nan}}
        for each in ("1 no", "2 yes")
    ]
    source.write_text("\n".join(map(json.dumps, rows)))
    batch()
    assert ("NaN" in out.read_text(), list(load_queries(out))) == (False, list(load_queries(source)))


def test_auto_is_the_number_type_that_a_batch_was_begun_in(batch, out):
    batch("--dtype", "bfloat16")
    whole = out.read_bytes()
    out.write_bytes(whole[: len(whole) // 2])
    assert (batch()[0], out.read_bytes()) == (0, whole)
