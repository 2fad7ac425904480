import torch
from hypothesis import given
from hypothesis import strategies as st

from grm_rerank.backends.local.tree import padded_rows, tree_layout, tree_rows
from grm_rerank.backends.protocol import tree_size

TEXTS = st.lists(st.lists(st.integers(0, 2), min_size=1, max_size=8).map(tuple), min_size=1, max_size=12).map(
    sorted
)


@given(TEXTS)
def test_each_node_sees_exactly_its_own_prefix(texts):
    layout = tree_layout(texts, torch.float32, torch.device("cpu"))
    tokens, positions = layout.inputs["input_ids"][0], layout.inputs["position_ids"][0]
    mask = layout.inputs["attention_mask"][0, 0]
    assert mask.is_floating_point()
    assert (
        len(tokens)
        == tree_size(texts)
        == len({text[: end + 1] for text in texts for end in range(len(text))})
    )
    for text, places in zip(texts, layout.places, strict=True):
        assert tuple(tokens[places].tolist()) == text
        assert positions[places].tolist() == list(range(len(text)))
        for depth, node in enumerate(places):
            assert (mask[node] == 0).nonzero().flatten().tolist() == places[: depth + 1].tolist()


@given(TEXTS, st.integers(1, 20))
def test_rows_hold_every_text_once_and_keep_to_the_budget(texts, budget):
    rows = [texts[cut] for cut in tree_rows(texts, budget)]
    assert [text for row in rows for text in row] == texts
    assert all(tree_size(row) <= len(row[0]) + budget for row in rows)

    longest_first = sorted(texts, key=len, reverse=True)
    batches = [longest_first[cut] for cut in padded_rows(longest_first, budget)]
    assert [text for batch in batches for text in batch] == longest_first
    assert all((len(batch) - 1) * len(batch[0]) <= budget for batch in batches)


def test_a_context_stays_with_its_answers_however_long():
    for length in (90, 5000):
        texts = [(context,) * length + (answer, 1, 2) for context in (1, 2) for answer in range(8)]
        assert list(tree_rows(texts, 128)) == [slice(0, 8), slice(8, 16)]
