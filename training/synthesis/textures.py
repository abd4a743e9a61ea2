"""Surfaces that are rare in ordinary photos: high-frequency prints, and smooth paint."""

import cv2
import numpy as np
from numpy.random import Generator

from clonespot.models.stages import Pixels
from clonespot.training.synthesis.augmentation import (
    add_noise,
    apply_gain,
    choose_option,
    generate_smooth_noise,
    sample_log_uniform,
    to_pixels,
)
from clonespot.training.synthesis.compositing import fill_pixels, sample_color
from clonespot.training.synthesis.ground_truth import Size
from clonespot.training.synthesis.regions import to_vertices


def generate_texture(photo: Pixels, rng: Generator) -> Pixels:
    """Return an aperiodic image of the size of `photo`, with high contrast everywhere."""
    return (_amplify_detail, _generate_print, _generate_stipple)[rng.integers(3)](photo, rng)


def _amplify_detail(photo: Pixels, rng: Generator) -> Pixels:
    """Normalize the local contrast of `photo` to a high value."""
    values, sigma = photo.astype(np.float32), sample_log_uniform(rng, 1, 10)
    base = cv2.GaussianBlur(values, (0, 0), sigma)
    detail = values - base
    contrast = np.sqrt(cv2.GaussianBlur((detail**2).mean(2), (0, 0), 2 * sigma))
    gain = rng.uniform(25, 80) / (contrast[..., None] + 4)
    return to_pixels(128 + 0.6 * (base - 128) + gain * detail)


def _generate_stipple(photo: Pixels, rng: Generator) -> Pixels:
    """Return dots of 1 to 2 pixels, the content that JPEG distorts most."""
    grain = generate_smooth_noise(photo.shape, sample_log_uniform(rng, 1.2, 3), 1, rng)
    dots = (2 * (grain - rng.uniform(0, 1.2))).clip(0, 1)
    ink_color = 170 + 70 * generate_smooth_noise(
        photo.shape, sample_log_uniform(rng, 3, 40), 3, rng
    )
    pixels = to_pixels(dots * ink_color + (1 - dots) * rng.uniform(0.1, 0.6) * photo)
    return pixels if rng.random() < 0.6 else 255 - pixels


def _generate_print(photo: Pixels, rng: Generator) -> Pixels:
    """Return unique blobs and strokes in a small palette, supersampled by 2."""
    height, width = photo.shape[:2]
    sampled_colors = rng.choice(photo.reshape(-1, 3), rng.integers(3, 8))
    palette = to_pixels(
        sampled_colors
        + rng.normal(0, 70, (len(sampled_colors), 1))
        + rng.normal(0, 25, sampled_colors.shape)
    )
    canvas = np.full((2 * height, 2 * width, 3), palette[0])
    size = sample_log_uniform(rng, 8, 50)
    shape_count = min(8000, int(rng.uniform(0.5, 2) * canvas.size / 3 / size**2))
    unit_circle = np.exp(2j * np.pi * np.arange(9) / 9)
    shapes = unit_circle * rng.uniform(0.3, 1, (shape_count, 9)) + unit_circle.conj() * rng.uniform(
        0, 0.5, (shape_count, 1)
    )
    shapes *= size * np.exp(
        rng.normal(0, 0.5, (shape_count, 1)) + 7j * rng.random((shape_count, 1))
    )
    shapes += 2 * (
        width * rng.random((shape_count, 1)) + 1j * height * rng.random((shape_count, 1))
    )
    outlines = np.stack([shapes.real, shapes.imag], 2).astype(np.int32)
    stroke_flags = rng.random(shape_count) < rng.random()
    for outline, ink_color, is_stroke in zip(
        outlines, rng.choice(palette, shape_count), stroke_flags, strict=True
    ):
        if is_stroke:
            cv2.polylines(canvas, [outline[:6]], False, ink_color.tolist(), 2 + int(size / 12))
        else:
            cv2.fillPoly(canvas, [outline], ink_color.tolist())
    fabric = cv2.resize(canvas, (width, height), interpolation=cv2.INTER_AREA)
    weave = rng.uniform(0, 10) * generate_smooth_noise(fabric.shape, rng.uniform(1, 2), 1, rng)
    return to_pixels(
        fabric * (0.9 + 0.08 * generate_smooth_noise(fabric.shape, 120, 1, rng)) + weave
    )


def generate_painted_surface(size: Size, rng: Generator) -> Pixels:
    """Return a wall, a door or a body panel: smooth shading, faint texture and sensor noise."""
    width, height = size
    shape = height, width
    shading = generate_smooth_noise(shape, rng.uniform(150, 500), 1, rng)[..., 0]
    gain = 1 + rng.uniform(0.02, 0.14) * shading
    if rng.random() < 0.3:  # reflections in glossy paint
        gain += rng.uniform(0.03, 0.2) * np.tanh(shading * rng.uniform(3, 25))
    for cell_size in (rng.uniform(1.5, 5), rng.uniform(6, 30)):  # orange peel, plaster, stains
        stretch = choose_option(rng, (1, 1, rng.uniform(3, 15)))  # brush marks
        texture = generate_smooth_noise((int(height / stretch) + 1, width), cell_size, 1, rng)
        gain += sample_log_uniform(rng, 0.003, 0.025) * cv2.resize(texture, size)
    marks = np.zeros(shape, np.uint8)
    for _ in range(rng.integers(4)):  # seams
        point = complex(*rng.uniform(0, size))
        direction = 2 * max(size) * choose_option(rng, (1, 1j)) * np.exp(1j * rng.normal(0, 0.1))
        seam = to_vertices(point + direction * np.array([-1, 1]))
        level, thickness = int(rng.integers(20, 160)), int(rng.integers(1, 6))
        cv2.polylines(marks, [seam], False, (level,), thickness, cv2.LINE_AA)
    for _ in range(choose_option(rng, (0, 4, 40))):  # scratches and specks
        steps = sample_log_uniform(rng, 0.2, 12) * np.exp(1j * np.cumsum(rng.normal(0, 0.3, 6)))
        path = complex(*rng.uniform(0, size)) + np.cumsum(steps) * np.exp(7j * rng.random())
        cv2.polylines(
            marks, [to_vertices(path)], False, (int(rng.integers(10, 90)),), 1, cv2.LINE_AA
        )
    gain -= cv2.GaussianBlur(marks, (0, 0), 0.8) / np.float32(255)
    red, green, blue = (int(np.clip(value, 40, 220)) for value in sample_color(rng))
    surface = apply_gain(fill_pixels(size, (red, green, blue)), gain)
    return add_noise(surface, rng.uniform(1, 4), rng)
