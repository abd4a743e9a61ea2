"""The state transitions of a job. The caller commits each as one transaction.

    enqueue_job -> claim_next | claim_batch, then one of:
        complete_fetch, split_job, advance_to_localizer            requeued for a later stage
        complete_chunks, fail_job                                  terminal for a chunk or a job
        defer_work, retry_fetch, record_crash, requeue_expired     requeued in the same stage
        reposts.resolve_repost                                     reuses an identical job's result

A claim is a lease with a fencing token. Every later write checks the token and is a no-op, which
returns False, once the lease has expired; so a job gets one result however many workers ran it.
A transaction locks a job before its work rows, so that the chunks of one job cannot deadlock.

A task may hold a batch of claims. `renew_task_leases`, `release_leases` and `record_crash` take
its `task_id` and act on all of its unexpired leases.
"""

import json
from collections.abc import Sequence
from dataclasses import replace
from typing import Any
from uuid import UUID, uuid4

from pydantic_core import to_json
from sqlalchemy import Connection, Row, func, select
from sqlalchemy.exc import IntegrityError

from clonespot.aggregation import aggregate_frames
from clonespot.chunks import Chunk, ChunkResult
from clonespot.results import Failure, Models, Priority, Result, Stage, Status
from clonespot.store import database, frames, metrics, webhooks
from clonespot.store.scheduling import QUEUE_SQL, Lane
from clonespot.store.statements import BoundStatement, execute
from clonespot.store.work_items import Claim, Submission

COMPLETION_CHANNEL = "clonespot_completed"

# A crash may have a cause other than the job, such as the OOM killer, but not this many times.
MAX_CRASHES = 4
# An expired lease is weak evidence against a job, since the whole worker stopped responding. The
# limit is for a file that kills its worker every time, as when a container runs out of memory.
MAX_LEASE_EXPIRATIONS = 10
DEFER_SECONDS = 2

_SWEEP_LOCK_ID, _BATCH_LOCK_ID = 0x636C6F6E_0001, 0x636C6F6F
_UNLIMITED_SLOTS = 2**31 - 1


class IdempotencyConflictError(Exception):
    """The idempotency key belongs to a different submission."""


class BacklogFullError(Exception):
    """The owner has `max_backlog` unfinished jobs of this priority."""


class OriginalErasedError(Exception):
    """The job that `recheck_of` names was erased after the recheck was requested."""


def enqueue_job(
    db: Connection,
    job_id: UUID,
    owner: str,
    submission: Submission,
    idempotency_key: str | None,
    max_backlog: int,
    default_threshold: float,
) -> Row:
    """Insert a job and return its row, or the row of the job that has `idempotency_key`.

    Nothing has been written if it raises.
    """
    is_bulk = submission.priority is Priority.BULK
    params = submission.model_dump() | {
        "metadata": None if submission.metadata is None else json.dumps(submission.metadata),
        "id": job_id,
        "owner": owner,
        "idempotency_key": idempotency_key,
        "fingerprint": submission.compute_fingerprint() if idempotency_key else None,
        "stage": Stage.SCREEN if submission.sha256 else Stage.FETCH,
        "backlog_lanes": [Lane.BULK] if is_bulk else [Lane.NORMAL, Lane.CHUNKS],
        "max_backlog": max_backlog,
        "effective_threshold": submission.threshold or default_threshold,
    }
    try:
        job = QUEUE_SQL["enqueue_job"].execute(db, **params).first()
    except IntegrityError as error:
        if submission.recheck_of:
            raise OriginalErasedError from error
        raise
    job = job or QUEUE_SQL["select_job_by_idempotency_key"].execute(db, **params).first()
    if job is None:
        raise BacklogFullError
    if job.fingerprint != params["fingerprint"]:
        raise IdempotencyConflictError
    return job


def lock_owner_batches(db: Connection, owner: str) -> None:
    """Serialize `owner`'s batches: the same idempotency keys in two orders would deadlock."""
    db.execute(select(func.pg_advisory_xact_lock(_BATCH_LOCK_ID, func.hashtext(owner))))


def claim_next(
    db: Connection,
    stage: Stage,
    task_id: str,
    lease_seconds: float,
    lanes: Sequence[Lane] = tuple(Lane),
    excluded_owners: Sequence[str] = (),
) -> Claim | None:
    """Lease the head of the first of `lanes` that has claimable work."""
    limits = {"max_rows": 1, "max_slots": _UNLIMITED_SLOTS, "include_isolated": True}
    claims = _claim_work(db, stage, task_id, lease_seconds, lanes, excluded_owners, limits)
    return claims[0] if claims else None


def claim_batch(
    db: Connection,
    stage: Stage,
    task_id: str,
    lease_seconds: float,
    lanes: Sequence[Lane],
    batch_slots: int,
) -> list[Claim]:
    """Lease as much work as fits in `batch_slots`, skipping work that must run isolated."""
    limits = {"max_rows": batch_slots, "max_slots": batch_slots, "include_isolated": False}
    return _claim_work(db, stage, task_id, lease_seconds, lanes, (), limits)


def renew_lease(db: Connection, claim: Claim, lease_seconds: float) -> bool:
    params = claim.fencing_params | {"lease_seconds": lease_seconds}
    return bool(QUEUE_SQL["renew_lease"].execute(db, **params).rowcount)


def renew_task_leases(db: Connection, task_id: str, lease_seconds: float) -> None:
    """Renew the leases of `task_id`, except on rows that it has locked to write results."""
    QUEUE_SQL["renew_task_leases"].execute(db, task_id=task_id, lease_seconds=lease_seconds)


def lock_jobs(db: Connection, claims: Sequence[Claim]) -> None:
    """Lock jobs in id order, so that several transitions in one transaction cannot deadlock."""
    QUEUE_SQL["lock_jobs"].execute(db, job_ids=[claim.job_id for claim in claims])


def complete_fetch(db: Connection, claim: Claim, kind: str, sha256: str) -> bool:
    """Requeue a job for the screen, once the content of its URL is stored."""
    return _advance_stage(db, claim, Stage.SCREEN, Status.QUEUED, kind=kind, sha256=sha256)


def advance_to_localizer(db: Connection, claim: Claim, screened_chunk: Chunk) -> bool:
    """Requeue a chunk that has a suspect frame for the localizer."""
    chunk = screened_chunk.model_dump_json()
    return _advance_stage(db, claim, Stage.LOCALIZE, Status.LOCALIZING, chunk=chunk, step_count=1)


def move_to_stage(
    db: Connection, claim: Claim, stage: Stage, status: Status, **changes: Any
) -> bool:
    """Requeue the work in `stage`. `changes` are parameters of the statement `advance_stage`."""
    defaults = {"chunk": None, "step_count": 0, "kind": None, "sha256": None}
    params = claim.fencing_params | defaults | changes | {"stage": stage, "status": status}
    return bool(QUEUE_SQL["advance_stage"].execute(db, **params).rowcount)


def delete_leased_work(db: Connection, claims: Sequence[Claim]) -> set[Claim]:
    """Delete the work rows of the `claims` whose leases are valid, and return those claims."""
    rows = QUEUE_SQL["delete_leased_work"].execute(
        db,
        work_ids=[claim.work_id for claim in claims],
        leases=[claim.lease for claim in claims],
        job_ids=[claim.job_id for claim in claims],
    )
    deleted = {tuple(row) for row in rows}
    return {claim for claim in claims if (claim.work_id, claim.lease) in deleted}


def split_job(db: Connection, claim: Claim, chunks: Sequence[Chunk]) -> bool:
    """Replace the work row of a long job with one row per chunk."""
    if not delete_leased_work(db, [claim]):
        return False
    QUEUE_SQL["enqueue_chunks"].execute(
        db,
        job_id=claim.job_id,
        lane=Lane.BULK if claim.lane is Lane.BULK else Lane.CHUNKS,
        chunks=[chunk.model_dump_json() for chunk in chunks],
    )
    return True


def complete_chunks(db: Connection, outcomes: Sequence[tuple[Claim, ChunkResult]]) -> set[Claim]:
    """Store chunk results, and return the claims whose leases were still valid.

    The last chunk of a job to complete finishes the job.
    """
    completed = delete_leased_work(db, [claim for claim, _ in outcomes])
    if not completed:
        return completed
    writes: list[BoundStatement] = []
    observations = [metrics.observe_stage(claim.stage, claim.claimed_at) for claim in completed]
    webhook_job_ids = []
    for claim, chunk_result in outcomes:
        if claim not in completed:
            continue
        inserts = frames.bind_inserts(claim.job_id, chunk_result.frames)
        if claim.is_whole_job:  # the usual case: a whole batch is written in one round trip
            result: Result | None = _aggregate_results(chunk_result)
        else:
            result, inserts = _store_chunk(db, claim, chunk_result, inserts), []
        if result and result.error:
            frames.delete_frames(db, claim.job_id)  # `clean` frames of a damaged file would mislead
            _mark_job_failed(db, claim.job_id, result.error)
        elif result:
            writes += [*inserts, _bind_mark_done(claim.job_id, result)]
            observations.append(
                metrics.observe_verdict(result.verdict, result.score, result.localized)
            )
            webhook_job_ids += [claim.job_id] if claim.has_webhook else []
    execute(db, *writes, *metrics.bind_increments(observations))
    for job_id in webhook_job_ids:
        webhooks.enqueue_delivery(db, job_id, "job.finished")
    return completed


def fail_job(db: Connection, claim: Claim, failure: Failure) -> bool:
    """Mark a job whose file cannot be analyzed as failed."""
    if not delete_leased_work(db, [claim]):
        return False
    _mark_job_failed(db, claim.job_id, failure)
    return True


def defer_work(db: Connection, claim: Claim) -> bool:
    """Requeue work after `DEFER_SECONDS` without counting an attempt, as in a storage outage."""
    params = claim.fencing_params | {"delay_seconds": DEFER_SECONDS}
    row_count = QUEUE_SQL["defer_work"].execute(db, **params).rowcount
    metrics.increment(db, metrics.Event.RETRY, metrics.DEFERRED, row_count)
    return bool(row_count)


def release_leases(db: Connection, task_id: str) -> None:
    """Release the leases of `task_id` and requeue its work after `DEFER_SECONDS`."""
    params = {"task_id": task_id, "delay_seconds": DEFER_SECONDS}
    row_count = QUEUE_SQL["defer_task_work"].execute(db, **params).rowcount
    metrics.increment(db, metrics.Event.RETRY, metrics.DEFERRED, row_count)


def retry_fetch(db: Connection, claim: Claim, failure: Failure) -> bool:
    """Count a transient fetch error as an attempt, and requeue with exponential backoff."""
    params = claim.fencing_params | {"delay_seconds": DEFER_SECONDS}
    row = QUEUE_SQL["defer_work_with_backoff"].execute(db, **params).first()
    if row:
        _retry_or_fail(db, row, failure)
    return row is not None


def record_crash(db: Connection, task_id: str, failure: Failure) -> list[UUID]:
    """Count a crash or timeout against the jobs that `task_id` holds, and return their ids.

    Each then runs isolated, so only the job that caused the crash is counted again.
    """
    rows = QUEUE_SQL["requeue_crashed_work"].execute(db, task_id=task_id).all()
    for row in rows:
        _retry_or_fail(db, row, failure)
    return [row.job_id for row in rows]


def try_acquire_sweep_lock(db: Connection) -> bool:
    return bool(db.scalar(select(func.pg_try_advisory_xact_lock(_SWEEP_LOCK_ID))))


def requeue_expired(db: Connection, count_expirations: bool) -> Sequence[Row]:
    """Move work whose lease or deferral has expired to the head of its lane.

    Returns rows of `job_id` and `lease_expired`, which is false for an expired deferral.
    """
    if count_expirations and QUEUE_SQL["has_expired_lease"].execute(db).scalar_one():
        # On a full disk, leases expire because results cannot be written: no job is at fault.
        count_expirations = database.has_free_space(db)
    rows = QUEUE_SQL["requeue_expired_work"].execute(db, count_expirations=count_expirations).all()
    message = f"{MAX_LEASE_EXPIRATIONS} workers in a row stopped responding on this file"
    for job_id in {row.job_id for row in rows if row.lease_expirations >= MAX_LEASE_EXPIRATIONS}:
        _mark_job_failed(db, job_id, Failure(code="worker_lost", message=message))
    expired_count = sum(row.lease_expired for row in rows)
    metrics.increment(db, metrics.Event.RETRY, metrics.LEASE_EXPIRED, expired_count)
    return rows


def _claim_work(
    db: Connection,
    stage: Stage,
    task_id: str,
    lease_seconds: float,
    lanes: Sequence[Lane],
    excluded_owners: Sequence[str],
    limits: dict[str, Any],
) -> list[Claim]:
    lease: dict[str, Any] = {"stage": stage, "lease": uuid4(), "task_id": task_id}
    params = lease | limits | {"lease_seconds": lease_seconds, "lanes": list(lanes)}
    params["excluded_owners"] = list(excluded_owners)
    claims = []
    for row in QUEUE_SQL["claim_work"].execute(db, **params):
        fields = row._asdict() | lease
        fields["lane"] = Lane(row.lane)
        fields["chunk"] = Chunk.model_validate(row.chunk) if row.chunk else None
        claims.append(Claim(**fields))
    return claims


def _advance_stage(
    db: Connection, claim: Claim, stage: Stage, status: Status, **changes: Any
) -> bool:
    if not move_to_stage(db, claim, stage, status, **changes):
        return False
    execute(db, *metrics.bind_increments([metrics.observe_stage(claim.stage, claim.claimed_at)]))
    return True


def _aggregate_results(merged: ChunkResult) -> Result:
    return aggregate_frames(
        merged.frames, kind=merged.kind, threshold=merged.threshold, models=merged.models
    )


def _store_chunk(
    db: Connection, claim: Claim, chunk_result: ChunkResult, frame_inserts: Sequence[BoundStatement]
) -> Result | None:
    """Store one chunk of a split job. If it was the last, return the result of all its chunks."""
    params = {
        "job_id": claim.job_id,
        "step_count": 2 if claim.stage is Stage.SCREEN else 1,  # a cleared chunk skips a stage
        "localizer_model": chunk_result.models.localizer,
    }
    progress = execute(db, *frame_inserts, QUEUE_SQL["record_job_progress"].bind(params)).one()
    if progress.remaining_steps:
        return None
    models = Models(screen=chunk_result.models.screen, localizer=progress.localizer_model)
    all_frames = frames.load_frame_results(db, claim.job_id)
    return _aggregate_results(replace(chunk_result, frames=all_frames, models=models))


def _bind_mark_done(job_id: UUID, result: Result) -> BoundStatement:
    columns = {
        "job_id": job_id,
        "segments": to_json(result.segments).decode(),
        "repetitions": to_json(result.repetitions).decode(),
        "screen_model": result.models.screen,
        "localizer_model": result.models.localizer,
    }
    return QUEUE_SQL["mark_job_done"].bind(vars(result) | columns)


def _retry_or_fail(db: Connection, work_row: Row, failure: Failure) -> None:
    if work_row.crashes < MAX_CRASHES:
        metrics.increment(db, metrics.Event.RETRY, failure.code)
    else:
        message = f"{failure.message} (tried {MAX_CRASHES} times)"
        _mark_job_failed(db, work_row.job_id, Failure(code=failure.code, message=message))


def _mark_job_failed(db: Connection, job_id: UUID, failure: Failure) -> None:
    QUEUE_SQL["delete_job_work"].execute(db, job_id=job_id)
    job = QUEUE_SQL["mark_job_failed"].execute(db, job_id=job_id, **failure.model_dump()).one()
    metrics.increment(db, metrics.Event.COMPLETION, Status.FAILED)
    if job.has_webhook:
        webhooks.enqueue_delivery(db, job_id, "job.finished")
