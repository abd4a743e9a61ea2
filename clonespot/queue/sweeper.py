"""Recovery: a thread in every API and worker that requeues abandoned work and notifies workers."""

import logging
import threading
import time
from collections.abc import Callable

from sqlalchemy import Engine

from clonespot.errors import UserError
from clonespot.queue.notifier import WorkerNotifier
from clonespot.results import MODEL_STAGES
from clonespot.store import database, lifecycle, scheduling, schema

log = logging.getLogger(__name__)

INTERVAL_SECONDS = 1.0
# Each task notifies again while work remains, so a few messages activate any number of workers.
MAX_MESSAGES_PER_STAGE = 4


class Sweeper:
    def __init__(
        self,
        engine: Engine,
        notifier: WorkerNotifier,
        lease_seconds: float,
        on_schema_mismatch: Callable[[UserError], None],
    ) -> None:
        self._engine = engine
        self._notifier = notifier
        self._lease_seconds = lease_seconds
        self._on_schema_mismatch = on_schema_mismatch
        self._last_contact = time.monotonic()
        self._grace_period_end = 0.0

    def start(self) -> None:
        threading.Thread(target=self._sweep_forever, name="sweeper", daemon=True).start()

    def sweep(self) -> None:
        with self._engine.begin() as db:
            schema.check_revision(db)
            has_lock = lifecycle.try_acquire_sweep_lock(db)
            self._record_contact()
            if not has_lock:
                return
            count_expirations = time.monotonic() > self._grace_period_end
            requeued = lifecycle.requeue_expired(db, count_expirations)
            claimable_counts = scheduling.count_claimable(db, MODEL_STAGES, MAX_MESSAGES_PER_STAGE)
        for job_id in {row.job_id for row in requeued if row.lease_expired}:
            log.warning("the lease expired; the work was requeued", extra={"job_id": job_id})
        for stage, count in claimable_counts.items():
            if count:
                self._notifier.notify(stage, count)

    def _record_contact(self) -> None:
        now = time.monotonic()
        if now - self._last_contact > INTERVAL_SECONDS + self._lease_seconds / 3:
            self._start_grace_period()
        self._last_contact = now

    def _start_grace_period(self) -> None:
        """Count no expirations for one lease period: workers may have been unable to renew."""
        self._grace_period_end = time.monotonic() + self._lease_seconds + INTERVAL_SECONDS

    def _sweep_forever(self) -> None:
        is_failing = False
        while True:
            try:
                self.sweep()
            except UserError as error:
                self._on_schema_mismatch(error)
            except Exception as error:
                self._start_grace_period()
                if not is_failing:
                    log.warning("cannot sweep: %s", database.describe_error(error))
                is_failing = True
            else:
                is_failing = False
            time.sleep(INTERVAL_SECONDS)
