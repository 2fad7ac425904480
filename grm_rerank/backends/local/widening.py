"""Half-precision linear weights -> float32, one layer at a time, so that a model is never held twice."""

import ctypes
import mmap
import sys
from collections import Counter
from collections.abc import Callable
from pathlib import Path

import torch
from safetensors import safe_open
from torch import Tensor, nn

from grm_rerank.backends.local.taps import is_plain

_HALVES = {"BF16": torch.bfloat16, "F16": torch.float16}


def stored_half(folder: Path) -> torch.dtype | None:
    """The half-precision type of all its matrices, if they have one. A config may say otherwise than the files."""
    types = set()
    for path in folder.glob("model*.safetensors"):
        with safe_open(path, framework="pt") as file:
            tensors = map(file.get_slice, file.keys())
            types |= {each.get_dtype() for each in tensors if len(each.get_shape()) == 2}
    return _HALVES.get(types.pop()) if len(types) == 1 else None


def plain_linears(layers: nn.Module) -> list[str]:
    """Their paths. A quantiser may leave a linear layer its class, and give it another `forward`."""
    return [path for path, module in layers.named_modules() if type(module) is nn.Linear and is_plain(module)]


def leave_as_stored(layers: nn.Module, dtype: torch.dtype) -> None:
    """For a model that has no weights yet. transformers then only maps these from their file."""
    for path in plain_linears(layers):
        weight = layers.get_parameter(f"{path}.weight")
        weight.data = weight.data.to(dtype)


def convert(
    layers: nn.Module, kernel: Callable[[nn.Linear, str], nn.Module], *, keeps_them: bool = False
) -> None:
    """Replace each linear layer with `kernel(linear, its name)`. Unless that `keeps_them`, its weights are let go."""
    users = Counter(each.data_ptr() for _, each in layers.named_parameters(remove_duplicate=False))
    for path in plain_linears(layers):
        linear = layers.get_submodule(path)
        assert isinstance(linear, nn.Linear)
        stored = linear.weight.detach()
        layers.set_submodule(path, kernel(linear, path.rpartition(".")[2]))
        if not keeps_them and stored.dtype != torch.float32 and users[stored.data_ptr()] == 1:
            _give_back(stored)
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)  # The float32 copies leave holes in glibc's heap, of up to a gigabyte in all.


def _give_back(weight: Tensor) -> None:
    """Its pages of a mapped file would stay resident until the file's last tensor had gone."""
    if sys.platform != "linux" or not weight.is_contiguous():
        return
    start = weight.data_ptr() + -weight.data_ptr() % mmap.PAGESIZE
    length = (weight.data_ptr() + weight.nbytes - start) // mmap.PAGESIZE * mmap.PAGESIZE
    if length > 0:
        ctypes.CDLL(None).madvise(ctypes.c_void_p(start), ctypes.c_size_t(length), mmap.MADV_DONTNEED)
