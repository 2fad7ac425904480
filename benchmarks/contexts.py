"""Long contexts, contexts that are asked about again, and several tasks in one process."""

import time

import torch
from machine import hardware, megabytes
from splits import MODELS, parser, print_table

from grm_rerank import Query, Reranker
from grm_rerank.judge.route import Terms


def seconds(work, *arguments, **options):
    began = time.perf_counter()
    work(*arguments, **options)
    return f"{time.perf_counter() - began:.3g} s"


def main() -> None:
    options = parser(__doc__, MODELS["360M"]).parse_args()
    reranker = Reranker.from_pretrained(
        options.model, task="factual", device=options.device, dtype=options.dtype
    )
    peaks = []
    for task in ("factual", "open", "grounded"):
        reranker.pick("When?", ["1889", "1925"], context="It was in 1889.", task=task)
        peaks.append(megabytes())

    tokenizer = reranker.pipeline.reader.backend.tokenizer
    contexts = dict.fromkeys(
        each.context for each in options.data.squad("train") + options.data.more_squad(20)
    )
    tokens = tokenizer.encode(" ".join(contexts))

    def text(start, count):
        assert start + count <= len(tokens)
        return tokenizer.decode(tokens[start : start + count])

    def picking(question, answers, context):
        return seconds(reranker.pick, question, answers, context=context)

    short, again = [f"answer {number}" for number in range(1_000)], text(3_000, 2_000)
    long = [text(5_000 + 300 * number, 300) for number in range(8)]
    many = Query(question="What happened first?", candidates=short, context=again)
    rows = [
        ["peak memory with one task, and with three", f"{peaks[0]:,.0f} MB, {peaks[-1]:,.0f} MB"],
        ["3,000-token context, eight 300-token answers", picking(many.question, long, text(0, 3_000))],
        ["a first question on a 2,000-token context", picking("Who was there?", short[:4], again)],
        ["a second question on it", picking("Where did it end?", short[:4], again)],
        ["the same context, 1,000 short candidates: planning", seconds(reranker.pipeline.job, many, Terms())],
    ]
    model = reranker.pipeline.reader.model
    print(f"{options.model}, {model.number_type}, {hardware(torch.device(model.device))}\n")
    print_table(["", "Measured"], rows)


if __name__ == "__main__":
    main()
