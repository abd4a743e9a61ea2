"""Synthesize pairs of a forgery and the authentic image that it was made from."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.random import Generator

from clonespot.models.stages import Pixels
from clonespot.training.baselines.options import RecipeOptions
from clonespot.training.data.photos import Photo
from clonespot.training.synthesis import regions
from clonespot.training.synthesis.augmentation import sample_log_uniform
from clonespot.training.synthesis.samples import SyntheticSample, crop_photo

MAX_OCCLUSION = 0.1  # of the source by its copy, and of the copy by the image border
PLACEMENT_ATTEMPTS = 10  # per copy, so that large regions are not much rarer than small ones


@dataclass(frozen=True)
class CloneDistribution:
    max_rotation_degrees: float  # in either direction
    max_scale: float  # up or down
    translation_probability: float  # of a clone that is neither rotated nor scaled
    poisson_probability: float  # of Poisson blending
    min_area_fraction: float  # of the image


# BusterNet's section 4.2, which does not state the fraction of blended clones.
PUBLISHED_CLONES = CloneDistribution(
    max_rotation_degrees=30,
    max_scale=2,
    translation_probability=0,
    poisson_probability=0.5,
    min_area_fraction=0,
)
# Transforms that a short training can learn to match. Stronger ones only teach it to guess.
MILD_CLONES = CloneDistribution(
    max_rotation_degrees=12,
    max_scale=1.25,
    translation_probability=0.65,
    poisson_probability=0.15,
    min_area_fraction=0.012,
)


def get_clone_distribution(options: RecipeOptions) -> CloneDistribution:
    return MILD_CLONES if options.gentle else PUBLISHED_CLONES


def generate_pair(
    photos: Sequence[Photo], distribution: CloneDistribution, rng: Generator
) -> tuple[SyntheticSample, Pixels]:
    """Return a forgery and an authentic image that differ only in the target region."""
    while True:
        pixels, object_outlines = crop_photo(photos[int(rng.integers(len(photos)))], rng)
        for _ in range(PLACEMENT_ATTEMPTS):
            source = regions.select_region(pixels, object_outlines, rng)
            is_large = cv2.countNonZero(source) >= distribution.min_area_fraction * source.size
            if is_large and (placement := _sample_placement(source, distribution, rng)):
                use_poisson = rng.random() < distribution.poisson_probability
                return _paste_clone(pixels, *placement, use_poisson=use_poisson), pixels


def _sample_placement(
    source: np.ndarray, distribution: CloneDistribution, rng: Generator
) -> tuple[np.ndarray, np.ndarray] | None:
    """Return an affine transform and its target mask, or None if no attempt fits the image."""
    height, width = source.shape
    x, y, box_width, box_height = cv2.boundingRect(source)
    center, area = (x + box_width // 2, y + box_height // 2), cv2.countNonZero(source)
    degrees, scale = 0.0, 1.0
    if rng.random() >= distribution.translation_probability:
        degrees = rng.uniform(-distribution.max_rotation_degrees, distribution.max_rotation_degrees)
        scale = sample_log_uniform(rng, 1 / distribution.max_scale, distribution.max_scale)
    min_target_area = max(regions.MIN_AREA, (1 - MAX_OCCLUSION) * scale**2 * area)
    for _ in range(PLACEMENT_ATTEMPTS):
        transform = cv2.getRotationMatrix2D(center, degrees, scale)
        transform[:, 2] += rng.integers((width, height)) - center
        target = cv2.warpAffine(source, transform, (width, height)) > 127
        target = np.pad(target[1:-1, 1:-1], 1)  # Poisson blending needs a one-pixel border
        overlap_area = np.count_nonzero(source[target])
        if np.count_nonzero(target) >= min_target_area and overlap_area <= MAX_OCCLUSION * area:
            return transform, target
    return None


def _paste_clone(
    pixels: Pixels, transform: np.ndarray, target: np.ndarray, *, use_poisson: bool
) -> SyntheticSample:
    warped = cv2.warpAffine(pixels, transform, target.shape[::-1], borderMode=cv2.BORDER_REFLECT)
    layer = target.astype(np.uint8)
    x, y, box_width, box_height = cv2.boundingRect(layer)
    if use_poisson and min(box_width, box_height) > 2:
        center = x + box_width // 2, y + box_height // 2
        warped = cv2.seamlessClone(warped, pixels, 255 * layer, center, cv2.NORMAL_CLONE)
    rows, columns = np.nonzero(target)
    x_basis, y_basis, translation = np.array([1, 1j]) @ cv2.invertAffineTransform(transform)
    offset = np.zeros(target.shape, np.complex64)
    offset[target] = (x_basis - 1) * columns + (y_basis - 1j) * rows + translation
    return SyntheticSample(np.where(target[..., None], warped, pixels), layer, offset)
