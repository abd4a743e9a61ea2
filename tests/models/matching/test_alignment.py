import cv2
import numpy as np
import pytest
import torch

from clonespot.models.matching.alignment import NOISE_FLOOR, Patches
from clonespot.models.ops.geometry import project_points
from clonespot.models.ops.image_batch import ImageBatch
from tests.support.correspondences import build_similarity

CENTERS = np.array([[30 + 30j, 60 + 32j, 45 + 45j, 28 + 62j, 62 + 60j, 45 + 20j]])


def build_patches(transform, gain=1.0, offset=0.0, occluded=False):
    """Return patches of a random texture whose right half is its left half under `transform`."""
    noise = np.random.default_rng(0).normal(0, 120, (160, 320)).astype(np.float32)
    luma = cv2.GaussianBlur(noise, (0, 0), 1.5) + 128
    copy = cv2.warpPerspective(luma, transform, (320, 160), flags=cv2.INTER_CUBIC)
    luma[:, 120:] = copy[:, 120:] * gain + offset
    if occluded:
        luma[24:37, 24:37] = luma[124:137, 24:37]
    batch = ImageBatch.from_images([torch.tensor(luma)])
    return Patches(batch, CENTERS, np.ones(CENTERS.shape, bool))


def measure_max_distance(actual, expected):
    return abs(project_points(actual, CENTERS) - project_points(expected, CENTERS)).max()


def test_exact_copy_has_only_the_noise_floor_despite_relighting():
    transform = build_similarity(170 + 20j)
    patches = build_patches(transform, gain=0.8, offset=15)

    exact, shifted = patches.compute_errors(transform[None], build_similarity(172 + 20j)[None])

    np.testing.assert_allclose(exact, NOISE_FLOOR, atol=0.01)
    assert shifted.min() > 20


@pytest.mark.parametrize("occluded", [False, True])
@pytest.mark.parametrize(
    "transform",
    [
        build_similarity(170.3 + 20.6j),
        build_similarity(200, degrees=25, scale=1.2),
        build_similarity(170 + 120j, mirrored=True),
    ],
    ids=["shift", "similarity", "mirror"],
)
def test_refine_converges_to_subpixel_accuracy(transform, occluded):
    initial = transform @ build_similarity(0.9 - 0.8j, degrees=0.5)

    (refined,) = build_patches(transform, occluded=occluded).refine(initial[None], 6)

    assert measure_max_distance(initial, transform) > 0.5
    assert measure_max_distance(refined, transform) < 0.1


@pytest.mark.parametrize(
    ("transform", "expected"),
    [
        (build_similarity(170 + 20j), True),
        (build_similarity(250 + 20j, degrees=90).round(), True),
        (build_similarity(170 + 120j, mirrored=True), True),
        (build_similarity(170.4 + 20j), False),
        (build_similarity(170 + 20j, degrees=5), False),
    ],
    ids=["integer shift", "quarter turn", "flip", "subpixel shift", "small rotation"],
)
def test_snap_applies_only_to_pixel_aligned_transforms(transform, expected):
    estimate = transform @ build_similarity(0.02 + 0.02j)

    (snapped,), (is_snapped,) = build_patches(transform).snap_to_integer_shift(estimate[None])

    assert is_snapped == expected
    np.testing.assert_array_equal(snapped, transform if expected else estimate)
