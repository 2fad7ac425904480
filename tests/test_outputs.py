"""No command writes over an input, or over a file that is not an earlier result of its own."""

import shutil
import stat
from pathlib import Path

import pytest
from support import marked

from grm_rerank import Direction, InputError, calibrate, evaluate

pytestmark = pytest.mark.usefixtures("thin_starter")


@pytest.fixture(autouse=True)
def _in_a_folder_of_work(tmp_path, monkeypatch, tiny_direction):
    monkeypatch.chdir(tmp_path)
    Path("data.jsonl").write_text("\n".join(each.model_dump_json(exclude_unset=True) for each in marked(80)))
    Path("link.jsonl").symlink_to("data.jsonl")
    Path("notes.txt").write_text("my notes")
    Path("samples.jsonl").write_text("paid for")
    shutil.copy(tiny_direction, "mine.safetensors")


@pytest.fixture
def writing(command, tiny):
    def run(name, out, *flags):
        arguments = {
            "calibrate": ["calibrate", "data.jsonl", "--samples", "samples.jsonl", "--out"],
            "evaluate": [
                "evaluate",
                "data.jsonl",
                "--direction",
                "mine.safetensors",
                "--baselines",
                "none",
                "--report",
            ],
            "study": ["directions", "layers", "data.jsonl", "--size", 20, "--plot"],
        }
        return command(*arguments[name], out, "--model", tiny, *flags)

    return run


def contents():
    return {path: path.read_bytes() for path in Path().iterdir()}


@pytest.mark.parametrize(
    ("name", "out"),
    [
        ("calibrate", "link.jsonl"),
        ("calibrate", "samples.jsonl"),
        ("calibrate", "{tiny}/model.safetensors"),
        ("evaluate", "mine.safetensors"),
        ("study", "data.jsonl"),
    ],
)
def test_not_even_force_writes_over_an_input(writing, tiny, name, out):
    before = contents()
    status, _, error = writing(name, out.format(tiny=tiny), "--force")
    assert (status, "also an input" in error, contents()) == (2, True, before)


@pytest.mark.parametrize(
    ("name", "out"), [("calibrate", "x.safetensors"), ("evaluate", "x.html"), ("study", "x.png")]
)
def test_another_file_takes_force_and_an_earlier_result_does_not(writing, passes, name, out):
    Path(out).write_text("my notes")
    Path(out).chmod(0o640)
    status, _, error = writing(name, out)
    assert (status, "--force" in error, Path(out).read_text(), passes) == (2, True, "my notes", [])
    assert writing(name, out, "--force")[0] == writing(name, out)[0] == 0
    assert (Path(out).stat().st_size > 1000, stat.S_IMODE(Path(out).stat().st_mode)) == (True, 0o640)


@pytest.mark.parametrize("name", ["calibrate", "evaluate", "study"])
@pytest.mark.parametrize("out", ["no/such/folder/x.png", "notes.txt/x.png", "."])
def test_a_path_that_cannot_be_written_fails_before_the_work(writing, passes, name, out):
    status, _, error = writing(name, out)
    assert (status, "cannot write" in error, passes) == (2, True, [])


def test_a_certified_direction_is_not_replaced_by_default(command, tiny):
    assert command("calibrate", "data.jsonl", "--model", tiny, "--max-error", 0.3)[0] == 0
    status, _, error = command("calibrate", "data.jsonl", "--model", tiny)
    assert (status, "is a certified direction" in error) == (2, True)
    with pytest.raises(InputError, match="is a certified direction"):
        calibrate(tiny, marked(20)).save("direction.safetensors")
    assert Direction.load("direction.safetensors").max_error == 0.3


def test_python_keeps_the_same_rules(tiny_reranker):
    for save in (tiny_reranker.direction.save, evaluate(tiny_reranker, marked(80), baselines=[]).save_html):
        with pytest.raises(InputError, match="force=True"):
            save("notes.txt")
    assert Path("notes.txt").read_text() == "my notes"
