import subprocess
import sys

import pytest
from support import HANDBOOK, INVENTED, LEAVE, ROOT, SMALL, SOUND, starter

from grm_rerank import InputError

pytestmark = [pytest.mark.ray, pytest.mark.chat_model]


def test_two_actors_pick_as_one_reranker_does(offline_ray, real):
    assert "ray" not in sys.modules
    import ray
    from grm_rerank.integrations.ray import pick_dataset

    rows = [
        {
            "id": number,
            "question": each.question,
            "candidates": dict(zip("ABCD", each.candidates[: 2 + number % 3], strict=False)),
        }
        for number, each in enumerate(starter("factual", 24))
    ]
    rows[5]["question"] = " "
    ray.init(address="local", include_dashboard=False, num_cpus=2)
    try:
        dataset = ray.data.from_items(rows, override_num_blocks=6)
        with pytest.raises(InputError, match="threshold"):
            pick_dataset(dataset, SMALL, threshold=50)
        log = ray.data.from_items([{"question": LEAVE, "context": HANDBOOK, "answer": f"{SOUND} {INVENTED}"}])
        [gated] = pick_dataset(log, SMALL, threshold=0.5, unsupported="drop", num_cpus=0.5).take_all()
        found = pick_dataset(dataset, SMALL, dtype="float32", actors=2, num_cpus=0.5, batch_size=4).take_all()
    finally:
        ray.shutdown()

    assert (gated["pick"]["answer"], [each["supported"] for each in gated["pick"]["sentences"]]) == (
        SOUND,
        [True, False],
    )
    assert [row["id"] for row in found] == list(range(24))
    assert (found[5]["pick"], "blank" in found[5]["error"]) == (None, True)
    del rows[5], found[5]
    for row, expected in zip(found, real.pick_many(rows), strict=True):
        assert (row["pick"]["label"], row["error"]) == (expected.label, None)
        assert row["pick"]["confidence"] == pytest.approx(expected.confidence, abs=1e-3)


def test_the_example(offline_ray):
    example = ROOT / "examples" / "ray_batch.py"
    assert "carbon dioxide" in subprocess.check_output([sys.executable, example, SMALL], text=True)
