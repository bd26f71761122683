"""Selection of the PyTorch device and precision, and handling of allocation failures."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

import torch

from cade.errors import RunError


def select_device(name: str) -> torch.device:
    """Return the device called `name`, where "auto" prefers CUDA.

    Raises:
        RunError: The device is not available.
    """
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    available_devices = ["cpu", *(f"cuda:{index}" for index in range(torch.cuda.device_count()))]
    if name not in available_devices and f"{name}:0" not in available_devices:
        raise RunError(
            f"device {name} is not available; this machine has {', '.join(available_devices)}"
        )
    return torch.device(name)


def select_precision(name: str, device: torch.device) -> Literal["bf16", "fp32"]:
    """Return the precision `name`, where "auto" is bf16 if `device` supports it natively."""
    if name != "auto":
        use_bf16 = name == "bf16"
    elif device.type == "cuda":
        use_bf16 = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        use_bf16 = bool(torch.cpu.get_capabilities().get("avx512_bf16"))
    return "bf16" if use_bf16 else "fp32"


@contextmanager
def translate_out_of_memory_error(
    device: torch.device, error_type: type[Exception] = RunError
) -> Iterator[None]:
    """Convert PyTorch's allocation failures into an `error_type` that names `device`."""
    try:
        yield
    except RuntimeError as error:
        if isinstance(error, torch.OutOfMemoryError) or "DefaultCPUAllocator" in str(error):
            raise error_type(f"{device} is out of memory; lower --batch") from error
        raise
