"""Process-wide settings for running models. Only entry points call this module."""

import ctypes
import os
import sys

import cv2
from threadpoolctl import threadpool_limits

# By default glibc returns each image's buffers to the kernel, and the next image page-faults them
# in again.
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8
_MALLOC_OPTIONS = {_M_TRIM_THRESHOLD: 2**27, _M_MMAP_THRESHOLD: 2**25, _M_ARENA_MAX: 1}


def configure_process(thread_count: int | None) -> None:
    """Tune the allocator, and limit OpenCV and torch to `thread_count` threads, unless it is None.

    Works before or after torch is imported, and does not import it.
    """
    threadpool_limits(1, "blas")  # numpy's matrices are small here; more threads would only spin
    if sys.platform == "linux":
        for option, value in _MALLOC_OPTIONS.items():
            ctypes.CDLL(None).mallopt(option, value)
    if not thread_count:
        return
    cv2.setNumThreads(thread_count)
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(thread_count)
    else:  # torch reads these on import
        os.environ["OMP_NUM_THREADS"] = os.environ["MKL_NUM_THREADS"] = str(thread_count)
