"""Authentic source photos, split by photo into disjoint training and validation sets."""

import json
import zlib
from collections import defaultdict
from concurrent.futures import Executor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from rich.progress import Progress

from clonespot.errors import UserError
from clonespot.media.decode import read_pixels
from clonespot.media.errors import MediaError
from clonespot.models.ops.views import MAX_VIEW_PIXELS
from clonespot.models.stages import Pixels

SUFFIXES = {".jpg", ".jpeg", ".png", ".webp", ".avif", ".heic", ".tif", ".tiff", ".bmp"}
VALIDATION_PERCENT = 15


@dataclass(frozen=True)
class Photo:
    path: Path
    # Each is (vertex_count, 2), in fractions of the width and height.
    object_outlines: tuple[np.ndarray, ...] = ()

    def read_pixels(self) -> Pixels:
        return read_pixels(self.path, MAX_VIEW_PIXELS)


def find_photos(directory: Path) -> tuple[list[Photo], list[Photo]]:
    """Return the `(training, validation)` photos under `directory`.

    A hash of the file name selects the split, so adding photos reassigns none.
    """
    outlines = _read_object_outlines(directory)
    training: list[Photo] = []
    validation: list[Photo] = []
    for path in sorted(directory.rglob("*")):
        if path.suffix.lower() in SUFFIXES and not path.name.startswith("."):
            is_validation = zlib.crc32(bytes(Path(path.name))) % 100 < VALIDATION_PERCENT
            (validation if is_validation else training).append(Photo(path, tuple(outlines[path])))
    return training, validation


def get_read_error(photo: Photo) -> str | None:
    """Return the error message from decoding `photo`, or None if it decodes."""
    try:
        photo.read_pixels()
    except (MediaError, OSError) as error:
        return str(error)
    return None


def filter_readable_photos(photos: list[Photo], pool: Executor, progress: Progress) -> list[Photo]:
    """Return the `photos` that decode, and print the error of each one that does not."""
    errors = pool.map(get_read_error, photos, chunksize=16)
    readable_photos = []
    for photo, error in zip(
        photos, progress.track(errors, len(photos), description="photos"), strict=True
    ):
        if error:
            progress.console.out(f"skipping {str(photo.path)!r}: {error}", highlight=False)
        else:
            readable_photos.append(photo)
    return readable_photos


def _read_object_outlines(directory: Path) -> dict[Path, list[np.ndarray]]:
    """Read object polygons from each COCO `instances.json`, keyed by the path of the photo."""
    outlines = defaultdict(list)
    for annotation_path in directory.rglob("instances.json"):
        try:
            coco = json.loads(annotation_path.read_bytes())
            images = {image["id"]: image for image in coco["images"]}
            for annotation in coco["annotations"]:
                polygons = annotation.get("segmentation")
                if polygons and isinstance(
                    polygons, list
                ):  # crowd annotations are run-length encoded
                    image = images[annotation["image_id"]]
                    vertices = np.reshape(max(polygons, key=len), (-1, 2))
                    size = image["width"], image["height"]
                    outlines[annotation_path.parent / image["file_name"]].append(vertices / size)
        except (ValueError, KeyError, TypeError) as error:
            raise UserError(f"{annotation_path} is not in COCO format: {error!r}") from error
    return outlines
