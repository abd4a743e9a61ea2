"""Errors for files that cannot be analyzed."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager

from PIL import Image

from clonespot.media.limits import PIXEL_LIMITS_TEXT


class MediaError(Exception):
    """The file cannot be analyzed. `code` is stable; `message` is shown to the user."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(code, message)
        self.code = code
        self.message = message

    def __str__(self) -> str:
        return self.message


def make_damaged_error(detail: object) -> MediaError:
    text = "".join(filter(str.isprintable, str(detail)))[:200]
    return MediaError("damaged_file", f"the file is truncated or damaged: {text}")


@contextmanager
def translate_decode_errors() -> Iterator[None]:
    """Convert decoder exceptions, of any type, to `MediaError`. Memory and I/O errors propagate."""
    try:
        yield
    except (MediaError, MemoryError):
        raise
    except Image.DecompressionBombError:
        message = f"the image is too large: {PIXEL_LIMITS_TEXT}"
        raise MediaError("too_many_pixels", message) from None
    except Exception as error:
        # FFmpeg also reports corrupt data as EIO, but with a subclass of OSError.
        if type(error) is OSError and error.errno in (errno.EIO, errno.ESTALE):
            raise
        raise make_damaged_error(getattr(error, "strerror", None) or error) from error
