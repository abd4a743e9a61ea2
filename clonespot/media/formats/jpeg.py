"""Decode JPEG with libjpeg-turbo, and use its warnings to detect lost content.

Pillow discards those warnings, and takes twice as long to produce an array.
"""

import re
from contextlib import suppress
from functools import partial
from itertools import product
from typing import NamedTuple

import cv2
import numpy as np
import simplejpeg
from numpy.typing import NDArray

# A file may lack its last few bytes: up to this many pixels, within this many rows of the bottom
# (one row of 16x16 blocks, and the reach of chroma upsampling).
MAX_LOST_PIXELS = 64 * 64
MAX_LOST_ROWS = 18
# Many encoders leave a few unused bytes after a scan. More than this fraction of the file means
# that the decoder lost synchronization.
MAX_UNUSED_FRACTION = 0.01
MIN_FILL_BYTES = 64
MIN_ZERO_RUN_BYTES = 4096  # flat areas produce shorter runs

_DHT, _SOS, _DQT, _DRI, _ADOBE, _PROGRESSIVE = 0xC4, 0xDA, 0xDB, 0xDD, 0xEE, (0xC2, 0xCA)
_FRAME_HEADERS = (0xC0, 0xC1, 0xC3, 0xC9, *_PROGRESSIVE)
_TABLES = (_DHT, _DQT, _DRI, 0xCC)
_METADATA = (*range(0xE0, 0xF0), 0xFE)
_UNDECODED_LEVEL = 128
_END_MARKER = b"\xff\xd9"
_MARKER = re.compile(rb"\xff[^\x00\xff\xd0-\xd7]")  # excludes byte stuffing and restart markers
_UNUSED_BYTES = re.compile(r"(\d+) extraneous bytes before marker 0xd9")


class _Stream(NamedTuple):
    """A JPEG without its metadata, trailer and end marker."""

    header: bytes
    scans: bytes
    has_all_scans: bool
    has_end_marker: bool


def has_standard_subsampling(data: bytes) -> bool:
    """Return whether `decode_jpeg` supports the chroma subsampling, as it does every common one."""
    try:
        simplejpeg.decode_jpeg_header(data, strict=False)
    except ValueError as error:
        return "subsampling" not in str(error)
    return True


def has_zero_run(data: bytes) -> bool:
    """Return whether the scans contain a zero run: the only sign of damage without warnings."""
    return bytes(MIN_ZERO_RUN_BYTES) in _extract_stream(data).scans


def decode_jpeg(
    data: bytes, colorspace: str, min_size: tuple[int, int]
) -> tuple[NDArray[np.uint8], str | None]:
    """Return the stored pixels at `min_size` or larger, and a description of any lost content."""
    decode = partial(
        simplejpeg.decode_jpeg, colorspace=colorspace, min_width=min_size[0], min_height=min_size[1]
    )
    with suppress(ValueError):
        return decode(data), None
    # Only the first warning is reported, so harmless ones must be removed to see the others.
    header, scans, has_all_scans, has_end_marker = _extract_stream(data)
    if has_end_marker:
        with suppress(ValueError):
            return decode(header + scans + _END_MARKER), None
    # Fill bytes would decode to a periodic pattern, which looks like a clone.
    if scans.endswith(scans[-1:] * MIN_FILL_BYTES):
        scans = scans.rstrip(scans[-1:])
    damage = None
    try:
        decode(header + scans + _END_MARKER)
    except ValueError as warning:
        if not _is_harmless(str(warning), header + scans, has_end_marker):
            damage = str(warning)
            scans = re.sub(rb"\0{%d,}" % MIN_FILL_BYTES, b"", scans)
    if not has_all_scans:
        damage = damage or "the last scans of the JPEG are missing"
    return decode(header + scans + _END_MARKER, strict=False), damage


def _is_harmless(warning: str, stream: bytes, has_end_marker: bool) -> bool:
    if unused := _UNUSED_BYTES.search(warning):
        # Without an end marker, the unused bytes are the start of a trailer.
        return not has_end_marker or int(unused[1]) <= len(stream) * MAX_UNUSED_FRACTION
    if has_end_marker or "premature end of data segment" not in warning:
        return False
    # The lost pixels are those that depend on what follows the data.
    decode = partial(simplejpeg.decode_jpeg, colorspace="gray", strict=False)
    pixels = decode(stream + _END_MARKER)
    is_lost = pixels != decode(stream + bytes(2**16) + _END_MARKER)
    _, top, width, height = cv2.boundingRect(is_lost.view(np.uint8))
    if not width:  # the data ends in the last block of the image, or of a restart interval
        return bool((pixels[-1] != _UNDECODED_LEVEL).any())
    return top >= len(is_lost) - MAX_LOST_ROWS and width * height <= MAX_LOST_PIXELS


def _extract_stream(data: bytes) -> _Stream:
    header, scans = bytearray(data[:2]), bytearray()
    pending: set[tuple[int, int]] = set()  # (component, coefficient) pairs not yet fully coded
    position, marker, is_progressive = 2, 0, False
    while True:
        match = _MARKER.search(data, position)
        if marker == _SOS:
            scans += data[position : match.start() if match else None]
        if not match or (scans and not pending):
            break
        marker = match[0][1]
        if scans and marker not in (_SOS, *_TABLES, *_METADATA):
            break
        position = match.end() + max(2, int.from_bytes(data[match.end() : match.end() + 2]))
        if position > len(data):
            break
        segment = data[match.start() : position]
        if marker in _FRAME_HEADERS:
            pending, is_progressive = (
                set(product(segment[10::3], range(64))),
                marker in _PROGRESSIVE,
            )
        elif marker == _SOS:
            if not is_progressive:  # some phones write zeros in these unused fields
                segment = segment[:-3] + bytes([0, 63, 0])
            first, last, approximation = segment[-3:]
            if not approximation & 0xF:
                pending -= set(product(segment[5:-3:2], range(first, last + 1)))
        if marker == _SOS or (scans and marker in _TABLES):
            scans += segment
        elif not scans and marker in (*_FRAME_HEADERS, *_TABLES, _ADOBE):
            header += segment
    has_end_marker = bool(match and match[0] == _END_MARKER)
    return _Stream(bytes(header), bytes(scans), not pending, has_end_marker)
