"""The webhook outbox: a delivery is enqueued in its event's transaction, and sent at least once."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from itertools import batched
from uuid import UUID, uuid4

from pydantic_core import to_json
from sqlalchemy import Connection, Row, func, select, text

from clonespot.results import Job
from clonespot.store import jobs, metrics
from clonespot.store.tables import webhooks
from clonespot.url_policy import parse_url

ATTEMPT_TIMEOUT_SECONDS = 15
RETRY_PERIOD = timedelta(days=3)
CLAIM_LIMIT_PER_OWNER = 8
# A claim schedules the next attempt after this one's timeout, so a crash only delays the delivery.
_CLAIM_SECONDS = ATTEMPT_TIMEOUT_SECONDS + 5
_ENQUEUE_BATCH_SIZE = 500

_SELECT_JOBS_WITH_WEBHOOK = text(
    "SELECT * FROM jobs WHERE id = ANY(:job_ids) AND webhook_url IS NOT NULL"
)
# `pending_owners` is a loose index scan, with one probe per owner. Claiming for each owner
# separately keeps one owner's backlog from delaying the others.
_CLAIM_DUE = text("""
    WITH RECURSIVE pending_owners (owner) AS (
        SELECT min(owner) FROM webhooks WHERE next_attempt_at IS NOT NULL
        UNION ALL
        SELECT (
            SELECT min(owner) FROM webhooks
            WHERE next_attempt_at IS NOT NULL AND owner > pending_owners.owner)
        FROM pending_owners WHERE owner IS NOT NULL),
    eligible AS (
        SELECT owner, ARRAY(
            SELECT receiver
            FROM unnest(CAST(:receiver_owners AS text[]), CAST(:receivers AS text[]))
                AS excluded (owner, receiver)
            WHERE excluded.owner = pending_owners.owner) AS excluded_receivers
        FROM pending_owners
        WHERE owner <> ALL(CAST(:excluded_owners AS text[]))
            AND (:has_default_secret OR owner IN (SELECT owner FROM webhook_secrets))
        ORDER BY random())
    UPDATE webhooks
    SET attempts = attempts + 1, next_attempt_at = now() + make_interval(secs => :claim_seconds)
    WHERE id = ANY(ARRAY(
        SELECT due.id FROM eligible, LATERAL (
            SELECT id FROM webhooks
            WHERE owner = eligible.owner AND next_attempt_at <= now()
                AND NOT receivers && eligible.excluded_receivers
            ORDER BY next_attempt_at LIMIT :limit_per_owner FOR UPDATE SKIP LOCKED) AS due
        LIMIT :limit))
    RETURNING id, job_id, owner, url, receivers, body, attempts, ARRAY(
        SELECT secret FROM webhook_secrets
        WHERE owner = webhooks.owner AND (expires_at IS NULL OR expires_at > now())
        ORDER BY id DESC) AS secrets""")
# Exponential backoff: 3 s, tripled after each failure up to an hour, with 10% jitter.
_SCHEDULE_RETRY = text("""
    UPDATE webhooks SET last_error = :error, next_attempt_at = now() + make_interval(secs =>
        greatest(least(3 ^ least(attempts, 8), 3600) * (0.9 + random() / 5), :retry_after_seconds))
    WHERE id = :id AND state = 'pending' AND attempts = :attempts
        AND created_at > now() - :retry_period""")
# A success counts even if a later attempt has started; a failure only if none has.
_CLOSE_DELIVERY = text("""
    UPDATE webhooks SET state = :state, last_error = :error, body = NULL, next_attempt_at = NULL
    WHERE id = :id AND state = 'pending' AND (attempts = :attempts OR :error IS NULL)""")


@dataclass(frozen=True)
class DeliveryError:
    message: str
    is_permanent: bool = False
    retry_after_seconds: float = 0


def enqueue_delivery(db: Connection, job_id: UUID, event_type: str) -> None:
    enqueue_deliveries(db, [job_id], event_type)


def enqueue_deliveries(db: Connection, job_ids: Sequence[UUID], event_type: str) -> None:
    """Enqueue one event for each job in `job_ids` that has a `webhook_url`."""
    insert = webhooks.insert().values(next_attempt_at=func.now(), created_at=func.clock_timestamp())
    for batch in batched(job_ids, _ENQUEUE_BATCH_SIZE, strict=False):
        if rows := db.execute(_SELECT_JOBS_WITH_WEBHOOK, {"job_ids": list(batch)}).all():
            db.execute(
                insert, [_build_delivery(job, event_type) for job in jobs.load_jobs(db, rows)]
            )


def _build_delivery(job: Job, event_type: str) -> dict[str, object]:
    assert job.webhook_url
    origin, path_segments = parse_url(job.webhook_url)
    payload = {"type": event_type, "timestamp": datetime.now(UTC), "data": job}
    return {
        "id": uuid4(),
        "job_id": job.id,
        "owner": job.owner,
        "type": event_type,
        "url": job.webhook_url,
        "receivers": [origin, "/".join([origin, *path_segments]).replace("\0", "")],
        "body": to_json(payload).decode(),
    }


def claim_due_deliveries(
    db: Connection,
    excluded_owners: list[str],
    excluded_receivers: Sequence[tuple[str, str]],
    limit: int,
    *,
    has_default_secret: bool,
) -> Sequence[Row]:
    """Claim up to `limit` due deliveries, each with its owner's valid `secrets`.

    `excluded_receivers` holds (owner, host or path) pairs. Without a default secret, the
    deliveries of owners that have none of their own are left to other workers.
    """
    parameters = {
        "excluded_owners": excluded_owners,
        "receiver_owners": [owner for owner, _ in excluded_receivers],
        "receivers": [receiver for _, receiver in excluded_receivers],
        "has_default_secret": has_default_secret,
        "limit": limit,
        "limit_per_owner": CLAIM_LIMIT_PER_OWNER,
        "claim_seconds": _CLAIM_SECONDS,
    }
    return db.execute(_CLAIM_DUE, parameters).all()


def count_pending_deliveries(db: Connection) -> int:
    is_pending = webhooks.c.next_attempt_at.is_not(None)
    return db.execute(select(func.count()).where(is_pending)).scalar_one()


def record_attempt(db: Connection, delivery: Row, error: DeliveryError | None) -> None:
    """Mark a claimed delivery as delivered, or after an `error` retry or abandon it."""
    parameters = {"id": delivery.id, "attempts": delivery.attempts, "error": None}
    if error:
        parameters["error"] = error.message
        retry = {"retry_after_seconds": error.retry_after_seconds, "retry_period": RETRY_PERIOD}
        if not error.is_permanent and db.execute(_SCHEDULE_RETRY, parameters | retry).rowcount:
            metrics.increment(db, metrics.Event.WEBHOOK, "retried")
            return
    final_state = "failed" if error else "delivered"
    if db.execute(_CLOSE_DELIVERY, parameters | {"state": final_state}).rowcount:
        metrics.increment(db, metrics.Event.WEBHOOK, final_state)
