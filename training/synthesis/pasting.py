"""Transform a region, select its destination, and blend it into the image."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.random import Generator

from clonespot.models.ops.geometry import project_points
from clonespot.models.stages import Pixels
from clonespot.training.synthesis.augmentation import (
    blend_pixels,
    blend_poisson,
    generate_smooth_noise,
    jitter_tone,
    sample_log_uniform,
    to_pixels,
)
from clonespot.training.synthesis.compositing import clip_box
from clonespot.training.synthesis.ground_truth import SyntheticSample, make_grid
from clonespot.training.synthesis.regions import MIN_AREA, select_region

PADDING = 12  # margin around a patch for its feathered edge
_SCALE_RANGES = [(0.8, 1.25), (0.5, 2), (0.3, 0.6)]
_COLOR_PROJECTION = np.array([0.8, 0.6, -0.4], np.float32)  # separates hues as well as gray levels


@dataclass(frozen=True)
class Patch:
    """A transformed region that has no destination yet."""

    pixels: Pixels
    alpha: np.ndarray
    origin: np.ndarray  # each pixel's x + iy position in the source image


def paste_regions(
    sample: SyntheticSample, object_outlines: Sequence[np.ndarray], paste_count: int, rng: Generator
) -> SyntheticSample:
    """Return `sample` with up to `paste_count` of its regions copied elsewhere."""
    pixels, forged = sample.pixels, sample.copy()
    occupied = np.zeros(sample.layer.shape, bool)
    pasted_count, region = 0, None
    for _ in range(8 * paste_count):
        if region is None or rng.random() < 0.75:
            region = select_region(pixels, object_outlines, rng)
        in_region = region > 0
        region_area = np.count_nonzero(in_region)
        if np.count_nonzero(forged.layer[in_region]) > 0.12 * region_area:
            continue
        patch = extract_patch(pixels, region, rng)
        is_adjacent = rng.random() < 0.08
        left, top = (
            select_adjacent_position(patch, rng)
            if is_adjacent
            else select_position(pixels, patch, rng)
        )
        patch_height, patch_width = patch.alpha.shape
        window, visible = clip_box(sample.size, (left, top, patch_width, patch_height))
        patch = Patch(patch.pixels[visible], patch.alpha[visible], patch.origin[visible])
        inside = patch.alpha > 0.5
        area = np.count_nonzero(inside)
        if area < MIN_AREA or np.count_nonzero(occupied[window] & inside) > 0.12 * area:
            continue
        source_overlap = np.count_nonzero(in_region[window] & inside) / min(area, region_area)
        if source_overlap > (0.7 if is_adjacent else 0.15):
            continue
        forged.pixels[window] = blend_patch(forged.pixels[window], patch, rng)
        y, x = np.nonzero(inside)
        targets = x + window[1].start + 1j * (y + window[0].start)
        forged.record_copy(targets, patch.origin[y, x], sample)
        occupied |= in_region
        occupied[window] |= inside
        pasted_count += 1
        if pasted_count == paste_count:
            break
    return forged


def extract_patch(pixels: Pixels, region: np.ndarray, rng: Generator) -> Patch:
    """Resample `region` of `pixels` under a random geometric and photometric transform."""
    x, y, width, height = cv2.boundingRect(region)
    size = max(width, height)
    transform = _sample_transform(size, rng)
    center = complex(x + width // 2, y + height // 2)
    corners = np.array([-1, 1, 1, -1]) * width / 2 + np.array([-1j, -1j, 1j, 1j]) * height / 2
    projected = project_points(transform, corners)
    xs, ys = (
        np.arange(int(v.min()) - PADDING, int(v.max()) + PADDING)
        for v in (projected.real, projected.imag)
    )
    origin = project_points(np.linalg.inv(transform), make_grid(xs, ys)) + center
    is_integer = np.allclose(transform, np.round(transform))
    if not is_integer or rng.random() < 0.05:
        origin += complex(*rng.random(2))
    if not is_integer and rng.random() < 0.12:
        displacement = generate_smooth_noise(origin.shape, size, 2, rng).view(np.complex64)[..., 0]
        origin += rng.uniform(0.005, 0.025) * size * displacement
    origin = origin.astype(np.complex64)
    grid = origin.real.copy(), origin.imag.copy()

    scale = np.sqrt(abs(np.linalg.det(transform[:2, :2])))
    if scale < 0.9 and rng.random() < 0.7:
        pixels = np.asarray(cv2.GaussianBlur(pixels, (0, 0), 0.45 * np.sqrt(scale**-2 - 1)))
    interpolations = [cv2.INTER_CUBIC, cv2.INTER_LINEAR, cv2.INTER_LANCZOS4, cv2.INTER_NEAREST]
    interpolation = int(rng.choice(interpolations, p=[0.55, 0.3, 0.08, 0.07]))
    resampled = np.asarray(
        cv2.remap(pixels, *grid, interpolation, borderMode=cv2.BORDER_REFLECT), np.uint8
    )
    alpha = cv2.remap(region, *grid, cv2.INTER_LINEAR).astype(np.float32) / 255
    return Patch(_relight_patch(resampled, size, rng), _feather_alpha(alpha, size, rng), origin)


def select_position(pixels: Pixels, patch: Patch, rng: Generator) -> tuple[int, int]:
    """Return the destination `(left, top)` of `patch`. It may extend beyond the image."""
    height, width = pixels.shape[:2]
    patch_height, patch_width = patch.alpha.shape
    if rng.random() < 0.5 and patch_height < height - 8 and patch_width < width - 8:
        return _find_matching_position(pixels, patch, rng)
    x = rng.integers(patch_width // 4, max(width - patch_width // 4, patch_width // 4 + 1))
    y = rng.integers(patch_height // 4, max(height - patch_height // 4, patch_height // 4 + 1))
    if rng.random() < 0.45:  # the source's row, where the background is likely to match
        y = (
            patch.origin[patch_height // 2, patch_width // 2].imag
            + rng.choice([0, 5, 20]) * rng.normal()
        )
    return int(x) - patch_width // 2, round(float(y)) - patch_height // 2


def select_adjacent_position(patch: Patch, rng: Generator) -> tuple[int, int]:
    """Return a destination `(left, top)` so near the source that `patch` may overlap it."""
    patch_height, patch_width = patch.alpha.shape
    step = (
        (min(patch_height, patch_width) - PADDING)
        * rng.uniform(0.3, 1)
        * np.exp(2j * np.pi * rng.random())
    )
    center = patch.origin[patch_height // 2, patch_width // 2] + step
    return int(center.real) - patch_width // 2, int(center.imag) - patch_height // 2


def blend_patch(background: Pixels, patch: Patch, rng: Generator) -> Pixels:
    """Composite `patch` over `background`, the part of the image that it covers."""
    if rng.random() < 0.06:
        return blend_poisson(background, patch.pixels, patch.alpha)
    blended = blend_pixels(background, patch.pixels, patch.alpha)
    if rng.random() < 0.1:  # blur along the seam
        blurred_alpha = cv2.GaussianBlur(patch.alpha, (0, 0), rng.uniform(1, 2.5))
        blurred = np.asarray(cv2.GaussianBlur(blended, (0, 0), 1.2), np.uint8)
        blended = blend_pixels(blended, blurred, 4 * blurred_alpha * (1 - blurred_alpha))
    return blended


def _sample_transform(size: int, rng: Generator) -> np.ndarray:
    """Return a 3x3 transform about the region's center; the identity for 42% of the calls."""
    transform = np.eye(3)
    if rng.random() < 0.42:
        return transform
    while np.array_equal(transform, np.eye(3)):
        if rng.random() < 0.2:
            transform[(0, 0) if rng.random() < 0.85 else (1, 1)] = -1
        if rng.random() < 0.48:
            transform[:2] *= sample_log_uniform(
                rng, *_SCALE_RANGES[rng.choice(3, p=[0.38, 0.37, 0.25])]
            )
        if rng.random() < 0.2:
            transform[:2] *= np.exp(rng.normal(0, rng.choice([0.05, 0.1, 0.2]), (2, 1)))
            if rng.random() < 0.5:
                transform[:2, :2] += rng.normal(0, rng.choice([0.05, 0.12]), (2, 2)).clip(
                    -0.25, 0.25
                )
                transform[2, :2] = rng.normal(0, 0.1, 2).clip(-0.25, 0.25) / size
        if rng.random() < 0.4:
            angles = np.array([rng.normal(0, 10), rng.uniform(0, 360), 90 * rng.integers(1, 4)])
            rotation = cv2.getRotationMatrix2D((0, 0), rng.choice(angles, p=[0.45, 0.43, 0.12]), 1)
            transform[:2] = rotation @ transform
    return transform


def _relight_patch(pixels: Pixels, size: int, rng: Generator) -> Pixels:
    if rng.random() < 0.21:
        pixels = jitter_tone(pixels, sample_log_uniform(rng, 0.03, 0.4), rng)
    if rng.random() < 0.02:  # a painted highlight
        pixels = to_pixels(
            pixels + 40 * generate_smooth_noise(pixels.shape, size / 2, 1, rng).clip(0) ** 2
        )
    if rng.random() < 0.06:
        shading = sample_log_uniform(rng, 0.05, 0.3) * generate_smooth_noise(
            pixels.shape, size, 1, rng
        )
        pixels = to_pixels(pixels * np.exp(shading))
    if rng.random() < 0.03:
        pixels = np.asarray(cv2.GaussianBlur(pixels, (0, 0), rng.uniform(0.4, 1)))
    return pixels


def _feather_alpha(alpha: np.ndarray, size: int, rng: Generator) -> np.ndarray:
    """Give `alpha` a hard, anti-aliased or feathered edge."""
    choice = rng.random()
    if choice < 0.4:
        return (alpha > 0.5).astype(np.float32)
    sigma = (
        rng.uniform(0.3, 0.7) if choice < 0.72 else min(sample_log_uniform(rng, 0.7, 4), size / 12)
    )
    return cv2.GaussianBlur(alpha, (0, 0), sigma)


def _find_matching_position(pixels: Pixels, patch: Patch, rng: Generator) -> tuple[int, int]:
    """Return the `(left, top)` of a similar object, or of a background like the source's."""
    image, template, alpha = (
        cv2.resize(plane, None, fx=0.25, fy=0.25, interpolation=cv2.INTER_AREA)
        for plane in (pixels, patch.pixels, patch.alpha)
    )
    image, template = (plane.astype("f") @ _COLOR_PROJECTION for plane in (image, template))
    context_mask = 1 - alpha if rng.random() < 0.6 else None
    cost = cv2.matchTemplate(image, template, cv2.TM_SQDIFF, mask=context_mask)
    patch_height, patch_width = patch.alpha.shape
    source = (
        patch.origin[patch_height // 2, patch_width // 2] - complex(patch_width, patch_height) / 2
    ) / 4
    y, x = np.ogrid[: cost.shape[0], : cost.shape[1]]
    near_source = (abs(x - source.real) < (patch_width - PADDING) / 5) & (
        abs(y - source.imag) < (patch_height - PADDING) / 5
    )
    cost = np.where(near_source, np.inf, cost * rng.uniform(1, rng.choice([1, 3]), cost.shape))
    top, left = np.unravel_index(cost.argmin(), cost.shape)
    return int(4 * left + rng.integers(4)), int(4 * top + rng.integers(4))
