"""Sample eight answers with vLLM, score them with the same weights, and keep the best or abstain.

It needs the `vllm` extra.

python examples/vllm_best_of_n.py [MODEL]
"""

import sys

import vllm

from grm_rerank import Reranker


def main() -> None:
    llm = vllm.LLM(sys.argv[1] if len(sys.argv) > 1 else "ibm-granite/granite-3.3-2b-instruct")
    reranker = Reranker.from_pretrained(llm)
    for question in ("What is the capital of France?", "Who won the village chess cup in 1931?"):
        pick = reranker.answer(question, n=8, threshold=0.5)
        print(question, pick.answer if pick else "I don't know.", f"(confidence {pick.confidence:.2f})")


if __name__ == "__main__":  # vLLM starts processes that import this file.
    main()
