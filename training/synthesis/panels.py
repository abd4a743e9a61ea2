"""Layouts that show a whole image more than once: panels and mirror effects."""

from collections.abc import Sequence

import cv2
import numpy as np
from numpy.random import Generator

from clonespot.models.stages import Pixels
from clonespot.training.synthesis import augmentation
from clonespot.training.synthesis.augmentation import choose_option, sample_log_uniform
from clonespot.training.synthesis.compositing import (
    allocate_origin,
    create_canvas,
    extract_view,
    fill_pixels,
    get_contrasting_color,
    limit_area,
    make_rounded_mask,
    paint_mask,
    place_sample,
    sample_color,
    sample_crop_box,
    sample_design_color,
)
from clonespot.training.synthesis.graphics import generate_gradient
from clonespot.training.synthesis.ground_truth import Size, SyntheticSample
from clonespot.training.synthesis.text import CaptionStyle

# (column_count, row_count)
_GRIDS = ((2, 1),) * 6 + ((1, 2),) * 5 + ((2, 2),) * 3 + ((3, 1), (1, 3), (3, 2), (2, 3))


def arrange_panels(
    sample: SyntheticSample,
    rng: Generator,
    *,
    original: SyntheticSample | None = None,
    other_photos: Sequence[Pixels] = (),
    max_pixels: float = np.inf,
) -> SyntheticSample:
    """Return a before-and-after pair, a meme or a collage that shows `sample` repeatedly.

    One panel shows all of `sample`. The others show `original`, its version before a forgery, if
    that is given. A collage may include `other_photos`. `max_pixels` bounds the panels' total area.
    """
    column_count, row_count = choose_option(rng, _GRIDS)
    panel_count = column_count * row_count
    sample = limit_area(sample, max_pixels / panel_count)
    repeated = limit_area(original, max_pixels / panel_count) if original else sample
    panels = [sample, *_generate_variants(repeated, panel_count - 1, rng)]
    for index, photo in zip(range(2, panel_count), other_photos, strict=False):
        other = SyntheticSample.from_pixels(photo)
        other.offset[:] = allocate_origin(rng)
        panels[index] = extract_view(
            other, sample_crop_box(other.size, sample.size, 1, rng), sample.size
        )
    if rng.random() < 0.4:
        panels = [panels[index] for index in rng.permutation(panel_count)]

    width, height = sample.size
    gutter = 0 if rng.random() < 0.25 else round(sample_log_uniform(rng, 0.003, 0.12) * width)
    border = choose_option(rng, (0, 0, gutter, round(rng.uniform(0, 0.08) * width)))
    color = sample_design_color(rng)
    caption_position = choose_option(rng, ("none", "none", "inside", "inside", "above", "beside"))
    caption_size = min(width, height) * rng.uniform(0.05, 0.13)
    caption_color = None if caption_position == "inside" else get_contrasting_color(color)
    style = CaptionStyle(caption_size, rng, caption_color)
    line_height = style.font.height
    bar_height = line_height + 4 if caption_position == "above" else 0
    side_width = width * 2 // 3 if caption_position == "beside" and column_count == 1 else 0
    step_x, step_y = width + side_width + gutter, height + bar_height + gutter
    size = column_count * step_x - gutter + 2 * border, row_count * step_y - gutter + 2 * border
    canvas = create_canvas(_generate_backdrop(size, color, other_photos, rng))
    mask = make_rounded_mask(sample.size, rng.uniform(0, 0.1) * width)
    is_rounded = gutter > 0 and rng.random() < 0.2
    caption_y = choose_option(rng, (4, height - line_height - 4))
    for index, panel in enumerate(panels):
        left = border + index % column_count * step_x
        top = border + index // column_count * step_y + bar_height
        place_sample(canvas, panel, left, top, "panel", mask if is_rounded else None)
        if caption_position == "inside":
            style.draw(canvas, (left, top + caption_y, width, line_height), rng)
        elif bar_height:
            style.draw(canvas, (left, top - bar_height + 2, width, line_height), rng)
        elif side_width:
            style.draw(canvas, (left + width, top + height // 4, side_width, height // 2), rng)
    return canvas


def apply_mirror_effect(sample: SyntheticSample, rng: Generator) -> SyntheticSample:
    """Extend `sample` by its reflection: sideways, vertically, four-way, or as if in water."""
    style = choose_option(rng, ("x", "x", "x", "x", "y", "xy", "xy", "water", "water"))
    width, height = sample.size
    # A partial reflection puts the axis off center.
    extent = 1 if rng.random() < (0.3 if style == "water" else 0.7) else rng.uniform(0.3, 1)
    extra_x = round(width * extent) if "x" in style else 0
    extra_y = round(height * extent) if style != "x" else 0
    left = extra_x * int(rng.integers(2))
    top = 0 if style == "water" else extra_y * int(rng.integers(2))
    canvas = create_canvas(np.zeros((height + extra_y, width + extra_x, 3), np.uint8))
    for flip_x in (False, True)[: 1 + bool(extra_x)]:
        for flip_y in (False, True)[: 1 + bool(extra_y)]:
            view = extract_view(sample, (0, 0, width, height), flip_x=flip_x, flip_y=flip_y)
            if flip_y and style == "water":
                view = view.with_pixels(_simulate_water(view.pixels, rng))
            view_left = left + flip_x * (-width if left else width)
            view_top = top + flip_y * (-height if top else height)
            place_sample(canvas, view, view_left, view_top, "mirror_effect")
    return canvas


def _generate_variants(
    sample: SyntheticSample, count: int, rng: Generator
) -> list[SyntheticSample]:
    """Return `count` panels of the size of `sample`: identical, edited, reframed or zoomed."""
    style = choose_option(rng, ("identical", "edited", "edited", "reframed", "zoomed"))
    width, height = sample.size
    focus_x, focus_y = rng.uniform(0.15, 0.85, 2)
    max_zoom = rng.uniform(1.3, 3.5)
    variants = []
    for index in range(count):
        variant = sample
        if style == "zoomed":
            zoom = max_zoom ** ((index + 1) / count)
            box_width, box_height = int(width / zoom), int(height / zoom)
            left, top = int(focus_x * (width - box_width)), int(focus_y * (height - box_height))
            variant = extract_view(sample, (left, top, box_width, box_height), sample.size)
        elif style == "reframed":
            box = sample_crop_box(sample.size, sample.size, rng.uniform(1, 1.3), rng)
            variant = extract_view(sample, box, sample.size, flip_x=rng.random() < 0.1)
        if style == "edited" or rng.random() < 0.2:
            variant = _edit_panel(variant, rng)
        variants.append(variant)
    return variants


def _edit_panel(sample: SyntheticSample, rng: Generator) -> SyntheticSample:
    """Apply a filter, and sometimes paint over a part, as in a before-and-after pair."""
    pixels = augmentation.jitter_tone(sample.pixels, sample_log_uniform(rng, 0.05, 0.4), rng)
    choice = rng.random()
    if choice < 0.4:
        pixels = augmentation.scale_saturation(pixels, choose_option(rng, (0, 0.5, 1.4, 2)))
    elif choice < 0.55:
        pixels = np.asarray(cv2.GaussianBlur(pixels, (0, 0), rng.uniform(0.6, 2)))
    elif choice < 0.7:
        pixels = augmentation.sharpen_randomly(pixels, rng)
    elif choice < 0.8:
        pixels = augmentation.add_noise(pixels, rng.uniform(3, 12), rng)
    edited = sample.with_pixels(pixels)
    if rng.random() < 0.3:
        edited = edited.copy()
        for _ in range(rng.integers(1, 4)):
            left, top, width, height = sample_crop_box(sample.size, (1, 1), rng.uniform(3, 8), rng)
            mask = make_rounded_mask((width, height), rng.uniform(0, width))
            paint_mask(edited, mask, left, top, sample_color(rng), rng.uniform(0.3, 1))
    return edited


def _generate_backdrop(
    size: Size, color: tuple[int, int, int], photos: Sequence[Pixels], rng: Generator
) -> Pixels:
    choice = rng.random()
    if choice < 0.1:
        return generate_gradient(*size, rng)
    if choice < 0.3 and photos:
        return augmentation.resize_pixels(photos[-1][::4, ::4], size)
    return fill_pixels(size, color)


def _simulate_water(pixels: Pixels, rng: Generator) -> Pixels:
    """Ripple, blur and darken a reflection. The ripples stay within `MATCH_TOLERANCE`."""
    height, width = pixels.shape[:2]
    rows = np.arange(height, dtype=np.float32)
    ripple = rng.uniform(0, 2.5) * np.sin(rng.uniform(3, 12) * np.sqrt(rows))
    map_x = np.arange(width, dtype=np.float32) + ripple[:, None]
    map_y = rows[:, None].repeat(width, 1)
    rippled = cv2.remap(pixels, map_x, map_y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REFLECT)
    blurred = cv2.blur(rippled, (choose_option(rng, (1, 3)), choose_option(rng, (1, 3, 5))))
    fade = rng.uniform(0.05, 0.4) + rng.uniform(0, 0.5) * map_y / height
    water = fill_pixels((width, height), choose_option(rng, ((0, 0, 0), (20, 60, 95), (255,) * 3)))
    return augmentation.blend_pixels(np.asarray(blurred), water, fade)
