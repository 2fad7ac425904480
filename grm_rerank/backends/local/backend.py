"""The local back end: which requests share a pass, and what is kept from one pass for the next."""

import logging
import math
import re
import threading
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np
import torch

from grm_rerank.backends.local.forward import Pass, Piece, joined
from grm_rerank.backends.local.hardware import Device, Dtype, token_budget
from grm_rerank.backends.local.prefixes import SHORTEST_PREFIX, Prefix, PrefixCache
from grm_rerank.backends.local.taps import TappedModel
from grm_rerank.backends.local.tree import (
    longest_exact_tree,
    padded_rows,
    rope_switch,
    takes_a_trees_mask,
    tree_rows,
)
from grm_rerank.backends.local.weights import Model, Use, open_model
from grm_rerank.backends.protocol import ModelFacts, Request, Result, Span, Steps, Tokens
from grm_rerank.errors import InputError, ModelError, first_line
from grm_rerank.records.base import Array
from grm_rerank.records.defaults import CONTEXT_CACHE_GB, MAX_WINDOW

logger = logging.getLogger(__name__)

# Only CUDA has an error of its own for this. Its "illegal memory access" is something else.
_OUT_OF_MEMORY = re.compile(r"out of memory|can't allocate memory|not enough memory", re.IGNORECASE)
_MOST_ROWS_IN_ONE_PASS = 2  # A text that would fill more is read in pieces.


class LocalBackend:
    """Runs a transformers model, which it loads when first needed and as deep as is needed."""

    def __init__(
        self,
        model: Model,
        *,
        device: Device = "auto",
        dtype: Dtype = "auto",
        revision: str | None = None,
        tokenizer: Any = None,
        context_cache_gb: float = CONTEXT_CACHE_GB,
        recorded: str | None = None,
    ) -> None:
        if not (isinstance(context_cache_gb, int | float) and context_cache_gb >= 0):
            raise InputError(f"context_cache_gb must be a number from 0, not {context_cache_gb!r:.40}")
        weights, self.tokenizer = open_model(
            model, device=device, dtype=dtype, revision=revision, tokenizer=tokenizer, use=Use(True, recorded)
        )
        config = weights.config.get_text_config()
        self.model = ModelFacts(
            name=weights.name,
            revision=weights.revision,
            depth=weights.depth,
            width=config.hidden_size,
            window=min(getattr(config, "max_position_embeddings", None) or MAX_WINDOW, MAX_WINDOW),
            number_type=weights.number_type,
            device=weights.device.type,
        )
        self.pass_tokens = token_budget(weights.device)
        self.longest_tree = longest_exact_tree(config)
        self.prefixes = PrefixCache(context_cache_gb * 1e9)
        self.keeps_contexts = context_cache_gb > 0
        self._rope_switch = rope_switch(config)
        self._weights = weights
        self._tapped: TappedModel | None = None
        self._continues_exactly: bool | None = None  # Found out at the first long context.
        self._lock = threading.RLock()  # Two passes at once would only fight for the cores and the memory.

    @property
    def is_published(self) -> bool:
        return self._weights.is_published

    def digest(self) -> str:
        return self._weights.digest

    def forget_contexts(self) -> None:
        self.prefixes.clear()

    def load(self, layers: Sequence[int], *, head: bool) -> TappedModel:
        needed = self.model.depth if head else max(layers)
        with self._lock:
            is_new = False
            if self._tapped is None or self._tapped.loaded < needed or (head and not self._tapped.has_head):
                self._tapped = None  # Frees the shallower model first.
                self._tapped, is_new = self._weights.tapped(needed, head=head), True
            # The config is asked each time, since a caller may switch their model's attention.
            if self.longest_tree and (
                not takes_a_trees_mask(self._tapped.module.config.get_text_config())
                or (is_new and not self._is_exact(max(layers, default=needed), continued=False))
            ):
                logger.info("%s is not exact on a prefix tree; using padded batches", self.model.name)
                self.longest_tree = 0
            return self._tapped

    def read(
        self, requests: Sequence[Request], layers: Sequence[int], vectors: Array | None = None
    ) -> Steps[list[Result]]:
        if not requests:
            return []
        self._weights.check()
        model = self.load(layers, head=any(request.predicted for request in requests))
        on_device = None if vectors is None else torch.tensor(vectors, device=self._weights.device)
        each_pass = Pass(self._weights, model, layers, on_device)
        results: dict[Request, Result] = {}
        kept: dict[Tokens, Prefix] = {}  # The cache may have no room for them.
        for request in requests:
            is_worth_it = request.keep >= SHORTEST_PREFIX or request.keep == len(request.tokens)
            if is_worth_it and request not in results and self._can_continue(request, layers):
                results[request], prefix = yield from self._read_and_keep(each_pass, request)
                kept[prefix.tokens] = prefix
        families: dict[Tokens, list[Request]] = {}
        for request in dict.fromkeys(each for each in requests if each not in results):
            families.setdefault(self._stem(request, layers), []).append(request)
        for stem, family in families.items():
            results |= yield from self._read_family(each_pass, stem, family, kept.get(stem))
        return [results[request] for request in requests]

    def _read_and_keep(self, each_pass: Pass, request: Request) -> Steps[tuple[Result, Prefix]]:
        begun, depth = request.tokens[: request.shared], max(each_pass.layers)
        held = self.prefixes.longest(begun, depth, self._weights.stamp(), shortest=1)
        result, past = yield from self._read_in_pieces(each_pass, request, held)
        self.prefixes.put(prefix := past.first(request.keep))
        return result, prefix

    def _stem(self, request: Request, layers: Sequence[int]) -> Tokens:
        """Give the leading tokens whose keys and values are to be kept, if that is exact and worthwhile."""
        is_kept = request.shared >= SHORTEST_PREFIX and self._can_continue(request, layers)
        return request.tokens[: request.shared] if is_kept else ()

    def _can_continue(self, request: Request, layers: Sequence[int]) -> bool:
        """Whether the request gives the same states when it goes on from cached keys and values."""
        if len(request.tokens) > min(self.longest_tree, self._rope_switch):
            return False
        if self._continues_exactly is None:
            self._continues_exactly = self._is_exact(max(layers, default=self.model.depth), continued=True)
        return self._continues_exactly

    def _read_family(
        self, each_pass: Pass, stem: Tokens, family: list[Request], kept: Prefix | None
    ) -> Steps[dict[Request, Result]]:
        past = held = Prefix()
        long = [
            request
            for request in family
            if len(request.fed) - len(stem) > _MOST_ROWS_IN_ONE_PASS * self.pass_tokens
            and self._can_continue(request, each_pass.layers)
        ]
        if stem:
            head = any(request.predicted for request in family)
            depth = self.model.depth if head else max(each_pass.layers)
            held = kept or self.prefixes.longest(stem, depth, self._weights.stamp())
            past = yield from self._read_ahead(each_pass, stem, held, head=head, whole=head or bool(long))
        results: dict[Request, Result] = {}
        for request in long:
            results[request], _ = yield from self._read_in_pieces(each_pass, request, past)
        pending = self._rows([request for request in family if request not in results], len(stem))
        while pending:
            as_tree, row = pending.pop()
            try:
                found, past = self._run(each_pass, row, as_tree=as_tree, past=past, keep=stem)
                results.update(zip(row, found, strict=True))
            except _OutOfMemoryError:
                if len(row) == 1:
                    raise
                pending += [(as_tree, row[: len(row) // 2]), (as_tree, row[len(row) // 2 :])]
            yield
        if past is not held:
            self.prefixes.put(past)
        return results

    def _read_ahead(
        self, each_pass: Pass, stem: Tokens, past: Prefix, *, head: bool, whole: bool
    ) -> Steps[Prefix]:
        """Read a long stem in pieces. Unless `whole` is set, the last piece is left to be read with the first row."""
        stops = self._cuts(len(past.tokens), len(stem))[1:]
        for stop in stops if whole else stops[:-1]:
            # A pass runs only as deep as what is asked of it, so ask for one token's worth.
            request = Request(stem[:stop], (Span(stop - 1, stop),))
            if head:
                request = Request((*stem[:stop], 0), predicted=(Span(stop, stop + 1),))
            _, past = self._run(each_pass, [request], as_tree=True, past=past, keep=stem[:stop])
            yield
        return past

    def _read_in_pieces(
        self, each_pass: Pass, request: Request, past: Prefix
    ) -> Steps[tuple[Result, Prefix]]:
        summing, results = replace(each_pass, vectors=None, normalises=False), []
        for start, stop in pairwise(self._cuts(len(past.tokens), len(request.fed))):
            piece = Piece.of(request, start, stop)
            [result], past = self._run(
                summing, [piece.request], as_tree=True, past=past, keep=request.fed[:stop]
            )
            results.append((piece, result))
            yield
        return joined(
            request, results, None if each_pass.vectors is None else each_pass.vectors.cpu().numpy()
        ), past

    def _cuts(self, start: int, stop: int) -> list[int]:
        """Give the bounds that cut these tokens into equal pieces, one for each pass."""
        pieces = math.ceil((stop - start) / (1.5 * self.pass_tokens))
        cuts: list[int] = np.linspace(start, stop, pieces + 1, dtype=int).tolist()
        return cuts

    def _rows(self, requests: list[Request], offset: int) -> list[tuple[bool, list[Request]]]:
        """Group the requests into passes, and say of each pass whether it is a tree."""
        groups: dict[tuple[bool, bool], list[tuple[Tokens, Request]]] = {}
        for request in requests:
            fed = request.fed
            sort = (len(fed) <= self.longest_tree, len(fed) > self._rope_switch)
            groups.setdefault(sort, []).append((fed[offset:], request))
        rows = []
        for (as_tree, _), group in groups.items():
            group.sort(key=lambda pair: (0 if as_tree else -len(pair[0]), pair[0]))
            cuts = (tree_rows if as_tree else padded_rows)([text for text, _ in group], self.pass_tokens)
            rows += [(as_tree, [request for _, request in group[cut]]) for cut in cuts]
        return rows

    def _run(
        self, each_pass: Pass, row: Sequence[Request], *, as_tree: bool, past: Prefix, keep: Tokens
    ) -> tuple[list[Result], Prefix]:
        try:
            with self._lock:
                return each_pass.run(row, as_tree=as_tree, past=past, keep=keep)
        except (RuntimeError, IndexError) as error:
            if isinstance(error, torch.OutOfMemoryError) or _OUT_OF_MEMORY.search(str(error)):
                raise _OutOfMemoryError(f"out of memory on a text of {len(row[0].fed):,} tokens") from error
            raise ModelError(f"{self.model.name} failed: {first_line(error)}") from error

    def _is_exact(self, layer: int, *, continued: bool) -> bool:
        """Whether a branch reads the same beside another, or after kept keys and values, as it does alone."""
        length = int(min(6, self.longest_tree))
        row = [Request((1, 2, *range(first, first + length - 2)), (Span(2, length),)) for first in (10, 20)]
        with self._lock:
            probe = Pass(self._weights, self.load([layer], head=False), [layer])
            [plain], _ = self._run(probe, row[1:], as_tree=False, past=Prefix(), keep=())
            try:
                past = probe.run(row[:1], as_tree=True, keep=(1, 2))[1] if continued else None
                (_, branch), _ = probe.run(row, as_tree=True, past=past)
            except (RuntimeError, ValueError, TypeError, LookupError, AttributeError) as error:
                logger.debug("The model refused a 4D mask or a cache: %s", first_line(error))
                return False
        tolerance = 1e-3 if self.model.number_type == "float32" else 0.1
        return bool(np.linalg.norm(branch.states - plain.states) < tolerance)


class _OutOfMemoryError(ModelError):
    """A pass ran out of memory. A smaller row may yet fit."""
