"""Flower's request handlers, with data from Postgres."""

import asyncio
import logging
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any
from uuid import UUID

from flower.api.tasks import GetQueueLengths, ListTasks, TaskInfo
from flower.views import BaseHandler
from flower.views.broker import BrokerView
from flower.views.monitor import Metrics
from flower.views.tasks import TasksDataTable, TaskView
from flower.views.workers import WorkersView
from sqlalchemy import Engine
from tornado.web import HTTPError, authenticated

from clonespot.store import dashboard, database, metrics

log = logging.getLogger(__name__)

RECENT_JOB_LIMIT = 500  # for failed jobs, and again for forged jobs
_OVERVIEW_TEMPLATE = str(Path(__file__).with_name("templates") / "overview.html")
_UUID_PATTERN = re.compile("[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)


class DatabaseHandler(BaseHandler):
    async def run_query[T](self, function: Callable[..., T], *args: Any) -> T:
        """Call `function(db, *args)` on a thread. An outage is a 503, never an empty result."""
        engine: Engine = self.settings["engine"]

        def call_function() -> T:
            with engine.begin() as db:
                return function(db, *args)

        try:
            return await asyncio.to_thread(call_function)
        except database.CONNECTION_ERRORS as error:
            raise HTTPError(
                503, "Postgres is unavailable: %s", database.describe_error(error)
            ) from None

    async def list_queues(self) -> list[dict[str, Any]]:
        """Return each stage's backlog in the format of Flower's broker clients."""
        backlogs = await self.run_query(dashboard.get_backlogs)
        worker_counts = await self.run_query(metrics.count_workers)
        return [
            {
                "name": stage.value,
                "messages": backlog.waiting + backlog.leased,
                "messages_ready": backlog.waiting,
                "messages_unacknowledged": backlog.leased,
                "consumers": worker_counts.get(stage),
            }
            for stage, backlog in backlogs.items()
        ]


class JobTaskHandler(DatabaseHandler):
    """Mirrors the recent failed and forged jobs, and any job whose id is in the request."""

    async def prepare(self) -> None:
        if not self.current_user:
            raise HTTPError(401)
        terms = [
            *self.path_args,
            *self.get_arguments("search"),
            *self.get_arguments("search[value]"),
        ]
        job_ids = [UUID(match) for match in _UUID_PATTERN.findall(" ".join(terms))]
        jobs = await self.run_query(dashboard.list_notable_jobs, job_ids, RECENT_JOB_LIMIT)
        self.settings["job_mirror"].replace_jobs(jobs)


class TaskTablePage(JobTaskHandler, TasksDataTable):
    pass


class TaskPage(JobTaskHandler, TaskView):
    pass


class TaskListApi(JobTaskHandler, ListTasks):
    pass


class TaskInfoApi(JobTaskHandler, TaskInfo):
    pass


class BrokerPage(DatabaseHandler, BrokerView):
    @authenticated
    async def get(self) -> None:
        queues = await self.list_queues()
        self.render("broker.html", broker_url=self.application.broker_uri, queues=queues)


class QueueLengthsApi(DatabaseHandler, GetQueueLengths):
    @authenticated
    async def get(self) -> None:
        self.write({"active_queues": await self.list_queues()})


class OverviewPage(DatabaseHandler, WorkersView):
    """The workers page, with a summary of the backlog and failed jobs that refreshes itself."""

    def render(self, _template_name: str, **variables: Any) -> None:
        super().render(_OVERVIEW_TEMPLATE, **variables)


class SummaryApi(DatabaseHandler):
    @authenticated
    async def get(self) -> None:
        summary = {queue["name"]: queue["messages"] for queue in await self.list_queues()}
        self.write(summary | {"failed": await self.run_query(dashboard.count_recent_failures)})


class AuthenticatedMetrics(Metrics):
    """Flower's own /metrics handler exposes workers and tasks without authentication."""

    get = authenticated(Metrics.get)


HANDLERS: list[Any] = [
    ("/", OverviewPage),
    ("/workers", OverviewPage),
    ("/summary", SummaryApi),
    ("/broker", BrokerPage),
    ("/tasks/datatable", TaskTablePage),
    ("/task/(.+)", TaskPage),
    ("/api/queues/length", QueueLengthsApi),
    ("/api/tasks", TaskListApi),
    ("/api/task/info/(.*)", TaskInfoApi),
    ("/metrics", AuthenticatedMetrics),
]
