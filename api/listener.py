"""Notifies long-polls when their job finishes. They all share one connection.

LISTEN is session state, so behind a connection pooler one query polls all subscribed jobs instead.
"""

import asyncio
import select
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from uuid import UUID

import psycopg2
from sqlalchemy import Connection, Engine
from sqlalchemy.exc import DBAPIError

from clonespot.store.database import CONNECTION_ERRORS, is_behind_pooler
from clonespot.store.jobs import filter_finished_jobs
from clonespot.store.lifecycle import COMPLETION_CHANNEL

RECONNECT_SECONDS = 0.5
POLL_INTERVAL_SECONDS = 0.1


class JobCompletionListener:
    def __init__(self, engine: Engine, on_disconnect: Callable[[], None]) -> None:
        self._engine, self._on_disconnect = engine, on_disconnect
        self._events_by_job: dict[str, set[asyncio.Event]] = defaultdict(set)
        self.is_closed = False

    def start(self) -> None:
        loop = asyncio.get_running_loop()
        threading.Thread(target=self._listen_forever, args=(loop,), daemon=True).start()

    def close(self) -> None:
        """Make every long-poll return immediately."""
        self.is_closed = True
        self._set_events(None)

    @contextmanager
    def subscribe(self, job_id: UUID) -> Iterator[asyncio.Event]:
        """Yield an event that is set whenever the job may have finished."""
        key, event = str(job_id), asyncio.Event()
        self._events_by_job[key].add(event)
        try:
            yield event
        finally:
            self._events_by_job[key].discard(event)
            if not self._events_by_job[key]:
                del self._events_by_job[key]

    def _set_events(self, job_ids: list[str] | None) -> None:
        """Set the events of `job_ids`, or of all jobs if it is None."""
        for job_id in self._events_by_job if job_ids is None else job_ids:
            for event in self._events_by_job.get(job_id, ()):
                event.set()

    def _listen_forever(self, loop: asyncio.AbstractEventLoop) -> None:
        while not self.is_closed:
            with (
                suppress(psycopg2.Error, DBAPIError, *CONNECTION_ERRORS),
                self._engine.connect() as db,
            ):
                db.execution_options(isolation_level="AUTOCOMMIT")
                (
                    self._poll_finished_jobs
                    if is_behind_pooler(db)
                    else self._listen_for_notifications
                )(db, loop)
            self._on_disconnect()
            time.sleep(RECONNECT_SECONDS)

    def _listen_for_notifications(self, db: Connection, loop: asyncio.AbstractEventLoop) -> None:
        connection = db.connection.driver_connection
        assert connection
        try:
            db.exec_driver_sql(f"LISTEN {COMPLETION_CHANNEL}")
            job_ids = None  # any job may have finished before LISTEN
            while not self.is_closed:
                loop.call_soon_threadsafe(self._set_events, job_ids)
                poller = select.poll()  # select.select fails on descriptors above 1,023
                poller.register(connection, select.POLLIN)
                poller.poll()
                connection.poll()
                job_ids = [notification.payload for notification in connection.notifies]
                connection.notifies.clear()
        finally:
            db.invalidate()  # a listening connection must not return to the pool

    def _poll_finished_jobs(self, db: Connection, loop: asyncio.AbstractEventLoop) -> None:
        while not self.is_closed:
            job_ids = filter_finished_jobs(db, list(self._events_by_job))
            loop.call_soon_threadsafe(self._set_events, job_ids)
            time.sleep(POLL_INTERVAL_SECONDS)
