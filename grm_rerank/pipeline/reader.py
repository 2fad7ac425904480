"""Cases in, readings out: the one door to the model."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
import torch

from grm_rerank.backends.cache import StateCache
from grm_rerank.backends.local.forward import Request, Result, Runner
from grm_rerank.backends.local.hardware import Device, Dtype
from grm_rerank.backends.local.source import Model, open_model
from grm_rerank.backends.local.tree import tree_size
from grm_rerank.direction.fingerprint import FINGERPRINT_TEXTS
from grm_rerank.errors import InputError
from grm_rerank.prompt.case import Case
from grm_rerank.prompt.encoder import Encoder, lettered
from grm_rerank.prompt.recipe import Reading, Recipe
from grm_rerank.records import Array

# A tree's mask is quadratic, and takes a gigabyte at this length.
_LONGEST_TEXT = 16_384
_CASES_PER_SAVE = 16


@dataclass(frozen=True)
class Plan:
    """A case's tokens. Making one can fail for the case's own faults; reading it cannot."""

    answers: list[Request]
    letters: list[Request]
    truncated: bool

    @property
    def requests(self) -> list[Request]:
        return self.answers + self.letters

    @property
    def size(self) -> int:
        """About how many tokens it adds to a pass."""
        return tree_size(sorted(request.tokens for request in self.requests))

    def reading(self, results: Sequence[Result]) -> Reading:
        answers, letters = results[: len(self.answers)], results[len(self.answers) :]
        measures = {}
        if answers and answers[0].logprobs:
            measures["logprob"] = np.array([result.logprobs[0].sum() for result in answers])
            measures["logprob_per_token"] = np.array([result.logprobs[0].mean() for result in answers])
        if letters:
            measures["lettered"] = np.array([result.logprobs[0].sum() for result in letters])
        return Reading(np.array([result.states for result in answers]), measures, self.truncated)


class Reader:
    def __init__(
        self,
        model: Model,
        *,
        device: Device = "auto",
        dtype: Dtype = "auto",
        revision: str | None = None,
        tokenizer: Any = None,
    ) -> None:
        self.source, self.tokenizer = open_model(
            model, device=device, dtype=dtype, revision=revision, tokenizer=tokenizer
        )
        config = self.source.config.get_text_config()
        self.depth = self.source.depth
        self.width: int = config.hidden_size
        self.runner = Runner(self.source)
        window = min(getattr(config, "max_position_embeddings", None) or _LONGEST_TEXT, _LONGEST_TEXT)
        self._encoder = Encoder(self.tokenizer, window)

    def load(self, recipe: Recipe) -> None:
        """Load the weights now, and not at the first question."""
        self.runner.load(recipe.layers, head=recipe.needs_head)

    def plan(self, case: Case, recipe: Recipe) -> Plan:
        context = {"history": case.history, "passages": case.passages}
        answers = self._encoder.encode(case.question, case.texts, **context)
        letters = []
        if "lettered" in recipe.signals:
            letters = self._encoder.encode(*lettered(case.question, case.texts), **context)
        return Plan(
            answers=[
                Request(
                    text.tokens,
                    pooled=tuple(map(text.span, recipe.readouts)),
                    predicted=(text.continuation,) if "logprob" in recipe.signals else (),
                )
                for text in answers
            ],
            letters=[Request(text.tokens, predicted=(text.continuation,)) for text in letters],
            truncated=any(text.truncated for text in answers + letters),
        )

    def on_device(self, vector: Array) -> torch.Tensor:
        return torch.tensor(vector, device=self.source.device)

    def score(self, plans: Sequence[Plan], layers: Sequence[int], vector: torch.Tensor) -> list[Reading]:
        """Readings that are already projected on `vector`."""
        requests = [request for plan in plans for request in plan.requests]
        results = (
            Result(result.states.sum(), result.logprobs)
            for result in self.runner.run(requests, layers, vector)
        )
        return [plan.reading(list(islice(results, len(plan.requests)))) for plan in plans]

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
        cache = StateCache(self.source.digest, self.source.number_type)
        for start in range(0, len(plans), _CASES_PER_SAVE):
            chunk = plans[start : start + _CASES_PER_SAVE]
            results = self._cached(cache, [request for plan in chunk for request in plan.requests], recipe)
            progress(start + len(chunk))
            yield from (plan.reading([results[request] for request in plan.requests]) for plan in chunk)

    def fingerprint(self, layer: int) -> Array:
        texts = [self._encoder.encode(question, [answer])[0] for question, answer in FINGERPRINT_TEXTS]
        results = self.runner.run([Request(text.tokens, (text.span("last"),)) for text in texts], [layer])
        states = np.array([result.states[0, 0] for result in results])
        centred: Array = states - states.mean(axis=0)
        return centred

    def _cached(self, cache: StateCache, requests: list[Request], recipe: Recipe) -> dict[Request, Result]:
        found = {request: cache.get(request, recipe.layers) for request in dict.fromkeys(requests)}
        results = {request: result for request, result in found.items() if result is not None}
        missing = [request for request in found if request not in results]
        for request, result in zip(missing, self.runner.run(missing, recipe.layers), strict=True):
            cache.put(request, recipe.layers, result)
            results[request] = result
        return results
