"""Register a clone's source onto its target, so that a copy coincides with it pixel for pixel.

A result stores only a rotation, a scale and a flip. The translation comes from the regions'
centroids, and the affine transform is then refined on the pixels by template matching and ECC.
"""

import math
from contextlib import suppress

import cv2
import numpy as np
from numpy.typing import NDArray

from clonespot.media.decode import Pixels
from clonespot.media.viewing.outlines import Outline
from clonespot.media.viewing.pyramid import FramePyramid
from clonespot.media.viewing.streaming import Box
from clonespot.results import Clone

type Transform = NDArray[np.float64]
"""(3, 3): an affine map between pixel centers."""
type Gray = NDArray[np.float32]
type Mask = NDArray[np.uint8]

BACKGROUND = (21, 23, 28)  # outside the frame; the viewer's background color
DIFFERENCE_GAIN = 4
MAX_REGISTRATION_SIDE = 320
MIN_REGISTRATION_PIXELS = 64
SEARCH_RADIUS_RATIO = 0.15  # of the target's longer side
MIN_CORRELATION = 0.5  # below this, the stored transform is more credible than a refinement
EXACT_CORRELATION = 0.9999  # a match this good needs no subpixel refinement
MAX_INLIER_ERROR_RATIO = 2  # relative to the median
SNAP_TOLERANCE = 0.2  # in registered pixels
SCALE_RANGE = (1 / 16, 16)  # bounds the source area that one tile needs
_ECC_CRITERIA = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 15, 1e-4)
_INTERPOLATION_MARGIN = 3


def align_clone(pyramid: FramePyramid, clone: Clone, source: Outline, target: Outline) -> Transform:
    """Return the transform from the target's pixels to the source's."""
    transform = _estimate_from_result(clone, source, target)
    x, y, width, height = clone.target.box
    reduction = choose_reduction(max(width, height), MAX_REGISTRATION_SIDE)
    box = x // reduction, y // reduction, width // reduction, height // reduction
    mask = np.zeros((box[3], box[2]), np.uint8)
    if mask.size >= MIN_REGISTRATION_PIXELS:
        polygons = [(points // reduction - box[:2]).astype(np.int32) for points in target.polygons]
        cv2.fillPoly(mask, polygons, (1,))
        mask = np.asarray(cv2.erode(mask, np.ones((3, 3), np.uint8)), np.uint8)  # excludes the seam
    if np.count_nonzero(mask) < MIN_REGISTRATION_PIXELS:
        return transform

    radius = max(4, round(max(box[2:]) * SEARCH_RADIUS_RATIO))
    search_box = box[0] - radius, box[1] - radius, box[2] + 2 * radius, box[3] + 2 * radius
    template = _to_gray(pyramid.read_box(box, reduction))
    search_area = _to_gray(read_warped(pyramid, transform, search_box, reduction))
    if (warp := _register_images(template, mask, search_area, radius)) is None:
        return transform
    to_template = np.linalg.inv(_to_native(box, reduction))
    transform = transform @ _to_native(search_box, reduction) @ warp @ to_template
    return _snap_to_grid(transform, clone.target.box, SNAP_TOLERANCE * reduction)


def read_warped(pyramid: FramePyramid, transform: Transform, box: Box, reduction: int) -> Pixels:
    """Return `box`, at `reduction`, of the image whose pixel p is the frame's `transform @ p`."""
    stretch = np.linalg.norm(transform[:2, :2], 2) * reduction
    source_reduction = 2 ** max(0, int(math.log2(stretch * 1.1)))
    to_level = np.linalg.inv(_to_native((0, 0), source_reduction)) @ transform
    to_level = to_level @ _to_native(box, reduction)
    corners = to_level[:2] @ _get_corners((0, 0, *box[2:]))
    level_size = pyramid.get_level_size(source_reduction)
    left, top = np.clip(corners.min(1) - _INTERPOLATION_MARGIN, 0, level_size).astype(int).tolist()
    end = np.clip(corners.max(1) + _INTERPOLATION_MARGIN, 0, level_size).astype(int).tolist()
    if end[0] <= left or end[1] <= top:
        return np.full((box[3], box[2], 3), BACKGROUND, np.uint8)
    pixels = pyramid.read_box((left, top, end[0] - left, end[1] - top), source_reduction)
    to_level[:2, 2] -= left, top
    flags = cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP
    warped = cv2.warpAffine(pixels, to_level[:2], box[2:], flags=flags, borderValue=BACKGROUND)
    return np.asarray(warped, np.uint8)


def read_difference(
    pyramid: FramePyramid, transform: Transform, box: Box, reduction: int
) -> Pixels:
    """Return the amplified absolute difference from the warped frame, as (height, width) gray."""
    warped = read_warped(pyramid, transform, box, reduction)
    difference = cv2.absdiff(pyramid.read_box(box, reduction), warped)
    gray = cv2.transform(difference, np.full((1, 3), DIFFERENCE_GAIN / 3))
    return np.asarray(gray, np.uint8)


def choose_reduction(side: int, max_side: int) -> int:
    """Return the smallest power of two that reduces `side` to at most `max_side`."""
    return 2 ** math.ceil(math.log2(max(side / max_side, 1)))


def _estimate_from_result(clone: Clone, source: Outline, target: Outline) -> Transform:
    if source.centroid is None or target.centroid is None:
        source_center, target_center = (
            _get_corners(region.box)[:2].mean(1) for region in (clone.source, clone.target)
        )
    else:  # unlike a box's center, a centroid rotates with its region
        source_center, target_center = source.centroid, target.centroid
    scale = float(np.clip(clone.scale, *SCALE_RANGE))
    linear = cv2.getRotationMatrix2D((0, 0), clone.rotation_degrees, scale)[:, :2]
    inverse = np.linalg.inv(linear @ np.diag([-1.0 if clone.mirrored else 1.0, 1.0]))
    translation = source_center - inverse @ target_center
    return np.vstack([np.column_stack([inverse, translation]), [0, 0, 1]])


def _register_images(template: Gray, mask: Mask, image: Gray, radius: int) -> Transform | None:
    """Return the warp from `template` to `image`, which is `radius` larger on every side."""
    scores = cv2.matchTemplate(image, template, cv2.TM_CCOEFF_NORMED, mask=mask)
    scores = np.nan_to_num(scores, nan=0, posinf=0, neginf=0)  # undefined in flat areas
    _, correlation, _, (x, y) = cv2.minMaxLoc(scores)
    warp = np.array([[1, 0, x], [0, 1, y], [0, 0, 1]], np.float64)
    if correlation >= EXACT_CORRELATION:
        return warp
    corners = _get_corners((0, 0, template.shape[1], template.shape[0]))
    with suppress(cv2.error):  # raised when ECC does not converge
        ecc_correlation, ecc_warp = _run_ecc(template, mask, image, warp[:2])
        inliers = _find_inliers(template, mask, image, ecc_warp)
        _, ecc_warp = _run_ecc(template, inliers, image, ecc_warp)
        if np.abs((ecc_warp - warp[:2]) @ corners).max() <= radius:
            correlation, warp[:2] = ecc_correlation, ecc_warp
    return warp if correlation >= MIN_CORRELATION else None


def _run_ecc(template: Gray, mask: Mask, image: Gray, warp: NDArray) -> tuple[float, NDArray]:
    image_mask, initial_warp = np.ones(image.shape, np.uint8), warp.astype(np.float32)
    return cv2.findTransformECCWithMask(
        template, image, mask, image_mask, initial_warp, cv2.MOTION_AFFINE, _ECC_CRITERIA, 3
    )


def _find_inliers(template: Gray, mask: Mask, image: Gray, warp: NDArray) -> Mask:
    """Remove from `mask` the pixels that were not copied, which would bias the fit."""
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    residual = template - cv2.warpAffine(image, warp, template.shape[::-1], flags=flags)
    error = cv2.blur(np.abs(residual - np.median(residual[mask > 0])), (5, 5))
    return mask & (error <= MAX_INLIER_ERROR_RATIO * np.median(error[mask > 0]))


def _snap_to_grid(transform: Transform, box: Box, tolerance: float) -> Transform:
    """Round a transform that is within `tolerance` of a whole-pixel copy, to avoid resampling."""
    corners = _get_corners(box)
    snapped = transform.round()
    snapped[:2, 2] += ((transform - snapped) @ corners)[:2].mean(1).round()
    is_close = np.abs((transform - snapped) @ corners).max() <= tolerance
    return snapped + 0.0 if is_close else transform  # adding 0.0 turns -0.0 into 0.0


def _to_native(origin: tuple[int, ...], reduction: int) -> Transform:
    """Return the transform from a crop at `origin` of a reduced level to the native frame."""
    x, y = ((value + 0.5) * reduction - 0.5 for value in origin[:2])
    return np.array([[reduction, 0, x], [0, reduction, y], [0, 0, 1]], np.float64)


def _get_corners(box: Box) -> NDArray[np.float64]:
    """Return the centers of the four corner pixels as homogeneous columns, (3, 4)."""
    left, top, right, bottom = box[0], box[1], box[0] + box[2] - 1, box[1] + box[3] - 1
    return np.array([[left, right, right, left], [top, top, bottom, bottom], [1] * 4], np.float64)


def _to_gray(pixels: Pixels) -> Gray:
    return cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY).astype(np.float32)
