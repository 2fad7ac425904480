"""The manual against the code: its examples, its commands, its links and its reference."""

import inspect
import re
from typing import get_args

import pytest
import typer
from manual import PAGES, examples_with_output, servers, shell_commands
from support import INVENTED, ROOT, SMALL, SOUND, run_example, stand_in, streamed

import grm_rerank
from grm_rerank import Direction, Pick, Reranker, Sentence, adapting, generators
from grm_rerank.cli import app
from grm_rerank.records.picks import Reason

WITH_EXAMPLES = list(filter(examples_with_output, PAGES))
OTHER_PAGES = [ROOT / "CHANGELOG.md", *ROOT.glob("[bde]*/**/README.md")]
DECIMAL = re.compile(r"\d\.\d\d")
METHODS = "from_pretrained from_server pick answer check check_call check_stream gate_stream score pick_many"
SIGNATURES = [
    *(getattr(Reranker, name) for name in METHODS.split()),
    *(grm_rerank.load_examples, grm_rerank.load_queries, grm_rerank.calibrate, grm_rerank.evaluate),
    *(Direction.load, Direction.save, Direction.with_threshold),
    *(generators.OpenAIGenerator, generators.TransformersGenerator, generators.VLLMGenerator),
]


def text_of(name):
    return (ROOT / "docs" / name).read_text(encoding="utf-8")


def name_of(page):
    return str(page.relative_to(ROOT))


@pytest.fixture
def outputs(monkeypatch, tmp_path, capsys):
    """Runs a page's Python in an empty folder. It gives what each block printed, beside what the page says."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    load = Reranker.from_pretrained

    def run(page, reranker):
        def loaded_once(direction=None):
            return load(direction=direction) if direction else reranker

        monkeypatch.setattr(Reranker, "from_pretrained", loaded_once)
        names = {}
        with servers(reranker) as addressed:
            for code, shown in examples_with_output(page):
                exec(addressed(code), names)
                yield capsys.readouterr().out, shown

    return run


@pytest.mark.parametrize("page", [each for each in WITH_EXAMPLES if each.stem != "tuning"], ids=name_of)
def test_the_code_of_each_page_runs_and_shows_its_output(page, outputs, reranker):
    for printed, shown in outputs(page, reranker):
        assert shown or not printed


@pytest.mark.default_model
@pytest.mark.parametrize("page", WITH_EXAMPLES, ids=name_of)
def test_each_example_prints_what_its_page_says(page, outputs, default):
    """Confidences differ a little between number types."""
    for printed, shown in outputs(page, default):
        assert DECIMAL.sub("#", printed) == DECIMAL.sub("#", shown)
        found, said = (list(map(float, DECIMAL.findall(each))) for each in (printed, shown))
        assert found == pytest.approx(said, abs=0.1)


@pytest.mark.parametrize("page", list(filter(shell_commands, PAGES)), ids=name_of)
def test_each_command_has_the_flags_that_its_page_gives(page):
    commands = typer.main.get_command(app).commands
    for program, name, *words in shell_commands(page):
        assert program == "curl" or commands[name].make_context(name, words).params


@pytest.mark.parametrize("page", [*PAGES, *OTHER_PAGES], ids=name_of)
def test_links_lead_somewhere(page):
    def anchors(file):
        headings = re.findall(r"^#+ (.*)", file.read_text(encoding="utf-8"), re.MULTILINE)
        return {re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings}

    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / name if name else page
        assert target.exists()
        assert not anchor or anchor in anchors(target), target


def signature_of(function):
    """Without its annotations, and with `...` for a default that is a function."""
    parameters = [
        each.replace(annotation=each.empty, default=... if inspect.isfunction(each.default) else each.default)
        for each in inspect.signature(function).parameters.values()
        if each.name != "self"
    ]
    written = f"{function.__qualname__}{inspect.Signature(parameters)}".replace("Ellipsis", "...")
    return re.sub(r"='([^']*)'", r'="\1"', written)


@pytest.mark.parametrize("function", SIGNATURES, ids=lambda each: each.__qualname__)
def test_the_reference_has_each_signature(function):
    assert signature_of(function) in " ".join(text_of("reference/api.md").split())


@pytest.mark.parametrize(
    ("page", "names"),
    [
        ("reference/api.md", [*grm_rerank.__all__, *Pick.model_fields]),
        ("reference/gate.md", [name for name, field in Sentence.model_fields.items() if not field.exclude]),
        ("reference/integrations.md", adapting.__all__),
        ("reference/direction-file.md", Direction.model_fields),
        ("troubleshooting.md", get_args(Reason)),
    ],
)
def test_every_public_name_is_explained(page, names):
    assert [name for name in names if not re.search(rf"(`|`\w+\.|\n){name}\b", text_of(page))] == []


def test_troubleshooting_quotes_real_messages():
    source = "".join(each.read_text(encoding="utf-8") for each in (ROOT / "grm_rerank").rglob("*.py"))
    source = re.sub(r'"\s+f?"', "", source)  # A long message is written as several strings.
    tables = text_of("troubleshooting.md").partition("## Notices")[2].partition("## Surprises")[0]
    bodies = re.sub(r"^\|.*\n\|-.*\n", "", tables, flags=re.MULTILINE)
    quoted = re.findall(r"^\| (.+?) \|", bodies, re.MULTILINE)
    assert len(quoted) > 20
    assert [part for each in quoted for part in each.split("…") if part.strip() not in source] == []


@pytest.mark.slow
@pytest.mark.chat_model
@pytest.mark.parametrize(
    ("name", "printed"),
    [
        ("multiple_choice_agent", r"warm\?\n  A\) Metal conducts heat.*deck\?\n  Pass\."),
        ("rag_gate", r"^passed.*low_confidence.*not in the passages: Unused days"),
        ("haystack_pipeline", r"^1889 \(confidence 0\."),
        ("langchain_chains", r"^[^\n]*Paris.*finished\? [^\n]*1889.*Tower\? I don't know\."),
        ("llama_index_gate", r"finished\? [^\n]*1889.*Tower\? I don't know\."),
        ("support_agent", r"^Team: [^\n]*\nCall: [^\n]*(get_order|reset_password)"),
        ("worked_solutions", r"^3 vote.*Picked by the reasoning task: [^\n]*72"),
    ],
)
def test_the_examples_run(name, printed, capsys, monkeypatch):
    monkeypatch.setattr("grm_rerank.backends.local.hardware.cpu_has_amx", lambda: False)  # Then it is int8.
    run_example(name, SMALL)
    assert re.search(printed, capsys.readouterr().out, re.DOTALL)


@pytest.mark.chat_model
def test_the_live_chat_example_runs(capsys):
    with stand_in(lambda body: (200, streamed(SOUND if body["messages"][2:] else INVENTED))) as (url, _):
        run_example("live_chat", url, "m", SMALL)
    assert capsys.readouterr().out.startswith(f"{SOUND}\n(confidence")
