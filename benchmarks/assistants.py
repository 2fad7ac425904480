"""The gate on answers as assistants write them: both of its errors, its suspects, and a second opinion."""

import numpy as np
from gate import OURS, Benchmarks, Judged
from splits import WRITTEN, parser, print_table, rows_of, run_chosen

from grm_rerank import Example, load_examples
from grm_rerank.fit.stats import auroc, share
from grm_rerank.judge.opinions import SecondOpinion
from grm_rerank.judge.route import Terms

WORKED_OUT = ["arithmetic", "date_unit", "applied"]
COLUMNS = ["AUROC", "Right ones that pass", "Wrong ones that pass"]
TABLES = 50  # of TAT-QA


def errors(title, found, kept=slice(None), passed=None):
    values, right, groups = found.values[OURS][kept], found.right[kept], found.groups[kept]
    passed = values >= 0.5 if passed is None else passed
    shares = [share(passed[own], groups[own]).shown(".0%") for own in (right, ~right)]
    return [title, found.figure(auroc, found.values[OURS], ".3f", kept), *shares]


def would_ask(found):
    """Whether each answer would go to a second opinion."""
    terms = Terms(second_opinion=print)
    pairs = zip(found.labelled, found.picks, strict=True)
    return np.array([bool(SecondOpinion(terms, each.case.query).ask_about(pick)) for each, pick in pairs])


def first_suspect_overlaps(pick, answer, bad):
    worst, start = min(pick.sentences, key=lambda each: each.probability), answer.index(bad)
    return worst.suspects[0].start < start + len(bad) and start < worst.suspects[0].end


class Assistants(Benchmarks):
    def answers(self):
        rows = self.data.rows("assistant_answers/test.jsonl")
        found, kinds = (
            self.judged(self.data.read("assistant_answers/test.jsonl")),
            np.array([row["kind"] for row in rows]),
        )
        passed = found.values[OURS] >= 0.5
        table = [
            errors("all", found),
            errors("without sums, dates and applied rules", found, ~np.isin(kinds, WORKED_OUT)),
        ]
        table.append(errors("all, at 0.8", found, passed=found.values[OURS] >= 0.8))
        print_table(["120 pairs", *COLUMNS], table)
        counts = [
            [kind, *(str((passed & own & (kinds == kind)).sum()) for own in (found.right, ~found.right))]
            for kind in sorted(set(kinds))
        ]
        print_table(["Of 12", *COLUMNS[1:]], counts)
        caught = [
            first_suspect_overlaps(pick, row["response"], row["bad"])
            for row, pick in zip(rows, found.picks, strict=True)
            if pick.reason == "low_confidence" and not row["correct"] and row["bad"] in row["response"]
        ]
        overlaps, asked = (
            share(np.array(caught), np.arange(len(caught))),
            share(would_ask(found)[found.right], found.groups[found.right]),
        )
        print(
            f"The first suspect overlaps the wrong words in {overlaps.shown('.0%')} of the {len(caught)} caught."
        )
        print(f"A second opinion is asked about {asked.shown('.0%')} of the right answers.\n")

    def sums(self):
        sets = {"a slip in the result": "slip", "a figure from the wrong cell": "cell"}
        found = {
            title: self.judged(load_examples(self.data.tatqa("test", TABLES, error)))
            for title, error in sets.items()
        }
        print_table(
            ["TAT-QA", *COLUMNS],
            [errors(f"{title}, {len(each.right)}", each) for title, each in found.items()],
        )

    def conversations(self):
        """Where a second opinion would be asked, the published score of MTRAG's LLM judge stands in for it."""
        found = self.judged(self.data.mtrag("test", 100))
        asked, judge = would_ask(found), np.array([each.example.baseline[0] for each in found.labelled])
        replayed = np.where(asked, judge >= 0.5, found.values[OURS] >= 0.5)
        rows = [
            errors("the gate", found),
            errors(f"with the judge on {asked.mean():.0%}", found, passed=replayed),
        ]
        rows.append(errors("the judge alone", found, passed=judge >= 0.5))
        rows[1][1], rows[2][1] = "", found.figure(auroc, judge, ".3f")
        print_table([f"MTRAG, {found.right.sum()} right and {(~found.right).sum()} wrong", *COLUMNS], rows)

    def advice(self):
        rows = rows_of(WRITTEN / "advice_or_claim.jsonl")
        table = []
        for title, name in {"advice": "advice", "claims in the same form": "claims"}.items():
            asked = [(row, text) for row in rows for text in row[name]]
            examples = [
                Example(
                    question=row["question"],
                    context=row["context"],
                    candidates=[f"{row['opening']} {text}"],
                    correct=[0],
                )
                for row, text in asked
            ]
            found = Judged(self.reranker.pipeline, self.reranker.direction, examples)
            added = [
                [each for each in pick.sentences if each.end > len(row["opening"])]
                for pick, (row, _) in zip(found.picks, asked, strict=True)
            ]
            unchecked = np.array([all(each.kind != "claim" for each in own) for own in added])
            passed = np.array([all(each.supported for each in own) for own in added])
            table.append([title, *(share(each, found.groups).shown(".0%") for each in (unchecked, passed))])
        print_table(["50 of each", "Unchecked", "Pass"], table)


if __name__ == "__main__":
    run_chosen(parser(__doc__), Assistants, ["answers", "sums", "conversations", "advice"])
