"""The classifiers' published training recipe: sections 2.1, 2.2 and 3 of their paper."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor
from torch.nn import functional

from clonespot.errors import UserError
from clonespot.models.baselines.classifiers import Classifier, Transferred
from clonespot.models.baselines.preprocessing import resize_to_square, to_input_tensor
from clonespot.models.device import autocast_half
from clonespot.models.stages import Pixels
from clonespot.training.baselines.forgeries import (
    CloneDistribution,
    generate_pair,
    get_clone_distribution,
)
from clonespot.training.baselines.options import RecipeOptions
from clonespot.training.baselines.splits import (
    SPLIT_NAMES,
    LabeledImage,
    filter_readable_images,
    generate_splits,
    shard_indices,
    split_balanced,
)
from clonespot.training.baselines.trainer import EpochTrainer, compute_inverse_time_scale
from clonespot.training.data.photos import Photo
from clonespot.training.data.shards import make_records
from clonespot.training.loop import OptimizationConfig
from clonespot.training.run import Run
from clonespot.training.synthesis.augmentation import compress_image

PAIR_COUNT = 2947  # Table 5
SPLIT_FRACTIONS = 0.6, 0.2, 0.2
EPOCH_COUNT, LEARNING_RATE = 80, 1e-3
JPEG_QUALITY = 90  # the paper does not state one
FLIP_AXES = (), (0,), (1,), (0, 1)

Example = tuple[Sequence[np.ndarray], bool]
"""The flipped variants of an image or of its cached features, and whether it is forged."""


def train_classifier(
    run: Run,
    model: Classifier,
    options: RecipeOptions,
    datasets: Sequence[Sequence[LabeledImage]] = (),
) -> list[np.ndarray]:
    """Train on `datasets` and on pairs generated from the run's photos. Return the test shards."""
    training_shards, validation_shards, test_shards = _build_splits(
        run, model.input_size, get_clone_distribution(options), datasets
    )
    has_frozen_backbone = isinstance(model, Transferred)
    if isinstance(model, Transferred):
        model.trunk.load_imagenet_weights(model.depth)
    model.to(run.device)

    def build_examples(split_name: str, shards: list[np.ndarray], flip_count: int) -> list[Example]:
        labels = np.concatenate([shard["forged"] for shard in shards])
        if has_frozen_backbone:
            extract_features = partial(_extract_features, model, run.device, flip_count)
            feature_shards = run.transform_shards(
                f"features-{split_name}", extract_features, shards
            )
            variants = [row for shard in feature_shards for row in shard]
        else:
            variants = [_flip_image(row, flip_count) for shard in shards for row in shard["pixels"]]
        return list(zip(variants, labels, strict=True))

    def compute_loss(batch: Sequence[Example], rng: Generator | None) -> Tensor:
        inputs = np.stack(
            [variants[int(rng.integers(len(variants))) if rng else 0] for variants, _ in batch]
        )
        with autocast_half(run.device):
            if has_frozen_backbone:
                features = run.to_tensor(inputs)
            else:
                features = model.trunk(to_input_tensor(inputs, run.device))
        labels = run.to_tensor(np.array([forged for _, forged in batch], np.int64))
        return functional.cross_entropy(model.head(features.float()), labels)

    config = OptimizationConfig(torch.optim.SGD, compute_inverse_time_scale)
    EpochTrainer(run, config, options.epochs or EPOCH_COUNT, options.batch).fit(
        model.name,
        model.head if has_frozen_backbone else model,
        compute_loss,
        build_examples("training", training_shards, 1 if options.no_flips else len(FLIP_AXES)),
        build_examples("validation", validation_shards, 1),
        LEARNING_RATE,
    )
    model.cpu().eval()
    return test_shards


def _build_splits(
    run: Run,
    input_size: int,
    distribution: CloneDistribution,
    datasets: Sequence[Sequence[LabeledImage]],
) -> list[list[np.ndarray]]:
    splits: list[list[np.ndarray]] = [[] for _ in SPLIT_NAMES]
    if run.training_photos:
        generate_records = partial(_generate_pair_records, input_size, distribution)
        pair_counts = [round(PAIR_COUNT * fraction) for fraction in SPLIT_FRACTIONS]
        splits = generate_splits(run, "pairs-", generate_records, pair_counts)
    datasets = [filter_readable_images(run, images) for images in datasets]
    image_splits = split_balanced(datasets, SPLIT_FRACTIONS, np.random.default_rng(run.seed))
    for split_name, shards, images in zip(SPLIT_NAMES, splits, image_splits, strict=True):
        if datasets and not images:
            raise UserError(
                f"the {split_name} split has no forged or no authentic image; "
                "give at least a few dozen labeled images of each class"
            )
        read_records = partial(_read_records, input_size, images)
        shards += run.transform_shards(
            f"labelled-{split_name}", read_records, shard_indices(images)
        )
    return splits


def _generate_pair_records(
    input_size: int, distribution: CloneDistribution, photos: Sequence[Photo], rng: Generator
) -> np.ndarray:
    forgery, authentic = generate_pair(photos, distribution, rng)
    pixels = [_preprocess_image(image, input_size) for image in (authentic, forgery.pixels)]
    return make_records(pixels=np.stack(pixels), forged=np.array([False, True]))


def _read_records(
    input_size: int, images: Sequence[LabeledImage], indices: np.ndarray
) -> np.ndarray:
    selected = [images[index] for index in indices]
    pixels = [_preprocess_image(Photo(image.path).read_pixels(), input_size) for image in selected]
    return make_records(
        pixels=np.stack(pixels), forged=np.array([image.forged for image in selected])
    )


def _preprocess_image(pixels: Pixels, input_size: int) -> Pixels:
    return resize_to_square(compress_image(pixels, JPEG_QUALITY), input_size)


def _flip_image(pixels: Pixels, flip_count: int) -> list[Pixels]:
    return [np.flip(pixels, axes) for axes in FLIP_AXES[:flip_count]]


def _extract_features(
    model: Classifier, device: torch.device, flip_count: int, shard: np.ndarray
) -> np.ndarray:
    """Return the backbone's float16 features, `(len(shard), flip_count, C, H, W)`."""
    with autocast_half(device):
        features = [
            model.trunk(to_input_tensor(np.stack(_flip_image(pixels, flip_count)), device))
            for pixels in shard["pixels"]
        ]
    return torch.stack(features).half().numpy(force=True)
