"""The time of a check against its rivals, which take turns; the wait after a writer; and the time to start."""

import json
import os
import resource
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import torch
from machine import hardware
from splits import parser, print_table, reranker_for, run_chosen

from grm_rerank.fit.labelled import label
from grm_rerank.fit.stats import auroc, bootstrap
from grm_rerank.read.units import units_of

CHECKER = Path(__file__).with_name("checker.py")
PRODUCTS = ("onednn::qlinear_pointwise", "mkldnn::_linear_pointwise", "aten::mm", "aten::addmm")
WRITER, CONTEXT_TOKENS = 20, 1_000  # The writer's is in tokens a second.
FIRST_PICK = ["pick", "What is frozen water called?", "steam", "ice", "fog"]


def release_environment(folder):
    return os.environ | ({"PYTHONPATH": str(folder)} if folder else {})


class Benchmarks:
    def __init__(self, options):
        self.options = options
        # One answer to each question, so that no context is read for free; and as many wrong ones as right.
        singles = [each.example for each in label(options.data.part("ragtruth/qa_test"), "single")]
        wrong = list({each.group: each for each in singles if not each.correct}.values())[
            : options.answers // 2
        ]
        right = {
            each.group: each
            for each in singles
            if each.correct and each.group not in {one.group for one in wrong}
        }
        self.examples = wrong + list(right.values())[: options.answers - len(wrong)]

    def reranker(self):
        reranker = reranker_for("grounded", self.options.model, self.options.device, self.options.dtype)
        model = reranker.pipeline.reader.model
        print(f"{hardware(torch.device(model.device))}, {model.number_type}\n")
        return reranker

    def check(self):
        model, release = self.options.model, self.options.release
        rivals = {"`check`": (None, "ours", model, self.options.dtype)}
        rivals |= {
            f"the last release, {each}": (release, "ours", model, each)
            for each in ("int8", "auto")
            if release
        }
        if (rival := self.options.rival) == "bart":
            rivals["bart-large-mnli"] = (None, "nli", "facebook/bart-large-mnli", "auto")
        elif rival:
            rivals[f"`check` in {rival}"] = (None, "ours", model, rival)
        with ExitStack() as stack:
            checkers = {}
            for title, (folder, *arguments) in rivals.items():
                pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
                command = [sys.executable, CHECKER, *arguments]
                checkers[title] = stack.enter_context(
                    subprocess.Popen(command, env=release_environment(folder), **pipes)
                )
                checkers[title].stdout.readline()
            found = np.array(
                [[asked(checker, each) for checker in checkers.values()] for each in self.examples]
            )
        right, groups = (
            np.array([bool(each.correct) for each in self.examples]),
            np.arange(len(self.examples)),
        )
        (our_seconds, ours, _), rows = found[:, 0].T, []
        for title, (seconds, confidence, memory) in zip(rivals, found.transpose(1, 2, 0), strict=True):
            ratio = bootstrap(lambda a, b: a.sum() / b.sum(), seconds, our_seconds, groups=groups)
            same = f"{np.sum((confidence >= 0.5) == (ours >= 0.5))}; {np.abs(confidence - ours).mean():.3f}"
            separation = bootstrap(auroc, right, confidence, groups=groups).shown(".2f")
            rows.append(
                [title, f"{seconds.mean():.1f}", ratio.shown(".2f"), separation, same, f"{memory.max():.1f}"]
            )
        print_table(
            [f"{len(right)} answers", "Seconds each", "Times ours", "AUROC", "Our verdict; gap", "Peak GB"],
            rows,
        )

    def products(self):
        reranker = self.reranker()
        with torch.profiler.profile() as profile:
            for each in self.examples[:2]:
                reranker.check(each.question, each.candidates[0], context=each.context)
        times = {each.key: each.self_cpu_time_total for each in profile.key_averages()}
        kernel = max(PRODUCTS, key=lambda name: times.get(name, 0))
        print(
            f"The layers' matrix products take {times[kernel] / sum(times.values()):.0%} of PyTorch's time.\n"
        )

    def wait(self):
        """The writer only sleeps, as one on another machine would seem to."""
        reranker, rows, ended = self.reranker(), [], []
        reader = reranker.pipeline.reader
        passages = [text for each in self.examples for text in each.prompt.passages]
        context = "\n\n".join(passages)
        context = context[: reader._encoder.token_starts(context)[CONTEXT_TOKENS]]
        reranker.check("Warm?", "It is warm.", context=context[:2_000])
        for each in sorted(self.examples, key=lambda each: len(each.candidates[0]))[
            len(self.examples) // 2 :: 9
        ]:
            tokens = reader.count_tokens(answer := each.candidates[0])

            def write(*_, answer=answer, tokens=tokens):
                time.sleep(tokens / WRITER)
                ended.append(time.perf_counter())
                return [answer]

            reader.forget_contexts()
            reranker.answer(each.question, write, n=1, context=context)
            ahead = time.perf_counter() - ended[-1]
            reader.forget_contexts()
            began = time.perf_counter()
            reranker.check(each.question, answer, context=context)
            whole = time.perf_counter() - began
            rows.append(
                [
                    f"{tokens}",
                    f"{tokens / WRITER:.1f}",
                    f"{ahead:.1f}",
                    f"{whole:.1f}",
                    f"{ahead / whole:.2f}",
                ]
            )
        print_table(
            ["Tokens written", "Writing, s", "The wait after", "A check begun only then", "Ratio"], rows
        )

    def start(self):
        arguments, rows = [*FIRST_PICK, "--model", self.options.model], []
        runs = {"today": (None, "auto")} | (
            {"the last release": (self.options.release, "int8")} if self.options.release else {}
        )
        for title, (folder, dtype) in runs.items():
            began = time.perf_counter()
            command = [sys.executable, "-P", "-m", "grm_rerank", *arguments, "--dtype", dtype]
            subprocess.run(command, env=release_environment(folder), check=True, capture_output=True)
            rows.append([title, f"{time.perf_counter() - began:.1f}"])
        stages = subprocess.run(
            [sys.executable, CHECKER, "stages", self.options.model, "auto"], capture_output=True
        )
        rows += [
            [f"today: {stage}", f"{seconds:.1f}"] for stage, seconds in json.loads(stages.stdout).items()
        ]
        print_table(["To the first pick", "Seconds"], rows)

    def memory(self):
        """Run it alone: the peak is that of all this process's children."""
        code = (
            Path(__file__)
            .parent.parent.joinpath("README.md")
            .read_text()
            .split("```python\n")[1]
            .split("```")[0]
        )
        subprocess.run([sys.executable, "-c", code], check=True)
        peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1e6
        print(f"The README's first example peaks at {peak:.1f} GB.")


def asked(checker, example):
    answer = example.candidates[0]
    fields = {"question": example.question, "answer": answer, "context": example.prompt.passages}
    sentences = [each.said for each in units_of(answer.strip(), "sentences")]
    checker.stdin.write(json.dumps(fields | {"sentences": sentences}) + "\n")
    return json.loads(checker.stdout.readline())


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--answers", type=int, default=20)
    arguments.add_argument("--release", type=Path, help="a folder into which the last release is installed")
    arguments.add_argument(
        "--rival",
        choices=["bart", "float32", "bfloat16", "int8"],
        help="one more: an NLI model, or ours in another number type",
    )
    run_chosen(arguments, Benchmarks, ["check", "products", "wait", "start", "memory"])


if __name__ == "__main__":
    main()
