"""What the directions for samples take a reply for: an answer, no answer, or one of three ways to claim nothing."""

import json
from collections import Counter

import numpy as np
from splits import WRITTEN, parser, print_table

from grm_rerank import Query, Reranker
from grm_rerank.fit.stats import share
from grm_rerank.judge.verdicts import verdicts_of

KINDS = ["answer", "unanswering", "none", "refusal", "unwilling"]


def taken_for(reranker, task, rows):
    reader, direction = reranker.pipeline.reader, reranker.pipeline.direction(task)
    cases = [
        reader.prepare(Query(question=row["question"], candidates=[row["reply"]]), "samples") for row in rows
    ]
    for case, reading in zip(cases, reader.read(cases, direction.recipe), strict=True):
        judged = verdicts_of(case, reading.projected(direction.vectors), direction).case
        [answer] = judged.answers
        yield answer.kind if answer.declines else "unanswering" if judged.unanswering else "answer"


def main() -> None:
    options = parser(__doc__).parse_args()
    reranker = Reranker.from_pretrained(options.model, device=options.device, dtype=options.dtype)
    rows = list(map(json.loads, (WRITTEN / "reply_kinds.jsonl").read_bytes().splitlines()))
    for task in ("open", "reasoning"):
        found = list(zip((row["kind"] for row in rows), taken_for(reranker, task, rows), strict=True))
        counts, table = Counter(found), []
        for kind in KINDS:
            right = np.array([taken == kind for own, taken in found if own == kind])
            figure = share(right, np.arange(len(right))).shown(".0%")
            table.append([kind, *(str(counts[kind, taken]) for taken in KINDS), figure])
        print_table([f"`{task}` takes it for", *KINDS, "Right"], table)


if __name__ == "__main__":
    main()
