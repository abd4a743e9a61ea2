"""Find where a video container's structure breaks. FFmpeg skips such parts without an error."""

import os
import struct
from collections.abc import Callable
from typing import IO, NamedTuple

from clonespot.media.errors import make_damaged_error

MAX_ELEMENTS = 2_000_000
HEADER_BYTES = 16

_BOXES = (b"ftyp", b"moov", b"mdat", b"moof", b"free", b"wide", b"skip", b"sidx", b"uuid", b"styp")
_SEGMENT, _CLUSTER = b"\x18\x53\x80\x67", b"\x1f\x43\xb6\x75"
_ASF_FILE_PROPERTIES = bytes.fromhex("a1dcab8c47a9cf118ee400c00c205365")


class StructuralBreak(NamedTuple):
    offset: int
    is_truncation: bool
    """True if the file ends within an element; false if other data replaces one."""


def find_break(file: IO[bytes], demuxer: str) -> StructuralBreak | None:
    """Return the first position at which `file` stops following its container's structure."""
    if demuxer in _ELEMENT_PARSERS:
        return _walk_elements(file, _ELEMENT_PARSERS[demuxer])
    if demuxer == "asf":
        return _find_asf_break(file)
    return _find_zero_run(file, _MAX_ZERO_RUNS[demuxer])


def _find_asf_break(file: IO[bytes]) -> StructuralBreak | None:
    """Raise `damaged_file` if an ASF file is cut short, since FFmpeg then drops its duration."""
    size = file.seek(0, os.SEEK_END)
    file.seek(0)
    properties = file.read(2**20).partition(_ASF_FILE_PROPERTIES)[2]
    declared_size, flags, packet_size = struct.unpack_from(
        "<24xQ40xI4xI", properties.ljust(84, b"\0")
    )
    is_broadcast = flags & 1  # its declared size is invalid
    if not is_broadcast and size < declared_size:
        raise make_damaged_error(
            f"the video has {size:,} of the {declared_size:,} bytes it declares"
        )
    return _find_zero_run(file, min(packet_size, 2**20))


def _walk_elements(file: IO[bytes], parse_step: Callable[[bytes], int]) -> StructuralBreak | None:
    size, position = file.seek(0, os.SEEK_END), 0
    for _ in range(MAX_ELEMENTS):
        if position == size:
            break
        file.seek(position)
        header = file.read(HEADER_BYTES)
        step = parse_step(header.ljust(HEADER_BYTES, b"\0"))
        if position + step > size or (not step and len(header) < HEADER_BYTES):
            return StructuralBreak(size, is_truncation=True)
        if not step:
            # Other data after the last element is a vendor's trailer.
            is_trailer = parse_step is _parse_box and any(header)
            return None if is_trailer else StructuralBreak(position, is_truncation=False)
        position += step
    return None


def _find_zero_run(file: IO[bytes], max_length: int) -> StructuralBreak | None:
    file.seek(0)
    offset, overlap = 0, b""
    while block := file.read(2**20):
        if (index := (overlap + block).find(bytes(max_length + 1))) >= 0:
            return StructuralBreak(offset - len(overlap) + index, is_truncation=False)
        offset, overlap = offset + len(block), block[-max_length:]
    return None


# Each parser returns the distance to the next element or to its first child, or 0 if it is invalid.


def _parse_box(header: bytes) -> int:
    length = int.from_bytes(header[:4])
    return (int.from_bytes(header[8:]) if length == 1 else length) if header[4:8] in _BOXES else 0


def _parse_riff(header: bytes) -> int:
    if header.startswith(b"RIFF") or (header[:4] == b"LIST" and header[8:12] in (b"movi", b"rec ")):
        return 12
    length = int.from_bytes(header[4:8], "little")
    return 8 + length + length % 2 if header[:4].rstrip(b" ").isalnum() else 0


def _parse_ebml(header: bytes) -> int:
    """The ID and the length are variable-size integers, sized by their leading zero bits."""
    id_size = 9 - header[0].bit_length()
    if id_size > 4 or not header[id_size]:
        return 0
    length_size = 9 - header[id_size].bit_length()
    header_size = id_size + length_size
    if header[:4] in (_SEGMENT, _CLUSTER):
        return header_size
    return header_size + (int.from_bytes(header[id_size:header_size]) & (1 << 7 * length_size) - 1)


def _parse_flv(header: bytes) -> int:
    """Each tag, and the file header, is followed by a 4-byte size."""
    if header.startswith(b"FLV"):
        return int.from_bytes(header[5:9]) + 4
    return 11 + int.from_bytes(header[1:4]) + 4 if header[0] & 0x1F in (8, 9, 15, 18) else 0


_ELEMENT_PARSERS = {
    "mov": _parse_box,
    "matroska": _parse_ebml,
    "avi": _parse_riff,
    "flv": _parse_flv,
}
# These containers have packets of a bounded size, each with a non-zero header.
_MAX_ZERO_RUNS = {"mpegts": 1024, "mpeg": 8192}
