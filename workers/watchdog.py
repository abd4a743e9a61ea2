"""Ends a task that exceeds the frame timeout or the shutdown grace period."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import NoReturn

from sqlalchemy import Engine

from clonespot.results import Failure
from clonespot.store import database, lifecycle

log = logging.getLogger(__name__)

# After SIGTERM, a task that runs longer than this has its leases released.
SHUTDOWN_GRACE_SECONDS = 8
CHECK_INTERVAL_SECONDS = 0.5


class TaskWatchdog:
    """Aborts through `exit_process`: only an exit interrupts C code or clears a CUDA error.

    Celery then starts a replacement process.
    """

    def __init__(
        self,
        engine: Engine,
        frame_timeout: float,
        is_stopping: Callable[[], bool],
        exit_process: Callable[[int], NoReturn],
    ) -> None:
        self._engine = engine
        self._frame_timeout = frame_timeout
        self._is_stopping = is_stopping
        self._exit_process = exit_process
        self._task_id: str | None = None
        self._is_timeout_armed = False
        self._last_progress = 0.0
        threading.Thread(target=self._watch_forever, name="watchdog", daemon=True).start()

    @contextmanager
    def watch_task(self, task_id: str) -> Iterator[None]:
        self._task_id = task_id
        try:
            yield
        finally:
            self._task_id = None

    @contextmanager
    def arm_timeout(self) -> Iterator[None]:
        """Enforce the timeout within the block only, so that waiting for Postgres is excluded."""
        self.record_progress()
        self._is_timeout_armed = True
        try:
            yield
        finally:
            self._is_timeout_armed = False

    def record_progress(self) -> None:
        """Restart the timeout, which applies to each frame of a chunk separately."""
        self._last_progress = time.monotonic()

    def report_crash_and_exit(self, task_id: str, failure: Failure) -> NoReturn:
        report_crash(self._engine, task_id, failure)
        self._exit_process(1)

    def _watch_forever(self) -> None:
        last_seen_running = time.monotonic()
        while True:
            time.sleep(CHECK_INTERVAL_SECONDS)
            now = time.monotonic()
            if not self._is_stopping():
                last_seen_running = now
            if (task_id := self._task_id) is None:
                continue
            if self._is_timeout_armed and now - self._last_progress > self._frame_timeout:
                message = f"analyzing the file took more than {self._frame_timeout:g} s"
                self.report_crash_and_exit(task_id, Failure(code="timed_out", message=message))
            if now - last_seen_running > SHUTDOWN_GRACE_SECONDS:
                with suppress(Exception), self._engine.begin() as db:
                    lifecycle.release_leases(db, task_id)
                self._exit_process(0)


def report_crash(engine: Engine, task_id: str, failure: Failure) -> None:
    """Count `failure` against the jobs of `task_id`.

    If Postgres is unavailable, their leases expire and the sweeper requeues them.
    """
    try:
        with engine.begin() as db:
            for job_id in lifecycle.record_crash(db, task_id, failure):
                log.warning("%s", failure.message, extra={"job_id": job_id})
    except Exception as error:
        log.warning("cannot report a crash: %s", database.describe_error(error))
