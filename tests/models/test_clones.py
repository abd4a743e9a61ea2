"""The shipped weights, on forgeries generated independently of the training data."""

import cv2
import numpy as np
import pytest

from clonespot.training.synthesis import augmentation
from tests.support.forging import compute_pixel_f1, paste_disc

SHED, BUSH = (170, 270), (560, 270)
POND, SKY, FIELD = (600, 420), (620, 70), (110, 440)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"rotation": 8},
        {"rotation": 130},
        {"scale": 0.7},
        {"scale": 1.4},
        {"mirror": True},
        {"mirror": True, "rotation": -25, "scale": 1.15},
        {"gain": 0.8},
        {"feather": 3},
        {"radius": 15},
    ],
    ids=str,
)
def test_clone_is_detected_with_direction_and_transform(detect_clones, photo, options):
    forged, source, target = paste_disc(photo, SHED, POND, **options)

    (finding,) = detect_clones(augmentation.compress_image(forged, 90))

    assert compute_pixel_f1(finding.source, source) > 0.8
    assert compute_pixel_f1(finding.target, target) > 0.8
    assert finding.rotation_degrees == pytest.approx(options.get("rotation", 0), abs=2)
    assert finding.scale == pytest.approx(options.get("scale", 1), abs=0.04)
    assert finding.mirrored == options.get("mirror", False)


@pytest.mark.parametrize(
    "degrade",
    [
        lambda p: augmentation.compress_image(p, 50),
        lambda p: augmentation.compress_image(p, 75, ".webp"),
        lambda p: augmentation.compress_image(
            cv2.resize(p, (576, 384), interpolation=cv2.INTER_AREA), 75
        ),
        lambda p: augmentation.add_noise(p, 5, np.random.default_rng(0)),
        lambda p: cv2.GaussianBlur(p, (0, 0), 1),
        lambda p: augmentation.compress_as_video_frame(p, 26),
    ],
    ids=["jpeg", "webp", "downscaled", "noise", "blur", "h264"],
)
def test_clone_is_detected_after_postprocessing(detect_clones, photo, degrade):
    forged, source, target = paste_disc(photo, SHED, POND)

    (finding,) = detect_clones(degrade(forged))

    predicted = cv2.resize((finding.source | finding.target).view(np.uint8), photo.shape[1::-1]) > 0
    assert compute_pixel_f1(predicted, source | target) > 0.8


def test_clone_in_smooth_region_is_detected(detect_clones, photo):
    forged, source, target = paste_disc(photo, SKY, (501, 61), radius=40)

    (finding,) = detect_clones(forged)

    assert compute_pixel_f1(finding.source | finding.target, source | target) > 0.8


@pytest.mark.parametrize("second_source", [BUSH, SHED], ids=["two sources", "one source twice"])
def test_each_paste_is_a_separate_finding(detect_clones, photo, second_source):
    forged, *first = paste_disc(photo, SHED, POND, radius=45)
    forged, *second = paste_disc(forged, second_source, FIELD, radius=45, rotation=15)

    findings = detect_clones(augmentation.compress_image(forged, 90))

    assert len(findings) == 2
    for source, target in (first, second):
        assert (
            max(
                min(compute_pixel_f1(f.source, source), compute_pixel_f1(f.target, target))
                for f in findings
            )
            > 0.8
        )


def test_authentic_photo_is_clean(detect_clones, photo):
    assert detect_clones(photo) == []
