"""Each generator's ground truth agrees with the pixels that it draws."""

import cv2
import numpy as np
import pytest

from clonespot.training.synthesis import context, overlays, patterns, retouching
from clonespot.training.synthesis.ground_truth import SyntheticSample, make_grid
from clonespot.training.synthesis.pasting import paste_regions
from clonespot.training.synthesis.samples import CONTEXTS, LAYOUTS, RETOUCHING_TOOLS


def make_rngs(count=6):
    return [np.random.default_rng(seed) for seed in range(count)]


def find_copies(sample, plane):
    """Return pairs of points that have the same rounded origin and differ in `plane`."""
    points = make_grid(*map(np.arange, sample.size)).ravel()
    origins = np.round(points + sample.offset.ravel()).astype(complex)
    keys = origins.real * 1e6 + origins.imag
    order = np.argsort(keys, kind="stable")
    is_pair = (np.diff(keys[order]) == 0) & (np.diff(plane.ravel()[order]) != 0)
    return points[order[:-1][is_pair]], points[order[1:][is_pair]]


def compute_correlation(sample, points0, points1, high_pass=False):
    luma = sample.pixels.mean(2)
    if high_pass:
        luma -= cv2.blur(luma, (5, 5))
    values = [luma[p.imag.astype(int), p.real.astype(int)] for p in (points0, points1)]
    return np.corrcoef(values)[0, 1]


def test_paste_offsets_point_to_the_source(authentic):
    samples = [paste_regions(authentic, [], 1, rng) for rng in make_rngs(30)]
    correlations = [compute_correlation(s, *find_copies(s, s.layer)) for s in samples]

    assert np.median(correlations) == pytest.approx(1, abs=0.05)
    assert np.quantile(correlations, 0.1) > 0.5  # blending and relighting lower a few further


@pytest.mark.parametrize("tool", RETOUCHING_TOOLS)
def test_retouching_copies_detail_by_integer_offsets(authentic, tool):
    correlations = []
    for rng in make_rngs():
        sample = RETOUCHING_TOOLS[tool](authentic, rng)
        pairs = find_copies(sample, sample.layer)
        correlations.append(compute_correlation(sample, *pairs, high_pass=True))
        near_target = cv2.dilate(np.uint8(sample.layer > 0), np.ones((41, 41))) > 0

        assert sample.classify_pair(*pairs) == "concealed"
        assert np.array_equal(sample.offset, np.round(sample.offset))
        assert np.array_equal(sample.pixels[~near_target], authentic.pixels[~near_target])
    assert np.median(correlations) > 0.7


@pytest.mark.parametrize(
    ("name", "category"),
    [
        ("panels", "panel"),
        ("stacked", "panel"),
        ("mirror", "mirror_effect"),
        ("inset", "inset"),
        ("backdrop", "inset"),
        ("stickers", "overlay"),
        ("render_floor", "pattern"),
        ("render_game", "pattern"),
    ],
)
def test_repeated_instances_match_and_are_not_forgeries(authentic, name, category):
    correlations = []
    for rng in make_rngs():
        if transform := (LAYOUTS | CONTEXTS).get(name):
            sample = transform(authentic, rng)
        else:
            sample = getattr(patterns, name)(lambda: authentic.pixels, (400, 300), rng)
        pairs = find_copies(sample, sample.instance)
        is_surface = name.startswith("render")  # lighting dominates its low frequencies
        correlations.append(compute_correlation(sample, *pairs, high_pass=is_surface))

        assert sample.classify_pair(*pairs) == category
        assert not np.any(sample.compute_masks())
    assert np.median(correlations) > 0.5


@pytest.mark.parametrize("name", LAYOUTS | CONTEXTS)
def test_forgery_survives_a_layout(authentic, name):
    correlations = []
    for rng in make_rngs(3):
        forged = retouching.copy_small_shape(authentic, rng, diameter=64)
        sample = (LAYOUTS | CONTEXTS)[name](forged, rng)
        pairs = find_copies(sample, sample.layer)
        correlations.append(compute_correlation(sample, *pairs))

        assert sample.classify_pair(*pairs) == "concealed"
        assert min(mask.sum() for mask in sample.compute_masks()) > 1000
    assert np.median(correlations) > 0.5


def test_watermark_is_labeled_as_an_overlay():
    gray = SyntheticSample.from_pixels(np.full((300, 400, 3), 60, np.uint8))
    for rng in make_rngs():
        sample = overlays.add_watermark(gray, rng)
        y, x = np.nonzero((sample.pixels != gray.pixels).any(2))
        points = x + 1j * y

        assert sample.classify_pair(points, points[::-1]) == "overlay"


def test_long_page_shows_the_image_unchanged(authentic):
    page = context.embed_in_page(authentic, np.random.default_rng(0), height=16_000)

    assert page.size[1] == 16_000
    assert np.array_equal(page.pixels[page.category == 0], authentic.pixels.reshape(-1, 3))
