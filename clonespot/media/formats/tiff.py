"""TIFF pages that Pillow rejects or reduces to 8 bits, and Deflate checksums."""

import zlib
from collections.abc import Sequence

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL.ExifTags import Base as Tag
from PIL.TiffImagePlugin import TiffImageFile

from clonespot.media.errors import MediaError, make_damaged_error

_PREVIEW_OR_MASK = 0b101  # bits of NewSubfileType
_GRAY, _RGB, _MASK = 1, 2, 4  # values of PhotometricInterpretation
_STRAIGHT_ALPHA = 2  # a value of ExtraSamples
_DEFLATE = (8, 32946)  # values of Compression


class TiffFile(TiffImageFile):
    """Also opens pages whose pixel format Pillow lacks, such as masks and floating-point color."""

    has_pillow_decoder = True

    def _setup(self) -> None:
        # Pillow would apply an orientation from XMP, which viewers ignore.
        self.info.pop("xmp", None)
        self.tag_v2.pop(Tag.XMLPacket, None)
        self.has_pillow_decoder = True
        try:
            super()._setup()
        except SyntaxError as error:
            if str(error) != "unknown pixel mode":
                raise
            self.has_pillow_decoder, self._mode, self.tile = False, "RGB", []

    @property
    def is_auxiliary(self) -> bool:
        """Whether the current page is a preview or a transparency mask."""
        return bool(
            self.tag_v2.get(Tag.NewSubfileType, 0) & _PREVIEW_OR_MASK
            or self.tag_v2.get(Tag.PhotometricInterpretation) == _MASK
        )

    @property
    def needs_full_depth_decoder(self) -> bool:
        """Pillow keeps the high byte of 16-bit color, which is almost black for 12-bit data."""
        is_deep_color = (
            self.tag_v2.get(Tag.PhotometricInterpretation) == _RGB
            and set(self.tag_v2.get(Tag.BitsPerSample, ())) == {16}
            and self.tag_v2.get(Tag.ExtraSamples, ()) in ((), (_STRAIGHT_ALPHA,))
            and self.tag_v2.get(Tag.PlanarConfiguration, 1) == 1
        )
        return is_deep_color or not self.has_pillow_decoder


def decode_full_depth(image: TiffFile, data: bytes) -> NDArray[np.number]:
    """Return the current page upright, as gray, RGB or RGBA samples of their stored type."""
    pages: Sequence[NDArray[np.number]] = ()
    is_gray_or_rgb = image.tag_v2.get(Tag.PhotometricInterpretation) in (_GRAY, _RGB)
    # OpenCV reads separate planes as if they were interleaved.
    if is_gray_or_rgb and image.tag_v2.get(Tag.PlanarConfiguration, 1) == 1:
        page_range = image.tell(), image.tell() + 1
        _, pages = cv2.imdecodemulti(
            np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED, None, page_range
        )
    if not pages and image.has_pillow_decoder:
        raise make_damaged_error("the TIFF's pixel data cannot be decoded")
    if not pages:
        raise MediaError("unsupported_format", "the TIFF's pixel format is not supported")
    samples = pages[0]
    if samples.ndim == 3:
        samples[..., :3] = samples[..., 2::-1]  # BGR to RGB
    return samples


def check_pixel_data(image: TiffFile, data: bytes) -> None:
    """Raise `zlib.error` if a Deflate strip or tile fails its checksum, which libtiff skips.

    Only those with a zero run are verified, since verifying doubles the decode time.
    """
    tags = image.tag_v2
    if tags.get(Tag.Compression) not in _DEFLATE:
        return
    offsets = tags.get(Tag.StripOffsets) or tags.get(Tag.TileOffsets, ())
    sizes = tags.get(Tag.StripByteCounts) or tags.get(Tag.TileByteCounts, ())
    remaining_bytes = 32 * (image.width + 1024) * (image.height + 1024)  # bounds a zip bomb
    for offset, size in zip(offsets, sizes, strict=False):
        if data.find(bytes(512), offset, offset + size) < 0:
            continue
        inflater = zlib.decompressobj()
        for start in range(offset, offset + size, 2**14):
            remaining_bytes -= len(
                inflater.decompress(data[start : min(start + 2**14, offset + size)])
            )
            if inflater.eof or remaining_bytes < 0:
                break
        if not inflater.eof:
            raise make_damaged_error(f"the pixel data at byte {offset:,} is incomplete")
