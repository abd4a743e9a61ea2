"""Bound the decoded pixels that a process's threads hold at the same time."""

import threading
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager


class DecodeTimeoutError(Exception):
    """No decoder or memory became free within the timeout; another process should take the job."""


class PixelBudget:
    """A weighted semaphore. It is FIFO, so that small images cannot starve a large one."""

    def __init__(self, capacity: int) -> None:
        self._capacity = self._available = capacity
        self._waiters: deque[object] = deque()
        self._changed = threading.Condition()

    @contextmanager
    def reserve(self, pixel_count: int, timeout: float | None) -> Iterator[None]:
        """Hold `pixel_count` pixels, or the whole capacity if that is smaller."""
        pixel_count, ticket = min(pixel_count, self._capacity), object()
        with self._changed:
            self._waiters.append(ticket)
            try:
                if not self._changed.wait_for(
                    lambda: self._waiters[0] is ticket and self._available >= pixel_count, timeout
                ):
                    raise DecodeTimeoutError
                self._available -= pixel_count
            finally:
                self._waiters.remove(ticket)
                self._changed.notify_all()
        try:
            yield
        finally:
            with self._changed:
                self._available += pixel_count
                self._changed.notify_all()
