"""A direction's card for the Hub."""

import pytest
from huggingface_hub import ModelCard
from markdown_it import MarkdownIt
from support import ROOT, SMALL

from grm_rerank import Direction
from grm_rerank.cli.directions import card_of

FILE = ROOT / "tests/fixtures/release-1/options.safetensors"


def changed(**fields):
    return card_of(Direction.load(FILE).model_copy(update=fields), "gate.safetensors")


def test_the_card_says_what_the_file_says_but_for_its_hashes(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert command("directions", "card", FILE)[0] == 0
    card, direction = ModelCard.load(tmp_path / "README.md"), Direction.load(FILE)
    assert (card.data.base_model, card.data.library_name) == (SMALL, "grm-rerank")
    assert "kind-options" in card.data.tags
    for fact in (direction.data, f"{direction.held_out.accuracy:.1%}", "hf://OWNER/REPO/options.safetensors"):
        assert fact in card.text
    assert not any(each in card.content for each in direction.question_hashes)


def test_a_file_that_exists_is_kept(command, tmp_path):
    (out := tmp_path / "card.md").write_text("precious")
    status, _, error = command("directions", "card", FILE, "--out", out)
    assert (status, out.read_text()) == (2, "precious")
    assert "exists" in error
    assert (
        "cannot write the card" in command("directions", "card", FILE, "--out", tmp_path / "no" / "card")[2]
    )


def test_it_claims_a_certificate_only_if_there_is_one():
    assert "at most 2.55% of the answered" in changed(threshold=0.8, max_error=0.0255, option_counts=[4])
    plain = changed(threshold=None, max_error=None)
    assert "promises no error rate" in plain
    assert "95%" not in plain
    assert "not of real mistakes" in changed(made_labels=True)
    assert "not of real mistakes" not in plain


@pytest.mark.parametrize(
    ("model", "revision"), [("/hub/snapshots/0a", "0a"), ("tests/llama", None), ("llama", None)]
)
def test_a_folder_is_no_base_model(model, revision, monkeypatch):
    monkeypatch.chdir(ROOT)
    card = ModelCard(changed(model=model, revision=revision))
    assert card.data.base_model is None
    assert "from_pretrained('MODEL', " in card.text


@pytest.mark.parametrize(
    "text",
    [
        "a\n---\nlicense: mit\n# Big",
        "<img src=x> [link](x) *so*",
        "`` ` <b>",
        "```\r\n\x1b[31m\u2028- x",
        "",
        "1.5",
    ],
)
def test_users_text_stays_text(text):
    def outline(text):
        card = ModelCard(changed(model=f"/{text}", data=text, key=text or "a", revision=text or "a"))
        tokens = MarkdownIt().parse(card.text)
        return card.data.to_dict(), [each.type for block in tokens for each in block.children or [block]]

    assert outline(text) == outline("plain")
    assert "\x1b" not in changed(data=text)


@pytest.mark.parametrize("name", ["null", "1.5", "true"])
def test_a_name_that_yaml_would_read_as_a_value(name):
    assert ModelCard(changed(model=name, revision="0a")).data.base_model == name
