"""Simulate the processing that cameras, editors and platforms apply to an image."""

from collections.abc import Sequence
from statistics import NormalDist

import av
import cv2
import numpy as np
from numpy.random import Generator
from PIL import Image

from clonespot.models.stages import Pixels

_NORMAL_QUANTILES = np.array([NormalDist().inv_cdf((i + 0.5) / 256) for i in range(256)], "f")
_RESAMPLING_FILTERS = (Image.Resampling.LANCZOS, Image.Resampling.BICUBIC, Image.Resampling.BOX)


def choose_option[T](rng: Generator, options: Sequence[T]) -> T:
    """Draw one of `options` uniformly. Unlike `rng.choice`, it keeps the option's type."""
    return options[int(rng.integers(len(options)))]


def sample_log_uniform(rng: Generator, low: float, high: float) -> float:
    """Draw a value between `low` and `high` whose logarithm is uniform."""
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def to_pixels(values: np.ndarray) -> Pixels:
    """Round and clip `values` to uint8."""
    return (values + 0.5).clip(0, 255).astype(np.uint8)


def generate_white_noise(shape: tuple[int, ...], rng: Generator) -> np.ndarray:
    """Return float32 unit Gaussian noise with 256 levels, faster than `rng.standard_normal`."""
    levels = np.frombuffer(rng.bytes(int(np.prod(shape))), np.uint8).reshape(shape[0], -1)
    return cv2.LUT(levels, _NORMAL_QUANTILES).reshape(shape)


def apply_gain(pixels: Pixels, gain: np.ndarray) -> Pixels:
    """Multiply `pixels` by the `(height, width)` plane `gain`."""
    gains = cv2.cvtColor(gain.astype(np.float32, copy=False), cv2.COLOR_GRAY2RGB)
    return np.asarray(cv2.multiply(pixels, gains, dtype=cv2.CV_8U))


def blend_pixels(background: Pixels, foreground: Pixels, alpha: np.ndarray) -> Pixels:
    """Composite `foreground` over `background` with the `(height, width)` opacity `alpha`."""
    alpha = alpha.astype(np.float32, copy=False)
    return np.asarray(cv2.blendLinear(background, foreground, 1 - alpha, alpha))


def blend_poisson(background: Pixels, foreground: Pixels, alpha: np.ndarray) -> Pixels:
    """Blend the gradients of `foreground` where `alpha` is set. A tiny region is alpha-blended."""
    inside = np.pad(255 * (alpha[1:-1, 1:-1] > 0.1).astype(np.uint8), 1)
    x, y, width, height = cv2.boundingRect(inside)
    if min(width, height) <= 8:
        return blend_pixels(background, foreground, alpha)
    center = x + width // 2, y + height // 2
    return np.asarray(cv2.seamlessClone(foreground, background, inside, center, cv2.NORMAL_CLONE))


def resize_pixels(pixels: Pixels, size: tuple[int, int]) -> Pixels:
    """Resize to `(width, height)`: by area when downscaling, else bicubically."""
    interpolation = cv2.INTER_AREA if size[0] < pixels.shape[1] else cv2.INTER_CUBIC
    return np.asarray(cv2.resize(pixels, size, interpolation=interpolation))


def resize_randomly(pixels: Pixels, factor: float, rng: Generator) -> Pixels:
    """Scale by `factor` with bicubic or, at random when downscaling, area interpolation."""
    height, width = pixels.shape[:2]
    size = max(1, round(width * factor)), max(1, round(height * factor))
    use_cubic = factor > 1 or rng.random() < 0.4
    return np.asarray(
        cv2.resize(pixels, size, interpolation=cv2.INTER_CUBIC if use_cubic else cv2.INTER_AREA)
    )


def compress_image(
    pixels: Pixels, quality: int, suffix: str = ".jpg", subsample: bool = True
) -> Pixels:
    """Round-trip through JPEG, or WebP if `suffix` is ".webp". `subsample` selects 4:2:0."""
    options = [cv2.IMWRITE_WEBP_QUALITY, quality]
    if suffix == ".jpg":
        sampling = 0x221111 if subsample else 0x111111
        options = [cv2.IMWRITE_JPEG_QUALITY, quality, cv2.IMWRITE_JPEG_SAMPLING_FACTOR, sampling]
    encoded = cv2.imencode(suffix, cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR), options)[1]
    return np.asarray(cv2.imdecode(encoded, cv2.IMREAD_COLOR_RGB))


def compress_as_video_frame(pixels: Pixels, quantizer: int) -> Pixels:
    """Round-trip through H.264, which smooths noise where JPEG leaves block artifacts."""
    height, width = pixels.shape[:2]
    padded = np.pad(pixels, ((0, height % 2), (0, width % 2), (0, 0)), "edge")
    encoder = av.CodecContext.create("libx264", "w")
    encoder.height, encoder.width = padded.shape[:2]
    encoder.pix_fmt, encoder.thread_count = "yuv420p", 1
    encoder.options = {"qp": str(quantizer), "preset": "veryfast"}
    frame = av.VideoFrame.from_ndarray(padded, "rgb24")
    (packet,) = encoder.encode(frame) + encoder.encode(None)
    decoder = av.CodecContext.create("h264", "r")
    decoder.thread_count = 1
    (frame,) = decoder.decode(packet) + decoder.decode(None)
    return np.ascontiguousarray(frame.to_ndarray(format="rgb24")[:height, :width], np.uint8)


def add_noise(pixels: Pixels, sigma: float, rng: Generator) -> Pixels:
    """Add Gaussian noise with standard deviation `sigma`, in luma or in each channel."""
    noise = generate_white_noise(pixels.shape if rng.random() < 0.5 else pixels.shape[:2], rng)
    if rng.random() < 0.5:  # demosaicing and denoising correlate neighboring pixels
        noise, sigma = cv2.GaussianBlur(noise, (3, 3), 0.6), 1.6 * sigma
    if noise.ndim == 2:
        noise = cv2.cvtColor(noise, cv2.COLOR_GRAY2RGB)
    return np.asarray(cv2.add(pixels, noise * np.float32(sigma), dtype=cv2.CV_8U))


def scale_saturation(pixels: Pixels, factor: float) -> Pixels:
    return np.asarray(cv2.transform(pixels, factor * np.eye(3) + (1 - factor) / 3))


def sharpen_randomly(pixels: Pixels, rng: Generator) -> Pixels:
    """Apply an unsharp mask of random radius and amount."""
    amount = rng.uniform(0.3, 1.2)
    blurred = cv2.GaussianBlur(pixels, (0, 0), rng.uniform(0.7, 1.5))
    return np.asarray(cv2.addWeighted(pixels, 1 + amount, blurred, -amount, 0))


def jitter_tone(pixels: Pixels, strength: float, rng: Generator) -> Pixels:
    """Perturb gamma, gain, brightness and color balance in proportion to `strength`."""
    levels = np.linspace(0, 1, 256)[:, None] ** np.exp(rng.normal(0, strength))
    gain = np.exp(rng.normal(0, strength) + rng.normal(0, strength / 5, 3))
    lookup_table = to_pixels(255 * (levels * gain + rng.normal(0, strength / 6)))
    return np.asarray(cv2.LUT(pixels, lookup_table[:, None]))


def apply_photo_filter(pixels: Pixels, rng: Generator) -> Pixels:
    """Apply a black-and-white, sepia or faded look. Its low contrast leaves few gray levels."""
    saturation = choose_option(rng, (0, 0, rng.uniform(0.3, 1)))
    contrast = choose_option(rng, (1, sample_log_uniform(rng, 0.2, 1)))
    tint = rng.uniform(50, 190) + rng.normal(0, 25) * np.array([1, 0, -1.2])
    mixing = contrast * (saturation * np.eye(3) + (1 - saturation) / 3)
    return np.asarray(cv2.transform(pixels, np.column_stack([mixing, (1 - contrast) * tint])))


def generate_smooth_noise(
    shape: tuple[int, ...], cell_size: float, channel_count: int, rng: Generator
) -> np.ndarray:
    """Return `(height, width, channel_count)` unit noise, correlated over `cell_size` pixels."""
    coarse_shape = (int(shape[0] / cell_size) + 2, int(shape[1] / cell_size) + 2, channel_count)
    field = cv2.resize(
        generate_white_noise(coarse_shape, rng),
        (shape[1], shape[0]),
        interpolation=cv2.INTER_CUBIC,
    )
    return field.reshape(*shape[:2], channel_count)


def simulate_camera(pixels: Pixels, rng: Generator) -> Pixels:
    """Apply a random camera pipeline: tone, saturation, noise, sharpening and JPEG."""
    if rng.random() < 0.5:
        pixels = jitter_tone(pixels, 0.2, rng)
    if rng.random() < 0.04:
        pixels = np.repeat(pixels[..., 1:2], 3, axis=2)
    if rng.random() < 0.1:  # high saturation, which chroma subsampling degrades most
        pixels = scale_saturation(pixels, rng.uniform(1.5, 4))
    if rng.random() < 0.5:
        pixels = add_noise(pixels, sample_log_uniform(rng, 0.4, 3), rng)
    if rng.random() < 0.22:
        pixels = sharpen_randomly(pixels, rng)
    if rng.random() < 0.45:
        pixels = compress_image(pixels, int(rng.integers(65, 99)), subsample=rng.random() < 0.7)
    return pixels


def resize_and_compress(pixels: Pixels, factor: float, quality: int, rng: Generator) -> Pixels:
    """Scale by `factor` with a random anti-aliasing filter, and round-trip through JPEG."""
    size = round(pixels.shape[1] * factor), round(pixels.shape[0] * factor)
    resized = Image.fromarray(pixels).resize(size, choose_option(rng, _RESAMPLING_FILTERS))
    return compress_image(np.asarray(resized), quality)


def reencode_for_platform(pixels: Pixels, rng: Generator) -> Pixels:
    """Re-encode as a marketplace or a social network does. Half of the outputs are smaller."""
    if rng.random() < 0.04:
        pixels = apply_photo_filter(pixels, rng)
    choice = rng.random()
    if choice < 0.5:
        return resize_and_compress(pixels, rng.uniform(0.6, 0.9), int(rng.integers(70, 89)), rng)
    if choice < 0.87:
        return compress_image(pixels, int(rng.integers(85, 96)), subsample=rng.random() < 0.8)
    return compress_image(pixels, int(rng.integers(80, 96)), ".webp") if choice < 0.91 else pixels


def simulate_upload(pixels: Pixels, rng: Generator) -> Pixels:
    """Apply random post-processing and re-encoding. The output size may differ."""
    if rng.random() < 0.06:
        pixels = apply_photo_filter(pixels, rng)
    choice = rng.random()
    if choice < 0.18:
        return pixels
    if choice < 0.27:
        return resize_and_compress(pixels, 0.75, 75, rng)
    if choice < 0.34:
        return add_noise(pixels, rng.uniform(5, 25), rng)
    if rng.random() < 0.35:
        pixels = resize_randomly(pixels, sample_log_uniform(rng, 0.55, 1.2), rng)
    if rng.random() < 0.07:
        pixels = np.asarray(cv2.GaussianBlur(pixels, (0, 0), rng.uniform(0.4, 1.6)))
    if rng.random() < 0.08:
        pixels = jitter_tone(pixels, 0.2, rng)
    if rng.random() < 0.08:
        pixels = add_noise(pixels, sample_log_uniform(rng, 1, 18), rng)
    if rng.random() < 0.02:
        pixels = pixels & np.uint8(256 - 2 ** rng.integers(1, 4))
    codec = rng.random()
    qualities = np.array([75, *rng.integers((70, 51, 20), (99, 70, 51))])  # 75: the usual default
    quality = int(rng.choice(qualities, p=[0.24, 0.53, 0.06, 0.17]))
    if codec < 0.04:
        return compress_image(pixels, quality, ".webp")
    if codec < 0.13:
        return compress_as_video_frame(pixels, int(rng.integers(18, 33)))
    return (
        compress_image(pixels, quality, subsample=rng.random() < 0.75) if codec < 0.85 else pixels
    )
