"""Seeded property tests: a damaged file gets its original verdict or a named error."""

import io
from functools import cache

import av
import numpy as np
import pytest

from clonespot.media.errors import MediaError
from clonespot.pipeline.pipeline import AnalysisOptions, Pipeline
from tests.support import formats, images, videos
from tests.support.fakes import ExactCopyModel

TRIAL_COUNT = 6
LIVE = {"live": "1"}

IMAGE_ENCODERS = {
    "jpeg": formats.make_encoder("JPEG", quality=90),
    "jpeg optimized": formats.make_encoder("JPEG", quality=98, optimize=True),
    "jpeg progressive": formats.make_encoder("JPEG", quality=90, progressive=True),
    "jpeg restarts": formats.make_encoder("JPEG", quality=90, restart_marker_rows=1),
    "png": formats.make_encoder("PNG"),
    "png stored": formats.make_encoder("PNG", compress_level=0),
    "webp": formats.make_encoder("WEBP", quality=90),
    "webp lossless": formats.make_encoder("WEBP", lossless=True),
    "avif": formats.make_encoder("AVIF", speed=10),
    "heic": formats.encode_heic,
    "gif": formats.make_encoder("GIF"),
    "tiff lzw": formats.make_encoder("TIFF", compression="tiff_lzw"),
    "tiff deflate": formats.make_encoder("TIFF", compression="tiff_adobe_deflate"),
}
VIDEO_FORMATS = {
    "mp4": ("mp4", "libx264", None),
    "mp4 fragmented": ("mp4", "libx264", {"movflags": "frag_keyframe+empty_moov"}),
    "mov hevc": ("mov", "libx265", None),
    "mkv": ("matroska", "libx264", None),
    "webm": ("webm", "libvpx-vp9", None),
    "webm live": ("webm", "libvpx-vp9", LIVE),
    "avi": ("avi", "mpeg4", None),
    "avi h264": ("avi", "libx264", None),
    "mts": ("mpegts", "libx264", None),
    "mpg": ("vob", "mpeg2video", None),
    "wmv": ("asf", "wmv2", None),
    "flv": ("flv", "flv", None),
}


class LargeCopyModel(ExactCopyModel):
    """Ignores copies within 16x16 pixels: libjpeg completes an interrupted block with a pattern."""

    def localize(self, pixels, threshold, leads=""):
        score, findings = super().localize(pixels, threshold, leads)
        return (score, findings) if findings and findings[0].target.sum() > 256 else (0.05, [])


def get_outcome(content):
    """Return the verdict, or the error's code."""
    pipeline = Pipeline(ExactCopyModel("cpu"), LargeCopyModel("cpu"))
    try:
        return pipeline.analyze_file(io.BytesIO(content), AnalysisOptions(0.5)).result.verdict
    except MediaError as error:
        return error.code


def zero_range(content, start_fraction, stop_fraction):
    start, stop = (int(len(content) * fraction) for fraction in (start_fraction, stop_fraction))
    return content[:start] + bytes(stop - start) + content[stop:]


def generate_damaged(content, seed, can_truncate=True):
    """Yield copies that have lost a quarter or more of their bytes."""
    rng = np.random.default_rng(seed)
    for _ in range(TRIAL_COUNT):
        start = rng.uniform(0.1, 0.7)
        yield zero_range(content, start, 1)
        yield zero_range(content, start, rng.uniform(start + 0.25, 1))
        if can_truncate:
            yield content[: int(len(content) * start)]


@cache
def encode_video(name):
    container, codec, muxer = VIDEO_FORMATS[name]
    return videos.encode_video(videos.generate_frames(5), container, codec, muxer=muxer)


@pytest.mark.parametrize("name", IMAGE_ENCODERS)
def test_image_with_lost_content_is_damaged(name):
    content = IMAGE_ENCODERS[name](images.make_authentic_pixels())
    assert get_outcome(content) == "clean"
    assert set(map(get_outcome, generate_damaged(content, seed=1))) == {"damaged_file"}


@pytest.mark.parametrize("image_format", ["GIF", "PNG", "WEBP", "AVIF"])
def test_animation_with_lost_content_is_damaged(image_format):
    content = videos.encode_animation(videos.generate_frames(0.2), image_format)
    assert get_outcome(content) == "clean"
    assert set(map(get_outcome, generate_damaged(content, seed=2))) == {"damaged_file"}


@pytest.mark.parametrize("name", VIDEO_FORMATS)
def test_video_with_lost_content_is_damaged(name):
    content = encode_video(name)
    assert get_outcome(content) == "clean"
    # A stream that declares no length looks the same when truncated as when its recorder stopped.
    can_truncate = name not in ("mp4 fragmented", "webm live", "mts", "mpg")
    assert set(map(get_outcome, generate_damaged(content, 3, can_truncate))) == {"damaged_file"}


@pytest.mark.parametrize("name", ["jpeg", "jpeg restarts", "png", "webp lossless", "gif"])
def test_forged_image_with_lost_content_is_never_clean(name):
    content = IMAGE_ENCODERS[name](images.make_forged_pixels())
    assert get_outcome(content) == "forged"
    assert set(map(get_outcome, generate_damaged(content, seed=4))) <= {"forged", "damaged_file"}


@pytest.mark.parametrize("name", ["jpeg", "webp lossless"])
def test_clone_in_intact_part_of_image_is_found(name):
    pixels = np.vstack([images.make_forged_pixels(), *map(images.make_authentic_pixels, (1, 2))])
    assert get_outcome(zero_range(IMAGE_ENCODERS[name](pixels), 0.7, 1)) == "forged"


@pytest.mark.parametrize("container", ["matroska", "avi", "mpegts", "mp4"])
@pytest.mark.parametrize(("forged", "expected"), [((0, 2), "forged"), ((4, 6), "damaged_file")])
def test_video_is_forged_only_if_clone_is_in_intact_part(container, forged, expected):
    content = videos.encode_video(videos.generate_frames(10, [forged]), container)
    assert get_outcome(zero_range(content, 0.35, 0.65)) == expected


def test_avi_with_zeroed_last_tenth_is_damaged():
    content = videos.encode_video(videos.generate_frames(4, [(3, 4)]), "avi")
    assert get_outcome(content) == "forged"
    assert get_outcome(zero_range(content, 0.9, 1)) == "damaged_file"


@pytest.mark.parametrize(("name", "index_id"), [("avi", b"idx1"), ("mkv", b"\x1c\x53\xbb\x6b")])
def test_video_that_lacks_only_its_index_is_not_damaged(name, index_id):
    content = encode_video(name)
    kept = content[: content.rindex(index_id) + 10]
    assert {get_outcome(kept), get_outcome(kept.ljust(len(content), b"\0"))} == {"clean"}


@pytest.mark.parametrize("packet_index", [3, 5, 16, 49])
def test_one_bad_packet_is_tolerated(packet_index):
    content = bytearray(encode_video("mp4"))
    with av.open(io.BytesIO(content)) as container:
        offset = [packet.pos for packet in container.demux(video=0)][packet_index]
    content[offset : offset + 4] = b"\xff" * 4
    assert get_outcome(bytes(content)) == "clean"


@pytest.mark.parametrize("name", ["webm live", "mts", "mpg"])
def test_recording_may_stop_within_element(name):
    content = encode_video(name)
    assert get_outcome(content[: len(content) * 2 // 3]) == "clean"


def test_concatenated_streams_are_never_clean():
    forged = videos.encode_video(videos.generate_frames(3, [(0, 3)]), "mpegts")
    assert get_outcome(encode_video("mts") + forged) in ("forged", "damaged_file")
