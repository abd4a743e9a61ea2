"""Select the frames to analyze, and partition them into chunks."""

from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise

import cv2
import numpy as np

from clonespot.chunks import Chunk
from clonespot.media.decode import Pixels
from clonespot.media.timeline import StillTimeline, VideoTimeline

DEFAULT_FPS = 2.0
# A file with at most this many frames has few chances for a false positive, so each frame is scored
# independently. It is also the minimum sample count of a short video at the default rate.
MAX_INDEPENDENT_FRAMES = 8
# A submitted frame this far from both neighbors is scored independently. It is also the longest
# interval that a submitted frame represents.
INDEPENDENT_GAP_MS = 1000

# A chunk takes a few seconds to analyze, which bounds the wait of an image queued behind it.
STILLS_PER_CHUNK = 4
SAMPLES_PER_CHUNK = 10
MAX_CHUNK_SAMPLES = 60
MAX_CHUNK_MS = 30_000
# Refinement does not cross chunk boundaries, so a chunk's last sample must be this near its end.
MAX_TAIL_MS = 550
# Refinement continues until each end of a segment is known to this resolution.
REFINEMENT_RESOLUTION_MS = 300

# A block has changed if its mean absolute difference exceeds a threshold that rises with the
# video's noise, from MIN_CHANGE to MAX_CHANGE.
CHANGE_BLOCK_SIZE = 8
MIN_CHANGE = 2
MAX_CHANGE = 10


def plan_chunks(timeline: StillTimeline | VideoTimeline, sample_fps: float | None) -> list[Chunk]:
    """Partition `timeline` into chunks. `sample_fps` applies only to a `VideoTimeline`."""
    if isinstance(timeline, StillTimeline):
        return list(_plan_still_chunks(timeline.timestamps_ms))
    return list(_plan_video_chunks(timeline, sample_fps))


def is_near_duplicate(earlier: Pixels, later: Pixels) -> bool:
    """Compare two frames by their most changed block, since a clone changes little else."""
    if earlier.shape != later.shape:
        return False
    block_means = cv2.blur(cv2.absdiff(earlier, later), (CHANGE_BLOCK_SIZE, CHANGE_BLOCK_SIZE))
    noise = np.percentile(block_means[::CHANGE_BLOCK_SIZE, ::CHANGE_BLOCK_SIZE], 50)
    return bool(block_means.max() <= min(MIN_CHANGE + 3 * noise, MAX_CHANGE))


def select_refinement_frames(
    chunk: Chunk, scores: Mapping[int, float], min_score: float
) -> list[int]:
    """Return the frames to localize next, given the `scores` of those localized so far.

    Once any frame reaches `min_score`, these are the samples that the screen cleared, and after
    them the midpoint of each interval across which the score crosses `min_score`.
    """
    positives = {index for index, score in scores.items() if score >= min_score}
    if not positives:
        return []
    if cleared := [frame.index for frame in chunk.screened_frames if frame.index not in scores]:
        return cleared
    last_unchanged = {frame.index: frame.last_unchanged_index for frame in chunk.screened_frames}
    midpoints = []
    for earlier, later in pairwise(sorted(scores)):
        last_known = last_unchanged.get(earlier, earlier)
        gap_ms = (chunk.get_timestamp_ms(later) or 0) - (chunk.get_timestamp_ms(last_known) or 0)
        is_boundary = (earlier in positives) != (later in positives)
        if is_boundary and gap_ms > REFINEMENT_RESOLUTION_MS and later - last_known > 1:
            midpoints.append((last_known + later) // 2)
    return midpoints


def _plan_still_chunks(timestamps_ms: Sequence[int | None]) -> Iterator[Chunk]:
    known_ms = [timestamp for timestamp in timestamps_ms if timestamp is not None]
    gaps_ms = [later - earlier for earlier, later in pairwise(known_ms)]
    padded_gaps_ms = [INDEPENDENT_GAP_MS, *gaps_ms, INDEPENDENT_GAP_MS]
    end_ms = known_ms[-1] + min([INDEPENDENT_GAP_MS, *gaps_ms[-1:]]) if known_ms else None
    all_independent = len(known_ms) <= MAX_INDEPENDENT_FRAMES
    for start in range(0, len(timestamps_ms), STILLS_PER_CHUNK):
        stop = min(start + STILLS_PER_CHUNK, len(timestamps_ms))
        yield Chunk(
            first_index=start,
            timestamps_ms=list(timestamps_ms[start:stop]),
            end_ms=timestamps_ms[stop] if stop < len(timestamps_ms) else end_ms,
            sample_indices=list(range(start, stop)),
            independent_indices=[
                index
                for index in range(start, stop)
                if all_independent or min(padded_gaps_ms[index : index + 2]) >= INDEPENDENT_GAP_MS
            ],
        )


def _plan_video_chunks(timeline: VideoTimeline, sample_fps: float | None) -> Iterator[Chunk]:
    timestamps_ms, frame_count = timeline.timestamps_ms, len(timeline.timestamps_ms)
    all_independent = frame_count <= MAX_INDEPENDENT_FRAMES
    samples = list(range(frame_count)) if all_independent else _sample_frames(timeline, sample_fps)
    for begin, end in pairwise([*_find_chunk_starts(samples, timeline), len(samples)]):
        indices, stop = samples[begin:end], samples[end] if end < len(samples) else frame_count
        # The last frame is always sampled, which verifies that the video decodes to its end.
        if indices[-1] < stop - 1 and (
            stop == frame_count or timestamps_ms[stop] - timestamps_ms[indices[-1]] > MAX_TAIL_MS
        ):
            indices.append(stop - 1)
        is_held = timeline.holds_last_frame and stop == frame_count
        yield Chunk(
            first_index=indices[0],
            timestamps_ms=list(timestamps_ms[indices[0] : stop]),
            end_ms=timestamps_ms[stop] if stop < frame_count else timeline.end_ms,
            sample_indices=indices,
            independent_indices=indices if all_independent else indices[-1:] if is_held else [],
            is_continuous=True,
            damage=None if begin else timeline.damage,
        )


def _sample_frames(timeline: VideoTimeline, sample_fps: float | None) -> list[int]:
    """Return the index of the frame that is displayed at each sampling instant."""
    start_ms = timeline.timestamps_ms[0]
    min_fps = 1000 * MAX_INDEPENDENT_FRAMES / (timeline.end_ms - start_ms)
    fps = sample_fps or max(DEFAULT_FPS, min_fps)
    ticks_ms = np.arange(start_ms, timeline.end_ms, 1000 / fps).round()
    return np.unique(np.searchsorted(timeline.timestamps_ms, ticks_ms, side="right") - 1).tolist()


def _find_chunk_starts(samples: Sequence[int], timeline: VideoTimeline) -> Iterator[int]:
    """Yield the positions in `samples` at which chunks start.

    A chunk is decoded from the preceding keyframe, so it preferably starts right after one. Chunks
    grow with their distance from it, so that sparse keyframes do not make decoding quadratic.
    """
    keyframes, timestamps_ms = timeline.keyframe_indices, timeline.timestamps_ms
    start = after_keyframe = 0
    yield 0
    for position, (previous, index) in enumerate(pairwise(samples), 1):
        if bisect_right(keyframes, previous) != bisect_right(keyframes, index):
            after_keyframe = position
        length = min(max(SAMPLES_PER_CHUNK, (start - after_keyframe) // 2), MAX_CHUNK_SAMPLES)
        if (
            position - start >= (SAMPLES_PER_CHUNK // 2 if after_keyframe == position else length)
            or timestamps_ms[index] - timestamps_ms[samples[start]] > MAX_CHUNK_MS
        ):
            start = position
            yield position
