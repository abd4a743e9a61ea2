"""Read-only queries for Flower."""

from collections.abc import Sequence
from typing import NamedTuple
from uuid import UUID

from sqlalchemy import Connection, Row, text

from clonespot.results import Stage

_COUNT_WORK = text("""
    SELECT stage, count(*) FILTER (WHERE lease IS NULL) AS waiting, count(lease) AS leased
    FROM work GROUP BY stage""")
_COUNT_RECENT_FAILURES = text("""
    SELECT count(*) FROM jobs WHERE status = 'failed' AND created_at > now() - interval '1 day'""")
_LIST_NOTABLE_JOBS = text("""
    SELECT id, status, verdict, score, error_code, error_message, created_at, finished_at
    FROM jobs
    WHERE id = ANY(CAST(:job_ids AS uuid[])
        || ARRAY(SELECT id FROM jobs WHERE status = 'failed' ORDER BY created_at DESC LIMIT :limit)
        || ARRAY(SELECT id FROM jobs WHERE verdict = 'forged' ORDER BY created_at DESC LIMIT :limit)
    )""")


class Backlog(NamedTuple):
    """A stage's unfinished images and video chunks."""

    waiting: int
    leased: int


def get_backlogs(db: Connection) -> dict[Stage, Backlog]:
    found = {Stage(row.stage): Backlog(row.waiting, row.leased) for row in db.execute(_COUNT_WORK)}
    return dict.fromkeys(Stage, Backlog(0, 0)) | found


def count_recent_failures(db: Connection) -> int:
    """Count the failed jobs among those submitted in the last 24 hours."""
    return db.execute(_COUNT_RECENT_FAILURES).scalar_one()


def list_notable_jobs(db: Connection, job_ids: Sequence[UUID], limit: int) -> Sequence[Row]:
    """Return the jobs in `job_ids`, the newest `limit` failed and the newest `limit` forged."""
    return db.execute(_LIST_NOTABLE_JOBS, {"job_ids": list(job_ids), "limit": limit}).all()
