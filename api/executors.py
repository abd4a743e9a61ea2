"""Thread pools for blocking calls to Postgres and the storage, with timeouts."""

import asyncio
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, Concatenate

from sqlalchemy import Connection

from clonespot.api.errors import unavailable_error
from clonespot.store import database

DATABASE_THREADS = 8
STORAGE_THREADS = 32
TIMEOUT_SECONDS = 1.5


class TimeoutExecutor:
    """Runs blocking calls on threads, and raises 503 when the backend `name` hangs."""

    def __init__(self, name: str, thread_count: int) -> None:
        self._name = name
        self._pool = ThreadPoolExecutor(thread_count, name)
        self._last_completed_at = 0.0
        self.in_flight_count = 0

    async def call[T](self, function: Callable[[], T], extra_seconds: float = 0) -> T:
        """Run `function` with a timeout of `TIMEOUT_SECONDS + extra_seconds`.

        A call that timed out may still take effect. While the call is queued, each completed call
        restarts its timeout, so a burst is not mistaken for an outage.
        """
        submitted_at = time.monotonic()
        timeout_start: float | None = None

        def run() -> T:
            nonlocal timeout_start
            timeout_start = max(submitted_at, self._last_completed_at)
            result = function()
            self._last_completed_at = time.monotonic()
            return result

        future = asyncio.wrap_future(self._pool.submit(run))
        self.in_flight_count += 1
        try:
            while not future.done():
                start = timeout_start or max(submitted_at, self._last_completed_at)
                remaining_seconds = start + TIMEOUT_SECONDS + extra_seconds - time.monotonic()
                if remaining_seconds <= 0:
                    future.cancel()
                    raise unavailable_error(self._name)
                await asyncio.wait([future], timeout=remaining_seconds)
        finally:
            self.in_flight_count -= 1
        return future.result()


class DatabaseExecutor(TimeoutExecutor):
    """Calls functions whose first parameter is a connection."""

    def __init__(self, database_url: str) -> None:
        super().__init__("database", DATABASE_THREADS)
        self._engine = database.create_engine(
            database_url, DATABASE_THREADS, isolation_level="AUTOCOMMIT", pool_use_lifo=True
        )

    async def run[**P, T](
        self, function: Callable[Concatenate[Connection, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Run `function` in autocommit mode, which saves the BEGIN and COMMIT round trips."""
        return await self.call(partial(self._invoke, "AUTOCOMMIT", function, *args, **kwargs))

    async def run_in_transaction[**P, T](
        self, function: Callable[Concatenate[Connection, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        return await self.call(partial(self._invoke, "READ COMMITTED", function, *args, **kwargs))

    def reset_pool(self) -> None:
        """Close pooled connections after an outage, so that no request gets a dead one."""
        self._engine.dispose()

    def _invoke[T](
        self, isolation_level: str, function: Callable[..., T], *args: Any, **kwargs: Any
    ) -> T:
        with self._engine.connect() as db:
            if isolation_level != "AUTOCOMMIT":
                db.execution_options(isolation_level=isolation_level)
            result = function(db, *args, **kwargs)
            db.commit()
            return result
