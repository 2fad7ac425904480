"""The gate on public and model-written answers, each figure beside its rivals and with a 95% interval."""

import json

import numpy as np
from asking import log_odds_of_yes
from splits import WRITTEN, parser, print_table, run_chosen

from grm_rerank import Example, Reranker, load_examples
from grm_rerank.evaluation.baselines import BASELINES
from grm_rerank.evaluation.summary import sentence_figures
from grm_rerank.fit.labelled import groups_of, label
from grm_rerank.fit.stats import auroc, bootstrap, calibration_error, share
from grm_rerank.judge.route import Route, Terms
from grm_rerank.judge.verdicts import verdicts_of

ROWS = 300  # of each larger test
OURS, OVERLAP, ASKED = "`grounded`", "word overlap", "the model's Yes or No"


def f1(right, passed):
    """Of finding an unfaithful answer."""
    return 2 * np.sum(~right & ~passed) / (np.sum(~right) + np.sum(~passed))


def balanced_accuracy(right, passed):
    return (passed[right].mean() + (~passed[~right]).mean()) / 2


def span_f1(found):
    """Of the suspects against the marked spans, by characters."""
    both = either = 0
    for labelled, pick in zip(found.labelled, found.picks, strict=True):
        ours = {
            at for each in pick.sentences for words in each.suspects for at in range(words.start, words.end)
        }
        marked = {at for span in labelled.example.wrong_spans[0] for at in range(*span)}
        both, either = both + len(ours & marked), either + len(ours) + len(marked)
    return 2 * both / either


def backed(pick):
    """An answer that claims nothing is not flagged, as the labels have it."""
    return 1.0 if pick.reason in ("refusal", "no_claim") else pick.confidence


class Judged:
    """A set's answers, and what the gate and its rivals made of them."""

    def __init__(self, pipeline, direction, examples, *, ask=False, brief=False):
        reader, route = pipeline.reader, Route(None, direction, Terms("single"))
        self.labelled = [each for each in label(examples, "single", None, reader.prepare) if each.case.texts]
        self.right = np.array([each.right[0] for each in self.labelled])
        self.groups = groups_of(self.labelled)
        cases = [each.case for each in self.labelled]
        self.picks = [
            pipeline.decide(verdicts_of(case, reading.projected(direction.vectors), direction), route)
            for case, reading in zip(cases, reader.read(cases, direction.recipe), strict=True)
        ]
        self.values = {
            OURS: np.array(list(map(backed, self.picks))),
            OVERLAP: np.array([BASELINES["word_overlap"].values(case, None)[0] for case in cases]),
        }
        if ask:
            odds = log_odds_of_yes(reader.backend, [each.example for each in self.labelled], brief=brief)
            # It is spared the sentences that claim nothing, as the gate is.
            claims = [[each.kind == "claim" for each in pick.sentences] for pick in self.picks]
            self.values[ASKED] = np.array(
                [own[kept].min(initial=100) for own, kept in zip(odds, claims, strict=True)]
            )

    def figure(self, measure, values, spec, kept=slice(None)):
        return bootstrap(measure, self.right[kept], values[kept], groups=self.groups[kept]).shown(spec)

    def areas(self, title, kept=slice(None)):
        return [title, *(self.figure(auroc, values, ".3f", kept) for values in self.values.values())]

    def at_half(self, title, shown):
        """`shown` makes a cell of which answers pass. Word overlap has no threshold."""
        least = {OURS: 0.5, ASKED: 0}
        return [
            title,
            *(shown(own >= least[name]) if name in least else "" for name, own in self.values.items()),
        ]

    def scored(self, title, measure):
        return self.at_half(title, lambda passed: self.figure(measure, passed, ".1%"))

    def passing(self, title, kept):
        return self.at_half(title, lambda passed: share(passed[kept], self.groups[kept]).shown(".0%"))


class Benchmarks:
    def __init__(self, options):
        self.data, self.ask = options.data, getattr(options, "ask", False)
        self.reranker = Reranker.from_pretrained(
            options.model, task="grounded", device=options.device, dtype=options.dtype
        )

    def judged(self, examples, *, brief=False):
        return Judged(self.reranker.pipeline, self.reranker.direction, examples, ask=self.ask, brief=brief)

    def show(self, title, rows):
        columns = [title, OURS, OVERLAP, *[ASKED] * self.ask]
        print_table(columns, [[*row, *[""] * (len(columns) - len(row))] for row in rows])

    def areas(self, sets, *, brief=False):
        found = {name: self.judged(examples, brief=brief) for name, examples in sets.items()}
        self.show("AUROC", [each.areas(f"{name}, {len(each.right)}") for name, each in found.items()])

    def qa(self):
        found = self.judged(self.data.part("ragtruth/qa_test", ROWS))
        right, ours, groups = found.right, found.values[OURS], found.groups
        sentences = sentence_figures(list(zip(found.labelled, found.picks, strict=True)), groups, 0)
        rows = [
            found.areas("answer AUROC"),
            [
                "sentence AUROC",
                sentences.auroc.shown(".3f"),
                sentences.auroc_baselines["word_overlap"].shown(".3f"),
            ],
            found.scored("F1 at 0.5", f1),
            ["calibration error", calibration_error(right, ours, groups).shown(".3f")],
            found.passing("faithful answers that pass", right),
            found.passing("unfaithful ones that pass", ~right),
            ["span F1", f"{span_f1(found):.1%}"],
        ]
        units = np.array([len(pick.sentences) for pick in found.picks])
        for least, most in ((1, 3), (4, 7), (8, 100)):
            kept = right & (least <= units) & (units <= most)
            rows.append(found.passing(f"{kept.sum()} faithful of {least} to {most} sentences: pass", kept))
        self.show(f"RAGTruth QA, {len(right)} answers", rows)

    def summaries(self):
        found = self.judged(self.data.part("ragtruth/summary_test", ROWS))
        rows = [found.areas("AUROC"), found.scored("F1 at 0.5", f1)]
        self.show(f"RAGTruth summaries, {len(found.right)} answers", rows)

    def planted(self):
        path = WRITTEN / "planted_errors.jsonl"
        found = self.judged(load_examples(path))
        errors = np.array([json.loads(line)["error"] or "" for line in path.read_bytes().splitlines()])
        rows = [found.areas("AUROC"), found.passing("faithful answers that pass", found.right)]
        rows += [found.passing(f"{error}: pass", errors == error) for error in sorted(set(errors) - {""})]
        self.show("200 planted errors", rows)

    def claims(self):
        names = {"Symmetric FEVER": "symmetric_fever", "Fool Me Twice": "fool_me_twice"}
        self.areas({title: self.data.part(f"{name}/test", ROWS) for title, name in names.items()})

    def edits(self):
        rows = []
        for title, domain in {"SAMSum": "samsum", "ECTSum": "ectsum"}.items():
            found = self.judged(self.data.edits(domain, 15))
            rows += [
                found.areas(f"{title}, {len(found.right)}: AUROC"),
                found.scored(f"{title}: balanced accuracy", balanced_accuracy),
            ]
        self.show("SummEdits", rows)

    def languages(self):
        self.areas(
            {f"XNLI, {name}": self.data.part(f"xnli/{name}", ROWS) for name in ("en", "es", "fr", "de")}
        )

    def squad(self):
        self.areas({"SQuAD 2.0": self.data.squad("test")}, brief=True)

    def kinds(self):
        rows = list(map(json.loads, (WRITTEN / "sentence_kinds.jsonl").read_bytes().splitlines()))
        cases = [(number, row, each) for number, row in enumerate(rows) for each in row["sentences"]]
        examples = [
            Example(
                question=row["question"],
                context=row["context"],
                candidates=[f"{each['after'] or ''}\n{each['text']}".strip()],
                correct=[0],
            )
            for _, row, each in cases
        ]
        picks = Judged(self.reranker.pipeline, self.reranker.direction, examples).picks
        found = []
        for (_, _, each), pick in zip(cases, picks, strict=True):
            start = len(pick.ranking[0].text) - len(each["text"])
            kinds = {sentence.kind for sentence in pick.sentences if sentence.end > start}
            found.append(next(kind for kind in ("claim", "refusal", "none") if kind in kinds))
        found, true = np.array(found), np.array([each["kind"] for _, _, each in cases])
        groups = np.array([number for number, _, _ in cases])
        table = [
            [
                f"{title}, of {(true == kind).sum()}",
                share(outcome[true == kind], groups[true == kind]).shown(".1%"),
            ]
            for title, kind, outcome in (
                ("claims that go unchecked", "claim", found != true),
                ("pleasantries that are recognised", "none", found == true),
                ("refusals that are recognised", "refusal", found == true),
            )
        ]
        print_table(["300 sentences in six languages", ""], table)


def main() -> None:
    names = ["qa", "summaries", "planted", "claims", "edits", "languages", "squad", "kinds"]
    arguments = parser(__doc__)
    arguments.add_argument("--ask", action="store_true", help="also ask the model, which takes far longer")
    run_chosen(arguments, Benchmarks, names)


if __name__ == "__main__":
    main()
