"""Queries of the review pages. A case is a flagged or reviewed job together with its duplicates."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Literal
from uuid import UUID

from pydantic import BaseModel, Field
from sqlalchemy import ColumnElement, Connection, Row, func, select, text, tuple_

from clonespot.results import Decision, Job, Verdict
from clonespot.store import claims, reviews
from clonespot.store.pagination import Conditions, Reference
from clonespot.store.scopes import Scope, select_in_scope
from clonespot.store.tables import frames, jobs

SCORE_ROUNDING = 0.005  # the pages show two decimals, and `min_score` must agree with them
MAX_LISTED_DUPLICATES = 20
MAX_COUNT = 1000

type Position = tuple[float | datetime, UUID]
"""A row's sort key and id."""

# These are spelled as in the partial indexes.
_RANK = func.coalesce(jobs.c.score, text("-1"))
_IS_CASE = (jobs.c.verdict == Verdict.FORGED) | jobs.c.decision.is_not(None)
_CASE_ID = func.coalesce(jobs.c.duplicate_of, jobs.c.id)


class CaseFilters(BaseModel):
    decision: Decision | Literal["none", "any"] = "none"
    reference: Reference | None = None
    """Part of a case's reference, or any job's whole reference or id."""
    owner: Reference | None = None
    kind: Literal["image", "video"] | None = None
    min_score: float | None = Field(None, ge=0, le=1)

    @property
    def lists_open_cases(self) -> bool:
        return self.decision == "none"

    @property
    def lists_decided_cases(self) -> bool:
        return isinstance(self.decision, Decision)

    def get_position(self, job: Job) -> Position:
        """Return where `job` is in the order in which `claim_next_case` visits cases."""
        if self.lists_decided_cases:
            return job.review.created_at if job.review else job.created_at, job.id
        return job.score or 0, job.id


@dataclass(frozen=True)
class CaseDetails:
    history: Sequence[Row]
    duplicates: Sequence[Row]
    """The case's other jobs, oldest first."""
    job_count: int
    media_job_id: UUID | None
    """A job of the case whose media has not passed its retention period."""
    page_count: int
    flagged_pages: dict[int, float]
    """Scores by frame index. Empty for a video."""


def list_cases(
    db: Connection, scope: Scope, filters: CaseFilters, limit: int, after: Position | None
) -> list[Row]:
    """Return job rows with a `sort_key`, in descending order of (`sort_key`, `id`).

    Open cases are sorted by score, decided ones by the time of the decision, and a mixed list by
    the time of submission. A search may return several jobs of one case.
    """
    return _select_jobs(db, scope, filters, [], limit, after)


def count_cases(db: Connection, scope: Scope, filters: CaseFilters) -> int:
    """Count the matching cases, up to `MAX_COUNT`."""
    rows = _select_jobs(db, scope, filters, [], MAX_COUNT, None, columns=[jobs.c.id])
    return MAX_COUNT if len(rows) == MAX_COUNT else len({row.case_id for row in rows})


def claim_next_case(
    db: Connection,
    scope: Scope,
    filters: CaseFilters,
    session_digest: bytes,
    after: Position | None,
) -> UUID | None:
    """Claim the next open case that no other session holds, wrapping around after the last.

    If `filters` lists decided cases, return the next of those instead, without a claim.
    """
    if filters.lists_decided_cases:
        return next((row.id for row in list_cases(db, scope, filters, 1, after)), None)
    filters = filters.model_copy(update={"decision": "none"})
    conditions = [jobs.c.verdict == Verdict.FORGED, claims.is_claimable(_CASE_ID, session_digest)]
    if after:
        current_case_id = db.scalar(select(_CASE_ID).where(jobs.c.id == after[1]))
        conditions.append(_CASE_ID.is_distinct_from(current_case_id))
    for position in (after, None) if after else (None,):
        while rows := _select_jobs(db, scope, filters, conditions, 1, position):
            if claims.try_claim_case(db, rows[0].case_id, session_digest):
                return rows[0].id
            position = rows[0].sort_key, rows[0].id  # another moderator won the race for it
    return None


def load_case_details(db: Connection, job: Job) -> CaseDetails:
    case_id = job.duplicate_of or job.id
    columns = select(jobs.c.id, jobs.c.reference, jobs.c.created_at, jobs.c.media)
    duplicates = columns.where(jobs.c.duplicate_of == case_id).order_by(jobs.c.created_at)
    case_jobs = [
        *db.execute(columns.where(jobs.c.id == case_id)),
        *db.execute(duplicates.limit(MAX_COUNT - 1)),
    ]
    page_query = select(frames.c["index"], frames.c.verdict, frames.c.score)
    page_query = page_query.where(frames.c.job_id == job.id).order_by(frames.c["index"])
    pages = db.execute(page_query).all() if job.kind == "image" else []
    retained_ids = (row.id for row in case_jobs if row.media != "deleted")
    return CaseDetails(
        history=reviews.list_history(db, job.id),
        duplicates=[row for row in case_jobs if row.id != job.id][:MAX_LISTED_DUPLICATES],
        job_count=len(case_jobs),
        media_job_id=next(retained_ids, None) if job.media_deleted else job.id,
        page_count=len(pages),
        flagged_pages={index: score for index, verdict, score in pages if verdict == "forged"},
    )


def _select_jobs(
    db: Connection,
    scope: Scope,
    filters: CaseFilters,
    conditions: Conditions,
    limit: int,
    after: Position | None,
    columns: Sequence[ColumnElement] = tuple(jobs.c),
) -> list[Row]:
    """Merge one query per owner and way of matching, since each can use an index by itself."""
    sort_key = _get_sort_key(filters)
    query = select(*columns, sort_key.label("sort_key"), _CASE_ID.label("case_id"))
    query = query.where(*conditions, *_build_filter_conditions(filters))
    if after:
        query = query.where(tuple_(sort_key, jobs.c.id) < after)
    query = query.order_by(sort_key.desc(), jobs.c.id.desc()).limit(limit)
    rows = {
        row.id: row
        for owner_query in select_in_scope(query, scope)
        for match_conditions in _build_match_alternatives(filters)
        for row in db.execute(owner_query.where(*match_conditions))
    }
    return sorted(rows.values(), key=lambda row: (row.sort_key, row.id), reverse=True)[:limit]


def _get_sort_key(filters: CaseFilters) -> ColumnElement:
    if filters.lists_open_cases:
        return _RANK
    return jobs.c.decided_at if filters.lists_decided_cases else jobs.c.created_at


def _build_filter_conditions(filters: CaseFilters) -> Conditions:
    conditions: Conditions = []
    if filters.decision != "any":
        conditions.append(
            jobs.c.decision == (None if filters.lists_open_cases else filters.decision)
        )
    if filters.owner:
        conditions.append(jobs.c.owner == filters.owner)
    if filters.kind:
        conditions.append(jobs.c.kind == filters.kind)
    if filters.min_score:
        conditions.append(filters.min_score - SCORE_ROUNDING <= _RANK)
    return conditions


def _build_match_alternatives(filters: CaseFilters) -> list[Conditions]:
    is_case = jobs.c.verdict == Verdict.FORGED if filters.lists_open_cases else _IS_CASE
    if not (term := filters.reference):
        return [[is_case, jobs.c.duplicate_of.is_(None)]]
    pattern = "%" + re.sub(r"[\\%_]", r"\\\g<0>", term) + "%"
    alternatives = [[is_case, jobs.c.reference.ilike(pattern)], [jobs.c.reference == term]]
    if re.fullmatch("[0-9a-f]{8,32}", id_prefix := term.lower().replace("-", "")):
        first, last = (UUID(id_prefix.ljust(32, digit)) for digit in "0f")
        alternatives.append([jobs.c.id.between(first, last)])
    return alternatives
