"""Graphics repeated over a photo: stickers, logos, watermarks and meme text."""

import cv2
import numpy as np
from numpy.random import Generator

from clonespot.models.ops.geometry import project_points
from clonespot.models.stages import Pixels
from clonespot.training.synthesis.augmentation import (
    apply_gain,
    blend_pixels,
    choose_option,
    resize_pixels,
    sample_log_uniform,
)
from clonespot.training.synthesis.compositing import (
    BLACK,
    WHITE,
    Color,
    allocate_origin,
    clip_box,
    fill_pixels,
    get_contrasting_color,
    make_rounded_mask,
    paint_mask,
    paint_shadow,
    place_sample,
    sample_color,
    select_free_position,
)
from clonespot.training.synthesis.graphics import generate_icon
from clonespot.training.synthesis.ground_truth import SyntheticSample, encode_category, make_grid
from clonespot.training.synthesis.regions import generate_outline, to_vertices
from clonespot.training.synthesis.text import CaptionStyle, Font, dilate_mask, generate_words

ARTWORK_SIZE = 160
Artwork = tuple[Pixels, np.ndarray]  # colors and uint8 opacity, both ARTWORK_SIZE square


def add_stickers(sample: SyntheticSample, rng: Generator) -> SyntheticSample:
    """Add 2 to 9 instances of one or two stickers, scattered or in a row."""
    canvas = sample.copy()
    occupied = np.logical_or(*sample.compute_masks())
    max_covered_area = 0.08 * np.count_nonzero(occupied)  # a forgery must stay detectable
    for _ in range(choose_option(rng, (1, 1, 2))):
        artwork, origin = generate_artwork(rng), allocate_origin(rng)
        base_side = min(sample.size) * sample_log_uniform(rng, 0.1, 0.45)
        scale_sigma = choose_option(rng, (0, 0, 0.1, 0.3))
        angle_sigma = choose_option(rng, (0, 0, 12, 60))
        is_row, has_shadow = rng.random() < 0.2, rng.random() < 0.2
        row_start = rng.uniform(0, (0.3, 0.8)) * sample.size
        for index in range(choose_option(rng, (2, 2, 3, 3, 4, 5, 6, 9))):
            side = base_side * np.exp(rng.normal(0, scale_sigma))
            angle = rng.normal(0, angle_sigma)
            sticker, mask = transform_artwork(artwork, side, angle, base_side, origin)
            candidates = rng.uniform(-0.03, 1.03, (8, 2)) * np.subtract(sample.size, side)
            if is_row:
                candidates[0] = row_start + (index * base_side * 1.05, 0)
            left, top = select_free_position(occupied, candidates.astype(int), sticker.size)
            window, _ = clip_box(sample.size, (left, top, *sticker.size))
            if np.count_nonzero(occupied[window]) > max_covered_area:
                continue
            if has_shadow:
                paint_shadow(canvas, mask, left, top, rng)
            place_sample(canvas, sticker, left, top, "overlay", mask)
    return canvas


def add_watermark(
    sample: SyntheticSample, rng: Generator, gap_range: tuple[float, float] = (0.7, 5)
) -> SyntheticSample:
    """Tile translucent text or a logo over the image. `gap_range` is in font sizes."""
    canvas = sample.copy()
    font = Font(min(sample.size) * sample_log_uniform(rng, 0.03, 0.12), rng)
    mark = font.render_line(generate_words(int(rng.integers(1, 3)), rng))
    if rng.random() < 0.4:
        logo = generate_icon(round(font.height * rng.uniform(1, 2.5)), WHITE, rng)
        logo_mask = logo[..., 1].astype(np.uint8)
        padded = np.pad(mark, ((0, len(logo_mask) - len(mark)), (4, 0)))
        mark = np.hstack([logo_mask, np.roll(padded, (len(padded) - len(mark)) // 2, 0)])
    if rng.random() < 0.15:
        mark = cv2.subtract(dilate_mask(mark, 1 + font.size // 30), mark)
    gap_x, gap_y = (int(font.size * sample_log_uniform(rng, *gap_range)) for _ in range(2))
    tile = np.pad(mark, ((0, gap_y), (0, gap_x)))
    if rng.random() < 0.2:
        tile[-1 - gap_y // 2] = 200  # ruled lines, as in stock previews
    stagger = choose_option(rng, (0, tile.shape[1] // 2))
    tile = np.vstack([tile, np.roll(tile, stagger, 1)])
    angle = choose_option(rng, (0, 30, 45, -30, rng.uniform(-60, 60)))
    transform = cv2.getRotationMatrix2D((0, 0), angle, 1)
    transform[:, 2] = rng.integers(0, 200, 2)
    mask = cv2.warpAffine(tile, transform, sample.size, borderMode=cv2.BORDER_WRAP)
    opacity = rng.uniform(0.15, 0.7)
    if rng.random() < 0.3:
        paint_mask(canvas, mask, 1, 1, BLACK, opacity / 2)
    color = choose_option(rng, (WHITE, WHITE, WHITE, BLACK, (128, 128, 128), sample_color(rng)))
    paint_mask(canvas, mask, 0, 0, color, opacity)
    is_marked = cv2.dilate(mask, np.ones((font.size | 1,) * 2)) > 40
    canvas.category[is_marked] = encode_category("overlay")
    return canvas


def add_meme_text(sample: SyntheticSample, rng: Generator) -> SyntheticSample:
    """Add large outlined captions, with repeated words, at the top, the bottom or both."""
    canvas = sample.copy()
    width, height = sample.size
    style = CaptionStyle(min(sample.size) * rng.uniform(0.06, 0.15), rng)
    text_height = style.font.height * choose_option(rng, (1, 1, 2))
    top, bottom = height // 50, height - text_height - height // 50
    for y in choose_option(rng, ((top, bottom), (top, bottom), (top,), (bottom,))):
        style.draw(canvas, (0, y, width, text_height), rng)
    return canvas


def generate_artwork(rng: Generator) -> Artwork:
    """Return an emoji, a symbol, an icon or a text badge, sometimes with a die-cut outline."""
    draw = choose_option(rng, (_draw_emoji, _draw_emoji, _draw_symbol, _draw_icon, _draw_badge))
    pixels, mask = draw(rng)
    if rng.random() < 0.6:
        rows, columns = np.ogrid[:ARTWORK_SIZE, :ARTWORK_SIZE]
        distance = np.hypot(columns - rng.uniform(50, 90), rows - rng.uniform(30, 70))
        pixels = apply_gain(pixels, 1.1 - rng.uniform(0.1, 0.5) * (distance / 110) ** 2)
    if rng.random() < 0.4:
        outline_color = choose_option(rng, (WHITE, WHITE, BLACK, sample_color(rng)))
        outline = fill_pixels((ARTWORK_SIZE, ARTWORK_SIZE), outline_color)
        pixels = blend_pixels(outline, pixels, mask / np.float32(255))
        mask = dilate_mask(mask, int(rng.integers(2, 9)))
    return pixels, mask


def transform_artwork(
    artwork: Artwork, side: float, angle: float, base_side: float, origin: complex
) -> tuple[SyntheticSample, np.ndarray]:
    """Return `artwork` at `side` pixels and `angle` degrees, and its opacity.

    Its origins start at `origin`, in the pixels of an instance of `base_side`.
    """
    side = max(8, round(side))
    output_side = round(side * (1.25 if angle else 1))
    transform = np.asarray(cv2.getRotationMatrix2D((side / 2, side / 2), angle, 1), float)
    transform[:, 2] += (output_side - side) / 2
    pixels, mask = (
        np.asarray(
            cv2.warpAffine(resize_pixels(plane, (side, side)), transform, (output_side,) * 2),
            np.uint8,
        )
        for plane in artwork
    )
    sticker = SyntheticSample.from_pixels(pixels, "overlay")
    grid = make_grid(np.arange(output_side), np.arange(output_side))
    local = project_points(np.linalg.inv(np.vstack([transform, (0, 0, 1)])), grid)
    sticker.offset[:] = origin + (local + 0.5 + 0.5j) * (base_side / side) - grid
    return sticker, mask


def _create_artwork(color: Color) -> Artwork:
    size = ARTWORK_SIZE, ARTWORK_SIZE
    return fill_pixels(size, color), np.zeros(size, np.uint8)


def _draw_emoji(rng: Generator) -> Artwork:
    pixels, mask = _create_artwork((255, 204, 60) if rng.random() < 0.6 else sample_color(rng))
    cv2.circle(mask, (80, 80), 70, (255,), -1, cv2.LINE_AA)
    dark = choose_option(rng, ((90, 50, 10), BLACK))
    if rng.random() < 0.5:
        cv2.circle(pixels, (80, 80), 69, dark if rng.random() < 0.5 else (220, 140, 20), 5)
    eye_x, eye_y, eye_width, eye_height = rng.integers((20, 52, 5, 5), (32, 70, 16, 17)).tolist()
    eye_color = choose_option(rng, (dark, dark, WHITE, (220, 30, 40)))
    has_brows, has_tears = rng.random(2) < 0.3
    for sign in (-1, 1):
        x = 80 + sign * eye_x
        cv2.ellipse(pixels, (x, eye_y), (eye_width, eye_height), 0, 0, 360, eye_color, -1)
        cv2.circle(pixels, (x + 1, eye_y), 4, dark, -1, cv2.LINE_AA)
        if has_brows:
            cv2.ellipse(pixels, (x, eye_y - 15), (15, 8), sign * 20, 200, 340, dark, 4)
        if has_tears:
            cv2.ellipse(
                pixels, (x + sign * 20, 92), (9, 17), -sign * 25, 0, 360, (80, 170, 240), -1
            )
    mouth_width, mouth_height = rng.integers((14, 8), (44, 34)).tolist()
    start, end, y = choose_option(rng, ((0, 180, 96), (0, 180, 96), (180, 360, 124), (0, 360, 108)))
    thickness = choose_option(rng, (-1, -1, 6))
    cv2.ellipse(pixels, (80, y), (mouth_width, mouth_height), 0, start, end, dark, thickness)
    if thickness < 0 and start == 0:
        cv2.rectangle(pixels, (86 - mouth_width, y + 2), (74 + mouth_width, y + 8), WHITE, -1)
    return pixels, mask


def _draw_symbol(rng: Generator) -> Artwork:
    """Return a heart, a star, a flower or a blob, with nested copies of its outline."""
    angles = np.linspace(0, 2 * np.pi, 120, endpoint=False)
    point_count = int(rng.integers(4, 13))
    heart_y = np.array([13, -5, -2, -1]) @ np.cos(np.arange(1, 5)[:, None] * angles)
    star_index = np.arange(2 * point_count)
    star_radii = np.where(star_index % 2, rng.uniform(0.35, 0.8), 1)
    outline = choose_option(
        rng,
        (
            np.sin(angles) ** 3 - 1j * (heart_y + 2) / 16,
            -1j * star_radii * np.exp(1j * np.pi * star_index / point_count),
            (0.75 + 0.25 * np.cos(point_count * angles)) * np.exp(1j * angles),
            generate_outline(rng),
        ),
    )
    outline = 70 * outline / abs(outline).max()
    pixels, mask = _create_artwork(choose_option(rng, ((225, 30, 50), sample_color(rng))))
    cv2.fillPoly(mask, [to_vertices(outline + 80 + 80j)], (255,), cv2.LINE_AA)
    for scale in sorted(rng.uniform(0.2, 0.9, rng.integers(3)), reverse=True):
        cv2.fillPoly(pixels, [to_vertices(scale * outline + 80 + 80j)], sample_color(rng))
    if rng.random() < 0.5:
        cv2.ellipse(pixels, (56, 54), (13, 6), -40, 0, 360, WHITE, -1, cv2.LINE_AA)
    return pixels, mask


def _draw_icon(rng: Generator) -> Artwork:
    icon = np.pad(
        generate_icon(ARTWORK_SIZE - 20, sample_color(rng), rng), ((10, 10),) * 2 + ((0, 0),)
    )
    colors = 255 * icon[..., :3] / icon[..., 3:].clip(1)
    return colors.clip(0, 255).astype(np.uint8), icon[..., 3].astype(np.uint8)


def _draw_badge(rng: Generator) -> Artwork:
    color = sample_color(rng)
    pixels, mask = _create_artwork(color)
    half_height = int(rng.integers(24, 70))
    rows = slice(80 - half_height, 80 + half_height)
    mask[rows, 10:150] = make_rounded_mask((140, 2 * half_height), rng.uniform(0, 70))
    words = generate_words(1, rng, uppercase=rng.random() < 0.7)
    lettering = np.zeros_like(mask)
    lettering[56:104, 22:142] = resize_pixels(
        Font(36, rng, bold=True).render_line(words), (120, 48)
    )
    if rng.random() < 0.25:
        return pixels, dilate_mask(lettering, 1)
    foreground = fill_pixels((ARTWORK_SIZE, ARTWORK_SIZE), get_contrasting_color(color))
    return blend_pixels(pixels, foreground, lettering / np.float32(255)), mask
