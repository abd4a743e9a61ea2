"""Lease renewal for everything that one worker process is working on."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from sqlalchemy import Connection, Engine

from clonespot.store import database, lifecycle
from clonespot.store.work_items import Claim

log = logging.getLogger(__name__)

RENEWALS_PER_LEASE = 5
MAX_INTERVAL_SECONDS = 1

type _Renewal = Callable[[Connection], None]


class LeaseHeartbeat:
    """A thread that extends the registered leases by `lease_seconds` at each interval."""

    def __init__(self, engine: Engine, lease_seconds: float) -> None:
        self._engine = engine
        self._lease_seconds = lease_seconds
        self._renewals: set[_Renewal] = set()
        self._abandoned_task_ids: set[str] = set()
        threading.Thread(target=self._renew_forever, name="heartbeat", daemon=True).start()

    @contextmanager
    def renew_task(self, task_id: str) -> Iterator[None]:
        """Renew all leases of `task_id`, including those that it acquires within the block."""
        with self._register_worker(
            lambda db: lifecycle.renew_task_leases(db, task_id, self._lease_seconds)
        ):
            yield

    @contextmanager
    def renew_claim(self, claim: Claim, on_lost: Callable[[], object]) -> Iterator[None]:
        """Renew one lease. `on_lost` runs on the heartbeat thread if it expired or was erased."""

        def renew(db: Connection) -> None:
            if not lifecycle.renew_lease(db, claim, self._lease_seconds):
                on_lost()

        with self._register_worker(renew):
            yield

    def release_task(self, task_id: str) -> None:
        """Release the leases of a task that could not commit, retrying until Postgres accepts it.

        An expiration would count against the jobs, so a full disk would eventually fail them.
        """
        self._abandoned_task_ids.add(task_id)

    @contextmanager
    def _register_worker(self, renewal: _Renewal) -> Iterator[None]:
        self._renewals.add(renewal)
        try:
            yield
        finally:
            self._renewals.remove(renewal)

    def _renew_forever(self) -> None:
        while True:
            time.sleep(min(self._lease_seconds / RENEWALS_PER_LEASE, MAX_INTERVAL_SECONDS))
            try:
                for renewal in self._renewals.copy():
                    with self._engine.begin() as db:
                        renewal(db)
                for task_id in self._abandoned_task_ids.copy():
                    with self._engine.begin() as db:
                        lifecycle.release_leases(db, task_id)
                    self._abandoned_task_ids.remove(task_id)
            except Exception as error:
                log.warning("cannot renew or release leases: %s", database.describe_error(error))
