import cv2
import numpy as np
import pytest

from clonespot.training.synthesis.augmentation import compress_image
from tests.support.drawings import REPETITIVE_IMAGES
from tests.support.forging import paste_disc


@pytest.mark.parametrize("name", REPETITIVE_IMAGES)
def test_repetitive_graphics_are_clean(detect_clones, name):
    pixels = REPETITIVE_IMAGES[name]()

    assert detect_clones(pixels) == []
    assert detect_clones(compress_image(pixels, 85)) == []


def make_panels(photo):
    panel = photo[:, 100:500]
    return np.hstack([panel, np.full((len(photo), 8, 3), 255, np.uint8), panel])


def make_mirror_effect(photo):
    return np.hstack([photo[:, :384], photo[:, 383::-1]])


def make_inset(photo):
    pixels = photo.copy()
    pixels[20:220, 480:740] = cv2.resize(
        photo[220:320, 100:230], (260, 200), None, 0, 0, cv2.INTER_CUBIC
    )
    return cv2.rectangle(pixels, (480, 20), (740, 220), (255, 255, 255), 5)


LAYOUTS = {"panel": make_panels, "mirror_effect": make_mirror_effect, "inset": make_inset}


@pytest.mark.parametrize("category", LAYOUTS)
def test_visible_copy_is_reported_as_repetition(analyze_image, photo, category):
    (repetition,) = analyze_image(compress_image(LAYOUTS[category](photo), 90))

    assert repetition.category == category
    assert len(repetition.regions) == 2


@pytest.mark.parametrize("category", LAYOUTS)
def test_visible_copy_does_not_hide_a_clone(detect_clones, photo, category):
    pixels = LAYOUTS[category](photo)
    forged, _, target = paste_disc(pixels, (280, 290), (141, 443), radius=30)

    findings = detect_clones(compress_image(forged, 90))

    assert np.any([finding.target for finding in findings], 0)[target].mean() > 0.7


def test_plain_rectangular_paste_is_concealed(detect_clones, photo):
    forged = photo.copy()
    forged[330:480, 450:700] = photo[200:350, 50:300]

    (finding,) = detect_clones(compress_image(forged, 90))

    assert finding.target[330:480, 450:700].mean() > 0.8
