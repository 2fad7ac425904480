"""Our pass beside two others and beside bare matrix products, interleaved, on one model and number type.

Each rival runs in a process of its own, so that its peak memory is its own, and they take turns.
"""

import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor
from functools import cache

import numpy as np
import torch
from machine import hardware, megabytes, spare_rivals_cudnn
from splits import parser, print_table, reranker_for
from transformers import AutoConfig, AutoModel, AutoModelForCausalLM, AutoTokenizer, logging

from grm_rerank import Query
from grm_rerank.backends.local import kernels
from grm_rerank.backends.local.hardware import choose_device, choose_number_type, token_budget
from grm_rerank.backends.protocol import tree_size

PLAIN, PADDED, OURS, INT8 = (
    "one pass per candidate",
    "padded batch, early exit",
    "grm-rerank",
    "grm-rerank, int8",
)
SKIPPABLE = {"plain": PLAIN, "padded": PADDED, "int8": INT8}


def texts(query):
    opening = f"Context: {query.context}\n" if query.context else ""
    return [f"{opening}Question: {query.question}\nAnswer: {candidate}" for candidate in query.candidates]


@cache
def rival(which, name, device, dtype, layer):
    """A function from queries to their states or picks. `layer` is the deepest that we read."""
    if which in (OURS, INT8):
        reranker = reranker_for("factual", name, device, "int8" if which == INT8 else dtype)

        def picks(queries):
            reranker.pipeline.reader.backend.forget_contexts()  # Or a round would find the last one's context.
            return list(reranker.pick_many(queries))

        return picks
    spare_rivals_cudnn()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    tokenizer = AutoTokenizer.from_pretrained(name, padding_side="right")
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    if which == PLAIN:
        model = AutoModelForCausalLM.from_pretrained(name, dtype=dtype).to(device)

        def state(text):
            inputs = tokenizer(text, return_tensors="pt").to(device)
            return (
                model(**inputs, use_cache=False, output_hidden_states=True).hidden_states[layer][0, -1].cpu()
            )

        return lambda queries: [state(text) for query in queries for text in texts(query)]

    model = AutoModel.from_pretrained(name, dtype=dtype, num_hidden_layers=layer).to(device)

    def states(batch):
        inputs = tokenizer(batch, padding=True, return_tensors="pt").to(device)
        hidden = model(**inputs, use_cache=False).last_hidden_state
        return hidden[range(len(batch)), inputs.attention_mask.sum(1) - 1].cpu()

    def batched(queries):
        by_length = sorted((text for query in queries for text in texts(query)), key=len)
        return [states(by_length[start : start + 16]) for start in range(0, len(by_length), 16)]

    return batched


def run(loading, queries):
    """The seconds taken, and the process's peak memory so far."""
    score = rival(*loading)
    began = time.perf_counter()
    with torch.inference_mode():
        score(queries)
    seconds = time.perf_counter() - began
    return seconds, torch.cuda.max_memory_allocated() / 1e6 if loading[2].startswith("cuda") else megabytes()


@cache
def products(name, device, dtype):
    """One layer's linear maps, twice over so that they outgrow the CPU's caches, on the fastest kernel that we have."""
    config = AutoConfig.from_pretrained(name, num_hidden_layers=2, vocab_size=64, pad_token_id=0)
    layers = AutoModel.from_config(config, dtype=dtype).layers.to(device)
    linears = [each for each in layers.modules() if isinstance(each, torch.nn.Linear)]
    packing = (device, dtype) == ("cpu", "float32") and kernels.PackedLinear.is_available()
    rows = token_budget(torch.device(device))
    return rows, [
        (
            kernels.PackedLinear(each) if packing else each,
            each.weight.new_empty(rows, each.in_features).normal_(),
        )
        for each in linears
    ]


def bare_rate(name, device, dtype, layer):
    """Tokens a second, if the layers that we run were nothing but their matrix products."""
    rows, maps = products(name, device, dtype)
    began = time.perf_counter()
    with torch.inference_mode():
        for _ in range(2):
            for linear, inputs in maps:
                outputs = linear(inputs)
        outputs.cpu()
    return rows * 4 / layer / (time.perf_counter() - began)


def workloads(options, tokenizer):
    """For each workload, the queries of each round."""
    arc = [example.query() for example in options.data.arc("Dev")]
    squad = options.data.squad("train")
    passages = " ".join(dict.fromkeys(example.context for example in squad[:99]))
    context = tokenizer.decode(tokenizer.encode(passages, add_special_tokens=False)[:500])
    answers = list(dict.fromkeys(example.candidates[0] for example in squad))[:8]
    long = Query(question=squad[0].question, candidates=answers, context=context)
    rounds, bulk = options.rounds, options.bulk
    return {
        "one ARC question": [[query] for query in arc[: options.singles]],
        "ARC in bulk": [arc[bulk * turn : bulk * (turn + 1)] for turn in range(rounds)],
        "500-token context, 8 answers": [[long]] * options.long_rounds,
    }


def spread(values, style):
    low, high = min(values), max(values)
    return f"{np.median(values):{style}}" + (f" ({low:{style}} to {high:{style}})" if len(values) > 1 else "")


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--singles", type=int, default=20, help="questions asked one at a time")
    arguments.add_argument("--rounds", type=int, default=5, help="of bulk")
    arguments.add_argument("--long-rounds", type=int, default=3)
    arguments.add_argument("--bulk", type=int, default=32, help="questions in a round of bulk")
    arguments.add_argument("--without", nargs="+", choices=SKIPPABLE, default=[], help="rivals to skip")
    options = arguments.parse_args()
    device = choose_device(options.device)
    model = (options.model, str(device), choose_number_type(options.dtype, device))
    direction = reranker_for("factual", *model).direction
    model += (max(direction.layers),)
    skipped = [SKIPPABLE[name] for name in options.without] + [INT8] * (device.type != "cpu")
    names = [name for name in (PLAIN, PADDED, OURS, INT8) if name not in skipped]
    workers = {name: ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) for name in names}
    tokenizer = AutoTokenizer.from_pretrained(options.model)
    print(f"{options.model}, {model[2]}, {hardware(device)}\n")

    def timed(name, queries):
        return workers[name].submit(run, (name, *model), queries).result()

    for name in names:
        timed(name, [Query(question="Warm yet?", candidates=["yes", "no"])])
    bare_rate(*model)
    for title, rounds in workloads(options, tokenizer).items():
        if not rounds:
            continue
        turns = [({name: timed(name, queries) for name in names}, bare_rate(*model)) for queries in rounds]
        seconds = {name: np.array([turn[name][0] for turn, _ in turns]) for name in names}
        given = np.array(
            [
                sum(len(tokenizer.encode(text)) for query in queries for text in texts(query))
                for queries in rounds
            ]
        )
        rows = [
            [
                name,
                spread(seconds[name] / len(rounds[0]), ".3g"),
                spread(seconds[names[0]] / seconds[name], ".2f"),
                f"{given.sum() / seconds[name].sum():.0f}",
                f"{turns[-1][0][name][1]:.0f}",
            ]
            for name in names
        ]
        print_table([title, "Seconds a question", "Times as fast", "Input tokens a second", "Peak MB"], rows)
        nodes = np.array([nodes_in(tokenizer, queries) for queries in rounds])
        limits = np.array([limit for _, limit in turns])
        print(f"Bare matrix products: {spread(limits, '.0f')} tokens a second.")
        if "listed" not in direction.signals:  # `nodes_in` does not count a list.
            print(f"Our tree's nodes go at {spread(nodes / seconds[OURS] / limits, '.0%')} of that.")
        print(flush=True)


def nodes_in(tokenizer, queries):
    newline = tokenizer.encode("\n", add_special_tokens=False)[-1]
    return tree_size(sorted((*tokenizer.encode(text), newline) for query in queries for text in texts(query)))


if __name__ == "__main__":
    main()
