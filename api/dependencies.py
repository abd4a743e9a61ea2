"""Request-scoped access to the shared services and the authenticated key."""

from dataclasses import dataclass
from uuid import UUID

from fastapi import Request

from clonespot.api.errors import job_not_found_error
from clonespot.api.executors import DatabaseExecutor, TimeoutExecutor
from clonespot.api.listener import JobCompletionListener
from clonespot.api.rate_limit import RateLimiter
from clonespot.api.rendering import Renderer
from clonespot.queue.notifier import WorkerNotifier
from clonespot.results import Job
from clonespot.settings import Settings
from clonespot.storage import MediaStorage
from clonespot.store import jobs
from clonespot.store.keys import ApiKey
from clonespot.url_policy import UrlAllowList


@dataclass(frozen=True)
class Services:
    settings: Settings
    url_policy: UrlAllowList
    database: DatabaseExecutor
    storage_executor: TimeoutExecutor
    storage: MediaStorage
    rate_limiter: RateLimiter
    notifier: WorkerNotifier
    completion_listener: JobCompletionListener
    renderer: Renderer


def get_services(request: Request) -> Services:
    return request.app.state.services


def get_api_key(request: Request) -> ApiKey:
    return request.auth


async def get_visible_job(request: Request, job_id: UUID) -> Job:
    """Return the job, or raise 404. A job outside the key's scope is reported as missing."""
    job = await get_services(request).database.run(jobs.get_job, job_id, get_api_key(request).scope)
    if job is None:
        raise job_not_found_error(job_id)
    return job
