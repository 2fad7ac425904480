import errno
import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
import torch
from safetensors import safe_open
from support import OPTIONS, QUESTION, SMALL, tiny_model

from grm_rerank import Direction, DirectionError, GrmError, Reranker
from grm_rerank.files.storage import shipped_paths
from grm_rerank.records.defaults import DEFAULT_MODEL

VERSION_1 = Path(__file__).parent.parent / "fixtures" / "version-1.safetensors"


def rewritten(path, *, version="1", vector=None, **fields):
    with safe_open(VERSION_1, "numpy") as file:
        arrays = {name: file.get_tensor(name) for name in ("vector", "fingerprint")}
        metadata = {
            "format_version": version,
            "direction": json.dumps(json.loads(file.metadata()["direction"]) | fields),
        }
    safetensors.numpy.save_file(arrays if vector is None else arrays | {"vector": vector}, path, metadata)
    return path


def test_a_version_1_file_opens_whole_and_picks_as_it_did(small_model):
    direction = Direction.load(VERSION_1)
    with safe_open(VERSION_1, "numpy") as file:
        stored = json.loads(file.metadata()["direction"])
    fields = direction.model_dump()
    assert (fields | fields["heads"]).items() >= (stored | {"format_version": 4}).items()
    pick = Reranker.from_pretrained(small_model, direction=direction).pick(
        QUESTION, OPTIONS, context="Plants take in carbon dioxide."
    )
    expected = json.loads(VERSION_1.with_suffix(".json").read_text())
    assert {each.text: each.probability for each in pick.ranking} == pytest.approx(expected, abs=1e-3)


def test_saving_and_pickling_lose_nothing(tmp_path):
    direction = Direction.load(VERSION_1)
    direction.save(tmp_path / "copy.safetensors")
    assert Direction.load(tmp_path / "copy.safetensors") == direction == pickle.loads(pickle.dumps(direction))


def test_a_failed_save_leaves_the_old_file_whole(tmp_path, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    old = tmp_path / "old.safetensors"
    old.write_bytes(b"precious")
    monkeypatch.setattr("os.fsync", full)
    with pytest.raises(GrmError, match="No space left"):
        Direction.load(VERSION_1).save(old, force=True)
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"precious"]


@pytest.mark.parametrize("kept", [0, 5, 300, -1])
def test_a_file_cut_short(tmp_path, kept):
    (tmp_path / "cut").write_bytes(VERSION_1.read_bytes()[:kept])
    with pytest.raises(DirectionError, match="cut short"):
        Direction.load(tmp_path / "cut")


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"version": "5", "novelty": 1}, "newer format, version 5"),
        ({"layers": [1]}, "shape"),
        ({"signals": []}, "confidence model"),
        ({"threshold": 7}, "threshold"),
        ({"template": "{question.__class__}"}, "template"),
        ({"vector": np.full((5, 6, 576), np.nan, np.float32)}, "damaged"),
    ],
)
def test_a_file_that_cannot_be_trusted(tmp_path, change, cause):
    with pytest.raises(DirectionError, match=cause):
        Direction.load(rewritten(tmp_path / "changed", **change))


def test_files_that_are_no_direction(tiny, tmp_path):
    with pytest.raises(DirectionError, match="no direction file"):
        Direction.load(tmp_path / "absent")
    with pytest.raises(DirectionError, match="holds tensors, but no direction"):
        Direction.load(Path(tiny) / "model.safetensors")


def test_a_renamed_copy_passes_and_another_model_of_the_same_shape_does_not(
    tiny, tiny_direction, tokenizer, tmp_path
):
    renamed = Reranker.from_pretrained(shutil.copytree(tiny, tmp_path / "renamed"), direction=tiny_direction)
    assert renamed.pick("Item?", ["1 no", "2 yes"]).index == 1
    with pytest.raises(DirectionError, match=r"another model.*cosine"):
        Reranker.from_pretrained(tiny_model(seed=1), tokenizer=tokenizer, direction=tiny_direction)
    with pytest.raises(DirectionError, match="30 layers of width 576, not 6 of 32"):
        Reranker.from_pretrained(tiny, direction=VERSION_1)


@pytest.mark.parametrize("dtype", [torch.bfloat16, "int8"])
def test_a_direction_holds_across_number_types(real, dtype):
    other = Reranker.from_pretrained(SMALL, direction=real.direction, device="cpu", dtype=dtype)
    assert other.score(QUESTION, OPTIONS) == pytest.approx(real.score(QUESTION, OPTIONS), abs=0.02)


def test_every_task_ships_for_the_default_model_and_for_the_one_that_is_tested():
    shipped = {(Direction.load(path).model, path.stem) for path in shipped_paths()}
    tasks = ("factual", "knowledge", "truthful", "open", "reasoning", "calls", "grounded")
    assert shipped >= {(model, task) for model in (DEFAULT_MODEL, SMALL) for task in tasks}


def test_every_model_with_shipped_directions_has_a_gate_but_one_whose_gate_was_poor():
    shipped = [Direction.load(path) for path in shipped_paths()]
    without = {each.model for each in shipped} - {
        each.model for each in shipped if each.layout == "sentences"
    }
    assert without == {"HuggingFaceTB/SmolLM2-360M-Instruct"}


def test_a_local_models_path_is_in_neither_the_file_nor_its_card(
    command, tiny, tiny_direction, tmp_path, monkeypatch
):
    assert command("directions", "card", tiny_direction, "--out", tmp_path / "README.md")[0] == 0
    for path in (Path(tiny_direction), tmp_path / "README.md"):
        assert str(Path(tiny).parent).encode() not in path.read_bytes()
    assert Reranker.from_pretrained(direction=tiny_direction).pick("Item?", ["1 no", "2 yes"]).index == 1

    monkeypatch.setenv("GRM_RERANK_CACHE", str(tmp_path / "on another machine"))
    with pytest.raises(DirectionError, match="give its folder as the model"):
        Reranker.from_pretrained(direction=tiny_direction)


def test_a_path_in_an_older_file_is_not_saved_again(tmp_path):
    Direction.load(rewritten(tmp_path / "old", model="/home/someone/tuned")).save(tmp_path / "new")
    assert b"someone" not in (tmp_path / "new").read_bytes()
    assert Direction.load(tmp_path / "new").model == "tuned"
