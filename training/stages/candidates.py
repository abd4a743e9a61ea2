"""The fusion classifier's examples: labeled candidates that the localizer finds in samples."""

from collections.abc import Callable, Sequence
from functools import partial

import cv2
import numpy as np
from numpy.random import Generator

from clonespot.models.localization.context import CROP_CHANNEL_NAMES, CROP_SIZE
from clonespot.models.localization.fusion import CANDIDATE_FEATURE_NAMES, CLASS_NAMES, Candidate
from clonespot.models.localization.localizer import BusterNetAligned
from clonespot.models.ops.geometry import project_points
from clonespot.training.data.photos import Photo
from clonespot.training.data.shards import make_records
from clonespot.training.run import Run
from clonespot.training.stages.labels import draw_sample
from clonespot.training.synthesis import augmentation
from clonespot.training.synthesis.ground_truth import SyntheticSample
from clonespot.training.synthesis.insets import add_inset, paste_scaled_shape
from clonespot.training.synthesis.overlays import add_watermark
from clonespot.training.synthesis.samples import crop_photo, generate_sample

type SampleGenerator = Callable[[Sequence[Photo], Generator], SyntheticSample]

# The fraction of a region's points that gives it a label. Between the two, a copy is ambiguous.
MIN_LABEL_FRACTION, MAX_UNRELATED_FRACTION = 0.3, 0.05
MAX_LABEL_POINTS = 2000
_HARD_LAYOUTS = (
    ("game", "watermark") * 4 + ("stickers", "inset", "panels") * 2 + ("mirror", "floor")
)


def generate_candidate_shards(
    run: Run, name: str, model: BusterNetAligned, generate: SampleGenerator, sample_count: int
) -> list[np.ndarray]:
    """Return the records of what `model` finds in `sample_count` samples from `generate`."""
    return run.generate_shards(name, partial(_generate_examples, model, generate), sample_count)


def find_candidate_records(model: BusterNetAligned, sample: SyntheticSample) -> np.ndarray:
    """Return the classifier's inputs and label for each candidate that `model` finds."""
    proposals = model.simi_det.matcher.generate_proposals([sample.pixels])
    labeled = [
        (candidate, label)
        for candidate in model.find_candidates([sample.pixels], proposals)[0]
        if (label := _label_candidate(sample, candidate))
    ]
    features = np.array([candidate.compute_features() for candidate, _ in labeled], np.float32)
    crops = np.array([candidate.context.crops for candidate, _ in labeled], np.uint8)
    return make_records(
        features=features.reshape(-1, len(CANDIDATE_FEATURE_NAMES)),
        crops=crops.reshape(-1, 2, CROP_SIZE, CROP_SIZE, len(CROP_CHANNEL_NAMES)),
        label=np.array([CLASS_NAMES.index(label) for _, label in labeled], np.int64),
        image_candidate_count=np.full(len(labeled), len(labeled)),
    )


def get_corresponding_points(candidate: Candidate) -> tuple[np.ndarray, np.ndarray]:
    """Return points of the first region of `candidate` and their projections, in the image."""
    pair = candidate.pair
    points = pair.regions[0].get_points()
    points = points[:: 1 + len(points) // MAX_LABEL_POINTS]
    points = project_points(pair.proposal.view.image_transform, points)
    return points, project_points(pair.image_transform, points)


def generate_mixed_sample(photos: Sequence[Photo], rng: Generator) -> SyntheticSample:
    return _enlarge_randomly(draw_sample(photos, [0, 0, 1, 1, 1, 1, 2], rng), 0.05, rng)


def generate_layout_sample(photos: Sequence[Photo], rng: Generator) -> SyntheticSample:
    """Return an authentic layout."""
    sample = generate_sample(photos, 0, rng, augmentation.choose_option(rng, _HARD_LAYOUTS))
    return _enlarge_randomly(sample, 0.12, rng)


def generate_inset_sample(photos: Sequence[Photo], rng: Generator) -> SyntheticSample:
    """Return an inset, or a concealed copy with the same geometry.

    Without the latter, the classifier takes any scaled disc or rectangle for an inset.
    """
    pixels, _ = crop_photo(augmentation.choose_option(rng, photos), rng, (560, 440))
    edit = add_inset if rng.random() < 0.5 else paste_scaled_shape
    sample = edit(SyntheticSample.from_pixels(pixels), rng)
    sample = sample.with_pixels(augmentation.simulate_upload(sample.pixels, rng))
    return _enlarge_randomly(sample, 0.3, rng)


def generate_watermarked_sample(photos: Sequence[Photo], rng: Generator) -> SyntheticSample:
    """Return a stock preview with sparse marks. A translucent mark resembles a healed spot."""
    pixels, _ = crop_photo(augmentation.choose_option(rng, photos), rng, (660, 560))
    if rng.random() < 0.5:  # shallow depth of field
        pixels = np.asarray(cv2.GaussianBlur(pixels, (0, 0), rng.uniform(0.8, 4)))
    sample = add_watermark(SyntheticSample.from_pixels(pixels), rng, gap_range=(3, 9))
    return sample.with_pixels(augmentation.reencode_for_platform(sample.pixels, rng))


def generate_look_alike_sample(photos: Sequence[Photo], rng: Generator) -> SyntheticSample:
    """Return similar genuine objects, in half of the samples with a copy among them."""
    return generate_sample(photos, int(rng.integers(2)), rng, "similar-objects")


def generate_reposted_sample(photos: Sequence[Photo], rng: Generator) -> SyntheticSample:
    """Return an authentic photo, rescaled and encoded again, or sometimes a forgery of it."""
    if rng.random() < 0.15:
        return generate_sample(photos, 1, rng, "photo")
    pixels, _ = crop_photo(augmentation.choose_option(rng, photos), rng, (660, 660))
    if rng.random() < 0.15:
        pixels = augmentation.apply_photo_filter(pixels, rng)
    upload = augmentation.simulate_upload, augmentation.reencode_for_platform
    return SyntheticSample.from_pixels(augmentation.choose_option(rng, upload)(pixels, rng))


def _enlarge_randomly(
    sample: SyntheticSample, probability: float, rng: Generator
) -> SyntheticSample:
    """Upscale `sample` with `probability`, because uploads are larger than samples."""
    if rng.random() >= probability:
        return sample
    factor, quality = rng.uniform(1.3, 2.2), int(rng.integers(78, 96))
    return sample.with_pixels(augmentation.resize_and_compress(sample.pixels, factor, quality, rng))


def _label_candidate(sample: SyntheticSample, candidate: Candidate) -> str | None:
    """Return the class of `candidate`, or None if only a small part of it is a copy."""
    points = get_corresponding_points(candidate)
    label = sample.classify_pair(*points, MIN_LABEL_FRACTION)
    is_ambiguous = label == "unrelated" and sample.is_copy(*points).mean() > MAX_UNRELATED_FRACTION
    return None if is_ambiguous else label


def _generate_examples(
    model: BusterNetAligned, generate: SampleGenerator, photos: Sequence[Photo], rng: Generator
) -> np.ndarray:
    return find_candidate_records(model, generate(photos, rng))
