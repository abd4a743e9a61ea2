import cv2
import numpy as np
import pytest

from clonespot.models.localization.frames import FRAME_MEASURE_NAMES, measure_frame
from clonespot.models.localization.image_regions import ImageRegion

LEFT, TOP, SIZE = 200, 300, 120


def measure_square(pixels, mask_error=0):
    mask = np.ones((SIZE - 2 * mask_error,) * 2, bool)
    measures = measure_frame(pixels, ImageRegion(LEFT + mask_error, TOP + mask_error, mask))
    return dict(zip(FRAME_MEASURE_NAMES, measures, strict=True))


@pytest.mark.parametrize("mask_error", [0, 3])
@pytest.mark.parametrize("color", [(255, 255, 255), (230, 20, 20)])
def test_frame_is_found_despite_an_inexact_mask(photo, color, mask_error):
    corners = (LEFT - 1, TOP - 1), (LEFT + SIZE, TOP + SIZE)

    measures = measure_square(cv2.rectangle(photo.copy(), *corners, color, 2), mask_error)

    assert measures["frame_contrast"] > 0.8
    assert measures["frame_outer_coverage"] < 0.2


def test_uniform_background_is_no_frame(photo):
    assert measure_square(np.full_like(photo, 255))["frame_contrast"] == 0
    assert measure_square(photo)["frame_contrast"] < 0.4


def test_image_border_hides_part_of_the_outline(photo):
    assert measure_square(photo[:, : LEFT + SIZE])["hidden_border_fraction"] == 0.25
