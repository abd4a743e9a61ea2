import numpy as np
import pytest
import torch

from clonespot.models.ops.crop_features import CROP_FEATURE_NAMES, compute_crop_features


@pytest.mark.parametrize("content", ["photo", "extremes"])
def test_cpu_kernel_matches_torch(photo, content):
    rng = np.random.default_rng(0)
    colors = np.dstack([photo[200:240, 100:156], photo[201:241, 100:156]])
    if content == "extremes":
        colors = 255 * rng.integers(2, size=(40, 56, 2), dtype=np.uint8).repeat(3, 2)
    flags = rng.choice(np.array([0, 1, 3], np.uint8), (40, 56))
    crop_pairs = torch.from_numpy(np.dstack([colors, flags])[None])

    actual = compute_crop_features(crop_pairs)

    assert actual.shape == (1, len(CROP_FEATURE_NAMES), 40, 56)
    expected = compute_crop_features(crop_pairs, shapes=np.array([[40, 56]]))
    np.testing.assert_allclose(actual, expected, atol=2e-3)
