import asyncio
import itertools
import logging
import os
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError
from support import OPTIONS, PASSAGE, PLAIN, QUESTION, ROOT, SMALL, WHEN, starter_in, tiny_model

from grm_rerank import DirectionError, InputError, ModelError, Query, Reranker, Sample

pytestmark = pytest.mark.usefixtures("thin_starter")

WORDS = st.text("ab c", min_size=1, max_size=12).filter(str.strip)


def queries(count):
    return [Query(question=f"Item {n}?", candidates=[f"{n} no", f"{n} yes"], id=n) for n in range(count)]


def test_it_picks_with_a_shipped_direction_in_one_pass(real, passes, capsys):
    pick = real.pick(QUESTION, OPTIONS)
    assert (pick.answer, pick.index, pick.label, pick.reason, pick.threshold) == (
        "carbon dioxide",
        1,
        None,
        None,
        None,
    )
    assert (bool(pick), pick.abstained, pick.calibrated, pick.certified, pick.truncated) == (
        True,
        False,
        True,
        False,
        False,
    )
    assert pick.confidence == pick.ranking[0].probability == max(each.probability for each in pick.ranking)
    assert sum(each.probability for each in pick.ranking) == pytest.approx(1)
    assert len(passes) == 1
    assert [each.index for each in pick.ranking] == np.argsort(-real.score(QUESTION, OPTIONS)).tolist()
    assert capsys.readouterr() == ("", "")
    with pytest.raises(ValidationError, match="frozen"):
        pick.answer = "neon"


def test_mappings_letters_and_repeats(tiny_reranker):
    pick = tiny_reranker.pick("Item?", {"x": "A) 1 no", "y": "B) 2 yes"})
    assert (pick.answer, pick.index, pick.label) == ("B) 2 yes", 1, "y")
    assert pick.confidence == pytest.approx(tiny_reranker.pick("Item?", ["1 no", "2 yes"]).confidence)
    top = tiny_reranker.pick("Item?", ["1 no", "2 yes", "2 yes"]).ranking[0]
    assert (top.index, top.indices, top.votes) == (1, [1, 2], 2)


def test_abstaining(reranker):
    pick = reranker.pick(QUESTION, dict(zip("ABCD", OPTIONS, strict=True)), threshold=1)
    assert (bool(pick), pick.answer, pick.index, pick.label, pick.reason) == (
        False,
        None,
        None,
        None,
        "low_confidence",
    )
    assert len(pick.ranking) == 4
    assert reranker.pick(QUESTION, OPTIONS, threshold=pick.confidence)
    blank = reranker.pick(QUESTION, ["", " ", "<think>hm"], threshold=0)
    assert (blank.reason, blank.confidence, blank.ranking) == ("no_candidate", 0, [])


def test_blank_and_cut_off_answers_lose(tiny_reranker):
    assert tiny_reranker.pick("Item?", ["", "1 no"]).index == 1
    assert tiny_reranker.score("Item?", ["", "1 no"])[0] == -np.inf
    assert tiny_reranker.pick("Item?", [Sample("2 yes", "length"), Sample("1 no", "stop")]).index == 1
    assert tiny_reranker.pick("Item?", [Sample("1 no", "length"), Sample("2 yes", "length")]).index == 1


def test_a_lone_answer_has_an_absolute_confidence(reranker):
    lone = reranker.pick(QUESTION, ["helium"])
    checked = reranker.check(QUESTION, "helium", threshold=0)
    assert (
        lone.confidence
        == checked.confidence
        < reranker.check(QUESTION, "carbon dioxide", threshold=0).confidence
        < 1
    )
    assert not lone.calibrated
    assert not checked.calibrated


def test_check_gates_on_the_context(grounded_reranker):
    right, wrong = (
        grounded_reranker.check("When was the Eiffel Tower finished?", year, context=[PASSAGE], threshold=0)
        for year in ("1889", "1925")
    )
    assert right.confidence > wrong.confidence


def test_a_poor_gate_is_not_calibrated_and_names_a_better_model(real_gate, small_model):
    poor = real_gate.check(WHEN, "1889", context=PASSAGE)
    assert (poor.calibrated, "granite" in poor.notice) == (False, True)
    gate = real_gate.direction
    good = gate.model_copy(update={"held_out": gate.held_out.model_copy(update={"auroc": 0.85})})
    assert (
        Reranker.from_pretrained(small_model, direction=good).check(WHEN, "1889", context=PASSAGE).calibrated
    )


def test_check_has_a_threshold_of_a_half_unless_it_is_given_one(tiny_reranker):
    verdict = tiny_reranker.check("Item?", "1 no")
    assert (bool(verdict), verdict.threshold) == (False, 0.5)
    assert tiny_reranker.check("Item?", "1 no", threshold=0)


def test_a_long_context_is_trimmed_and_a_long_answer_refused(tiny_reranker):
    assert tiny_reranker.pick("Item?", ["1 no", "2 yes"], context="word " * 100_000).truncated
    with pytest.raises(InputError, match="reads at most 256"):
        tiny_reranker.pick("Item?", ["word " * 300])


@given(st.lists(WORDS, min_size=1, max_size=6), st.none() | WORDS)
def test_a_score_never_depends_on_its_neighbours_or_their_order(tiny_reranker, candidates, context):
    alone = [tiny_reranker.score("Why?", [each], context=context)[0] for each in candidates]
    assert tiny_reranker.score("Why?", candidates[::-1], context=context)[::-1] == pytest.approx(
        alone, abs=1e-5
    )


def test_pick_many_is_lazy_in_order_and_shares_passes(tiny_reranker, passes):
    picks = list(itertools.islice(tiny_reranker.pick_many(itertools.cycle(queries(50))), 50))
    assert len(passes) < 5
    assert [pick.id for pick in picks] == list(range(50))
    alone = [tiny_reranker.pick(query.question, query.candidates).confidence for query in queries(50)]
    assert [pick.confidence for pick in picks] == pytest.approx(alone, abs=1e-4)


def test_a_bad_query_keeps_its_place(tiny_reranker):
    good, too_long = queries(1)[0], Query(question="word " * 300, candidates=["x"])
    mixed = [good, too_long, {"question": "Item?"}, {"question": "Item?", "candidates": ["x"]}, 7]
    outcomes = tiny_reranker.pick_many(mixed, on_error="return")
    assert [isinstance(each, InputError) for each in outcomes] == [False, True, True, False, True]

    def breaking():
        yield good
        raise InputError("row 2")

    for source in (mixed, breaking()):
        picks = tiny_reranker.pick_many(source)
        assert next(picks).id == 0
        with pytest.raises(InputError):
            next(picks)


def test_an_overflow_fails_only_its_own_query(tiny_direction, tokenizer):
    model = tiny_model()
    model.model.embed_tokens.weight.data[tokenizer.encode(" poison")] = float("inf")
    reranker = Reranker.from_pretrained(model, tokenizer=tokenizer, direction=tiny_direction)
    first, second = reranker.pick_many(
        [Query(question="Item?", candidates=["poison"]), *queries(1)], on_error="return"
    )
    assert isinstance(first, ModelError)
    assert second.id == 0


def test_many_threads(tiny_reranker):
    def pick(query):
        return tiny_reranker.pick(query.question, query.candidates)

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(pick, queries(64))) == list(map(pick, queries(64)))


def test_the_awaitable_twins(tiny_reranker):
    def generator(messages, n):
        return ["1 no", "2 yes"]

    async def run():
        assert await tiny_reranker.apick("Item?", OPTIONS) == tiny_reranker.pick("Item?", OPTIONS)
        assert await tiny_reranker.acheck("Item?", "x", threshold=0) == tiny_reranker.check(
            "Item?", "x", threshold=0
        )
        assert await tiny_reranker.aanswer("Item?", generator, n=2) == tiny_reranker.answer(
            "Item?", generator, n=2
        )
        streamed = [pick async for pick in tiny_reranker.apick_many(queries(3), threshold=1)]
        assert streamed == await tiny_reranker.apick_many(queries(3), threshold=1)
        assert [pick.id for pick in streamed] == [0, 1, 2]

    asyncio.run(run())


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"candidates": []}, "no candidates"),
        ({"candidates": "Paris"}, "one string"),
        ({"candidates": {"a", "b"}}, "no order"),
        ({"candidates": ["a", None]}, r"candidates\.1"),
        ({"candidates": [{"label": "A", "content": "a"}]}, r"candidates\.0"),
        ({"candidates": ["a"] * 1001}, "limit is 1,000"),
        ({"candidates": ["a", "\ud83d"]}, "half an emoji"),
        ({"candidates": {"A": "\ud83d"}}, "half an emoji"),
        ({"candidates": ["a" * 900_000] * 5}, "limit is 4,000,000"),
        ({"question": " \n"}, "blank"),
        ({"question": None}, "question"),
        ({"question": [{"role": "system", "content": "Hi"}]}, "no user message"),
        ({"question": [{"role": "user", "content": "\ud83d"}]}, "half an emoji"),
        ({"context": "a" * 1_000_001}, "limit is 1,000,000"),
        ({"threshold": float("nan")}, "threshold"),
        ({"threshold": 50}, "threshold"),
        ({"key": "nonsense"}, "key"),
    ],
)
def test_bad_input_is_refused_before_any_tokenising(tiny_reranker, monkeypatch, arguments, cause):
    monkeypatch.delattr("grm_rerank.read.encoder.Encoder.encode")
    with pytest.raises(InputError, match=cause) as caught:
        tiny_reranker.pick(**{"question": "Why?", "candidates": ["so"]} | arguments)
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize("task", ["factual", "open", "reasoning", "grounded"])
@pytest.mark.slow
def test_another_model_calibrates_once_from_the_starter_set(tiny, cache, caplog, task):
    with caplog.at_level(logging.WARNING, "grm_rerank"), starter_in(ROOT / "directions" / "starter"):
        first, second = (Reranker.from_pretrained(tiny, task=task).direction for _ in range(2))
    assert caplog.text.count("calibrating one from the starter set") == 1
    assert first == second
    assert "model-written and model-labelled" in first.data
    assert first.held_out.questions >= 100


def test_a_task_without_a_direction_gives_the_command(tiny):
    with pytest.raises(DirectionError, match=r"for tiny\d* .*grm-rerank calibrate .* --model tiny"):
        Reranker.from_pretrained(tiny, task="truthful")


def test_a_direction_alone_brings_its_model(tiny_direction):
    assert Reranker.from_pretrained(direction=tiny_direction).pick("Item?", ["1 no", "2 yes"]).index == 1


@pytest.mark.parametrize(
    ("arguments", "error", "cause"),
    [
        ({"model": "./no/such/folder"}, ModelError, "neither a folder nor"),
        ({"model": 7}, InputError, "hub name"),
        ({"model": PLAIN, "dtype": "float8"}, InputError, "dtype"),
        ({"model": PLAIN, "device": "abacus"}, InputError, "device"),
        ({"task": "open", "direction": "x"}, InputError, "not both"),
    ],
)
def test_bad_loading_arguments(arguments, error, cause):
    with pytest.raises(error, match=cause):
        Reranker.from_pretrained(**arguments)


def test_an_encoder_is_refused(tokenizer):
    with pytest.raises(InputError, match="decoder-only"):
        Reranker.from_pretrained(tiny_model("bert"), tokenizer=tokenizer)


def test_a_tokenizer_of_another_model_is_an_error(tokenizer):
    with pytest.raises(ModelError, match="failed"):
        Reranker.from_pretrained(tiny_model(vocab_size=99), tokenizer=tokenizer)


def test_without_a_network_a_downloaded_model_loads_and_another_is_an_error(plain_model):
    script = f"""
from grm_rerank import ModelError
from grm_rerank.backends.local.backend import LocalBackend
print(LocalBackend({PLAIN!r}).model.depth)
try:
    LocalBackend("nobody/nothing")
except ModelError as error:
    print(error)
"""
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        environment = os.environ | {"HF_ENDPOINT": f"http://127.0.0.1:{deaf.getsockname()[1]}"}
        printed = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)
    assert printed.startswith("6\n'nobody/nothing' is not a folder")
    assert "network" in printed


@pytest.mark.cuda
def test_cuda_picks_as_the_cpu_does(reranker):
    on_gpu = Reranker.from_pretrained(SMALL, device="cuda", dtype="float32")
    assert on_gpu.score(QUESTION, OPTIONS) == pytest.approx(reranker.score(QUESTION, OPTIONS), abs=1e-3)
