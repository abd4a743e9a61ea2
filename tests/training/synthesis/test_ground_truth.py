import numpy as np
import pytest

from clonespot.training.synthesis.compositing import (
    WHITE,
    create_canvas,
    extract_view,
    fill_pixels,
    mark_category,
    paint_mask,
    place_sample,
    scale_sample,
)
from clonespot.training.synthesis.ground_truth import SyntheticSample, make_grid

SOURCE = make_grid(np.arange(10, 30), np.arange(10, 30)).ravel()
TARGET = SOURCE + 50 + 20j


@pytest.fixture
def forged():
    sample = SyntheticSample.from_pixels(fill_pixels((100, 80), WHITE))
    sample.record_copy(TARGET, SOURCE)
    return sample


@pytest.fixture
def two_panels(forged):
    canvas = create_canvas(fill_pixels((210, 80), WHITE))
    for left in (0, 110):
        place_sample(canvas, forged, left, 0, "panel")
    return canvas


def test_is_copy_requires_matching_origins_inside_the_image(forged):
    assert forged.is_copy(SOURCE, TARGET).all()
    assert not forged.is_copy(SOURCE, TARGET + 4).any()
    assert not forged.is_copy(SOURCE, SOURCE + 1).any()
    assert not forged.is_copy(SOURCE - 100, TARGET - 100).any()


def test_copy_of_a_copy_has_the_ultimate_origin(forged):
    forged.record_copy(SOURCE + 40j, TARGET)

    assert forged.classify_pair(SOURCE + 40j, SOURCE) == "concealed"
    assert forged.classify_pair(SOURCE + 40j, TARGET) == "concealed"


def test_classify_pair_separates_a_forgery_from_its_panels(two_panels):
    assert two_panels.classify_pair(SOURCE + 110, TARGET + 110) == "concealed"
    assert two_panels.classify_pair(SOURCE, TARGET + 110) == "concealed"
    assert two_panels.classify_pair(SOURCE, SOURCE + 110) == "panel"
    assert two_panels.classify_pair(TARGET, TARGET + 110) == "panel"
    assert two_panels.classify_pair(SOURCE, SOURCE + 120) == "unrelated"
    assert two_panels.classify_pair(SOURCE[:0], SOURCE[:0]) == "unrelated"


def test_classify_pair_uses_the_category_plane_without_origins(forged):
    mark_category(forged, (0, 0, 100, 55), "overlay")

    assert forged.classify_pair(SOURCE, SOURCE + 25) == "overlay"
    assert forged.classify_pair(SOURCE, SOURCE + 48j) == "unrelated"
    assert forged.classify_pair(SOURCE, TARGET) == "concealed"


def test_masks_mark_the_forgery_in_each_panel(two_panels):
    expected_source, expected_target = np.zeros((2, 80, 210), bool)
    for left in (0, 110):
        expected_source[10:30, left + 10 : left + 30] = True
        expected_target[30:50, left + 60 : left + 80] = True

    source, target = two_panels.compute_masks()

    assert np.array_equal(source, expected_source)
    assert np.array_equal(target, expected_target)


def test_scaling_and_flipping_keep_the_correspondence(forged):
    assert scale_sample(forged, 2).is_copy(2 * SOURCE, 2 * TARGET).all()
    flipped = extract_view(forged, (0, 0, 100, 80), flip_x=True)
    assert flipped.is_copy(99 - SOURCE.conj(), 99 - TARGET.conj()).all()


@pytest.mark.parametrize(("opacity", "expected"), [(0.5, "concealed"), (1, "unrelated")])
def test_only_opaque_paint_erases_a_copy(forged, opacity, expected):
    paint_mask(forged, np.full((20, 20), 255, np.uint8), 60, 30, WHITE, opacity)

    assert forged.classify_pair(SOURCE, TARGET) == expected
