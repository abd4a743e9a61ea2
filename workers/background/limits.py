"""Concurrency limits that keep one owner's slow servers from delaying other owners."""

import asyncio
from collections import Counter
from contextlib import suppress


class OwnerLimiter:
    """Counts in-flight requests by owner. Use it only on the background loop.

    An owner may have `per_owner` requests while the total is below `shared`. The rest, up to
    `total`, is reserved for owners that have none in flight.
    """

    def __init__(self, per_owner: int, shared: int, total: int) -> None:
        self._per_owner, self._shared, self._total = per_owner, shared, total
        self._counts = Counter[str]()
        self._released = asyncio.Event()

    def count_free_slots(self) -> int:
        return self._total - self._counts.total()

    def list_saturated_owners(self) -> list[str]:
        limit = self._per_owner if self._counts.total() < self._shared else 1
        return [owner for owner, count in self._counts.items() if count >= limit]

    def acquire(self, owner: str) -> None:
        self._counts[owner] += 1

    def release(self, owner: str) -> None:
        self._counts -= Counter([owner])  # unlike `-=` on one entry, this drops zeros
        self._released.set()

    async def wait_for_release(self, timeout: float) -> None:
        """Return once a slot has been released since the previous call, or after `timeout`."""
        with suppress(TimeoutError):
            await asyncio.wait_for(self._released.wait(), timeout)
        self._released.clear()
