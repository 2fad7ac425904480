"""The time to check RAGTruth answers, against asking the same model about each sentence in plain transformers."""

import time

import torch
from asking import prompts, yes_and_no
from machine import hardware, megabytes, spare_rivals_cudnn
from splits import parser, print_table, reranker_for
from transformers import AutoModelForCausalLM, AutoTokenizer

from grm_rerank import Example


def seconds(judge, warming, examples):
    judge(warming)
    began = time.perf_counter()
    for example in examples:
        judge(example)
    return time.perf_counter() - began


def memory(device):
    if device == "cuda":
        return f"{torch.cuda.max_memory_allocated() / 1e9:.1f} at most, on the GPU"
    return f"{megabytes() / 1000:.1f} at most, and {megabytes(peak=False) / 1000:.1f} at the end"


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--answers", type=int, default=20)
    arguments.add_argument("--alone", action="store_true", help="leave out the rival")
    options = arguments.parse_args()
    # One answer to each question, so that no context is read for free.
    by_source = {each.group: each for each in options.data.part("ragtruth/qa_test")}
    examples = list(by_source.values())[: options.answers]
    warming = Example(question="Warm?", context="It is warm.", candidates=["It is warm."], correct=[0])

    reranker = reranker_for("grounded", options.model, options.device, options.dtype)
    model = reranker.pipeline.reader.model
    ours = seconds(
        lambda each: reranker.check(each.question, each.candidates[0], context=each.context),
        warming,
        examples,
    )
    rows = [["`check`", f"{ours:.3g}", memory(model.device)]]
    if not options.alone:
        reranker = None
        spare_rivals_cudnn()
        tokenizer = AutoTokenizer.from_pretrained(options.model)
        plain = AutoModelForCausalLM.from_pretrained(options.model, dtype=model.number_type).to(model.device)

        @torch.inference_mode()
        def asked(example):
            for tokens in prompts(tokenizer, example):
                logits = plain(
                    torch.tensor([tokens], device=model.device), logits_to_keep=1, use_cache=False
                ).logits
                logits[0, -1, yes_and_no(tokenizer)].tolist()

        theirs = seconds(asked, warming, examples)
        rows.append(["asking about each sentence", f"{theirs:.3g}: {theirs / ours:.1f} times as long", ""])
    print(f"{hardware(torch.device(model.device))}, {model.number_type}\n")
    print_table([f"{len(examples)} answers", "Seconds", "Memory, GB"], rows)


if __name__ == "__main__":
    main()
