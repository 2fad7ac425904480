"""What each release stored still opens, whole. The fixtures are never written again."""

import json
import re
import shutil
from functools import wraps
from itertools import chain
from unittest.mock import ANY

import numpy as np
import pandas
import pytest
import write_fixtures
from safetensors import safe_open
from support import PLAIN, ROOT, SMALL, starter_in
from write_fixtures import GOLD, LOADING

from grm_rerank import Direction, GrmWarning, Reranker, calibrate, load_examples
from grm_rerank.files.storage import starter_path
from grm_rerank.generators import TransformersGenerator

FIRST, SECOND, THIRD = (ROOT / "tests" / "fixtures" / f"release-{number}" for number in (1, 2, 3))
RELEASES = [FIRST / "distilgpt2", SECOND / "distilgpt2", THIRD / "distilgpt2"]
ON_THE_CPU = ["--dtype", "float32", "--device", "cpu"]


def recorded(folder, name):
    return json.loads((folder / f"{name}.json").read_text())


def name_of(value):
    return str(value.relative_to(FIRST.parent)) if hasattr(value, "relative_to") else None


def marks_of(folder):
    """The quick suite opens the files of the oldest release and of the latest."""
    return [] if folder in (RELEASES[0], RELEASES[-1]) else [pytest.mark.slow]


@pytest.fixture(params=[pytest.param(each, marks=marks_of(each)) for each in RELEASES], ids=name_of)
def stored(request, tmp_path, monkeypatch):
    """A copy of one release's folder to work in, with its cache."""
    folder = shutil.copytree(request.param, tmp_path / request.param.parent.name)
    # Or the first release's user would wait here for today's directions, which these tests do not use.
    shutil.copytree(RELEASES[1] / "cache" / "directions", folder / "cache" / "directions", dirs_exist_ok=True)
    monkeypatch.chdir(folder)
    monkeypatch.setenv("GRM_RERANK_CACHE", str(folder / "cache"))
    return folder


@pytest.fixture(autouse=True)
def _a_smaller_starter_set(tmp_path):
    """Tests that have a cache of their own would each read all of it."""
    folder = tmp_path / "shipped" / "starter"
    folder.mkdir(parents=True)
    for name in ("factual", "grounded", "open", "reasoning", "calls", "refusals", "matching"):
        rows = starter_path(name).read_bytes().splitlines(keepends=True)
        (folder / f"{name}.jsonl").write_bytes(b"".join(rows[:20]))
    with starter_in(folder):
        yield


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


REDONE = {"signals", "confidence"}  # in a direction that judged by wording
DIRECTIONS = [
    pytest.param(folder, name, marks=marks_of(folder) + [pytest.mark.chat_model] * (folder not in RELEASES))
    for folder in (*RELEASES, FIRST, SECOND)
    for name in recorded(folder, "picks")
]


@pytest.mark.filterwarnings("ignore::grm_rerank.GrmWarning")
@pytest.mark.parametrize(("folder", "name"), DIRECTIONS, ids=name_of)
def test_directions_keep_their_fields_scores_and_certificates(request, folder, name, tmp_path):
    direction, then = Direction.load(folder / f"{name}.safetensors"), recorded(folder, "picks")[name]
    is_of_wording = THIRD not in folder.parents and judged_by_wording(then["fields"])
    has_changed = is_recounted(then["fields"]) or direction.layout == "sentences"
    redone = REDONE if is_of_wording else {"lapsed"} if has_changed else set()
    kept = {
        field: value
        for field, value in then["fields"].items()
        if field not in redone | {"support", "brief_confidence"}
    }
    fields = direction.model_dump()
    heads = dict.fromkeys(("listed_confidence", "listed_lone_confidence")) | fields["heads"]
    assert_holds(fields | heads | {"sorters": heads}, kept | {"format_version": 4})
    with safe_open(folder / f"{name}.safetensors", "numpy") as file:
        stored = [each for tensor in set(file.keys()) - {"fingerprint"} for each in file.get_tensor(tensor)]
    assert all(any((each == row).all() for row in chain(*direction.vectors.values())) for each in stored)
    direction.save(tmp_path / "copy")
    assert Direction.load(tmp_path / "copy") == direction

    model = request.getfixturevalue("plain_model" if folder in RELEASES else "small_model")
    reranker = Reranker.from_pretrained(model, direction=direction)
    key = {"key": write_fixtures.last_word} if name == "votes-function" else {}
    if direction.layout != "sentences" or direction.sorters:  # A gate without them is fitted again.
        for readout, vectors in direction.vectors.items():
            assert np.array_equal(reranker.direction.vectors[readout], vectors)
    for call in then["calls"]:
        pick, released = getattr(reranker, call["method"])(**call["arguments"], **key), call["pick"]
        if not (redone or isinstance(call["arguments"]["question"], str)):  # Its turns are read otherwise.
            assert {each.text for each in pick.ranking} == {each["text"] for each in released["ranking"]}
            continue
        if not redone:
            assert_holds(pick.model_dump()["ranking"], released["ranking"])
            assert_holds(pick.model_dump(), released | changes(folder, direction, call))
            continue
        assert (bool(pick.ranking), pick.certified) == (True, False)
        if direction.threshold is not None and "threshold" not in call["arguments"]:
            assert (pick.reason, "Certify it again" in pick.notice) == ("uncertified", True)
        if direction.layout == "whole" or (direction.layout == "steps" and call["method"] == "pick"):
            scores = reranker.score(**{name: call["arguments"][name] for name in ("question", "candidates")})
            assert_holds(
                [scores[each["index"]] for each in released["ranking"]],
                [each["score"] for each in released["ranking"]],
            )


def judged_by_wording(fields):
    return bool({"sentences", "consensus"} & set(fields["signals"])) or fields["key"] == "auto"


def is_recounted(fields):
    return fields["key"] in ("auto", "math") and fields.get("layout") != "calls"


@pytest.mark.parametrize("name", ["consensus-certified", "consensus-math", "steps-certified"])
@pytest.mark.slow
def test_where_the_key_has_changed_the_head_is_fitted_again_once_on_few_tokens(
    plain_model, name, monkeypatch, passes, cache
):
    monkeypatch.setattr("grm_rerank.fit.sorters.starter_path", starter_path)
    monkeypatch.setattr("grm_rerank.fit.shipped.starter_path", starter_path)
    stored = Direction.load(RELEASES[2] / f"{name}.safetensors")
    first = Reranker.from_pretrained(plain_model, direction=stored).direction
    assert 5_000 < sum(rows * tokens for rows, tokens in passes) <= 10_000
    assert (first.is_stale, first.lapsed, first.threshold) == (False, stored.lapsed, stored.threshold)
    assert first.heads["confidence"] != stored.heads["confidence"]
    assert (first.heads["lone_confidence"], set(first.sorters)) == (
        stored.heads["lone_confidence"],
        {"claim", "refusal", "unwilling"},
    )
    monkeypatch.setattr("grm_rerank.fit.tasks.renewed", lambda *_: pytest.fail("it was fitted again"))
    assert Reranker.from_pretrained(plain_model, direction=stored).direction == first


@pytest.mark.parametrize("release", RELEASES[1:], ids=name_of)
@pytest.mark.slow
def test_an_old_gate_keeps_what_it_knew_and_is_fitted_again_once_on_few_tokens(
    plain_model, release, monkeypatch, passes, cache
):
    monkeypatch.setattr("grm_rerank.fit.sorters.starter_path", starter_path)
    monkeypatch.setattr("grm_rerank.fit.shipped.starter_path", starter_path)
    stored = Direction.load(release / "gate.safetensors")
    first = Reranker.from_pretrained(plain_model, direction=stored).direction
    assert 5_000 < sum(rows * tokens for rows, tokens in passes) <= 10_000
    assert (first.data, first.question_hashes, first.is_stale) == (stored.data, stored.question_hashes, False)
    assert set(first.sorters) >= {"claim", "refusal", "unwilling"}
    assert first.heads["confidence"] != stored.heads["confidence"]
    assert sum(np.vdot(first.vector, vector) for vector in stored.vectors.values()) > 0
    monkeypatch.setattr("grm_rerank.fit.tasks.renewed", lambda *_: pytest.fail("it was fitted again"))
    assert Reranker.from_pretrained(plain_model, direction=stored).direction == first


def test_an_old_certificate_does_not_cover_a_chat_whose_turns_are_now_read_otherwise(plain_model):
    picks = recorded(RELEASES[2], "picks")
    name, call = next(
        (name, call)
        for name, then in picks.items()
        if then["fields"]["kind"] == "options"
        for call in then["calls"]
        if call["pick"]["certified"]
    )
    reranker = Reranker.from_pretrained(plain_model, direction=RELEASES[2] / f"{name}.safetensors")
    turns = [("user", "Hello"), ("assistant", "Hi"), ("user", call["arguments"]["question"])]
    chat = [{"role": role, "content": text} for role, text in turns]
    assert reranker.pick(**call["arguments"]).certified
    with pytest.warns(GrmWarning, match="turns of a chat"):
        assert reranker.pick(**call["arguments"] | {"question": chat}).reason == "uncertified"


def changes(folder, direction, call):
    """What CHANGELOG.md says is now decided otherwise."""
    released, withheld = call["pick"], {"answer": None, "index": None, "label": None, "abstained": True}
    is_first_release = FIRST in (folder, folder.parent)
    has_lapsed = direction.threshold and (
        (direction.kind == "options" and THIRD not in folder.parents)
        or (is_first_release and direction.key == "json")
        or (direction.kind == "samples" and len(call["arguments"]["candidates"]) != direction.n)
    )
    if has_lapsed and "threshold" not in call["arguments"]:
        void = withheld | {"reason": "uncertified", "threshold": None, "certified": False}
        return void | ({"notice": ANY, "selected": []} if "notice" in released else {})
    if released["threshold"] is None and "single" in (
        direction.kind,
        call["method"].replace("check", "single"),
    ):
        return {"threshold": 0.5} | (
            withheld | {"reason": "low_confidence"} if released["confidence"] < 0.5 else {}
        )
    return {}


@wraps(write_fixtures.counting)  # The third release names a file by its generator's source.
def counting(messages, n):
    return ["7", "8", "no"]


counting.__module__ = "__main__"  # As it was named when the fixtures were written.


def cached_samples(stored, count):
    return next(
        path for path in (stored / "cache" / "samples").iterdir() if len(load_examples(path)) == count
    )


@pytest.mark.parametrize("name", ["samples.jsonl", None])
def test_an_interrupted_samples_file_is_gone_on_from(stored, tiny, name):
    path = stored / name if name else cached_samples(stored, count=7)
    before, saved = path.read_bytes(), load_examples(path)
    calibrate(tiny, GOLD, generator=counting, n=3, samples=name)
    assert (len(saved), saved[2].correct, saved[2].cut_off) == (7, [0], [2])
    assert path.read_bytes().startswith(before)
    assert [example.correct for example in load_examples(path)[7:]] == [[0], [1]]


def test_a_models_finished_samples_are_found_under_their_old_name(stored, tiny):
    before = {path: path.read_bytes() for path in (stored / "cache" / "samples").iterdir()}
    generator = TransformersGenerator(PLAIN, max_tokens=4, seed=0, **LOADING)
    saved = load_examples(cached_samples(stored, count=9))
    # The third release's say that a judge labelled them, so they are labelled again.
    judge = (lambda _, text, __: len(text) % 2 == 0) if stored.name == THIRD.name else None
    found = calibrate(tiny, GOLD, generator=generator, n=3, judge=judge)
    assert found == calibrate(tiny, saved, kind="samples")
    assert {path: path.read_bytes() for path in (stored / "cache" / "samples").iterdir()} == before


def cut_short(out):
    """Leave two lines and a torn one. It gives those two, and all that the release wrote."""
    whole = out.read_bytes()
    begun = b"".join(whole.splitlines(keepends=True)[:2])
    out.write_bytes(whole[: len(begun) + 30])
    return begun, whole


@pytest.mark.parametrize(
    ("name", "flags", "changed"),
    [
        ("batch-default.jsonl", [], {}),
        ("batch-own.jsonl", [], {}),
        ("batch-gate.jsonl", [], {}),
        ("batch-open-gate.jsonl", ["--threshold", "0"], {}),
        ("batch-options.jsonl", ["--threshold", "0.9166016674256194"], {"certified": False}),
        ("batch-misnamed.csv", ["--format", "jsonl"], {}),
    ],
)
def test_a_begun_batch_is_finished_as_it_would_have_been_or_names_the_flag(
    command, stored, name, flags, changed
):
    (source, *options), out = recorded(stored, "batches")[name], stored / name
    begun, whole = cut_short(out)
    arguments = ["batch", source, name, "--model", PLAIN, *ON_THE_CPU, *options]
    is_of_an_old_gate = stored.name != FIRST.name and "gate" in name
    if stored.name == THIRD.name:
        flags, changed = [], {}
    if name == "batch-own.jsonl":  # Its threshold was certified for four samples, and its rows have three.
        threshold = json.loads(whole.splitlines()[0])["threshold"]
        flags, changed = ["--threshold", str(threshold)], {"notice": ANY}
    if is_of_an_old_gate:
        flags = ["--accept-new-scores", *flags]
    if flags:
        before = out.read_bytes()
        status, _, error = command(*arguments)
        assert (status, out.read_bytes()) == (2, before)
        assert all(f"give {flag}" in error for flag in re.split(" (?=--)", " ".join(flags)))
    assert command(*arguments, *flags)[0] == 0
    assert out.read_bytes().startswith(begun)
    for line, released in zip(out.read_bytes().splitlines()[2:], whole.splitlines()[2:], strict=True):
        then = json.loads(released)
        assert_holds(json.loads(line), {"row": then["row"]} if is_of_an_old_gate else then | changed)


@pytest.mark.parametrize("stored", RELEASES[2:], indirect=True, ids=name_of)
def test_a_begun_table_is_finished_and_a_batch_whose_votes_have_changed_says_so(command, stored):
    def run(name, *flags):
        source, *options = recorded(stored, "batches")[name]
        return command("batch", source, name, "--model", PLAIN, *ON_THE_CPU, *options, *flags)

    table = stored / "batch-table.csv"
    released = pandas.read_csv(table)
    table.unlink()
    cut_short(stored / "batch-table.csv.jsonl")
    assert run(table.name)[0] == 0
    pandas.testing.assert_frame_equal(pandas.read_csv(table)[released.columns], released, atol=1e-3)

    begun, _ = cut_short(out := stored / "batch-votes.jsonl")
    assert "give --accept-new-scores" in " ".join(run(out.name)[2].split())
    assert run(out.name, "--accept-new-scores")[0] == 0
    assert (out.read_bytes().startswith(begun), len(out.read_bytes().splitlines())) == (True, 4)


@pytest.mark.chat_model
@pytest.mark.parametrize(
    ("release", "name", "options", "is_gone"),
    [
        (FIRST, "default", [], False),
        (FIRST, "open", ["--task", "open"], True),
        (FIRST, "grounded", ["--task", "grounded", "--threshold", 0.4], True),
        (SECOND, "default", ["--threshold", 0], True),
    ],
    ids=name_of,
)
@pytest.mark.slow
def test_a_batch_goes_on_with_a_shipped_direction_unless_that_is_gone(
    command, tmp_path, release, name, options, is_gone
):
    for path in release.glob(f"batch-{name}.jsonl*"):
        shutil.copy(path, tmp_path)
    begun, whole = cut_short(out := tmp_path / f"batch-{name}.jsonl")
    arguments = ["batch", release / "batch-input.jsonl", out, "--model", SMALL, *ON_THE_CPU, *options]
    if is_gone:
        before = out.read_bytes()
        status, _, error = command(*arguments)
        assert (status, "give --accept-new-scores" in error, out.read_bytes()) == (2, True, before)
    assert command(*arguments, *["--accept-new-scores"] * is_gone)[0] == 0
    assert out.read_bytes().startswith(begun)
    for line, released in zip(
        *(map(json.loads, each.splitlines()) for each in (out.read_bytes(), whole)), strict=True
    ):
        assert_holds(
            line,
            {"row": released["row"]}
            if is_gone
            else {key: released[key] for key in released.keys() - {"calibrated"}},
        )


@pytest.mark.parametrize("stored", RELEASES[:2], indirect=True, ids=name_of)
def test_a_batch_of_the_old_default_model_names_it_before_another_is_fetched(command, stored, monkeypatch):
    monkeypatch.setattr("grm_rerank.reranker.open_backend", None)
    cut_short(out := stored / "batch-default.jsonl")
    before = out.read_bytes()
    status, _, error = command("batch", "choices.jsonl", out)
    assert (status, out.read_bytes()) == (2, before)
    assert "--model HuggingFaceTB/SmolLM2-1.7B-Instruct" in " ".join(error.split())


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
    record.write_text(
        json.dumps(
            fields
            | {field: today[field] for field in fields.keys() - {"options"}}
            | {"options": [None, None, {}, None]}
        )
    )
    for begun, finished in [(released[:-2], released[:-1]), (released, released)]:
        out.write_text("".join(begun))
        assert command(*arguments)[0] == 0
        assert out.read_text() == "".join(finished)
