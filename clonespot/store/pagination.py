"""Keyset pagination of jobs. Concurrent writes never cause a job to be skipped or repeated."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime
from typing import Annotated, Literal, NamedTuple
from uuid import UUID

from pydantic import AfterValidator, BaseModel, BeforeValidator, Field
from sqlalchemy import (
    ColumnElement,
    Connection,
    Row,
    and_,
    desc,
    func,
    select,
    text,
    tuple_,
    union_all,
)

from clonespot.results import Decision, Job, Status, Verdict
from clonespot.store.database import set_statement_timeout
from clonespot.store.jobs import load_jobs
from clonespot.store.scopes import Scope, is_in_scope, select_in_scope
from clonespot.store.tables import jobs

NO_SCORE = -1.0
_SCORE_KEY = func.coalesce(jobs.c.score, text("-1"))  # must match the indexes' expression
# Listing every value of the leading columns lets the planner use the index jobs_retention.
_IS_FINISHED = and_(
    jobs.c.media.in_(["clean", "flagged", "deleted"]), jobs.c.legal_hold.in_([False, True])
)
_SELECT_SNAPSHOT = text("""
    SELECT now() - interval '1 minute', pg_snapshot_xmax(snapshot)::text::bigint,
        ARRAY(SELECT pg_snapshot_xip(snapshot)::text::bigint)
    FROM pg_current_snapshot() AS snapshot""")


def _to_utc(timestamp: datetime) -> datetime:
    try:
        return timestamp.astimezone(UTC) if timestamp.tzinfo else timestamp.replace(tzinfo=UTC)
    except OverflowError:
        raise ValueError("is out of range") from None


def _parse_iso_8601(value: object) -> object:
    """Pydantic alone would read the basic format, such as `20990101`, as a Unix time."""
    if not isinstance(value, str):
        return value
    with suppress(ValueError):
        if not value.isdigit() or len(value) == len("YYYYMMDD"):
            return datetime.fromisoformat(value.upper())
    raise ValueError("is not an ISO 8601 date or time, such as 2027-01-31T18:00:00Z")


UtcDatetime = Annotated[datetime, AfterValidator(_to_utc)]
IsoDatetime = Annotated[UtcDatetime, BeforeValidator(_parse_iso_8601)]
Reference = Annotated[str, Field(max_length=512, pattern=r"^[^\x00]*$")]
TransactionId = Annotated[int, Field(ge=0, lt=2**63)]
type Conditions = list[ColumnElement[bool]]


class JobFilters(BaseModel):
    order: Literal["newest", "score"] = "newest"
    owner: str | None = Field(None, max_length=200, pattern=r"^[^\x00]*$")
    status: Status | None = None
    verdict: Verdict | None = None
    kind: Literal["image", "video"] | None = None
    decision: Decision | Literal["none"] | None = None
    duplicate_of: UUID | Literal["none"] | None = None
    reference: Reference | None = None
    sha256: str | None = Field(None, pattern="^[0-9a-f]{64}$")
    min_score: float | None = Field(None, ge=0, le=1)
    created_after: IsoDatetime | None = None
    created_before: IsoDatetime | None = None


class Snapshot(NamedTuple):
    """The MVCC snapshot of a list's first page, which determines the jobs finished by then."""

    visible_before: UtcDatetime
    """A job that finished before this time is visible, whatever its transaction id."""
    xmax: TransactionId
    in_progress: list[TransactionId]


class TimeCursor(NamedTuple):
    created_at: UtcDatetime
    id: UUID


class ScoreCursor(NamedTuple):
    score: Annotated[float, Field(ge=NO_SCORE, le=1)]
    id: UUID
    snapshot: Snapshot


type Cursor = TimeCursor | ScoreCursor


def list_jobs(
    db: Connection, scope: Scope, filters: JobFilters, limit: int, cursor: Cursor | None
) -> tuple[list[Job], Cursor | None]:
    """Return up to `limit` jobs after `cursor`, and the next page's cursor if there are more.

    Call it in a transaction, to which it applies the statement timeout.
    """
    if filters.owner is not None:
        if not is_in_scope(filters.owner, scope):
            return [], None
        scope = (filters.owner,)
    set_statement_timeout(db)
    conditions = _build_conditions(filters)
    entries: Sequence[tuple[Cursor, Row]]
    if filters.order == "newest":
        assert not isinstance(cursor, ScoreCursor)
        entries = _list_by_time(db, scope, conditions, limit + 1, cursor)
    else:
        assert not isinstance(cursor, TimeCursor)
        entries = _list_by_score(db, scope, conditions, limit + 1, cursor)
    next_cursor = entries[limit - 1][0] if len(entries) > limit else None
    return load_jobs(db, [row for _, row in entries[:limit]]), next_cursor


def _build_conditions(filters: JobFilters) -> Conditions:
    values = filters.model_dump(include={"status", "verdict", "kind", "reference", "sha256"})
    conditions = [jobs.c[name] == value for name, value in values.items() if value is not None]
    for name in ("decision", "duplicate_of"):
        if value := getattr(filters, name):
            conditions.append(jobs.c[name] == (None if value == "none" else value))
    if filters.min_score is not None:
        conditions.append(filters.min_score <= _SCORE_KEY)
    if filters.created_after:
        conditions.append(jobs.c.created_at > filters.created_after)
    if filters.created_before:
        conditions.append(jobs.c.created_at < filters.created_before)
    return conditions


def _select_descending(
    db: Connection,
    scope: Scope,
    conditions: Conditions,
    sort_key: ColumnElement,
    limit: int,
    start_key: tuple,
) -> Sequence[Row]:
    """Select rows whose `(sort_key, id)` is below `start_key`, or from the top if it is empty."""
    keyset = [tuple_(sort_key, jobs.c.id) < start_key] if start_key else []
    query = select(jobs, sort_key.label("sort_key")).where(*conditions, *keyset)
    query = query.order_by(sort_key.desc(), jobs.c.id.desc()).limit(limit)
    first_query, *other_queries = select_in_scope(query, scope)
    if not other_queries:
        return db.execute(first_query).all()
    merged = union_all(first_query, *other_queries).order_by(desc("sort_key"), desc("id"))
    return db.execute(merged.limit(limit)).all()


def _list_by_time(
    db: Connection, scope: Scope, conditions: Conditions, limit: int, cursor: TimeCursor | None
) -> list[tuple[TimeCursor, Row]]:
    rows = _select_descending(db, scope, conditions, jobs.c.created_at, limit, tuple(cursor or ()))
    return [(TimeCursor(row.created_at, row.id), row) for row in rows]


def _list_by_score(
    db: Connection, scope: Scope, conditions: Conditions, limit: int, cursor: ScoreCursor | None
) -> list[tuple[ScoreCursor, Row]]:
    """Sort a job that finished after the first page as unscored, so it cannot pass the cursor."""
    snapshot = cursor.snapshot if cursor else Snapshot(*db.execute(_SELECT_SNAPSHOT).one())
    finished_late = and_(
        jobs.c.finished_at > snapshot.visible_before,  # transaction ids restart after a restore
        (jobs.c.finished_by >= snapshot.xmax) | jobs.c.finished_by.in_(snapshot.in_progress),
    )
    start_key = cursor[:2] if cursor else ()
    rows = _select_descending(
        db, scope, [*conditions, finished_late.is_not(True)], _SCORE_KEY, limit, start_key
    )
    rows_by_key = {(NO_SCORE if row.score is None else row.score, row.id): row for row in rows}
    if len(rows) < limit or rows[-1].score is None:
        query = select(jobs).where(_IS_FINISHED, finished_late, *conditions)
        if scope is not None:
            query = query.where(jobs.c.owner.in_(scope))
        if cursor and cursor.score == NO_SCORE:
            query = query.where(jobs.c.id < cursor.id)
        late_jobs = query.cte().prefix_with("MATERIALIZED")  # prevents a scan of the primary key
        late_rows = db.execute(select(late_jobs).order_by(late_jobs.c.id.desc()).limit(limit))
        rows_by_key |= {(NO_SCORE, row.id): row for row in late_rows}
    keys = sorted(rows_by_key, reverse=True)[:limit]
    return [(ScoreCursor(*key, snapshot), rows_by_key[key]) for key in keys]
