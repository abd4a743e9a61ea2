"""Identify a file's format from its header, and check it against the limits."""

import io
import os
import re
from contextlib import suppress
from typing import IO

import pillow_heif
from PIL import Image, UnidentifiedImageError

from clonespot.media import limits
from clonespot.media.errors import MediaError, make_damaged_error, translate_decode_errors
from clonespot.media.formats import png
from clonespot.media.formats.tiff import TiffFile

FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "GIF", "BMP")
HEADER_BYTES = 1024
_TIFF_MAGIC = rb"II[*+]\0|MM\0[*+]"
_HEIF_MAGIC = rb"....ftyp(hei[cxms]|hev[cxms]|mif1|msf1)"
_IMAGE_MAGIC = (
    rb"\xff\xd8\xff|\x89PNG|RIFF....WEBP|....ftyp(avi[fs]|hei[cxms]|mif1)|GIF8|II[*+]\0|MM\0[*+]"
    rb"|BM....\0\0\0\0"
)
# The demuxer is always passed to FFmpeg, whose own format detection would follow a playlist.
_DEMUXER_MAGICS = {
    "mov": rb"....(ftyp(?!crx )|moov|mdat|wide|free|skip)",
    "matroska": rb"\x1a\x45\xdf\xa3",
    "avi": rb"RIFF....AVI ",
    "mpegts": rb"G(.{187}G){3}|....G(.{191}G){3}",  # a camcorder's packets have a 4-byte prefix
    "mpeg": rb"\0\0\x01\xba",
    "asf": rb"\x30\x26\xb2\x75\x8e\x66\xcf\x11",
    "flv": rb"FLV\x01",
}
_AUDIO_MAGIC = rb"ID3|\xff[\xe2-\xfb]|RIFF....WAVE|fLaC|FORM....AIF|#!AMR|OggS.{24}(Opus|\x01vorb)"
_PLAYLIST_MAGIC = (
    rb"(\xef\xbb\xbf)?(#EXTM3U|ffconcat|\[playlist]|v=0\s|(<\?xml.*?>\s*)?<(MPD|ASX|smil))"
)


def detect_demuxer(file: IO[bytes]) -> str | None:
    """Return FFmpeg's name for the file's container, or None if it is not a video."""
    header = _read_header(file, limits.MAX_BYTES)
    if _matches_magic(_IMAGE_MAGIC, header):
        return None
    return next(
        (name for name, magic in _DEMUXER_MAGICS.items() if _matches_magic(magic, header)), None
    )


def open_image(file: IO[bytes]) -> Image.Image:
    """Open an image or animation without decoding it. The format is detected from the content."""
    header = _read_header(file, limits.MAX_IMAGE_BYTES)
    with translate_decode_errors():
        image = _open_by_format(file, header)
        check_image_size(image)
        if isinstance(image, TiffFile) and image.is_auxiliary:
            raise MediaError("unsupported_format", "camera raw files are not supported")
    return image


def open_still(file: IO[bytes]) -> Image.Image:
    """Like `open_image`, but raises `not_a_still` unless the file has exactly one frame."""
    if not detect_demuxer(file):
        image = open_image(file)
        if not is_animation(image) and len(list_pages(image)) == 1:
            return image
    raise MediaError("not_a_still", "the file has several frames, but a single image is required")


def is_animation(image: Image.Image) -> bool:
    # The other images in an MPO or a HEIC are previews, gain maps or a stereo pair.
    with translate_decode_errors():
        return image.format not in ("MPO", "HEIF", "TIFF") and getattr(image, "is_animated", False)


def list_pages(image: Image.Image) -> list[int]:
    """Return the `seek` index of each page that a viewer displays."""
    pages = [image.tell()]
    if not isinstance(image, TiffFile):
        return pages
    with translate_decode_errors():
        for page in range(1, limits.MAX_STILLS + 1):
            try:
                image.seek(page)
            except EOFError:
                image.seek(0)
                return pages
            check_image_size(image)
            if not image.is_auxiliary:
                pages.append(page)
    raise MediaError("too_long", f"the TIFF has more than {limits.MAX_STILLS:,} pages")


def check_file_size(size: int, max_bytes: int = limits.MAX_BYTES) -> None:
    if size > max_bytes:
        raise MediaError("file_too_large", f"the file is larger than {max_bytes >> 20} MiB")


def check_image_size(image: Image.Image) -> None:
    if image.width * image.height > limits.MAX_PIXELS or max(image.size) > limits.MAX_SIDE:
        detail = f"the image has {image.width}x{image.height} pixels"
        raise MediaError("too_many_pixels", f"{detail}; {limits.PIXEL_LIMITS_TEXT}")


def read_contents(file: IO[bytes]) -> bytes:
    """Return all of `file`, and restore its position, on which an open image may depend."""
    position = file.tell()
    file.seek(0)
    data = file.read()
    file.seek(position)
    return data


def _read_header(file: IO[bytes], max_bytes: int) -> bytes:
    check_file_size(file.seek(0, os.SEEK_END), max_bytes)
    file.seek(0)
    if header := file.read(HEADER_BYTES):
        return header
    raise MediaError("empty_file", "the file is empty")


def _matches_magic(magic: bytes, header: bytes) -> bool:
    return bool(re.match(magic, header, re.DOTALL))


def _open_by_format(file: IO[bytes], header: bytes) -> Image.Image:
    file.seek(0)
    if _matches_magic(_TIFF_MAGIC, header):
        return TiffFile(file)
    with suppress(UnidentifiedImageError):
        return Image.open(file, formats=FORMATS)
    file.seek(0)
    if _matches_magic(_HEIF_MAGIC, header):
        return pillow_heif.HeifImageFile(file)
    if header.startswith(png.SIGNATURE):
        with suppress(UnidentifiedImageError):
            return Image.open(io.BytesIO(png.drop_corrupt_metadata(file.read())), formats=["PNG"])
    raise _explain_unidentified(header)


def _explain_unidentified(header: bytes) -> MediaError:
    if _matches_magic(_IMAGE_MAGIC, header):
        return make_damaged_error("its header cannot be read")
    if _matches_magic(_AUDIO_MAGIC, header):
        return MediaError("no_video", "the file has only audio, and no video")
    if _matches_magic(_PLAYLIST_MAGIC, header):
        message = "the file is a playlist, which references other files; send the video itself"
    else:
        message = (
            "the file is not a JPEG, PNG, WebP, AVIF, HEIC, GIF, TIFF or BMP image, "
            "nor an MP4, MOV, WebM, MKV, AVI, MTS, MPG, WMV or FLV video"
        )
    return MediaError("unsupported_format", message)
