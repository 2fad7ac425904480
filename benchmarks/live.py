"""A gate in a live chat: streams, citations and relevance."""

import json
import random
import time
from itertools import groupby

import numpy as np
from splits import WRITTEN, parser, print_table, run_chosen

from grm_rerank import Reranker, load_examples
from grm_rerank.backends.protocol import finish
from grm_rerank.fit.labelled import label
from grm_rerank.fit.stats import auroc, bootstrap, share
from grm_rerank.judge.route import Terms
from grm_rerank.judge.verdicts import verdicts_of
from grm_rerank.records.queries import Query

WORDS_A_SECOND = 3  # of the stand-in: about what the default model writes on two CPU cores


def in_pieces(text, rng):
    cuts = sorted(rng.sample(range(len(text)), len(text) // 5))
    return [text[start:stop] for start, stop in zip([0, *cuts], [*cuts, None], strict=True)]


class Benchmarks:
    def __init__(self, options):
        self.data, self.options = options.data, options
        self.reranker = Reranker.from_pretrained(
            options.model, task="grounded", device=options.device, dtype=options.dtype
        )
        self.reader = self.reranker.pipeline.reader

    def sources(self, count):
        """One answer to each question."""
        return list({each.group: each for each in self.data.part("ragtruth/qa_test")}.values())[:count]

    def timed(self, work):
        self.reader.forget_contexts()
        began = time.perf_counter()
        return work(), time.perf_counter() - began

    def stream(self):
        rng, same, gaps, times = random.Random(0), [], [], []
        for each in self.sources(self.options.answers):
            [answer], asked = each.candidates, {"context": each.context}
            whole, once = self.timed(lambda: self.reranker.check(each.question, answer, **asked).sentences)  # noqa: B023
            found, streamed = self.timed(
                lambda: list(self.reranker.check_stream(each.question, in_pieces(answer, rng), **asked))  # noqa: B023
            )
            same.append([one.text for one in found] == [one.text for one in whole])
            gaps += [
                abs(one.probability - other.probability) for one, other in zip(found, whole, strict=False)
            ]
            times.append((once, streamed))
        once, streamed = np.sum(times, axis=0)
        rows = [
            ["with the same sentences as `check`", f"{sum(same)}"],
            ["the largest difference in probability", f"{max(gaps):.1e}"],
            ["time, against `check`", f"{streamed / once:.2f} times"],
        ]
        print_table([f"{len(same)} RAGTruth answers, cut at random", ""], rows)

    def latency(self):
        """Held whole, the answer waits for its last word and then for `check`."""
        faithful = [each for each in self.data.part("ragtruth/qa_test") if each.correct]
        each = min(faithful, key=lambda each: abs(len(each.candidates[0].split()) - 200))
        words, pace = each.candidates[0].split(" "), self.options.pace

        def write(_):
            began = time.perf_counter()
            for number, word in enumerate(words):
                time.sleep(max(0, began + number / pace - time.perf_counter()))
                yield f"{word} "

        def first():
            return next(self.reranker.gate_stream(each.question, write, context=each.context, thinking=False))

        _, live = self.timed(first)
        _, checking = self.timed(
            lambda: self.reranker.check(each.question, each.candidates[0], context=each.context)
        )
        held = len(words) / pace + checking
        rows = [["streamed", f"{live:.1f}: {live / held:.2f} of the other"], ["held whole", f"{held:.1f}"]]
        print_table(
            [f"{len(words)} words, at {pace:g} a second", "Seconds to the first cleared sentence"], rows
        )

    def citations(self):
        rows, lines = [], map(json.loads, (WRITTEN / "citations.jsonl").read_bytes().splitlines())
        for number, line in enumerate(lines):
            for each in line["sentences"]:
                answer = f"{each['text']} [{each['cites'] + 1}]"
                job = self.reranker.pipeline.job(
                    Query(question=each["question"], candidates=[answer], context=line["context"]),
                    Terms("single"),
                )
                direction = job.route.direction
                [reading] = finish(self.reader.score([job.plan], direction.vectors))
                sentence = self.reranker.pipeline.decide(
                    verdicts_of(job.case, reading, direction), job.route
                ).sentences[0]
                margin = (
                    reading.nearness[0, each["cites"]] - np.delete(reading.nearness[0], each["cites"]).max()
                )
                found = (sentence.passage, job.case.sources.likeliest(each["text"]))
                is_right = each["cites"] == each["passage"]
                rows.append(
                    (
                        is_right,
                        margin,
                        bool(sentence.citation_supported),
                        *(one == each["passage"] for one in found),
                        number,
                    )
                )
        right, margins, passed, ours, by_words, groups = map(np.array, zip(*rows, strict=True))
        table = [
            [
                "AUROC of the cited passage's lead in nearness",
                bootstrap(auroc, right, margins, groups=groups).shown(".3f"),
            ],
            ["AUROC of `citation_supported`", bootstrap(auroc, right, passed, groups=groups).shown(".3f")],
            ["`passage` is right", share(ours, groups).shown(".1%")],
            ["the same, by shared words", share(by_words, groups).shown(".1%")],
        ]
        print_table([f"{len(rows)} citations, half of them swapped", ""], table)

    def relevance(self):
        """Each faithful answer of the planted set, after its own question and after the next on its passages."""
        pairs, direction = [], self.reranker.direction
        for _, members in groupby(load_examples(WRITTEN / "planted_errors.jsonl"), lambda each: each.group):
            examples = list(members)
            for own, other in zip(examples, [*examples[1:], examples[0]], strict=True):
                pairs += [own, own.model_copy(update={"question": other.question})] * bool(own.correct)
        labelled = label(pairs, "single", None, self.reader.prepare)
        cases = [each.case for each in labelled]
        values = [
            verdicts_of(case, reading.projected(direction.vectors), direction).relevance(0, direction.sorters)
            or 0
            for case, reading in zip(cases, self.reader.read(cases, direction.recipe), strict=True)
        ]
        is_own, groups = np.arange(len(values)) % 2 == 0, np.array([each.group for each in labelled])
        figure = bootstrap(auroc, is_own, np.array(values), groups=groups).shown(".3f")
        print_table([f"{len(values) // 2} answers, twice", "AUROC"], [["`relevance`", figure]])


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--answers", type=int, default=20, help="that are streamed")
    arguments.add_argument("--pace", type=float, default=WORDS_A_SECOND, help="words a second")
    run_chosen(arguments, Benchmarks, ["stream", "latency", "citations", "relevance"])


if __name__ == "__main__":
    main()
