import errno
import io

import cv2
import numpy as np
import pytest
from PIL import Image, PngImagePlugin

from clonespot.media.masks import MaskCanvas
from clonespot.media.timeline import FramePosition
from clonespot.media.viewing import alignment, pyramid
from clonespot.media.viewing.outlines import trace_clones
from clonespot.media.viewing.streaming import StreamedImage
from tests.support.formats import encode_oriented
from tests.support.images import encode_image
from tests.support.review import forge_image, make_texture, paste_clone

SIZE = (403, 301)  # divisible by no reduction


def open_pyramid(content, size=SIZE, index=0, file_type=io.BytesIO):
    position, cache = FramePosition(index, None), pyramid.RenderCache()
    return pyramid.FramePyramid(lambda _: file_type(content), None, position, size, cache, "key")


def treat_as_large(monkeypatch):
    monkeypatch.setattr(pyramid, "LARGE_FRAME_PIXELS", 10_000)
    monkeypatch.setattr(pyramid, "MAX_STREAMED_LEVEL_PIXELS", 10_000)
    monkeypatch.setattr(pyramid, "WINDOW_SIDE", 64)


def read_samples(frame):
    boxes = [((10, 20, 50, 40), 1), ((353, 261, 50, 40), 1), ((150, 101, 52, 50), 2)]
    boxes += [((0, 0, *frame.get_level_size(reduction)), reduction) for reduction in (4, 8)]
    return [frame.read_box(box, reduction).astype(int) for box, reduction in boxes]


def assert_large_matches_whole(monkeypatch, content, index=0, max_native_error=0):
    whole = open_pyramid(content, index=index)
    expected_samples, expected_scaled = read_samples(whole), whole.read_scaled(7000)
    treat_as_large(monkeypatch)
    large = open_pyramid(content, index=index)
    errors = [np.abs(a - b) for a, b in zip(read_samples(large), expected_samples, strict=True)]
    assert max(errors[0].max(), errors[1].max()) <= max_native_error
    assert max(error.mean() for error in errors) < 1
    assert large.read_scaled(7000).shape == expected_scaled.shape


@pytest.mark.parametrize("image_format", ["JPEG", "PNG", "TIFF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_streaming_matches_the_decoder_in_every_orientation(monkeypatch, image_format, orientation):
    content = encode_oriented(make_texture(SIZE), orientation, image_format)
    assert StreamedImage.open(io.BytesIO(content), 0)
    assert_large_matches_whole(monkeypatch, content)


@pytest.mark.parametrize(
    ("image_format", "mode"),
    [*(("PNG", mode) for mode in ("1", "L", "LA", "P", "RGBA")), ("JPEG", "CMYK"), ("BMP", "RGB")],
)
def test_large_frames_match_the_decoder_in_every_mode(monkeypatch, image_format, mode):
    pixels = make_texture(SIZE)
    image = Image.fromarray(np.dstack([pixels, pixels[::-1, :, 0]]) if "A" in mode else pixels)
    content = encode_image(image.convert(mode), image_format)
    assert_large_matches_whole(monkeypatch, content, max_native_error=1)


def test_streaming_reads_the_requested_tiff_page(monkeypatch):
    first, second = (Image.fromarray(make_texture(SIZE, seed)) for seed in (0, 1))
    options = {"save_all": True, "append_images": [second], "compression": "tiff_lzw"}
    assert_large_matches_whole(monkeypatch, encode_image(first, "TIFF", **options), index=1)


def test_streaming_ignores_a_bad_checksum_on_png_metadata(monkeypatch):
    metadata = PngImagePlugin.PngInfo()
    metadata.add_text("Comment", "original")
    content = encode_image(make_texture(SIZE), pnginfo=metadata)
    assert_large_matches_whole(monkeypatch, content.replace(b"original", b"modified"))


@pytest.mark.parametrize(("image_format", "max_error"), [("PNG", 0), ("BMP", 8)])
def test_frame_longer_than_opencvs_limit_has_tiles(image_format, max_error):
    pixels = make_texture((40_000, 12))
    frame = open_pyramid(encode_image(pixels, image_format), (40_000, 12))
    tile = frame.read_box((39_500, 0, 500, 12), 1).astype(int)
    assert np.abs(tile - pixels[:, 39_500:]).mean() <= max_error
    assert frame.read_box((0, 0, 313, 1), 128).shape == (1, 313, 3)


def test_storage_error_while_streaming_is_not_rendered_as_a_truncated_image(monkeypatch):
    class FailingFile(io.BytesIO):
        def read(self, size=-1):
            if self.tell() > 20_000:
                raise OSError(errno.EIO, "the storage is unavailable")
            return super().read(size)

    treat_as_large(monkeypatch)
    frame = open_pyramid(
        encode_image(make_texture(SIZE), "JPEG", quality=95), file_type=FailingFile
    )
    with pytest.raises(OSError, match="storage is unavailable"):
        frame.read_box((0, 250, 50, 50), 1)


@pytest.mark.parametrize(
    ("radius", "rotation", "scale", "mirrored"),
    [(40, 0, 1, False), (40, 90, 1, True), (60, -33, 1.3, False), (220, 140, 0.9, True)],
)
def test_alignment_corrects_an_inexact_result(radius, rotation, scale, mirrored):
    size = (1200, 700)
    pixels, canvas = make_texture(size), MaskCanvas(size)
    paste = (300, 320), (850, 360), radius, rotation, scale, mirrored
    _, expected = paste_clone(pixels, MaskCanvas(size), *paste)
    # The reported target is misplaced, and the reported transform is slightly wrong.
    reported = (300, 320), (854, 357), radius, rotation + 1, scale * 1.01, mirrored
    clone, _ = paste_clone(pixels.copy(), canvas, *reported)
    frame = open_pyramid(encode_image(pixels, "BMP"), size)

    transform = alignment.align_clone(frame, clone, *trace_clones(canvas.encode_png(), [clone])[0])
    points = np.array([[300 - radius, 300 + radius], [320, 320], [1, 1]])
    assert np.abs((np.linalg.inv(transform)[:2] - expected) @ points).max() < 0.25
    difference = alignment.read_difference(frame, transform, (835, 345, 30, 30), 1)
    assert difference.mean() <= (0 if scale == 1 else 6)
    assert alignment.read_difference(frame, transform, (1100, 20, 30, 30), 1).mean() > 100


def test_alignment_keeps_the_stored_transform_for_unrelated_regions():
    pixels = make_texture(SIZE)
    (clone,), mask_png = forge_image(pixels.copy(), ((100, 100), (300, 200), 50))
    frame = open_pyramid(encode_image(pixels, "BMP"))
    transform = alignment.align_clone(frame, clone, *trace_clones(mask_png, [clone])[0])
    assert np.allclose(transform[:2], [[1, 0, -200], [0, 1, -100]])
    outside = alignment.read_warped(frame, transform, (0, 0, 50, 50), 1)
    assert (outside == alignment.BACKGROUND).all()


def test_outline_follows_its_own_region_and_not_a_neighbor_in_its_box():
    pastes = ((80, 70), (250, 150), 60), ((80, 220), (313, 103), 12)
    clones, mask_png = forge_image(make_texture(SIZE), *pastes)
    for clone, (_, outline), paste in zip(
        clones, trace_clones(mask_png, clones), pastes, strict=True
    ):
        (polygon,) = outline.polygons
        assert np.allclose(outline.centroid, paste[1], atol=0.5)
        assert cv2.contourArea(polygon.astype(np.int32)) == pytest.approx(
            clone.target.area, rel=0.1
        )
