import cv2
import numpy as np
import pytest

from clonespot.models.matching.translations import TRANSLATION_FEATURE_NAMES, find_translations


def make_texture(seed, height=300, width=400):
    noise = np.random.default_rng(seed).normal(128, 40, (height, width)).astype(np.float32)
    return cv2.GaussianBlur(noise, (0, 0), 1)


def find_best(plane):
    """Return the point, the offset and the named features of the most correlated candidate."""
    candidates = find_translations(np.dstack([plane.round().astype(np.uint8)] * 3))
    index = candidates.features[:, TRANSLATION_FEATURE_NAMES.index("sign_correlation")].argmax()
    features = dict(zip(TRANSLATION_FEATURE_NAMES, candidates.features[index], strict=True))
    return candidates.points[index], candidates.offsets[index], features


@pytest.mark.parametrize("seed", range(5))
def test_relit_patch_gives_its_exact_offset(seed):
    plane = make_texture(seed)
    dx, dy = np.random.default_rng(seed).integers((-100, 40), (100, 150))
    plane[50 + dy : 78 + dy, 150 + dx : 178 + dx] = 0.6 * plane[50:78, 150:178] + 20

    point, offset, features = find_best(plane)

    assert offset == complex(dx, dy)
    assert abs(point - (164 + 64j)) < 10
    assert features["sign_correlation"] > 0.8 > 0.3 > features["max_periodic_correlation"]
    assert features["log_shift_length"] == pytest.approx(np.log(np.hypot(dx, dy)), abs=0.01)


def test_downscaled_copy_gives_a_subpixel_offset():
    plane = make_texture(0)
    plane[151:211, 201:261] = plane[50:110, 100:160]

    _, offset, _ = find_best(cv2.resize(plane, (300, 225), interpolation=cv2.INTER_AREA))

    assert offset == pytest.approx(75.75 + 75.75j, abs=0.2)


def test_pattern_elsewhere_does_not_displace_a_candidate():
    plane = make_texture(0, 600, 800)
    plane[60:90, 70:100] = plane[20:50, 20:50]
    plane[150:] = np.tile(make_texture(1, 30, 40), (15, 20))

    assert 50 + 40j in find_translations(np.dstack([plane.astype(np.uint8)] * 3)).offsets


@pytest.mark.parametrize(
    "plane",
    [np.zeros((64, 64)), np.indices((200, 200)).sum(0) // 20 % 2 * 255],
    ids=["flat", "edges"],
)
def test_image_without_texture_has_no_candidates(plane):
    assert not find_translations(np.dstack([plane.astype(np.uint8)] * 3)).points.size


def test_long_repetitive_page_has_thousands_of_candidates():
    tiles = np.array([make_texture(seed, 32, 32) for seed in range(40)], np.uint8)
    indices = np.random.default_rng(0).integers(len(tiles), size=(700, 32))
    page = tiles[indices].swapaxes(1, 2).reshape(700 * 32, -1)

    assert len(find_translations(np.dstack([page] * 3)).points) > 2**15 / 6
