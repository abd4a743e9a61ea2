"""Post-processing attacks that hide a forgery's artifacts: CoMoFoD's six types, and resizing."""

import io
from collections.abc import Callable
from functools import partial
from typing import IO

import cv2
import numpy as np
from PIL import Image

from clonespot.errors import UserError
from clonespot.media.decode import Pixels

_LEVELS = np.arange(256)


def _compress_jpeg(quality: float, pixels: Pixels) -> IO[bytes]:
    return _encode_image(pixels, "JPEG", quality=int(quality))


def _add_noise(std: float, pixels: Pixels) -> IO[bytes]:
    rng, noisy = np.random.default_rng(0), np.empty_like(pixels)
    for y, row in enumerate(pixels):  # a float64 copy of a camera photo would take a gigabyte
        noisy[y] = _to_uint8(row + rng.normal(0, std, row.shape))
    return _encode_image(noisy)


def _apply_box_blur(kernel_size: float, pixels: Pixels) -> IO[bytes]:
    return _encode_image(cv2.blur(pixels, (int(kernel_size), int(kernel_size))))


def _increase_brightness(percent: float, pixels: Pixels) -> IO[bytes]:
    return _apply_tone_curve(_LEVELS * (1 + percent / 100), pixels)


def _reduce_contrast(percent: float, pixels: Pixels) -> IO[bytes]:
    return _apply_tone_curve((_LEVELS - 127.5) * (1 - percent / 100) + 127.5, pixels)


def _quantize_colors(level_count: float, pixels: Pixels) -> IO[bytes]:
    step = 256 / level_count
    return _apply_tone_curve(_LEVELS // step * step + step // 2, pixels)


def _apply_tone_curve(output_levels: np.ndarray, pixels: Pixels) -> IO[bytes]:
    return _encode_image(cv2.LUT(pixels, _to_uint8(output_levels)))


def _resize_image(percent: float, pixels: Pixels) -> IO[bytes]:
    return _encode_image(_downscale_pixels(percent, pixels))


def _resize_and_recompress(pixels: Pixels) -> IO[bytes]:
    """Simulate a platform's processing of an upload."""
    return _compress_jpeg(75, _downscale_pixels(75, pixels))


def _downscale_pixels(percent: float, pixels: Pixels) -> Pixels:
    size = [max(1, round(length * percent / 100)) for length in pixels.shape[1::-1]]
    return np.asarray(cv2.resize(pixels, size, interpolation=cv2.INTER_AREA))


def _to_uint8(values: np.ndarray) -> Pixels:
    return values.round().clip(0, 255).astype(np.uint8)


def _encode_image(pixels: np.ndarray, image_format: str = "BMP", **options: int) -> IO[bytes]:
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, image_format, **options)
    return file


_ATTACK_TYPES = {
    "jpeg": (_compress_jpeg, range(100, 10, -10)),
    "noise": (_add_noise, (2, 6, 18, 24)),
    "blur": (_apply_box_blur, (3, 5, 7)),
    "brightness": (_increase_brightness, (5, 10, 25)),
    "contrast": (_reduce_contrast, (5, 10, 20)),
    "colours": (_quantize_colors, (128, 64, 32)),
    "resize": (_resize_image, (90, 75, 50)),
}
ATTACKS: dict[str, Callable[[Pixels], IO[bytes]]] = {
    f"{type_name}-{strength}": partial(apply_attack, strength)
    for type_name, (apply_attack, strengths) in _ATTACK_TYPES.items()
    for strength in strengths
} | {"laundered": _resize_and_recompress}


def resolve_attack_names(selectors: list[str]) -> list[str]:
    """Expand each selector: an attack's name (`jpeg-20`), a type (`jpeg`), or `all`."""
    selected = []
    for selector in selectors:
        names = [name for name in ATTACKS if selector in ("all", name, name.partition("-")[0])]
        if not names:
            raise UserError(f"unknown attack {selector!r}; choose from: all, {', '.join(ATTACKS)}")
        selected += names
    return list(dict.fromkeys(selected))
