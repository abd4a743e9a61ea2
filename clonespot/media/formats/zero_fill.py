"""Detect zero-filled pixel data in WebP, HEIC and AVIF, whose decoders accept it silently.

An interrupted download into a preallocated file leaves such a range. Metadata and padding contain
harmless zero runs, so the file is decoded again with the runs replaced, to see if they matter.
"""

import re
from collections.abc import Iterator

MIN_RUN_BYTES = 256
RUN_MARGIN_BYTES = 32  # the ends of a run may be header fields
RUN_CONTEXT_BYTES = 8  # preceding bytes that identify a run
WEBP_PROBE_BYTES = 16

_FILLER = b"\x55"
_ZERO_RUN = re.compile(rb"\0{%d,}" % MIN_RUN_BYTES)


def replace_zero_runs(data: bytes, metadata: bytes) -> bytes | None:
    """Return `data` with the interior of each zero run overwritten, or None if it has none.

    Runs that also occur in `metadata` are skipped, so that padded EXIF costs no further decode.
    """

    def replace_run(run: re.Match[bytes]) -> bytes:
        if data[max(0, run.start() - RUN_CONTEXT_BYTES) : run.end()] in metadata:
            return run[0]
        margin = bytes(RUN_MARGIN_BYTES)
        return margin + _FILLER * (len(run[0]) - 2 * RUN_MARGIN_BYTES) + margin

    if bytes(MIN_RUN_BYTES) not in data:
        return None
    replaced = _ZERO_RUN.sub(replace_run, data)
    return None if replaced == data else replaced


def list_webp_probes(data: bytes) -> Iterator[bytes]:
    """For each WebP bitstream with a zero run, yield `data` with that bitstream's end inverted.

    WebP codes flat areas as zero runs, so these prove nothing. But a valid bitstream is read to its
    end, and a zero-filled one is not: its probe decodes to the same pixels as `data`.
    """
    position = 12
    while position + 8 <= len(data):
        chunk_type, start = data[position : position + 4], position + 8
        stop = start + int.from_bytes(data[position + 4 : start], "little")
        if chunk_type in (b"VP8 ", b"VP8L") and data.find(bytes(MIN_RUN_BYTES), start, stop) >= 0:
            end = data[stop - WEBP_PROBE_BYTES : stop]
            yield (
                data[: stop - WEBP_PROBE_BYTES] + bytes(~byte & 0xFF for byte in end) + data[stop:]
            )
        # An animation frame has a 16-byte header, followed by its own chunks.
        position = start + 16 if chunk_type == b"ANMF" else stop + stop % 2
