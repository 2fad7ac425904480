"""One rival of gate_speed.py, in a process of its own, which may import another release.

For each line of JSON it prints the seconds taken, its confidence, and its peak memory in gigabytes.
"""

import json
import sys
import time


def ours(name, dtype):
    from grm_rerank import Reranker

    reranker = Reranker.from_pretrained(name, task="grounded", dtype=dtype)

    def check(question, answer, context, sentences):
        pick = reranker.check(question, answer, context=context)
        return 1.0 if pick.reason in ("refusal", "no_claim") else pick.confidence

    return check


def nli(name, dtype):
    """The usual recipe: a sentence is as well backed as its best passage entails it, and the worst one decides."""
    import torch
    from transformers import AutoModelForSequenceClassification, AutoTokenizer

    tokenizer, model = (
        AutoTokenizer.from_pretrained(name),
        AutoModelForSequenceClassification.from_pretrained(name, dtype=dtype),
    )

    @torch.inference_mode()
    def entailed(passage, sentences):
        inputs = tokenizer(
            [passage] * len(sentences), sentences, padding=True, truncation="only_first", return_tensors="pt"
        )
        return model(**inputs).logits.softmax(-1)[:, model.config.label2id["entailment"]]

    return lambda question, answer, context, sentences: float(
        torch.stack([entailed(each, sentences) for each in context]).amax(0).min()
    )


def stages(name, dtype):
    times = [time.perf_counter()]
    import grm_rerank.backends.local.backend
    from grm_rerank import Direction, Reranker
    from grm_rerank.files.storage import shipped_folder
    from grm_rerank.judge.pipeline import Pipeline
    from grm_rerank.read.reader import Reader

    times.append(time.perf_counter())
    reader = Reader(grm_rerank.backends.local.backend.LocalBackend(name, dtype=dtype))
    times.append(time.perf_counter())
    direction = Direction.load(shipped_folder() / name.partition("/")[2] / "factual.safetensors")
    reader.backend.load(direction.layers, head=False)
    times.append(time.perf_counter())
    reader.fingerprint(max(direction.layers))
    times.append(time.perf_counter())
    Reranker(Pipeline(reader, direction, lambda _: direction)).pick(
        "What is frozen water called?", ["steam", "ice", "fog"]
    )
    times.append(time.perf_counter())
    titles = ["imports", "the hub and the tokenizer", "loading and quantising", "the fingerprint", "the pick"]
    return {title: times[at + 1] - times[at] for at, title in enumerate(titles)}


def main() -> None:
    kind, *arguments = sys.argv[1:]
    if kind == "stages":
        return print(json.dumps(stages(*arguments)))
    from machine import megabytes

    check = {"ours": ours, "nli": nli}[kind](*arguments)
    check("Warm?", "It is warm.", ["It is warm."], ["It is warm."])
    print("ready", flush=True)
    for line in sys.stdin:
        began = time.perf_counter()
        confidence = check(**json.loads(line))
        print(json.dumps([time.perf_counter() - began, confidence, megabytes() / 1000]), flush=True)
    return None


if __name__ == "__main__":
    main()
