"""Claims, which keep two moderators from being handed the same case.

A claim is advisory: it steers `cases.claim_next_case`, and never blocks a decision. It belongs to
a session, which holds at most one, and it ends with the session.
"""

from collections.abc import Sequence
from datetime import timedelta
from uuid import UUID

from sqlalchemy import ColumnElement, Connection, exists, func, select
from sqlalchemy.dialects.postgresql import insert

from clonespot.store.tables import api_keys, jobs, review_claims, sessions

CLAIM_LIFETIME = timedelta(minutes=5)


def try_claim_case(db: Connection, case_id: UUID, session_digest: bytes) -> bool:
    """Acquire or renew the claim. Return False if the case is decided, or claimed by another."""
    is_own = review_claims.c.session_digest == session_digest
    db.execute(review_claims.delete().where(is_own, review_claims.c.job_id != case_id))
    # The row locks exclude a concurrent erasure or sign-out, which would violate a foreign key.
    undecided_case = (
        select(jobs.c.id, sessions.c.digest, func.now() + CLAIM_LIFETIME)
        .join(sessions, sessions.c.digest == session_digest)
        .where(jobs.c.id == case_id, jobs.c.decision.is_(None))
        .with_for_update(read=True, key_share=True)
    )
    claim = insert(review_claims).from_select(
        ["job_id", "session_digest", "expires_at"], undecided_case
    )
    upsert = claim.on_conflict_do_update(
        index_elements=["job_id"],
        set_={"session_digest": session_digest, "expires_at": claim.excluded.expires_at},
        where=is_own | (review_claims.c.expires_at <= func.now()),
    )
    return db.execute(upsert.returning(review_claims.c.job_id)).first() is not None


def get_claimants(
    db: Connection, case_ids: Sequence[UUID], session_digest: bytes
) -> dict[UUID, str]:
    """Return the moderator's name for each of `case_ids` that another session has claimed."""
    query = (
        select(review_claims.c.job_id, api_keys.c.owner)
        .select_from(review_claims.join(sessions).join(api_keys))
        .where(review_claims.c.job_id.in_(case_ids), _is_held_by_other(session_digest))
    )
    return dict(db.execute(query).all())


def is_claimable(case_id: ColumnElement[UUID], session_digest: bytes) -> ColumnElement[bool]:
    return ~exists().where(review_claims.c.job_id == case_id, _is_held_by_other(session_digest))


def _is_held_by_other(session_digest: bytes) -> ColumnElement[bool]:
    is_active = review_claims.c.expires_at > func.now()
    return is_active & (review_claims.c.session_digest != session_digest)
