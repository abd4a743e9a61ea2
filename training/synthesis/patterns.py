"""Surfaces with an exact repeat: printed floors and tiles, and the textures of game renders."""

import cv2
import numpy as np
from numpy.random import Generator

from clonespot.models.stages import Pixels
from clonespot.training.synthesis.augmentation import (
    apply_gain,
    choose_option,
    generate_smooth_noise,
    resize_pixels,
    sample_log_uniform,
)
from clonespot.training.synthesis.compositing import (
    WHITE,
    allocate_origin,
    fill_pixels,
    paint_mask,
    paint_shadow,
    place_sample,
    sample_color,
    sample_crop_box,
)
from clonespot.training.synthesis.graphics import PhotoSource
from clonespot.training.synthesis.ground_truth import Size, SyntheticSample, make_grid
from clonespot.training.synthesis.overlays import generate_artwork, transform_artwork
from clonespot.training.synthesis.regions import generate_outline, to_vertices
from clonespot.training.synthesis.text import CaptionStyle

_TABLE_SIDE = 32  # instance ids and per-tile attributes repeat after this many tiles
_SHIRT = np.array([0.2 - 0.9j, 0.55 - 0.85j, 1 - 0.4j, 0.8 - 0.15j, 0.55 - 0.35j, 0.58 + 0.95j])


def render_floor(get_photo: PhotoSource, size: Size, rng: Generator) -> SyntheticSample:
    """Return laminate planks or tiles with a few printed faces, usually behind a product."""
    is_laminate = rng.random() < 0.6
    unit = min(size)
    tile_height = round(unit * (rng.uniform(0.07, 0.24) if is_laminate else rng.uniform(0.14, 0.5)))
    aspect = rng.uniform(3, 7) if is_laminate else choose_option(rng, (1, 1, 1, 2))
    tile_width = round(tile_height * aspect)
    face_count = int(rng.integers(1, 7 if is_laminate else 4))
    atlas_size = tile_width, tile_height * face_count
    atlas = (
        _generate_wood(atlas_size, rng)
        if is_laminate and rng.random() < 0.9
        else _generate_material(get_photo, atlas_size, rng)
    )

    u, v = _project_floor(size, rng)
    row, y = _split_coordinate(v, tile_height)
    stagger = rng.random(_TABLE_SIDE) if is_laminate else np.arange(_TABLE_SIDE) % 2 / 2
    if is_laminate or rng.random() < 0.25:
        u += (stagger * tile_width).astype(np.float32).take(row)
    column, x = _split_coordinate(u, tile_width)
    tile = row * _TABLE_SIDE + column
    joint_distance = np.minimum(np.minimum(x, tile_width - x), np.minimum(y, tile_height - y))
    if rng.random() < 0.5:  # laid in either direction
        is_rotated = (rng.random(_TABLE_SIDE**2) < 0.5).take(tile)
        x, y = np.where(is_rotated, tile_width - x, x), np.where(is_rotated, tile_height - y, y)
    y += (rng.integers(face_count, size=_TABLE_SIDE**2) * tile_height).astype("f").take(tile)
    sample = _map_texture(atlas, x, y, tile, rng)

    joint_width = rng.uniform(0.5, 1.3) if is_laminate else rng.uniform(0.8, 3.5)
    joint = (joint_width + 0.5 - joint_distance).clip(0, 1)
    joint_gain = rng.uniform(-0.6, -0.05) if is_laminate or rng.random() < 0.7 else 0.4
    gain = rng.normal(1, rng.uniform(0, 0.06), _TABLE_SIDE**2).astype("f").take(tile)
    gain += joint_gain * joint
    for cell_size, max_amplitude in ((unit, 0.18), (unit / 5, 0.04), (2, 0.015)):
        noise = generate_smooth_noise(tile.shape, cell_size, 1, rng)[..., 0]
        gain += rng.uniform(0.1, 1) * max_amplitude * noise
    lit = cv2.GaussianBlur(apply_gain(sample.pixels, gain), (0, 0), rng.uniform(0.3, 0.9))
    sample = sample.with_pixels(np.asarray(lit))
    if rng.random() < 0.85:
        _place_product(sample, get_photo(), rng)
    return sample


def render_game(get_photo: PhotoSource, size: Size, rng: Generator) -> SyntheticSample:
    """Return a corridor, a terrain or a tile map with tiled textures, sprites and a HUD."""
    width, height = size
    texture_side = round(min(size) * sample_log_uniform(rng, 0.1, 0.4))
    textures = [_generate_game_texture(get_photo, texture_side, rng) for _ in range(3)]
    is_flat = rng.random() < 0.25
    if is_flat:
        v, u = np.indices((height, width), np.float32)
        depth = np.ones_like(u)
    else:
        u, v, depth, surface = _project_corridor(size, rng)
    column, x = _split_coordinate(u, texture_side)
    row, y = _split_coordinate(v, texture_side)
    tile = row * _TABLE_SIDE + column
    if is_flat:
        surface = rng.choice(3, _TABLE_SIDE**2, p=[0.65, 0.25, 0.1]).take(tile)
    y += (surface * texture_side).astype(np.float32)
    interpolation = choose_option(rng, (cv2.INTER_LINEAR, cv2.INTER_LINEAR, cv2.INTER_NEAREST))
    sample = _map_texture(np.vstack(textures), x, y, tile, rng, interpolation)
    lighting = 1.15 + rng.uniform(0, 0.2) * generate_smooth_noise(u.shape, height / 2, 1, rng)
    fog = 1 + rng.uniform(0.03, 0.25) * depth
    sample = sample.with_pixels(apply_gain(sample.pixels, lighting[..., 0] / fog))

    for _ in range(rng.integers(3)):
        artwork, origin = generate_artwork(rng), allocate_origin(rng)
        base_side = min(size) * rng.uniform(0.08, 0.22)
        for left, top in (rng.uniform((0, 0.35), 0.9, (rng.integers(2, 6), 2)) * size).astype(int):
            side = base_side * (1 if is_flat else 2 * top / height)
            sprite, mask = transform_artwork(artwork, side, 0, base_side, origin)
            place_sample(sample, sprite, int(left), int(top), "pattern", mask)
    if rng.random() < 0.75:
        _draw_hud(sample, rng)
    return sample


def _split_coordinate(coordinate: np.ndarray, period: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the tile index modulo `_TABLE_SIDE`, and the position within the tile."""
    index = np.floor(coordinate / period)
    return index.astype(np.int32) & (_TABLE_SIDE - 1), coordinate - index * period


def _map_texture(
    atlas: Pixels,
    x: np.ndarray,
    y: np.ndarray,
    tile: np.ndarray,
    rng: Generator,
    interpolation: int = cv2.INTER_LINEAR,
) -> SyntheticSample:
    """Sample `atlas` at `(x, y)`, which are also the origins. Each `tile` is one instance."""
    pixels = cv2.remap(atlas, x, y, interpolation, borderMode=cv2.BORDER_WRAP)
    sample = SyntheticSample.from_pixels(np.asarray(pixels), "pattern")
    sample.offset.real, sample.offset.imag = x, y
    origin = allocate_origin(rng)
    width, height = sample.size
    sample.offset[:] += make_grid(origin.real - np.arange(width), origin.imag - np.arange(height))
    sample.instance[:] = tile + 1
    sample.instance_categories.extend(["pattern"] * _TABLE_SIDE**2)
    return sample


def _project_floor(size: Size, rng: Generator) -> tuple[np.ndarray, np.ndarray]:
    """Return the floor coordinates of each pixel, for a tilted camera with lens distortion."""
    x, y = (np.arange(side, dtype=np.float32) - side / 2 for side in size)
    x, y = x / max(size), y[:, None] / max(size)
    tilt_x, tilt_y = rng.normal(0, 0.06), rng.uniform(0, choose_option(rng, (0.05, 0.4, 1)))
    distortion = rng.normal(0, 0.015)
    scale = max(size) / ((1 + tilt_x * x + distortion * x**2) + (tilt_y * y + distortion * y**2))
    angle = choose_option(rng, (0, np.pi / 2, rng.uniform(0, np.pi))) + rng.normal(0, 0.04)
    cos, sin = np.float32(np.cos(angle)), np.float32(np.sin(angle))
    shift_u, shift_v = rng.uniform(0, 500), rng.uniform(0, 500)
    return (cos * x - sin * y) * scale + shift_u, (sin * x + cos * y) * scale + shift_v


def _project_corridor(size: Size, rng: Generator) -> tuple[np.ndarray, ...]:
    """Ray-cast a box. Return texture coordinates `u` and `v`, the depth and the surface index."""
    width, height = size
    focal_length = width * rng.uniform(0.5, 0.9)
    x = (np.arange(width, dtype=np.float32) - width / 2 + 0.25) / focal_length
    ray_y = (np.arange(height, dtype=np.float32) - height * rng.uniform(0.3, 0.55)) / focal_length
    yaw = rng.uniform(-0.7, 0.7)
    cos, sin = np.float32(np.cos(yaw)), np.float32(np.sin(yaw))
    ray_x, ray_z = x * cos + sin, cos - x * sin
    side_distance = np.where(ray_x > 0, *rng.uniform(0.4, 2.5, 2)) / (abs(ray_x) + 1e-6)
    end_distance = rng.uniform(1.2, 5) / ray_z.clip(1e-6)
    wall_depth = np.minimum(side_distance, end_distance).astype(np.float32)
    wall_u = wall_depth * np.where(side_distance < end_distance, ray_z, ray_x)
    heights = np.where(ray_y > 0, rng.uniform(0.3, 0.6), rng.uniform(0.3, 1.5))
    floor_depth = (heights / (abs(ray_y) + 1e-6)).astype(np.float32)[:, None]
    is_wall = wall_depth < floor_depth
    depth = np.minimum(wall_depth, floor_depth)
    u = np.where(is_wall, wall_u, depth * ray_x) * focal_length * 0.7
    v = depth * np.where(is_wall, ray_y[:, None], ray_z) * focal_length * 0.7
    return u, v, depth, np.where(is_wall, 0, 1 + (ray_y[:, None] < 0))


def _generate_stretched_noise(
    size: Size, cell_x: float, cell_y: float, rng: Generator
) -> np.ndarray:
    shape = int(size[1] / cell_y) + 2, int(size[0] / cell_x) + 2
    return cv2.resize(rng.standard_normal(shape, np.float32), size, interpolation=cv2.INTER_CUBIC)


def _generate_wood(size: Size, rng: Generator) -> Pixels:
    """Return growth rings, fibers and knots that run along the x axis."""
    rings = _generate_stretched_noise(size, rng.uniform(80, 260), rng.uniform(14, 45), rng)
    knots = np.zeros_like(rings)
    for x, y in rng.integers(size, size=(rng.integers(1 + size[0] * size[1] // 9000), 2)).tolist():
        axes = rng.integers((2, 1), (12, 5)).tolist()
        cv2.ellipse(knots, (x, y), axes, 0, 0, 360, (rng.uniform(0.5, 2),), -1)
    rings += 3 * cv2.blur(knots, (41, 13))
    grain = rng.uniform(0.2, 1) * np.sin(rng.uniform(3, 12) * rings) + 0.5 * rings
    for cell_x, cell_y in ((rng.uniform(15, 70), 1.6), (rng.uniform(4, 12), 2), (90, 7)):
        grain += rng.uniform(0.2, 0.9) * _generate_stretched_noise(size, cell_x, cell_y, rng)
    red, warmth = rng.uniform(80, 225), rng.uniform(0.02, 0.3)
    color = int(red), int(red * (1 - warmth)), int(red * (1 - 2 * warmth))
    gain = 1 + sample_log_uniform(rng, 0.025, 0.14) * grain - 0.3 * cv2.blur(knots, (5, 3))
    return apply_gain(fill_pixels(size, color), gain)


def _generate_material(get_photo: PhotoSource, size: Size, rng: Generator) -> Pixels:
    """Return stone, marble, an ornament, or a part of a photo."""
    choice = rng.random()
    if choice < 0.4:
        photo = get_photo()
        photo_size = photo.shape[1], photo.shape[0]
        left, top, width, height = sample_crop_box(photo_size, size, rng.uniform(1, 3), rng)
        pixels = resize_pixels(photo[top : top + height, left : left + width], size)
        if choice < 0.12:  # symmetric, like an ornament
            pixels = np.maximum(pixels, pixels[:, ::-1])
        tint = fill_pixels(size, sample_color(rng))
        contrast = rng.uniform(0.35, 1)
        return np.asarray(cv2.addWeighted(pixels, contrast, tint, 1 - contrast, 0))
    roughness = rng.uniform(0, 0.9)
    noise = np.sum(
        [
            cell**roughness * _generate_stretched_noise(size, cell, cell, rng)
            for cell in (2, 5, 12, 35)
        ],
        axis=0,
    )
    noise /= noise.std()
    if choice < 0.65:  # veins
        noise = 0.4 * noise - 3 * np.exp(-abs(noise) * rng.uniform(3, 10))
    red, green, blue = (
        (rng.uniform(90, 225) + rng.normal(0, 12, 3)).clip(0, 255).astype(int).tolist()
    )
    gain = 1 + sample_log_uniform(rng, 0.03, 0.22) * noise
    return apply_gain(fill_pixels(size, (red, green, blue)), gain)


def _generate_game_texture(get_photo: PhotoSource, side: int, rng: Generator) -> Pixels:
    size = side, side
    is_wood = rng.random() < 0.2
    pixels = _generate_wood(size, rng) if is_wood else _generate_material(get_photo, size, rng)
    if rng.random() < 0.5:  # bricks or panels
        row_count, color = int(rng.integers(1, 6)), sample_color(rng)
        for row in range(row_count):
            left, top = row % 2 * side // 2, row * side // row_count
            bottom = top + side // row_count
            cv2.rectangle(pixels, (left, top), (left + side, bottom), color, 1 + side // 60)
            cv2.line(pixels, (0, top), (side, top), color, 1 + side // 60)
    if rng.random() < 0.25:  # pixel art
        reduced = resize_pixels(pixels, (16, 16))
        pixels = np.asarray(cv2.resize(reduced, size, interpolation=cv2.INTER_NEAREST))
    return pixels


def _place_product(canvas: SyntheticSample, photo: Pixels, rng: Generator) -> None:
    """Occlude the middle of `canvas` with a garment or another shape, filled from `photo`."""
    width, height = (int(side * rng.uniform(0.4, 0.9)) for side in canvas.size)
    outline = generate_outline(rng)
    if rng.random() < 0.5:
        outline = np.concatenate([_SHIRT, -_SHIRT[::-1].conj()])
        outline += 0.04 * rng.standard_normal(2 * len(outline)).view(complex)
    outline = outline.real / abs(outline.real).max() * width + 1j * height * (
        outline.imag / abs(outline.imag).max()
    )
    mask = np.zeros((height, width), np.uint8)
    cv2.fillPoly(mask, [to_vertices((0.97 * outline + complex(width, height)) / 2)], (255,))
    mask = np.asarray(cv2.blur(mask, (3, 3)))
    pixels = resize_pixels(photo, (width, height))
    if rng.random() < 0.5:  # plain fabric with folds
        folds = generate_smooth_noise(mask.shape, rng.uniform(15, 60), 1, rng)[..., 0]
        fabric = apply_gain(fill_pixels((width, height), sample_color(rng)), 1 + 0.1 * folds)
        pixels = np.asarray(cv2.addWeighted(fabric, 0.85, pixels, 0.15, 0))
    product = SyntheticSample.from_pixels(pixels)
    left, top = (rng.uniform(0.2, 0.8, 2) * np.subtract(canvas.size, product.size)).astype(int)
    paint_shadow(canvas, mask, int(left), int(top), rng)
    place_sample(canvas, product, int(left), int(top), mask=mask)


def _draw_hud(canvas: SyntheticSample, rng: Generator) -> None:
    """Draw a status bar with a row of identical icons and some text."""
    width, height = canvas.size
    side = round(min(canvas.size) * rng.uniform(0.05, 0.12))
    top = choose_option(rng, (2, height - side - 2))
    if rng.random() < 0.5:
        bar = np.full((side + 4, width), 255, np.uint8)
        paint_mask(canvas, bar, 0, top - 2, sample_color(rng), rng.uniform(0.5, 1))
    icon, mask = transform_artwork(generate_artwork(rng), side, 0, side, allocate_origin(rng))
    for index in range(rng.integers(2, 9)):
        place_sample(canvas, icon, 4 + index * (side + 2), top, "overlay", mask)
    style = CaptionStyle(0.7 * side, rng, WHITE if rng.random() < 0.5 else None)
    style.draw(canvas, (width * 3 // 5, top, width * 2 // 5, side), rng)
