"""Faster linear layers for a CPU. Every PyTorch operator that is not public is used here and nowhere else."""

import math
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor, nn

from grm_rerank.backends.local.checkpoint import convert
from grm_rerank.backends.local.taps import Stand, dense_mlp

_TOKENS_IN_A_PIECE = 192
_TOKENS_IN_A_PIECE_WITH_AVX2 = 576  # Each call costs more there.
_NUMBERS_IN_THE_CACHE = 2**18
_ROTATED_TOGETHER = 64
# Without VNNI, the kernel adds two products in 16 bits, and would saturate on activations of more than 7.
_LARGEST_ACTIVATION = 63
_LARGEST_WEIGHT = 127
_AFTER_A_SIBLING = ("k_proj", "v_proj", "up_proj")  # These get the same input as the layer that ran before.
# These layers' outputs need not be contiguous. They are multiplied together, and only the product is copied.
_ONLY_MULTIPLIED = ("gate_proj", "up_proj")


def cpu_has_bfloat16() -> bool:
    """Whether the CPU has hardware for bfloat16. Without it, bfloat16 runs at a quarter of float32's speed."""
    return cpu_has_amx() or bool(getattr(torch.cpu, "_is_avx512_bf16_supported", bool)())


def cpu_has_amx() -> bool:
    """Whether the CPU has Intel's matrix units. With AVX-512's bfloat16 alone, int8 is the faster type."""
    return bool(getattr(torch.cpu, "_is_amx_tile_supported", bool)())


def _has(namespace: object, *operators: str) -> bool:
    on_x86 = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability().startswith(
        "AVX"
    )
    return on_x86 and all(hasattr(namespace, operator) for operator in operators)


def _product(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Apply a float32 linear layer in oneDNN, which on AMD's CPUs is up to twice as fast as PyTorch's default."""
    outputs: Tensor = torch.ops.mkldnn._linear_pointwise(inputs, weight, bias, "none", [], "")
    return outputs


class PackedLinear(nn.Module):
    """A float32 linear layer whose weights are laid out for oneDNN once, and not on every call."""

    @staticmethod
    def is_available() -> bool:
        return _has(torch.ops.mkldnn, "_reorder_linear_weight", "_linear_pointwise")

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        self._weight = torch.ops.mkldnn._reorder_linear_weight(linear.weight.detach().float(), 256)
        self.bias = linear.bias

    @property
    def weight(self) -> Tensor:
        """For the few models, Mamba's among them, that reach into a linear layer."""
        weight: Tensor = self._weight.to_dense()
        return weight

    def forward(self, inputs: Tensor) -> Tensor:
        return _product(inputs, self._weight, self.bias)


@cache
def _rotation(size: int) -> Tensor:
    """Give the orthonormal Hadamard matrix of this size, which must be a power of two."""
    signs = torch.ones(1, 1)
    while len(signs) < size:
        signs = torch.kron(torch.tensor([[1.0, 1.0], [1.0, -1.0]]), signs)
    return signs / math.sqrt(size)


def _rotated(rows: Tensor) -> Tensor:
    """Spread each outlier over its neighbouring channels. Rotating both factors leaves their product as it was."""
    size = math.gcd(rows.shape[-1], _ROTATED_TOGETHER)
    return _product(rows.reshape(-1, size), _rotation(size)).view(rows.shape)


def _peaks(rows: Tensor) -> Tensor:
    return torch.maximum(rows.amax(-1, keepdim=True), -rows.amin(-1, keepdim=True)).clamp_(min=1e-12)


class _Factor:
    """A quantised factor of a matrix product: unsigned if it is on the left, and prepacked if on the right."""

    def __init__(self, rows: Tensor, largest: int, *, on_the_left: bool) -> None:
        integers, self.scales = torch.empty(rows.shape, dtype=torch.int8), torch.empty(len(rows), 1)
        step = max(1, _NUMBERS_IN_THE_CACHE // rows.shape[1])
        for own, rounded, scales in zip(
            *(each.split(step) for each in (rows, integers, self.scales)), strict=True
        ):
            rotated = _rotated(own.float())
            rounded.copy_(rotated.div_(torch.div(_peaks(rotated), largest, out=scales)).round_())
        self._zero = largest + 1 if on_the_left else None
        if self._zero is None:
            self._integers = torch.ops.onednn.qlinear_prepack(integers, None)
        else:
            self._integers = integers.view(torch.uint8).add_(self._zero)  # A negative one wraps round.
        self._zeros = torch.zeros(len(rows), dtype=torch.long)

    def rows(self) -> Tensor:
        """Turn the integers back into floats. The rotation is its own inverse."""
        integers = self._integers.to_dense().T if self._zero is None else self._integers.float() - self._zero
        return _rotated(integers * self.scales)

    def times(self, right: "_Factor") -> Tensor:
        theirs = (right._integers, right.scales.flatten(), right._zeros)
        products: Tensor = torch.ops.onednn.qlinear_pointwise(
            self._integers, 1.0, self._zero, *theirs, None, 1.0, 0, torch.float32, "none", [], ""
        )
        return products.mul_(self.scales)


def _keeps_its_layout() -> bool:
    """Whether the weights can go on the right. With only AVX2, oneDNN lays out that factor anew on every call."""
    return torch.backends.cpu.get_cpu_capability() != "AVX2"


class Int8Linear(nn.Module):
    """A linear layer in integers. Each token has its own scale, so its neighbours cannot change its result."""

    @staticmethod
    def is_available() -> bool:
        return PackedLinear.is_available() and _has(torch.ops.onednn, "qlinear_prepack", "qlinear_pointwise")

    def __init__(self, linear: nn.Linear, name: str = "", latest: list[Any] | None = None) -> None:
        """`latest` holds the model's last input and its quantised form, for a sibling layer to reuse."""
        super().__init__()
        self._tokens_first, self._name, self._latest = _keeps_its_layout(), name, latest or [(None, None)]
        self._weight = _Factor(linear.weight.detach(), _LARGEST_WEIGHT, on_the_left=not self._tokens_first)
        self.bias = linear.bias

    @property
    def weight(self) -> Tensor:
        return self._weight.rows()

    def forward(self, inputs: Tensor) -> Tensor:
        given, tokens = self._latest[0]
        if given is not inputs or self._name not in _AFTER_A_SIBLING:
            rows = inputs.reshape(-1, inputs.shape[-1]).contiguous()
            tokens = _Factor(rows, _LARGEST_ACTIVATION, on_the_left=self._tokens_first)
            self._latest[0] = inputs, tokens
        outputs: Tensor = tokens.times(self._weight) if self._tokens_first else self._weight.times(tokens).T
        outputs = outputs if self._name in _ONLY_MULTIPLIED else outputs.contiguous()
        outputs = outputs.view(*inputs.shape[:-1], -1)
        return outputs if self.bias is None else outputs.add_(self.bias)


class WideningLinear(nn.Module):
    """A float32 linear layer whose weights stay in half precision between calls, for a CPU with no kernel of ours."""

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        self._weight, self.bias = linear.weight.detach(), linear.bias

    @property
    def weight(self) -> Tensor:
        return self._weight.float()

    def forward(self, inputs: Tensor) -> Tensor:
        return nn.functional.linear(inputs, self.weight, self.bias)


def _in_pieces(mlp: nn.Module, hidden: Tensor) -> Tensor:
    """Run the MLP in pieces. A long row's activations would outgrow the caches, and be paged in at every layer."""
    most = _TOKENS_IN_A_PIECE if _keeps_its_layout() else _TOKENS_IN_A_PIECE_WITH_AVX2
    count = math.ceil(hidden.shape[-2] / most)
    return torch.cat([mlp(piece) for piece in hidden.tensor_split(count, dim=-2)], dim=-2)


def speed_up(layers: nn.Module, *, int8: bool, generates: bool) -> None:
    """Replace the linear layers in place. A model that `generates` is never widened per call, as that is slow."""
    latest: list[Any] = [(None, None)]
    if int8:
        convert(layers, lambda linear, name: Int8Linear(linear, name, latest))
    elif PackedLinear.is_available():
        convert(layers, lambda linear, _: PackedLinear(linear))
    else:
        convert(
            layers, lambda linear, _: linear.float() if generates else WideningLinear(linear), keeps_them=True
        )
    for layer in layers.children():
        if mlp := dense_mlp(layer):
            layer.mlp = Stand(mlp, partial(_in_pieces, mlp))
