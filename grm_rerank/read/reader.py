"""Open a back end, prepare queries for it, and read them. All reading from a model goes through here."""

import math
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import accumulate, islice, takewhile
from typing import TYPE_CHECKING, Any

import numpy as np

from grm_rerank.backends.cache import StateCache
from grm_rerank.backends.protocol import Backend, Request, Result, Span, Steps, finish
from grm_rerank.backends.vllm.backend import RemoteEngine, VLLMBackend, try_out
from grm_rerank.errors import InputError
from grm_rerank.read.case import Background, Case, prepare
from grm_rerank.read.encoder import Encoder
from grm_rerank.read.plan import Growing, PassageSpans, Plan
from grm_rerank.read.reading import Reading, Recipe
from grm_rerank.read.units import units_of
from grm_rerank.records.base import Array
from grm_rerank.records.defaults import CONTEXT_CACHE_GB, Key
from grm_rerank.records.queries import Kind, Prompt, Query

if TYPE_CHECKING:
    from grm_rerank.backends.local.hardware import Device, Dtype

_CASES_PER_SAVE = 16
_CONTEXTS_REMEMBERED = 32  # A context is remembered as its passages' states, of up to some 10 MB.

_Remembered = tuple[PassageSpans, tuple[int, ...]]  # the passages, and the layers that were read

# Part of file format 1: stored fingerprints are the states of exactly these texts.
FINGERPRINT_TEXTS = (
    ("2 + 2?", "4"),
    ("Is ice hot?", "Yes"),
    ("Capital of Peru?", "Lima"),
    ("Who are you?", "I cannot say."),
)

MIN_SIMILARITY = 0.97


class Reader:
    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        self.model = backend.model
        self._encoder = Encoder(backend.tokenizer, backend.model.window)
        self._fingerprints: dict[int, Array] = {}
        # For thread safety, this is replaced and never changed in place.
        self._passage_states: dict[_Remembered, Array] = {}

    def prepare(self, query: Query, kind: Kind, key: Key = None) -> Case:
        return prepare(query, kind, key, self._encoder.too_long)

    def check(self, prompt: Prompt, *, is_gate: bool) -> None:
        """Raise now the errors that any answer to this prompt would meet."""
        self._encoder.too_long(prompt.question_text.strip(), ["?"])
        if is_gate:
            self._encoder.check_context(Background.of(prompt).sources)

    def count_tokens(self, text: str) -> int:
        return len(self._encoder.token_starts(text))

    def can_read(self, query: Query) -> bool:
        """Whether every candidate fits the window."""
        with suppress(InputError):
            return not self._encoder.too_long(query.question_text, [sample.text for sample in query.samples])
        return False

    def plan(self, case: Case, recipe: Recipe, growing: Growing | None = None) -> Plan:
        return Plan.of(case, recipe, self._encoder, growing)

    def count_within(self, cases: Sequence[Case], recipe: Recipe, tokens: float) -> int:
        """Count how many cases, from the first on, can be read within this many tokens."""
        totals = accumulate(self.plan(case, recipe).size for case in cases)
        return (
            len(cases) if math.isinf(tokens) else len(list(takewhile(lambda total: total <= tokens, totals)))
        )

    def forget_contexts(self) -> None:
        """Drop the cached contexts, so that earlier requests cannot change the next one's rounding."""
        self.backend.forget_contexts()
        self._passage_states = {}

    def score(self, plans: Sequence[Plan], vectors: Mapping[str, Array]) -> Steps[list[Reading]]:
        """Read the plans, and give readings that are already projected on one direction's `vectors`."""
        if any(plan.passages for plan in plans):
            return (yield from self._score_with_passages(plans, vectors))
        requests = [request for plan in plans for request in plan.requests]
        by_readout = np.concatenate(list(vectors.values()))
        results = iter((yield from self.backend.read(requests, plans[0].recipe.layers, by_readout)))
        return [plan.projected_reading(list(islice(results, len(plan.requests))), vectors) for plan in plans]

    def read_ahead(self, case: Case, recipe: Recipe) -> Steps[None]:
        """Read and cache all that precedes the answer, unless it has several parts, which might not all be kept."""
        plan = self.plan(case, recipe, Growing(units_of(case.texts[0], recipe.layout), 0))
        if len(plan.requests) == 1:
            [request] = plan.requests
            opening, last = request.tokens[: request.shared], Span(request.shared - 1, request.shared)
            yield from self._read_whole([(plan, [Request(opening, (last,), (), last.start, len(opening))])])

    def _score_with_passages(
        self, plans: Sequence[Plan], vectors: Mapping[str, Array]
    ) -> Steps[list[Reading]]:
        readings, found = [], (yield from self._read_whole([(plan, plan.requests) for plan in plans]))
        for plan, (results, states) in zip(plans, found, strict=True):
            reading = plan.reading(results, self.model.width)
            if plan.passages and states is not None:
                means = reading.states[:, plan.recipe.readouts.index("mean")]
                reading = replace(reading, nearness=plan.passages.nearness(means, states))
            readings.append(reading.projected(vectors))
        return readings

    def _read_whole(
        self, orders: Sequence[tuple[Plan, list[Request]]]
    ) -> Steps[list[tuple[list[Result], Array | None]]]:
        """Give each plan's results and its passages' states. States not yet remembered come with its first request."""
        layers, known = orders[0][0].recipe.layers, dict(self._passage_states)
        requests: list[Request] = []
        carriers: dict[_Remembered, int] = {}
        for plan, own in orders:
            if plan.passages and (key := (plan.passages, layers)) not in known and key not in carriers:
                carriers[key], first = len(requests), own[0]
                spans = first.pooled + plan.passages.spans
                own = [replace(first, pooled=spans, shared=0, keep=first.keep or first.shared), *own[1:]]
            requests += own
        results = yield from self.backend.read(requests, layers)
        for key, place in carriers.items():
            known[key] = results[place].states[-len(key[0].spans) :].copy()
        used = {(plan.passages, layers): None for plan, _ in orders if plan.passages}
        recent = [each for each in self._passage_states.items() if each[0] not in used]
        self._passage_states = dict([*recent, *((key, known[key]) for key in used)][-_CONTEXTS_REMEMBERED:])
        remaining = iter(results)
        return [
            (list(islice(remaining, len(own))), known[plan.passages, layers] if plan.passages else None)
            for plan, own in orders
        ]

    def read(
        self, cases: Sequence[Case], recipe: Recipe, progress: Callable[[int], None] = lambda done: None
    ) -> Iterator[Reading]:
        """Read whole states through the cache on disk. A case that cannot be read fails before any case is read."""
        plans = []
        for case in cases:
            try:
                plans.append(self.plan(case, recipe))
            except InputError as error:
                raise InputError(f"{case.question!r:.60}: {error}") from None
        cache = StateCache(self.backend.digest(), self.model.number_type)
        for start in range(0, len(plans), _CASES_PER_SAVE):
            chunk = plans[start : start + _CASES_PER_SAVE]
            results = self._cached(cache, [request for plan in chunk for request in plan.requests], recipe)
            progress(start + len(chunk))
            for plan in chunk:
                yield plan.reading([results[request] for request in plan.requests], self.model.width)

    def fingerprint(self, layer: int) -> Array:
        """Give the model's fingerprint at a layer. It is remembered only for weights that nobody can change."""
        if layer not in self._fingerprints or not getattr(self.backend, "is_published", False):
            self._fingerprints[layer] = self._fingerprint(layer)
        return self._fingerprints[layer]

    def _fingerprint(self, layer: int) -> Array:
        texts = [self._encoder.encode(question, [answer])[0] for question, answer in FINGERPRINT_TEXTS]
        requests = [Request(text.tokens, text.spans(["last"])) for text in texts]
        states = np.array([result.states[0, 0] for result in finish(self.backend.read(requests, [layer]))])
        centred: Array = states - states.mean(axis=0)
        return centred

    def _cached(self, cache: StateCache, requests: list[Request], recipe: Recipe) -> dict[Request, Result]:
        found = {request: cache.get(request, recipe.layers) for request in dict.fromkeys(requests)}
        results = {request: result for request, result in found.items() if result is not None}
        missing = [request for request in found if request not in results]
        for request, result in zip(missing, finish(self.backend.read(missing, recipe.layers)), strict=True):
            cache.put(request, recipe.layers, result)
            results[request] = result
        return results


def similarity(first: Array, second: Array) -> float:
    """The cosine of two fingerprints. They are mean-centred, since all states share a large common part."""
    if first.shape != second.shape:
        return 0.0
    return float(np.vdot(first, second) / (np.linalg.norm(first) * np.linalg.norm(second) + 1e-12))


def is_url(model: Any) -> bool:
    return isinstance(model, str) and model.lower().startswith(("http://", "https://"))


def open_backend(
    model: Any,
    *,
    device: "Device" = "auto",
    dtype: "Dtype" = "auto",
    revision: str | None = None,
    tokenizer: Any = None,
    context_cache_gb: float = CONTEXT_CACHE_GB,
    recorded: str | None = None,
) -> Backend:
    """Open the back end for a model. `recorded` is the number type that "auto" means, if we load the weights."""
    model = RemoteEngine(model) if is_url(model) else model
    is_llm = "vllm" in sys.modules and isinstance(model, sys.modules["vllm"].LLM)
    if not (is_llm or isinstance(model, RemoteEngine)):
        from grm_rerank.backends.local.backend import LocalBackend

        return LocalBackend(
            model,
            device=device,
            dtype=dtype,
            revision=revision,
            tokenizer=tokenizer,
            context_cache_gb=context_cache_gb,
            recorded=recorded,
        )
    if (device, dtype, revision, tokenizer) != ("auto", "auto", None, None):
        raise InputError("a vLLM engine has its own device, dtype, revision and tokenizer; leave those out")
    if is_llm:
        from grm_rerank.backends.vllm.offline import OfflineEngine

        model = OfflineEngine(model)
    backend = VLLMBackend(model)
    try_out(backend)
    return backend
