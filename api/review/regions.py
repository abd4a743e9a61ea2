"""The labeled regions of a frame, as the viewer and the report draw them."""

from collections.abc import Iterator
from typing import Literal

from pydantic import BaseModel

from clonespot.api.review.templating import format_category
from clonespot.api.stored_frame import StoredFrame
from clonespot.media.viewing.streaming import Box
from clonespot.results import Clone

MIN_SHARED_SOURCE_IOU = 0.7


class LabeledRegion(BaseModel):
    role: Literal["source", "target", "repetition"]
    clone_index: int | None = None
    box: Box
    path: str
    """SVG path data, in the frame's pixels."""
    label: str | None
    short_label: str | None


def list_regions(stored: StoredFrame) -> list[LabeledRegion]:
    return [*_label_clones(stored), *_label_repetitions(stored)]


def _label_clones(stored: StoredFrame) -> Iterator[LabeledRegion]:
    """A source that several clones share is drawn once, with all their numbers."""
    clones, outlines = stored.frame.clones, stored.trace_clones()
    source_groups = _group_by_source(clones)
    for index, clone in enumerate(clones):
        source_outline, target_outline = outlines[index]
        for role, region, outline, indices in (
            ("source", clone.source, source_outline, source_groups.get(index)),
            ("target", clone.target, target_outline, [index]),
        ):
            if indices:
                numbers = [str(member + 1) for member in indices if len(clones) > 1]
                doubt = "" if clone.is_direction_confident else "?"
                yield LabeledRegion(
                    role=role,
                    clone_index=index,
                    box=region.box,
                    path=outline.to_svg_path(),
                    label=f"{role.capitalize()} {', '.join(numbers)}".strip() + doubt,
                    short_label=role[0].upper() + ",".join(numbers) + doubt,
                )


def _label_repetitions(stored: StoredFrame) -> Iterator[LabeledRegion]:
    """A pattern may have dozens of regions, so only each repetition's first has a label."""
    for number, repetition in enumerate(stored.frame.repetitions, 1):
        for index, region in enumerate(repetition.regions):
            x, y, width, height = region.box
            yield LabeledRegion(
                role="repetition",
                box=region.box,
                path=f"M{x},{y}h{width}v{height}h{-width}Z",
                label=None if index else f"R{number} {format_category(repetition.category)}",
                short_label=None if index else f"R{number}",
            )


def _group_by_source(clones: list[Clone]) -> dict[int, list[int]]:
    """Return the indices of the clones that share a source, keyed by the first of them."""
    groups: dict[int, list[int]] = {}
    for index, clone in enumerate(clones):
        matches = (
            first
            for first in groups
            if _compute_iou(clones[first].source.box, clone.source.box) >= MIN_SHARED_SOURCE_IOU
        )
        groups.setdefault(next(matches, index), []).append(index)
    return groups


def _compute_iou(a: Box, b: Box) -> float:
    width = min(a[0] + a[2], b[0] + b[2]) - max(a[0], b[0])
    height = min(a[1] + a[3], b[1] + b[3]) - max(a[1], b[1])
    intersection = max(width, 0) * max(height, 0)
    return intersection / max(a[2] * a[3] + b[2] * b[3] - intersection, 1)
