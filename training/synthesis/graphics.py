"""Rendered images with benign repetition: pages, screens, charts and patterns."""

import string
from collections.abc import Callable
from functools import lru_cache

import cv2
import numpy as np
from numpy.random import Generator
from PIL import Image, ImageDraw, ImageFont

from clonespot.models.stages import Category, Pixels
from clonespot.training.synthesis.augmentation import (
    apply_gain,
    generate_smooth_noise,
    resize_pixels,
    sample_log_uniform,
    to_pixels,
)
from clonespot.training.synthesis.compositing import fill_pixels, sample_color
from clonespot.training.synthesis.ground_truth import (
    SyntheticSample,
    encode_category,
    make_grid,
)

Bounds = tuple[int, int, int, int]  # left, top, right, bottom
PhotoSource = Callable[[], Pixels]
_OPENCV_FONTS = [cv2.FONT_HERSHEY_SIMPLEX, cv2.FONT_HERSHEY_DUPLEX, cv2.FONT_HERSHEY_TRIPLEX]


def generate_graphic(get_photo: PhotoSource, rng: Generator) -> SyntheticSample:
    """Return panels of text, icons, charts, tables and photos, or text over a photo."""
    width, height = (int(side) for side in rng.integers(260, 640, 2))
    canvas = fill_pixels(
        (width, height), (255, 255, 255) if rng.random() < 0.5 else sample_color(rng)
    )
    if rng.random() < 0.12:
        canvas = generate_gradient(width, height, rng)
        if rng.random() < 0.6:
            return SyntheticSample.from_pixels(canvas)
    elif rng.random() < 0.15:
        canvas = to_pixels(canvas + 20 * generate_smooth_noise(canvas.shape, 500, 3, rng))
    elif rng.random() < 0.15:
        canvas = resize_pixels(get_photo(), (width, height))
    sample = SyntheticSample.from_pixels(canvas)
    for left, top, right, bottom in _split_into_panels((8, 8, width - 8, height - 8), rng):
        panel = canvas[top:bottom, left:right]
        if rng.random() < 0.2:
            panel[:] = sample_color(rng)
        choice = rng.choice(5, p=[0.45, 0.25, 0.15, 0.07, 0.08])
        if choice == 4:
            panel[:] = resize_pixels(get_photo(), (right - left, bottom - top))
            continue
        draw = (_draw_text, _draw_icons, _draw_chart, _draw_checkerboard)[choice]
        panel[:] = draw(panel.copy(), rng)
        category: Category = "pattern" if draw is _draw_checkerboard else "overlay"
        sample.category[top:bottom, left:right] = encode_category(category)
    return sample


def generate_pattern(get_photo: PhotoSource, rng: Generator) -> Pixels:
    """Return a simulated photo of a periodic surface, with variation between the periods."""
    width, height = (int(side) for side in rng.integers(260, 480, 2))
    source = get_photo()
    if rng.random() < 0.5:  # a high-frequency print
        source = np.asarray(
            cv2.resize(source, None, fx=0.45, fy=0.45, interpolation=cv2.INTER_AREA)
        )
        source = np.asarray(cv2.addWeighted(source, 2, cv2.blur(source, (15, 15)), -1, 0))
    motif_size = np.minimum(
        [sample_log_uniform(rng, 16, 200) for _ in range(2)], source.shape[:2]
    ).astype(int)
    top, left = rng.integers(np.subtract(source.shape[:2], motif_size) + 1)
    motif = source[top : top + motif_size[0], left : left + motif_size[1]]
    x, y = np.meshgrid(np.arange(width, dtype=np.float32), np.arange(height, dtype=np.float32))
    tilt = rng.normal(0, rng.choice([5e-5, 5e-4]), 2).clip(-8e-4, 8e-4)
    rotation = np.exp(1j * rng.normal(0, rng.choice([0.01, 0.5]))) * rng.uniform(1, 1.6)
    grid = complex(rotation) * (x + 1j * y) * (1 / (1 + float(tilt[0]) * x + float(tilt[1]) * y))
    wrinkles = generate_smooth_noise(x.shape, rng.uniform(15, 90), 2, rng).view(np.complex64)[
        ..., 0
    ]
    grid = (grid + sample_log_uniform(rng, 0.15, 1.5) * wrinkles).astype(np.complex64)
    if rng.random() < 0.5:
        motif = np.pad(motif, ((0, motif_size[0]), (0, motif_size[1]), (0, 0)), "symmetric")
    map_x, map_y = (
        values - np.floor(values / period) * period + 2
        for values, period in ((grid.real, motif.shape[1]), (grid.imag, motif.shape[0]))
    )
    surface = cv2.remap(
        np.pad(motif, ((2, 2), (2, 2), (0, 0)), "wrap"), map_x, map_y, cv2.INTER_CUBIC
    )
    if rng.random() < 0.25:  # low-contrast stripes
        surface = cv2.blur(surface, (int(rng.integers(3, 9)), int(rng.integers(3, 60))))
    light = 0.1 * generate_smooth_noise(x.shape, 200, 1, rng)
    for cell_size in (1.3, 3, 9):
        light += sample_log_uniform(rng, 0.008, 0.06) * generate_smooth_noise(
            x.shape, cell_size, 1, rng
        )
    return apply_gain(np.asarray(surface), 1 + light)


def generate_gradient(width: int, height: int, rng: Generator) -> Pixels:
    """Return a radial or linear gradient with 2 to 4 color stops."""
    step = 3 if rng.random() < 0.5 else 1  # some are rendered at low resolution, then upscaled
    grid = make_grid(np.arange(0, width, step), np.arange(0, height, step))
    center = complex(width, height) * (0.5 if rng.random() < 0.6 else rng.random())
    offset = (grid - center) * complex(np.exp(1j * rng.choice([0, np.pi / 4, rng.uniform(0, 7)])))
    distance = np.abs(offset) if rng.random() < 0.7 else offset.real
    stops = np.array([sample_color(rng) for _ in range(rng.integers(2, 5))])
    ramp = to_pixels(cv2.resize(stops.astype("f")[None], (512, 1))[0])
    gradient = ramp.take((511 * (distance - distance.min()) / np.ptp(distance)).astype(int), 0)
    return resize_pixels(gradient, (width, height))


def _split_into_panels(box: Bounds, rng: Generator) -> list[Bounds]:
    """Split `box` recursively into panels with 8 px gutters."""
    left, top, right, bottom = box
    if min(right - left, bottom - top) < 150 or rng.random() < 0.35:
        return [box]
    fraction = rng.uniform(0.3, 0.7)
    if rng.random() < 0.4:
        x = int(left + fraction * (right - left))
        return _split_into_panels((left, top, x - 4, bottom), rng) + _split_into_panels(
            (x + 4, top, right, bottom), rng
        )
    y = int(top + fraction * (bottom - top))
    return _split_into_panels((left, top, right, y - 4), rng) + _split_into_panels(
        (left, y + 4, right, bottom), rng
    )


def _sample_foreground_color(panel: Pixels, rng: Generator) -> tuple[int, int, int]:
    if rng.random() < 0.3:
        return sample_color(rng)
    level = int(rng.integers(0, 70) if panel[0, 0].mean() > 110 else rng.integers(200, 256))
    return level, level, level


_load_font = lru_cache(ImageFont.load_default)


def _draw_text(panel: Pixels, rng: Generator) -> Pixels:
    """Draw lines from a small vocabulary, so that letters, words and lines repeat."""
    alphabets = [
        string.ascii_lowercase,
        string.ascii_uppercase,
        string.digits,
        string.printable[:94],
    ]
    letters = list(alphabets[rng.choice(4, p=[0.5, 0.15, 0.2, 0.15])])
    letters = list(rng.choice(letters, rng.choice([1, 4, 60, 60, 60])))
    words = [
        "".join(rng.choice(letters, rng.integers(1, 10))) for _ in range(rng.choice([2, 9, 60]))
    ]
    size, foreground = (
        round(sample_log_uniform(rng, 8, 24 if rng.random() < 0.7 else 70)),
        _sample_foreground_color(panel, rng),
    )
    spacing = round(size * rng.uniform(1.15, 2.6))
    word_count = int(panel.shape[1] / size / 3 * rng.uniform(0.4, 1.3)) + 1
    separator = " " * rng.choice([1, 1, 5])
    lines = [
        separator.join(rng.choice(words, word_count)) for _ in range(0, panel.shape[0], spacing)
    ]
    if rng.random() < 0.3:
        panel[::spacing] = panel[:, :: rng.integers(50, 400)] = sample_color(rng)
    if rng.random() < 0.5:
        font, thickness = int(rng.choice(_OPENCV_FONTS)), int(rng.integers(1, 3))
        for row, line in enumerate(lines):
            position = 3, row * spacing + size
            cv2.putText(panel, line, position, font, size / 28, foreground, thickness, cv2.LINE_AA)
        return panel
    image = Image.fromarray(panel)
    for row, line in enumerate(lines):
        ImageDraw.Draw(image).text((3, row * spacing), line, foreground, _load_font(size))
    return np.asarray(image)


def _draw_icons(panel: Pixels, rng: Generator) -> Pixels:
    """Draw a grid of icons or buttons from a small set."""
    size = min(round(sample_log_uniform(rng, 12, 110)), *panel.shape[:2])
    icons = [
        generate_icon(size, _sample_foreground_color(panel, rng), rng)
        for _ in range(rng.choice([1, 2, 6]))
    ]
    step_y, step_x = (int(size * sample_log_uniform(rng, 1.05, 6)) for _ in range(2))
    for top in range(0, panel.shape[0] - size + 1, step_y):
        for left in range(0, panel.shape[1] - size + 1, step_x):
            icon, area = (
                icons[rng.integers(len(icons))],
                panel[top : top + size, left : left + size],
            )
            area[:] = to_pixels(area * (1 - icon[..., 3:] / 255) + icon[..., :3])
    return panel


def generate_icon(size: int, foreground: tuple[int, int, int], rng: Generator) -> np.ndarray:
    """Return `(size, size, 4)` RGBA with premultiplied alpha."""
    image = Image.new("RGBA", (160, 160))
    draw, is_multicolor = ImageDraw.Draw(image), rng.random() < 0.5
    if rng.random() < 0.5:
        draw.rounded_rectangle((2, 2, 157, 157), int(rng.integers(78)), sample_color(rng))
    for _ in range(rng.integers(1, 7)):
        color = sample_color(rng) if is_multicolor else foreground
        fill, stroke_width = color if rng.random() < 0.5 else None, int(rng.integers(4, 16))
        vertices = rng.integers(10, 150, (rng.integers(3, 7), 2))
        if rng.random() < 0.4:
            draw.ellipse([*vertices.min(0), *vertices.max(0)], fill, color, stroke_width)
        else:
            draw.polygon(vertices.ravel().tolist(), fill, color, stroke_width)
    icon = np.asarray(image, np.float32)
    if rng.random() < 0.3:
        icon = np.maximum(icon, icon[:, ::-1])
    if rng.random() < 0.3:
        icon[..., :3] *= np.linspace(1, 0.6, 160)[:, None, None]
    return cv2.resize(icon, (size, size), interpolation=cv2.INTER_AREA)


def _draw_chart(panel: Pixels, rng: Generator) -> Pixels:
    """Draw a bar, line or scatter chart with grid lines and axis labels."""
    height, width = panel.shape[:2]
    spacing, foreground, choice = (
        int(rng.integers(12, 60)),
        _sample_foreground_color(panel, rng),
        rng.integers(3),
    )
    panel[::spacing] = panel[:, :: spacing * rng.integers(1, 4)] = sample_color(rng)
    for row in range(12, height, 2 * spacing):
        cv2.putText(panel, f"{(height - row) * 50:,}", (0, row), _OPENCV_FONTS[0], 0.4, foreground)
    for _ in range(rng.integers(1, 4)):
        color, xs = sample_color(rng), np.arange(40, width, spacing)
        points = np.column_stack([xs, rng.integers(0, height, len(xs))]).astype(np.int32)
        for x, y in points.tolist():
            if choice == 0:
                cv2.rectangle(panel, (x, y), (x + spacing * 2 // 3, height), color, -1)
            else:
                cv2.circle(panel, (x, y), 2 + spacing // 8, color, 2, cv2.LINE_AA)
        if choice == 1 and len(points):
            cv2.polylines(panel, [points], False, color, 2, cv2.LINE_AA)
    return panel


def _draw_checkerboard(panel: Pixels, rng: Generator) -> Pixels:
    """Draw a checkerboard, or a random grid like a QR code."""
    y, x = np.indices(panel.shape[:2]) // round(sample_log_uniform(rng, 3, 60))
    cells = rng.integers(2, size=(y.max() + 1, x.max() + 1))
    dark = (x + y) % 2 if rng.random() < 0.5 else cells[y, x]
    panel[dark == 1] = _sample_foreground_color(panel, rng)
    return panel


def add_label(pixels: Pixels, rng: Generator) -> Pixels:
    """Add text, icons or a solid color to a random rectangle of a copy of `pixels`."""
    height, width = pixels.shape[:2]
    label_height, label_width = (int(side * rng.uniform(0.25, 1)) for side in (0.6 * height, width))
    top, left = rng.integers(height - label_height + 1), rng.integers(width - label_width + 1)
    labeled = pixels.copy()
    area = labeled[top : top + label_height, left : left + label_width]
    if rng.random() < 0.5:
        area[:] = sample_color(rng)
    area[:] = (_draw_text if rng.random() < 0.75 else _draw_icons)(area.copy(), rng)
    return labeled
