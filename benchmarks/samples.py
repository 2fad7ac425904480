"""Best-of-N on sentences, worked solutions, tool calls and short samples, beside what needs no scorer."""

import numpy as np
from scipy.stats import hmean
from splits import parser, print_table, run_chosen, shuffled

from grm_rerank import Reranker, evaluate
from grm_rerank.direction.direction import question_hash
from grm_rerank.evaluation.baselines import TITLES
from grm_rerank.evaluation.summary import is_touched
from grm_rerank.fit.labelling import default_judge
from grm_rerank.fit.stats import auroc, bootstrap, calibration_error, share
from grm_rerank.judge.pipeline import Pipeline
from grm_rerank.judge.ranking import stopped_early

RIVALS = ["chance", "longest", "majority", "agreement"]
QUESTIONS = 400
CONTROL_QUESTIONS = 50
COLUMNS = ["Accuracy", "Our lead, paired", "AUROC of the pick", "Calibration error"]


def our_row(name, right, confidence):
    groups = np.arange(len(right))
    separation = bootstrap(auroc, right, confidence, groups=groups).shown(".3f")
    return [
        name,
        share(right, groups).shown(".1%"),
        "",
        separation,
        calibration_error(right, confidence, groups).shown(".3f"),
    ]


def rival_row(name, theirs, ours, separation=None):
    groups = np.arange(len(ours))
    lead = bootstrap(np.mean, ours - theirs, groups=groups).shown("+.1%")
    return [
        name,
        share(theirs, groups).shown(".1%"),
        lead,
        "" if separation is None else separation.shown(".3f"),
        "",
    ]


class Benchmarks:
    def __init__(self, options):
        self.data, self.control, self.questions = options.data, options.control, options.questions
        self.reranker = Reranker.from_pretrained(options.model, device=options.device, dtype=options.dtype)

    def table(self, title, examples, *, by_system):
        # EVOUNA has some of the TriviaQA questions that were sampled for.
        seen = {
            each
            for task in ("open", "calls")
            for each in self.reranker.pipeline.direction(task).question_hashes
        }
        examples = [each for each in examples if question_hash(each) not in seen][: self.questions]
        mixed = shuffled(examples)
        report = evaluate(self.reranker, mixed, kind="samples", baselines=RIVALS)
        assert not report.left_out
        right = np.array([each.right for each in report.results])
        rows = [
            our_row(
                f"`{report.results[0].pick.task}`",
                right,
                np.array([each.pick.confidence for each in report.results]),
            )
        ]
        for name in RIVALS:
            theirs = np.array([each.baselines[name] for each in report.results])
            rows.append(rival_row(TITLES[name], theirs, right, report.auroc_baselines.get(name)))
        if by_system:
            systems = np.array(
                [[place in each.correct for place in range(4)] for each in examples], dtype=float
            )
            rows.append(rival_row("the best single system", systems[:, systems.mean(axis=0).argmax()], right))
        if self.control:
            control = evaluate(
                self.reranker, mixed[: self.control], kind="samples", baselines=["question_removed"]
            )
            theirs = np.array([each.baselines["question_removed"] for each in control.results])
            rows.append(
                rival_row(
                    f"the score with the question removed, first {self.control}",
                    theirs,
                    right[: self.control],
                )
            )
        print_table([f"{title}, {len(examples)} questions", *COLUMNS], rows)

    def triviaqa(self):
        self.table("EVOUNA TriviaQA", self.data.evouna("triviaqa", "test"), by_system=True)

    def nq(self):
        self.table("EVOUNA Natural Questions", self.data.evouna("nq", "test"), by_system=True)

    def gsm8k(self):
        self.table("GSM8K", self.data.gsm8k("test"), by_system=True)

    def parallel(self):
        self.table("BFCL parallel", self.data.bfcl("parallel"), by_system=False)

    def single_calls(self):
        for name in ("simple", "multiple"):
            self.table(f"BFCL {name}", self.data.bfcl(name), by_system=False)

    def steps(self):
        """ProcessBench's F1: the harmonic mean of finding the first wrong step, and of finding none in a sound one."""
        unseen = self.data.solutions[1]
        reranker = Reranker(
            Pipeline(self.reranker.pipeline.reader, "reasoning", self.reranker.pipeline.direction)
        )
        rows = []
        for each in evaluate(reranker, unseen[: self.questions], kind="single", baselines=[]).results:
            first = next((step for step in each.pick.sentences if not step.supported), None)
            [spans] = each.wrong_spans
            rows.append((bool(spans), bool(first and is_touched(first, spans)) if spans else first is None))

        def f1(is_faulty, is_found):
            return hmean([is_found[is_faulty > 0].mean(), is_found[is_faulty == 0].mean()])

        figure = bootstrap(f1, *np.array(rows, dtype=float).T, groups=np.arange(len(rows)))
        print_table(
            [f"ProcessBench GSM8K, {len(rows)} solutions", "F1"], [["`reasoning`", figure.shown(".1%")]]
        )

    def chat(self):
        self.table("Unprompted chat samples", self.data.chat("test"), by_system=False)

    def short(self):
        """The questions that the shipped `open` has not seen."""
        self.table("Short TriviaQA samples", self.data.trivia(), by_system=False)

    def early(self):
        """The same, with only the samples that stopping early would have drawn."""
        stopped = [stopped_early(each, None) for each in self.data.trivia()]
        drawn = np.mean([len(each.candidates) for each in stopped])
        self.table(f"Short TriviaQA samples, {drawn:.1f} on average", stopped, by_system=False)

    def judge(self):
        judge, rows = default_judge(self.reranker.pipeline.reader, None), []
        for name, examples in {
            "EVOUNA TriviaQA": self.data.evouna("triviaqa", "test")[: self.questions],
            "EVOUNA Natural Questions": self.data.evouna("nq", "test")[: self.questions],
            "GSM8K": self.data.gsm8k("test")[: self.questions],
        }.items():
            agrees = [
                (judge(each.question, text, each.answers) == (place in each.correct), number)
                for number, each in enumerate(examples)
                for place, text in enumerate(each.candidates)
            ]
            rows.append([name, share(*np.array(agrees).T).shown(".1%")])
        print_table(["The judge", "Agrees with the published labels"], rows)


def main() -> None:
    names = [
        "triviaqa",
        "nq",
        "gsm8k",
        "steps",
        "parallel",
        "single_calls",
        "chat",
        "short",
        "early",
        "judge",
    ]
    arguments = parser(__doc__)
    arguments.add_argument(
        "--control", type=int, default=CONTROL_QUESTIONS, help="questions read without themselves"
    )
    arguments.add_argument("--questions", type=int, default=QUESTIONS, help="of each set, at most")
    run_chosen(arguments, Benchmarks, names)


if __name__ == "__main__":
    main()
