"""How the pass's time and memory grow with the candidates and the context, on a tiny random model."""

import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor

import torch
from machine import hardware, megabytes
from splits import MODELS, print_table
from transformers import AutoModelForCausalLM, LlamaConfig

from grm_rerank import Example, Query, Reranker, calibrate
from grm_rerank.judge.route import Terms


def measure(candidates, context_tokens):
    shape = {"hidden_size": 256, "intermediate_size": 1024, "num_hidden_layers": 6, "num_attention_heads": 4}
    model = AutoModelForCausalLM.from_config(
        LlamaConfig(vocab_size=49152, max_position_embeddings=8192, **shape)
    ).eval()
    examples = [Example(question=f"{number}?", candidates=["yes", "no"], correct=[0]) for number in range(9)]
    direction = calibrate(model, examples, tokenizer=MODELS["135M"])
    reranker = Reranker.from_pretrained(
        model, tokenizer=MODELS["135M"], direction=direction, context_cache_gb=0
    )
    query = Query(
        question="Which one is it?",
        candidates=[f"{number:03} is the one that it is" for number in range(candidates)],
        context=" word" * context_tokens,
    )
    nodes = reranker.pipeline.job(query, Terms()).plan.size
    with open("/proc/self/clear_refs", "w") as file:  # noqa: PTH123
        file.write("5")  # Resets the peak.
    before, times = megabytes(peak=False), []
    for _ in range(5):
        began = time.perf_counter()
        next(reranker.pick_many([query]))
        times.append(time.perf_counter() - began)
    return [
        str(candidates),
        str(context_tokens),
        str(nodes),
        f"{min(times):.3f}",
        f"{megabytes() - before:.0f}",
    ]


def main() -> None:
    print(hardware(torch.device("cpu")), "\n")
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        rows = list(pool.map(measure, [100, 1000, 8, 8, 1], [0, 0, 500, 5000, 5000]))
    print_table(["Candidates", "Context tokens", "Nodes", "Seconds", "Extra MB at the peak"], rows)


if __name__ == "__main__":
    main()
