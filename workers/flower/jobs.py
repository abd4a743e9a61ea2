"""Presents jobs as Flower tasks, so that Flower's own list, search and API cover them."""

from collections.abc import Sequence
from typing import Any

from celery import states
from flower.events import EventsState
from sqlalchemy import Row

from clonespot.results import Status

JOB_TASK_NAME = "clonespot.job"


class JobMirror:
    """Use it only on Flower's I/O loop, which owns `state`."""

    def __init__(self, state: EventsState) -> None:
        self._state = state
        self._jobs: dict[str, Row] = {}

    def replace_jobs(self, jobs: Sequence[Row]) -> None:
        """Show exactly `jobs`, so that an erased job disappears."""
        previous, self._jobs = self._jobs, {str(job.id): job for job in jobs}
        for job_id, job in previous.items():
            if self._jobs.get(job_id) != job:
                self._remove_task(job_id)
        for job_id, job in self._jobs.items():
            if job_id in self._state.tasks:
                self._state.tasks.get(job_id)  # a read protects it from LRU eviction
            else:
                self._add_task(job_id, job)

    def _add_task(self, job_id: str, job: Row) -> None:
        tasks = self._state.tasks
        if len(tasks) >= tasks.limit:  # automatic eviction would leave a stale search index entry
            self._remove_task(next(iter(tasks)))
        tasks[job_id] = self._state.Task(job_id, cluster_state=self._state, **_describe_job(job))
        self._state.search_engine.upsert(tasks[job_id])

    def _remove_task(self, task_id: str) -> None:
        self._state.tasks.pop(task_id, None)
        self._state.search_engine.remove(task_id)


def _describe_job(job: Row) -> dict[str, Any]:
    """Return the fields of a Celery task."""
    received = job.created_at.timestamp()
    fields = {"name": JOB_TASK_NAME, "received": received, "timestamp": received}
    if job.finished_at is None:
        return fields | {"state": states.PENDING, "result": job.status}
    finished = job.finished_at.timestamp()
    fields |= {"timestamp": finished, "runtime": finished - received}
    if job.status == Status.FAILED:
        cause = f"{job.error_code}: {job.error_message}"
        return fields | {"state": states.FAILURE, "failed": finished, "exception": cause}
    result = f"{job.verdict}, score {job.score:.2f}"
    return fields | {"state": states.SUCCESS, "succeeded": finished, "result": result}
