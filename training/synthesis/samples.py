"""The training distribution: which backgrounds, forgeries and layouts a sample combines."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial

import cv2
import numpy as np
from numpy.random import Generator

from clonespot.models.stages import Pixels
from clonespot.training.data.photos import Photo
from clonespot.training.synthesis import (
    augmentation,
    context,
    graphics,
    insets,
    overlays,
    panels,
    patterns,
    retouching,
    textures,
)
from clonespot.training.synthesis.compositing import limit_area
from clonespot.training.synthesis.ground_truth import Size, SyntheticSample
from clonespot.training.synthesis.pasting import paste_regions
from clonespot.training.synthesis.similar_objects import render_similar_objects

__all__ = [
    "CONTEXTS",
    "LAYOUTS",
    "RETOUCHING_TOOLS",
    "SampleTransform",
    "SyntheticSample",
    "crop_photo",
    "generate_sample",
]

SampleTransform = Callable[[SyntheticSample, Generator], SyntheticSample]
Outlines = list[np.ndarray]

MIN_SIDE = 128
MAX_PIXELS = 450_000  # before the upload, which may upscale by 1.2
RETOUCHING_PROBABILITY = 0.36
LAYOUT_FORGERY_PROBABILITY = 2 / 3  # if `paste_count` is positive

RETOUCHING_TOOLS: dict[str, SampleTransform] = {
    "stamp": retouching.apply_clone_stamp,
    "heal": retouching.apply_healing,
    "fill": retouching.apply_patch_fill,
    "disc": retouching.copy_small_shape,
}
LAYOUTS: dict[str, SampleTransform] = {
    "panels": panels.arrange_panels,
    "mirror": panels.apply_mirror_effect,
    "inset": insets.add_inset,
    "backdrop": insets.add_backdrop,
    "stickers": overlays.add_stickers,
    "watermark": overlays.add_watermark,
    "meme-text": overlays.add_meme_text,
}
CONTEXTS: dict[str, SampleTransform] = {
    "screenshot": context.embed_in_screenshot,
    "page": context.embed_in_page,
    "padding": context.add_padding,
    "caption-bars": context.add_caption_bars,
    "stacked": context.stack_twice,
}

_TOOL_WEIGHTS = {"stamp": 38, "heal": 34, "fill": 16, "disc": 12}
# In percent of all samples: layouts 22, of which floors and games 6.5, and contexts 10.
_COMPOSITION_WEIGHTS = {
    "": 68,
    "panels": 4,
    "mirror": 2,
    "inset": 3.5,
    "backdrop": 0.8,
    "stickers": 2.5,
    "watermark": 2,
    "meme-text": 0.7,
    "floor": 4.5,
    "game": 2,
    "screenshot": 3.5,
    "page": 3,
    "padding": 1,
    "caption-bars": 1.2,
    "stacked": 1.3,
}
_ENLARGING_COMPOSITIONS = {"panels", "mirror", "backdrop", *CONTEXTS}
_BACKGROUND_WEIGHTS = {
    "photo": 63,
    "graphic": 9,
    "fabric": 7,
    "texture": 8,
    "similar-objects": 11,
    "paint": 2,
}
_RETOUCHING_BACKGROUND_WEIGHTS = {"photo": 80, "fabric": 2, "texture": 2, "paint": 16}
_COMPOSITION_BACKGROUND_WEIGHTS = {"photo": 93, "texture": 2, "similar-objects": 3, "paint": 2}


def generate_sample(
    photos: Sequence[Photo], paste_count: int, rng: Generator, composition: str | None = None
) -> SyntheticSample:
    """Generate a sample with up to `paste_count` pasted regions, or with retouching instead.

    It is authentic if `paste_count` is 0. Everything but the forgery is drawn independently of
    `paste_count`, so that no model can learn the label from the processing or the layout.
    `composition` selects a layout, a context or a background instead of a random one.
    """
    forgery_rng, composition_rng, upload_rng = rng.spawn(3)
    is_retouching = rng.random() < RETOUCHING_PROBABILITY
    if composition is None:
        composition = _choose_name(_COMPOSITION_WEIGHTS, rng)
    is_layout = composition in (*LAYOUTS, "floor", "game")
    if is_layout and rng.random() > LAYOUT_FORGERY_PROBABILITY:
        paste_count = 0

    if composition in ("floor", "game", *_BACKGROUND_WEIGHTS):
        background, composition = composition, ""
    elif composition:
        background = _choose_name(_COMPOSITION_BACKGROUND_WEIGHTS, rng)
    else:
        weights = _RETOUCHING_BACKGROUND_WEIGHTS if is_retouching else _BACKGROUND_WEIGHTS
        background = _choose_name(weights, rng)
    # Cropping before the forgery keeps all of it visible, at its scale, in the composition.
    max_size = None
    if composition in _ENLARGING_COMPOSITIONS:
        max_size = int(rng.integers(260, 540)), int(rng.integers(260, 440))
    original, outlines = _generate_background(background, photos, max_size, is_retouching, rng)

    sample, forgery = original, ""
    # A copy in a rendered image is no evidence of tampering.
    if paste_count and background not in ("graphic", "game"):
        if is_retouching:
            forgery = _choose_name(_TOOL_WEIGHTS, forgery_rng)
            sample = RETOUCHING_TOOLS[forgery](original, forgery_rng)
        else:
            forgery, sample = "paste", paste_regions(original, outlines, paste_count, forgery_rng)
    if composition:
        sample = _apply_composition(composition, sample, original, photos, composition_rng)

    upload = augmentation.reencode_for_platform if is_retouching else augmentation.simulate_upload
    sample = limit_area(sample, MAX_PIXELS)
    sample = sample.with_pixels(upload(sample.pixels, upload_rng))
    return replace(sample, kind="+".join(filter(None, (background, forgery, composition))))


def crop_photo(
    photo: Photo, rng: Generator, max_size: Size | None = None, *, prefer_unscaled: bool = False
) -> tuple[Pixels, Outlines]:
    """Return a random rescaled crop of `photo`, and its object outlines in crop coordinates."""
    pixels = photo.read_pixels()
    choice = rng.random()
    # Downscaling removes the JPEG grid; upscaling imitates the blur of a full-resolution photo.
    factor = rng.uniform(0.55, 0.95) if choice < 0.88 else rng.uniform(1.2, 2.2)
    if choice < (0.65 if prefer_unscaled else 0.3):
        factor = 1
    factor = max(factor, MIN_SIDE / min(pixels.shape[:2]))
    size = np.round(np.multiply(pixels.shape[1::-1], factor)).astype(int)
    default_size = 660 if rng.random() < 0.2 else rng.integers(340, 600, 2)
    crop_size = np.minimum(size, max_size or default_size)
    # Crop first: the photo may be much larger than the crop.
    source_size = np.ceil(crop_size / factor).astype(int).clip(max=pixels.shape[1::-1])
    left, top = corner = rng.integers(np.subtract(pixels.shape[1::-1], source_size) + 1)
    outlines = [(o * pixels.shape[1::-1] - corner) * factor for o in photo.object_outlines]
    pixels = pixels[top : top + source_size[1], left : left + source_size[0]]
    if factor != 1:
        pixels = augmentation.resize_randomly(pixels, factor, rng)[: crop_size[1], : crop_size[0]]
    if rng.random() < 0.5:
        pixels = np.asarray(cv2.flip(pixels, 1))
        outlines = [outline * (-1, 1) + (pixels.shape[1] - 1, 0) for outline in outlines]
    return np.ascontiguousarray(pixels), outlines


def _choose_name(weights: Mapping[str, float], rng: Generator) -> str:
    probabilities = np.array(list(weights.values())) / sum(weights.values())
    return list(weights)[rng.choice(len(weights), p=probabilities)]


def _crop_random_photo(photos: Sequence[Photo], rng: Generator) -> Pixels:
    return crop_photo(augmentation.choose_option(rng, photos), rng)[0]


def _generate_background(
    name: str, photos: Sequence[Photo], max_size: Size | None, prefer_unscaled: bool, rng: Generator
) -> tuple[SyntheticSample, Outlines]:
    """Return an authentic sample of the kind `name`, and its object outlines."""
    get_photo = partial(_crop_random_photo, photos, rng)
    size = max_size or (int(rng.integers(380, 600)), int(rng.integers(340, 520)))
    outlines: Outlines = []
    match name:
        case "graphic":
            return _generate_graphic(get_photo, rng), outlines
        case "game":
            return patterns.render_game(get_photo, (size[0] + 60, size[1] - 60), rng), outlines
        case "floor":
            sample = patterns.render_floor(get_photo, size, rng)
        case "fabric":
            pixels = graphics.generate_pattern(get_photo, rng)
            sample = SyntheticSample.from_pixels(pixels, "pattern")
        case "paint":
            sample = SyntheticSample.from_pixels(textures.generate_painted_surface(size, rng))
        case "texture":
            pixels = textures.generate_texture(get_photo()[: size[1], : size[0]], rng)
            sample = SyntheticSample.from_pixels(pixels)
        case "similar-objects":
            pixels, outlines = render_similar_objects(get_photo, rng)
            sample = SyntheticSample.from_pixels(pixels)
        case _:
            photo = augmentation.choose_option(rng, photos)
            pixels, outlines = crop_photo(photo, rng, max_size, prefer_unscaled=prefer_unscaled)
            sample = SyntheticSample.from_pixels(pixels)
    if rng.random() < 0.03:
        sample = overlays.add_meme_text(sample, rng)
    return sample.with_pixels(augmentation.simulate_camera(sample.pixels, rng)), outlines


def _generate_graphic(get_photo: graphics.PhotoSource, rng: Generator) -> SyntheticSample:
    sample = graphics.generate_graphic(get_photo, rng)
    pixels = sample.pixels
    if rng.random() < 0.4:
        pixels = augmentation.resize_randomly(pixels, rng.uniform(0.5, 1.4), rng)
    if rng.random() < 0.2:  # printed, then scanned or photographed
        pixels = augmentation.add_noise(pixels, augmentation.sample_log_uniform(rng, 1, 6), rng)
    return sample.with_pixels(pixels)


def _apply_composition(
    name: str,
    sample: SyntheticSample,
    original: SyntheticSample,
    photos: Sequence[Photo],
    rng: Generator,
) -> SyntheticSample:
    """Apply the layout or context `name` to `sample`, which is `original` after any forgery."""
    if name != "panels":
        return (LAYOUTS | CONTEXTS)[name](sample, rng)
    other_count = augmentation.choose_option(rng, (0, 0, 0, 1, 2))
    return panels.arrange_panels(
        sample,
        rng,
        original=original if rng.random() < 0.5 else None,
        other_photos=[_crop_random_photo(photos, rng) for _ in range(other_count)],
        max_pixels=0.85 * MAX_PIXELS,
    )
