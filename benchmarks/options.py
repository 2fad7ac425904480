"""Multiple choice, against asking the same model for a letter in its own chat template."""

import time

import numpy as np
import torch
from asking import letter_probabilities, lettered_chat
from machine import spare_rivals_cudnn
from splits import parser, print_table, reranker_for, run_chosen, seeded_part, shuffled
from transformers import AutoModelForCausalLM, AutoTokenizer

from grm_rerank import evaluate
from grm_rerank.fit.stats import auroc, bootstrap, calibration_error, share
from grm_rerank.read.encoder import lettered

SUBJECTS = ("biology", "chemistry", "world_history")
SHUFFLED_AGAIN = 40  # questions
TIMED = 12  # unless --questions says


class Benchmarks:
    def __init__(self, options):
        self.data, self.questions = options.data, options.questions
        self.reranker = reranker_for("factual", options.model, options.device, options.dtype)
        self.backend = self.reranker.pipeline.reader.backend

    def table(self, title, examples):
        examples = shuffled(examples[: self.questions])
        results = evaluate(self.reranker, examples, baselines=[]).results
        asked = letter_probabilities(self.backend, examples)
        ours = np.array([(each.right, each.pick.confidence) for each in results]).T
        theirs = np.array(
            [(own.argmax() in each.correct, own.max()) for own, each in zip(asked, examples, strict=True)]
        ).T
        groups = np.arange(len(examples))

        def row(name, right, confidence):
            separation = bootstrap(auroc, right, confidence, groups=groups)
            return [
                name,
                share(right, groups).shown(".1%"),
                separation.shown(".3f"),
                calibration_error(right, confidence, groups).shown(".3f"),
            ]

        def auroc_lead(*columns):
            return auroc(*columns[:2]) - auroc(*columns[2:])

        leads = [
            bootstrap(np.mean, ours[0] - theirs[0], groups=groups).shown("+.1%"),
            bootstrap(auroc_lead, *ours, *theirs, groups=groups).shown("+.3f"),
        ]
        print_table(
            [f"{title}, {len(examples)}", "Accuracy", "AUROC of the pick", "Calibration error"],
            [row("`factual`", *ours), row("the model's letter", *theirs), ["our lead, paired", *leads, ""]],
        )

    def arc(self):
        self.table("ARC-Challenge", self.data.arc("Test"))

    def mmlu(self):
        numbered = [
            each.model_copy(update={"group": each.question})
            for name in SUBJECTS
            for each in self.data.mmlu(name)
        ]
        self.table("MMLU", seeded_part(numbered, 300))

    def reading(self):
        """Options with a passage. In every other question, the right one is replaced by one more that is wrong."""
        rows, examples = [], self.data.reading_options()[: self.questions or 100]
        for number, each in enumerate(examples):
            options = each.candidates[number % 2 :][:3]
            picks = [
                self.reranker.pick(each.question, sorted(options), context=each.context, task=task)
                for task in ("factual", "auto")
            ]
            rows.append([(pick.answer == each.candidates[0], pick.confidence) for pick in picks])
        table, groups, has_one = [], np.arange(len(rows)), np.arange(len(rows)) % 2 == 0
        for name, (right, confidence) in zip(
            ['`task="factual"`', "by default"], np.array(rows).transpose(1, 2, 0), strict=True
        ):
            shares = [(right, has_one), (confidence >= 0.5, right > 0), (confidence >= 0.5, right == 0)]
            table.append([name, *(share(marks[kept], groups[kept]).shown(".0%") for marks, kept in shares)])
        columns = ["Picked rightly, where it can be", "Right picks that reach 0.5", "Wrong ones that do"]
        print_table([f"{len(rows)} SQuAD questions", *columns], table)

    def order(self):
        examples, rows = self.data.arc("Test")[:SHUFFLED_AGAIN], []
        choosers = {
            "`factual`": lambda each: self.reranker.pick(each.question, each.candidates).answer,
            "the model's letter": lambda each: each.candidates[
                letter_probabilities(self.backend, [each])[0].argmax()
            ],
        }
        for name, choose in choosers.items():
            same = np.array(
                [
                    choose(one) == choose(other)
                    for one, other in zip(examples, shuffled(examples), strict=True)
                ]
            )
            rows.append([name, share(same, np.arange(len(same))).shown(".0%")])
        print_table([f"{len(examples)} ARC questions", "The same pick when shuffled"], rows)

    def speed(self):
        """The rivals run in plain transformers. All take turns, and the first question only warms them up."""
        spare_rivals_cudnn()
        facts = self.backend.model
        tokenizer = AutoTokenizer.from_pretrained(facts.name)
        plain_type = facts.number_type.replace("int8", "float32")  # transformers has no int8 of its own
        model = AutoModelForCausalLM.from_pretrained(facts.name, dtype=plain_type).to(facts.device)
        exact = (
            self.reranker
            if plain_type == facts.number_type
            else reranker_for("factual", facts.name, facts.device, plain_type)
        )

        @torch.inference_mode()
        def full_pass(tokens):
            model(torch.tensor([tokens], device=facts.device), logits_to_keep=1, use_cache=False).logits.cpu()

        ways = {
            "`pick`": lambda each: self.reranker.pick(each.question, each.candidates),
            f"`pick` in {plain_type}": lambda each: exact.pick(each.question, each.candidates),
            "a full lettered pass": lambda each: full_pass(lettered_chat(tokenizer, each)[0]),
            "the same without a chat template": lambda each: full_pass(
                tokenizer.encode(lettered(each.question, each.candidates)[0])
            ),
        }

        def seconds(way, example):
            began = time.perf_counter()
            way(example)
            return time.perf_counter() - began

        examples = self.data.arc("Test")[: (self.questions or TIMED) + 1]
        times = np.array([[seconds(way, each) for way in ways.values()] for each in examples])[1:]
        groups = np.arange(len(times))
        rows = [
            [
                name,
                f"{own.mean():.3g}",
                bootstrap(lambda a, b: a.sum() / b.sum(), own, times[:, 0], groups=groups).shown(".2f"),
            ]
            for name, own in zip(ways, times.T, strict=True)
        ]
        print_table([f"{len(times)} ARC questions, {facts.number_type}", "Seconds each", "Times ours"], rows)


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--questions", type=int, help="only the first so many of each test")
    run_chosen(arguments, Benchmarks, ["arc", "mmlu", "reading", "order", "speed"])


if __name__ == "__main__":
    main()
