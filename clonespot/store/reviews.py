"""Moderators' decisions. The latest one that was not undone is in effect; all are retained.

A case is a job together with its duplicates. A decision is written to every job of the case, so
that each keeps its history when another is erased. `reposts.lock_case` serializes decisions.
"""

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Literal
from uuid import UUID

from sqlalchemy import ColumnElement, Connection, Row, func, literal, select

from clonespot.results import Decision, Status
from clonespot.store import metrics, reposts, webhooks
from clonespot.store.jobs import get_job_row
from clonespot.store.keys import ApiKey
from clonespot.store.tables import jobs, review_claims, reviews


class ReviewConflictError(Exception):
    """The case's decision is not the one that the caller expected. The message names it."""

    def __init__(self, current: Row | None) -> None:
        if current is None:
            super().__init__("the case is now undecided")
        else:
            timestamp = f"{current.created_at.astimezone(UTC):%Y-%m-%d %H:%M:%S} UTC"
            super().__init__(f"{current.reviewer} {current.decision} this case at {timestamp}")


def record_decision(
    db: Connection,
    job_id: UUID,
    key: ApiKey,
    decision: Decision,
    note: str | None,
    reviewer: str | None,
    expected_decision: Decision | Literal["none"] | None = None,
) -> int | None:
    """Decide the case of `job_id`, and return the id of that job's new review.

    Returns None if the job has no verdict or is outside the scope of `key`. Raises
    `ReviewConflictError` if `expected_decision` is given and is not the decision in effect.
    """
    case_id = reposts.lock_case(db, job_id, key.scope)
    job = get_job_row(db, job_id, key.scope)
    if case_id is None or job is None or job.status != Status.DONE:
        return None
    if expected_decision not in (None, job.decision or "none"):
        raise ReviewConflictError(find_current_review(list_history(db, job_id)))
    decided_at = db.execute(select(func.clock_timestamp())).scalar_one()
    values = {
        "decision": decision.value,
        "note": note or None,
        "reviewer": reviewer or key.owner,
        "key_id": key.id,
        "created_at": decided_at,
    }
    columns = (literal(value, reviews.c[name].type) for name, value in values.items())
    rows = select(jobs.c.id, *columns).where(_is_in_case(case_id))
    insert = reviews.insert().from_select(["job_id", *values], rows)
    inserted = db.execute(insert.returning(reviews.c.job_id, reviews.c.id))
    review_ids: dict[UUID, int] = dict(inserted.all())
    _apply_decision(db, case_id, decision, decided_at)
    db.execute(review_claims.delete().where(review_claims.c.job_id == case_id))
    metrics.record_decision(db, case_id, decision)
    return review_ids[job_id]


def undo_decision(db: Connection, job_id: UUID, key: ApiKey, review_id: int) -> bool:
    """Undo the review `review_id` of `job_id`, which restores the previous decision, if any.

    Returns False unless `key` recorded that review. Raises `ReviewConflictError` if a later
    decision has replaced it. Undoing a review twice has no further effect.
    """
    if (case_id := reposts.lock_case(db, job_id, key.scope)) is None:
        return False
    history = list_history(db, job_id)
    review = next((row for row in history if (row.id, row.key_id) == (review_id, key.id)), None)
    if review is None or review.undone_at:
        return review is not None
    if (current := find_current_review(history)) is not review:
        raise ReviewConflictError(current)
    job_ids = select(jobs.c.id).where(_is_in_case(case_id))
    is_copy = reviews.c.job_id.in_(job_ids) & (reviews.c.created_at == review.created_at)
    db.execute(reviews.update().where(is_copy).values(undone_at=func.clock_timestamp()))
    if previous := find_current_review([row for row in history if row is not review]):
        _apply_decision(db, case_id, Decision(previous.decision), previous.created_at)
    else:
        _apply_decision(db, case_id, None, None)
    return True


def list_history(db: Connection, job_id: UUID) -> Sequence[Row]:
    """Return the job's reviews, oldest first, including those that were undone."""
    query = select(reviews).where(reviews.c.job_id == job_id).order_by(reviews.c.id)
    return db.execute(query).all()


def find_current_review(history: Sequence[Row]) -> Row | None:
    return next((row for row in reversed(history) if not row.undone_at), None)


def get_undoable_review(db: Connection, review_id: int, key: ApiKey) -> Row | None:
    """Return the review with its job's `reference`, if `key` recorded it and it is in effect."""
    query = (
        select(reviews, jobs.c.reference)
        .join(jobs)
        .where(reviews.c.id == review_id, reviews.c.key_id == key.id)
        .where(reviews.c.created_at == jobs.c.decided_at)
    )
    return db.execute(query).first()


def _is_in_case(case_id: UUID) -> ColumnElement[bool]:
    return (jobs.c.id == case_id) | (jobs.c.duplicate_of == case_id)


def _apply_decision(
    db: Connection, case_id: UUID, decision: Decision | None, decided_at: datetime | None
) -> None:
    update = jobs.update().where(_is_in_case(case_id))
    update = update.values(decision=decision, decided_at=decided_at)
    job_ids = db.scalars(update.returning(jobs.c.id)).all()
    webhooks.enqueue_deliveries(db, job_ids, "job.reviewed" if decision else "job.reopened")
