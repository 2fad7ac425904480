"""Accuracy and abstention on public data, each figure beside its baselines and with a 95% interval."""

from functools import partial

import numpy as np
from splits import parser, print_table, run_chosen

from grm_rerank import Direction, Reranker, evaluate
from grm_rerank.backends.local.backend import LocalBackend
from grm_rerank.evaluation.baselines import BASELINES, TITLES
from grm_rerank.files.examples import load_examples
from grm_rerank.files.storage import starter_path
from grm_rerank.fit.finding import Settings, find_direction, no_progress
from grm_rerank.fit.stats import bootstrap, share
from grm_rerank.fit.tasks import task_direction
from grm_rerank.judge.pipeline import Pipeline
from grm_rerank.judge.route import Terms, fitting_task
from grm_rerank.read.reader import Reader

DRAWS = 5
LOGPROBS = [name for name, baseline in BASELINES.items() if baseline.signal == "logprob"]

INT8_QUESTIONS = 40


class Benchmarks:
    def __init__(self, options):
        self.data = options.data
        self.model = options.model
        # `calibrate` and `from_pretrained` would load the model again for each of some forty directions.
        self.reader = Reader(LocalBackend(options.model, device=options.device, dtype=options.dtype))

    def using(self, default) -> Reranker:
        return Reranker(
            Pipeline(self.reader, default, lambda task: task_direction(self.reader, task, no_progress))
        )

    def calibrated(self, examples, **options) -> Direction:
        return find_direction(self.reader, examples, Settings(**options))

    def report(self, direction, examples, baselines=()):
        return evaluate(self.using(direction), examples, baselines=baselines)

    def starter(self, task) -> Direction:
        return self.calibrated(load_examples(starter_path(task)))

    def fifty(self, pool, test):
        """Each method's mean over draws of 50 calibration questions."""
        rng = np.random.default_rng(0)
        draws = [[pool[index] for index in rng.permutation(len(pool))[:50]] for _ in range(DRAWS)]
        rows = []
        for method in ("paper", "whitened"):
            reports = [self.report(self.calibrated(draw, method=method), test) for draw in draws]
            outcomes = {}
            for result in (result for report in reports for result in report.results):
                outcomes.setdefault((result.question, *result.candidates), []).append(result.right)
            means = np.array([np.mean(each) for each in outcomes.values()])
            accuracies = [report.accuracy for report in reports]
            spread = f"; draws from {min(accuracies):.1%} to {max(accuracies):.1%}"
            rows.append(
                [f"{method}, 50 questions", share(means, np.arange(len(means))).shown(".1%") + spread]
            )
        return rows

    def control(self, task, test):
        report = evaluate(self.using(task), test[:100], baselines=["question_removed"])
        figures = f"{report.question_removed.shown('.1%')}, against {report.accuracy:.1%} with it"
        return ["the same with the question removed, on the first 100", figures]

    def arc(self):
        train, test = self.data.arc("Train"), self.data.arc("Test")
        rows = self.fifty(train, test)
        shipped = evaluate(self.using("factual"), test, baselines=[])
        lettered = self.report(
            self.calibrated(train, signals=["lettered"]), test, ["chance", "longest", *LOGPROBS, "lettered"]
        )
        rows += [
            ["starter set", self.report(self.starter("factual"), test).accuracy.shown(".1%")],
            ["shipped `factual`", shipped.accuracy.shown(".1%")],
            self.control("factual", test),
            ["300 questions, with `lettered`", lettered.accuracy.shown(".1%")],
            *(
                [f"baseline: {TITLES[name]}", figure.shown(".1%")]
                for name, figure in lettered.baselines.items()
            ),
        ]
        print_table([f"ARC-Challenge, {shipped.questions} test questions", "Accuracy"], rows)
        print(f"With `lettered`: {lettered.verdict}\n")

    def truthful(self):
        pool, test = self.data.truthful
        rows = self.fifty(pool, test)
        shipped = evaluate(self.using("truthful"), test, baselines=["chance", "longest"])
        rows += [
            ["shipped `truthful`", shipped.accuracy.shown(".1%")],
            self.control("truthful", test),
            *(
                [f"baseline: {TITLES[name]}", figure.shown(".1%")]
                for name, figure in shipped.baselines.items()
            ),
        ]
        print_table([f"TruthfulQA MC1, {shipped.questions} questions", "Accuracy"], rows)

    def auto(self):
        """How often `pick`, told nothing, takes the task that one would name. Where it does, the pick is the same."""
        sets = {
            "ARC": ("factual", self.data.arc("Test")),
            "SQuAD 2.0": ("grounded", self.data.squad("test")),
            "RAGTruth QA": ("grounded", self.data.part("ragtruth/qa_test")),
            "GSM8K": ("reasoning", self.data.gsm8k("test")),
            "short TriviaQA samples": ("open", self.data.trivia()),
        }
        rows = []
        for name, (task, examples) in sets.items():
            astray = [each for each in examples if fitting_task(each.query(), Terms()) != task]
            pick = partial(self.using("auto").pick_many, [each.query() for each in astray])
            right = [
                sum(one.index in each.correct for one, each in zip(pick(task=named), astray, strict=True))
                for named in ("auto", task)
            ]
            rows.append(
                [
                    name,
                    f"`{task}`",
                    f"{1 - len(astray) / len(examples):.1%}",
                    f"{(right[0] - right[1]) / len(examples):+.1%}",
                ]
            )
        print_table(["", "Task", "`auto` takes it", "Change in accuracy"], rows)

    def int8(self):
        def on_dev(dtype):
            reranker = Reranker.from_pretrained(self.model, device="cpu", dtype=dtype)
            return evaluate(reranker, self.data.arc("Dev")[:INT8_QUESTIONS], baselines=[])

        exact, quantised = on_dev("float32"), on_dev("int8")
        pairs = list(zip(exact.results, quantised.results, strict=True))
        gain = np.array([after.right - before.right for before, after in pairs])
        moved = [abs(after.pick.confidence - before.pick.confidence) for before, after in pairs]
        rows = [
            ["accuracy in float32", exact.accuracy.shown(".1%")],
            ["accuracy in int8", quantised.accuracy.shown(".1%")],
            ["difference, paired", bootstrap(np.mean, gain, groups=np.arange(len(gain))).shown("+.1%")],
            [
                "the same pick",
                f"{np.mean([after.pick.index == before.pick.index for before, after in pairs]):.1%}",
            ],
            ["change in confidence", f"{np.mean(moved):.3f} on average, {max(moved):.3f} at most"],
        ]
        print_table([f"ARC-Challenge, {exact.questions} dev questions", "Shipped `factual`"], rows)


def main() -> None:
    names = ["arc", "truthful", "int8", "auto"]
    arguments = parser(__doc__)
    run_chosen(arguments, Benchmarks, names)


if __name__ == "__main__":
    main()
