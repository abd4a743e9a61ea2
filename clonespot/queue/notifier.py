"""Notifies workers from a background thread, so that callers never block on Redis."""

import logging
import threading
import time
from queue import SimpleQueue
from typing import Any, NamedTuple

from clonespot.queue.celery_app import create_celery, get_task_name
from clonespot.results import Stage

log = logging.getLogger(__name__)

COALESCE_SECONDS = 0.2


class _Notification(NamedTuple):
    stage: Stage
    message_count: int
    coalesce: bool


class WorkerNotifier:
    """Delivery is best effort: the sweeper notifies again for any work that is still queued."""

    def __init__(self, redis_url: str) -> None:
        self._celery = create_celery(redis_url, publish_only=True)
        self._connection: Any = self._celery.connection_for_write()
        self._pending: SimpleQueue[_Notification] = SimpleQueue()
        threading.Thread(target=self._publish_forever, name="notifier", daemon=True).start()

    def notify(self, stage: Stage, message_count: int = 1, *, coalesce: bool = False) -> None:
        """Ensure that `stage`'s Redis queue holds `message_count` messages. Call after committing.

        A Celery task costs more than a job, so callers under load pass `coalesce` to merge the
        notifications of the next `COALESCE_SECONDS`.
        """
        self._pending.put(_Notification(stage, message_count, coalesce))

    def _publish_forever(self) -> None:
        is_failing = False
        while True:
            message_counts = self._collect_notifications()
            try:
                for stage, message_count in message_counts.items():
                    self._publish_missing_messages(stage, message_count)
            except Exception as error:
                if not is_failing:
                    log.warning("Redis is unavailable; jobs stay queued in Postgres: %s", error)
                is_failing = True
            else:
                is_failing = False

    def _collect_notifications(self) -> dict[Stage, int]:
        """Block until a notification arrives, then return each stage's largest requested count."""
        first = self._pending.get()
        if first.coalesce:
            time.sleep(COALESCE_SECONDS)
        message_counts = {first.stage: first.message_count}
        while not self._pending.empty():
            stage, message_count, _ = self._pending.get()
            message_counts[stage] = max(message_count, message_counts.get(stage, 0))
        return message_counts

    def _publish_missing_messages(self, stage: Stage, message_count: int) -> None:
        queue_length = self._connection.default_channel.client.llen(stage.value)
        for _ in range(message_count - queue_length):
            self._celery.send_task(get_task_name(stage), ignore_result=True)
