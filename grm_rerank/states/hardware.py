"""Which device and number type to run on."""

from typing import TypeAlias

import torch

from grm_rerank.errors import InputError, first_line
from grm_rerank.states.kernels import cpu_has_bfloat16

Device: TypeAlias = str | torch.device
Dtype: TypeAlias = str | torch.dtype

_DTYPES = {"float32": torch.float32, "bfloat16": torch.bfloat16, "float16": torch.float16}


def dtype_name(dtype: Dtype) -> str:
    return str(dtype).removeprefix("torch.")


def choose_device(device: Device) -> torch.device:
    if device == "auto":
        device = "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"
    try:
        return torch.empty(0, device=device).device
    except (RuntimeError, AssertionError, TypeError, ImportError) as error:
        raise InputError(f"device {device!r} cannot be used: {first_line(error)}") from None


def choose_dtype(dtype: Dtype, device: torch.device) -> torch.dtype:
    if dtype == "auto":
        return torch.bfloat16 if _has_bfloat16(device) else torch.float32
    if dtype_name(dtype) not in _DTYPES:
        raise InputError(f"dtype must be auto, {', '.join(_DTYPES)}, not {dtype!r}")
    return _DTYPES[dtype_name(dtype)]


def _has_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and cpu_has_bfloat16()


def token_budget(device: torch.device) -> int:
    """Nodes in a row: enough to keep the matrix products busy, and no more, since attention is quadratic."""
    return 2048 if device.type == "cuda" else 384
