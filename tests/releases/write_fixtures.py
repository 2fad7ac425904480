"""Have the installed release write what its users store, with the results that it gives for them.

    python tests/releases/write_fixtures.py NUMBER tests/fixtures/release-NUMBER/distilgpt2

Run it once, with that release installed, and commit the folder.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

from grm_rerank import Example, GeneratorError, Reranker, Sample, calibrate
from grm_rerank.generators import TransformersGenerator

MODEL = "distilbert/distilgpt2"
LOADING = {"device": "cpu", "dtype": "float32"}
GOLD = [Example(question=f"Item {number}?", answers=[str(number)], id=number) for number in range(9)]
TOWNS = ["Aldby", "Brill", "Corfe", "Dent", "Eyam", "Frome", "Goole"]
SCHEMA = {"type": "object", "properties": {"id": {"type": "integer"}}, "required": ["id"]}
TOOLS = [{"name": name, "parameters": SCHEMA} for name in ("get_order", "cancel_order")]


def last_word(text):
    return text.split()[-1]


def counting(messages, n):
    number = int(messages[-1]["content"].split()[1].rstrip("?"))
    if number == 7:
        raise ConnectionError("interrupted")
    return [f"It is {number}.", "No idea", Sample("Well", "length")]


def options(count=80):
    return [
        Example(
            question=f"Item {n}?",
            candidates=[f"{n * 7 + at} {'yes' if at == n % 3 else 'no'}" for at in range(3)],
            correct=[n % 3],
        )
        for n in range(count)
    ]


def samples(form="{}", count=80, first=0):
    """Four samples each, of which two or three end in "yes", and so are right."""
    examples = []
    for n in range(first, first + count):
        said = [f"{n} yes", f"{n + 1} no", f"{n} yes", f"{n} yes" if n % 2 else f"{n + 2} no"]
        correct = [at for at, text in enumerate(said) if text.endswith("yes")]
        examples.append(
            Example(question=f"Item {n}?", candidates=list(map(form.format, said)), correct=correct)
        )
    return examples


def single(context):
    return [
        Example(
            question=f"Item {n}?",
            context=f"Note {n}." if context else None,
            candidates=[f"{n} {'yes' if n % 2 else 'no'}"],
            correct=[0] * (n % 2),
        )
        for n in range(120)
    ]


def grounded(count=120, *, trusted=False):
    """Sentences, and unless they are all `trusted`, brief answers and wrong ones too."""
    examples = []
    for n in range(count):
        town, year, is_right = TOWNS[n % 7], 1800 + n, trusted or n % 2 == 0
        question, said = f"When did the mill at {town} number {n} open?", year if is_right else year + 150
        answer = f"The old mill at {town} first opened its doors in {said}."
        if not trusted and n % 10 >= 6:
            answer = str(said)
        elif not trusted and n % 10 >= 4:
            question, answer = f"Did the mill at {town} number {n} open in {said}?", "Yes."
        context = [f"The mill at {town} opened in {year}.", f"It has {n + 2} wheels."]
        examples.append(
            Example(question=question, context=context, candidates=[answer], correct=[0] * is_right)
        )
    return examples


def solutions(count=80):
    """Of three steps. Every other one goes wrong in its second."""
    examples = []
    for n in range(count):
        said = [
            f"She has {n} figs.\n{n} + 2 = {total}.\nThe answer is {total}." for total in (n + 2, n + 900)
        ]
        question = f"Ann has {n} figs and gets 2 more. How many has she?"
        examples.append(
            Example(
                question=question,
                candidates=[*said, said[0], said[n % 2]],
                correct=[0, 2] + [3] * (1 - n % 2),
            )
        )
    return examples


def tool_call(name, number):
    return json.dumps({"name": name, "arguments": {"id": number}})


def tool_calls(count=60):
    return [
        Example(
            question=f"Where is order {n}?",
            tools=TOOLS,
            candidates=[tool_call(name, n) for name in ("get_order", "cancel_order", "get_order")],
            correct=[0, 2],
        )
        for n in range(count)
    ]


def call(method, question, **arguments):
    return {"method": method, "arguments": {"question": question} | arguments}


def on_samples(*candidates):
    return [
        call("pick", "Item 3?", candidates=candidates),
        call("pick", "Item 4?", candidates=candidates[:2]),
    ]


MILL = {"context": ["The mill at Dent opened in 1803.", "It has 5 wheels."]}
ON_OPTIONS = [
    call("pick", "Item 3?", candidates=["1 no", "2 yes", "3 no"]),
    call("pick", "Item 3?", candidates={"A": "1 no", "B": "2 yes"}, threshold=0.1),
    call("check", "Item 3?", answer="2 yes", threshold=0.3),
]
ON_SAMPLES = on_samples("3 yes", "4 no", "3 yes", "So.\n3 Yes.")
ON_JSON = on_samples('{"a": "3 yes"}', '{"a": "4 no"}', '{"a":"3 yes"}', "{")
ON_SINGLE = [call("check", "Item 5?", answer=f"5 {word}") for word in ("yes", "no")]
ON_NOTES = [call("check", "Item 5?", answer=f"5 {word}", context="Note 5.") for word in ("yes", "no")]
ON_A_GATE = [
    call("check", "When did the mill at Dent open?", answer=answer, **MILL)
    for answer in ("1803", "The old mill at Dent opened in 1803 [1]. A ghost runs it by night for fun.")
] + [call("check", "Did the mill at Dent open in 1803?", answer="Yes.", threshold=0.2, **MILL)]
FIGS = "Ann has 3 figs and gets 2 more. How many has she?"
WORKED = [f"She has 3 figs.\n3 + 2 = {total}.\nThe answer is {total}." for total in (5, 903, 5, 5)]
ON_STEPS = [call("pick", FIGS, candidates=WORKED), call("check", FIGS, answer=WORKED[1], threshold=0.2)]
CALLS = [tool_call(name, 7) for name in ("cancel_order", "get_order", "get_order")]
ON_CALLS = [call("pick", "Where is order 7?", candidates=CALLS, tools=TOOLS)]


def directions(release):
    """Each one's examples, arguments and calls."""
    votes = {"kind": "samples", "signals": ["votes"]}
    certified = {"max_error": 0.3}
    wanted = {
        "options": (options(), {}, ON_OPTIONS),
        "options-paper": (options(), {"method": "paper"}, ON_OPTIONS),
        "options-letters-certified": (
            options(),
            {"signals": ["logprob", "lettered"]} | certified,
            ON_OPTIONS,
        ),
        "votes": (samples(), votes, ON_SAMPLES),
        "votes-final-line-certified": (samples(), votes | {"key": "final_line"} | certified, ON_SAMPLES),
        "votes-json-certified": (samples('{{"a": "{}"}}'), votes | {"key": "json"} | certified, ON_JSON),
        "votes-function": (samples(), votes | {"key": last_word}, ON_SAMPLES),
        "single": (single(context=False), {}, ON_SINGLE),
        "single-overlap-certified": (single(context=True), certified, ON_NOTES),
    }
    if release == 1:
        return wanted
    sentences = samples("The answer to that question is surely {}", 60, first=100)
    worked = samples("2 + 2 = 4, and so {}\n#### 4")
    wanted |= {
        "consensus": (samples(count=60) + sentences, {"kind": "samples"}, ON_SAMPLES),
        "consensus-certified": (samples(), {"kind": "samples"} | certified, ON_SAMPLES),
        "consensus-stop-early": (samples(), {"kind": "samples", "stop_early": True}, ON_SAMPLES),
        "consensus-math": (
            worked,
            {"kind": "samples", "key": "math"},
            on_samples("#### 4", "#### 5", "So 4.0"),
        ),
        "gate": (grounded(), {}, ON_A_GATE),
        "gate-certified": (grounded(240), certified, ON_A_GATE),
        "gate-made-errors": (grounded(40, trusted=True), {"make_errors": True}, ON_A_GATE),
    }
    if release == 2:
        return wanted
    return wanted | {
        "options-certified": (options(), certified, ON_OPTIONS),
        "consensus-final-line-certified": (
            samples(),
            {"kind": "samples", "key": "final_line"} | certified,
            ON_SAMPLES,
        ),
        "steps": (solutions(), {"kind": "samples"}, ON_STEPS),
        "steps-certified": (solutions(), {"kind": "samples"} | certified, ON_STEPS),
        "calls": (tool_calls(), {}, ON_CALLS),
        "calls-certified": (tool_calls(), certified, ON_CALLS),
    }


def write_directions(release, folder):
    picks = {}
    for name, (examples, arguments, calls) in directions(release).items():
        direction = calibrate(MODEL, examples, **arguments, **LOADING)
        direction.save(folder / f"{name}.safetensors")
        reranker = Reranker.from_pretrained(MODEL, direction=direction, **LOADING)
        key = {"key": last_word} if arguments.get("key") is last_word else {}
        picks[name] = {
            "fields": direction.model_dump(mode="json", exclude={"question_hashes"}),
            "calls": [
                each | {"pick": getattr(reranker, each["method"])(**each["arguments"], **key).model_dump()}
                for each in calls
            ],
        }
    (folder / "picks.json").write_text(json.dumps(picks) + "\n")


def write_samples(folder):
    """An interrupted file that was named, one that was not, and a finished one from a model."""
    for named in (folder / "samples.jsonl", None):
        with suppress(GeneratorError):
            calibrate(MODEL, GOLD, generator=counting, n=3, samples=named, **LOADING)
    generator = TransformersGenerator(MODEL, max_tokens=4, seed=0, **LOADING)
    calibrate(MODEL, GOLD, generator=generator, n=3, judge=lambda _, text, __: len(text) % 2 == 0, **LOADING)


def write_batches(release, folder):
    """Whole ones, so that a test can cut them anywhere, and knows how they would have ended."""
    inputs = {
        "choices": [{"question": f"Item {n}?", "candidates": ["1 no", f"{n} yes", "3 no"]} for n in range(4)],
        "log": [
            {"question": f"When did the mill open, {n}?", "candidates": [f"It opened in {year}."]} | MILL
            for n, year in enumerate([1803, 1999, 1803, 1066])
        ],
    }
    for name, rows in inputs.items():
        lines = [json.dumps({"id": number} | row) + "\n" for number, row in enumerate(rows)]
        (folder / f"{name}.jsonl").write_text("".join(lines))
    batches = {
        "batch-default.jsonl": ["choices.jsonl"],
        "batch-own.jsonl": ["choices.jsonl", "--direction", "votes-final-line-certified.safetensors"],
        "batch-options.jsonl": ["choices.jsonl", "--direction", "options-letters-certified.safetensors"],
        "batch-misnamed.csv": ["choices.jsonl", "--direction", "options.safetensors"],
        "batch-gate.jsonl": ["log.jsonl", "--task", "grounded", "--threshold", "0.4"],
        "batch-open-gate.jsonl": ["log.jsonl", "--task", "grounded"],
    }
    if release >= 3:  # It writes what a name says.
        batches["batch-misnamed.csv"] += ["--format", "jsonl"]
        batches["batch-table.csv"] = ["choices.jsonl", "--direction", "options.safetensors"]
        batches["batch-votes.jsonl"] = ["choices.jsonl", "--direction", "consensus.safetensors"]
    for out, (source, *flags) in batches.items():
        loading = ["--model", MODEL, "--device", "cpu", "--dtype", "float32"]
        command = [sys.executable, "-m", "grm_rerank", "batch", source, out, *loading, *flags]
        subprocess.run(command, cwd=folder, check=True)
        (folder / f"{out}.lock").unlink(missing_ok=True)
    (folder / "batches.json").write_text(json.dumps(batches) + "\n")


def main(release, folder):
    folder.mkdir(parents=True)
    with tempfile.TemporaryDirectory() as cache:
        os.environ["GRM_RERANK_CACHE"] = cache
        write_directions(release, folder)
        write_samples(folder)
        write_batches(release, folder)
        shutil.copytree(cache, folder / "cache", ignore=shutil.ignore_patterns("states"))


if __name__ == "__main__":
    main(int(sys.argv[1]), Path(sys.argv[2]).resolve())
