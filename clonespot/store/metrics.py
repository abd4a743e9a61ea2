"""The data behind `/metrics`: event counters, queue depths and live workers.

A counter is incremented in its event's transaction, so any API reports the whole deployment.
"""

import time
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Sequence
from enum import StrEnum
from typing import NamedTuple
from uuid import UUID

from sqlalchemy import Connection, Row, text

from clonespot.results import MODEL_STAGES, Decision, Stage
from clonespot.store.statements import BoundStatement, Statement, execute

DURATION_BUCKETS = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 90)
SCORE_BUCKETS = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99, 1)

# Label values that `/metrics` exposes.
DEFERRED, LEASE_EXPIRED, CLEARED = "postponed", "lapsed", "cleared"
NO_BUCKET = -1


class Event(StrEnum):
    STAGE = "stage"
    COMPLETION = "completion"
    RETRY = "retry"
    WEBHOOK = "webhook"
    REPOST = "repost"
    DECISION = "decision"


class Observation(NamedTuple):
    """One occurrence of an event, with its histogram bucket and value if it has them."""

    event: Event
    label: str
    bucket: int = NO_BUCKET
    value: float = 0


class QueueDepth(NamedTuple):
    row_count: int = 0
    oldest_age_seconds: float = 0


# The shard is the first that no other transaction has locked, so that none waits for another.
_INCREMENT = Statement(
    "increment_counter",
    """
    INSERT INTO counters (event, label, bucket, shard, count, total)
    SELECT :event, :label, :bucket, shard, :count, :total
    FROM (SELECT generate_series(0, 9999) AS shard) AS shards
    WHERE pg_try_advisory_xact_lock(1668050800, shard) LIMIT 1
    ON CONFLICT (event, label, bucket, shard)
    DO UPDATE SET count = counters.count + excluded.count,
        total = counters.total + excluded.total""",
)
_SUM_COUNTERS = text("""
    SELECT event, label, bucket, sum(count)::bigint AS event_count, sum(total) AS total
    FROM counters GROUP BY event, label, bucket""")
_SELECT_QUEUE_DEPTHS = text("""
    SELECT stage, count(*), extract(epoch FROM clock_timestamp() - min(queued_at))::float
    FROM work GROUP BY stage""")
_SELECT_VERDICT_AND_MODEL = text("""
    SELECT verdict, coalesce(localizer_model, screen_model, '') FROM jobs WHERE id = :job_id""")
_UPSERT_HEARTBEAT = Statement(
    "upsert_heartbeat",
    """
    WITH stale AS (
        DELETE FROM workers WHERE id = ANY(ARRAY(
            SELECT id FROM workers WHERE seen_at < now() - interval '1 minute' AND id <> :worker_id
            FOR UPDATE SKIP LOCKED)))
    INSERT INTO workers (id, stages, seen_at) VALUES (:worker_id, :stages, now())
    ON CONFLICT (id) DO UPDATE SET stages = excluded.stages, seen_at = excluded.seen_at""",
)
_SELECT_LIVE_WORKERS = text(
    "SELECT stages FROM workers WHERE seen_at > now() - interval '10 seconds'"
)


def observe_stage(stage: Stage, started_at: float) -> Observation:
    """Observe the duration of `stage` since `started_at`, a `time.monotonic` value."""
    seconds = time.monotonic() - started_at
    return Observation(Event.STAGE, stage, bisect_left(DURATION_BUCKETS, seconds), seconds)


def observe_verdict(verdict: str | None, score: float | None, localized: bool) -> Observation:
    assert verdict and score is not None
    label = verdict if localized else CLEARED
    return Observation(Event.COMPLETION, label, bisect_left(SCORE_BUCKETS, score), score)


def bind_increments(observations: Iterable[Observation]) -> list[BoundStatement]:
    """Return one upsert per counter that `observations` affect."""
    values_by_counter = defaultdict(list)
    for event, label, bucket, value in observations:
        values_by_counter[event, label, bucket].append(value)
    return [
        _INCREMENT.bind(
            {"event": event, "label": label, "bucket": bucket}
            | {"count": len(values), "total": sum(values)}
        )
        for (event, label, bucket), values in values_by_counter.items()
    ]


def increment(db: Connection, event: Event, label: str, count: int = 1) -> None:
    if count:
        execute(db, *bind_increments([Observation(event, label)] * count))


def record_decision(db: Connection, job_id: UUID, decision: Decision) -> None:
    """Count one decision on a case, under the label `<decision> <verdict> <model>`."""
    verdict, model = db.execute(_SELECT_VERDICT_AND_MODEL, {"job_id": job_id}).one()
    increment(db, Event.DECISION, f"{decision} {verdict} {model}")


def sum_counters(db: Connection) -> Sequence[Row]:
    """Return rows of `event`, `label`, `bucket`, `event_count` and `total`, over all shards."""
    return db.execute(_SUM_COUNTERS).all()


def get_queue_depths(db: Connection) -> dict[Stage, QueueDepth]:
    """Return each stage's unfinished work, including leased and deferred rows."""
    depths = {Stage(stage): QueueDepth(*rest) for stage, *rest in db.execute(_SELECT_QUEUE_DEPTHS)}
    return dict.fromkeys(Stage, QueueDepth()) | depths


def record_worker_heartbeat(db: Connection, worker_id: str, stages: Sequence[Stage]) -> None:
    """Count `worker_id` as alive in `stages` for the next 10 s."""
    _UPSERT_HEARTBEAT.execute(db, worker_id=worker_id, stages=list(stages))


def count_workers(db: Connection) -> dict[Stage, int]:
    stage_lists = db.scalars(_SELECT_LIVE_WORKERS).all()
    return {stage: sum(stage in stages for stages in stage_lists) for stage in MODEL_STAGES}
