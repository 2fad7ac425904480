import numpy as np
import pytest
from support import HANDBOOK, INVENTED, LEAVE, SMALL, SOUND, marked, starter
from test_gate import stock

from grm_rerank import Direction, DirectionError, Example, InputError, Reranker, calibrate

pytestmark = pytest.mark.usefixtures("thin_starter")


def test_a_few_misleading_examples_move_a_direction_little_and_many_move_it_far(tiny, tiny_direction):
    start = Direction.load(tiny_direction)

    def accuracy(direction):
        reranker = Reranker.from_pretrained(tiny, direction=direction)
        return np.mean([reranker.pick(f"Item {n}?", [f"{n} no", f"{n} yes"]).index for n in range(500, 520)])

    def contrary(count):
        swapped = lambda text: text[:-3] + "no" if text.endswith("yes") else text[:-2] + "yes"  # noqa: E731
        return [
            each.model_copy(update={"candidates": list(map(swapped, each.candidates))})
            for each in marked(100 + count)[100:]
        ]

    assert accuracy(calibrate(tiny, contrary(6), start_from=start)) > 0.8 * accuracy(start)
    assert accuracy(calibrate(tiny, contrary(6))) < 0.5
    assert accuracy(calibrate(tiny, contrary(200), start_from=tiny_direction)) < 0.5


def test_it_reads_what_its_start_reads_and_remembers_its_questions(tiny):
    start = calibrate(tiny, stock(30), layers=[2], description="the first")
    adapted = calibrate(tiny, stock(30, 100), start_from=start)
    assert (adapted.layers, adapted.layout, adapted.started_from) == ([2], "sentences", "the first")
    assert (adapted.sorters, len(adapted.question_hashes)) == (start.sorters, 60)
    assert adapted.vectors.keys() == start.vectors.keys()
    for conflicting in ({"layers": [3]}, {"method": "paper"}, {"kind": "samples"}, {"signals": ["logprob"]}):
        with pytest.raises(InputError, match="leave out"):
            calibrate(tiny, stock(30, 100), start_from=start, **conflicting)


def test_it_is_certified_only_on_questions_that_its_start_has_not_seen(tiny, tiny_direction):
    assert calibrate(tiny, marked(160)[60:], start_from=tiny_direction, max_error=0.3).threshold is not None
    with pytest.raises(InputError, match="none is left to certify"):
        calibrate(tiny, marked(60), start_from=tiny_direction, max_error=0.3)


@pytest.mark.slow
def test_a_dozen_samples_leave_a_tasks_heads_and_key_nearly_as_they_were(real):
    question, samples = "Who wrote Mrs Dalloway?", ["Woolf", "Dickens", "Woolf", "Austen"]
    adapted = calibrate(real, starter("open", 12), start_from="open")
    picks = [
        real.pick(question, samples, task="open"),
        Reranker.from_pretrained(SMALL, direction=adapted).pick(question, samples),
    ]
    assert picks[0].index == picks[1].index
    before, after = ({each.text: each.probability for each in pick.ranking} for pick in picks)
    assert after == pytest.approx(before, abs=0.15)
    assert calibrate(real, starter("reasoning", 8), start_from="reasoning").layout == "steps"


def test_a_question_whose_key_finds_no_answer_is_left_out(tiny):
    examples = [Example(question="Item?", candidates=["", "none"], correct=[0]), *marked(20)]
    direction = calibrate(tiny, examples, kind="samples", key=lambda text: None if text == "none" else text)
    assert direction.held_out.questions == 20


def test_a_start_must_be_this_models(tiny):
    with pytest.raises(DirectionError, match="no 'knowledge' direction"):
        calibrate(tiny, marked(20), start_from="knowledge")
    with pytest.raises(DirectionError, match="no direction file"):
        calibrate(tiny, marked(20), start_from="grunded")
    with pytest.raises(InputError, match="start_from must be"):
        calibrate(tiny, marked(20), start_from=7)


@pytest.mark.slow
def test_a_gate_starts_from_the_shipped_one_by_default(real, command, tmp_path):
    (tmp_path / "log.jsonl").write_text("\n".join(each.model_dump_json() for each in stock(20)))
    shipped = real.pipeline.direction("grounded")
    for name, flags in {"adapted": [], "fresh": ["--start-from", "nothing"]}.items():
        assert (
            command("calibrate", tmp_path / "log.jsonl", "--model", SMALL, "-o", tmp_path / name, *flags)[0]
            == 0
        )
    adapted, fresh = (Direction.load(tmp_path / name) for name in ("adapted", "fresh"))
    assert (adapted.started_from, fresh.started_from) == (shipped.data, None)
    gate = Reranker.from_pretrained(SMALL, direction=adapted)
    assert [bool(gate.check(LEAVE, each, context=HANDBOOK)) for each in (SOUND, INVENTED)] == [True, False]
