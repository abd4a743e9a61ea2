import numpy as np
import pytest
import torch

from clonespot.models.ops.image_batch import ImageBatch
from clonespot.models.ops.patches import warp_patches

PLANE = torch.rand(40, 60, generator=torch.Generator().manual_seed(0)) * 255
CENTERS = torch.tensor([[[20.0, 15.0], [1.0, 38.0]]])


def warp_copies(batch_size, transforms):
    batch = ImageBatch.from_images([PLANE] * batch_size)
    transforms = torch.tensor(np.array([transforms] * batch_size), dtype=torch.float32)
    return warp_patches(batch, CENTERS.repeat(batch_size, 1, 1), 2, transforms)[-1]


@pytest.mark.parametrize("batch_size", [1, 2])
def test_integer_shift_copies_pixels(batch_size):
    patches = warp_copies(batch_size, [[[1, 0, 7], [0, 1, -3], [0, 0, 1]]])

    np.testing.assert_allclose(patches[0, 0], PLANE[10:15, 25:30].flatten(), atol=5e-3)


def test_batch_matches_the_cpu_kernel_across_borders():
    sigma = np.array([[0.3, 0.3, 30], [0.3, 0.3, 30], [1e-3, 1e-3, 0]])
    transforms = np.eye(3) + np.random.default_rng(0).normal(size=(20, 3, 3)) * sigma

    np.testing.assert_allclose(warp_copies(2, transforms), warp_copies(1, transforms), atol=1e-2)


@pytest.mark.parametrize("value", [np.nan, np.inf, -1e30])
def test_degenerate_transform_samples_the_border(value):
    patches = warp_copies(1, [np.full((3, 3), value)])

    assert patches.isfinite().all()
