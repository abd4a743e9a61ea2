"""Reports a worker as healthy only while it can process jobs."""

import ctypes
import logging
import multiprocessing
import threading
import time
from contextlib import suppress
from pathlib import Path
from uuid import uuid4

from celery import Celery
from sqlalchemy import Engine
from sqlalchemy.exc import SQLAlchemyError

from clonespot.results import Stage
from clonespot.store import metrics

log = logging.getLogger(__name__)

CHECK_INTERVAL_SECONDS = 1.0
STALE_AFTER_SECONDS = 10


class Pulse:
    """The time of the latest sign of life, shared with forked children and lock-free."""

    poll_interval = CHECK_INTERVAL_SECONDS

    def __init__(self) -> None:
        self._time = multiprocessing.RawValue(ctypes.c_double, float("-inf"))

    def record(self, **_: object) -> None:
        self._time.value = time.monotonic()

    def is_recent(self) -> bool:
        return time.monotonic() - self._time.value < STALE_AFTER_SECONDS

    async def poll(self) -> bool:
        """As a `Poller`, it shows that a background loop is running."""
        self.record()
        return False


class HealthMonitor:
    """Runs in the main process, and maintains two signals.

    - The alive file is fresh unless a restart could help. It stays fresh while Redis is down.
    - The `workers` metric counts the worker only while it can process jobs.
    """

    def __init__(
        self, engine: Engine, celery: Celery, stages: tuple[Stage, ...], alive_file: Path | None
    ) -> None:
        self.child_pulse = Pulse()
        """Recorded by each child that has loaded its models and runs its background loop."""
        self.consumer_pulse = Pulse()
        """Recorded whenever Celery's consumer sends a heartbeat through Redis."""
        self._engine = engine
        self._worker_id, self._stages = str(uuid4()), stages
        self._celery = celery
        self._alive_file = alive_file

    def start(self) -> None:
        threading.Thread(target=self._report_forever, name="health", daemon=True).start()

    def report_health(self) -> str | None:
        """Update both signals, and return the problem if there is one."""
        if not self.child_pulse.is_recent():
            return "no child process has loaded its models and is responding"
        if self.consumer_pulse.is_recent():
            # The sweeper logs a Postgres outage, and exits on a schema mismatch.
            with suppress(SQLAlchemyError), self._engine.begin() as db:
                metrics.record_worker_heartbeat(db, self._worker_id, self._stages)
            return self._touch_alive_file()
        try:
            with self._celery.connection_for_write() as connection:
                connection.connect()
        except Exception as error:
            return self._touch_alive_file() or f"Redis is unavailable ({type(error).__name__})"
        return "Celery's consumer is not running"

    def _touch_alive_file(self) -> str | None:
        try:
            if self._alive_file:
                self._alive_file.touch()
        except OSError as error:
            return f"cannot touch --alive-file: {error}"
        return None

    def _report_forever(self) -> None:
        """Log each problem once it has lasted, so that a normal startup logs none."""
        logged_problem, last_healthy = None, time.monotonic()
        while True:
            if (problem := self.report_health()) is None:
                last_healthy = time.monotonic()
                if logged_problem:
                    log.info("the worker is healthy")
                logged_problem = None
            elif (
                problem != logged_problem and time.monotonic() - last_healthy > STALE_AFTER_SECONDS
            ):
                log.warning("the worker is not healthy: %s", problem)
                logged_problem = problem
            time.sleep(CHECK_INTERVAL_SECONDS)
