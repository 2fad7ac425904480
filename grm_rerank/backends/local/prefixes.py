"""The keys and values of contexts that have been read, so that they need not be read again."""

import threading
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from transformers import DynamicCache

from grm_rerank.backends.protocol import Tokens, shared_lengths

# A shorter prefix is quicker to read again, beside other questions, than to give a pass of its own.
SHORTEST_PREFIX = 128


@dataclass(frozen=True, eq=False)
class Prefix:
    """The keys and values of a text's start. It never changes, so a pass can go on using one that was evicted."""

    tokens: Tokens = ()
    depth: int = 0  # the layers that were run
    tensors: dict[int, tuple[Tensor, Tensor]] = field(default_factory=dict)  # keys and values, by layer

    @property
    def size(self) -> int:
        """The bytes that it keeps alive. A prefix cut from a longer one keeps all of that one alive."""
        return sum(tensor.untyped_storage().nbytes() for pair in self.tensors.values() for tensor in pair)

    def first(self, count: int) -> "Prefix":
        """Cut the prefix to its first `count` tokens. That is valid because no token sees a later one."""
        tensors = {layer: (k[..., :count, :], v[..., :count, :]) for layer, (k, v) in self.tensors.items()}
        return Prefix(self.tokens[:count], self.depth, tensors)


class Continuation(DynamicCache):
    """What the model's attention layers see of a prefix. It keeps the first `keep` positions that they use."""

    def __init__(self, prefix: Prefix, keep: int) -> None:
        super().__init__()
        self._prefix, self._keep = prefix, keep
        self.kept: dict[int, tuple[Tensor, Tensor]] = {}

    def get_seq_length(self, layer_idx: int = 0) -> int:
        return len(self._prefix.tokens)

    def update(
        self, key_states: Tensor, value_states: Tensor, layer_idx: int, *_: Any, **__: Any
    ) -> tuple[Tensor, Tensor]:
        keys, values = key_states, value_states
        if self._prefix.tokens:
            past_keys, past_values = self._prefix.tensors[layer_idx]
            keys, values = torch.cat([past_keys, keys], dim=-2), torch.cat([past_values, values], dim=-2)
        if self._keep:
            self.kept[layer_idx] = keys[..., : self._keep, :].clone(), values[..., : self._keep, :].clone()
        return keys, values


class PrefixCache:
    """Holds at most `limit` bytes, and lets the least recently used go first."""

    def __init__(self, limit: float) -> None:
        self._limit = limit
        self._prefixes: list[Prefix] = []  # the most recently used last
        self._stamp: object = None
        self._lock = threading.Lock()

    @property
    def size(self) -> int:
        return sum(prefix.size for prefix in self._prefixes)

    def clear(self) -> None:
        with self._lock:
            self._prefixes = []

    def longest(self, tokens: Tokens, depth: int, stamp: object, shortest: int = SHORTEST_PREFIX) -> Prefix:
        """Give the longest cached start of `tokens`. A new `stamp` means new weights, and empties the cache."""
        with self._lock:
            if stamp != self._stamp:
                self._prefixes, self._stamp = [], stamp
            lengths = {
                prefix: shared_lengths([prefix.tokens, tokens])[1]
                for prefix in self._prefixes
                if prefix.depth >= depth
            }
            best = max(lengths, key=lengths.__getitem__, default=None)
            if best is None or lengths[best] < shortest:
                return Prefix()
            self._prefixes.remove(best)
            self._prefixes.append(best)
            return best.first(lengths[best])

    def put(self, prefix: Prefix) -> None:
        if prefix.size > self._limit:
            return
        with self._lock:
            self._prefixes = [
                held
                for held in self._prefixes
                if held.depth > prefix.depth or held.tokens != prefix.tokens[: len(held.tokens)]
            ] + [prefix]
            excess = self.size - self._limit
            while excess > 0:
                excess -= self._prefixes.pop(0).size
