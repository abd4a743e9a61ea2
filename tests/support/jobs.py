"""Drives jobs through the store directly, without an API or a worker."""

from uuid import uuid4

from sqlalchemy import text

from clonespot.chunks import ChunkResult, FrameResult
from clonespot.results import Failure, Models, Priority, Stage
from clonespot.store import lifecycle
from clonespot.store.scheduling import Lane

FAILURE = Failure(code="crashed", message="injected failure")
LEASE_SECONDS = 3600


def enqueue_job(db, owner="a", priority=Priority.NORMAL, idempotency_key=None, **fields):
    submission = lifecycle.Submission(
        **{"sha256": idempotency_key or uuid4().hex, "priority": priority} | fields
    )
    return lifecycle.enqueue_job(db, uuid4(), owner, submission, idempotency_key, 1000, 0.5).id


def claim_next(db, stage=Stage.SCREEN, task_id="task"):
    return lifecycle.claim_next(db, stage, task_id, LEASE_SECONDS)


def claim_batch(db, batch_slots, task_id="task"):
    return lifecycle.claim_batch(db, Stage.SCREEN, task_id, LEASE_SECONDS, list(Lane), batch_slots)


def complete_chunk(db, claim, score=0, models=None):
    return lifecycle.complete_chunks(db, [(claim, make_chunk_result(claim, score, models))])


def make_chunk_result(claim, score=0, models=None):
    index = claim.chunk.first_index if claim.chunk else 0
    frame = FrameResult(index, index, index + 1, True, 1, 1, score, 0, False, [], None)
    return ChunkResult("image", [frame], claim.threshold, models or Models())


def expire_leases(db):
    """Expire every lease and every deferral."""
    db.execute(text("UPDATE work SET locked_until = '2000-01-01' WHERE locked_until IS NOT NULL"))
