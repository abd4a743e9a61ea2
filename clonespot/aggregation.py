"""Aggregate per-frame results into a file's verdict and its forged time segments."""

from collections.abc import Iterator, Sequence

from clonespot.chunks import FrameResult, MediaKind
from clonespot.results import Failure, Models, Repetition, Result, Segment, Verdict

# A video has hundreds of chances for a false positive, but few false positives persist. Frame
# scores are therefore integrated over a window of WINDOW_MS and divided by FULL_EVIDENCE_MS. At a
# threshold of 0.5, a clone that scores 1 must last 0.75 s, and one that scores 0.5 must last 1.5 s.
WINDOW_MS = 2000
FULL_EVIDENCE_MS = 1500
# Compression weakens a clone in some frames and removes it from others. Near a forged frame, frames
# that reach HYSTERESIS_RATIO * threshold count too, and those up to MAX_GAP_MS apart form one run.
HYSTERESIS_RATIO = 0.25
MAX_GAP_MS = 1000


def aggregate_frames(
    frames: Sequence[FrameResult], *, kind: MediaKind, threshold: float, models: Models
) -> Result:
    """Assemble a file's result from all of its `frames`, which must be in index order.

    A damaged file with no clone in its decodable part has an `error` instead of a verdict.
    """
    duration_ms = frames[-1].until_ms
    full_evidence_ms = min(FULL_EVIDENCE_MS, (duration_ms or 0) - _get_start_ms(frames[0]))
    runs = [(_score_run(run, full_evidence_ms), run) for run in _group_runs(frames, threshold)]
    forged_runs = [(score, run) for score, run in runs if score >= threshold]
    damage = next((frame.damage for frame in frames if frame.damage), None)
    if damage and not forged_runs:
        return Result(kind=kind, error=Failure(code="damaged_file", message=damage))
    strongest = _find_strongest(
        max(forged_runs, key=lambda scored_run: scored_run[0])[1] if forged_runs else frames
    )
    clean_scores = [frame.score for frame in frames if frame.verdict == Verdict.CLEAN]
    return Result(
        kind=kind,
        width=strongest.width,
        height=strongest.height,
        duration_ms=duration_ms,
        verdict=Verdict.FORGED if forged_runs else Verdict.CLEAN,
        score=max(clean_scores + [score for score, _ in runs]),
        threshold=threshold,
        screen_score=max(frame.screen_score or 0 for frame in frames),
        localized=any(frame.localized for frame in frames),
        frame=strongest.index,
        clones=strongest.clones if forged_runs else [],
        repetitions=_merge_repetitions(frames, strongest),
        analysis_scale=strongest.analysis_scale,
        segments=[
            Segment(
                start_ms=_get_start_ms(run[0]),
                end_ms=_get_end_ms(run[-1]) - 1,
                score=score,
                frame=_find_strongest(run).index,
            )
            for score, run in forged_runs
            if duration_ms is not None
        ],
        models=models,
    )


def _merge_repetitions(frames: Sequence[FrameResult], strongest: FrameResult) -> list[Repetition]:
    """Return the repetitions of `strongest`, then the best one of each other category."""
    repetitions = list(strongest.repetitions)
    candidates = (repetition for frame in frames for repetition in frame.repetitions)
    for candidate in sorted(candidates, key=lambda repetition: -repetition.score):
        if all(candidate.category != repetition.category for repetition in repetitions):
            repetitions.append(candidate)
    return repetitions


def _get_start_ms(frame: FrameResult) -> int:
    return frame.timestamp_ms or 0


def _get_end_ms(frame: FrameResult) -> int:
    return frame.until_ms or 0


def _find_strongest(frames: Sequence[FrameResult]) -> FrameResult:
    return max(frames, key=lambda frame: frame.score)


def _group_runs(frames: Sequence[FrameResult], threshold: float) -> Iterator[list[FrameResult]]:
    """Yield the runs that reach `threshold`. A clean independent frame terminates a run."""
    runs: list[list[FrameResult]] = [[]]
    for frame in frames:
        if frame.score >= threshold * (1 if frame.independent else HYSTERESIS_RATIO):
            if runs[-1] and _get_start_ms(frame) - _get_end_ms(runs[-1][-1]) > MAX_GAP_MS:
                runs.append([])
            runs[-1].append(frame)
        elif frame.independent and runs[-1]:
            runs.append([])
    return (run for run in runs if any(frame.score >= threshold for frame in run))


def _score_run(run: Sequence[FrameResult], full_evidence_ms: int) -> float:
    """Return the score of the run's best window or independent frame, capped at its best frame."""
    best_score = max((frame.score for frame in run if frame.independent), default=0.0)
    for first in range(len(run) if full_evidence_ms else 0):
        window_end_ms, evidence = _get_start_ms(run[first]) + WINDOW_MS, 0.0
        for position in range(first, len(run)):
            frame = run[position]
            if _get_start_ms(frame) >= window_end_ms:
                break
            overlap_ms = min(_get_end_ms(frame), window_end_ms) - _get_start_ms(frame)
            evidence += frame.score * (overlap_ms / full_evidence_ms)
        best_score = max(best_score, evidence)
    return min(best_score, _find_strongest(run).score)
