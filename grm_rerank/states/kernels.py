"""Faster linear layers for a CPU. Every PyTorch operator that is not public is used here and nowhere else."""

import torch
from torch import Tensor, nn


def cpu_has_bfloat16() -> bool:
    """Without hardware for it, bfloat16 runs at a quarter of float32's speed."""
    probes = ("_is_avx512_bf16_supported", "_is_amx_tile_supported")
    return any(getattr(torch.cpu, probe, bool)() for probe in probes)


class PackedLinear(nn.Module):
    """A linear layer whose weights are laid out for oneDNN once, and not on every call."""

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        self._weight = torch.ops.mkldnn._reorder_linear_weight(linear.weight.detach(), 256)
        self.bias = linear.bias

    def forward(self, inputs: Tensor) -> Tensor:
        outputs: Tensor = torch.ops.mkldnn._linear_pointwise(inputs, self._weight, self.bias, "none", [], "")
        return outputs


def can_pack() -> bool:
    operators = ("_reorder_linear_weight", "_linear_pointwise")
    return (
        torch.backends.mkldnn.is_available()
        and torch.backends.cpu.get_cpu_capability().startswith("AVX")
        and all(hasattr(torch.ops.mkldnn, operator) for operator in operators)
    )


def pack(layers: nn.Module) -> None:
    """Replace the linear layers in place, one by one, so that the weights are never held twice."""
    for path in [path for path, module in layers.named_modules() if type(module) is nn.Linear]:
        linear = layers.get_submodule(path)
        assert isinstance(linear, nn.Linear)
        layers.set_submodule(path, PackedLinear(linear))
