"""The shipped weights, on retouching that is generated independently of the training data."""

import cv2
import numpy as np
import pytest

from clonespot.training.synthesis.augmentation import compress_image, to_pixels
from tests.support.forging import compute_pixel_f1, paste_disc

STROKES = [((560, 400), (-90, 31)), ((590, 415), (71, 45)), ((575, 440), (-150, -13))]


def paint_strokes(photo):
    """Return `photo` with three soft, overlapping clone-stamp strokes, and their mask."""
    pixels, target = photo, np.zeros(photo.shape[:2], bool)
    for (x, y), (dx, dy) in STROKES:
        stroke = cv2.line(np.zeros(target.shape, np.float32), (x, y), (x + 30, y - 8), 1, 30)
        alpha = cv2.GaussianBlur(stroke, (0, 0), 3)[..., None]
        pixels = to_pixels(alpha * np.roll(photo, (-dy, -dx), (0, 1)) + (1 - alpha) * pixels)
        target |= stroke > 0
    return pixels, target


@pytest.mark.parametrize(("scale", "quality"), [(1, 92), (0.75, 80)])
def test_overlapping_strokes_are_one_finding(detect_clones, photo, scale, quality):
    forged, target = paint_strokes(photo)
    upload = cv2.resize(forged, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)

    (finding,) = detect_clones(compress_image(upload, quality))

    predicted = cv2.resize(finding.target.view(np.uint8), photo.shape[1::-1]) > 0
    assert compute_pixel_f1(predicted, target) > 0.6


def test_healed_spot_is_detected(detect_clones, photo):
    mask = cv2.circle(np.zeros(photo.shape[:2], np.uint8), (600, 420), 26, 255, -1)
    source = np.roll(photo, (-21, 117), (0, 1))
    healed = cv2.seamlessClone(source, photo, mask.copy(), (600, 420), cv2.NORMAL_CLONE)

    (finding,) = detect_clones(compress_image(healed, 85))

    assert (finding.source | finding.target)[mask > 0].mean() > 0.6


def test_small_clone_in_a_camera_photo_is_detected(detect_clones, photo):
    enlarged = cv2.resize(photo, (4200, 2800), interpolation=cv2.INTER_CUBIC)
    noise = np.random.default_rng(0).standard_normal((2800, 4200, 1), np.float32)
    forged, source, target = paste_disc(
        to_pixels(enlarged + 3 * noise), (900, 1500), (3301, 2403), radius=32
    )

    (finding,) = detect_clones(compress_image(forged, 92))

    assert compute_pixel_f1(finding.source | finding.target, source | target) > 0.8
