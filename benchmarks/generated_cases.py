"""The cases of `benchmarks.generated`: what each kind is, and how it is written to disk."""

import zlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

from clonespot.evaluation.attacks import ATTACKS
from clonespot.media.decode import read_pixels
from clonespot.media.masks import SOURCE, TARGET, MaskCanvas
from clonespot.training.synthesis import context, patterns, retouching
from clonespot.training.synthesis.augmentation import choose_option, resize_pixels
from clonespot.training.synthesis.compositing import scale_sample
from clonespot.training.synthesis.ground_truth import SyntheticSample
from clonespot.training.synthesis.pasting import paste_regions
from clonespot.training.synthesis.samples import CONTEXTS, LAYOUTS, RETOUCHING_TOOLS

# (long side, short side). A portrait photo gives a portrait case.
RETOUCHING_SIZE, POST_SIZE, CAMERA_SIZE = (1440, 1080), (1080, 810), (4000, 3000)
MAX_ATTEMPTS = 20


@dataclass(frozen=True)
class Kind:
    """Cases that go through `forge`, then `present`, and are then saved as JPEG of `quality`."""

    size: tuple[int, int] | None  # None: any photo, downscaled to at most the area of POST_SIZE
    forge: Callable | None = None
    present: Callable | None = None
    quality: int | None = 92  # None: PNG
    category: str | None = None  # the expected category of its repetitions
    baseline: str | None = None  # the kind that holds the same forgeries before `present`
    background: Callable | None = None  # replaces the photo


def paste_region(sample, rng):
    return paste_regions(sample, [], 1, rng)


def downscale_for_platform(sample, rng):
    return scale_sample(sample, POST_SIZE[0] / RETOUCHING_SIZE[0])


def apply_attack(names, sample, rng):
    with Image.open(ATTACKS[choose_option(rng, names)](sample.pixels)) as image:
        return sample.with_pixels(np.asarray(image.convert("RGB")))


def render_surface(render, sample, rng):
    return render(lambda: sample.pixels, POST_SIZE, rng)


def define_kinds():
    kinds = {"authentic": Kind(RETOUCHING_SIZE)}
    for name in ("stamp", "heal", "fill"):
        kinds[name] = Kind(RETOUCHING_SIZE, RETOUCHING_TOOLS[name])
        kinds[f"{name}-reencoded"] = Kind(
            RETOUCHING_SIZE, RETOUCHING_TOOLS[name], downscale_for_platform, 80, baseline=name
        )
    copy_disc = partial(retouching.copy_small_shape, diameter=64)
    kinds["disc-12mp"] = Kind(CAMERA_SIZE, copy_disc)

    kinds["disc"] = Kind(POST_SIZE, copy_disc)
    presentations = {
        "screenshot": partial(context.embed_in_screenshot, height=2340),
        "long-page": partial(context.embed_in_page, height=16_000),
        "stacked": CONTEXTS["stacked"],
        **{name: LAYOUTS[name] for name in ("watermark", "backdrop", "panels", "inset")},
    }
    for name, present in presentations.items():
        kinds[f"disc-{name}"] = Kind(POST_SIZE, copy_disc, present, baseline="disc")
    floor = partial(render_surface, patterns.render_floor)
    kinds["disc-floor"] = Kind(None, copy_disc, background=floor)

    kinds["paste"] = Kind(None, paste_region, quality=None)
    for name, attacks in {
        "laundered": ["laundered"],
        "jpeg": [f"jpeg-{quality}" for quality in (20, 30, 40, 50)],
        "noise": [attack for attack in ATTACKS if attack.startswith("noise-")],
    }.items():
        present = partial(apply_attack, attacks)
        kinds[f"paste-{name}"] = Kind(None, paste_region, present, None, baseline="paste")

    for name, category in {
        "panels": "panel",
        "mirror": "mirror_effect",
        "inset": "inset",
        "stickers": "overlay",
        "backdrop": "inset",
        "watermark": "overlay",
        "meme-text": "overlay",
    }.items():
        kinds[name] = Kind(None, present=LAYOUTS[name], quality=88, category=category)
    game = partial(render_surface, patterns.render_game)
    for name, background in (("floor", floor), ("game", game)):
        kinds[name] = Kind(None, quality=88, category="pattern", background=background)
    return kinds


KINDS = define_kinds()


@dataclass(frozen=True)
class Case:
    kind_name: str
    index: int
    photo_path: Path
    path: Path

    @property
    def mask_path(self):
        return self.path.parents[1] / "masks" / f"{self.path.stem}.png"


def list_cases(kind_name, photo_sizes, count, output_directory):
    """Return `count` cases, cycling through the photos in `photo_sizes` that are large enough."""
    kind = KINDS[kind_name]
    long_side, short_side = kind.size or (256, 256)
    paths = [
        path
        for path, size in photo_sizes.items()
        if max(size) >= long_side and min(size) >= short_side
    ]
    order = np.random.default_rng(0).permutation(len(paths))
    directory = output_directory / kind_name / ("forged" if kind.forge else "authentic")
    suffix = ".jpg" if kind.quality else ".png"
    return [
        Case(kind_name, index, paths[order[index % len(paths)]], directory / f"{index:04}{suffix}")
        for index in range(count if paths else 0)
    ]


def write_case(case):
    """Write the image of `case`, and its mask if it is forged, unless they exist."""
    if case.path.exists():
        return
    kind = KINDS[case.kind_name]
    # Seeded by the baseline's name, so that a derived kind starts from the same forgery.
    seed = zlib.crc32((kind.baseline or case.kind_name).encode())
    rng = np.random.default_rng([seed, case.index])
    sample = SyntheticSample.from_pixels(read_crop(case.photo_path, kind.size, rng))
    if kind.background:
        sample = kind.background(sample, rng)
    if kind.forge:
        attempts = (kind.forge(sample, rng) for _ in range(MAX_ATTEMPTS))
        sample = next((forged for forged in attempts if forged.layer.any()), None)
        if sample is None:
            raise RuntimeError(f"{case.photo_path} has no room for a {case.kind_name} forgery")
    if kind.present:
        sample = kind.present(sample, rng)
    if kind.forge:
        canvas = MaskCanvas(sample.size)
        for mask, label in zip(sample.compute_masks(), (SOURCE, TARGET), strict=True):
            canvas.paint_region(mask, label)
        case.mask_path.parent.mkdir(parents=True, exist_ok=True)
        case.mask_path.write_bytes(canvas.encode_png())
    case.path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = case.path.with_name(f".{case.path.name}")
    options = {"quality": kind.quality} if kind.quality else {"compress_level": 1}
    Image.fromarray(sample.pixels).save(temporary_path, **options)
    temporary_path.replace(case.path)


def read_crop(path, size, rng):
    """Return a crop of `size` with 60% to 100% of the photo's extent. It is never upscaled."""
    if size is None:
        return read_pixels(path, POST_SIZE[0] * POST_SIZE[1])
    pixels = read_pixels(path, 10**9)
    photo_size = np.array(pixels.shape[1::-1])
    output_size = size if photo_size[0] >= photo_size[1] else size[::-1]
    factor = max(1, rng.uniform(0.6, 1) * min(photo_size / output_size))
    if size == CAMERA_SIZE:
        factor = 1  # keeps the sensor's noise
    width, height = (int(side * factor) for side in output_size)
    left, top = rng.integers(photo_size - (width, height) + 1)
    return resize_pixels(pixels[top : top + height, left : left + width], output_size)
