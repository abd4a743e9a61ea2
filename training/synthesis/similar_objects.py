"""Similar genuine objects: several units of one printed product in one simulated photo."""

import cv2
import numpy as np
from numpy.random import Generator

from clonespot.models.ops.geometry import project_points
from clonespot.models.stages import Pixels
from clonespot.training.synthesis import graphics
from clonespot.training.synthesis.augmentation import (
    add_noise,
    generate_smooth_noise,
    sample_log_uniform,
    to_pixels,
)
from clonespot.training.synthesis.regions import UNIT_SQUARE, generate_outline


def render_similar_objects(
    get_photo: graphics.PhotoSource, rng: Generator
) -> tuple[Pixels, list[np.ndarray]]:
    """Return the image and each object's outline.

    The objects share their artwork, but not their pose, lighting or noise.
    """
    height, width = int(rng.integers(240, 420)), int(rng.integers(340, 520))
    canvas = cv2.resize(get_photo(), (width, height), interpolation=cv2.INTER_AREA).astype(
        np.float32
    )
    canvas *= rng.uniform(0.3, 1)
    object_count = int(rng.choice([2, 2, 2, 3, 4]))
    spacing = width / object_count
    half_width = spacing * (
        rng.uniform(0.33, 0.5) if rng.random() < 0.7 else rng.uniform(0.08, 0.33)
    )
    half_height = min(0.45 * height, half_width * np.exp(rng.normal(0.15, 0.35)))
    shape = generate_outline(rng) if rng.random() < 0.4 else UNIT_SQUARE
    outline = shape.real.clip(-1, 1) * half_width + 1j * shape.imag.clip(-1, 1) * half_height
    artwork = _generate_artwork(
        get_photo, (round(4 * half_width) + 8, round(4 * half_height) + 8), rng
    )
    variation = sample_log_uniform(rng, 0.15, 2)
    outlines = []
    for index in range(object_count):
        center = (
            spacing * (index + 0.5) + 0.5j * height + 8 * variation * complex(*rng.normal(0, 1, 2))
        )
        pose = _sample_pose(center, max(half_width, half_height), variation, rng)
        corners = project_points(pose, outline)
        outlines.append(np.column_stack([corners.real, corners.imag]))
        _render_object(canvas, artwork, pose, outlines[-1], variation, rng)
    return add_noise(to_pixels(canvas), sample_log_uniform(rng, 0.6, 3), rng), outlines


def _generate_artwork(
    get_photo: graphics.PhotoSource, size: tuple[int, int], rng: Generator
) -> Pixels:
    """Return a product's artwork, at twice the resolution of the image."""
    artwork = (
        get_photo() if rng.random() < 0.75 else graphics.generate_graphic(get_photo, rng).pixels
    )
    artwork = np.asarray(cv2.resize(artwork, size, interpolation=cv2.INTER_AREA))
    for _ in range(rng.integers(1, 4)):
        artwork = graphics.add_label(artwork, rng)
    return artwork


def _sample_pose(center: complex, size: float, variation: float, rng: Generator) -> np.ndarray:
    """Return a 3x3 homography from object to image coordinates."""
    angle = rng.normal(0, 2 * variation) if rng.random() < 0.9 else rng.uniform(0, 360)
    pose = np.eye(3)
    pose[:2] = cv2.getRotationMatrix2D((0, 0), angle, np.exp(rng.normal(0, 0.08 * variation)))
    pose[:2, :2] += rng.normal(0, 0.025 * variation, (2, 2))
    pose[2, :2] = rng.normal(0, 0.03 * variation, 2) / size
    return np.array([[1, 0, center.real], [0, 1, center.imag], [0, 0, 1]]) @ pose


def _render_object(
    canvas: np.ndarray,
    artwork: Pixels,
    pose: np.ndarray,
    outline: np.ndarray,
    variation: float,
    rng: Generator,
) -> None:
    """Composite `artwork` onto `canvas` in place, with its own warp, lighting and shadow."""
    left, top = np.maximum(outline.min(0).astype(int) - 10, 0)
    right, bottom = np.maximum(outline.max(0).astype(int) + 10, (left + 1, top + 1))
    area = canvas[top:bottom, left:right]
    if not area.size:
        return
    y, x = np.indices(area.shape[:2], np.float32)
    local = project_points(np.linalg.inv(pose), (x + left + 1j * (y + top)).astype(np.complex64))
    displacement = generate_smooth_noise(x.shape, rng.uniform(40, 200), 2, rng).view(np.complex64)[
        ..., 0
    ]
    local = 2 * (local + displacement * sample_log_uniform(rng, 0.1, 1) * variation**0.5)
    grid = (
        (local.real + artwork.shape[1] / 2).astype("f"),
        (local.imag + len(artwork) / 2).astype("f"),
    )
    blurred = cv2.GaussianBlur(artwork, (0, 0), sample_log_uniform(rng, 0.6, 1.4))
    face = cv2.remap(blurred, *grid, cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE)

    light = rng.normal(-0.1, 0.15 * variation) + rng.normal(0, 0.015, 3)
    light = light + sample_log_uniform(rng, 0.02, 0.12) * generate_smooth_noise(
        x.shape, 120, 1, rng
    )
    for cell_size in (1.5, 5):  # dust, wear and creases
        light += sample_log_uniform(rng, 0.002, 0.02) * generate_smooth_noise(
            x.shape, cell_size, 1, rng
        )
    gloss = sample_log_uniform(rng, 1, 25) * generate_smooth_noise(x.shape, 60, 1, rng).clip(0) ** 2

    inside = np.zeros(x.shape, np.uint8)
    corners = ((outline - (left, top)) * 16).astype(np.int32)
    cv2.fillPoly(inside, [corners], (255,), cv2.LINE_AA, shift=4)
    alpha = cv2.GaussianBlur(inside.astype("f") / 255, (0, 0), 0.5)[..., None]
    area *= 1 - rng.uniform(0, 0.7) * cv2.blur(alpha, (13, 13))[..., None]
    area += alpha * (face * np.exp(light) + gloss - area)
