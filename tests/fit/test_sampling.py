import re
from functools import partial

import pytest
from support import completion, stand_in, tiny_model

from grm_rerank import (
    Example,
    GeneratorError,
    GrmError,
    InputError,
    Sample,
    calibrate,
    evaluate,
    load_examples,
)
from grm_rerank.fit.labelling import default_judge
from grm_rerank.generators import OpenAIGenerator

pytestmark = pytest.mark.usefixtures("thin_starter")

GOLD = [Example(question=f"Item {number}?", answers=[str(number)]) for number in range(12)]


class Counting:
    """Half its samples are right. It fails at the question `fails_at`."""

    def __init__(self, fails_at=None):
        self.asked, self.fails_at = [], fails_at

    def __call__(self, messages, n):
        number = int(re.search(r"\d+", messages[-1]["content"])[0])
        if number == self.fails_at:
            raise ConnectionError("gone")
        self.asked.append(number)
        return [f"It is {number}.", "No idea", str(number), Sample("Well", "length")][:n]


@pytest.mark.parametrize(
    ("key", "candidate", "gold", "right"),
    [
        (None, "It was the Beatles!", "The Beatles", True),
        (None, "CAFE", "café", True),
        (None, "1,000", "1000", True),
        (None, "A", "a", True),
        (None, "Parisian", "Paris", False),
        (None, "3.5", "3", False),
        (None, "-3", "3", False),
        (None, "Vitamin C", "Vitamin A", False),
        (None, "C#", "C++", False),
        (None, "3/4", "3", False),
        (None, "The answer is A.", "A", True),
        (None, "A well-known poet", "well known", True),
        (None, "答案是巴黎", "巴黎", True),
        (None, "\u22127", "7", False),
        (None, "\\frac{1}{3}", "3", False),
        (None, "29.00", "29", True),
        ("math", "So 9 * 2 = 18.\nA: 18", "She has 9.\n#### 18", True),
        ("math", "So 18 + 2 = 20.", "18", False),
        (None, "anything", "", False),
        ("final_line", "Not 5 but\n4.", "4", True),
        ("final_line", "Not 4 but\n5", "4", False),
        ("json", '{"b": 1, "a": 2}', '{"a":2,"b":1}', True),
        (lambda text: text.split("=")[1].strip(), "x = 4", "4", True),
        (lambda text: text.split("=")[1].strip(), "x = 5", "4", False),
    ],
)
def test_labelling_by_match(tiny_reranker, key, candidate, gold, right):
    assert default_judge(tiny_reranker.pipeline.reader, key)("Why?", candidate, [gold]) is right


def test_samples_are_saved_as_examples_that_give_the_same_direction(tiny, tmp_path):
    direction = calibrate(tiny, GOLD, generator=Counting(), n=4, samples=tmp_path / "samples.jsonl")
    saved = load_examples(tmp_path / "samples.jsonl")
    assert (saved[3].candidates[2], saved[3].correct, saved[3].cut_off) == ("3", [0, 2], [3])
    assert (direction.kind, direction.n) == ("samples", 4)
    assert calibrate(tiny, saved) == direction


def test_a_judge_labels_instead(tiny, tmp_path):
    path = tmp_path / "samples.jsonl"
    calibrate(
        tiny,
        GOLD,
        generator=Counting(),
        n=4,
        samples=path,
        judge=lambda _, candidate, golds: candidate in golds,
    )
    assert {tuple(example.correct) for example in load_examples(path)} == {(2,)}


@pytest.mark.parametrize("named", [True, False])
def test_an_interrupted_run_goes_on_past_a_torn_line(tiny, cache, named):
    options = {"n": 4, "samples": cache / "samples" / "mine.jsonl" if named else None}
    with pytest.raises(GeneratorError, match="gone"):
        calibrate(tiny, GOLD, generator=Counting(fails_at=7), **options)
    [path] = (cache / "samples").iterdir()
    path.write_bytes(path.read_bytes()[:-20])
    calibrate(tiny, GOLD, generator=(resumed := Counting()), **options)
    assert resumed.asked == list(range(6, 12))
    assert [example.question for example in load_examples(path)] == [example.question for example in GOLD]

    calibrate(tiny, GOLD, generator=(later := Counting()), **options)
    assert len(later.asked) == (0 if named else 12)
    assert [len(load_examples(each)) for each in (cache / "samples").iterdir()] == [12] * (1 if named else 2)


@pytest.mark.parametrize("content", ["my notes", '{"question":"Other?","candidates":["x"],"correct":[]}\n'])
def test_a_file_of_something_else_is_left_alone(tiny, tmp_path, content):
    (tmp_path / "file").write_text(content)
    with pytest.raises(InputError, match="something other than"):
        calibrate(tiny, GOLD, generator=Counting(), n=4, samples=tmp_path / "file")
    assert (tmp_path / "file").read_text() == content


def test_labels_mended_in_an_editor_are_kept(tiny, tmp_path):
    path = tmp_path / "samples.jsonl"
    calibrate(tiny, GOLD, generator=Counting(), n=4, samples=path)
    path.write_text(
        path.read_text().replace("[0,2]", '[2],"remark":"mended"').replace("\n", "\r\n\r\n").strip(),
        encoding="utf-8-sig",
    )
    calibrate(tiny, GOLD, generator=Counting(fails_at=11), n=4, samples=path)
    assert [example.correct for example in load_examples(path)] == [[2]] * 12


def test_the_scorers_own_model_samples_by_default(tiny):
    direction = calibrate(tiny, GOLD, n=2, judge=lambda question, candidate, golds: len(candidate) % 2 == 0)
    assert (direction.kind, direction.n, direction.held_out.questions) == ("samples", 2, 12)


@pytest.fixture
def api():
    """The URL and the requests of a server that gives `Counting`'s samples."""
    with stand_in(lambda body: (200, completion(*Counting()(body["messages"], 3)))) as served:
        yield served


def test_an_identified_generators_samples_are_bought_once_and_mended_labels_stay(tiny, cache, api):
    url, requests = api

    def killed(stage, done, total):
        if stage == "reading":
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        calibrate(tiny, GOLD, generator=OpenAIGenerator("m", base_url=url), n=3, progress=killed)
    [path] = (cache / "samples").iterdir()
    path.write_text(mended := path.read_text().replace('"correct":[0,2]', '"correct":[0]', 1))

    judged = []
    direction = calibrate(
        tiny,
        GOLD,
        generator=OpenAIGenerator("m", base_url=url),
        n=3,
        judge=lambda question, text, _: judged.append(question) or text.isdigit(),
    )
    assert (len(requests), path.read_text(), path.stat().st_mode & 0o077) == (12, mended, 0)
    assert (set(judged), direction.held_out.questions) == ({each.question for each in GOLD[1:]}, 12)

    calibrate(tiny, GOLD, generator=OpenAIGenerator("m", base_url=url, temperature=1), n=3)
    assert (len(requests), path.read_text()) == (24, mended)


@pytest.mark.parametrize(
    ("model", "settings", "named"),
    [
        ("weak", {}, "model='strong', and this run has model='weak'"),
        ("strong", {"temperature": 1}, "temperature=0.7, and this run has .*temperature=1"),
        ("strong", {"system": "Be brief."}, "system='Be brief.'"),
        (None, {}, "model='strong'.*and this run has function='test_sampling.Counting'"),
    ],
)
def test_another_generators_samples_are_refused_by_name(
    tiny, tiny_reranker, tmp_path, api, model, settings, named
):
    options, hidden = {"n": 3, "samples": tmp_path / "samples.jsonl"}, {"extra_body": {"token": "secret"}}
    gold = [Example(question=f"Thing {number}?", answers=[str(number)]) for number in range(12)]
    calibrate(tiny, gold, generator=OpenAIGenerator("strong", base_url=api[0], **hidden), **options)
    saved = options["samples"].read_text()
    other = OpenAIGenerator(model, base_url=api[0], **hidden | settings) if model else Counting()
    with pytest.raises(InputError, match=named):
        evaluate(tiny_reranker, gold, generator=other, **options)
    assert (options["samples"].read_text(), "secret" in saved) == (saved, False)


def test_a_model_trained_further_under_the_same_name_draws_again(tokenizer, cache):
    model = tiny_model()
    for _ in range(2):
        calibrate(model, GOLD, tokenizer=tokenizer, n=2, judge=lambda _, text, __: len(text) % 2 == 0)
        model.lm_head.weight.data[3].add_(1)
    assert len(list((cache / "samples").iterdir())) == 2


def test_a_failing_judge_loses_no_sample(tiny, cache):
    generator = Counting()
    with pytest.raises(GrmError, match="labelling failed"):
        calibrate(tiny, GOLD, generator=generator, n=4, judge=lambda *_: 1 / 0)
    calibrate(tiny, GOLD, generator=generator, n=4)
    assert (generator.asked, list((cache / "unlabelled").iterdir())) == (list(range(12)), [])


def test_two_runs_do_not_share_a_file(tiny, tmp_path):
    def meanwhile(messages, n):
        return calibrate(tiny, GOLD, generator=meanwhile, n=n, samples=tmp_path / "samples.jsonl")

    with pytest.raises(InputError, match="another run"):
        meanwhile([], 4)


def answering(model, messages, n):
    return Counting()(messages, n)


def test_generators_that_differ_only_in_a_path_or_an_argument_are_told_apart(tiny, tmp_path, api):
    makers = [
        lambda name: OpenAIGenerator(f"/runs/{name}/final", base_url=api[0]),
        lambda name: partial(answering, name),
    ]
    for number, make in enumerate(makers):
        calibrate(tiny, GOLD, generator=make("good"), n=3, samples=(path := tmp_path / f"{number}.jsonl"))
        with pytest.raises(InputError, match="holds the samples of"):
            calibrate(tiny, GOLD, generator=make("bad"), n=3, samples=path)
        assert "runs" not in path.read_text()


def test_one_failed_request_loses_no_other(tiny, cache):
    failing = ["Item 5?"]

    def respond(body):
        return (
            (402, {})
            if body["messages"][-1]["content"] in failing
            else (200, completion(*Counting()(body["messages"], 3)))
        )

    with stand_in(respond) as (url, requests):
        with pytest.raises(GeneratorError):
            calibrate(tiny, GOLD, generator=OpenAIGenerator("m", base_url=url), n=3)
        failing.clear()
        calibrate(tiny, GOLD, generator=OpenAIGenerator("m", base_url=url), n=3)
    assert sum(body["messages"][-1]["content"] != "Item 5?" for body in requests) == 11


@pytest.mark.parametrize("slip", ["[0,9]", "[0,]"])
def test_a_slip_in_mending_is_named_by_its_line_and_nothing_is_cut(tiny, tmp_path, slip):
    calibrate(tiny, GOLD, generator=Counting(), n=4, samples=(path := tmp_path / "samples.jsonl"))
    head, _, tail = path.read_text().strip().rpartition('"correct":[0,2]')
    path.write_text(edited := f'{head}"correct":{slip}{tail}')
    with pytest.raises(InputError, match=r"line 12: .*mend that line"):
        calibrate(tiny, GOLD, generator=Counting(), n=4, samples=path)
    assert path.read_text() == edited
