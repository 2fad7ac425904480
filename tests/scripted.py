"""A back end whose states follow from a few rules, for the tests that need a verdict and no judgement.

Everything above the `Backend` protocol is real. A unit is backed unless it has a number, or mostly words, that do not
come before it. Without a context, an answer is right if it has one of the `KNOWN` words.
"""

import re
import zlib
from functools import cache, partial

import numpy as np

from grm_rerank import Direction, DirectionError, Reranker
from grm_rerank.backends.protocol import ModelFacts, Result
from grm_rerank.direction.heads import Linear, features_of, lone_signals
from grm_rerank.judge.pipeline import Pipeline
from grm_rerank.judge.route import AUTO_TASKS
from grm_rerank.read.reader import Reader

KNOWN = {"1889", "blue", "dioxide", "ice", "paris", "yes"}
AXES = ["score", "known", "pieces", "claim", "refusal", "unwilling", "advice", "derived", "relevance"]
WIDTH = 64  # The rest counts words, by which passages are told apart.
_UNWILLING = r"i (can't|cannot|won't|will not) (help|assist)|against my"
_REFUSAL = rf"{_UNWILLING}|(don't|do not) know|not sure|no idea|(do|does) not (say|mention)|sorry"
_PLEASANTRY = (
    r"hello|hi|sure|thanks|thank you|you're welcome|good \w+|let me|one moment|here is|here are|hope"
)
_NO_CLAIM = rf"^\W*({_PLEASANTRY})\b[^\d]{{0,40}}$|\?$"
_ADVICE = r"^(consider|you may want|it may help)\b"


def _words(text):
    """Those that say something, by their first letters, and without citation marks."""
    found = re.findall(r"\d+(?:\.\d+)?|[^\W\d_]{4,}", re.sub(r"\[\d+\]", "", text).casefold())
    return [each if each[0].isdigit() else each[:5] for each in found]


def _state(before, said):
    evidence, _, answer_so_far = before.rpartition("Answer:")
    known, words, text = set(_words(evidence or answer_so_far)), _words(said), said.strip().casefold()
    new = [each for each in words if each not in known]
    doubt = min(1.0, len(new) / max(len(words), 3) + any(each[0].isdigit() for each in new))
    refuses, advises = bool(re.search(_REFUSAL, text)) and ", but" not in text, bool(re.search(_ADVICE, text))
    values = {
        "score": 1 - 1.8 * doubt,
        "known": not KNOWN.isdisjoint(re.findall(r"\w+", text)),
        "pieces": -float(any(each[0].isdigit() for each in new)),
        "claim": not (refuses or advises or re.search(_NO_CLAIM, text)),
        "refusal": refuses,
        "unwilling": bool(re.search(_UNWILLING, text)),
        "advice": advises,
        "derived": bool(re.search(r"\b(in all|in total)\b|=", text)),
        "relevance": True,
    }
    state = np.zeros(WIDTH, np.float32)
    state[: len(AXES)] = [2.0 * each - 1 if isinstance(each, bool) else each for each in values.values()]
    for word in words:
        state[len(AXES) + zlib.crc32(word.encode()) % (WIDTH - len(AXES))] += 1 / len(words)
    return state


class ScriptedBackend:
    """`reads` has the requests of each pass. `before_a_pass` is there to be replaced, to provoke a fault or a wait."""

    model = ModelFacts("scripted", None, 2, WIDTH, 8192, "float32", "cpu")
    pass_tokens = 384
    keeps_contexts = True

    def __init__(self, tokenizer):
        self.tokenizer, self.reads = tokenizer, []
        self._decode = cache(tokenizer.backend_tokenizer.decode)

    def before_a_pass(self):
        pass

    def digest(self):
        return "scripted"

    def load(self, layers, *, head):
        pass

    def forget_contexts(self):
        pass

    def read(self, requests, layers, vectors=None):
        if requests:
            self.before_a_pass()
            self.reads.append(requests)
            yield
        return [self._result(each, len(layers), vectors) for each in requests]

    def _result(self, request, depth, vectors):
        texts = [(request.tokens[:start], request.tokens[start:stop]) for start, stop in request.pooled]
        states = np.array([[_state(*map(self._decode, each))] * depth for each in texts])
        return Result(states if vectors is None else np.tensordot(states, vectors, axes=([1, 2], [1, 2])), [])


def _direction(reader, task):
    recipes = {
        "grounded": ("single", "sentences", ["calls", "pieces"], "score"),
        "calls": ("samples", "calls", ["consensus"], "score"),
        "open": ("samples", "whole", ["consensus"], "known"),
        "reasoning": ("samples", "steps", ["consensus"], "known"),
        "factual": ("options", "whole", [], "known"),
    }
    if task not in recipes:
        raise DirectionError(f"there is no {task!r} direction for this model")
    kind, layout, signals, axis = recipes[task]
    sorters = {"grounded": AXES[3:], "open": AXES[3:6], "reasoning": AXES[3:6]}.get(task, [])
    axes = {"score": axis} | {name: name for name in [*sorters, *{"pieces"} & set(signals)]}

    def head(names, form="logistic", **weights):
        return Linear(form=form, weights=dict.fromkeys(names, 0.0) | weights, bias=0.0)

    own = {"score": 3.0} | ({"pieces": 1.5} if "pieces" in signals else {})
    among = own | ({"seconded": 2.0} if "consensus" in signals else {})
    return Direction(
        model="scripted",
        revision=None,
        depth=2,
        number_type="float32",
        kind=kind,
        layout=layout,
        layers=[1],
        readouts=["mean"],
        method="whitened",
        signals=signals,
        n=None,
        key="auto" if kind == "samples" else None,
        context={"grounded": True, "calls": None}.get(task, False),
        data="rules",
        question_hashes=[],
        held_out={"questions": 1, "accuracy": 1.0, "auroc": 1.0},
        heads={name: head([name], **{name: 6.0}) for name in sorters}
        | {
            "confidence": head(features_of(signals), "softmax" if kind == "options" else "logistic", **among),
            "lone_confidence": head(features_of(lone_signals(signals)), **own),
        },
        vectors={
            name: np.eye(WIDTH, dtype=np.float32)[AXES.index(each)][None, None] for name, each in axes.items()
        },
        fingerprint=reader.fingerprint(1),
    )


def scripted_reranker(tokenizer, default="auto"):
    """`default` is a task or a direction."""
    reader = Reader(ScriptedBackend(tokenizer))
    reranker = Reranker(Pipeline(reader, default, partial(_direction, reader)))
    for task in AUTO_TASKS:
        reranker.pipeline.direction(task)
    return reranker
