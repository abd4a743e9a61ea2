"""Open any upload as a `FrameSource`. A still image is a source with one frame."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from itertools import accumulate
from typing import IO, Final

from PIL import Image

from clonespot.media import integrity, limits, probe
from clonespot.media.decode import (
    DecodedImage,
    Pixels,
    decode_animation_frame,
    decode_image,
    read_image,
)
from clonespot.media.errors import MediaError, make_damaged_error, translate_decode_errors
from clonespot.media.formats.heif import MAX_SIZE_ERROR
from clonespot.media.orientation import read_orientation
from clonespot.media.timeline import FramePosition, FrameSource, StillTimeline, VideoTimeline
from clonespot.media.video import VideoSource

type OpenPart = Callable[[int], AbstractContextManager[IO[bytes]]]
"""Opens the stored file that has the given index within an upload."""

# Browsers display a frame whose declared duration is 10 ms or less for DEFAULT_FRAME_MS.
MAX_IGNORED_FRAME_MS = 10
DEFAULT_FRAME_MS = 100


@contextmanager
def open_upload(open_part: OpenPart, timestamps: Sequence[int] | None) -> Iterator[FrameSource]:
    """Open an upload: one image for each of `timestamps` if given, otherwise a single file."""
    if timestamps:
        yield FrameSetSource(open_part, timestamps)
    else:
        with open_part(0) as file:
            yield open_source(file)


def inspect_upload(parts: Sequence[IO[bytes]], timestamps: Sequence[int] | None) -> tuple[str, str]:
    """Return an upload's kind and SHA-256. Raises `MediaError` if a header is invalid."""
    for part, timestamp_ms in zip(parts, timestamps or (), strict=False):
        with _prefix_errors(timestamp_ms):
            probe.open_still(part)
    kind = FrameSetSource.kind if timestamps else open_source(parts[0]).kind
    digest = hashlib.sha256()
    for part in parts:
        part.seek(0)
        while block := part.read(2**20):
            digest.update(block)
    return kind, digest.hexdigest()


def open_source(file: IO[bytes]) -> FrameSource:
    """Select the source type from the file's header, without decoding a frame."""
    if demuxer := probe.detect_demuxer(file):
        return VideoSource(file, demuxer)
    image = probe.open_image(file)
    return AnimationSource(file, image) if probe.is_animation(image) else ImageSource(file, image)


def open_still_source(file: IO[bytes]) -> FrameSource:
    """Like `open_source`, but raises `not_a_still` unless the file has exactly one frame."""
    return ImageSource(file, probe.open_still(file))


def read_frame(source: FrameSource, position: FramePosition, max_pixels: int) -> Pixels:
    (image,) = source.read_frames([position], max_pixels)
    return image.pixels


class ImageSource:
    """A still image, or the pages of a TIFF."""

    kind: Final = "image"

    def __init__(self, file: IO[bytes], image: Image.Image) -> None:
        self._file = file
        self._pages = probe.list_pages(image)
        # A HEIC's coded size may slightly exceed its declared size.
        pixel_count = (image.width + MAX_SIZE_ERROR) * (image.height + MAX_SIZE_ERROR)
        self.max_frame_pixels = pixel_count if len(self._pages) == 1 else limits.MAX_PIXELS
        self._undecoded: Image.Image | None = image
        # The last page, by (index, max_pixels), so that consecutive stages decode it once.
        self._cached: tuple[tuple[int, int], DecodedImage] | None = None

    def read_timeline(self) -> StillTimeline:
        return StillTimeline([None] * len(self._pages))

    def read_frames(
        self, positions: Sequence[FramePosition], max_pixels: int
    ) -> Iterator[DecodedImage]:
        for position in positions:
            key = position.index, max_pixels
            if not self._cached or self._cached[0] != key:
                self._cached = key, self._decode_page(*key)
            yield self._cached[1]

    def _decode_page(self, index: int, max_pixels: int) -> DecodedImage:
        # A loaded image holds its pixels at native size, so it is not kept for later decodes.
        image, self._undecoded = self._undecoded or probe.open_image(self._file), None
        if index:
            with translate_decode_errors():
                image.seek(self._pages[index])
        return decode_image(image, probe.read_contents(self._file), max_pixels)


@dataclass
class FrameSetSource:
    """Video frames that were submitted as separate images."""

    open_part: OpenPart
    timestamps_ms: Sequence[int]
    kind: Final = "video"
    max_frame_pixels: Final[int] = limits.MAX_PIXELS

    def read_timeline(self) -> StillTimeline:
        return StillTimeline(self.timestamps_ms)

    def read_frames(
        self, positions: Sequence[FramePosition], max_pixels: int
    ) -> Iterator[DecodedImage]:
        for position in positions:
            with self.open_part(position.index) as file, _prefix_errors(position.timestamp_ms):
                image = read_image(file, max_pixels)
            yield image


class AnimationSource:
    """An animated GIF, PNG, WebP or AVIF."""

    kind: Final = "video"
    max_frame_pixels: Final = limits.MAX_PIXELS

    def __init__(self, file: IO[bytes], image: Image.Image) -> None:
        self._file, self._image = file, image
        self._orientation = read_orientation(image)

    def read_timeline(self) -> VideoTimeline:
        image, durations_ms = self._image, []
        # Only a loop count of 0 repeats forever. Pillow does not report an AVIF's.
        holds_last_frame = image.info.get("loop") != 0
        with translate_decode_errors():
            frame_count = getattr(image, "n_frames", 1)
            for index in range(frame_count):
                self._check_length(frame_count)  # for each frame, because a GIF's canvas can grow
                image.seek(index)
                image.load()
                declared_ms = round(image.info.get("duration", 0))
                is_ignored = declared_ms <= MAX_IGNORED_FRAME_MS
                durations_ms.append(DEFAULT_FRAME_MS if is_ignored else declared_ms)
            if integrity.find_lost_box(image, probe.read_contents(self._file)):
                raise make_damaged_error(integrity.ZERO_FILL_DETAIL)
        *timestamps_ms, end_ms = accumulate(durations_ms, initial=0)
        return VideoTimeline(timestamps_ms, end_ms, [0], holds_last_frame)

    def read_frames(
        self, positions: Sequence[FramePosition], max_pixels: int
    ) -> Iterator[DecodedImage]:
        for position in positions:
            with translate_decode_errors():
                self._image.seek(position.index)
            yield decode_animation_frame(self._image, self._orientation, max_pixels)

    def _check_length(self, frame_count: int) -> None:
        pixel_count = frame_count * self._image.width * self._image.height
        if frame_count > limits.MAX_ANIMATION_FRAMES or pixel_count > limits.MAX_ANIMATION_PIXELS:
            raise MediaError(
                "too_long",
                f"the animation has {frame_count:,} frames and {pixel_count // 10**6:,} megapixels "
                f"in total; the limits are {limits.MAX_ANIMATION_FRAMES:,} and "
                f"{limits.MAX_ANIMATION_PIXELS // 10**6:,}",
            )


@contextmanager
def _prefix_errors(timestamp_ms: int | None) -> Iterator[None]:
    """Add the frame's timestamp to the message of a `MediaError`."""
    try:
        yield
    except MediaError as error:
        raise MediaError(error.code, f"the frame at {timestamp_ms} ms: {error}") from error
