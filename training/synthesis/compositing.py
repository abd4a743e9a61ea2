"""Building blocks of layouts. Each keeps a sample's pixels and ground truth consistent."""

import cv2
import numpy as np
from numpy.random import Generator

from clonespot.models.stages import Category, Pixels
from clonespot.training.synthesis.augmentation import blend_pixels, resize_pixels
from clonespot.training.synthesis.ground_truth import (
    Box,
    Size,
    SyntheticSample,
    encode_category,
    make_grid,
)

Color = tuple[int, int, int]
Window = tuple[slice, slice]
BLACK, WHITE = (0, 0, 0), (255, 255, 255)
DRAWN_OFFSET = -10_000  # separates the origins of margins, frames and text from those of photos


def sample_color(rng: Generator) -> Color:
    red, green, blue = (rng.integers(256) + rng.normal(0, rng.choice([3, 70]), 3)).clip(0, 255)
    return int(red), int(green), int(blue)


def sample_design_color(rng: Generator) -> Color:
    """Return a color for a border or a background: mostly white or black."""
    choice = rng.random()
    return WHITE if choice < 0.45 else BLACK if choice < 0.7 else sample_color(rng)


def get_contrasting_color(background: Color) -> Color:
    return (20, 20, 22) if sum(background) > 360 else (238, 238, 240)


def allocate_origin(rng: Generator) -> complex:
    """Return a random origin outside any image, for content that is unrelated to the photo."""
    return complex(-int(rng.integers(20_000, 60_000)), int(rng.integers(-20_000, 20_000)))


def fill_pixels(size: Size, color: Color) -> Pixels:
    return np.tile(np.array(color, np.uint8), (size[0], 1))[None].repeat(size[1], 0)


def create_canvas(pixels: Pixels) -> SyntheticSample:
    """Return a sample with the background `pixels`, on which other samples can be placed."""
    canvas = SyntheticSample.from_pixels(pixels)
    canvas.offset[:] = DRAWN_OFFSET
    return canvas


def scale_sample(sample: SyntheticSample, factor: float) -> SyntheticSample:
    width, height = (max(1, round(side * factor)) for side in sample.size)
    return sample.with_pixels(resize_pixels(sample.pixels, (width, height)))


def limit_area(sample: SyntheticSample, max_pixels: float) -> SyntheticSample:
    """Downscale `sample` if it has more than `max_pixels` pixels."""
    return scale_sample(sample, min(1, (max_pixels / sample.layer.size) ** 0.5))


def extract_view(
    sample: SyntheticSample,
    box: Box,
    size: Size | None = None,
    *,
    flip_x: bool = False,
    flip_y: bool = False,
) -> SyntheticSample:
    """Return `box` of `sample`, resized to `size` and flipped. Every pixel keeps its origin."""
    left, top, box_width, box_height = box
    width, height = size or (box_width, box_height)
    pixels = resize_pixels(
        sample.pixels[top : top + box_height, left : left + box_width], (width, height)
    )
    xs = left + (np.arange(width) + 0.5) * box_width / width - 0.5
    ys = top + (np.arange(height) + 0.5) * box_height / height - 0.5
    if flip_x:
        pixels, xs = np.asarray(cv2.flip(pixels, 1)), xs[::-1]
    if flip_y:
        pixels, ys = np.asarray(cv2.flip(pixels, 0)), ys[::-1]
    view = sample.resample(pixels, xs, ys)
    view.offset[:] += make_grid(xs - np.arange(width), ys - np.arange(height))
    return view


def sample_crop_box(size: Size, aspect_size: Size, zoom: float, rng: Generator) -> Box:
    """Return a random box in an image of `size`, shaped like `aspect_size`.

    At `zoom` 1 it is the largest box that fits.
    """
    scale = min(size[0] / aspect_size[0], size[1] / aspect_size[1]) / zoom
    width, height = (max(1, int(side * scale)) for side in aspect_size)
    left, top = rng.integers((size[0] - width + 1, size[1] - height + 1))
    return int(left), int(top), width, height


def clip_box(size: Size, box: Box) -> tuple[Window, Window]:
    """Return the part of `box` inside an image of `size`, in image and in box coordinates."""
    left, top, width, height = box
    x0, y0 = max(left, 0), max(top, 0)
    x1, y1 = max(x0, min(left + width, size[0])), max(y0, min(top + height, size[1]))
    return np.s_[y0:y1, x0:x1], np.s_[y0 - top : y1 - top, x0 - left : x1 - left]


def place_sample(
    canvas: SyntheticSample,
    sample: SyntheticSample,
    left: int,
    top: int,
    category: Category | None = None,
    mask: np.ndarray | None = None,
) -> None:
    """Composite `sample` onto `canvas` in place, as a new instance of `category` if it is given.

    `mask` is its uint8 opacity. Every pixel keeps its origin.
    """
    window, visible = clip_box(canvas.size, (left, top, *sample.size))
    pixels, instance = sample.pixels[visible], sample.instance[visible]
    if not pixels.size:
        return
    is_opaque: np.ndarray | bool = True
    if mask is not None:
        pixels = blend_pixels(canvas.pixels[window], pixels, mask[visible] / np.float32(255))
        is_opaque = mask[visible] > 127
    canvas.pixels[window] = pixels
    if category:
        canvas.instance_categories.append(category)
    shifted = instance + np.uint16(len(canvas.instance_categories))
    canvas.instance_categories.extend(sample.instance_categories)
    for plane, values in (
        (canvas.layer, sample.layer[visible]),
        (canvas.offset, sample.offset[visible] - complex(left, top)),
        (canvas.instance, shifted if category else shifted * (instance > 0)),
        (canvas.category, sample.category[visible]),
    ):
        np.copyto(plane[window], values, where=is_opaque)


def paint_mask(
    canvas: SyntheticSample,
    mask: np.ndarray,
    left: int,
    top: int,
    color: Color,
    opacity: float = 1,
) -> None:
    """Paint `color` through the uint8 `mask` in place. Opaque paint erases the ground truth."""
    window, visible = clip_box(canvas.size, (left, top, mask.shape[1], mask.shape[0]))
    alpha = mask[visible] * np.float32(opacity / 255)
    if not alpha.size:
        return
    paint = fill_pixels((alpha.shape[1], alpha.shape[0]), color)
    canvas.pixels[window] = blend_pixels(canvas.pixels[window], paint, alpha)
    is_opaque = alpha > 0.8
    canvas.layer[window][is_opaque] = canvas.instance[window][is_opaque] = 0
    canvas.offset[window][is_opaque] = DRAWN_OFFSET


def paint_shadow(
    canvas: SyntheticSample, mask: np.ndarray, left: int, top: int, rng: Generator
) -> None:
    """Paint a drop shadow for the shape `mask`, which is then placed at `(left, top)`."""
    radius = int(rng.integers(2, 10))
    shadow = cv2.blur(cv2.blur(np.pad(mask, 2 * radius), (radius, radius)), (2 * radius,) * 2)
    shift_x, shift_y = (int(shift) - 2 * radius for shift in rng.integers(0, radius + 1, 2))
    paint_mask(canvas, shadow, left + shift_x, top + shift_y, BLACK, rng.uniform(0.25, 0.75))


def mark_category(canvas: SyntheticSample, box: Box, category: Category) -> None:
    canvas.category[clip_box(canvas.size, box)[0]] = encode_category(category)


def make_rounded_mask(size: Size, radius: float) -> np.ndarray:
    """Return the anti-aliased uint8 mask of a rectangle with corners of `radius` pixels."""
    radius = max(0.5, min(radius, min(size) / 2))
    x, y = (
        (abs(np.arange(side, dtype=np.float32) - (side - 1) / 2) - side / 2 + radius).clip(0)
        for side in size
    )
    coverage = radius + 0.5 - np.sqrt(x**2 + y[:, None] ** 2)
    return np.asarray(255 * coverage.clip(0, 1), np.uint8)


def select_free_position(forged_mask: np.ndarray, candidates: np.ndarray, size: Size) -> Size:
    """Return the first `(left, top)` in `candidates` whose box covers least of `forged_mask`."""
    image_size = forged_mask.shape[1], forged_mask.shape[0]
    left, top = min(
        candidates.tolist(),
        key=lambda corner: np.count_nonzero(
            forged_mask[clip_box(image_size, (corner[0], corner[1], *size))[0]]
        ),
    )
    return left, top
