"""Sample eight answers with vLLM and keep the best, or abstain. It needs the `vllm` extra.

python examples/vllm_best_of_n.py [GENERATOR [SCORER]]
"""

import sys

from grm_rerank import Reranker
from grm_rerank.generators import VLLMGenerator


def main() -> None:
    generator = VLLMGenerator(
        sys.argv[1] if len(sys.argv) > 1 else "HuggingFaceTB/SmolLM2-1.7B-Instruct",
        seed=0,
        engine_options={"gpu_memory_utilization": 0.6, "max_model_len": 2048},  # Leaves room for the scorer.
    )
    reranker = Reranker.from_pretrained(*sys.argv[2:3])
    for question in ("What is the capital of France?", "Who won the village chess cup in 1931?"):
        pick = reranker.answer(question, generator, n=8, threshold=0.5)
        print(question, pick.answer if pick else "I don't know.", f"(confidence {pick.confidence:.2f})")


if __name__ == "__main__":  # vLLM starts processes that import this file.
    main()
