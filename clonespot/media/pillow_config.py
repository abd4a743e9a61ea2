"""Pillow's process-wide settings. Only entry points apply them."""

import warnings

import pillow_heif
from PIL import Image, PngImagePlugin

from clonespot.media import limits


def configure_pillow() -> None:
    """Replace Pillow's default limits with those in `limits`. Call once in each process."""
    pillow_heif.register_heif_opener(thumbnails=False, depth_images=False, aux_images=False)
    Image.MAX_IMAGE_PIXELS = limits.MAX_PIXELS
    # Photoshop's edit history often exceeds Pillow's default of 1 MB.
    PngImagePlugin.MAX_TEXT_CHUNK = PngImagePlugin.MAX_TEXT_MEMORY
    # Pillow warns about corrupt metadata and large images; this package handles both.
    warnings.filterwarnings("ignore", module=r"PIL\.")
