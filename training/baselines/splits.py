"""Training, validation and test splits of synthetic examples and of labeled datasets."""

import re
from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Protocol

import numpy as np
from numpy.random import Generator
from PIL import Image

from clonespot.errors import UserError
from clonespot.media.masks import SOURCE, TARGET, MaskCanvas
from clonespot.models.stages import Mask
from clonespot.training.data.photos import Photo, filter_readable_photos
from clonespot.training.data.shards import SAMPLES_PER_SHARD, ExampleGenerator
from clonespot.training.run import Run

SPLIT_NAMES = "training", "validation", "test"


class LabeledImage(Protocol):
    @property
    def path(self) -> Path: ...

    @property
    def forged(self) -> bool: ...

    def read_target_mask(self, shape: tuple[int, ...]) -> Mask: ...


def generate_splits(
    run: Run, prefix: str, generate_examples: ExampleGenerator, sample_counts: Sequence[int]
) -> list[list[np.ndarray]]:
    """Return synthetic shards for each of `SPLIT_NAMES`, generated from disjoint sets of photos."""
    if len(run.validation_photos) < 2:
        raise UserError(
            "too few photos for separate validation and test splits; give at least a few dozen"
        )
    generators: list[ExampleGenerator] = [
        generate_examples,
        partial(_generate_from_half, generate_examples, 0),
        partial(_generate_from_half, generate_examples, 1),
    ]
    return [
        run.generate_shards(prefix + name, generator, count, use_validation=name != "training")
        for name, generator, count in zip(SPLIT_NAMES, generators, sample_counts, strict=True)
    ]


def _generate_from_half(
    generate_examples: ExampleGenerator, parity: int, photos: Sequence[Photo], rng: Generator
) -> np.ndarray:
    return generate_examples(photos[parity::2], rng)


def filter_readable_images(run: Run, images: Sequence[LabeledImage]) -> list[LabeledImage]:
    photos = filter_readable_photos([Photo(image.path) for image in images], run.pool, run.progress)
    readable_paths = {photo.path for photo in photos}
    return [image for image in images if image.path in readable_paths]


def shard_indices(images: Sequence[LabeledImage]) -> list[np.ndarray]:
    """Partition the indices of `images` into arrays of at most `SAMPLES_PER_SHARD`."""
    indices = np.arange(len(images))
    return [indices[start : start + SAMPLES_PER_SHARD] for start in indices[::SAMPLES_PER_SHARD]]


def split_balanced(
    datasets: Sequence[Sequence[LabeledImage]], fractions: Sequence[float], rng: Generator
) -> list[list[LabeledImage]]:
    """Merge `datasets` and split them by `fractions`, undersampling each split's majority class.

    A forgery stays in the same split as its original: datasets put one number in both file names.
    """
    images_by_key = defaultdict(list)
    for dataset_index, images in enumerate(datasets):
        for image in images:
            digits = max(re.findall(r"\d+", image.path.stem), key=len, default=image.path.stem)
            images_by_key[dataset_index, digits].append(image)
    groups = list(images_by_key.values())
    splits: list[list[LabeledImage]] = [[] for _ in fractions]
    class_counts = np.zeros((len(fractions), 2))
    for group in (groups[index] for index in rng.permutation(len(groups))):
        group_counts = np.bincount([image.forged for image in group], minlength=2)
        least_filled = np.argmin(class_counts @ group_counts / fractions)
        splits[least_filled] += group
        class_counts[least_filled] += group_counts
    return [
        [
            image
            for forged in (False, True)
            for image in [image for image in split if image.forged == forged][: int(minority_count)]
        ]
        for split, minority_count in zip(splits, class_counts.min(1), strict=True)
    ]


def export_test_split(shards: list[np.ndarray], directory: Path) -> None:
    """Write `shards` to `directory`, in the layout that `clonespot evaluate` reads."""
    for index, record in enumerate(record for shard in shards for record in shard):
        has_mask = "classes" in record.dtype.names
        file_name = f"{index:06}.png"
        path = directory / ("forged" if has_mask or record["forged"] else "authentic") / file_name
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(record["pixels"]).save(path, compress_level=1)
        if has_mask:
            canvas = MaskCanvas(record["classes"].shape[::-1])
            for label in (SOURCE, TARGET):
                canvas.paint_region(record["classes"] == label, label)
            (directory / "masks").mkdir(exist_ok=True)
            (directory / "masks" / file_name).write_bytes(canvas.encode_png())
