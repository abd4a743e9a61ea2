"""Repair HEIC and AVIF headers that viewers accept but libheif and libavif reject."""

import io
import re
import struct

MAX_SIZE_ERROR = 2  # pixels by which the declared size may differ from the coded size

_NCLX_MATRIX = re.compile(rb"(colrnclx....)\0[\x08\x0a-\x11]", re.DOTALL)
_UNSPECIFIED_MATRIX = b"\0\2"


def reset_color_matrix(data: bytes) -> bytes:
    """Replace the color matrices that libavif cannot convert (YCgCo, ICtCp, BT.2020 CL)."""
    return _NCLX_MATRIX.sub(lambda match: match[1] + _UNSPECIFIED_MATRIX, data)


def correct_declared_size(data: bytes) -> bytes:
    """Set each `ispe` box that is within `MAX_SIZE_ERROR` of the coded size to that size."""
    import av  # imported here so that reading other images does not require FFmpeg

    with av.open(
        io.BytesIO(data), "r", "mov", container_options={"protocol_whitelist": "none"}
    ) as container:
        coded_sizes = [
            (stream.cctx.width, stream.cctx.height) for stream in container.streams.video
        ]

    def correct_box(match: re.Match[bytes]) -> bytes:
        declared = struct.unpack(">II", match[2])
        for size in coded_sizes:
            if max(abs(size[0] - declared[0]), abs(size[1] - declared[1])) <= MAX_SIZE_ERROR:
                return match[1] + struct.pack(">II", *size)
        return match[0]

    return re.sub(rb"(\0\0\0\x14ispe\0{4})(.{8})", correct_box, data, flags=re.DOTALL)
