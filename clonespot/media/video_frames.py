"""Convert a decoded video frame to the RGB pixels that a player displays."""

import struct
from dataclasses import dataclass
from functools import cache
from typing import Self

import cv2
import numpy as np
from av.video import VideoFrame, VideoStream
from av.video.reformatter import ColorTrc
from numpy.typing import NDArray

from clonespot.media import limits
from clonespot.media.decode import DecodedImage, Pixels, fit_size
from clonespot.media.errors import MediaError

# The H.273 color matrices that swscale converts. Others (YCgCo, ICtCp, BT.2020 CL) are treated as
# unspecified, which shifts hues but keeps the structure.
SUPPORTED_MATRICES = (0, 1, 2, 4, 5, 6, 7, 9)
UNSPECIFIED_MATRIX = 2

# BT.2408: HDR reference white is 203 nits in PQ, and a signal level of 0.75 in HLG.
PQ_WHITE_NITS = 203
HLG_WHITE_SIGNAL = 0.75
TONE_CURVE_KNEE = 0.8  # as a fraction of reference white; brighter values are compressed
_BT2020_TO_BT709 = np.array(
    [[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]]
)
# The two fields show different instants. Blending them removes the combing that hides a clone.
_FIELD_BLEND_KERNEL = np.array([[0.25], [0.5], [0.25]])


@dataclass(frozen=True)
class DisplayGeometry:
    pixel_aspect: float
    crop: tuple[int, ...]
    """The top, bottom, left and right margins outside the container's clean aperture."""

    @classmethod
    def from_stream(cls, stream: VideoStream) -> Self:
        crop = stream.cctx.coded_side_data.get("frame_cropping", bytes(16))
        return cls(float(stream.sample_aspect_ratio or 1), struct.unpack("<4I", crop))


def convert_frame(frame: VideoFrame, geometry: DisplayGeometry, max_pixels: int) -> DecodedImage:
    """Return `frame` deinterlaced, cropped, upright, in square pixels and in SDR."""
    top, bottom, left, right = geometry.crop
    if left + right >= frame.width or top + bottom >= frame.height:
        top = bottom = left = right = 0
    cropped_width, cropped_height = frame.width - left - right, frame.height - top - bottom
    check_frame_size(round(frame.width * geometry.pixel_aspect), frame.height)
    size = max(1, round(cropped_width * geometry.pixel_aspect)), cropped_height
    width, height = fit_size(size, max_pixels)
    scale_x, scale_y = width / cropped_width, height / cropped_height
    x, y = round(left * scale_x), round(top * scale_y)
    pixels = _convert_to_rgb(
        frame, x + width + round(right * scale_x), y + height + round(bottom * scale_y)
    )
    if frame.interlaced_frame:
        pixels = np.asarray(cv2.filter2D(pixels, -1, _FIELD_BLEND_KERNEL), np.uint8)
    pixels = pixels[y : y + height, x : x + width]
    if matrix := frame.side_data.get("DISPLAYMATRIX"):
        # The matrix maps (x, y) to (x * x_to_x + y * y_to_x, x * x_to_y + y * y_to_y).
        x_to_x, x_to_y, _, y_to_x, y_to_y = np.frombuffer(bytes(matrix), np.int32)[:5].tolist()
        x_sign, y_sign = x_to_x, y_to_y
        if abs(x_to_y) > abs(x_to_x):
            pixels, size, x_sign, y_sign = pixels.swapaxes(0, 1), size[::-1], y_to_x, x_to_y
        pixels = pixels[:: -1 if y_sign < 0 else 1, :: -1 if x_sign < 0 else 1]
    return DecodedImage(np.ascontiguousarray(pixels, np.uint8), size)


def check_frame_size(width: int, height: int) -> None:
    if width * height > limits.MAX_VIDEO_PIXELS:
        limit = f"{limits.MAX_VIDEO_PIXELS // 10**6} megapixels"
        raise MediaError("too_many_pixels", f"the video is {width}x{height}; the limit is {limit}")


def _convert_to_rgb(frame: VideoFrame, width: int, height: int) -> Pixels:
    if frame.colorspace not in SUPPORTED_MATRICES:
        frame.colorspace = UNSPECIFIED_MATRIX
    is_hdr = frame.color_trc in (ColorTrc.SMPTE2084, ColorTrc.ARIB_STD_B67)
    pixel_format = "rgb48le" if is_hdr else "rgb24"
    pixels = frame.to_ndarray(
        width=width, height=height, format=pixel_format, interpolation="AREA", threads=1
    )
    if not is_hdr:
        return np.asarray(pixels, np.uint8)
    linear = _build_linearization_table(frame.color_trc)[np.asarray(pixels, np.uint16)]
    return _build_srgb_table()[np.asarray(cv2.transform(linear, _BT2020_TO_BT709), np.uint16)]


@cache
def _build_linearization_table(transfer: int) -> NDArray[np.uint16]:
    """Map a 16-bit PQ or HLG signal to tone-mapped linear light, where 65535 is peak white."""
    signal = np.linspace(0, 1, 2**16)
    if transfer == ColorTrc.SMPTE2084:  # the EOTF of SMPTE ST 2084
        power = signal ** (1 / 78.84375)
        ratio = np.maximum(power - 0.8359375, 0) / (18.8515625 - 18.6875 * power)
        light = ratio ** (1 / 0.1593017578125) * 10_000 / PQ_WHITE_NITS
    else:  # the inverse OETF of BT.2100, with the nominal system gamma
        highlights = (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12
        scene = np.where(signal <= 0.5, signal**2 / 3, highlights)
        light = (scene / np.interp(HLG_WHITE_SIGNAL, signal, scene)) ** 1.2
    excess, headroom = np.maximum(light - TONE_CURVE_KNEE, 0), 1 - TONE_CURVE_KNEE
    light = np.minimum(light, TONE_CURVE_KNEE) + headroom * excess / (excess + headroom)
    return (light * 65535).round().astype(np.uint16)


@cache
def _build_srgb_table() -> Pixels:
    """Map 16-bit linear light to 8-bit sRGB."""
    light = np.linspace(0, 1, 2**16)
    signal = np.where(light <= 0.0031308, 12.92 * light, 1.055 * light ** (1 / 2.4) - 0.055)
    return (signal * 255).round().astype(np.uint8)
