"""Select the stored jobs that `clonespot compare` replays. The cost is bounded by the limits."""

from dataclasses import dataclass
from uuid import UUID

from sqlalchemy import Connection, text

from clonespot.results import Decision, Verdict

# Clean jobs are sampled from this many times more recent jobs, so that one burst does not dominate.
SAMPLING_WINDOW_RATIO = 10

_COLUMNS = """
    job.id, job.owner, job.sha256, job.reference, job.timestamps, job.thorough, job.sample_fps,
    job.threshold, job.verdict, job.score, job.frame, job.decision,
    job.media = 'deleted' AS media_deleted"""

# If the retention of a case's first job has ended, its newest duplicate may still have the media.
_SELECT_REVIEWED_CASES = text(f"""
    WITH cases AS (
        SELECT id, media, decided_at FROM unnest(CAST(:decisions AS text[])) AS outcome, LATERAL (
            SELECT id, media, decided_at FROM jobs
            WHERE decision = outcome AND duplicate_of IS NULL
            ORDER BY decided_at DESC, id DESC LIMIT :limit) AS recent)
    SELECT {_COLUMNS} FROM cases JOIN jobs AS job ON job.id = coalesce((
        SELECT id FROM jobs
        WHERE cases.media = 'deleted' AND duplicate_of = cases.id AND status = 'done'
        ORDER BY created_at DESC, id DESC LIMIT 1), cases.id)
    ORDER BY cases.decided_at DESC""")

# Ordering by a hash gives a sample that is the same for every candidate.
_SELECT_CLEAN_WINDOW = text(f"""
    SELECT {_COLUMNS} FROM (
        SELECT * FROM jobs WHERE media = 'clean' AND NOT legal_hold
        ORDER BY finished_at DESC LIMIT :limit) AS job
    WHERE job.verdict = 'clean' AND job.decision IS NULL
    ORDER BY sha256(uuid_send(job.id))""")


@dataclass(frozen=True)
class StoredJob:
    """A finished job's options, result and decision."""

    id: UUID
    owner: str
    sha256: str
    reference: str | None
    timestamps: list[int] | None
    thorough: bool
    sample_fps: float | None
    threshold: float
    verdict: Verdict
    score: float
    frame: int
    decision: Decision | None
    media_deleted: bool


def select_jobs(db: Connection, max_cases: int, clean_count: int) -> list[StoredJob]:
    """Return the latest `max_cases` cases per decision, and `clean_count` unreviewed clean jobs.

    Each of an owner's files appears once, however often it was reposted or rechecked: with its
    latest decision if it has one.
    """
    jobs_by_file: dict[tuple[str, str], StoredJob] = {}
    parameters = {"decisions": list(map(str, Decision)), "limit": max_cases}
    for row in db.execute(_SELECT_REVIEWED_CASES, parameters):
        jobs_by_file.setdefault((row.owner, row.sha256), StoredJob(**row._asdict()))
    total_count = len(jobs_by_file) + clean_count
    for row in db.execute(_SELECT_CLEAN_WINDOW, {"limit": SAMPLING_WINDOW_RATIO * clean_count}):
        jobs_by_file.setdefault((row.owner, row.sha256), StoredJob(**row._asdict()))
    return list(jobs_by_file.values())[:total_count]
