"""The two promises, held against what each release wrote. The fixtures are never written again."""

import json
import shutil

import interface
import pytest
from support import ROOT, SMALL

from grm_rerank import Direction, Example, Reranker, calibrate, load_examples

RELEASES = sorted((ROOT / "tests" / "fixtures").glob("release-*"))
FIRST, SECOND = RELEASES[:2]


def recorded(release, name):
    return json.loads((release / f"{name}.json").read_text())


def name_of(value):
    return getattr(value, "name", None)


@pytest.fixture(params=RELEASES, ids=name_of)
def promised(request):
    return recorded(request.param, "interface")


def assert_holds(found, released):
    """Everything that the release gave is still there, to rounding. Fields may have been added."""
    if isinstance(released, dict):
        for name, value in released.items():
            assert_holds(found[name], value)
    elif isinstance(released, list):
        for pair in zip(found, released, strict=True):
            assert_holds(*pair)
    else:
        assert found == (pytest.approx(released, abs=1e-3) if isinstance(released, float) else released)


@pytest.mark.parametrize("part", ["python_names", "results", "flags"])
def test_every_name_argument_and_flag_is_still_there(promised, part):
    assert interface.broken(promised[part], getattr(interface, part)()) == []


def test_every_route_is_still_there(promised, tiny_reranker):
    assert interface.broken(promised["routes"], interface.routes(tiny_reranker)) == []


@pytest.mark.ray
def test_the_ray_adapter_is_still_there(promised, offline_ray):
    assert interface.broken(promised["ray"], interface.python_names(["grm_rerank.integrations.ray"])) == []


def test_a_break_would_be_noticed():
    released = {"f": {}, "f(a)": {"place": 0}, "f(b)": {"place": "keyword"}, "g": {}}
    current = {"f": {}, "f(a)": {"place": 1}, "f(b)": {"place": 0}, "f(c)": {"required": True}}
    assert interface.broken(released, current) == ["f(a)", "g", "f(c)"]


@pytest.mark.parametrize(
    ("release", "name"), [(each, name) for each in RELEASES for name in recorded(each, "picks")], ids=name_of
)
def test_directions_keep_their_scores_and_certificates(small_model, release, name, tmp_path):
    direction, then = Direction.load(release / f"{name}.safetensors"), recorded(release, "picks")[name]
    assert_holds(direction.model_dump(), then["fields"])
    direction.save(tmp_path / "copy")
    assert Direction.load(tmp_path / "copy") == direction
    reranker = Reranker.from_pretrained(small_model, direction=direction)
    for call in then["calls"]:
        assert_holds(getattr(reranker, call["method"])(**call["arguments"]).model_dump(), call["pick"])


def test_a_samples_file_is_read_and_gone_on_from(tiny, tmp_path):
    path = shutil.copy(FIRST / "samples.jsonl", tmp_path)
    saved = load_examples(path)
    gold = [Example(question=f"Item {number}?", answers=[str(number)]) for number in range(9)]
    calibrate(tiny, gold, generator=lambda messages, n: ["7", "8", "no"], n=3, samples=path)
    assert (len(saved), saved[2].correct, saved[2].cut_off) == (7, [0], [2])
    assert load_examples(path)[:7] == saved
    assert [example.correct for example in load_examples(path)[7:]] == [[0], [1]]


@pytest.mark.parametrize(
    ("release", "name", "options"),
    [
        (FIRST, "default", []),
        (FIRST, "open", ["--task", "open"]),
        (FIRST, "grounded", ["--task", "grounded", "--threshold", 0.4]),
        (FIRST, "own", ["--direction", FIRST / "samples.safetensors"]),
        (SECOND, "default", []),
    ],
    ids=name_of,
)
def test_a_begun_batch_is_finished_as_it_would_have_been(command, tmp_path, release, name, options):
    whole = (release / f"batch-{name}.jsonl").read_bytes()
    begun = b"".join(whole.splitlines(keepends=True)[:2])
    out = tmp_path / "out.jsonl"
    out.write_bytes(whole[: len(begun) + 30])
    shutil.copy(release / f"batch-{name}.jsonl.run", f"{out}.run")
    loading = ["--model", SMALL, "--dtype", "float32", "--device", "cpu"]
    assert command("batch", release / "batch-input.jsonl", out, *loading, *options)[0] == 0
    assert out.read_bytes().startswith(begun)
    for line, released in zip(out.read_bytes().splitlines(), whole.splitlines(), strict=True):
        assert_holds(json.loads(line), json.loads(released) | {"calibrated": json.loads(line)["calibrated"]})


FENCED = ["```jsonl", *(json.dumps({"question": item, "candidates": ["no", "yes"]}) for item in "AB"), "```"]


@pytest.mark.parametrize(
    ("name", "lines", "strays"),
    [
        ("in.jsonl", FENCED, (1, 4)),
        ("in.csv", ["question,A,B", "One?,no,yes", "Two?,no,yes", "Total,2,2"], (4,)),
    ],
)
def test_a_batch_in_which_the_first_release_took_a_fence_or_a_total_for_a_row_is_finished(
    command, tiny, tiny_direction, tmp_path, name, lines, strays
):
    source, out, record = tmp_path / name, tmp_path / "out.jsonl", tmp_path / "out.jsonl.run"
    source.write_text("\n".join(lines))
    arguments = ["batch", source, out, "--model", tiny, "--direction", tiny_direction]
    assert command(*arguments)[0] == 0
    written = dict(enumerate(out.read_text().splitlines(keepends=True), 2))
    written |= {row: json.dumps({"row": row, "id": None, "error": "bad"}) + "\n" for row in strays}
    released = [written[row] for row in sorted(written)]

    out.write_text("".join(released))
    assert "did not write" in command(*arguments)[2]  # Only the first release wrote such lines.

    fields, today = json.loads((FIRST / "batch-own.jsonl.run").read_text()), json.loads(record.read_text())
    record.write_text(json.dumps({field: today[field] for field in fields}))
    for begun, finished in [(released[:-2], released[:-1]), (released, released)]:
        out.write_text("".join(begun))
        assert command(*arguments)[0] == 0
        assert out.read_text() == "".join(finished)
