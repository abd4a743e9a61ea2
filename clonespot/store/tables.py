"""The table definitions at the latest schema revision."""

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    DateTime,
    Double,
    ForeignKey,
    ForeignKeyConstraint,
    Identity,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    Uuid,
    func,
    text,
)
from sqlalchemy.dialects.postgresql import ARRAY, JSONB

metadata = MetaData()

_SCORE_KEY = "coalesce(score, -1)"
_IS_CASE = text("verdict = 'forged' OR decision IS NOT NULL")
_IS_OPEN_CASE = text("verdict = 'forged' AND decision IS NULL AND duplicate_of IS NULL")
_IS_DECIDED_CASE = text("decision IS NOT NULL AND duplicate_of IS NULL")

api_keys = Table(
    "api_keys",
    metadata,
    Column("id", Text, primary_key=True),
    Column("digest", LargeBinary, nullable=False, unique=True),
    Column("owner", Text, nullable=False),
    Column("role", Text, nullable=False),
    Column("created_at", DateTime(timezone=True), nullable=False, server_default=func.now()),
    Column("revoked_at", DateTime(timezone=True)),
    Column("scope", ARRAY(Text)),  # the owners that a moderator's key is restricted to
)

jobs = Table(
    "jobs",
    metadata,
    Column("id", Uuid, primary_key=True),
    Column("owner", Text, nullable=False),
    Column("status", Text, nullable=False),
    Column("kind", Text),
    Column("priority", Text, nullable=False),
    Column("thorough", Boolean, nullable=False),
    Column("sample_fps", Double),
    Column("url", Text),
    Column("timestamps", ARRAY(BigInteger)),  # of a frame set: one per part of the upload
    Column("sha256", Text),
    Column("reference", Text),
    Column("metadata", JSONB(none_as_null=True)),
    Column("webhook_url", Text),
    Column("recheck_of", ForeignKey("jobs.id", ondelete="SET NULL")),
    Column("idempotency_key", Text),
    Column("fingerprint", Text),  # of the request that used the idempotency key
    Column("steps", Integer, nullable=False, server_default="2"),  # two per chunk
    Column("steps_done", Integer, nullable=False, server_default="0"),
    Column("width", Integer),
    Column("height", Integer),
    Column("duration_ms", BigInteger),
    Column("verdict", Text),
    Column("score", Double),
    Column("threshold", Double),  # fixed at acceptance
    Column("requested_threshold", Double),  # the submission's option, which rechecks inherit
    Column("analysis_scale", Double),
    Column("repetitions", JSONB, nullable=False, server_default="[]"),
    Column("screen_score", Double),
    Column("localized", Boolean, nullable=False, server_default="false"),
    Column("screen_model", Text),
    Column("localizer_model", Text),
    Column("frame", Integer),  # the index of the highest-scoring frame
    Column("segments", JSONB, nullable=False, server_default="[]"),
    Column("error_code", Text),
    Column("error_message", Text),
    Column("created_at", DateTime(timezone=True), nullable=False, server_default=func.now()),
    Column("finished_at", DateTime(timezone=True)),
    Column("finished_by", BigInteger),  # the transaction id, for cursors' snapshots
    Column("media", Text),  # retention class once finished: `clean`, `flagged`, then `deleted`
    Column("decision", Text),  # of the latest review
    Column("decided_at", DateTime(timezone=True)),
    Column("duplicate_of", ForeignKey("jobs.id", ondelete="SET NULL")),
    Column("legal_hold", Boolean, nullable=False, server_default="false"),
    Index(
        "jobs_idempotency",
        "owner",
        "idempotency_key",
        unique=True,
        postgresql_where=text("idempotency_key IS NOT NULL"),
    ),
    Index("jobs_newest", "created_at", "id"),
    Index("jobs_owner_newest", "owner", "created_at", "id"),
    Index("jobs_status", "status", "created_at", "id", postgresql_where=text("status <> 'done'")),
    Index("jobs_forged", "created_at", "id", postgresql_where=text("verdict = 'forged'")),
    Index(
        "jobs_verdict_score",
        "verdict",
        text(_SCORE_KEY),
        "id",
        postgresql_where=text("verdict IS NOT NULL"),
    ),
    Index(
        "jobs_undecided",
        text(_SCORE_KEY),
        "id",
        postgresql_where=text("verdict = 'forged' AND decision IS NULL"),
    ),
    Index(
        "jobs_decided",
        "decision",
        "created_at",
        "id",
        postgresql_where=text("decision IS NOT NULL"),
    ),
    Index("jobs_video", "created_at", "id", postgresql_where=text("kind = 'video'")),
    Index(
        "jobs_retention",
        "media",
        "legal_hold",
        "finished_at",
        postgresql_where=text("media IS NOT NULL"),
    ),
    Index("jobs_recheck", "recheck_of", postgresql_where=text("recheck_of IS NOT NULL")),
    Index("jobs_score", text(_SCORE_KEY), "id"),
    Index("jobs_owner_score", "owner", text(_SCORE_KEY), "id"),
    Index("jobs_reference", "reference", postgresql_where=text("reference IS NOT NULL")),
    Index("jobs_content", "sha256", "owner", "duplicate_of", "status"),
    Index(
        "jobs_duplicates",
        "duplicate_of",
        "created_at",
        "id",
        postgresql_where=text("duplicate_of IS NOT NULL"),
    ),
    Index("jobs_open_cases", text(_SCORE_KEY), "id", postgresql_where=_IS_OPEN_CASE),
    Index("jobs_owner_open_cases", "owner", text(_SCORE_KEY), "id", postgresql_where=_IS_OPEN_CASE),
    Index("jobs_decided_cases", "decision", "decided_at", "id", postgresql_where=_IS_DECIDED_CASE),
    Index(
        "jobs_owner_decided_cases",
        "owner",
        "decision",
        "decided_at",
        "id",
        postgresql_where=_IS_DECIDED_CASE,
    ),
    Index(
        "jobs_owner_decided_score",
        "owner",
        "decision",
        text(_SCORE_KEY),
        "id",
        postgresql_where=text("decision IS NOT NULL"),
    ),
    Index("jobs_cases", "created_at", "id", postgresql_where=_IS_CASE),
    Index("jobs_owner_cases", "owner", "created_at", "id", postgresql_where=_IS_CASE),
    Index(
        "jobs_case_reference",
        "reference",
        postgresql_using="gin",
        postgresql_ops={"reference": "gin_trgm_ops"},
        postgresql_with={"fastupdate": "off"},
        postgresql_where=_IS_CASE,
    ),
)

# The queue: one row per unfinished chunk of a job. An image is a single chunk.
work = Table(
    "work",
    metadata,
    Column("id", BigInteger, Identity(), primary_key=True),
    Column("job_id", ForeignKey("jobs.id", ondelete="CASCADE"), nullable=False),
    Column("is_last_chunk", Boolean, nullable=False, server_default="true"),
    Column("stage", Text, nullable=False),
    Column("owner", Text, nullable=False),
    Column("lane", Text, nullable=False),
    Column("virtual_time", BigInteger, nullable=False),  # fair queuing order within a lane
    Column("chunk", JSONB(none_as_null=True)),  # null until the file has been opened
    Column("queued_at", DateTime(timezone=True), nullable=False, server_default=func.now()),
    Column("lease", Uuid),  # the fencing token
    Column("locked_until", DateTime(timezone=True)),  # end of the lease or deferral
    Column("task_id", Text),  # the Celery task that holds the lease
    Column("crashes", Integer, nullable=False, server_default="0"),
    Column("lease_expirations", Integer, nullable=False, server_default="0"),
    Column("may_be_repost", Boolean, nullable=False, server_default="false"),  # see reposts.py
    Index("work_job", "job_id"),
    Index(
        "work_next",
        "stage",
        "lane",
        "virtual_time",
        "id",
        postgresql_where=text("locked_until IS NULL"),
    ),
    Index("work_owner", "owner", "lane", "stage", "virtual_time"),
    Index("work_locked", "locked_until", postgresql_where=text("locked_until IS NOT NULL")),
)

frames = Table(
    "frames",
    metadata,
    Column("job_id", ForeignKey("jobs.id", ondelete="CASCADE"), primary_key=True),
    Column("index", Integer, primary_key=True),
    Column("timestamp_ms", BigInteger),
    Column("until_ms", BigInteger),
    Column("independent", Boolean, nullable=False),
    Column("width", Integer, nullable=False),
    Column("height", Integer, nullable=False),
    Column("verdict", Text, nullable=False),
    Column("score", Double, nullable=False),
    Column("screen_score", Double),
    Column("localized", Boolean, nullable=False),
    Column("mask", LargeBinary),  # PNG: red is the target, green its source
    Column("analysis_scale", Double),
    Column("repetitions", JSONB, nullable=False, server_default="[]"),
    Column("damage", Text),  # set if the decoder lost content
)

clones = Table(
    "clones",
    metadata,
    Column("job_id", Uuid, primary_key=True),
    Column("frame", Integer, primary_key=True),
    Column("index", Integer, primary_key=True),
    Column("source_box", ARRAY(Integer), nullable=False),
    Column("source_area", Integer, nullable=False),
    Column("target_box", ARRAY(Integer), nullable=False),
    Column("target_area", Integer, nullable=False),
    Column("score", Double, nullable=False),
    Column("direction_confidence", Double, nullable=False),
    Column("rotation_degrees", Double, nullable=False),
    Column("scale", Double, nullable=False),
    Column("mirrored", Boolean, nullable=False),
    ForeignKeyConstraint(
        ["job_id", "frame"], ["frames.job_id", "frames.index"], ondelete="CASCADE"
    ),
)

reviews = Table(
    "reviews",
    metadata,
    Column("id", BigInteger, Identity(), primary_key=True),
    Column("job_id", ForeignKey("jobs.id", ondelete="CASCADE"), nullable=False),
    Column("decision", Text, nullable=False),
    Column("note", Text),
    Column("reviewer", Text, nullable=False),
    Column("key_id", ForeignKey("api_keys.id"), nullable=False),
    Column("created_at", DateTime(timezone=True), nullable=False),
    Column("undone_at", DateTime(timezone=True)),
    Index("reviews_job", "job_id", "id"),
)

webhooks = Table(
    "webhooks",
    metadata,
    Column("id", Uuid, primary_key=True),
    Column("job_id", ForeignKey("jobs.id", ondelete="CASCADE"), nullable=False),
    Column("owner", Text, nullable=False),
    Column("type", Text, nullable=False),
    Column("url", Text, nullable=False),
    Column("receivers", ARRAY(Text), nullable=False),  # its host, and its host with its path
    Column("body", Text),  # null once there will be no further attempt
    Column("state", Text, nullable=False, server_default="pending"),
    Column("attempts", Integer, nullable=False, server_default="0"),
    Column("last_error", Text),
    Column("next_attempt_at", DateTime(timezone=True)),
    Column("created_at", DateTime(timezone=True), nullable=False),
    Index("webhooks_job", "job_id"),
    Index(
        "webhooks_due",
        "owner",
        "next_attempt_at",
        postgresql_where=text("next_attempt_at IS NOT NULL"),
    ),
)

# Owners' own signing secrets. A secret expires after it is rotated.
webhook_secrets = Table(
    "webhook_secrets",
    metadata,
    Column("id", BigInteger, Identity(), primary_key=True),
    Column("owner", Text, nullable=False),
    Column("secret", Text, nullable=False),
    Column("created_at", DateTime(timezone=True), nullable=False, server_default=func.now()),
    Column("expires_at", DateTime(timezone=True)),
    Index("webhook_secrets_owner", "owner"),
)

# Tombstones for media that is not yet deleted from the storage.
erasures = Table(
    "erasures",
    metadata,
    Column("job_id", Uuid, primary_key=True),
    Column("due_at", DateTime(timezone=True), nullable=False, server_default=func.now()),
)

# Sessions of the review page.
sessions = Table(
    "sessions",
    metadata,
    Column("digest", LargeBinary, primary_key=True),
    Column("key_id", ForeignKey("api_keys.id"), nullable=False),
    Column("expires_at", DateTime(timezone=True), nullable=False),
)

# The session that has a case open, so that other moderators get other cases.
review_claims = Table(
    "review_claims",
    metadata,
    Column("job_id", ForeignKey("jobs.id", ondelete="CASCADE"), primary_key=True),
    Column("session_digest", ForeignKey("sessions.digest", ondelete="CASCADE"), nullable=False),
    Column("expires_at", DateTime(timezone=True), nullable=False),
    Index("review_claims_session", "session_digest"),
)

# Workers' heartbeats.
workers = Table(
    "workers",
    metadata,
    Column("id", Text, primary_key=True),
    Column("stages", ARRAY(Text), nullable=False),
    Column("seen_at", DateTime(timezone=True), nullable=False),
    prefixes=["UNLOGGED"],
)

# Counters for the metrics, sharded to avoid row lock contention.
counters = Table(
    "counters",
    metadata,
    Column("event", Text, primary_key=True),
    Column("label", Text, primary_key=True),
    Column("bucket", Integer, primary_key=True),
    Column("shard", Integer, primary_key=True),
    Column("count", BigInteger, nullable=False),
    Column("total", Double, nullable=False),  # the sum of the observed values
)
