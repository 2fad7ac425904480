"""Faster linear layers for a CPU. Every PyTorch operator that is not public is used here and nowhere else."""

import math
from functools import cache, partial

import torch
from scipy.linalg import hadamard
from torch import Tensor, nn

from grm_rerank.backends.local.taps import Stand, dense_mlp
from grm_rerank.backends.local.widening import convert

_TOKENS_IN_A_PIECE = 192
_ROTATED_TOGETHER = 64
# Without VNNI, the kernel adds two products in 16 bits, and would saturate on activations of more than 7.
_LARGEST_ACTIVATION = 63
_LARGEST_WEIGHT = 127


def cpu_has_bfloat16() -> bool:
    """Without hardware for it, bfloat16 runs at a quarter of float32's speed."""
    probes = ("_is_avx512_bf16_supported", "_is_amx_tile_supported")
    return any(getattr(torch.cpu, probe, bool)() for probe in probes)


def _has(namespace: object, *operators: str) -> bool:
    on_x86 = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability().startswith(
        "AVX"
    )
    return on_x86 and all(hasattr(namespace, operator) for operator in operators)


class PackedLinear(nn.Module):
    """A float32 linear layer whose weights are laid out for oneDNN once, and not on every call."""

    @staticmethod
    def is_available() -> bool:
        return _has(torch.ops.mkldnn, "_reorder_linear_weight", "_linear_pointwise")

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        self._weight = torch.ops.mkldnn._reorder_linear_weight(linear.weight.detach(), 256)
        self.bias = linear.bias

    @property
    def weight(self) -> Tensor:
        """For the few models, Mamba's among them, that reach into a linear layer."""
        weight: Tensor = self._weight.to_dense()
        return weight

    def forward(self, inputs: Tensor) -> Tensor:
        outputs: Tensor = torch.ops.mkldnn._linear_pointwise(inputs, self._weight, self.bias, "none", [], "")
        return outputs


@cache
def _rotation(size: int) -> Tensor:
    return torch.from_numpy(hadamard(size) / math.sqrt(size)).float()


def _rotated(rows: Tensor) -> Tensor:
    """Spread each outlier over its neighbouring channels. Rotating both factors leaves their product as it was."""
    size = math.gcd(rows.shape[-1], _ROTATED_TOGETHER)
    return (rows.reshape(-1, size) @ _rotation(size)).view(rows.shape)


def _peaks(rows: Tensor) -> Tensor:
    return torch.maximum(rows.amax(-1, keepdim=True), -rows.amin(-1, keepdim=True)).clamp_(min=1e-12)


class _Factor:
    """Rows of integers, as the product takes them: unsigned on its left, and laid out on its right."""

    def __init__(self, rows: Tensor, largest: int, *, on_the_left: bool) -> None:
        rotated = _rotated(rows)
        self.scales = _peaks(rotated) / largest
        integers = rotated.div_(self.scales).round_()
        self._zero = largest + 1 if on_the_left else None
        if self._zero is None:
            self._integers = torch.ops.onednn.qlinear_prepack(integers.to(torch.int8), None)
        else:
            self._integers = integers.add_(self._zero).to(torch.uint8)

    def rows(self) -> Tensor:
        """The rotation is its own inverse."""
        integers = self._integers.to_dense().T if self._zero is None else self._integers.float() - self._zero
        return _rotated(integers * self.scales)

    def times(self, right: "_Factor") -> Tensor:
        """Yet to be multiplied by this factor's own scales."""
        theirs = (right._integers, right.scales.flatten(), torch.zeros(len(right.scales), dtype=torch.long))
        products: Tensor = torch.ops.onednn.qlinear_pointwise(
            self._integers, 1.0, self._zero, *theirs, None, 1.0, 0, torch.float32, "none", [], ""
        )
        return products


def _keeps_its_layout() -> bool:
    """With only AVX2, oneDNN lays out the right factor anew on every call, so the weights go on the left."""
    return torch.backends.cpu.get_cpu_capability() != "AVX2"


class Int8Linear(nn.Module):
    """A linear layer in integers. Each token has its own scale, so its neighbours cannot change its result."""

    @staticmethod
    def is_available() -> bool:
        return _has(torch.ops.onednn, "qlinear_prepack", "qlinear_pointwise")

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        self._tokens_first = _keeps_its_layout()
        self._weight = _Factor(linear.weight.detach(), _LARGEST_WEIGHT, on_the_left=not self._tokens_first)
        self.bias = linear.bias

    @property
    def weight(self) -> Tensor:
        return self._weight.rows()

    def forward(self, inputs: Tensor) -> Tensor:
        rows = inputs.reshape(-1, inputs.shape[-1])
        tokens = _Factor(rows, _LARGEST_ACTIVATION, on_the_left=self._tokens_first)
        if self._tokens_first:
            outputs = tokens.times(self._weight).mul_(tokens.scales)
        else:
            outputs = self._weight.times(tokens).T.contiguous().mul_(self._weight.scales.T)
        outputs = outputs.view(*inputs.shape[:-1], -1)
        return outputs if self.bias is None else outputs.add_(self.bias)


def _in_pieces(mlp: nn.Module, hidden: Tensor) -> Tensor:
    """A long row's activations would outgrow the caches, and be paged in afresh at every layer."""
    count = math.ceil(hidden.shape[-2] / _TOKENS_IN_A_PIECE)
    return torch.cat([mlp(piece) for piece in hidden.tensor_split(count, dim=-2)], dim=-2)


def speed_up(layers: nn.Module, *, int8: bool) -> None:
    """Replace the linear layers in place."""
    kernel = Int8Linear if int8 else PackedLinear
    if not kernel.is_available():
        convert(layers, lambda linear: linear)
        return
    convert(layers, kernel)
    for layer in layers.children():
        if mlp := dense_mlp(layer):
            layer.mlp = Stand(mlp, partial(_in_pieces, mlp))
