"""Choose the device and number type, check that the model fits in memory, and tune passes for the device."""

import logging
import threading
from contextlib import suppress
from pathlib import Path
from typing import TypeAlias

import psutil
import torch

from grm_rerank.backends.local.kernels import Int8Linear, PackedLinear, cpu_has_amx, cpu_has_bfloat16
from grm_rerank.errors import InputError, ModelError, first_line
from grm_rerank.records.defaults import UNQUANTISED

logger = logging.getLogger(__name__)

Device: TypeAlias = str | torch.device
Dtype: TypeAlias = str | torch.dtype

_NUMBER_TYPES = ("float32", "bfloat16", "float16", "int8")
_MEMORY_BESIDE_THE_WEIGHTS = 0.8e9
_FIRST_TORCH_FOR_MPS = "2.8"  # `torch.__version__` compares as a version, and not as a string.


def dtype_name(dtype: Dtype) -> str:
    return str(dtype).removeprefix("torch.")


def choose_device(device: Device) -> torch.device:
    if device == "auto":
        device = "cuda" if torch.cuda.is_available() else "mps" if _has_mps() else "cpu"
    try:
        check_device(torch.device(device))
        return torch.empty(0, device=device).device
    except (RuntimeError, AssertionError, TypeError, ImportError) as error:
        raise InputError(f"device {device!r} cannot be used: {first_line(error)}") from None


def check_device(device: torch.device) -> None:
    if device.type == "mps" and torch.__version__ < _FIRST_TORCH_FOR_MPS:
        raise InputError(
            f"MPS needs torch {_FIRST_TORCH_FOR_MPS}, and this is {torch.__version__}; upgrade it, or use the CPU"
        )


def _has_mps() -> bool:
    if torch.backends.mps.is_available() and torch.__version__ < _FIRST_TORCH_FOR_MPS:
        logger.warning(
            "MPS needs torch %s, and this is %s; using the CPU", _FIRST_TORCH_FOR_MPS, torch.__version__
        )
        return False
    return torch.backends.mps.is_available()


def choose_number_type(
    dtype: Dtype, device: torch.device, *, recorded: str | None = None, may_quantise: bool = False
) -> str:
    """Choose a number type. "auto" is the `recorded` one if the device can run it, or else the fastest sound one."""
    name = dtype_name(dtype)
    has_int8 = device.type == "cpu" and Int8Linear.is_available()
    if name == "auto":
        if recorded in _NUMBER_TYPES and (recorded != "int8" or (has_int8 and may_quantise)):
            return recorded
        if has_int8 and may_quantise and recorded != UNQUANTISED and not cpu_has_amx():
            return "int8"
        if _has_bfloat16(device):
            return "bfloat16"
        return "float16" if device.type == "mps" else "float32"
    if name not in _NUMBER_TYPES:
        raise InputError(f"dtype must be one of auto, {', '.join(_NUMBER_TYPES)}, not {dtype!r}")
    if name == "int8" and device.type != "cpu":
        raise InputError(f"dtype int8 is for a CPU, and the device is {device}")
    if name == "int8" and not has_int8:
        logger.warning("This CPU or this PyTorch has no int8 kernel; using float32")
        return "float32"
    return name


def _has_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        with torch.cuda.device(device):  # PyTorch asks the current one.
            return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    if device.type == "mps":
        return bool(torch.backends.mps.is_macos_or_newer(14, 0))
    return cpu_has_bfloat16()


def check_memory(name: str, weights: float, number_type: str, device: torch.device) -> None:
    """Raise an error where the system would otherwise kill the process. `weights` is the number to be loaded."""
    size = {"int8": 1, "float32": 4 if PackedLinear.is_available() else 2}.get(number_type, 2)
    needed, there = weights * size + _MEMORY_BESIDE_THE_WEIGHTS, _memory()
    if device.type == "cpu" and needed > there:
        smaller = "dtype int8, or a" if size > 1 and Int8Linear.is_available() else "a"
        raise ModelError(
            f"'{name}' needs at least {needed / 1e9:.1f} GB of memory in {number_type}, "
            f"and there are {there / 1e9:.1f}. "
            f"Use {smaller} smaller model, or score inside a vLLM server"
        )


def _memory() -> float:
    """Give the most bytes of memory that this process may have, counting swap and a container's limit."""
    there = float(psutil.virtual_memory().total + psutil.swap_memory().total)
    with suppress(OSError, ValueError):
        return min(there, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return there


def token_budget(device: torch.device) -> int:
    """Give the tokens for one pass: just enough to keep the matrix products busy, since attention is quadratic."""
    return 2048 if device.type == "cuda" else 384


class _WithoutCudnnAttention:
    """Switches off cuDNN's attention, which spends some 400 ms planning each new length. Our lengths seldom repeat.

    PyTorch prefers it on recent GPUs. The setting is process-wide, so the first thread in switches it off, and the
    last one out restores it.
    """

    def __init__(self) -> None:
        self._lock, self._users, self._was_on = threading.Lock(), 0, False

    def __enter__(self) -> None:
        with self._lock:
            if not self._users:
                self._was_on = torch.backends.cuda.cudnn_sdp_enabled()
                torch.backends.cuda.enable_cudnn_sdp(False)
            self._users += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                torch.backends.cuda.enable_cudnn_sdp(self._was_on)


without_cudnn_attention = _WithoutCudnnAttention()
