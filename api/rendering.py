"""Fair scheduling of image decoding and encoding, in bounded memory."""

import asyncio
import ctypes
import logging
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from weakref import WeakValueDictionary

import cv2
import pyvips
from starlette.requests import ClientDisconnect, Request

from clonespot.media.viewing.pyramid import RenderCache, is_large

STANDARD_THREADS = 2
LARGE_THREADS = 1  # each may hold a mask of 250 MB
MMAP_THRESHOLD_BYTES = 4 * 2**20
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def configure_rendering() -> None:
    """Apply the process-wide settings that bound the renderer's memory and CPU use."""
    pyvips.cache_set_max(0)  # the operation cache would retain decoders and their buffers
    logging.getLogger("pyvips").setLevel(logging.ERROR)
    cv2.setNumThreads(1)  # otherwise one owner's render could occupy every core
    if sys.platform == "linux":
        # glibc raises its thresholds adaptively, and then retains freed images in each thread.
        for option in (_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD):
            ctypes.CDLL(None).mallopt(option, MMAP_THRESHOLD_BYTES)


class _Lane:
    """A thread pool that serves owners round-robin, one call per owner at a time."""

    def __init__(self, name: str, thread_count: int) -> None:
        self._executor = ThreadPoolExecutor(thread_count, name)
        self._threads = asyncio.Semaphore(thread_count)
        self._owner_locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    async def run[T](self, request: Request, function: Callable[[], T]) -> T:
        owner_lock = self._owner_locks.setdefault(request.auth.owner, asyncio.Lock())
        async with owner_lock, self._threads:
            if await request.is_disconnected():
                raise ClientDisconnect
            return await asyncio.wrap_future(self._executor.submit(function))


class Renderer:
    """Large frames have their own lane, so they never delay an ordinary one."""

    def __init__(self) -> None:
        self.cache = RenderCache()
        self._standard_lane = _Lane("render", STANDARD_THREADS)
        self._large_lane = _Lane("render-large", LARGE_THREADS)

    async def run[T](
        self, request: Request, frame_size: tuple[int, int], function: Callable[[], T]
    ) -> T:
        """Call `function` on a thread, unless the client disconnects while it is queued."""
        lane = self._large_lane if is_large(frame_size) else self._standard_lane
        return await lane.run(request, function)
