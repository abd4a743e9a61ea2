"""Convert the models' outputs to per-frame results at native size."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise

from clonespot.chunks import Chunk, FrameResult
from clonespot.media.decode import DecodedImage
from clonespot.media.masks import SOURCE, TARGET, MaskCanvas, measure_region
from clonespot.models import stages
from clonespot.pipeline.sampling import INDEPENDENT_GAP_MS
from clonespot.results import Clone, Repetition


@dataclass(frozen=True)
class LocalizedFrame:
    """The localizer's output for one frame. The defaults describe a frame that it did not see."""

    native_size: tuple[int, int]
    analysis_scale: float | None
    damage: str | None
    score: float = 0.0
    clones: list[Clone] = field(default_factory=list)
    mask: bytes | None = None
    repetitions: list[Repetition] = field(default_factory=list)


def build_localized_frame(
    image: DecodedImage, score: float, findings: Sequence[stages.Finding | stages.Repetition]
) -> LocalizedFrame:
    """Scale `findings` to the native size. Only clones are painted into the mask."""
    canvas = MaskCanvas(image.native_size)
    clones, repetitions = [], []
    for finding in findings:
        if isinstance(finding, stages.Repetition):
            regions = [measure_region(mask, image.native_size) for mask in finding.regions]
            repetitions.append(
                Repetition(category=finding.category, score=finding.score, regions=regions)
            )
        else:
            clones.append(
                Clone(
                    source=canvas.paint_region(finding.source, SOURCE),
                    target=canvas.paint_region(finding.target, TARGET),
                    score=finding.score,
                    direction_confidence=finding.direction_confidence,
                    rotation_degrees=finding.rotation_degrees,
                    scale=finding.scale,
                    mirrored=bool(finding.mirrored),
                )
            )
    mask = canvas.encode_png() if clones else None
    return LocalizedFrame(
        image.native_size, image.scale, image.damage, float(score), clones, mask, repetitions
    )


def build_frame_results(
    chunk: Chunk, localized: dict[int, LocalizedFrame]
) -> Iterator[FrameResult]:
    """Yield the result of each screened or localized frame of `chunk`, in index order."""
    screened = {frame.index: frame for frame in chunk.screened_frames}
    cleared = {
        index: LocalizedFrame(frame.native_size, frame.analysis_scale, frame.damage)
        for index, frame in screened.items()
    }
    frames = cleared | localized
    for index, next_index in pairwise([*sorted(frames), chunk.stop_index]):
        frame = frames[index]
        timestamp_ms, until_ms = chunk.get_timestamp_ms(index), chunk.get_timestamp_ms(next_index)
        if timestamp_ms is not None and until_ms is not None and not chunk.is_continuous:
            until_ms = min(until_ms, timestamp_ms + INDEPENDENT_GAP_MS)
        scales = (frame.analysis_scale, cleared.get(index, frame).analysis_scale)
        yield FrameResult(
            index=index,
            timestamp_ms=timestamp_ms,
            until_ms=until_ms,
            independent=index in chunk.independent_indices,
            width=frame.native_size[0],
            height=frame.native_size[1],
            score=frame.score,
            screen_score=screened[index].score if index in screened else None,
            localized=index in localized,
            clones=frame.clones,
            mask=frame.mask,
            repetitions=frame.repetitions,
            analysis_scale=max(filter(None, scales), default=None),
            damage=frame.damage or (chunk.damage if index == chunk.first_index else None),
        )
