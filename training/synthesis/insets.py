"""Layouts that show an image at two scales: insets and blurred backdrops."""

import cv2
import numpy as np
from numpy.random import Generator

from clonespot.models.ops.geometry import sample_plane
from clonespot.training.synthesis.augmentation import (
    choose_option,
    jitter_tone,
    resize_pixels,
    sample_log_uniform,
    to_pixels,
)
from clonespot.training.synthesis.compositing import (
    BLACK,
    DRAWN_OFFSET,
    WHITE,
    Color,
    create_canvas,
    extract_view,
    fill_pixels,
    make_rounded_mask,
    paint_mask,
    paint_shadow,
    place_sample,
    sample_color,
    sample_crop_box,
    sample_design_color,
    select_free_position,
)
from clonespot.training.synthesis.ground_truth import Box, Size, SyntheticSample, make_grid
from clonespot.training.synthesis.text import CaptionStyle

_FRAME_COLORS = (WHITE, WHITE, BLACK, (230, 20, 20), (255, 220, 0))


def add_inset(sample: SyntheticSample, rng: Generator) -> SyntheticSample:
    """Add 1 to 3 framed details or a framed overview, over the image or beside it."""
    width, height = sample.size
    inset_count = choose_option(rng, (1, 1, 1, 1, 2, 3))
    side = min(sample.size) * rng.uniform(0.25, 0.55 if inset_count == 1 else 0.33)
    shape = choose_option(rng, ("rectangle", "rectangle", "rounded", "circle"))
    aspect = 1 if shape == "circle" else choose_option(rng, (1, width / height, 4 / 3, 3 / 4))
    aspect = float(np.clip(aspect, 0.6, 1.6))
    size = round(side * aspect**0.5), round(side / aspect**0.5)
    radius = {"rectangle": 0, "rounded": side * rng.uniform(0.05, 0.25), "circle": side}[shape]
    frame_width = max(1, round(side * rng.uniform(0.005, 0.045)))
    color = choose_option(rng, _FRAME_COLORS) if rng.random() < 0.8 else sample_color(rng)
    has_shadow, has_marker = rng.random() < 0.3, rng.random() < 0.45
    has_connector, is_reduced = rng.random() < 0.3, inset_count == 1 and rng.random() < 0.15

    canvas = sample.copy()
    is_beside = rng.random() < 0.12
    if is_beside:
        canvas = create_canvas(
            fill_pixels((width + size[0] + 16, height), sample_design_color(rng))
        )
        place_sample(canvas, sample, 0, 0)
    occupied = np.logical_or(*canvas.compute_masks())
    mask = make_rounded_mask(size, radius)
    for _ in range(inset_count):
        if is_reduced:
            box = sample_crop_box(sample.size, size, rng.uniform(1, 1.4), rng)
        else:
            box = _select_detail(sample, size, sample_log_uniform(rng, 1.2, 4), rng)
            occupied[box[1] : box[1] + box[3], box[0] : box[0] + box[2]] = True
        candidates = _list_positions(canvas.size, size, rng)
        if is_beside:
            candidates[:, 0] = width + 8
        left, top = select_free_position(occupied, candidates, size)
        occupied[top : top + size[1], left : left + size[0]] = True
        if not is_reduced and (has_marker or has_connector):
            marker_radius = radius * box[2] / size[0]
            target_box = (left, top, *size) if has_connector else None
            _draw_marker(canvas, box, marker_radius, target_box, color, 1 + frame_width // 2)
        if has_shadow:
            paint_shadow(canvas, mask, left, top, rng)
        frame_size = size[0] + 2 * frame_width, size[1] + 2 * frame_width
        frame = make_rounded_mask(frame_size, radius and radius + frame_width)
        paint_mask(canvas, frame, left - frame_width, top - frame_width, color)
        view = extract_view(sample, box, size)
        if rng.random() < 0.2:
            view = view.with_pixels(jitter_tone(view.pixels, 0.15, rng))
        place_sample(canvas, view, left, top, "inset", mask)
        if rng.random() < 0.12:
            CaptionStyle(side / 8, rng).draw(canvas, (left, top + 2, size[0], 0), rng)
    return canvas


def paste_scaled_shape(sample: SyntheticSample, rng: Generator) -> SyntheticSample:
    """Paste a scaled rectangle or disc: a concealed copy that only lacks an inset's frame."""
    scale = sample_log_uniform(rng, 0.55, 2.2)
    side = min(sample.size) * rng.uniform(0.18, 0.45) * min(scale, 1)
    is_disc = rng.random() < 0.5
    aspect = 1 if is_disc else sample_log_uniform(rng, 0.6, 1.6)
    size = round(side * aspect**0.5), round(side / aspect**0.5)
    box = _select_detail(sample, size, scale, rng)
    occupied = np.zeros(sample.layer.shape, bool)
    occupied[box[1] : box[1] + box[3], box[0] : box[0] + box[2]] = True
    positions = (rng.random((10, 2)) * np.subtract(sample.size, size)).astype(int)
    left, top = select_free_position(occupied, positions, size)

    grid = make_grid(np.arange(size[0]), np.arange(size[1]))
    sources = complex(*box[:2]) + grid / scale
    copy = sample_plane(sample.pixels, sources, cv2.INTER_CUBIC)
    alpha = make_rounded_mask(size, side if is_disc else 0).astype(np.float32)
    alpha /= alpha.max()
    forged = sample.copy()
    window = forged.pixels[top : top + size[1], left : left + size[0]]
    window[:] = to_pixels(alpha[..., None] * copy + (1 - alpha[..., None]) * window)
    forged.record_copy(grid[alpha > 0.5] + complex(left, top), sources[alpha > 0.5], sample)
    return forged


def add_backdrop(sample: SyntheticSample, rng: Generator) -> SyntheticSample:
    """Center `sample`, unscaled, on an enlarged and blurred version of itself."""
    width, height = sample.size
    growth, border = rng.uniform(1.25, 2), choose_option(rng, (1, 1, rng.uniform(1.05, 1.2)))
    is_pillarbox = rng.random() < (0.85 if height > width else 0.3)
    scale_x, scale_y = (growth, border) if is_pillarbox else (border, growth)
    size = round(width * scale_x), round(height * scale_y)
    box = (0, 0, width, height)
    if rng.random() < 0.8:  # otherwise it is stretched
        _, _, box_width, box_height = sample_crop_box(sample.size, size, 1, rng)
        box = (width - box_width) // 2, (height - box_height) // 2, box_width, box_height
    backdrop = extract_view(sample, box, size)
    reduction = sample_log_uniform(rng, 2, 20)
    reduced_size = max(2, int(size[0] / reduction)), max(2, int(size[1] / reduction))
    reduced = cv2.GaussianBlur(resize_pixels(backdrop.pixels, reduced_size), (0, 0), 1.3)
    dimmed = np.asarray(
        cv2.convertScaleAbs(reduced, alpha=choose_option(rng, (1, 0.8, 0.55))), np.uint8
    )
    canvas = backdrop.with_pixels(resize_pixels(dimmed, size))
    # The blur removes the evidence of a concealed copy.
    canvas.offset[canvas.layer > 0] = DRAWN_OFFSET
    canvas.layer[:] = 0
    left, top = (size[0] - width) // 2, (size[1] - height) // 2
    mask = make_rounded_mask(sample.size, choose_option(rng, (0, 0, 0.04)) * width)
    if rng.random() < 0.25:
        paint_shadow(canvas, mask, left, top, rng)
    place_sample(canvas, sample, left, top, "inset", mask)
    return canvas


def _select_detail(sample: SyntheticSample, size: Size, zoom: float, rng: Generator) -> Box:
    """Return the box with the most contrast among a few that `zoom` magnifies to `size`."""
    width, height = (max(4, round(side / zoom)) for side in size)
    corners = rng.integers((sample.size[0] - width + 1, sample.size[1] - height + 1), size=(3, 2))
    left, top = max(
        corners.tolist(),
        key=lambda xy: sample.pixels[xy[1] : xy[1] + height : 2, xy[0] : xy[0] + width : 2].std(),
    )
    return left, top, width, height


def _list_positions(canvas_size: Size, size: Size, rng: Generator) -> np.ndarray:
    """Return `(left, top)` candidates in order of preference: usually the corners first."""
    slack = np.subtract(canvas_size, size)
    margin = choose_option(rng, (0, rng.uniform(0, 0.12), rng.uniform(0, 0.12)))
    corners = rng.permutation(abs(np.array([[0, 0], [0, 1], [1, 0], [1, 1]]) - margin))
    fractions = np.vstack([corners, rng.random((6, 2))])
    return np.asarray((fractions if rng.random() < 0.7 else fractions[::-1]) * slack, int)


def _draw_marker(
    canvas: SyntheticSample,
    box: Box,
    radius: float,
    inset_box: Box | None,
    color: Color,
    thickness: int,
) -> None:
    """Outline the detail `box`, and connect it to `inset_box` if that is given."""
    left, top, width, height = box
    outer_size = width + 2 * thickness, height + 2 * thickness
    ring = cv2.subtract(
        make_rounded_mask(outer_size, radius and radius + thickness),
        np.pad(make_rounded_mask((width, height), radius), thickness),
    )
    if inset_box:
        lines = np.zeros(canvas.layer.shape, np.uint8)
        anchors = ((0.5, 0.5),) if radius else ((0, 1), (1, 0))
        for x, y in anchors:
            start, end = ((int(b[0] + x * b[2]), int(b[1] + y * b[3])) for b in (box, inset_box))
            cv2.line(lines, start, end, (255,), thickness, cv2.LINE_AA)
        lines[top : top + height, left : left + width] &= ~make_rounded_mask(box[2:], radius)
        paint_mask(canvas, lines, 0, 0, color)
    paint_mask(canvas, ring, left - thickness, top - thickness, color)
