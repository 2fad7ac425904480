import pytest

from grm_rerank.read.units import units_of
from grm_rerank.text.words import Sources


@pytest.mark.parametrize(
    ("said", "is_new"),
    [
        ("$40,000,000", False),
        ("40000000.0", False),
        ("0.04 billion", False),
        ("40", True),
        ("4 million", True),
    ],
)
def test_a_number_is_its_value(said, is_new):
    assert Sources(["It cost $40 million."]).novelty(f"2. It cost {said}.").new_number == is_new


def test_a_sentence_rests_on_the_passage_with_its_rarer_words_or_on_none():
    sources = Sources(["Staff may take leave.", "Staff may park bicycles.", "Staff must wear badges."])
    said = ["Staff can park their bicycles.", "Staff receive yearly travel vouchers.", "?"]
    assert list(map(sources.likeliest, said)) == [1, None, None]


@pytest.mark.parametrize(
    ("answer", "read"),
    [
        ("It is free. [guide.pdf]", "It is free."),
        ("Apply at [example.com].", "Apply at [example.com]."),
        ("It is free. [https://example.com/a]", "It is free."),
        (
            "It is [free for members](https://example.com/a_(b)).",
            "It is [free for members](https://example.com/a_(b)).",
        ),
        ("Call `f[0](#x)`.", "Call `f[0](#x)`."),
        ("Fee: [500]", "Fee: [500]"),
    ],
)
def test_only_a_sources_address_goes_unread(answer, read):
    assert [unit.read for unit in units_of(answer, "sentences")] == [read]


def test_a_literal_is_new_if_no_source_contains_it():
    sources = Sources(["Run `sync --preview` with page_size, or mail help@acme.example. Quote RT-3144."])
    said = "Run sync --dry-run with per_page or PAGE_SIZE, and/or mail desk@acme.example about RT-3145 on the 3rd."
    found = [said[start:end] for start, end in sources.new_literals(said)]
    assert found == ["--dry-run", "per_page", "desk@acme.example", "RT-3145"]
