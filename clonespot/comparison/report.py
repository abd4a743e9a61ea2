"""Summarize replays. The models' field names are the keys of `compare --json`."""

from collections import Counter
from collections.abc import Iterable, Sequence
from uuid import UUID

from pydantic import BaseModel

from clonespot.comparison.replay import (
    Outcome,
    Replay,
    ReplayFailure,
    ReplayResult,
    ReplaySkipped,
)
from clonespot.evaluation.tables import Row, render_table
from clonespot.results import Decision, Failure, Models

# Changed outcomes, most harmful first.
_CHANGE_ORDER = (
    Outcome.CONFIRMED_LOST,
    Outcome.NEW_FLAG,
    Outcome.DISMISSED_REMOVED,
    Outcome.MISS_FLAGGED,
)


class FlagCounts(BaseModel):
    """The flagged files at one threshold, by decision."""

    confirmed: int
    dismissed: int
    unreviewed: int
    precision: float | None
    """Of the reviewed files. None if none is flagged."""


class ThresholdRow(BaseModel):
    threshold: float
    stored: FlagCounts
    candidate: FlagCounts


class ChangedJob(BaseModel):
    id: UUID
    owner: str
    reference: str | None
    outcome: Outcome
    stored_score: float
    candidate_score: float


class FailedJob(BaseModel):
    id: UUID
    decision: Decision | None
    error: Failure


class Report(BaseModel):
    models: Models
    threshold: float | None
    reviewed: int
    clean: int
    media_deleted: int
    outcomes: dict[Outcome, int]
    by_threshold: list[ThresholdRow]
    changed: list[ChangedJob]
    failed: list[FailedJob]


def list_changes(replays: Iterable[Replay]) -> list[ReplayResult]:
    """Return the results whose verdict changed, most harmful outcome first, then by score."""
    changes = [item for item in replays if isinstance(item, ReplayResult) and item.has_changed]
    return sorted(
        changes,
        key=lambda item: (_CHANGE_ORDER.index(item.outcome), -max(item.score, item.job.score)),
    )


def build_report(
    replays: Sequence[Replay], models: Models, threshold: float | None, thresholds: Sequence[float]
) -> Report:
    results = [replay for replay in replays if isinstance(replay, ReplayResult)]
    outcome_counts = Counter(result.outcome for result in results)
    reviewed_count = sum(result.job.decision is not None for result in results)
    return Report(
        models=models,
        threshold=threshold,
        reviewed=reviewed_count,
        clean=len(results) - reviewed_count,
        media_deleted=sum(isinstance(replay, ReplaySkipped) for replay in replays),
        outcomes={outcome: outcome_counts[outcome] for outcome in Outcome},
        by_threshold=[
            ThresholdRow(
                threshold=value,
                stored=_count_flags(r for r in results if value in r.stored_flag_thresholds),
                candidate=_count_flags(r for r in results if value in r.candidate_flag_thresholds),
            )
            for value in thresholds
        ],
        changed=[
            ChangedJob(
                id=result.job.id,
                owner=result.job.owner,
                reference=result.job.reference,
                outcome=result.outcome,
                stored_score=result.job.score,
                candidate_score=result.score,
            )
            for result in list_changes(results)
        ],
        failed=[
            FailedJob(id=replay.job.id, decision=replay.job.decision, error=replay.error)
            for replay in replays
            if isinstance(replay, ReplayFailure)
        ],
    )


def _count_flags(flagged_results: Iterable[ReplayResult]) -> FlagCounts:
    counts = Counter(result.job.decision for result in flagged_results)
    confirmed, dismissed = counts[Decision.CONFIRMED], counts[Decision.DISMISSED]
    return FlagCounts(
        confirmed=confirmed,
        dismissed=dismissed,
        unreviewed=counts[None],
        precision=confirmed / (confirmed + dismissed) if confirmed or dismissed else None,
    )


def render_report(report: Report) -> str:
    """Return Markdown. It holds no user-supplied text, so it is safe to print."""
    threshold = f"threshold {report.threshold:g}" if report.threshold else "each job's threshold"
    header = (
        f"Candidate: {report.models.screen} + {report.models.localizer}, at {threshold}\n"
        f"Compared: {report.reviewed} reviewed cases and {report.clean} clean jobs. "
        f"Not compared: {report.media_deleted} with deleted media, {len(report.failed)} failed.\n"
    )
    outcome_rows: list[Row] = [
        {"outcome": outcome.label, "files": count} for outcome, count in report.outcomes.items()
    ]
    threshold_rows: list[Row] = [
        {
            "threshold": f"{row.threshold:g}",
            "stored": _format_precision(row.stored),
            "candidate": _format_precision(row.candidate),
            "clean jobs flagged: stored": row.stored.unreviewed,
            "clean jobs flagged: candidate": row.candidate.unreviewed,
        }
        for row in report.by_threshold
    ]
    precision_title = "Precision by threshold (confirmed / reviewed flags)"
    tables = render_table("Outcomes", outcome_rows), render_table(precision_title, threshold_rows)
    return "\n".join([header, *tables])


def _format_precision(counts: FlagCounts) -> str | None:
    if counts.precision is None:
        return None
    return f"{counts.precision:.3f} ({counts.confirmed}/{counts.confirmed + counts.dismissed})"
