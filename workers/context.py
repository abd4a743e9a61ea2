"""The resources that a worker process shares between its task runner and its background loop."""

from collections.abc import Callable

from clonespot.queue.notifier import WorkerNotifier
from clonespot.settings import Settings
from clonespot.storage import open_storage
from clonespot.store import database
from clonespot.workers.heartbeat import LeaseHeartbeat


class ProcessContext:
    """Create it after the fork: it owns threads and connections."""

    def __init__(self, settings: Settings, is_stopping: Callable[[], bool]) -> None:
        self.settings = settings
        self.is_stopping = is_stopping
        self.engine = database.create_engine(settings.require("database_url"))
        self.storage = open_storage(settings.require("storage_url"))
        self.notifier = WorkerNotifier(settings.require("redis_url"))
        self.heartbeat = LeaseHeartbeat(self.engine, settings.lease_seconds)
