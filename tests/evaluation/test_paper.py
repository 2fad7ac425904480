import json

import pytest
from support import marked

STUDIES = ("contrast", "layers", "size", "cosines", "transfer", "probe", "detection")


@pytest.fixture
def study(command, tiny, tmp_path):
    files = {"first": marked(100)[:60], "second": marked(100)[60:]}
    for name, examples in files.items():
        (tmp_path / f"{name}.jsonl").write_text(
            "\n".join(each.model_dump_json(exclude_unset=True) for each in examples)
        )

    def run(name, *options, files=files):
        return command(
            "directions",
            name,
            *(tmp_path / f"{each}.jsonl" for each in files),
            "--model",
            tiny,
            "--size",
            20,
            *options,
        )

    return run


@pytest.mark.slow
def test_every_study_prints_and_plots_from_one_cache(study, cache, passes, tmp_path):
    for name in STUDIES:
        status, out, _ = study(name, "--plot", tmp_path / f"{name}.png")
        assert (status, "─" in out) == (0, True)
        assert (tmp_path / f"{name}.png").read_bytes().startswith(b"\x89PNG")
        assert bool(passes) == (name == STUDIES[0])
        passes.clear()


@pytest.mark.slow
def test_the_studies_find_a_planted_direction(study):
    rows = {name: json.loads(study(name, "--json")[1])["rows"] for name in STUDIES}
    contrastive = rows["contrast"]["contrastive"]
    assert contrastive["argmax"] > 80 > 10 > contrastive["argmin"]
    assert contrastive["SNR"] > 2 * contrastive["SNR of noise"]
    assert rows["layers"]["0.70 (4)"]["contrastive argmax"] == contrastive["argmax"]
    assert list(rows["size"]) == ["10", "25", "50", "60"]
    assert min(row["cosine"] for row in rows["cosines"].values()) > 0.5
    assert rows["transfer"]["second"]["paper"] == rows["probe"]["first"]["paper"] == contrastive["argmax"]
    assert rows["detection"]["whitened"]["AUROC"] > 0.9


def test_a_lone_file_is_split_and_too_small_a_one_refused(study):
    assert study("contrast", files=["first"])[0] == 0
    status, _, error = study("contrast", "--size", 50, files=["first"])
    assert (status, "this needs 50" in error) == (2, True)
