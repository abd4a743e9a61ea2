"""BusterNet's training records: synthetic forgeries that fool a discriminator, and real ones."""

from collections.abc import Sequence

import cv2
import numpy as np
from numpy.random import Generator

from clonespot.errors import UserError
from clonespot.media.errors import MediaError
from clonespot.models.baselines.postprocessing import SOURCE, TARGET
from clonespot.models.baselines.preprocessing import resize_to_square
from clonespot.models.stages import Screen
from clonespot.training.baselines.forgeries import CloneDistribution, generate_pair
from clonespot.training.baselines.splits import LabeledImage, filter_readable_images, shard_indices
from clonespot.training.data.photos import Photo
from clonespot.training.data.shards import make_records
from clonespot.training.run import Run
from clonespot.training.synthesis.samples import SyntheticSample

FEATURE_STRIDE = 16  # input pixels per cell of the backbone's feature map
MAX_ATTEMPTS = 8  # a discriminator that rejects every sample must not block the run


def generate_record(
    input_size: int,
    distribution: CloneDistribution,
    discriminator: Screen | None,
    photos: Sequence[Photo],
    rng: Generator,
) -> np.ndarray:
    """Return a forgery that `discriminator` accepts, or the lowest-scoring of `MAX_ATTEMPTS`."""
    rejected = []
    for _ in range(MAX_ATTEMPTS):
        sample, _ = generate_pair(photos, distribution, rng)
        screening = discriminator.screen(sample.pixels) if discriminator else None
        if not (screening and screening.suspect):
            return _to_record(sample, input_size)
        rejected.append((screening.score, sample))
    return _to_record(min(rejected, key=lambda entry: entry[0])[1], input_size)


def load_manipulation_shards(
    run: Run, input_size: int, images: Sequence[LabeledImage]
) -> list[np.ndarray]:
    """Shard real manipulations of any type for Mani-Det, which needs only their target masks."""
    images = filter_readable_images(run, images)

    def read_shard(indices: np.ndarray) -> np.ndarray:
        selected = [images[index] for index in indices]
        try:
            targets = [image.read_target_mask((input_size, input_size)) for image in selected]
        except MediaError as error:
            raise UserError(f"cannot read a mask: {error}") from error
        pixels = [
            resize_to_square(Photo(image.path).read_pixels(), input_size) for image in selected
        ]
        return make_records(pixels=np.stack(pixels), classes=np.stack(targets) * np.uint8(TARGET))

    return run.transform_shards("outside", read_shard, shard_indices(images))


def _to_record(sample: SyntheticSample, input_size: int) -> np.ndarray:
    """`origins` holds each target cell's source position as x + iy in cells; elsewhere NaN."""
    source, target = sample.compute_masks()
    classes = cv2.resize(
        (SOURCE * source + TARGET * target).astype(np.uint8),
        (input_size, input_size),
        interpolation=cv2.INTER_NEAREST_EXACT,
    )
    grid_size = input_size // FEATURE_STRIDE
    cell_height, cell_width = np.divide(sample.layer.shape, grid_size)
    rows, columns = np.indices((grid_size, grid_size)) + 0.5
    layer, origins = sample.get_layer_and_origin(cell_width * columns + 1j * cell_height * rows)
    cell_origins = origins.real / cell_width + 1j * origins.imag / cell_height - 0.5 - 0.5j
    return make_records(
        pixels=resize_to_square(sample.pixels, input_size)[None],
        classes=classes[None],
        origins=np.where(layer, cell_origins, np.nan).astype(np.complex64)[None],
    )
