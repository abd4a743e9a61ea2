import cv2
import numpy as np
import pytest

from clonespot.models.ops.geometry import project_points
from clonespot.models.ops.views import MAX_VIEW_PIXELS, View, plan_views
from clonespot.training.synthesis.augmentation import compress_image, to_pixels


def make_noise(height, width):
    return np.random.default_rng(0).integers(100, 112, (height, width, 3), dtype=np.uint8)


def add_white_noise(pixels, sigma):
    return to_pixels(pixels + np.random.default_rng(0).normal(0, sigma, pixels.shape))


def test_small_photo_is_one_view():
    whole = View(0, 0, 400, 300)

    assert plan_views(make_noise(300, 400)) == (whole, [whole])


@pytest.mark.parametrize(
    ("degrade", "is_degraded"),
    [
        (lambda pixels: compress_image(pixels, 85), False),
        (lambda pixels: compress_image(pixels, 20), True),
        (lambda pixels: add_white_noise(pixels, 3), False),
        (lambda pixels: add_white_noise(pixels, 18), True),
    ],
    ids=["jpeg-85", "jpeg-20", "noise-3", "noise-18"],
)
def test_degraded_photo_is_also_searched_at_half_size(photo, degrade, is_degraded):
    _, views = plan_views(degrade(photo))

    assert [view.scale for view in views] == ([0.5, 1] if is_degraded else [1])


def test_blank_image_is_one_view():
    whole = View(0, 0, 400, 300)

    assert plan_views(np.zeros((300, 400, 3), np.uint8)) == (whole, [whole])


def test_large_photo_is_downscaled_for_keypoints_only():
    content, (view,) = plan_views(make_noise(1500, 2000))

    assert content == View(0, 0, 2000, 1500)
    assert view.is_downscaled and view.shape == (798, 1065)


def test_each_photo_of_a_page_gets_its_exact_view():
    page = np.full((900, 700, 3), 250, np.uint8)
    photos = [View(31, 57, 300, 200), View(350, 57, 200, 150), View(101, 503, 500, 300)]
    for view in photos:
        view.extract_pixels(page)[:] = make_noise(*view.shape)
    cv2.putText(page, "a caption", (40, 400), cv2.FONT_HERSHEY_SIMPLEX, 1, (0, 0, 0))

    content, views = plan_views(page)

    assert views == [*photos, content]
    assert content == View(31, 57, 570, 746)


@pytest.mark.parametrize("shape", [(9000, 600), (600, 9000)])
def test_tiles_cover_a_long_image_at_full_resolution(shape):
    _, (*tiles, _) = plan_views(make_noise(*shape))

    coverage = np.zeros((*shape, 3), np.uint8)
    for tile in tiles:
        assert not tile.is_downscaled and tile.area <= MAX_VIEW_PIXELS
        tile.extract_pixels(coverage)[:] += 1
    assert coverage[:-8, :-8].min() == 1 and coverage.max() == 2


def test_image_transform_locates_a_downscaled_pixel():
    image = np.zeros((3100, 4100, 3), np.uint8)
    cv2.circle(image, (3000, 2000), 40, (255, 255, 255), -1)
    view = View(100, 60, 4000, 3000, scale=0.266)

    moments = cv2.moments(view.extract_pixels(image)[..., 0])

    centroid = np.array([complex(moments["m10"], moments["m01"]) / moments["m00"]])
    assert project_points(view.image_transform, centroid) == pytest.approx(3000 + 2000j, abs=0.2)
