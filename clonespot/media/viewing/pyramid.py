"""A stored frame at any power-of-two reduction, decoded on demand and in bounded memory."""

import math
import threading
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from cachetools import TTLCache

from clonespot.media.decode import MAX_DECODED_SIDE, Pixels, fit_size
from clonespot.media.sources import OpenPart, open_upload, read_frame
from clonespot.media.timeline import FramePosition
from clonespot.media.viewing.streaming import Box, StreamedImage

# Frames up to this size are decoded whole. Larger ones are streamed if their format allows it.
LARGE_FRAME_PIXELS = 26_000_000
MAX_UNSTREAMED_PIXELS = 52_000_000
MAX_STREAMED_LEVEL_PIXELS = 16_000_000  # finer levels of a large frame are decoded by window
WINDOW_SIDE = 3072
CACHE_BYTES = 256 * 2**20
CACHE_TTL_SECONDS = 300
MIN_ENTRY_BYTES = 2**16  # charged for an entry that is not an array


class RenderCache:
    """A thread-safe LRU cache of decoded pixels and derived values, bounded in bytes and age."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._entries: TTLCache[Hashable, Any] = TTLCache(
            CACHE_BYTES,
            CACHE_TTL_SECONDS,
            getsizeof=lambda value: max(getattr(value, "nbytes", 0), MIN_ENTRY_BYTES),
        )

    def get(self, key: Hashable) -> Any:
        with self._lock:
            return self._entries.get(key)

    def put(self, key: Hashable, value: object) -> None:
        with self._lock:
            self._entries[key] = value

    def get_or_compute[T](self, key: Hashable, compute: Callable[[], T]) -> T:
        if (value := self.get(key)) is None:
            self.put(key, value := compute())
        return value


@dataclass(frozen=True)
class FramePyramid:
    """Pixel (x, y) at `reduction` r is the mean of the r-by-r square at (x * r, y * r)."""

    open_part: OpenPart
    timestamps_ms: Sequence[int] | None
    position: FramePosition
    size: tuple[int, int]
    cache: RenderCache
    cache_key: Hashable

    def get_level_size(self, reduction: int) -> tuple[int, int]:
        return math.ceil(self.size[0] / reduction), math.ceil(self.size[1] / reduction)

    def read_scaled(self, max_pixels: int) -> Pixels:
        """Return the whole frame, downscaled to `max_pixels`. The result is not cached."""
        size = fit_size(self.size, max_pixels)
        # A level up to a tenth smaller than `size` saves three quarters of the memory.
        reduction = 2 ** int(math.log2(1.1 * self.size[0] / size[0]))
        pixels = self._stream_region((0, 0, *self.get_level_size(reduction)), reduction)
        return self._decode_frame(max_pixels) if pixels is None else _resize_pixels(pixels, size)

    def read_box(self, box: Box, reduction: int) -> Pixels:
        """Return `box` of the level with `reduction`, which must contain it. Do not modify it."""
        x, y, width, height = box
        if self._is_windowed(reduction):
            (left, top, _, _), pixels = self._read_window(box, reduction)
            x, y = x - left, y - top
        else:
            pixels = self._read_level(reduction)
        return pixels[y : y + height, x : x + width]

    def _is_windowed(self, reduction: int) -> bool:
        level_size = self.get_level_size(reduction)
        return is_large(self.size) and _exceeds_size(level_size, MAX_STREAMED_LEVEL_PIXELS)

    def _read_level(self, reduction: int) -> Pixels:
        if reduction == 1 and not is_large(self.size):
            return self._decode_box((0, 0, *self.size), 1)  # already cached

        def compute_level() -> Pixels:
            if reduction > 1 and not self._is_windowed(reduction // 2):
                return _halve_pixels(self._read_level(reduction // 2))
            return self._decode_box((0, 0, *self.get_level_size(reduction)), reduction)

        return self.cache.get_or_compute((self.cache_key, "level", reduction), compute_level)

    def _read_window(self, box: Box, reduction: int) -> tuple[Box, Pixels]:
        """Return a cached window that contains `box`, or decode a new one centered on it."""
        level_key = self.cache_key, "windows", reduction
        windows: list[Box] = self.cache.get_or_compute(level_key, list)
        for window in windows:
            if (
                _contains_box(window, box)
                and (hit := self.cache.get((level_key, window))) is not None
            ):
                return window, hit
        level_size = np.array(self.get_level_size(reduction))
        size = np.minimum(np.maximum(box[2:], WINDOW_SIDE), level_size)
        origin = np.clip(np.array(box[:2]) - (size - box[2:]) // 2, 0, level_size - size)
        window = int(origin[0]), int(origin[1]), int(size[0]), int(size[1])
        self.cache.put((level_key, window), pixels := self._decode_box(window, reduction))
        windows.append(window)
        return window, pixels

    def _decode_box(self, box: Box, reduction: int) -> Pixels:
        if (pixels := self._stream_region(box, reduction)) is not None:
            return pixels
        pixels = self.cache.get_or_compute(
            (self.cache_key, "decoded"), lambda: self._decode_frame(MAX_UNSTREAMED_PIXELS)
        )
        if pixels.shape[1::-1] == self.size == box[2:]:
            return pixels
        scale_x, scale_y = np.divide(pixels.shape[1::-1], self.size) * reduction
        while min(scale_x, scale_y) >= 2:
            pixels, scale_x, scale_y = _halve_pixels(pixels), scale_x / 2, scale_y / 2
        to_decoded = [
            [scale_x, 0, (box[0] + 0.5) * scale_x - 0.5],
            [0, scale_y, (box[1] + 0.5) * scale_y - 0.5],
        ]
        resampled = cv2.warpAffine(
            pixels,
            np.array(to_decoded),
            box[2:],
            flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP,
            borderMode=cv2.BORDER_REPLICATE,
        )
        return np.asarray(resampled, np.uint8)

    def _stream_region(self, box: Box, reduction: int) -> Pixels | None:
        """Return None unless the frame is a large still image in a streamable format."""
        if not is_large(self.size) or self.position.timestamp_ms is not None:
            return None
        with self.open_part(0) as file:
            image = StreamedImage.open(file, self.position.index)
            return image.read_box(box, reduction) if image else None

    def _decode_frame(self, max_pixels: int) -> Pixels:
        with open_upload(self.open_part, self.timestamps_ms) as source:
            return read_frame(source, self.position, max_pixels)


def is_large(size: tuple[int, int]) -> bool:
    return _exceeds_size(size, LARGE_FRAME_PIXELS)


def _exceeds_size(size: tuple[int, int], max_pixels: int) -> bool:
    return math.prod(size) > max_pixels or max(size) > MAX_DECODED_SIDE


def _contains_box(outer: Box, inner: Box) -> bool:
    return all(
        outer[axis] <= inner[axis] <= outer[axis] + outer[axis + 2] - inner[axis + 2]
        for axis in (0, 1)
    )


def _halve_pixels(pixels: Pixels) -> Pixels:
    height, width = pixels.shape[:2]
    if height % 2 or width % 2:
        padded = cv2.copyMakeBorder(pixels, 0, height % 2, 0, width % 2, cv2.BORDER_REPLICATE)
        pixels = np.asarray(padded, np.uint8)
    return _resize_pixels(pixels, (pixels.shape[1] // 2, pixels.shape[0] // 2))


def _resize_pixels(pixels: Pixels, size: tuple[int, int]) -> Pixels:
    return np.asarray(cv2.resize(pixels, size, interpolation=cv2.INTER_AREA), np.uint8)
