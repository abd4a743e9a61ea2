"""Prepare source photos: cache crops of the large ones, and balance the directories."""

import math
import zlib
from collections import Counter
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import cv2
import numpy as np

from clonespot.media.decode import read_pixels
from clonespot.models.matching.matcher import MAX_PIXELS
from clonespot.models.ops.views import MAX_VIEW_PIXELS
from clonespot.training.data.photos import Photo
from clonespot.training.run import Run

CROP_SIZE = 640
JPEG_GRID = 16  # native crops keep the camera's block grid
UPLOAD_PIXELS = (1_000_000, 2_000_000)  # the range to which platforms downscale
UPLOAD_CROP_COUNT = 2


def prepare_photos(run: Run, name: str, photos: Sequence[Photo]) -> list[Photo]:
    """Replace each large photo by crops, and repeat the photos of small directories.

    Crops keep the sensor noise of native resolution, and spare each sample a slow decode. A
    directory is then drawn in proportion to the square root of its size, so that one large source
    does not displace the others.
    """
    crop = partial(_crop_large_photo, run.work_directory / name)
    results = run.progress.track(
        run.pool.map(crop, photos, chunksize=16), len(photos), description=name
    )
    sources = [
        (photo.path.parent, part)
        for photo, parts in zip(photos, results, strict=True)
        for part in parts
    ]
    counts = Counter(directory for directory, _ in sources)
    largest_count = max(counts.values())
    return [
        part
        for directory, part in sources
        for _ in range(round(math.sqrt(largest_count / counts[directory])))
    ]


def _crop_large_photo(output_directory: Path, photo: Photo) -> list[Photo]:
    """Return one crop at native resolution and some at an upload's, or `photo` if it is small."""
    seed = zlib.crc32(bytes(Path(*photo.path.parts[-2:])))
    paths = [output_directory / f"{seed:08x}-{index}.bmp" for index in range(1 + UPLOAD_CROP_COUNT)]
    if not paths[-1].exists():
        pixels = read_pixels(photo.path, MAX_PIXELS)
        area = math.prod(pixels.shape[:2])
        if area <= MAX_VIEW_PIXELS or photo.object_outlines:
            return [photo]
        rng = np.random.default_rng(seed)
        scale = min(1, math.sqrt(rng.uniform(*UPLOAD_PIXELS) / area))
        upload = cv2.resize(pixels, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
        output_directory.mkdir(exist_ok=True)
        for path, image in zip(paths, [pixels, *[upload] * UPLOAD_CROP_COUNT], strict=True):
            slack = np.subtract(image.shape[:2], CROP_SIZE).clip(0)
            top, left = rng.integers(slack + 1) // JPEG_GRID * JPEG_GRID
            temporary_path = path.with_suffix(".partial.bmp")
            cv2.imwrite(temporary_path, image[top : top + CROP_SIZE, left : left + CROP_SIZE, ::-1])
            temporary_path.replace(path)
    return [Photo(path) for path in paths]
