"""Vector outlines of a frame's regions, traced from its label mask."""

import io
import math
from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from clonespot.media.masks import SOURCE, TARGET
from clonespot.results import Clone, Region

MAX_TRACED_SIDE = 1024  # larger regions are subsampled
SIMPLIFICATION_TOLERANCE = 0.8  # in traced pixels
# A centroid is used only if the traced area matches the region's, i.e. no other region overlaps.
MAX_AREA_ERROR = 0.05


@dataclass(frozen=True)
class Outline:
    polygons: list[NDArray[np.int32]]
    """Each (N, 2): x, y of pixel corners in the frame. Holes follow the even-odd rule."""
    centroid: NDArray[np.float64] | None
    """x, y of a pixel center, or None if other regions obscure this one in the mask."""

    def to_svg_path(self) -> str:
        return "".join(
            f"M{' '.join(f'{x},{y}' for x, y in polygon.tolist())}Z" for polygon in self.polygons
        )


def trace_clones(mask_png: bytes, clones: Sequence[Clone]) -> list[tuple[Outline, Outline]]:
    """Return the outlines of each clone's source and target."""
    with Image.open(io.BytesIO(mask_png)) as mask:
        return [
            (_trace_region(mask, clone.source, SOURCE), _trace_region(mask, clone.target, TARGET))
            for clone in clones
        ]


def _trace_region(mask: Image.Image, region: Region, label: int) -> Outline:
    x, y, width, height = region.box
    box_polygon = np.array([[0, 0], [width, 0], [width, height], [0, height]], np.int32) + (x, y)
    if not region.area:
        return Outline([box_polygon], None)
    step = math.ceil(max(width, height) / MAX_TRACED_SIDE)
    # One sample of margin reveals the components that continue beyond the box.
    size = math.ceil(width / step) + 2, math.ceil(height / step) + 2
    origin = np.array([x - step, y - step])
    to_mask = (step, 0, int(origin[0]), 0, step, int(origin[1]))
    labels = np.asarray(mask.transform(size, Image.Transform.AFFINE, to_mask))
    expected_area = region.area / step**2
    inside = _remove_neighbors((labels == label).view(np.uint8), expected_area)
    if not inside.any():  # e.g. a source that is entirely covered by another clone's target
        return Outline([box_polygon], None)

    moments = cv2.moments(inside, binaryImage=True)
    centroid = np.array([moments["m10"], moments["m01"]]) / moments["m00"] * step + step // 2
    is_unobscured = abs(moments["m00"] / expected_area - 1) <= MAX_AREA_ERROR
    # Dilating by 2x2 turns contours through pixel centers into contours through pixel corners.
    corners = cv2.dilate(inside, np.ones((2, 2), np.uint8))
    contours, _ = cv2.findContours(corners, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
    polygons = [
        cv2.approxPolyDP(contour, SIMPLIFICATION_TOLERANCE, True).reshape(-1, 2) * step + origin
        for contour in contours
    ]
    return Outline(polygons, centroid + origin if is_unobscured else None)


def _remove_neighbors(inside: NDArray[np.uint8], expected_area: float) -> NDArray[np.uint8]:
    """Clear the margin, and the components that reach it unless they are most of the region."""
    _, components = cv2.connectedComponents(inside)
    margin = np.concatenate([components[[0, -1]].ravel(), components[:, [0, -1]].ravel()])
    contained = inside & ~np.isin(components, margin)
    if np.count_nonzero(contained) >= expected_area / 2:
        return contained
    return np.pad(inside[1:-1, 1:-1], 1)
