"""Find damage that Pillow's decoders do not report."""

import io
from itertools import islice

from PIL import Image, ImageChops, ImageSequence

from clonespot.media.errors import MediaError, make_damaged_error, translate_decode_errors
from clonespot.media.formats import png, tiff, zero_fill
from clonespot.media.probe import open_image

MAX_WEBP_PROBES = 4  # each one decodes the file again
ZERO_FILL_DETAIL = "part of the pixel data is filled with zeros"

type Box = tuple[int, int, int, int]
"""Left, top, right and bottom, in stored pixels."""


def find_lost_box(image: Image.Image, data: bytes) -> Box | None:
    """Return the part of `image`, opened from `data`, that was decoded from zero-filled bytes.

    Raises if the pixel data is damaged and the affected part is unknown. For an animation, the box
    is that of the first affected frame.
    """
    if image.format == "PNG":
        png.check_pixel_data(data)
    elif isinstance(image, tiff.TiffFile):
        tiff.check_pixel_data(image, data)
    elif image.format in ("WEBP", "AVIF", "HEIF"):
        metadata = b"".join(image.info.get(key) or b"" for key in ("exif", "icc_profile"))
        replaced = zero_fill.replace_zero_runs(data, metadata)
        if replaced and (image.format != "WEBP" or _has_unread_webp_data(data)):
            try:
                return _find_changed_box(data, replaced)
            except MediaError as error:
                raise make_damaged_error(ZERO_FILL_DETAIL) from error
    return None


def _has_unread_webp_data(data: bytes) -> bool:
    for probe in islice(zero_fill.list_webp_probes(data), MAX_WEBP_PROBES):
        try:
            if not _find_changed_box(data, probe):
                return True
        except MediaError:  # the decoder read the inverted bytes
            continue
    return False


def _find_changed_box(data: bytes, modified: bytes) -> Box | None:
    """Return the bounding box of the differences in the first frame that has any."""
    with translate_decode_errors():
        pair = [open_image(io.BytesIO(content)) for content in (data, modified)]
        # Only the primary image of a HEIC is displayed.
        frames = [
            [image] if image.format == "HEIF" else ImageSequence.Iterator(image) for image in pair
        ]
        for frame, modified_frame in zip(*frames, strict=True):
            difference = ImageChops.difference(
                frame.convert("RGBA"), modified_frame.convert("RGBA")
            )
            if box := difference.getbbox(alpha_only=False):
                return box
    return None
