import numpy as np
import pytest

from clonespot.media.masks import SOURCE, TARGET, MaskCanvas, draw_overlay, encode_plane_png
from clonespot.results import Clone
from tests.support.images import decode_image


def make_rectangle_mask(x, y, width, height, shape=(60, 80)):
    mask = np.zeros(shape, bool)
    mask[y : y + height, x : x + width] = True
    return mask


def test_native_size_mask_is_preserved():
    canvas, mask = MaskCanvas((80, 60)), np.random.default_rng(0).random((60, 80)) > 0.5
    assert canvas.paint_region(mask, TARGET).area == mask.sum()
    np.testing.assert_array_equal(decode_image(canvas.encode_png()), mask[..., None] * [255, 0, 0])


@pytest.mark.parametrize("box", [(10, 20, 30, 10), (0, 0, 8, 8), (70, 50, 10, 10)])
def test_box_and_area_describe_upscaled_mask(box):
    canvas = MaskCanvas((400, 300))
    region = canvas.paint_region(make_rectangle_mask(*box), SOURCE)
    assert region.box == tuple(5 * value for value in box)
    assert region.area == (decode_image(canvas.encode_png())[..., 1] == 255).sum()
    assert region.area == pytest.approx(25 * box[2] * box[3], rel=0.02)


def test_upscaled_edge_is_smooth():
    canvas = MaskCanvas((400, 400))
    canvas.paint_region(np.tri(40, dtype=bool), TARGET)
    widths = (decode_image(canvas.encode_png())[20:-20, :, 0] == 255).sum(axis=1)
    assert np.diff(widths).max() <= 4  # nearest-neighbor upscaling would step by 10


@pytest.mark.parametrize("order", [(SOURCE, TARGET), (TARGET, SOURCE)])
def test_target_takes_precedence_in_overlap(order):
    canvas = MaskCanvas((80, 60))
    for label in order:
        canvas.paint_region(make_rectangle_mask(10 * label, 0, 20, 20), label)
    assert decode_image(canvas.encode_png())[5, [15, 25]].tolist() == [[0, 255, 0], [255, 0, 0]]
    assert (decode_image(encode_plane_png(canvas.encode_png(), SOURCE))[..., 0] == 255).sum() == 200
    assert (decode_image(encode_plane_png(canvas.encode_png(), TARGET))[..., 0] == 255).sum() == 400


def test_overlay_tints_regions_and_marks_uncertain_direction():
    canvas, gray = MaskCanvas((800, 600)), np.full((300, 400, 3), 128, np.uint8)
    source = canvas.paint_region(make_rectangle_mask(10, 10, 20, 20), SOURCE)
    target = canvas.paint_region(make_rectangle_mask(50, 20, 20, 20), TARGET)
    attributes = {"score": 1, "rotation_degrees": 0, "scale": 1, "mirrored": False}
    confident, uncertain = (
        draw_overlay(
            gray,
            canvas.encode_png(),
            [Clone(source=source, target=target, direction_confidence=confidence, **attributes)],
        )
        for confidence in (0.95, 0.55)
    )
    assert confident[100, 100].argmax() == 1 and confident[150, 300, 0] > 128
    assert (confident[280:] == 128).all()
    assert (uncertain[280:] != 128).any()
