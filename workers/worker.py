"""The worker's entry point. Its main process never imports torch, which is not fork-safe."""

import ctypes
import logging
import multiprocessing
import os
import signal
import socket
import threading
from pathlib import Path
from typing import Any

import billiard
import cv2
from celery import Celery, Task, signals

from clonespot.errors import UserError
from clonespot.media.pillow_config import configure_pillow
from clonespot.models.process import configure_process
from clonespot.pipeline.pipeline import Pipeline
from clonespot.process import exit_on_user_error
from clonespot.queue.celery_app import create_celery, get_task_name
from clonespot.queue.notifier import WorkerNotifier
from clonespot.queue.sweeper import Sweeper
from clonespot.results import Failure, Stage
from clonespot.settings import Settings
from clonespot.storage import open_storage
from clonespot.store import database, schema
from clonespot.url_policy import UrlAllowList
from clonespot.workers.background.cleanup import MediaCleaner
from clonespot.workers.background.downloads import Downloader
from clonespot.workers.background.loop import BackgroundLoop, Poller, format_error
from clonespot.workers.background.webhooks import WebhookDispatcher
from clonespot.workers.context import ProcessContext
from clonespot.workers.health import HealthMonitor
from clonespot.workers.runner import TaskRunner
from clonespot.workers.watchdog import TaskWatchdog, report_crash

log = logging.getLogger(__name__)

FRAME_TIMEOUTS_PER_TASK = 4  # a task may process a chunk of many frames
MAX_STARTUP_ERROR_BYTES = 2000


class Worker:
    def __init__(
        self, settings: Settings, stages: tuple[Stage, ...], alive_file: Path | None
    ) -> None:
        core_count = cv2.getNumberOfCPUs()  # unlike os.cpu_count, it respects a container's quota
        self._process_count, thread_count = settings.allocate_cores(core_count)
        self._settings = settings.model_copy(update={"threads": thread_count})
        self._stages = stages
        self._redis_url = settings.require("redis_url")
        self._engine = database.create_engine(settings.require("database_url"))
        open_storage(settings.require("storage_url"))  # validate the settings before forking
        self._allow_list = UrlAllowList(settings.allowed_urls, settings.storage_url)
        schema.check_revision_if_reachable(self._engine)
        self._engine.dispose()
        redis_probe = create_celery(self._redis_url, publish_only=True)
        self._health = HealthMonitor(self._engine, redis_probe, stages, alive_file)
        self._runner: TaskRunner | None = None
        # Shared with the child processes. Lock-free, since a killed child would never unlock.
        self._stopping = multiprocessing.RawValue(ctypes.c_bool, False)
        self._startup_error = multiprocessing.RawArray(ctypes.c_char, MAX_STARTUP_ERROR_BYTES)

    def run(self) -> int:
        """Serve until SIGTERM or SIGINT, shut down gracefully, and return the exit status."""
        app = create_celery(self._redis_url)
        for stage in self._stages:
            self._register_task(app, stage)
        signals.setup_logging.connect(self._preserve_logging)
        signals.worker_process_init.connect(self._initialize_child)
        signals.worker_ready.connect(self._start_sweeper)
        signals.worker_shutting_down.connect(self._stop_claiming)
        signals.task_failure.connect(self._report_child_death)
        signals.heartbeat_sent.connect(self._health.consumer_pulse.record)
        self._health.start()
        self._log_disabled_features()
        worker = app.Worker(
            hostname=f"worker-{os.getpid()}@{socket.gethostname()}",
            queues=[stage.value for stage in self._stages],
            pool="prefork",
            concurrency=self._process_count,
            loglevel=self._settings.log_level,
            quiet=True,
            without_gossip=True,
            without_mingle=True,
        )
        try:
            worker.start()
        finally:
            if self._startup_error.value:
                raise UserError(self._startup_error.value.decode(errors="replace"))
        return worker.exitcode or 0

    def _register_task(self, app: Celery, stage: Stage) -> None:
        def run_task(task: Task) -> list[str]:
            assert self._runner and task.request.id
            return self._runner.run_task(stage, task.request.id)

        # The child's watchdog enforces the timeout. This covers a child that is suspended or
        # holds the GIL.
        settings = self._settings
        time_limit = settings.deadline_seconds * FRAME_TIMEOUTS_PER_TASK + settings.lease_seconds
        app.task(name=get_task_name(stage), bind=True, time_limit=int(time_limit) + 1)(run_task)

    def _preserve_logging(self, **_: Any) -> None:
        """Celery skips its own logging setup if this signal has a receiver."""
        billiard.get_logger().propagate = True

    def _initialize_child(self, **_: Any) -> None:
        """Stop the whole worker on any error. Celery would log it and keep a useless child."""
        settings = self._settings
        try:
            configure_pillow()
            configure_process(settings.threads)
            context = ProcessContext(settings, lambda: self._stopping.value)
            pipeline = Pipeline.load(settings, self._stages)
            watchdog = TaskWatchdog(
                context.engine, settings.deadline_seconds, context.is_stopping, os._exit
            )
            self._runner = TaskRunner(context, pipeline, watchdog, self._stages)
            self._start_background_loop(context)
        except UserError as error:
            self._abort_startup(str(error))
        except (Exception, SystemExit) as error:
            log.exception("a child process failed to start")
            self._abort_startup(f"a child process failed to start: {format_error(error)}")

    def _abort_startup(self, message: str) -> None:
        encoded = message.encode(errors="replace")
        self._startup_error.value = encoded[: MAX_STARTUP_ERROR_BYTES - 1]
        self._stopping.value = True
        os.kill(os.getppid(), signal.SIGTERM)

    def _start_background_loop(self, context: ProcessContext) -> None:
        loop = BackgroundLoop(context)
        pollers: list[Poller] = [self._health.child_pulse, MediaCleaner(loop)]
        if self._allow_list:
            pollers.append(WebhookDispatcher(loop, self._allow_list))
        if self._allow_list and Stage.SCREEN in self._stages:
            pollers.append(Downloader(loop, self._allow_list))
        loop.start(pollers)

    def _log_disabled_features(self) -> None:
        if not self._allow_list:
            log.info("CLONESPOT_ALLOWED_URLS is empty: leaving URLs and webhooks to other workers")
        elif not self._settings.webhook_secret:
            log.info("CLONESPOT_WEBHOOK_SECRET is unset: only owners with a secret get webhooks")

    def _start_sweeper(self, **_: Any) -> None:
        notifier = WorkerNotifier(self._redis_url)
        Sweeper(self._engine, notifier, self._settings.lease_seconds, exit_on_user_error).start()

    def _stop_claiming(self, **_: Any) -> None:
        self._stopping.value = True
        log.info("stopping once in-flight work is finished or released")

    def _report_child_death(self, task_id: str, exception: BaseException, **_: Any) -> None:
        """Celery sends `task_failure` in the main process when a child dies during a task."""
        if self._runner:  # in a child, the signal reports an ordinary exception
            return
        message = f"the process that analyzed the file died: {exception}"
        failure = Failure(code="crashed", message=message)
        threading.Thread(
            target=report_crash, args=(self._engine, task_id, failure), daemon=True
        ).start()
