"""Reading jobs. A job outside `scope` is treated as missing."""

from collections import defaultdict
from collections.abc import Sequence
from uuid import UUID

from sqlalchemy import BindParameter, Connection, Row, bindparam, select

from clonespot.results import Failure, Job, Models, Review, Verdict, Webhook
from clonespot.store import frames
from clonespot.store.scopes import Scope, is_in_scope
from clonespot.store.statements import Statement
from clonespot.store.tables import reviews, webhooks

_SELECT_JOB = Statement("select_job", "SELECT * FROM jobs WHERE id = :job_id")
_SELECT_FINISHED = Statement(
    "select_finished_jobs",
    """
    SELECT job_id FROM unnest(CAST(:job_ids AS text[])) AS job_id
    WHERE NOT EXISTS (SELECT FROM jobs WHERE id = job_id::uuid AND finished_at IS NULL)""",
)
_JOB_IDS: BindParameter[UUID] = bindparam("job_ids", expanding=True)
_SELECT_REVIEWS = (
    select(reviews)
    .where(reviews.c.job_id.in_(_JOB_IDS), reviews.c.undone_at.is_(None))
    .order_by(reviews.c.id)
)
_SELECT_WEBHOOKS = (
    select(webhooks.c.job_id, *(webhooks.c[name] for name in Webhook.model_fields))
    .where(webhooks.c.job_id.in_(_JOB_IDS))
    .order_by(webhooks.c.created_at)
)


def get_job_row(db: Connection, job_id: UUID, scope: Scope) -> Row | None:
    row = _SELECT_JOB.execute(db, job_id=job_id).first()
    return row if row and is_in_scope(row.owner, scope) else None


def get_job(db: Connection, job_id: UUID, scope: Scope) -> Job | None:
    row = get_job_row(db, job_id, scope)
    return load_jobs(db, [row])[0] if row else None


def filter_finished_jobs(db: Connection, job_ids: Sequence[str]) -> list[str]:
    """Return the `job_ids` that are done, failed or erased."""
    return list(_SELECT_FINISHED.execute(db, job_ids=list(job_ids)).scalars())


def list_reviews(db: Connection, job_id: UUID) -> list[Review]:
    """Return a job's reviews, oldest first."""
    return [Review(**row._asdict()) for row in db.execute(_SELECT_REVIEWS, {"job_ids": [job_id]})]


def load_jobs(db: Connection, rows: Sequence[Row]) -> list[Job]:
    """Build a `Job` per row. A related table is queried only if some row refers to it."""
    forged_keys = [(row.id, row.frame) for row in rows if row.verdict == Verdict.FORGED]
    clones = frames.load_clones(db, forged_keys)
    latest_reviews, deliveries = {}, defaultdict(list)
    if job_ids := [row.id for row in rows if row.decision]:
        for review in db.execute(_SELECT_REVIEWS, {"job_ids": job_ids}):
            latest_reviews[review.job_id] = Review(**review._asdict())
    if job_ids := [row.id for row in rows if row.webhook_url and row.finished_at]:
        for delivery in db.execute(_SELECT_WEBHOOKS, {"job_ids": job_ids}):
            deliveries[delivery.job_id].append(Webhook(**delivery._asdict()))
    return [
        Job(
            **row._asdict(),
            **frames.build_image_urls(row.id, row.frame, row.verdict),
            clones=clones[row.id, row.frame],
            review=latest_reviews.get(row.id),
            webhooks=deliveries[row.id],
            progress=1 if row.finished_at else row.steps_done / row.steps,
            media_deleted=row.media == "deleted",
            models=Models(screen=row.screen_model, localizer=row.localizer_model),
            error=row.error_code and Failure(code=row.error_code, message=row.error_message),
        )
        for row in rows
    ]
