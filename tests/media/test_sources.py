"""Valid videos yield a player's frames and timestamps; invalid ones raise `MediaError`."""

import io
import struct
from fractions import Fraction

import cv2
import numpy as np
import pytest

from clonespot.media import limits
from clonespot.media.errors import MediaError
from clonespot.media.sources import open_source
from clonespot.media.timeline import FramePosition
from tests.support import images, videos

SMOOTH_PIXELS = cv2.resize(
    np.random.default_rng(0).integers(0, 100, (4, 6, 3), np.uint8), (144, 96)
)
# Brightness encodes the frame's index.
FRAMES = [SMOOTH_PIXELS + np.uint8(5 * index) for index in range(30)]


def decode_frames(content, indices):
    source = open_source(io.BytesIO(content))
    times = source.read_timeline().timestamps_ms
    return list(
        source.read_frames([FramePosition(index, times[index]) for index in indices], 10**6)
    )


def get_frame_index(image):
    return round((image.pixels.mean() - SMOOTH_PIXELS.mean()) / 5)


def get_error(content):
    with pytest.raises(MediaError) as raised:
        decode_frames(content, [0, -1])
    return raised.value


def encode_tagged(pixels, **tags):
    """Encode `pixels` with color tags that the encoder's own conversion does not apply."""
    options = ":".join(f"{name}={value}" for name, value in tags.items())
    return videos.encode_video(
        [pixels] * 2, prepare=lambda stream: stream.cctx.options.update({"x264-params": options})
    )


@pytest.mark.parametrize(
    ("container", "codec", "pix_fmt"),
    [
        ("mp4", "libx264", "yuv420p"),
        ("mp4", "libx264", "yuv420p10le"),
        ("mov", "libx265", "yuv420p10le"),
        ("webm", "libvpx-vp9", "yuv420p"),
        ("matroska", "libsvtav1", "yuv420p10le"),
        ("matroska", "libx265", "yuv420p"),
        ("avi", "libx264", "yuv420p"),
        ("avi", "mpeg4", "yuv420p"),
        ("mpegts", "libx264", "yuv420p"),
        ("vob", "mpeg2video", "yuv420p"),
        ("asf", "wmv2", "yuv420p"),
        ("flv", "flv", "yuv420p"),
        ("flv", "libx264", "yuv420p"),
    ],
)
def test_frame_is_found_by_timestamp(container, codec, pix_fmt):
    content = videos.encode_video(FRAMES, container, codec, pix_fmt=pix_fmt)
    timeline = open_source(io.BytesIO(content)).read_timeline()
    assert (timeline.timestamps_ms, timeline.end_ms) == (list(range(0, 3000, 100)), 3000)
    for indices in ([0, 1, 7, 29], [10, 12], [11], [13, 14], [23], [29]):
        assert [get_frame_index(image) for image in decode_frames(content, indices)] == indices


@pytest.mark.parametrize("image_format", ["GIF", "PNG", "WEBP", "AVIF"])
def test_animation_is_read_as_video(image_format):
    content = videos.encode_animation(FRAMES[:4], image_format, [100, 500, 40, 200])
    timeline = open_source(io.BytesIO(content)).read_timeline()
    assert (timeline.timestamps_ms, timeline.end_ms) == ([0, 100, 600, 640], 840)
    assert [get_frame_index(image) for image in decode_frames(content, [1, 3])] == [1, 3]
    assert get_error(content[: len(content) * 3 // 4]).code == "damaged_file"


@pytest.mark.parametrize(
    ("container", "muxer"), [("mp4", None), ("matroska", None), ("webm", {"live": "1"})]
)
def test_timestamps_start_at_zero_with_variable_frame_rate(container, muxer):
    times = [0, 40, 80, 1000, 1010, 4000, *range(4100, 6500, 100)]
    codec = "libvpx-vp9" if container == "webm" else "libx264"
    delayed_times = [time + 60_000 for time in times]
    content = videos.encode_video(FRAMES, container, codec, times=delayed_times, muxer=muxer)
    assert open_source(io.BytesIO(content)).read_timeline().timestamps_ms == times
    assert [get_frame_index(image) for image in decode_frames(content, [4, 5, 29])] == [4, 5, 29]
    assert get_frame_index(decode_frames(content, [20])[0]) == 20


@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
@pytest.mark.parametrize("mirrored", [False, True])
def test_display_matrix_is_applied(degrees, mirrored):
    stored = np.rot90(np.fliplr(SMOOTH_PIXELS) if mirrored else SMOOTH_PIXELS, -degrees // 90)
    content = videos.encode_video(
        [stored] * 2, prepare=lambda stream: stream.set_display_rotation(degrees, hflip=mirrored)
    )
    (image,) = decode_frames(content, [0])
    assert image.native_size == (144, 96)
    assert np.abs(image.pixels - SMOOTH_PIXELS.astype(int)).mean() < 3


def test_non_square_pixels_are_stretched():
    narrow = cv2.resize(SMOOTH_PIXELS, (72, 96))
    (image,) = decode_frames(
        videos.encode_video([narrow] * 2, sample_aspect_ratio=Fraction(2)), [1]
    )
    assert image.native_size == image.pixels.shape[1::-1] == (144, 96)


def test_camcorder_transport_stream_is_decoded():
    content = videos.encode_video(FRAMES, "mpegts", "libx264", muxer={"mpegts_m2ts_mode": "1"})
    assert [get_frame_index(image) for image in decode_frames(content, [13, 29])] == [13, 29]


@pytest.mark.parametrize("matrix", ["YCgCo", "ICtCp", "bt2020c"])
def test_unusual_color_matrix_is_decoded(matrix):
    (image,) = decode_frames(encode_tagged(SMOOTH_PIXELS, colormatrix=matrix), [0])
    assert np.abs(image.pixels - SMOOTH_PIXELS.astype(int)).mean() < 3


@pytest.mark.parametrize(("transfer", "white"), [("smpte2084", 148), ("arib-std-b67", 191)])
def test_hdr_reference_white_is_displayed_as_white(transfer, white):
    levels = np.repeat(np.uint8([0, white // 2, white, 255]), 16)
    pixels = np.broadcast_to(levels[None, :, None], (32, 64, 3))
    (image,) = decode_frames(encode_tagged(pixels, transfer=transfer), [0])
    black, middle, reference, peak = image.pixels[16, 8::16, 1]
    assert black == 0 and 50 < middle < 140 and 235 < reference < peak


def test_clean_aperture_is_cropped():
    content = videos.encode_video([SMOOTH_PIXELS] * 2, "mov")
    # The muxer cannot write a `clap` box, so one is inserted and its parents are resized.
    aperture = struct.pack(">I4s8i", 40, b"clap", 120, 1, 80, 1, 4, 1, 0, 1)
    patched, position = bytearray(content), content.rindex(b"avcC") - 4
    for parent in (b"moov", b"trak", b"mdia", b"minf", b"stbl", b"stsd", b"avc1"):
        offset = content.index(parent, content.rindex(b"moov")) - 4
        size = int.from_bytes(content[offset : offset + 4])
        patched[offset : offset + 4] = (size + len(aperture)).to_bytes(4)
    patched[position:position] = aperture
    (image,) = decode_frames(bytes(patched), [0])
    assert image.native_size == (120, 80)
    assert np.abs(image.pixels - SMOOTH_PIXELS[8:88, 16:136].astype(int)).mean() < 2


def test_interlaced_fields_are_blended():
    combed = np.zeros_like(SMOOTH_PIXELS)
    combed[::2] = 200
    (image,) = decode_frames(encode_tagged(combed, tff=1), [0])
    assert np.abs(image.pixels - 100.0).max() < 5


@pytest.mark.parametrize(
    ("container", "codec"), [("mp4", "aac"), ("webm", "libopus"), ("wav", "pcm_s16le")]
)
def test_audio_only_file_is_rejected(container, codec):
    assert "only audio" in get_error(videos.encode_audio(container, codec)).message


@pytest.mark.parametrize(
    "playlist",
    [
        "#EXTM3U\n#EXT-X-TARGETDURATION:3\n#EXTINF:3,\n{}\n#EXT-X-ENDLIST\n",
        "ffconcat version 1.0\nfile '{}'\n",
        '<?xml version="1.0"?>\n<MPD><BaseURL>{}</BaseURL></MPD>',
    ],
)
def test_playlist_is_rejected_without_fetching_its_entries(playlist, http_server):
    url = http_server.add_url(videos.encode_video(FRAMES))
    assert "playlist" in get_error(playlist.format(url).encode()).message
    assert http_server.requests[url] == []


@pytest.mark.parametrize(
    ("limit", "value", "code"),
    [
        ("MAX_DURATION_MS", 2000, "too_long"),
        ("MAX_VIDEO_FRAMES", 29, "too_long"),
        ("MAX_VIDEO_PIXELS", 10_000, "too_many_pixels"),
    ],
)
def test_video_over_limit_is_rejected(monkeypatch, limit, value, code):
    monkeypatch.setattr(limits, limit, value)
    assert get_error(videos.encode_video(FRAMES, "matroska", muxer={"live": "1"})).code == code


def test_corrupt_video_decodes_or_raises_media_error():
    rng = np.random.default_rng(0)
    for container in ("mp4", "matroska", "avi"):
        content = videos.encode_video(FRAMES[:6], container, "libx264")
        for _ in range(30):
            damaged = np.frombuffer(content, np.uint8).copy()
            damaged[rng.integers(0, len(content), 4)] = rng.integers(0, 256, 4)
            try:
                assert decode_frames(damaged.tobytes(), [0, -1])[0].pixels.shape[2] == 3
            except MediaError as error:
                assert error.message.isprintable()


def test_every_tiff_page_is_decoded():
    pages = [images.make_authentic_pixels(), images.make_forged_pixels()[:50]]
    decoded = decode_frames(videos.encode_animation(pages, "TIFF"), [0, 1])
    for image, page in zip(decoded, pages, strict=True):
        np.testing.assert_array_equal(image.pixels, page)
