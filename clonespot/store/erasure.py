"""Deletion of jobs and their media, and the legal holds that block it.

The transaction that erases a job, or ends its retention, also inserts a tombstone into `erasures`.
The tombstone stays until the storage confirms the deletion, so neither a crash nor an outage
leaves media behind.
"""

from collections.abc import Sequence
from uuid import UUID

from sqlalchemy import Connection, Text, cast, func, select, text

from clonespot.store import reposts
from clonespot.store.jobs import get_job_row
from clonespot.store.lifecycle import COMPLETION_CHANNEL
from clonespot.store.scopes import Scope
from clonespot.store.tables import erasures, jobs

BATCH_SIZE = 200

_SELECT_WITH_RECHECKS = text("""
    WITH RECURSIVE tree (id) AS (
        SELECT id FROM jobs WHERE id = :job_id
        UNION ALL
        SELECT unnest(ARRAY(SELECT id FROM jobs WHERE recheck_of = tree.id)) FROM tree)
    SELECT id FROM tree ORDER BY id""")
# A worker that is fetching the job's URL may still store it, so that tombstone is due later.
_INSERT_TOMBSTONES = text("""
    INSERT INTO erasures (job_id, due_at)
    SELECT id, now() + (sha256 IS NULL AND finished_at IS NULL)::int * interval '10 minutes'
    FROM jobs WHERE id = ANY(:job_ids)
    ON CONFLICT (job_id) DO UPDATE SET due_at = excluded.due_at""")
_EXPIRE_MEDIA = text("""
    WITH expired AS (
        UPDATE jobs SET media = 'deleted' WHERE id = ANY(ARRAY(
            SELECT id FROM jobs
            WHERE media = :media AND NOT legal_hold
                AND finished_at < now() - :days * interval '1 day'
            ORDER BY finished_at LIMIT :limit FOR NO KEY UPDATE SKIP LOCKED))
        RETURNING id)
    INSERT INTO erasures (job_id) SELECT id FROM expired ON CONFLICT DO NOTHING""")
# Advancing `due_at` acts as a lease, so that other workers claim other tombstones.
_CLAIM_DUE_ERASURES = text("""
    UPDATE erasures SET due_at = now() + interval '20 seconds' WHERE job_id = ANY(ARRAY(
        SELECT job_id FROM erasures WHERE due_at <= now() LIMIT :limit FOR UPDATE SKIP LOCKED))
    RETURNING job_id""")


class LegalHoldError(Exception):
    """A job that an erasure would delete is under a legal hold."""

    def __init__(self, job_id: UUID) -> None:
        super().__init__(f"job {job_id} is under a legal hold")


def lock_for_erasure(db: Connection, job_id: UUID, scope: Scope) -> Sequence[UUID]:
    """Lock a job and its rechecks, transitively, and return their ids.

    Returns no ids if the job is not in `scope`. Raises `LegalHoldError` if any is under a hold.
    """
    if get_job_row(db, job_id, scope) is None:
        return []
    locked_ids: Sequence[UUID] = []
    # A row lock blocks new rechecks of that job. Repeat in case one was committed before the lock.
    while (job_ids := db.scalars(_SELECT_WITH_RECHECKS, {"job_id": job_id}).all()) != locked_ids:
        reposts.lock_content(db, job_ids)
        query = select(jobs.c.id, jobs.c.legal_hold).where(jobs.c.id.in_(job_ids))
        for row in db.execute(query.order_by(jobs.c.id).with_for_update()):
            if row.legal_hold:
                raise LegalHoldError(row.id)
        locked_ids = job_ids
    return locked_ids


def erase_job(
    db: Connection, job_id: UUID, scope: Scope, is_media_deleted: bool = False
) -> Sequence[UUID]:
    """Delete a job and its rechecks, and return their ids. Its duplicates are kept.

    Work rows cascade, which fences off any worker that is running one. With `is_media_deleted`,
    no tombstone is inserted, so the transaction needs no new disk space.
    """
    if job_ids := lock_for_erasure(db, job_id, scope):
        if not is_media_deleted:
            db.execute(_INSERT_TOMBSTONES, {"job_ids": job_ids})
        reposts.promote_duplicates(db, job_ids)
        notification = func.pg_notify(COMPLETION_CHANNEL, cast(jobs.c.id, Text))
        db.execute(jobs.delete().where(jobs.c.id.in_(job_ids)).returning(notification))
    return job_ids


def set_legal_hold(db: Connection, job_id: UUID, scope: Scope, is_held: bool) -> bool:
    """Set or lift a job's legal hold. Returns False if the job is not in `scope`."""
    if get_job_row(db, job_id, scope) is None:
        return False
    return bool(
        db.execute(jobs.update().where(jobs.c.id == job_id).values(legal_hold=is_held)).rowcount
    )


def expire_media(db: Connection, media: str, days: float) -> None:
    """Schedule the deletion of `media` (`clean` or `flagged`) of jobs finished `days` ago."""
    db.execute(_EXPIRE_MEDIA, {"media": media, "days": days, "limit": BATCH_SIZE})


def claim_due_erasures(db: Connection) -> Sequence[UUID]:
    """Return up to `BATCH_SIZE` ids of jobs whose media the caller must delete now."""
    return db.scalars(_CLAIM_DUE_ERASURES, {"limit": BATCH_SIZE}).all()


def complete_erasures(db: Connection, job_ids: Sequence[UUID], only_if_due: bool = False) -> None:
    """Remove the tombstones of `job_ids`, once their media is deleted."""
    is_due = [erasures.c.due_at <= func.now()] if only_if_due else []
    db.execute(erasures.delete().where(erasures.c.job_id.in_(job_ids), *is_due))


def filter_jobs_with_media(db: Connection, job_ids: Sequence[UUID]) -> set[UUID]:
    has_media = jobs.c.media.is_distinct_from("deleted")
    return set(db.scalars(select(jobs.c.id).where(jobs.c.id.in_(job_ids), has_media)))
