"""Retouching tools. Each copies pixels by integer offsets and returns a new sample."""

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.random import Generator

from clonespot.models.stages import Pixels
from clonespot.training.synthesis.augmentation import (
    blend_pixels,
    blend_poisson,
    choose_option,
    sample_log_uniform,
    to_pixels,
)
from clonespot.training.synthesis.compositing import Window, make_rounded_mask
from clonespot.training.synthesis.ground_truth import SyntheticSample
from clonespot.training.synthesis.regions import generate_outline, to_vertices

MIN_DISTANCE = 16  # between a stroke and its source, in pixels
MAX_SELF_OVERLAP = 0.25  # fraction of its own source that a stroke may cover
MARGIN = 6  # around a stroke, for its soft edge and for boundary conditions
MAX_SIDE_FRACTION = 0.55  # of the image's shorter side, for a stroke or a hole


def apply_clone_stamp(sample: SyntheticSample, rng: Generator) -> SyntheticSample:
    """Cover one defect, a spot or a scratch, with 1 to 8 clone-stamp strokes."""
    sample = sample.copy()
    stroke_count = int(rng.integers(1, 9))
    base_width = rng.uniform(14, 60)
    hardness = 1 if rng.random() < 0.25 else rng.uniform(0, 0.85)
    opacity = 1 if rng.random() < 0.7 else rng.uniform(0.8, 1)
    is_aligned, is_scratch = rng.random() < 0.25, rng.random() < 0.45
    center, direction = _select_site(sample.pixels, rng), _sample_direction(rng)
    shift = None
    for _ in range(stroke_count):
        width = float(np.clip(base_width * np.exp(rng.normal(0, 0.2)), 14, 60))
        if is_scratch:
            length = rng.uniform(30, 130 if stroke_count > 2 else 240)
            direction *= np.exp(1j * rng.normal(0, 0.2))
            stroke_center = center
            center += direction * length * rng.uniform(0.4, 0.9)
        else:
            is_dab = rng.random() < 0.25 and (stroke_count > 2 or width > 30)
            length = 0 if is_dab else rng.uniform(20, 90)
            direction *= np.exp(1j * rng.normal(0, 0.8))
            stroke_center = center + base_width * 0.6 * complex(*rng.normal(0, 1, 2))
        alpha = opacity * _draw_stroke(sample, direction * length, width, hardness, rng)
        window = _center_window(sample, stroke_center, alpha.shape)
        if not (is_aligned and shift and _is_valid_shift(sample, window, alpha, shift)):
            shift = _select_shift(sample, window, alpha, width * 0.9, max(width * 3, 110), rng)
        if shift:
            _copy_window(sample, window, alpha, shift)
    return sample


def apply_healing(sample: SyntheticSample, rng: Generator) -> SyntheticSample:
    """Heal 1 to 3 ellipses or strokes: copy the texture, and keep the destination's lighting."""
    sample = sample.copy()
    center = _select_site(sample.pixels, rng)
    for _ in range(choose_option(rng, (1, 1, 1, 2, 3))):
        size = rng.uniform(24, 130)
        if rng.random() < 0.55:
            angles = np.linspace(0, 2 * np.pi, 48)
            minor_axis = max(24, size * rng.uniform(0.45, 1))
            ellipse = (size * np.cos(angles) + 1j * minor_axis * np.sin(angles)) / 2
            alpha = _draw_polygon(sample, ellipse * _sample_direction(rng))
        else:
            alpha = _draw_stroke(sample, size * _sample_direction(rng), rng.uniform(24, 55), 1, rng)
        window = _center_window(sample, center, alpha.shape)
        if shift := _select_shift(sample, window, alpha, size * 0.6, size * 2 + 60, rng):
            source = sample.pixels[_shift_window(window, shift)]
            healed = _heal_patch(sample.pixels[window], source, alpha, rng)
            _copy_window(sample, window, cv2.blur(alpha, (3, 3)), shift, healed)
        center += size * _sample_direction(rng)
    return sample


def apply_patch_fill(sample: SyntheticSample, rng: Generator) -> SyntheticSample:
    """Inpaint a hole from its boundary inward, with overlapping patches from its surroundings."""
    sample = sample.copy()
    size = rng.uniform(45, 150)
    if rng.random() < 0.75:
        hole = _draw_polygon(sample, size / 2 * generate_outline(rng))
    else:
        hole = _draw_stroke(sample, size * _sample_direction(rng), rng.uniform(24, 60), 1, rng)
    hole_window = _center_window(sample, _select_site(sample.pixels, rng), hole.shape)
    radius = int(rng.uniform(0.6, 1.5) * size) + 30
    top, left = (max(0, axis.start - radius) for axis in hole_window)
    window = np.s_[top : hole_window[0].stop + radius, left : hole_window[1].stop + radius]
    is_hole = np.zeros(sample.layer[window].shape, bool)
    is_hole[_shift_window(hole_window, -complex(left, top))] = hole > 0.5
    patch_size = round(max(sample_log_uniform(rng, 10, 40), size / 7))
    sample.pixels[window], shifts = _inpaint_hole(sample.pixels[window], is_hole, patch_size, rng)
    y, x = np.nonzero(shifts)
    targets, target_shifts = x + left + 1j * (y + top), shifts[y, x]
    for shift in np.unique(target_shifts):
        coherent_targets = targets[target_shifts == shift]
        sample.record_copy(coherent_targets, coherent_targets + shift)
    return sample


def copy_small_shape(
    sample: SyntheticSample, rng: Generator, diameter: int | None = None
) -> SyntheticSample:
    """Copy a disc or a square of 30 to 90 px to a distant position.

    With `diameter`, the shape is a disc of that size.
    """
    sample = sample.copy()
    side = min(diameter or int(rng.integers(30, 91)), min(sample.size) // 3)
    is_disc = diameter is not None or rng.random() < 0.65
    mask = np.pad(make_rounded_mask((side, side), side / 2 if is_disc else 0), MARGIN)
    alpha = mask / np.float32(255)
    if rng.random() < 0.6:
        alpha = cv2.GaussianBlur(alpha, (0, 0), rng.uniform(0.5, 2.5))
    source = _center_window(sample, _select_site(sample.pixels, rng), alpha.shape)
    if shift := _select_shift(sample, source, alpha, 1.5 * side, max(sample.size) * 0.7, rng):
        _copy_window(sample, _shift_window(source, shift), alpha, -shift)
    return sample


def _sample_direction(rng: Generator) -> complex:
    return complex(np.exp(2j * np.pi * rng.random()))


def _select_site(pixels: Pixels, rng: Generator) -> complex:
    """Return a random point, avoiding constant areas, where a copy would change nothing.

    Half of the points lie on a homogeneous surface, where a real retouch leaves no visible seam.
    """
    height, width = pixels.shape[:2]
    min_detail = choose_option(rng, (0.4, 0.4, 1.5, 3))
    prefer_homogeneous = rng.random() < 0.5
    scores = {}
    for x, y in (rng.uniform(0.1, 0.9, (8, 2)) * (width, height)).astype(int).tolist():
        patch = pixels[max(0, y - 40) : y + 40, max(0, x - 40) : x + 40, 1].astype(np.float32)
        detail = float(np.median(abs(patch - cv2.blur(patch, (5, 5)))[::2, ::2]))
        structure = float(cv2.blur(patch, (11, 11)).std()) / (detail + 1)
        scores[complex(x, y)] = min(detail, min_detail), -structure * prefer_homogeneous
    return max(scores, key=scores.__getitem__)


def _fit_points(
    sample: SyntheticSample, points: np.ndarray, width: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return an empty mask that fits in `sample`, and `points` as its vertices.

    `width` is the thickness with which they will be drawn.
    """
    max_extent = MAX_SIDE_FRACTION * min(sample.size) - width
    points = points - complex(points.real.min(), points.imag.min())
    points = points * min(1, max_extent / max(points.real.max(), points.imag.max(), 1))
    padding = int(width / 2) + MARGIN
    vertices = to_vertices(points) + padding
    return np.zeros(vertices.max(0)[::-1] + padding + 1, np.uint8), vertices


def _draw_polygon(sample: SyntheticSample, outline: np.ndarray) -> np.ndarray:
    mask, vertices = _fit_points(sample, outline, 0)
    return np.asarray(cv2.fillPoly(mask, [vertices], (1,)), np.float32)


def _draw_stroke(
    sample: SyntheticSample, vector: complex, width: float, hardness: float, rng: Generator
) -> np.ndarray:
    """Return the opacity of a curved stroke along `vector`. It is 0.5 at `width` / 2."""
    width = min(width, min(sample.size) / 4)
    steps = np.exp(1j * np.cumsum(rng.normal(0, choose_option(rng, (0.05, 0.25)), 7)))
    falloff = max(1, (1 - hardness) * width * 0.55)
    mask, vertices = _fit_points(sample, np.cumsum(steps) * vector / 6, width + falloff)
    cv2.polylines(mask, [vertices], False, (1,))
    distance = cv2.distanceTransform(1 - mask, cv2.DIST_L2, cv2.DIST_MASK_5)
    ramp = (0.5 + (width / 2 - distance) / falloff).clip(0, 1)
    return np.asarray(ramp * ramp * (3 - 2 * ramp), np.float32)


def _center_window(sample: SyntheticSample, center: complex, shape: tuple[int, ...]) -> Window:
    """Return the window of `shape` inside the image that is nearest to `center`."""
    height, width = shape
    left = int(np.clip(center.real - width / 2, 0, sample.size[0] - width))
    top = int(np.clip(center.imag - height / 2, 0, sample.size[1] - height))
    return np.s_[top : top + height, left : left + width]


def _shift_window(window: Window, shift: complex) -> Window:
    (rows, columns), x, y = window, int(shift.real), int(shift.imag)
    return np.s_[rows.start + y : rows.stop + y, columns.start + x : columns.stop + x]


def _is_valid_shift(
    sample: SyntheticSample, window: Window, alpha: np.ndarray, shift: complex
) -> bool:
    """Return whether the source at `shift` is inside the image, and stays mostly visible."""
    rows, columns = _shift_window(window, shift)
    width, height = sample.size
    if min(rows.start, columns.start) < 0 or rows.stop > height or columns.stop > width:
        return False
    y, x = np.nonzero(alpha[::3, ::3] > 0.5)
    y, x = 3 * y + int(shift.imag), 3 * x + int(shift.real)
    inside = (y >= 0) & (y < alpha.shape[0]) & (x >= 0) & (x < alpha.shape[1])
    overlap = np.count_nonzero(alpha[y[inside], x[inside]] > 0.5)
    return abs(shift) >= MIN_DISTANCE and bool(overlap <= MAX_SELF_OVERLAP * len(y))


def _select_shift(
    sample: SyntheticSample,
    window: Window,
    alpha: np.ndarray,
    min_distance: float,
    max_distance: float,
    rng: Generator,
) -> complex | None:
    """Return the integer shift to the most similar of a few valid windows, if there is one."""
    candidate_count = choose_option(rng, (1, 3, 8))
    shifts = np.round(
        rng.uniform(min_distance, max_distance, 48) * np.exp(2j * np.pi * rng.random(48))
    )
    if rng.random() < 0.15:  # along a horizontal or vertical edge
        shifts[:16] = shifts[:16].real * choose_option(rng, (1, 1j))
    costs: dict[complex, float] = {}
    for shift in shifts.tolist():
        if _is_valid_shift(sample, window, alpha, shift):
            source = sample.pixels[_shift_window(window, shift)]
            costs[shift] = cv2.norm(sample.pixels[window], source, cv2.NORM_L1)
            if len(costs) == candidate_count:
                break
    return min(costs, key=costs.__getitem__, default=None)


def _copy_window(
    sample: SyntheticSample,
    window: Window,
    alpha: np.ndarray,
    shift: complex,
    source: Pixels | None = None,
) -> None:
    """Blend the pixels at `shift`, or their processed version `source`, into `window` in place."""
    if source is None:
        source = sample.pixels[_shift_window(window, shift)]
    sample.pixels[window] = blend_pixels(sample.pixels[window], source, alpha)
    y, x = np.nonzero(alpha > 0.5)
    targets = x + window[1].start + 1j * (y + window[0].start)
    sample.record_copy(targets, targets + shift)


def _heal_patch(destination: Pixels, source: Pixels, alpha: np.ndarray, rng: Generator) -> Pixels:
    """Return `source` with the low frequencies of `destination`."""
    choice = rng.random()
    if choice < 0.5:
        return blend_poisson(destination, source, alpha)
    # Interpolate the difference from the surroundings, or transfer it from the whole window.
    weight = cv2.merge([1.001 - alpha if choice < 0.8 else np.ones_like(alpha)] * 3)
    kernel_size = (int(min(alpha.shape) * rng.uniform(0.15, 0.5)) | 1,) * 2
    difference = (destination.astype(np.float32) - source) * weight
    for _ in range(2):
        difference, weight = cv2.blur(difference, kernel_size), cv2.blur(weight, kernel_size)
    return to_pixels(source + difference / weight)


def _inpaint_hole(
    pixels: Pixels, is_hole: np.ndarray, patch_size: int, rng: Generator
) -> tuple[Pixels, np.ndarray]:
    """Return the filled image, and the x + iy shift of each filled pixel (0 elsewhere).

    As in PatchMatch, each patch tries its neighbors' shifts and a few random ones, and takes the
    one that best matches the pixels that are already known.
    """
    patch_shape = patch_size, patch_size
    shifts = np.zeros(is_hole.shape, np.complex64)
    touches_hole = cv2.dilate(is_hole.astype(np.uint8), np.ones(patch_shape), anchor=(0, 0))
    touches_hole = touches_hole[: 1 - patch_size, : 1 - patch_size]
    valid_sources = np.argwhere(touches_hole == 0)
    if not len(valid_sources):
        return pixels, shifts
    step = max(4, round(patch_size * rng.uniform(0.55, 0.8)))
    corners = np.argwhere(touches_hole[::step, ::step]) * step
    depth = cv2.distanceTransform(touches_hole, cv2.DIST_L1, 3)[tuple(corners.T)]
    ramp = np.minimum(np.arange(1, patch_size + 1), np.arange(patch_size, 0, -1))
    feather = (np.minimum.outer(ramp, ramp) / rng.uniform(1, patch_size - step + 1)).clip(0, 1)
    coherence = rng.uniform(0.15, 0.7)  # cost factor for continuing a neighbor's shift
    source_patches = sliding_window_view(pixels[..., 1].astype(np.float32), patch_shape)
    filled, is_known = pixels.copy(), ~is_hole
    for top, left in corners[np.argsort(depth, kind="stable")].tolist():
        window = np.s_[top : top + patch_size, left : left + patch_size]
        neighbors = [
            (top + int(shift.imag), left + int(shift.real))
            for shift in dict.fromkeys(shifts[window][::3, ::3].ravel().tolist())
        ]
        neighbors = [
            (y, x)
            for y, x in neighbors
            if 0 <= y < touches_hole.shape[0] and 0 <= x < touches_hole.shape[1]
            if not touches_hole[y, x]
        ]
        random_sources = valid_sources[rng.integers(len(valid_sources), size=20)].tolist()
        ys, xs = np.array(neighbors + random_sources).T
        errors = (source_patches[ys, xs] - filled[window][..., 1]) ** 2
        costs = errors.reshape(len(ys), -1) @ is_known[window].ravel().astype(np.float32)
        costs[: len(neighbors)] *= coherence
        y, x = ys[costs.argmin()], xs[costs.argmin()]
        alpha = np.where(is_known[window], feather * is_hole[window], 1).astype(np.float32)
        source = pixels[y : y + patch_size, x : x + patch_size]
        filled[window] = blend_pixels(filled[window], source, alpha)
        shifts[window][alpha > 0.5] = complex(x - left, y - top)
        is_known[window] = True
    return filled, shifts
