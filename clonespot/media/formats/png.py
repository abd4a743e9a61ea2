"""PNG checksums. Pillow verifies those of metadata, but only those of pixel data matter."""

import zlib
from collections.abc import Iterator

from clonespot.media.errors import make_damaged_error

SIGNATURE = b"\x89PNG\r\n\x1a\n"


def drop_corrupt_metadata(data: bytes) -> bytes:
    """Return `data` without the ancillary chunks before the pixel data that fail their checksum."""
    view, parts, position = memoryview(data), [], 0
    for chunk_type, start, stop, is_valid in _iterate_chunks(data):
        if chunk_type == b"IDAT":
            break
        if not is_valid and chunk_type[:1].islower():
            parts.append(view[position:start])
            position = stop
    return b"".join([*parts, view[position:]])


def check_pixel_data(data: bytes) -> None:
    """Raise `damaged_file` if a chunk of pixel data fails its checksum."""
    for chunk_type, start, _, is_valid in _iterate_chunks(data):
        if not is_valid and chunk_type in (b"IDAT", b"fdAT"):
            raise make_damaged_error(f"the pixel data at byte {start:,} fails its checksum")


def _iterate_chunks(data: bytes) -> Iterator[tuple[bytes, int, int, bool]]:
    """Yield each complete chunk's type, start, stop, and whether its checksum matches."""
    view, start = memoryview(data), len(SIGNATURE)
    while (stop := start + 12 + int.from_bytes(view[start : start + 4])) <= len(data):
        chunk_type = data[start + 4 : start + 8]
        if chunk_type == b"IEND" or not chunk_type.isalpha():
            return
        checksum = int.from_bytes(view[stop - 4 : stop])
        yield chunk_type, start, stop, zlib.crc32(view[start + 4 : stop - 4]) == checksum
        start = stop
