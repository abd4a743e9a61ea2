"""Random source regions: objects, lasso selections, polygons and brush strokes."""

from collections.abc import Sequence

import cv2
import numpy as np
from numpy.random import Generator

from clonespot.models.ops.geometry import sample_plane
from clonespot.models.stages import Pixels
from clonespot.training.synthesis.augmentation import sample_log_uniform

MIN_SIZE = 16
MIN_AREA = 150
MAX_AREA_FRACTION = 0.3
UNIT_SQUARE = np.array([-1 - 1j, 1 - 1j, 1 + 1j, -1 + 1j])


def select_region(
    pixels: Pixels, object_outlines: Sequence[np.ndarray], rng: Generator
) -> np.ndarray:
    """Return a `(height, width)` mask, 255 inside. `object_outlines` are polygons in pixels."""
    height, width = pixels.shape[:2]
    while True:
        region = np.zeros((height, width), np.uint8)
        max_size = max(2 * MIN_SIZE, 0.7 * min(height, width))
        size = max(sample_log_uniform(rng, MIN_SIZE, max_size) for _ in range(rng.integers(1, 3)))
        center = _select_center(pixels, size, rng)
        choice = rng.random()
        if object_outlines and rng.random() < 0.6:
            cv2.fillPoly(
                region,
                [object_outlines[int(rng.integers(len(object_outlines)))].astype(np.int32)],
                (255,),
            )
            region = _dilate_randomly(region, rng)
        elif choice < 0.3:
            region = _dilate_randomly(_segment_by_watershed(pixels, center, size, rng), rng)
        elif choice < 0.4:
            path = center + np.cumsum(size / 4 * np.exp(1j * np.cumsum(rng.normal(0, 1, 5))))
            brush_width = max(8, round(size * rng.uniform(0.15, 0.4)))
            cv2.polylines(region, [to_vertices(path)], False, (255,), brush_width)
        else:
            cv2.fillPoly(region, [to_vertices(center + size / 2 * generate_outline(rng))], (255,))
        if MIN_AREA <= cv2.countNonZero(region) <= MAX_AREA_FRACTION * region.size:
            return region


def _select_center(pixels: Pixels, size: float, rng: Generator) -> complex:
    """Select a center that is usually salient, and sometimes background, as used for removal."""
    height, width = pixels.shape[:2]
    candidates = rng.integers(8, (width - 8, height - 8), (rng.choice([1, 3, 10, 40]), 2)) @ (1, 1j)
    rings = np.outer([0.1, 0.25, 0.6], np.exp(2j * np.pi * np.arange(12) / 12)) * size
    values = sample_plane(
        pixels[..., 1].copy(), candidates[:, None, None] + rings, cv2.INTER_NEAREST
    )
    inside, surround = values[:, :2].astype(float), values[:, 2:]
    saliency = np.abs(inside - surround.mean(2, keepdims=True)).mean((1, 2)) + inside.std((1, 2))
    return complex(candidates[np.argmax(saliency - surround.std((1, 2)))])


def generate_outline(rng: Generator) -> np.ndarray:
    """Return the x + iy vertices of a rectangle, ellipse, polygon or blob of radius about 1."""
    stretch = np.exp(rng.normal(0, 0.35))
    angles = np.linspace(0, 2 * np.pi, 64, endpoint=False)
    choice, rotation = rng.random(), np.exp(2j * np.pi * rng.random())
    if choice < 0.3:
        outline, rotation = 0.9 * UNIT_SQUARE, 1
    elif choice < 0.42:
        outline = np.exp(1j * angles)
    elif choice < 0.6:
        vertex_angles = np.sort(rng.choice(angles, rng.integers(3, 11), replace=False))
        outline = rng.uniform(0.7, 1.3, len(vertex_angles)) * np.exp(1j * vertex_angles)
    else:
        frequencies = np.arange(2, 12)[:, None]
        harmonics = (
            np.cos(frequencies * angles + rng.uniform(0, 7, frequencies.shape)) / frequencies
        )
        outline = np.exp(rng.normal(0, 0.3, len(frequencies)) @ harmonics + 1j * angles)
    return np.asarray((outline.real * stretch + 1j * outline.imag / stretch) * rotation)


def _segment_by_watershed(
    pixels: Pixels, center: complex, size: float, rng: Generator
) -> np.ndarray:
    """Return a region whose boundary follows image edges, like a magnetic lasso selection."""
    region = np.zeros(pixels.shape[:2], np.uint8)
    left, top = max(0, int(center.real - size)), max(0, int(center.imag - size))
    window = np.s_[top : int(center.imag + size), left : int(center.real + size)]
    outline, local_center = size / 2 * generate_outline(rng), center - complex(left, top)
    markers = np.ones(region[window].shape, np.int32)
    cv2.fillPoly(markers, [to_vertices(local_center + 1.5 * outline)], (0,))
    cv2.fillPoly(markers, [to_vertices(local_center + 0.5 * outline)], (2,))
    region[window] = 255 * (cv2.watershed(cv2.blur(pixels[window], (3, 3)), markers) == 2)
    region[window] = cv2.medianBlur(
        region[window], 2 * int(rng.integers(1, 3 + int(size / 20))) + 1
    )
    return region


def _dilate_randomly(region: np.ndarray, rng: Generator) -> np.ndarray:
    """Dilate `region`, because real selections often include some background."""
    kernel_size = 2 * int(rng.choice([0, 0, 1, 1, 2, 4, 7])) + 1
    return cv2.dilate(
        region, cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (kernel_size, kernel_size))
    )


def to_vertices(points: np.ndarray) -> np.ndarray:
    """Convert x + iy `points` to OpenCV's `(N, 2)` int32 vertices."""
    return np.column_stack([points.real, points.imag]).round().astype(np.int32)
