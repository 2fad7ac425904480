"""The gate on paragraphs, each figure beside length and word overlap, and with a 95% interval."""

import json
import random
import time

import numpy as np
import torch
from splits import WRITTEN, parser, print_table, run_chosen
from transformers import AutoModelForSequenceClassification, AutoTokenizer

from grm_rerank import Example, Reranker, load_examples
from grm_rerank.calibration.finding import find_direction
from grm_rerank.calibration.labelled import groups_of, label
from grm_rerank.calibration.tasks import STARTER_TASKS, starter_path
from grm_rerank.direction.direction import recipe_of, vectors_of
from grm_rerank.evaluation.baselines import BASELINES, TITLES
from grm_rerank.evaluation.sentences import sentence_figures
from grm_rerank.pipeline.route import Route, Terms
from grm_rerank.prompt.claims import Claims
from grm_rerank.stats.metrics import auroc, bootstrap, calibration_error, share
from grm_rerank.text.refusals import is_refusal

# Where F1 peaks out of fold on RAGTruth's training answers, weighted as the direction weighs them.
F1_THRESHOLD = 0.55
NLI_MODEL = "facebook/bart-large-mnli"


def f1(right, passed):
    """Of finding an unfaithful answer."""
    return 2 * np.sum(~right & ~passed) / (np.sum(~right) + np.sum(~passed))


def backed(pick):
    """A refusal claims nothing, so the labels count it as faithful."""
    return 1.0 if pick.reason == "refusal" else pick.confidence


class Judged:
    """A set's answers, and what each direction made of them."""

    def __init__(self, pipeline, examples, directions):
        reader = pipeline.reader
        self.labelled = label(examples, "single", None, lambda *each: reader.prepare(*each, refusals=True))
        self.labelled = [each for each in self.labelled if each.case.texts]
        self.right = np.array([each.right[0] for each in self.labelled])
        self.groups = groups_of(self.labelled)
        self.picks = {name: [] for name in directions}
        cases = [each.case for each in self.labelled]
        # The directions read alike, so one pass serves them all.
        for case, reading in zip(
            cases, reader.read(cases, recipe_of(next(iter(directions.values())))), strict=True
        ):
            for name, direction in directions.items():
                route = Route.of(None, direction, Terms("single"))
                self.picks[name].append(
                    pipeline.decide(case, route, reading.projected(vectors_of(direction)))
                )
        self.values = {name: np.array(list(map(backed, picks))) for name, picks in self.picks.items()}
        for name in ("shortest", "word_overlap"):
            self.values[TITLES[name]] = np.array([BASELINES[name].values(case, None)[0] for case in cases])

    def area(self, name, kept=slice(None)):
        return bootstrap(auroc, self.right[kept], self.values[name][kept], groups=self.groups[kept]).shown(
            ".3f"
        )

    def passing(self, kept):
        return share(self.values["shipped"][kept] >= 0.5, self.groups[kept]).shown(".0%")


class Benchmarks:
    def __init__(self, options):
        self.data, self.options = options.data, options
        self.reranker = Reranker.from_pretrained(
            options.model, task="grounded", device=options.device, dtype=options.dtype
        )
        self.pipeline = self.reranker.pipeline

    def judged(self, examples, **others):
        return Judged(self.pipeline, examples, {"shipped": self.reranker.direction, **others})

    def qa(self):
        starter = find_direction(
            self.pipeline.reader, load_examples(starter_path("grounded")), STARTER_TASKS["grounded"]
        )
        found = self.judged(self.data.ragtruth("qa_test", self.options.sources), starter=starter)
        right, ours, groups = found.right, found.values["shipped"], found.groups
        sentences = sentence_figures(
            list(zip(found.labelled, found.picks["shipped"], strict=True)), groups, 0
        )
        rows = [
            *([f"answer AUROC: {name}", found.area(name)] for name in found.values),
            [f"F1 at {F1_THRESHOLD}", bootstrap(f1, right, ours >= F1_THRESHOLD, groups=groups).shown(".1%")],
            ["calibration error", calibration_error(right, ours, groups).shown(".3f")],
            ["at 0.5: faithful answers that pass", found.passing(right)],
            ["at 0.5: wrong ones", found.passing(~right)],
            ["sentence AUROC", sentences.auroc.shown(".3f")],
            *(
                [f"sentence AUROC: {TITLES[name]}", each.shown(".3f")]
                for name, each in sentences.auroc_baselines.items()
            ),
        ]
        print_table([f"RAGTruth QA, {len(right)} answers", ""], rows)

    def summaries(self):
        found = self.judged(self.data.ragtruth("summary_test", self.options.sources))
        print_table(
            [f"RAGTruth summaries, {len(found.right)}", "AUROC"],
            [[name, found.area(name)] for name in found.values],
        )

    def planted(self):
        path = WRITTEN / "planted_errors.jsonl"
        found = self.judged(load_examples(path))
        errors = np.array(
            [json.loads(line)["error"] or "" for line in path.read_text(encoding="utf-8").splitlines()]
        )
        rows = [[name, found.area(name), ""] for name in found.values]
        rows += [["faithful", "", found.passing(found.right)], ["wrong", "", found.passing(~found.right)]]
        for error in sorted(set(errors) - {""}):
            rows.append(
                [error, found.area("shipped", np.isin(errors, ["", error])), found.passing(errors == error)]
            )
        print_table(["200 model-written answers", "AUROC", "Pass at 0.5"], rows)

    def squad(self):
        test = [each for each in self.data.squad("test") if each.candidates[0].strip()]
        found = self.judged(test)
        print_table(
            [f"SQuAD 2.0, {len(test)} answers", "AUROC"], [[name, found.area(name)] for name in found.values]
        )

    def languages(self):
        """Each gold answer, beside that to another question on the same passage, and that from another passage."""
        for language in ("de", "zh"):
            questions, rng, examples = (
                self.data.read(f"xquad/{language}.jsonl")[: self.options.xquad],
                random.Random(0),
                [],
            )
            for each in questions:
                others = [other for other in questions if other.answers != each.answers]
                near = [other for other in others if other.context == each.context] or others
                far = [other for other in others if other.answers[0] not in each.context]
                candidates = [source.answers[0] for source in (each, rng.choice(near), rng.choice(far))]
                examples.append(
                    Example(question=each.question, context=each.context, candidates=candidates, correct=[0])
                )
            found = self.judged(examples)
            sort = np.arange(len(found.right)) % 3
            rows = [[name, found.area(name, sort != 1), found.area(name, sort != 2)] for name in found.values]
            rows.append(
                [
                    f"pass at 0.5 (gold: {found.passing(sort == 0)})",
                    found.passing(sort == 2),
                    found.passing(sort == 1),
                ]
            )
            print_table(
                [
                    f"XQuAD {language}, {len(questions)}",
                    "Against an absent answer",
                    "Against another question's",
                ],
                rows,
            )

    def nli(self):
        """One answer from each of 100 sources, so that neither side can share a context."""
        by_source = {}
        for example in self.data.ragtruth("qa_test", 100):
            by_source.setdefault(example.group, []).append(example)
        rng = random.Random(0)
        examples = [rng.choice(answers) for answers in by_source.values()]
        model = self.pipeline.reader.model
        tokenizer = AutoTokenizer.from_pretrained(NLI_MODEL)
        judge = AutoModelForSequenceClassification.from_pretrained(NLI_MODEL, dtype=model.number_type).to(
            model.device
        )

        @torch.inference_mode()
        def entailed(example):
            claims = Claims.of(example.candidates[0].strip())
            pairs = [(example.context, claims.text[slice(*claim.span)]) for claim in claims.claims]
            logits = [
                judge(
                    **tokenizer(*pair, truncation="only_first", return_tensors="pt").to(model.device)
                ).logits
                for pair in pairs
            ]
            return float(torch.cat(logits).float().softmax(-1)[:, judge.config.label2id["entailment"]].min())

        def checked(example):
            return backed(
                self.reranker.check(
                    example.question, example.candidates[0], context=example.context, threshold=0.5
                )
            )

        values, seconds = np.zeros((2, len(examples))), np.zeros(2)
        for place, example in enumerate(examples):
            for side, method in enumerate((checked, entailed)):
                began = time.perf_counter()
                values[side, place] = method(example)
                seconds[side] += time.perf_counter() - began
            if is_refusal(example.candidates[0]):  # The rival gets the same allowance.
                values[1, place] = 1.0
        right, groups = np.array([bool(each.correct) for each in examples]), np.arange(len(examples))
        rows = [
            [name, bootstrap(auroc, right, own, groups=groups).shown(".3f"), f"{taken / len(examples):.2f}"]
            for name, own, taken in zip(("shipped", NLI_MODEL), values, seconds, strict=True)
        ]
        print_table(
            [f"{len(examples)} RAGTruth answers, {(~right).sum()} wrong", "AUROC", "Seconds an answer"], rows
        )


def main() -> None:
    names = ["qa", "summaries", "planted", "squad", "languages", "nli"]
    arguments = parser(__doc__)
    arguments.add_argument("--sources", type=int, help="of a RAGTruth test file, drawn with seed 0")
    arguments.add_argument("--xquad", type=int, default=60, help="questions in each language")
    run_chosen(arguments, Benchmarks, names)


if __name__ == "__main__":
    main()
