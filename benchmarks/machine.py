"""What the benchmarks say about the hardware and about memory. Memory is read as Linux reports it."""

import platform
import re
from pathlib import Path

import torch


def hardware(device: torch.device) -> str:
    if device.type == "cuda":
        return f"{torch.cuda.get_device_name(device)}, torch {torch.__version__}"
    info = Path("/proc/cpuinfo")
    name = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    instructions = torch.backends.cpu.get_cpu_capability()
    processor = name[1] if name else platform.processor()
    return f"{processor}, {instructions}, {torch.get_num_threads()} threads, torch {torch.__version__}"


def megabytes(process: int | str = "self", *, peak: bool = True) -> float:
    status = Path(f"/proc/{process}/status").read_text()
    return int(re.search(rf"{'VmHWM' if peak else 'VmRSS'}:\s*(\d+)", status)[1]) / 1000


def spare_rivals_cudnn() -> None:
    """Our back end avoids its attention, which plans anew for each length of text. So should what we compare with."""
    torch.backends.cuda.enable_cudnn_sdp(False)
