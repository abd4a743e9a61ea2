"""Reposts: jobs that reuse the result of an identical job of the same owner.

A duplicate's `duplicate_of` names the original, which is never a duplicate itself. Together they
are one case. Reuse, decisions and erasure are serialized by an advisory lock on the owner and the
content, which a transaction acquires before any row lock.

Only a worker knows the models' labels, so reuse is decided when work is claimed. Identical jobs
run one at a time: the first runs the models while the others wait for its result.
"""

from collections.abc import Sequence
from enum import Enum
from uuid import UUID

from sqlalchemy import Connection, Row

from clonespot.results import Models, Priority, Stage, Status
from clonespot.store import jobs, lifecycle, metrics, webhooks
from clonespot.store.scopes import Scope
from clonespot.store.statements import execute, load_statements
from clonespot.store.work_items import Claim

_SQL = load_statements("reposts.sql")


class RepostAction(Enum):
    """The outcome of `resolve_repost`. The caller keeps its claim only after ANALYZE."""

    ANALYZE = "not a repost"
    REUSED = "reused the result of an identical job"
    WAITING = "waiting for an identical job"
    TO_LOCALIZER = "requeued for a localizer to compare its model"
    TO_SCREEN = "requeued for the screen, because the localizer has changed"
    LEASE_LOST = "the lease had expired"

    @property
    def next_stage(self) -> Stage | None:
        """The stage whose workers the caller must notify."""
        stages = {RepostAction.TO_LOCALIZER: Stage.LOCALIZE, RepostAction.TO_SCREEN: Stage.SCREEN}
        return stages.get(self)


def resolve_repost(db: Connection, claim: Claim, models: Models) -> RepostAction:
    """Decide whether a claim with `may_be_repost` needs analysis. Use a separate transaction.

    `models` has the labels of the models that the calling process has loaded.
    """
    lock_content(db, [claim.job_id])
    job = _SQL["lock_claimed_job"].execute(db, job_id=claim.job_id).first()
    if job is None:
        return RepostAction.LEASE_LOST
    screen_model = models.screen if claim.stage is Stage.SCREEN else job.screen_model
    params = job._asdict() | {"screen_model": screen_model, "localizer_model": models.localizer}
    original = _SQL["find_original"].execute(db, **params).first()
    if original and original.localizer_model in (None, models.localizer):
        action, holds_lease = RepostAction.REUSED, _reuse_result(db, claim, original.id)
    elif original:
        action, holds_lease = RepostAction.TO_LOCALIZER, _forward(db, claim, screen_model)
    elif running_job := _SQL["find_running_job"].execute(db, **params).first():
        action, holds_lease = RepostAction.WAITING, _defer_repost(db, claim, job, running_job)
    else:
        action = RepostAction.ANALYZE
        holds_lease = bool(_SQL["start_analysis"].execute(db, **claim.fencing_params).rowcount)
        if claim.stage is Stage.LOCALIZE:
            action = RepostAction.TO_SCREEN
            holds_lease = lifecycle.move_to_stage(db, claim, Stage.SCREEN, Status.SCREENING)
    return action if holds_lease else RepostAction.LEASE_LOST


def lock_content(db: Connection, job_ids: Sequence[UUID]) -> None:
    """Lock the cases of `job_ids` until the transaction ends."""
    _SQL["lock_content"].execute(db, job_ids=list(job_ids))


def lock_case(db: Connection, job_id: UUID, scope: Scope) -> UUID | None:
    """Lock the job's case and return its original's id, or None if the job is not in `scope`."""
    lock_content(db, [job_id])
    job = jobs.get_job_row(db, job_id, scope)
    return None if job is None else job.duplicate_of or job.id


def promote_duplicates(db: Connection, erased_ids: Sequence[UUID]) -> None:
    """Give each case whose original is in `erased_ids` a new original. Needs `lock_content`."""
    for job_id in erased_ids:
        params = {"original_id": job_id, "erased_ids": list(erased_ids)}
        _SQL["promote_oldest_duplicate"].execute(db, **params)


def _reuse_result(db: Connection, claim: Claim, original_id: UUID) -> bool:
    if not lifecycle.delete_leased_work(db, [claim]):
        return False
    job = _SQL["copy_result"].execute(db, job_id=claim.job_id, original_id=original_id).one()
    observations = [
        metrics.observe_verdict(job.verdict, job.score, job.localized),
        metrics.Observation(metrics.Event.REPOST, "reused"),
    ]
    execute(db, *metrics.bind_increments(observations))
    if claim.has_webhook:
        webhooks.enqueue_delivery(db, claim.job_id, "job.finished")
        if job.decision:  # a receiver that acts only on decisions must learn of this one too
            webhooks.enqueue_delivery(db, claim.job_id, "job.reviewed")
    return True


def _forward(db: Connection, claim: Claim, screen_model: str | None) -> bool:
    """Requeue the job, unscreened, for a process that knows the localizer's label."""
    if not lifecycle.move_to_stage(db, claim, Stage.LOCALIZE, Status.QUEUED):
        return False
    _SQL["set_screen_model"].execute(db, job_id=claim.job_id, screen_model=screen_model)
    return True


def _defer_repost(db: Connection, claim: Claim, job: Row, running_job: Row) -> bool:
    if not _SQL["defer_repost"].execute(db, **claim.fencing_params).rowcount:
        return False
    if (job.priority, running_job.priority) == (Priority.NORMAL, Priority.BULK):
        # Priority inheritance: otherwise a normal job would wait behind the bulk backlog.
        _SQL["promote_bulk_work"].execute(db, job_id=running_job.id)
    return True
