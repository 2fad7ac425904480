"""Best-of-N on sentences, worked solutions and short samples, beside what needs no scorer."""

from functools import partial

import numpy as np
from build_directions import SOURCES
from splits import parser, print_table, run_chosen, shuffled

from grm_rerank import Reranker, evaluate
from grm_rerank.calibration.finding import fit_best, usable
from grm_rerank.calibration.labelled import label
from grm_rerank.calibration.matching import default_judge
from grm_rerank.calibration.settings import Settings
from grm_rerank.direction.direction import question_hash, recipe_of
from grm_rerank.evaluation.baselines import BASELINES, TITLES, credit
from grm_rerank.generators.rounds import stopped_early
from grm_rerank.stats.metrics import auroc, bootstrap, calibration_error, share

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
        self.data, self.control = options.data, options.control
        self.reranker = Reranker.from_pretrained(options.model, device=options.device, dtype=options.dtype)

    def table(self, title, examples, *, by_system):
        # EVOUNA has some of the TriviaQA questions that were sampled for.
        seen = set(self.reranker.pipeline.direction("open").question_hashes)
        examples = [each for each in examples if question_hash(each) not in seen][:QUESTIONS]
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

    def chat(self):
        self.table("Unprompted chat samples", self.data.chat("test"), by_system=False)

    def short(self):
        """The shipped `open` has seen all these questions, so these are its recipe's out-of-fold picks."""
        reader, short = self.reranker.pipeline.reader, self.data.trivia()
        recipe = recipe_of(self.reranker.pipeline.direction("open"))
        others = [each for each in SOURCES["open"](self.data)[0] if each not in short]

        def out_of_fold(examples):
            prepare = partial(reader.prepare, refusals=True)
            own = label(examples, "samples", "auto", prepare)
            labelled = usable(own + label(others, "samples", "auto", prepare), "samples")
            readings = list(reader.read([each.case for each in labelled], recipe))
            fit = fit_best(labelled, readings, recipe, "samples", Settings())[1]
            places = {id(each): place for place, each in enumerate(labelled)}
            # A question with nothing but refusals is wrong, at a confidence of zero.
            at = [places.get(id(each), -1) for each in own]
            return own, np.append(fit.pick_right, False)[at], np.append(fit.pick_confidence, 0.0)[at]

        labelled, right, confidence = out_of_fold(short)
        stopped = [stopped_early(each, None) for each in short]
        _, stopped_right, stopped_confidence = out_of_fold(stopped)
        drawn = np.mean([len(each.candidates) for each in stopped])
        early = our_row(f"stopping early, after {drawn:.2f} on average", stopped_right, stopped_confidence)
        early[2] = rival_row("", stopped_right.astype(float), right)[2]
        votes = np.array(
            [
                credit(each.case, BASELINES["majority"].values(each.case, None), each.right)
                for each in labelled
            ]
        )
        rows = [
            our_row("`open`, 8 samples", right, confidence),
            early,
            rival_row(TITLES["majority"], votes, right),
        ]
        print_table([f"Short TriviaQA samples, {len(short)} questions", *COLUMNS], rows)

    def steps(self):
        """Whether the working is worth reading, out of fold. It stands in for a reasoning model's trace."""
        reader, whole = self.reranker.pipeline.reader, self.data.gsm8k("fit")
        recipe = recipe_of(self.reranker.pipeline.direction("reasoning"))

        def out_of_fold(examples):
            labelled = label(shuffled(examples), "samples", "math", partial(reader.prepare, refusals=True))
            readings = list(reader.read([each.case for each in labelled], recipe))
            fit = fit_best(labelled, readings, recipe, "samples", Settings())[1]
            return fit.pick_right, fit.pick_confidence

        last_lines = [
            each.model_copy(
                update={"candidates": [text.strip().rpartition("\n")[2] for text in each.candidates]}
            )
            for each in whole
        ]
        read, unread = out_of_fold(whole), out_of_fold(last_lines)
        rows = [our_row("the whole solution", *read), our_row("its last line alone", *unread)]
        rows[1][2] = rival_row("", unread[0].astype(float), read[0])[2]
        print_table([f"GSM8K, {len(whole)} questions", *COLUMNS], rows)

    def judge(self):
        judge, rows = default_judge(None), []
        for name, examples in {
            "EVOUNA TriviaQA": self.data.evouna("triviaqa", "test")[:QUESTIONS],
            "EVOUNA Natural Questions": self.data.evouna("nq", "test")[:QUESTIONS],
            "GSM8K": self.data.gsm8k("test")[:QUESTIONS],
        }.items():
            agrees = [
                (judge(each.question, text, each.answers) == (place in each.correct), number)
                for number, each in enumerate(examples)
                for place, text in enumerate(each.candidates)
            ]
            rows.append([name, share(*np.array(agrees).T).shown(".1%")])
        print_table(["The judge", "Agrees with the published labels"], rows)


def main() -> None:
    names = ["triviaqa", "nq", "gsm8k", "chat", "short", "steps", "judge"]
    arguments = parser(__doc__)
    arguments.add_argument(
        "--control", type=int, default=CONTROL_QUESTIONS, help="questions read without themselves"
    )
    run_chosen(arguments, Benchmarks, names)


if __name__ == "__main__":
    main()
