"""Logs as tracing tools write them, and exports in parts."""

import csv
import json

import pyarrow
import pyarrow.parquet
import pytest

from grm_rerank import InputError, load_examples, load_queries

CHAT = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "When?"}]
REPLY = {"role": "assistant", "content": "In 1889."}


def saved(path, rows):
    if path.suffix == ".parquet":
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), path)
    elif path.suffix == ".csv":
        with path.open("w", newline="") as file:
            cells = (
                [each if isinstance(each, str) else json.dumps(each) for each in row.values()] for row in rows
            )
            csv.writer(file).writerows([list(rows[0]), *cells])
    else:
        path.write_text("\n".join(map(json.dumps, rows)))
    return path


@pytest.fixture(params=["jsonl", "csv", "parquet"])
def log(request, tmp_path):
    return lambda *rows: saved(tmp_path / f"log.{request.param}", list(rows))


@pytest.mark.parametrize(
    ("given", "got"),
    [
        (CHAT, REPLY),
        ({"messages": CHAT}, {"messages": [*CHAT, REPLY]}),
        ({"messages": [{"type": "human", "content": "When?"}]}, [{"type": "ai", "content": "In 1889."}]),
        (
            [{"role": "assistant", "function_call": {"name": "f"}}, *CHAT],
            {"role": "assistant", "content": [{"type": "output_text", "text": "In 1889."}]},
        ),
        (CHAT[1], {"role": "assistant", "content": [{"type": "text", "text": "In 1889."}]}),
    ],
)
def test_chat_messages_are_unwrapped(log, given, got):
    path = log({"input": given, "output": got, "label": "thumbs_up"})
    [query], [example] = load_queries(path), load_examples(path)
    assert (query.question_text, query.candidates) == ("When?", ["In 1889."])
    assert (example.question, example.candidates, example.correct) == (query.question, ["In 1889."], [0])


@pytest.mark.parametrize(
    "answer",
    [
        '{"role": "admin", "content": "all"}',
        '{"messages": 3}',
        "[1] says so",
        '{"role": "assistant", "content": null, "tool_calls": [1]}',
        f"[{10**400}+1j]",
        '{"a":',
    ],
)
def test_an_answer_that_only_looks_like_a_message_stays_as_it_is(log, answer):
    assert next(load_queries(log({"input": "Who?", "output": answer}))).candidates == [answer]


def test_a_path_reaches_a_nested_field(log):
    path = log({"doc": {"question": "When?", "notes": ["Built in 1889."]}, "resps": [["1889", "1925"]]})
    [query] = load_queries(
        path, columns={"question": "doc.question", "context": "doc.notes", "candidates": "resps.0"}
    )
    assert (query.question, query.context, query.candidates) == (
        "When?",
        ["Built in 1889."],
        ["1889", "1925"],
    )
    with pytest.raises(InputError, match=r"doc\.query names no column"):
        list(load_queries(path, columns={"question": "doc.query", "candidates": "resps.0"}))


def test_a_row_without_the_named_context_has_nothing_to_back_its_answer():
    rows = [{"inputs": {"q": "When?"} | notes, "output": "1889"} for notes in ({"docs": "In 1889."}, {})]
    queries = load_queries(rows, columns={"question": "inputs.q", "context": "inputs.docs"})
    assert [query.context for query in queries] == ["In 1889.", []]


@pytest.mark.parametrize("column", ["label", "hallucination"])
@pytest.mark.parametrize(
    ("marks", "right"),
    [
        (["factual", "Hallucinated"], None),
        (["thumbs_up", "thumbs_down"], None),
        (["Pass", "needs work"], "pass"),
    ],
)
def test_a_mark_that_says_which_it_is_means_that_under_any_name(column, marks, right):
    rows = [{"input": f"Item {n}?", "output": "So.", column: mark} for n, mark in enumerate(marks)]
    assert [each.correct for each in load_examples(rows, right=right)] == [[0], []]


@pytest.mark.parametrize(
    ("marks", "right", "cause"),
    [
        (["pass", "fail"], None, "--right"),
        (["pass", "good"], ["pass", "godo"], "no row is marked .*godo"),
        (["pass", ""], "pass", "row 2"),
    ],
)
def test_marks_that_cannot_be_read_are_errors(marks, right, cause):
    with pytest.raises(InputError, match=cause):
        load_examples(
            [{"input": f"Item {n}?", "output": "So.", "label": m} for n, m in enumerate(marks)], right=right
        )


@pytest.fixture
def export(tmp_path):
    (folder := tmp_path / "export").mkdir()
    for number, suffix in [(10, "csv"), (2, "parquet"), (1, "jsonl")]:
        rows = [
            {"doc": {"q": f"Part {number}, {n}?"}, "candidates": [f"{n} no", f"{n} yes"], "correct": [1]}
            for n in range(4)
        ]
        saved(folder / f"part-{number}.{suffix}", rows)
    for stray in ("README.md", "_SUCCESS", "._part-1.jsonl"):
        (folder / stray).write_text("not data")
    return folder


def test_a_folder_or_several_files_are_read_as_one(export):
    columns, parts = (
        {"question": "doc.q"},
        [export / name for name in ("part-1.jsonl", "part-2.parquet", "part-10.csv")],
    )
    examples = load_examples(export, columns=columns)
    assert [each.question for each in examples[::4]] == ["Part 1, 0?", "Part 2, 0?", "Part 10, 0?"]
    assert load_examples(parts, columns=columns) == examples
    with pytest.raises(InputError, match="named twice"):
        load_examples([export, parts[0]])


def test_the_commands_take_them(command, export, tiny, tiny_direction, tmp_path):
    parts, named, out = (
        sorted(export.glob("part*")),
        ["--column", "question=doc.q"],
        tmp_path / "picks.parquet",
    )
    assert command("calibrate", *parts, *named, "--model", tiny, "--out", tmp_path / "mine")[0] == 0
    judged = [*named, "--direction", tiny_direction]
    assert (
        json.loads(command("evaluate", export, *judged, "--baselines", "none", "--json")[1])["questions"]
        == 12
    )

    assert command("batch", export, out, *judged)[0] == 0
    written = pyarrow.parquet.read_table(out)
    assert (written.num_rows, written.column_names[:4]) == (
        12,
        ["doc", "candidates", "correct", "pick_answer"],
    )
    assert command("batch", export, out, *judged)[0] == 0
    (export / "part-2.parquet").unlink()
    assert "the input changed" in command("batch", export, out, *judged)[2]
    assert "would be read as an input" in command("batch", export, export / "picks.jsonl", *judged)[2]
    assert "would be read as an input" in command("evaluate", export, "--samples", export / "drawn.jsonl")[2]


def test_a_failed_runs_answer_is_blank_and_never_the_gold_one(log):
    path = log(
        *(
            {"input": f"Item {n}?", "outputs": got, "answer": "gold"}
            for n, got in enumerate([{"a": "x"}, None])
        )
    )
    assert [query.candidates for query in load_queries(path, columns={"candidate": "outputs.a"})] == [
        ["x"],
        [""],
    ]


def test_options_that_spell_messages_stay_as_they_are(log):
    [example] = load_examples(
        log({"question": "Which?", "A": json.dumps(REPLY), "B": "In 1889.", "answer": json.dumps(REPLY)})
    )
    assert (example.candidates[0], example.correct) == (json.dumps(REPLY), [0])


def test_each_part_is_held_to_what_it_would_be_alone(tmp_path):
    for part in "12":
        rows = [
            {"id": n, "input": f"Part {part}?", "output": str(n), "label": n, f"docs{part}": "So."}
            for n in (0, 1)
        ]
        saved(tmp_path / f"{part}.jsonl", rows)
    assert [each.candidates for each in load_examples(tmp_path)] == [["0", "1"]] * 2
    with pytest.raises(InputError, match=r"2\.jsonl: .*docs1 names no column"):
        load_examples(tmp_path, columns={"context": "docs1"})
    (tmp_path / "3.jsonl.gz").touch()
    with pytest.raises(InputError, match=r"3\.jsonl\.gz: unknown format"):
        load_examples(tmp_path)


def test_the_rows_of_a_log_stay_apart_unless_they_are_named_or_asked_for_as_candidates(log):
    def rows(column, **more):
        return log(*({"id": "s1", "question": "When?", column: each, **more} for each in ("1889", "1925")))

    for more in ({}, {"context": "In 1889."}):
        assert [each.candidates for each in load_queries(rows("response", **more))] == [["1889"], ["1925"]]
        for queries in (
            list(load_queries(rows("response", **more), join=True)),
            list(load_queries(rows("candidate", **more))),
        ):
            assert [each.candidates for each in queries] == [["1889", "1925"]]
    marked = rows("response", context="In 1889.", correct="yes")
    assert (len(load_examples(marked)), len(load_examples(marked, join=True))) == (2, 1)


PROSE = "The tower was finished in 1889, in time for the fair, and it has stood beside the Seine ever since."


@pytest.mark.parametrize("cell", [PROSE, PROSE.split(", "), [{"text": PROSE}]])
def test_long_text_that_would_go_unread_stops_a_log(log, cell):
    row = {"question": "When?", "response": "1925", "correct": "no", "url": f"https://example.com/{'x' * 99}"}
    assert next(load_queries(log(row | {"documents": "In 1889."}))).context == "In 1889."
    assert next(load_queries(log(row))).context is None
    path = log(row | {"kb": cell})
    for load in (load_examples, lambda *given, **options: list(load_queries(*given, **options))):
        with pytest.raises(
            InputError, match=r"'kb' would go unread.*--column context=kb\. .*--column context=$"
        ):
            load(path)
        assert "1889" in str(load(path, columns={"context": "kb"})[0].context)
        assert load(path, columns={"context": ""})[0].context is None


@pytest.mark.parametrize(
    "cells", [{"answer": "1889", "context": "In 1889."}, {"answer": "It was in 1889."}, {"answer": REPLY}]
)
def test_the_answers_of_a_log_are_never_taken_for_gold(log, cells):
    path = log({"question": "When?"} | cells)
    assert "1889" in next(load_queries(path)).candidates[0]
    with pytest.raises(
        InputError, match=r"--column correct=NAME.*grm-rerank review|grm-rerank review.*--column correct"
    ):
        load_examples(path)
    if isinstance(cells["answer"], str):
        assert load_examples(path, answers_are_gold=True)[0].answers == [cells["answer"]]


def test_only_the_marked_rows_are_examples_and_they_are_counted(log, caplog):
    rows = [
        {"question": f"{n}?", "response": "So.", "correct": mark}
        for n, mark in enumerate(["yes", "", "no", ""])
    ]
    absent = [{name: each for name, each in row.items() if each} for row in rows]
    for source in (log(*rows), absent):
        assert [(each.question, each.correct) for each in load_examples(source)] == [("0?", [0]), ("2?", [])]
        assert "2 of 4 rows are marked" in caplog.text
        caplog.clear()
    assert [each.correct for each in load_examples(log(*rows[:2]))] == [[0], []]


def otel(role, text):
    return [{"role": role, "parts": [{"type": "text", "content": text}]}]


SPAN = {
    "gen_ai.input.messages": otel("user", "When?"),
    "gen_ai.output.messages": otel("assistant", "In 1889."),
}
COMPLETION = {
    "object": "chat.completion",
    "choices": [{"index": 0, "message": REPLY, "finish_reason": "stop"}],
}


@pytest.mark.parametrize(
    ("row", "columns"),
    [
        ({"input": otel("user", "When?"), "output": otel("assistant", "In 1889.")}, None),
        (SPAN, None),
        (
            {"attributes": SPAN},
            {
                "question": "attributes.gen_ai.input.messages",
                "candidate": "attributes.gen_ai.output.messages",
            },
        ),
        ({"request": {"model": "m", "messages": CHAT}, "response": COMPLETION}, None),
        ({"messages": CHAT, "choices": COMPLETION["choices"]}, None),
        ({"prompt": CHAT, "completion": [REPLY]}, None),
        ({"prompt": CHAT, "completions": [[REPLY]]}, None),
        ({"messages": [*CHAT, REPLY], "user": "u1"}, None),
    ],
)
def test_the_shapes_of_other_tools(log, row, columns):
    [query] = load_queries(log(row), columns=columns)
    assert (query.question_text, [each.text for each in query.samples]) == ("When?", ["In 1889."])


def test_promptfoos_results(tmp_path):
    variables = {"query": "When?", "context": "Built in 1889."}
    result = {
        "prompt": {"raw": "Answer: When?"},
        "vars": variables,
        "response": {"output": "In 1889."},
        "success": True,
    }
    document = {
        "results": {"prompts": [{"raw": "{{query}}"}], "results": [result]},
        "config": {"tests": [{"vars": variables}]},
    }
    (tmp_path / "run.json").write_text(json.dumps(document))
    for columns in (None, {"question": "vars.query", "candidate": "response.output"}):
        [query] = load_queries(tmp_path / "run.json", columns=columns)
        assert (query.question, query.context, query.candidates) == ("When?", "Built in 1889.", ["In 1889."])


BLOCKS = [{"type": "text", "text": "In 1889."}]


@pytest.mark.parametrize(
    "reply",
    [
        BLOCKS,
        {"status_code": 200, "body": COMPLETION},
        {"choices": [{"index": 0, "text": "In 1889."}]},
        {"candidates": [{"content": {"role": "model", "parts": [{"text": "In 1889."}]}}]},
    ],
)
def test_a_reply_is_never_its_own_json(log, reply):
    assert next(load_queries(log({"input": "When?", "output": reply}))).candidates == ["In 1889."]


@pytest.mark.parametrize(
    ("reply", "cause"),
    [({"choices": COMPLETION["choices"] * 2}, "holds 2 replies"), (json.dumps([REPLY])[:-9], "cut short")],
)
def test_a_reply_that_cannot_be_told_is_an_error(log, reply, cause):
    with pytest.raises(InputError, match=cause):
        next(load_queries(log({"input": "When?", "output": reply})))


def test_a_wrappers_fields_are_columns_and_names_of_documents_are_no_passages(log):
    [wrapped] = load_queries(
        log({"input": {"question": "When?", "context": PROSE}, "output": "1889", "chunks": 3})
    )
    assert (wrapped.question, wrapped.context) == ("When?", PROSE)
    instructions = {"gen_ai.system_instructions": [{"type": "text", "content": PROSE}]}
    [span] = load_queries(log({"context": {"trace_id": "0x5b"}, "attributes": SPAN | instructions}))
    assert (span.context, [each["role"] for each in span.messages]) == (None, ["system", "user"])
    agent = "Mozilla/5.0 (iPhone; CPU iPhone OS 17_4 like Mac OS X) AppleWebKit/605.1.15 (KHTML, like Gecko)"
    [named] = load_queries(
        log({"input": "When?", "output": "1889", "docs": "tower.pdf", "user_agent": agent})
    )
    assert named.context is None
