"""Device selection, mixed precision and the translation of CUDA errors."""

import ctypes
import logging
import re
import sys
import traceback
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import cache

import torch
from torch import nn

from clonespot.models.registry import ModelError
from clonespot.models.stages import DeviceError, DeviceFull

log = logging.getLogger(__name__)

# The share of GPU memory that a process may cache between batches. Processes share the GPU.
MAX_CACHED_MEMORY_FRACTION = 1 / 8


@cache  # both stages get one device, and a fallback is logged once
def resolve_device(name: str) -> torch.device:
    """Resolve `auto`, `cpu` or `cuda:N`. Raise `ModelError` if the device is absent or unusable.

    `auto` is `cuda:0` if torch can compute on it. Otherwise it is the CPU, with a warning.
    """
    if name == "cpu":
        return torch.device("cpu")
    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    if name == "auto":
        try:
            return resolve_device("cuda:0" if gpus else "cpu")
        except ModelError as error:
            log.warning("using the CPU: %s", error)
            return torch.device("cpu")
    if name not in gpus:
        raise ModelError(
            f"there is no device {name!r}; this machine has {', '.join(['cpu', *gpus])}"
        )
    _check_gpu(torch.device(name))
    return torch.device(name)


def list_usable_gpus() -> list[str]:
    """Return the names of the GPUs that torch can compute on. Log why any other is not."""
    names = []
    for index in range(torch.cuda.device_count()):
        try:
            names.append(str(resolve_device(f"cuda:{index}")))
        except ModelError as error:
            log.warning("skipping a GPU: %s", error)
    return names


def _check_gpu(device: torch.device) -> None:
    """Run a kernel: NVML also lists GPUs whose driver or architecture is too old for torch."""
    with warnings.catch_warnings(record=True) as caught:  # torch names some causes only here
        warnings.simplefilter("always")
        try:
            torch.ones(1, device=device).add_(1).item()
        except (RuntimeError, AssertionError, torch.cuda.DeferredCudaCallError) as error:
            messages = [str(error).strip().partition("\n")[0], *(str(w.message) for w in caught)]
            reason = " ".join(" ".join(messages).split())
            raise ModelError(f"torch {torch.__version__} cannot use {device}: {reason}") from error


def get_device(module: nn.Module) -> torch.device:
    """Return the device of the parameters of `module`."""
    return next(module.parameters()).device


@contextmanager
def inference_context(device: torch.device) -> Iterator[None]:
    """Enter inference mode on `device`.

    CUDA errors become `DeviceFull` or `DeviceError`, which callers catch without importing torch.
    """
    is_gpu = device.type == "cuda"
    try:
        with torch.inference_mode(), torch.cuda.device(device) if is_gpu else nullcontext():
            yield
            if is_gpu:
                _trim_memory_cache(device)
    except RuntimeError as error:
        if re.search("out of memory|ALLOC(ATION)?_FAILED", str(error)):
            traceback.clear_frames(error.__traceback__)  # the frames reference the tensors
            torch.cuda.empty_cache()
            raise DeviceFull(str(error)) from None
        if re.search("CUDA|CUBLAS|CUDNN", str(error), re.IGNORECASE):
            raise DeviceError(str(error)) from error
        raise


def _trim_memory_cache(device: torch.device) -> None:
    total_bytes = torch.cuda.get_device_properties(device).total_memory
    if torch.cuda.memory_reserved() > MAX_CACHED_MEMORY_FRACTION * total_bytes:
        torch.cuda.empty_cache()


def autocast_half(device: torch.device) -> torch.autocast:
    """Autocast to 16 bits where the hardware supports it; emulation is slower than float32.

    Gradients need the range of bfloat16. For inference, float16 stays closer to the CPU's results.
    """
    if device.type == "cuda" and not torch.is_grad_enabled():
        return torch.autocast(device.type, torch.float16)
    if device.type == "cuda":
        is_supported = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        is_supported = torch.cpu._is_avx512_bf16_supported()
    return torch.autocast(device.type, torch.bfloat16, enabled=is_supported)


def release_host_memory() -> None:
    """Return the heap's free pages to the kernel.

    Windows of ever different sizes fragment the heap, which otherwise grows by gigabytes.
    """
    if sys.platform == "linux":
        ctypes.CDLL(None).malloc_trim(0)
