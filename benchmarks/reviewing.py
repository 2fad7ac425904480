"""The review page: what adapting to marks gains, and how quickly it answers with a large log."""

import json
import tempfile
import threading
import time
from itertools import compress
from pathlib import Path

import numpy as np
from fastapi.testclient import TestClient
from gate import ROWS, Benchmarks
from splits import parser, print_table, run_chosen

from grm_rerank import calibrate
from grm_rerank.files.queries import scan_queries
from grm_rerank.fit.labelled import FOLDS, assign_folds, groups_of, label
from grm_rerank.fit.solvers import Rows, fit_vectors, unit
from grm_rerank.fit.stats import auroc, bootstrap
from grm_rerank.review.app import review_app
from grm_rerank.review.estimates import confidences
from grm_rerank.review.marks import Marks
from grm_rerank.review.session import Review

LOG_ROWS, MARKS = 50_000, 200
NEW_WORDS = 0.5  # the length of what marked words add to the unit vector that reads words


def with_marked_words(reader, gate, examples):
    """`calibrate` leaves alone the vector that finds the wrong words. This moves it too."""
    labelled, rows, rng = label(examples, "single", None, reader.prepare), [], np.random.default_rng(0)
    for each, reading in zip(
        labelled, reader.read([each.case for each in labelled], gate.recipe), strict=True
    ):
        for faults, pieces, places in zip(
            each.faults(0, reading.units[0]), reading.pieces, reading.spans("pieces"), strict=True
        ):
            wrong = [
                at
                for at, (a, b) in zip(places, pieces, strict=True)
                if any(a < end and start < b for start, end in faults)
            ]
            chosen = rng.permutation(wrong or places)[:3]
            rows.append(
                Rows(
                    reading.parts[0]["pieces"][chosen], np.full(len(chosen), not wrong), np.ones(len(chosen))
                )
            )
    moved = unit(gate.vectors["pieces"] + NEW_WORDS * fit_vectors(rows, ridge=4.0)[-1])
    return gate.model_copy(update={"vectors": gate.vectors | {"pieces": moved}})


class Reviewing(Benchmarks):
    def marks(self):
        """News summaries, of which the gate was fitted on none. Each is scored by a gate that saw other articles."""
        reranker, gate = self.reranker, self.reranker.direction
        labelled = label(self.data.part("ragtruth/summary_test", ROWS), "single")
        examples, folds = [each.example for each in labelled], assign_folds(labelled, seed=0)
        right = np.array([each.right[0] for each in labelled])

        def adapted(marked):
            return calibrate(reranker, marked, kind="single", start_from=gate)

        ways = {
            "whole answers": lambda marked: adapted(
                [each.model_copy(update={"wrong_spans": None}) for each in marked]
            ),
            "the wrong sentences": adapted,
            "the wrong words": lambda marked: with_marked_words(reranker.pipeline.reader, gate, marked),
        }
        before, groups = np.array(confidences(reranker, gate, examples)), groups_of(labelled)
        table = [["none", bootstrap(auroc, right, before, groups=groups).shown(".3f"), ""]]
        for title, fitted in ways.items():
            after = np.zeros(len(examples))
            for fold in range(FOLDS):
                direction = fitted(list(compress(examples, folds != fold)))
                after[folds == fold] = confidences(
                    reranker, direction, list(compress(examples, folds == fold))
                )
            gain = bootstrap(
                lambda own, a, b: auroc(own, b) - auroc(own, a), right, before, after, groups=groups
            )
            table.append(
                [title, bootstrap(auroc, right, after, groups=groups).shown(".3f"), gain.shown("+.3f")]
            )
        print_table(
            [f"Marks on {len(examples) * (FOLDS - 1) // FOLDS} summaries", "AUROC", "Gain, paired"], table
        )

    def speed(self):
        """RAGTruth's rows over and over. Only the page is timed, so one verdict, moved at random, stands for all."""
        rows, rng = self.data.rows("ragtruth/qa_train.jsonl"), np.random.default_rng(0)
        pick = self.reranker.check("When?", "In 1889. " * 6, context="In 1889.")
        verdict = pick.model_dump() | {"gate": self.reranker.pipeline.identity(pick)}
        with tempfile.TemporaryDirectory() as folder:
            with (log := Path(folder, "log.jsonl")).open("w") as file:
                for number in range(LOG_ROWS):
                    own = rows[number % len(rows)]
                    row = {
                        "question": own["question"],
                        "context": own["context"],
                        "response": own["candidates"][0],
                    }
                    verdict["ranking"][0]["text"], verdict["sentences"][0]["probability"] = (
                        row["response"],
                        rng.random(),
                    )
                    file.write(json.dumps({"grm_rerank_log": 1} | row | {"verdict": verdict}) + "\n")
            began = time.perf_counter()
            review = Review(lambda: [log], scan_queries, Marks(Path(folder, "log.marks")))
            threading.Thread(target=review.work, args=[lambda _: self.reranker], daemon=True).start()
            while review.progress and not review.failure:
                time.sleep(0.1)
            print(f"{review.passing('all').sum():,} rows were open in {time.perf_counter() - began:.0f} s.\n")
            print_table(["Milliseconds", "Median", "Slowest"], timings(review, rng))
            review.close()


def timings(review, rng):
    client, taken = TestClient(review_app(review, "t", {}), "http://127.0.0.1/t/api/"), {}

    def timed(title, method, path, body=None):
        began = time.perf_counter()
        reply = client.request(method, path, json=body).raise_for_status().json()
        taken.setdefault(title, []).append(1000 * (time.perf_counter() - began))
        return reply

    for number in range(MARKS):
        row = timed("the next row", "POST", "next")
        timed(
            "a mark",
            "PUT",
            f"rows/{row['key']}/mark",
            {"label": rng.choice(["right", "wrong"]), "wrong_spans": []},
        )
        timed("the list", "GET", f"rows?page={number}")
        if number % 10 == 0:
            timed("a search", "GET", "rows?search=the+zebra")
            timed("the plot", "GET", "curves")
    return [[title, f"{np.median(each):.0f}", f"{max(each):.0f}"] for title, each in taken.items()]


if __name__ == "__main__":
    run_chosen(parser(__doc__), Reviewing, ["marks", "speed"])
