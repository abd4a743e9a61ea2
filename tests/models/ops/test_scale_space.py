import numpy as np
import pytest
import torch

from clonespot.models.ops.image_batch import ImageBatch
from clonespot.models.ops.scale_space import find_extrema

OFFSETS = np.random.default_rng(0).uniform(-5, 5, (2, 16)).astype(np.float32)


def find_in_planes(planes, window_sizes):
    """Return the valid (level, points, kind, samples) of each plane."""
    batch = ImageBatch.from_images([torch.tensor(plane, dtype=torch.float32) for plane in planes])
    sizes = (batch.sizes / 1.3 ** np.arange(4)[:, None, None]).round().astype(int)
    valid, *fields = find_extrema(batch, sizes, np.array(window_sizes), OFFSETS)
    return [[field[index][mask].numpy() for field in fields] for index, mask in enumerate(valid)]


@pytest.mark.parametrize(("amplitude", "expected_kind"), [(-100, 0), (100, 1)])
def test_blob_is_located_to_a_fraction_of_a_pixel(amplitude, expected_kind):
    y, x = np.mgrid[:40, :50]
    plane = 128 + amplitude * np.exp(-((x - 30.3) ** 2 + (y - 17.8) ** 2) / 18)

    ((level, points, kind, _),) = find_in_planes([plane], [7])

    (index,) = np.flatnonzero((level == 0) & (kind == expected_kind))
    np.testing.assert_allclose(points[index], [30.3, 17.8], atol=0.05)


def test_batch_matches_the_cpu_kernels():
    rng = np.random.default_rng(0)
    planes = [rng.uniform(0, 255, size) for size in [(61, 90), (16, 75), (120, 33), (47, 47)]]
    planes.append(np.full((30, 30), 9.0))
    window_sizes = [5, 7, 21, 5, 5]

    batched = find_in_planes(planes, window_sizes)

    for plane, window_size, actual in zip(planes, window_sizes, batched, strict=True):
        (expected,) = find_in_planes([plane], [window_size])
        for actual_field, expected_field in zip(actual, expected, strict=True):
            np.testing.assert_allclose(actual_field, expected_field, atol=0.05)
    assert [len(fields[0]) > 0 for fields in batched] == [True] * 4 + [False]


@pytest.mark.parametrize("batch_size", [1, 2])
def test_tied_maxima_are_subsampled(batch_size):
    dots = np.tile(np.pad([[255]], (0, 3)), (25, 25))

    level = find_in_planes([dots] * batch_size, [9] * batch_size)[0][0]

    assert 0 < np.count_nonzero(level == 0) <= 2 * 100 * 100 / 9**2 + 1


def test_image_below_the_minimum_size_is_rejected():
    with pytest.raises(ValueError, match="at least 16 pixels"):
        find_in_planes([np.zeros((15, 100))], [5])
