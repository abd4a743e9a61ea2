"""Run the candidate pipeline on one stored job."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import partial

from sqlalchemy import Engine

from clonespot.aggregation import aggregate_frames
from clonespot.chunks import FrameResult, MediaKind
from clonespot.media.errors import MediaError
from clonespot.media.sources import open_upload
from clonespot.media.timeline import FrameSource
from clonespot.pipeline.pipeline import AnalysisOptions, Pipeline, describe_crash
from clonespot.results import Decision, Failure, Models, Verdict
from clonespot.storage import MediaStorage
from clonespot.store import erasure, frames
from clonespot.store.comparison import StoredJob

TABLE_THRESHOLDS = (0.1, 0.3, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)


class Outcome(StrEnum):
    """A stored verdict and decision, combined with the candidate's verdict."""

    CONFIRMED_KEPT = "confirmed_flags_kept"
    CONFIRMED_LOST = "confirmed_flags_lost"
    DISMISSED_REMOVED = "dismissed_flags_removed"
    DISMISSED_KEPT = "dismissed_flags_kept"
    NEW_FLAG = "new_flags"
    STILL_CLEAN = "still_clean"
    MISS_FLAGGED = "missed_forgeries_flagged"
    MISS_KEPT = "missed_forgeries_still_missed"

    @property
    def label(self) -> str:
        return self.replace("_", " ")


@dataclass(frozen=True)
class ReplayResult:
    job: StoredJob
    verdict: Verdict
    score: float
    stored_flag_thresholds: frozenset[float]
    """Those of `Replayer.thresholds` at which the stored scores flag the file."""
    candidate_flag_thresholds: frozenset[float]
    new_flag_frame: FrameResult | None
    """The candidate's strongest frame, kept only if it flags a job that was clean."""

    @property
    def has_changed(self) -> bool:
        return self.verdict != self.job.verdict

    @property
    def outcome(self) -> Outcome:
        is_confirmed = self.job.decision == Decision.CONFIRMED
        if self.job.verdict == Verdict.FORGED:
            if is_confirmed:
                return Outcome.CONFIRMED_LOST if self.has_changed else Outcome.CONFIRMED_KEPT
            return Outcome.DISMISSED_REMOVED if self.has_changed else Outcome.DISMISSED_KEPT
        if is_confirmed:
            return Outcome.MISS_FLAGGED if self.has_changed else Outcome.MISS_KEPT
        return Outcome.NEW_FLAG if self.has_changed else Outcome.STILL_CLEAN


@dataclass(frozen=True)
class ReplayFailure:
    job: StoredJob
    error: Failure


@dataclass(frozen=True)
class ReplaySkipped:
    """The job was erased, or its retention ended."""

    job: StoredJob


type Replay = ReplayResult | ReplayFailure | ReplaySkipped


@dataclass(frozen=True)
class Replayer:
    """Thread-safe. Transactions are short, so that a long run blocks no other session."""

    engine: Engine
    storage: MediaStorage
    pipeline: Pipeline
    threshold: float | None
    """The candidate threshold. If None, each job keeps its own."""

    @property
    def thresholds(self) -> list[float]:
        """The rows of the table of precision by threshold."""
        return sorted({*TABLE_THRESHOLDS, *([self.threshold] if self.threshold else [])})

    def replay_job(self, job: StoredJob) -> Replay:
        """An `OSError` propagates: a storage outage would fail every remaining job too."""
        with self.engine.connect() as db:
            stored_frames = frames.load_frame_results(db, job.id)
            if not erasure.filter_jobs_with_media(db, [job.id]):
                return ReplaySkipped(job)
        options = AnalysisOptions(self.threshold or job.threshold, job.thorough, job.sample_fps)
        try:
            with self.open_media(job) as source:
                analysis = self.pipeline.analyze_source(source, options)
        except MediaError as error:
            return ReplayFailure(job, Failure(code=error.code, message=error.message))
        except OSError:
            raise
        except Exception as error:
            return ReplayFailure(job, describe_crash(error))
        result = analysis.result
        assert result.kind and result.verdict and result.score is not None
        is_new_flag = result.verdict == Verdict.FORGED and job.verdict == Verdict.CLEAN
        return ReplayResult(
            job,
            result.verdict,
            result.score,
            self._find_flag_thresholds(stored_frames, result.kind),
            self._find_flag_thresholds(analysis.frames, result.kind),
            analysis.strongest_frame if is_new_flag else None,
        )

    def open_media(self, job: StoredJob) -> AbstractContextManager[FrameSource]:
        return open_upload(partial(self.storage.open, job.id), job.timestamps)

    def skip_erased_jobs(self, replays: Sequence[Replay]) -> list[Replay]:
        """Drop the results of jobs whose media was deleted during the run."""
        with self.engine.connect() as db:
            retained = erasure.filter_jobs_with_media(db, [replay.job.id for replay in replays])
        return [
            replay if replay.job.id in retained else ReplaySkipped(replay.job) for replay in replays
        ]

    def _find_flag_thresholds(
        self, frame_results: Sequence[FrameResult], kind: MediaKind
    ) -> frozenset[float]:
        """A video's score depends on the threshold, so the frames are aggregated for each."""
        # A frame's clones hold only for the threshold that it was analyzed at; its score for all.
        scored_frames = [replace(frame, clones=[]) for frame in frame_results]
        aggregate = partial(aggregate_frames, scored_frames, kind=kind, models=Models())
        return frozenset(
            threshold
            for threshold in self.thresholds
            if aggregate(threshold=threshold).verdict == Verdict.FORGED
        )
