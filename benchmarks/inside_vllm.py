"""What scoring inside vLLM costs: two engines, one without our plugin, take turns at the same best-of-8s."""

import multiprocessing
import os
import time
from pathlib import Path

import numpy as np
from machine import megabytes
from splits import parser, print_table

SAMPLES, TOKENS = 8, 64


def work(pipe, options, plugins):
    os.environ |= {"VLLM_PLUGINS": plugins, "VLLM_ENABLE_V1_MULTIPROCESSING": "0"}
    import vllm

    from grm_rerank import Reranker

    llm = vllm.LLM(
        options.model,
        dtype=options.dtype,
        max_model_len=1024,
        max_num_seqs=16,
        kv_cache_memory_bytes=2**30,
        enforce_eager=options.eager,
    )
    Path("/proc/self/clear_refs").write_text("5")  # Forgets the peak of loading.
    reranker = Reranker.from_pretrained(llm) if plugins else None
    sampling = vllm.SamplingParams(n=SAMPLES, max_tokens=TOKENS, ignore_eos=True, temperature=0.7, seed=0)
    for question in iter(pipe.recv, None):
        start = time.perf_counter()
        [reply] = llm.chat([{"role": "user", "content": question}], sampling, use_tqdm=False)
        texts, sampled = [output.text for output in reply.outputs], time.perf_counter()
        if reranker:
            reranker.answer(question, lambda *_, texts=texts: texts, n=SAMPLES)
        pipe.send((texts, sampled - start, time.perf_counter() - sampled, megabytes()))


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--questions", type=int, default=8)
    arguments.add_argument("--eager", action="store_true")
    options = arguments.parse_args()
    questions = [each.question for each in options.data.trivia()[: options.questions + 1]]
    spawning, pipes, runs = multiprocessing.get_context("spawn"), [], []
    for plugins in ("", "grm_rerank"):
        ours, theirs = spawning.Pipe()
        spawning.Process(target=work, args=(theirs, options, plugins)).start()
        theirs.close()
        ours.send(questions[0])  # A warm-up, which also keeps the two from loading at once.
        ours.recv()
        pipes.append(ours)
    for question in questions[1:]:
        runs.append([pipe.send(question) or pipe.recv() for pipe in pipes])
    for pipe in pipes:
        pipe.send(None)

    plain, extended = np.array([[figures for _, *figures in run] for run in runs]).transpose(1, 2, 0)
    rates = [SAMPLES * TOKENS / np.mean(each[0]) for each in (plain, extended)]
    added = extended[1] / extended[0]
    rows = [
        ["the same text", f"{sum(first[0] == second[0] for first, second in runs)} of {len(runs)}"],
        [
            "tokens a second, without and with",
            f"{rates[0]:.1f}, {rates[1]:.1f} ({rates[1] / rates[0] - 1:+.1%})",
        ],
        ["seconds to sample, and to score", f"{extended[0].mean():.2f}, {extended[1].mean():.2f}"],
        [
            "time added",
            f"{extended[1].sum() / extended[0].sum():.1%} ({added.min():.1%} to {added.max():.1%})",
        ],
        ["peak memory added, MB", f"{extended[2, -1] - plain[2, -1]:.0f}"],
    ]
    print_table([options.model, ""], rows)


if __name__ == "__main__":
    main()
