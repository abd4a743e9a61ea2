"""What processing one claim can produce, and the state transition that commits each outcome."""

from collections.abc import Mapping
from dataclasses import dataclass

from sqlalchemy import Connection

from clonespot.chunks import Chunk, ChunkResult
from clonespot.results import Failure
from clonespot.store import lifecycle
from clonespot.store.work_items import Claim


@dataclass(frozen=True)
class Completed:
    """The chunk needs no further stage."""

    result: ChunkResult


@dataclass(frozen=True)
class NeedsLocalization:
    """The screen found suspect frames in the chunk."""

    chunk: Chunk


@dataclass(frozen=True)
class Split:
    """The file is too long for one claim."""

    chunks: list[Chunk]


@dataclass(frozen=True)
class Failed:
    """The file cannot be analyzed, and a retry would not help."""

    failure: Failure


@dataclass(frozen=True)
class Deferred:
    """A resource is unavailable. The retry does not count against the job."""


type TaskOutcome = Completed | NeedsLocalization | Split | Failed | Deferred


def write_outcomes(db: Connection, outcomes: Mapping[Claim, TaskOutcome]) -> dict[Claim, str]:
    """Apply each outcome, and return a log message for each claim whose lease was still valid."""
    if len(outcomes) > 1:
        lifecycle.lock_jobs(db, list(outcomes))
    results = [
        (claim, outcome.result)
        for claim, outcome in outcomes.items()
        if isinstance(outcome, Completed)
    ]
    messages = dict.fromkeys(lifecycle.complete_chunks(db, results) if results else (), "examined")
    for claim, outcome in outcomes.items():
        match outcome:
            case NeedsLocalization(chunk) if lifecycle.advance_to_localizer(db, claim, chunk):
                messages[claim] = "queued for the localizer"
            case Split(chunks) if lifecycle.split_job(db, claim, chunks):
                messages[claim] = f"split into {len(chunks)} chunks"
            case Failed(failure) if lifecycle.fail_job(db, claim, failure):
                messages[claim] = f"failed: {failure.message}"
            case Deferred() if lifecycle.defer_work(db, claim):
                messages[claim] = "deferred"
    return messages
