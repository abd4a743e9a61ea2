"""An image's result depends neither on its batch nor on the device."""

import numpy as np
import pytest
import torch

from clonespot.models.stages import Suspect
from tests.support import parity
from tests.support.fake_gpu import use_fake_gpu


@pytest.fixture(scope="module")
def images(photo):
    edge_cases = [np.zeros((1, 1, 3), np.uint8), np.full((90, 300, 3), 7, np.uint8), photo[:17]]
    return [*parity.make_forgeries([photo] * 5), photo[:300, :200], *edge_cases]


def assert_matches_cpu(images, device, batch_size):
    mismatch_count, f1_scores = parity.compare_with_cpu(images, device, batch_size)
    assert not mismatch_count
    assert len(f1_scores) == 5 and min(f1_scores) > 0.97


def test_mixed_size_batch_matches_single_images(images):
    with use_fake_gpu() as device:
        assert_matches_cpu(images, device, batch_size=9)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("batch_size", [1, 9])
def test_gpu_matches_cpu(images, batch_size):
    assert_matches_cpu(images, "cuda:0", batch_size)


def test_batch_without_keypoints_is_clean(screen, localizer, images):
    blank = [images[-2]] * 2

    assert [screening.suspect for screening in screen.screen_all(blank)] == [False] * 2
    assert localizer.localize_all([Suspect(pixels, 0.5, "") for pixels in blank]) == [(0, [])] * 2
