"""Flower's entry point. Authentication is mandatory."""

import asyncio
import signal

from flower.app import Flower
from flower.options import default_options as options
from flower.urls import settings as tornado_settings
from tornado.ioloop import IOLoop, PeriodicCallback

from clonespot.queue.celery_app import create_celery
from clonespot.settings import Settings
from clonespot.store import database
from clonespot.workers.flower.handlers import HANDLERS
from clonespot.workers.flower.jobs import JobMirror

MAX_TASKS = 10_000
PURGE_OFFLINE_WORKER_SECONDS = 300


def run_flower(settings: Settings, host: str, port: int) -> None:
    options.basic_auth = [settings.require("flower_auth")]
    options.address, options.port = host, port
    options.tasks_columns = "name,uuid,state,exception,received,runtime,worker"
    options.max_tasks = MAX_TASKS
    options.purge_offline_workers = PURGE_OFFLINE_WORKER_SECONDS
    options.enable_events = False  # workers are configured to send events
    asyncio.set_event_loop(asyncio.new_event_loop())
    celery = create_celery(settings.require("redis_url"))
    flower = Flower(capp=celery, options=options, io_loop=IOLoop.current(), **tornado_settings)
    flower.settings["engine"] = database.create_engine(
        settings.require("database_url"), max_overflow=0, pool_pre_ping=True
    )
    flower.settings["job_mirror"] = JobMirror(flower.events.state)
    flower.add_handlers(".*", HANDLERS)  # these take precedence over Flower's own

    def inspect_new_workers() -> None:
        """Flower's API lists only inspected workers, and Flower inspects only at startup."""
        for name, worker in list(flower.events.state.workers.items()):
            if worker.alive and name not in flower.workers:
                flower.update_workers(name)

    flower.start_http_server()
    PeriodicCallback(inspect_new_workers, 1000).start()
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # there is no state to persist
    flower.start()
