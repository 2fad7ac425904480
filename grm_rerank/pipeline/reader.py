"""Prepare and read: the one door to a back end."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice

import numpy as np

from grm_rerank.backends.cache import StateCache
from grm_rerank.backends.protocol import Backend, Request, Result, Steps, finish
from grm_rerank.direction.fingerprint import FINGERPRINT_TEXTS
from grm_rerank.errors import InputError
from grm_rerank.prompt.case import Case, prepare
from grm_rerank.prompt.encoder import Encoder
from grm_rerank.prompt.plan import Plan, Reading
from grm_rerank.prompt.recipe import Recipe
from grm_rerank.records import Array, Kind, Query
from grm_rerank.text.keys import Key

_CASES_PER_SAVE = 16


class Reader:
    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        self.model = backend.model
        self._encoder = Encoder(backend.tokenizer, backend.model.window)

    def prepare(self, query: Query, kind: Kind, key: Key = None) -> Case:
        return prepare(query, kind, key, self._encoder.too_long)

    def can_read(self, query: Query) -> bool:
        """Whether every candidate fits the window."""
        with suppress(InputError):
            return not self._encoder.too_long(query.question_text, [sample.text for sample in query.samples])
        return False

    def plan(self, case: Case, recipe: Recipe) -> Plan:
        return Plan.of(case, recipe, self._encoder)

    def score(self, plans: Sequence[Plan], vectors: Mapping[str, Array]) -> Steps[list[Reading]]:
        """Readings that are already projected on one direction's `vectors`."""
        requests = [request for plan in plans for request in plan.requests]
        by_readout = np.concatenate(list(vectors.values()))
        results = iter((yield from self.backend.read(requests, plans[0].recipe.layers, by_readout)))
        return [
            plan.projected_reading(list(islice(results, len(plan.requests))), list(vectors)) for plan in plans
        ]

    def read(
        self, cases: Sequence[Case], recipe: Recipe, progress: Callable[[int], None] = lambda done: None
    ) -> Iterator[Reading]:
        """Whole states, by way of the cache on disk. A case that cannot be read fails before any is."""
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
