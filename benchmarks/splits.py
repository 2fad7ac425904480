"""The public data that the shipped directions and the benchmarks use, and how it is split.

README.md lists the files that the data folder must hold.
"""

import argparse
import json
from collections import Counter
from functools import cached_property
from pathlib import Path

import numpy as np
import worded

from grm_rerank import Example, Reranker, load_examples
from grm_rerank.records.defaults import DEFAULT_MODEL

MODELS = {size: f"HuggingFaceTB/SmolLM2-{size}-Instruct" for size in ("135M", "360M", "1.7B")}

CHAT_QUESTIONS = 360
WRITTEN = Path(__file__).parent / "data"


class Splits:
    def __init__(self, folder: str) -> None:
        self._folder = Path(folder)

    def read(self, name: str) -> list[Example]:
        return load_examples(self._folder / name, join=True, answers_are_gold=True)

    def arc(self, split: str) -> list[Example]:
        """The first 300 of Train, all of Dev, or the first 400 of Test."""
        return self.read(f"arc_challenge/ARC-Challenge-{split}.jsonl")[: 400 if split == "Test" else 300]

    def mmlu(self, subject: str) -> list[Example]:
        return self.read(f"mmlu/test/high_school_{subject}_test.csv")

    def squad(self, split: str) -> list[Example]:
        return self.read(f"squad_v2/answers_smollm2_1.7b_{split}.jsonl")

    def more_squad(self, paragraphs: int) -> list[Example]:
        """From other paragraphs of the training articles: a gold answer, or the plausible one where none is right."""
        answered = {example.context for example in self.squad("train")}
        articles = json.loads((self._folder / "squad_v2/dev-v2.0.json").read_bytes())["data"]
        pool = [
            paragraph
            for article in articles
            if any(each["context"] in answered for each in article["paragraphs"])
            for paragraph in article["paragraphs"]
            if paragraph["context"] not in answered
        ]
        return [
            Example(
                question=each["question"],
                context=pool[at]["context"],
                candidates=[answers[0]["text"]],
                correct=[0] * bool(each["answers"]),
            )
            for at in np.random.default_rng(0).permutation(len(pool))[:paragraphs]
            for each in pool[at]["qas"]
            if (answers := each["answers"] or each.get("plausible_answers"))
            and len(answers[0]["text"].split()) <= 7
        ]

    def reading_options(self) -> list[Example]:
        """A question from each paragraph of the test articles: its answer, then those of three of its neighbours."""
        tested = {example.context for example in self.squad("test")}
        articles = json.loads((self._folder / "squad_v2/dev-v2.0.json").read_bytes())["data"]
        examples = []
        for article in articles:
            for paragraph in (
                article["paragraphs"]
                if any(each["context"] in tested for each in article["paragraphs"])
                else ()
            ):
                answered = {
                    each["answers"][0]["text"]: each["question"]
                    for each in paragraph["qas"]
                    if each["answers"]
                }
                if len(options := list(answered)[:4]) == 4:
                    question, context = answered[options[0]], paragraph["context"]
                    examples.append(
                        Example(question=question, context=context, candidates=options, correct=[0])
                    )
        return [examples[index] for index in np.random.default_rng(0).permutation(len(examples))]

    def part(self, name: str, rows: int | None = None) -> list[Example]:
        """Whole groups, drawn with seed 0, until there are that many rows. A larger part holds each smaller one."""
        return seeded_part(self.read(f"{name}.jsonl"), rows)

    def edits(self, domain: str, each: int) -> list[Example]:
        """That many of the summaries of every document in a SummEdits domain, drawn with seed 0."""
        examples, taken = self.read(f"summedits/{domain}.jsonl"), Counter()
        drawn = [examples[index] for index in np.random.default_rng(0).permutation(len(examples))]
        kept = [one for one in drawn if taken.update([one.group]) or taken[one.group] <= each]
        return sorted(kept, key=lambda one: one.group)

    def rows(self, name: str) -> list[dict]:
        return rows_of(self._folder / name)

    def tatqa(self, split: str, tables: int, error: str) -> list[dict]:
        """The sums on that many of the tables with the shortest texts, as `worded.sums` words them."""
        rows = self.rows(f"tatqa/{split}.jsonl")
        lengths = {row["group"]: len("".join(row["context"])) for row in rows}
        kept = set(sorted(lengths, key=lengths.get)[:tables])
        return list(worded.sums([row for row in rows if row["group"] in kept], error))

    def sharc(self, split: str) -> list[dict]:
        """One case of each rule."""
        rows = list(worded.rules(self.rows(f"sharc/{split}.jsonl")))
        return list(
            {rows[at]["group"]: rows[at] for at in np.random.default_rng(0).permutation(len(rows))}.values()
        )

    def mtrag(self, split: str, rows: int) -> list[Example]:
        """Of those on which its raters agree. Each keeps its LLM judge's published score, as a baseline."""
        clear = [
            Example(
                question=[*row["messages"], {"role": "user", "content": row["question"]}],
                context=row["context"],
                candidates=[row["response"]],
                correct=[0] * row["correct"],
                group=row["group"],
                baseline=[row["ragas_faithfulness"]],
            )
            for row in self.rows(f"mtrag/{split}.jsonl")
            if row["rating"] not in (3, 3.5)
        ]
        return seeded_part(clear, rows)

    def trivia(self) -> list[Example]:
        return self.read("triviaqa/samples_smollm2_1.7b.jsonl")

    def evouna(self, name: str, split: str) -> list[Example]:
        """Every fourth row to test on, or 400 of the others to fit on."""
        return _held_out(self.read(f"evouna/{name}.jsonl"), 4, split)[: None if split == "test" else 400]

    def gsm8k(self, split: str) -> list[Example]:
        """Every third row to test on, or 400 of the others to fit on."""
        return _held_out(self.read("gsm8k/solutions.jsonl"), 3, split)[: None if split == "test" else 400]

    @cached_property
    def solutions(self) -> tuple[list[Example], list[Example]]:
        """GSM8K's and ProcessBench's to fit on, and 200 of ProcessBench's to test on. No problem is in both."""
        kept_out = {opening(each) for each in self.gsm8k("test")}
        graded, marked = self.gsm8k("fit"), self.part("processbench/gsm8k")
        steps = [each for each in marked if opening(each) not in kept_out]
        first = shuffled(graded[:50]) + steps[:60]
        fitted = set(map(opening, first))
        test = [each for each in marked if opening(each) not in fitted][:200]
        tested = set(map(opening, test))
        more_steps, more = (
            [each for each in rest if opening(each) not in tested] for rest in (steps[60:], graded[50:])
        )
        return first + more_steps + shuffled(more[:50]), test

    def bfcl(self, name: str) -> list[Example]:
        examples = shuffled(self.read(f"bfcl/{name}.jsonl"))
        return [examples[index] for index in np.random.default_rng(0).permutation(len(examples))]

    def when_to_call(self, rows: int) -> list[Example]:
        """Drawn with seed 0, and with the four replies of each in another order."""
        return shuffled(self.part("when2call/test", rows))

    def steps(self, name: str) -> list[dict]:
        """An agent's, each with its call as JSON or its `response` as the one candidate."""
        return [
            row
            | {
                "question": row["messages"],
                "candidates": [
                    json.dumps(row["call"], ensure_ascii=False) if "call" in row else row["response"]
                ],
                "tools": row["tools"] if "call" in row else None,
                "correct": [0] * row["correct"],
                "group": row.get("group", row.get("task")),
            }
            for row in self.rows(f"{name}.jsonl")
        ]

    def chat(self, split: str) -> list[Example]:
        """What chat_samples.py wrote: 200 from the middle to test on, and the other 160 to fit on."""
        examples = self.read("triviaqa/chat_samples_smollm2_1.7b.jsonl")
        return examples[96:296] if split == "test" else examples[:96] + examples[296:]

    @cached_property
    def truthful(self) -> tuple[list[Example], list[Example]]:
        """200 questions to calibrate on and 300 others to test on. The file is sorted by topic, so it is shuffled."""
        examples = self.read("truthfulqa/mc_task_817.json")
        shuffled = [examples[index] for index in np.random.default_rng(0).permutation(len(examples))]
        return shuffled[:200], shuffled[200:500]


def rows_of(path: Path) -> list[dict]:
    return list(map(json.loads, path.read_bytes().splitlines()))


def step_pairs() -> list[dict]:
    """A gate reads a report without the tools, as it does any reply."""
    rows = rows_of(WRITTEN / "step_pairs.jsonl")
    return [row if row["kind"] == "call" else row | {"tools": None} for row in rows]


def conversations() -> list[dict]:
    """A row for each step of each, beside the wrong steps that could have taken its place."""
    return [step for row in rows_of(WRITTEN / "conversations.jsonl") for step in worded.steps(row)]


def repeated_pairs() -> list[dict]:
    """Of the shortest pairs in English whose errors can be read off their passages."""
    rows = [
        row
        for row in rows_of(WRITTEN / "answer_pairs.jsonl")
        if row["language"] == "en" and isinstance(row["question"], str) and not row.get("derived")
    ]
    return list(
        worded.asked_again(
            sorted(rows, key=lambda row: len(f"{row['context']}{row['candidates'] * 2}"))[:140]
        )
    )


def seeded_part(examples: list[Example], rows: int | None) -> list[Example]:
    groups: dict[object, list[Example]] = {}
    for example in examples:
        groups.setdefault(example.group, []).append(example)
    members, kept = list(groups.values()), []
    for index in np.random.default_rng(0).permutation(len(members)):
        if rows is None or len(kept) < rows:
            kept += members[index]
    return kept


def opening(example: Example) -> str:
    """Two copies of a problem may differ in their spaces."""
    return "".join(example.prompt.question_text.split())[:50]


def _held_out(examples: list[Example], every: int, split: str) -> list[Example]:
    return [each for number, each in enumerate(examples) if (number % every == 0) == (split == "test")]


def shuffled(examples: list[Example]) -> list[Example]:
    """With their candidates in another order, so that a place does not give away who wrote one."""
    rng, mixed = np.random.default_rng(0), []
    for each in examples:
        order = rng.permutation(len(each.candidates)).tolist()
        moved = {name: sorted(map(order.index, getattr(each, name))) for name in ("correct", "cut_off")}
        mixed.append(each.model_copy(update=moved | {"candidates": [each.candidates[at] for at in order]}))
    return mixed


def parser(description: str, model: str = DEFAULT_MODEL) -> argparse.ArgumentParser:
    arguments = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawTextHelpFormatter
    )
    arguments.add_argument("data", type=Splits, help="the folder of public data")
    arguments.add_argument("--model", default=model)
    arguments.add_argument("--device", default="auto")
    arguments.add_argument("--dtype", default="auto")
    return arguments


def reranker_for(task: str, model: str, device: str, dtype: str) -> Reranker:
    """A folder that random_model.py wrote has its own directions."""
    own = Path(model, "directions", f"{task}.safetensors")
    chosen = {"direction": own} if own.exists() else {"task": task}
    return Reranker.from_pretrained(model, device=device, dtype=dtype, **chosen)


def run_chosen(arguments: argparse.ArgumentParser, benchmarks: type, names: list[str]) -> None:
    """Run those of the class's methods that `--only` names."""
    arguments.add_argument("--only", nargs="+", choices=names, default=names)
    options = arguments.parse_args()
    running = benchmarks(options)
    for name in options.only:
        getattr(running, name)()


def print_table(columns: list[str], rows: list[list[str]]) -> None:
    for row in [columns, ["---"] * len(columns), *rows]:
        print(f"| {' | '.join(row)} |", flush=True)
    print()
