"""Surroundings that must not change an image's verdict. Each shows the image unscaled."""

import numpy as np
from numpy.random import Generator

from clonespot.training.synthesis.augmentation import choose_option, sample_log_uniform
from clonespot.training.synthesis.compositing import (
    Color,
    create_canvas,
    fill_pixels,
    get_contrasting_color,
    make_rounded_mask,
    mark_category,
    paint_mask,
    place_sample,
    sample_color,
    sample_design_color,
)
from clonespot.training.synthesis.graphics import generate_icon
from clonespot.training.synthesis.ground_truth import SyntheticSample
from clonespot.training.synthesis.text import CaptionStyle, Font, generate_words


def embed_in_screenshot(
    sample: SyntheticSample, rng: Generator, height: int | None = None
) -> SyntheticSample:
    """Show `sample` in a feed or a chat of `height` rows, by default up to twice its own."""
    canvas, color, left, top = _create_page(sample, rng, height)
    width, height = canvas.size
    font = Font(width * rng.uniform(0.022, 0.045), rng)
    foreground, accent = get_contrasting_color(color), sample_color(rng)
    vocabulary = generate_words(int(rng.integers(6, 24)), rng)
    footer = font.render_line(generate_words(3, rng))
    icons = [_render_icon(font.height, rng) for _ in range(3)]
    avatar = make_rounded_mask((2 * font.size,) * 2, font.size * choose_option(rng, (0.3, 1)))
    is_chat, indent = rng.random() < 0.4, 3 * font.size
    y = int(rng.integers(font.size))
    while y < height:
        line_count = int(rng.integers(1, 4))
        if top <= y < top + sample.size[1] - 5 * font.height:
            y = top + sample.size[1] + font.size // 2
        lines = [
            font.render_line([choose_option(rng, vocabulary) for _ in range(rng.integers(2, 7))])
            for _ in range(line_count)
        ]
        text = _stack_lines(lines, width - 2 * indent, font.height)
        x = indent
        if is_chat:
            is_sent = rng.random() < 0.5
            x = width - text.shape[1] - font.size if is_sent else indent
            bubble_size = text.shape[1] + font.size, len(text) + font.size // 2
            bubble = make_rounded_mask(bubble_size, font.size)
            opacity = 0.6 if is_sent else 0.2
            paint_mask(canvas, bubble, x - font.size // 2, y - font.size // 4, accent, opacity)
        if x == indent:
            paint_mask(canvas, avatar, font.size // 3, y, choose_option(rng, (accent, foreground)))
        paint_mask(canvas, text, x, y, foreground)
        y += len(text) + font.size // 3
        paint_mask(canvas, footer, x, y, foreground, 0.55)
        if not is_chat:
            for index, icon in enumerate(icons):
                paint_mask(canvas, icon, width - (index + 1) * 2 * font.height, y, foreground, 0.7)
        y += font.height + font.size
    radius = font.size * choose_option(rng, (0, 0, 1))
    place_sample(canvas, sample, left, top, mask=make_rounded_mask(sample.size, radius))
    return canvas


def embed_in_page(
    sample: SyntheticSample, rng: Generator, height: int | None = None
) -> SyntheticSample:
    """Show `sample` in a page of `height` rows that is filled with repeated text."""
    canvas, color, left, top = _create_page(sample, rng, height)
    width, height = canvas.size
    font = Font(width * sample_log_uniform(rng, 0.018, 0.06), rng)
    vocabulary = generate_words(choose_option(rng, (4, 8, 20)), rng)
    word_count = int(width / font.size / 2.5 * rng.uniform(0.5, 1.2))
    template = [choose_option(rng, vocabulary) for _ in range(word_count)]
    variation = choose_option(rng, (0, 0.15, 0.15, 1))  # fraction of the words that differ by line
    line_pitch = round(font.height * rng.uniform(1, 1.8))
    lines = [
        font.render_line(
            [choose_option(rng, vocabulary) if rng.random() < variation else w for w in template]
        )
        for _ in range(0, height, line_pitch)
    ]
    text = _stack_lines(lines, width, line_pitch)
    if rng.random() < 0.6:  # otherwise the text touches the photo
        gap = int(rng.integers(2, 2 * font.height))
        text[max(0, top - gap) : top + sample.size[1] + gap] = 0
    paint_mask(canvas, text, int(rng.integers(2 * font.size)), 0, get_contrasting_color(color))
    place_sample(canvas, sample, left, top)
    return canvas


def add_padding(sample: SyntheticSample, rng: Generator) -> SyntheticSample:
    """Add a solid border, letterbox or pillarbox."""
    sides = choose_option(rng, ((1, 1), (1, 0), (0, 1)))
    padding = (np.multiply(sides, sample.size) * rng.uniform(0.03, 0.9 / sum(sides))).astype(int)
    width, height = np.add(sample.size, padding).tolist()
    canvas = create_canvas(fill_pixels((width, height), sample_design_color(rng)))
    left, top = (padding * choose_option(rng, (0.5, 0.5, rng.random()))).astype(int).tolist()
    place_sample(canvas, sample, left, top)
    return canvas


def add_caption_bars(sample: SyntheticSample, rng: Generator) -> SyntheticSample:
    """Add a bar of text above the image, below it, or both."""
    width, height = sample.size
    color = sample_design_color(rng)
    style = CaptionStyle(
        min(sample.size) * rng.uniform(0.04, 0.1), rng, get_contrasting_color(color)
    )
    bar_height = style.font.height * int(rng.integers(1, 4)) + 12
    has_top, has_bottom = choose_option(rng, ((1, 0), (0, 1), (1, 1)))
    top = has_top * bar_height
    canvas = create_canvas(fill_pixels((width, top + height + has_bottom * bar_height), color))
    for y in [0] * has_top + [top + height] * has_bottom:
        style.draw(canvas, (0, y + 6, width, bar_height - 12), rng)
    place_sample(canvas, sample, 0, top)
    return canvas


def stack_twice(sample: SyntheticSample, rng: Generator) -> SyntheticSample:
    """Show `sample` twice, as two panels, with or without a gutter."""
    width, height = sample.size
    gap = choose_option(rng, (0, int(rng.integers(1, 24))))
    border = choose_option(rng, (0, gap))
    step_x, step_y = (0, height + gap) if rng.random() < 0.65 else (width + gap, 0)
    size = width + step_x + 2 * border, height + step_y + 2 * border
    canvas = create_canvas(fill_pixels(size, sample_design_color(rng)))
    for index in range(2):
        place_sample(canvas, sample, border + index * step_x, border + index * step_y, "panel")
    return canvas


def _create_page(
    sample: SyntheticSample, rng: Generator, height: int | None
) -> tuple[SyntheticSample, Color, int, int]:
    """Return an empty page, its color, and the `left` and `top` of `sample` in it."""
    margin = choose_option(rng, (0, int(sample.size[0] * rng.uniform(0.01, 0.1))))
    size = sample.size[0] + 2 * margin, height or int(sample.size[1] * rng.uniform(1.4, 2))
    color = choose_option(rng, ((255, 255, 255), (22, 24, 28), sample_design_color(rng)))
    canvas = create_canvas(fill_pixels(size, color))
    mark_category(canvas, (0, 0, *size), "overlay")
    return canvas, color, margin, int(rng.integers(size[1] - sample.size[1] + 1))


def _stack_lines(lines: list[np.ndarray], max_width: int, line_pitch: int) -> np.ndarray:
    width = min(max_width, max(line.shape[1] for line in lines))
    text = np.zeros((line_pitch * len(lines), width), np.uint8)
    for index, line in enumerate(lines):
        top = index * line_pitch
        text[top : top + len(line), : line.shape[1]] = line[:, :width]
    return text


def _render_icon(size: int, rng: Generator) -> np.ndarray:
    return generate_icon(size, (255, 255, 255), rng)[..., 1].astype(np.uint8)
