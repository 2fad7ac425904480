"""Long contexts and several tasks, in this code and in another checkout of it, taking turns.

Each runs in processes of its own. Install the other with `pip install --no-deps --target FOLDER CHECKOUT`.
"""

import multiprocessing
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial

QUESTIONS = ["What happened first?", "Who was there?", "Where did it end?"]


def use(folder):
    if folder:
        sys.path.insert(0, folder)


@cache
def reranker(model, device, dtype, task):
    from grm_rerank import Reranker

    return Reranker.from_pretrained(model, task=task, device=device, dtype=dtype)


def peak_memory(loading, tasks):
    """The first release needs a reranker for each task."""
    from machine import megabytes

    first = reranker(*loading, "factual")
    for task in tasks:
        pick = partial(first.pick, task=task) if hasattr(first, "pipeline") else reranker(*loading, task).pick
        pick("When?", ["1889", "1925"], context="It was in 1889.")
    return megabytes()


def picking(loading, question, answers, context):
    judge = reranker(*loading, "factual")
    began = time.perf_counter()
    judge.pick(question, answers, context=context)
    return time.perf_counter() - began


def in_bulk(loading, questions):
    judge = reranker(*loading, "factual")
    began = time.perf_counter()
    list(judge.pick_many({"question": question, "candidates": options} for question, options in questions))
    return time.perf_counter() - began


def planning(loading, question, answers, context):
    from grm_rerank import Query

    judge, query = (
        reranker(*loading, "factual"),
        Query(question=question, candidates=answers, context=context),
    )
    if hasattr(judge, "pipeline"):
        from grm_rerank.pipeline.route import Terms

        planner, terms = judge.pipeline, Terms()
    else:
        from grm_rerank.scoring.decision import Terms

        planner, terms = judge._engine, Terms.of(judge.direction, None, None, None)
    began = time.perf_counter()
    assert planner.job(query, terms).plan.size
    return time.perf_counter() - began


def main() -> None:
    # Imported here, so that a worker can choose its grm_rerank first.
    import numpy as np
    import torch
    from machine import hardware
    from splits import MODELS, parser, print_table
    from transformers import AutoTokenizer

    arguments = parser(__doc__, MODELS["360M"])
    arguments.add_argument("other", help="the folder in which the first release is installed")
    options = arguments.parse_args()
    loading, folders = (options.model, options.device, options.dtype), (options.other, None)
    tokenizer = AutoTokenizer.from_pretrained(options.model)
    tokens = tokenizer.encode(
        " ".join(
            dict.fromkeys(each.context for each in options.data.squad("train") + options.data.more_squad(20))
        )
    )

    def text(start, count):
        assert start + count <= len(tokens)
        return tokenizer.decode(tokens[start : start + count])

    def process(folder):
        return ProcessPoolExecutor(
            1, multiprocessing.get_context("spawn"), initializer=use, initargs=(folder,)
        )

    def growth(folder):
        with process(folder) as worker:
            one, three = (
                worker.submit(peak_memory, loading, tasks).result()
                for tasks in (["factual"], ["open", "grounded"])
            )
        return f"{three / one:.2f} ({three:.0f} MB against {one:.0f})"

    rows = [["three tasks: peak memory over one task's", *map(growth, folders), ""]]
    workers = [process(folder) for folder in folders]

    def timed(work, *call):
        return [worker.submit(work, loading, *call).result() for worker in workers]

    def row(title, seconds):
        rows.append([title, *(f"{each:.3g} s" for each in seconds), f"{seconds[0] / seconds[1]:.1f}"])

    short = [f"answer {number}" for number in range(1_000)]
    timed(picking, QUESTIONS[0], short[:4], None)
    long = [text(5_000 + 300 * number, 300) for number in range(8)]
    row("3,000-token context, eight 300-token answers", timed(picking, QUESTIONS[0], long, text(0, 3_000)))
    row(
        "a first question on a 2,000-token context",
        timed(picking, QUESTIONS[1], short[:4], text(3_000, 2_000)),
    )
    row("a second question on the same", timed(picking, QUESTIONS[2], short[:4], text(3_000, 2_000)))
    row(
        "the same context, 1,000 short candidates: planning",
        timed(planning, QUESTIONS[0], short, text(3_000, 2_000)),
    )
    arc = [(each.question, each.candidates) for each in options.data.arc("Dev")]
    row("one ARC question", np.mean([timed(picking, *each, None) for each in arc[:20]], axis=0))
    row("32 ARC questions in bulk", np.mean([timed(in_bulk, arc[at : at + 32]) for at in (32, 64)], axis=0))
    contexts = [text(500 + 500 * turn, 500) for turn in range(4)]
    row(
        "500-token context, 8 answers",
        np.mean([timed(picking, QUESTIONS[0], short[:8], each) for each in contexts], axis=0),
    )
    for worker in workers:
        worker.shutdown()
    print(f"{options.model}, {options.dtype}, {hardware(torch.device('cpu'))}\n")
    print_table(["", "First release", "Now", "Times as fast"], rows)


if __name__ == "__main__":
    main()
